"""Each piece of evidence against the prior, and against all the other evidence."""
