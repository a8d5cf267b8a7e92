"""Vectors of quantities as functions of the latent Gaussian variables."""
