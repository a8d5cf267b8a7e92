"""One independent update for each of many cases."""
