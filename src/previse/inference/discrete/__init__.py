"""The discrete part of a model: its tables, its evidence and its answers."""
