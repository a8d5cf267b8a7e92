"""Gives expressions their shapes and values."""
