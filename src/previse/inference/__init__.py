"""Binds a model to data, plans the update, and runs the engines."""
