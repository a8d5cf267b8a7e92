"""Slow, obviously right references that share no code with the package."""
