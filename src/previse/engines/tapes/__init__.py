"""Terms as lists of scalar instructions, which one compiled kernel runs on many points at once."""
