"""The ways to update a built model."""
