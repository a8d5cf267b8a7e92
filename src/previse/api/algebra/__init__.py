"""The second-order algebra on its own, with labels and no graph."""
