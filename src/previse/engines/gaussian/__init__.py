"""The second-order block: Gaussian algebra by local computation."""
