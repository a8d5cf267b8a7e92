"""The graphs that the workloads share, as lists of edges."""

import numpy as np
from scipy import sparse


def lattice(side):
    cells = np.arange(side * side).reshape(side, side)
    return np.r_[cells[:-1].ravel(), cells[:, :-1].ravel()], np.r_[cells[1:].ravel(), cells[:, 1:].ravel()]


def random_tree(size, rng):
    children = np.arange(1, size)
    return (rng.random(size - 1) * children).astype(np.int64), children


def field_precision(first, second, size, sd, rho):
    adjacency = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(size, size))
    adjacency = adjacency + adjacency.T
    return (sparse.diags_array(rho * adjacency.sum(axis=1) + 1 - rho) - rho * adjacency).tocsc() / sd**2
