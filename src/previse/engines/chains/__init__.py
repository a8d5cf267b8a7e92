"""Recursions along time, for linear Gaussian and for discrete states."""
