"""Discrete nodes that are summed out within a source: by element, or along a chain."""
