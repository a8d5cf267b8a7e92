"""Expressions, distributions, the graph and model files. Nothing here knows how to infer."""
