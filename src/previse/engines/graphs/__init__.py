"""Elimination orders and junction trees, for both kinds of block."""
