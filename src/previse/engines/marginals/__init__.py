"""Non-normal marginals, carried as normal scores."""
