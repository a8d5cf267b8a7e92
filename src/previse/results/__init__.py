"""Frozen records of what was inferred."""
