"""Diagnostics, predictions and the ranking of tests."""
