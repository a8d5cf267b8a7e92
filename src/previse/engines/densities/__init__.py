"""Modes, grids and draws of a log density over a few unbounded variables, for many cases at once."""
