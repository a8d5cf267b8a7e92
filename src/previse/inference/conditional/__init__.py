"""Numerical nodes whose model depends on the states of discrete ones."""
