"""Local computation against dense algebra, on graphs of many shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from previse.engines.arrays import make_rows, stack_rows, unit_rows
from previse.engines.gaussian.sparse_cholesky import SparsePattern


def cliques_of(shape, rng, size):
    nodes = np.arange(1, size)
    match shape:
        case "tree":
            return np.column_stack([nodes, (rng.random(size - 1) * nodes).astype(int)])
        case "path":
            return np.column_stack([nodes, nodes - 1])
        case "star":
            return np.column_stack([nodes, 0 * nodes])
        case "lattice":
            across = nodes[nodes % 40 > 0]
            edges = np.concatenate([np.column_stack([nodes[:-40], nodes[40:]]), np.column_stack([across, across - 1])])
            return edges[rng.random(len(edges)) < 0.97]
        case "hubs":
            return np.column_stack([nodes[3:], nodes[2:-1], 0 * nodes[3:], 0 * nodes[3:] + 1])
        case "forest":
            return rng.permutation(size)[: size // 6 * 3].reshape(-1, 3)
    return np.array([rng.choice(size, 3, replace=False) for _ in range(size)])


@pytest.mark.parametrize("size", [50, 1600])
@pytest.mark.parametrize("shape", ["tree", "path", "star", "lattice", "hubs", "forest", "random"])
def test_factor_solves_and_variances(shape, size):
    rng = np.random.default_rng(size)
    members = rng.permutation(size)[cliques_of(shape, rng, size)]
    joining = make_rows(
        rng.normal(size=members.size), members.ravel(), np.arange(len(members) + 1) * members.shape[1], size
    )
    rows = stack_rows([joining, unit_rows(np.arange(size), size)], size)
    pattern = SparsePattern(rows)
    for pinned in (np.zeros(0, int), rng.choice(size, 3, replace=False)):
        weights, kept = rng.uniform(0.3, 3, rows.shape[0]), np.delete(np.arange(size), pinned)
        precision = (rows.T @ sparse.diags_array(weights) @ rows).toarray()[np.ix_(kept, kept)]
        covariance = np.zeros((size, size))
        covariance[np.ix_(kept, kept)] = np.linalg.inv(precision)
        factor = pattern.factorise(weights, pinned, 1e-9)
        assert factor.log_determinant == pytest.approx(np.linalg.slogdet(precision)[1])
        for vectors in (rng.normal(size=size), rng.normal(size=(size, 70))):
            assert_allclose(factor.colour(factor.whiten(vectors)), covariance @ vectors, atol=1e-9)
        far = sparse.random_array((20, size), density=4 / size, format="csr", rng=rng)
        for forms in (unit_rows(np.arange(size), size), joining, far):
            assert_allclose(
                factor.variances(forms), np.ravel(forms.multiply(forms @ covariance).sum(axis=1)), atol=1e-9
            )
