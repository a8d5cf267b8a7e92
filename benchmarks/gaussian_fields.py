"""All means and variances of a Gaussian field read with noise, ordering included.

Previse starts from the edge list and the readings. Each peer is handed the assembled precision.
"""

import resource
import sys

import numpy as np
from graphs import field_precision, lattice, random_tree
from scipy import sparse
from timing import measure, report

import previse as pv

SD, RHO, NOISE = 1.0, 0.95, 0.7
MODEL = pv.parse(f"x = Field(i, j, sd={SD}, rho={RHO}, over=rows)\ny = Normal(x, {NOISE})")


def ours(first, second, y):
    x = MODEL.update([{"i": first, "j": second}, {"y": y}])["x"]
    return x.mean, x.var


def cholmod_and_selinv(precision, information):
    import cvxopt
    import selinv
    from cvxopt import cholmod

    lower, triangle = sparse.tril(precision, format="coo"), sparse.tril(precision, format="csc")
    matrix = cvxopt.spmatrix(lower.data, lower.row.astype(int), lower.col.astype(int))

    def solve():
        mean = cvxopt.matrix(information)
        cholmod.linsolve(matrix, mean)
        return np.ravel(mean), selinv.selinv(triangle)

    return solve


def with_sparsax(precision, information):
    import jax
    import sparsax

    jax.config.update("jax_enable_x64", True)
    upper = sparse.triu(precision, format="coo")
    rows, columns, diagonal = upper.row.astype(np.int32), upper.col.astype(np.int32), upper.row == upper.col

    def solve():
        # Otherwise a repeat would reuse the ordering and the factor.
        sparsax.clear_cache()
        mean = np.asarray(sparsax.solve(rows, columns, upper.data, information))
        return mean, np.asarray(sparsax.selinv(rows, columns, upper.data, n=len(mean)))[diagonal]

    return solve


def run(name, edges, size, peer, make_peer, repeats):
    y = np.random.default_rng(1).normal(size=size)
    mine = measure(lambda: ours(*edges, y), repeats)
    precision = field_precision(*edges, size, SD, RHO) + sparse.eye_array(size) / NOISE**2
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    theirs = measure(make_peer(precision, y / NOISE**2), repeats)
    np.testing.assert_allclose(mine.result, theirs.result, atol=1e-9)
    report(f"{name}, in {peak:.1f} GB", mine, peer, theirs, "2×")


WORKLOADS = {
    "small": lambda: run("Gaussian lattice, 316²", lattice(316), 316**2, "CHOLMOD and selinv", cholmod_and_selinv, 10),
    "large": lambda: run("Gaussian lattice, 1000²", lattice(1000), 10**6, "CHOLMOD and selinv", cholmod_and_selinv, 2),
    "tree": lambda: run(
        "Random tree, 10⁶ nodes",
        random_tree(10**6, np.random.default_rng(0)),
        10**6,
        "sparsax",
        with_sparsax,
        5,
    ),
}

if __name__ == "__main__":
    for workload in sys.argv[1:] or WORKLOADS:
        WORKLOADS[workload]()
