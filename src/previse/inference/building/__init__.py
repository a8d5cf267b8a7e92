"""Turns each node into rows of the second-order block, or into a likelihood."""
