"""Arrays in, arrays out, no names."""
