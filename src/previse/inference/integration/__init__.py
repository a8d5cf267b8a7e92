"""Integration over the quantities that the exact blocks depend on, or over all of a small model."""
