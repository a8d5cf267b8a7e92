"""Many small integrals at once, each centred on its own integrand."""
