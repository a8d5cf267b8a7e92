"""Solving with a junction tree's Cholesky factor."""

from __future__ import annotations

from previse.engines.arrays import Array
from previse.engines.gaussian.cliques import clique_sizes
from previse.engines.graphs.junction_tree import JunctionTree
from previse.engines.native.compiler import helper, kernel, unsigned


@helper
def _position(tree: JunctionTree, clique: int, own: int, i: int) -> int:
    return tree.own_start[clique] + i if i < own else tree.separator[tree.separator_start[clique] + i - own]


@kernel
def solve_one(tree: JunctionTree, factor: Array, x: Array, local: Array, transposed: bool) -> None:
    """x ← L⁻¹x, or L′⁻¹x, with vector instructions down the columns of each clique."""
    count = len(tree.parent)
    for turn in range(count):
        clique = count - 1 - turn if transposed else turn
        own, shared = clique_sizes(tree, clique)
        size, panel = own + shared, tree.panel_start[clique]
        for i in range(size):
            local[unsigned(i)] = x[unsigned(_position(tree, clique, own, i))]
        if transposed:
            for j in range(own - 1, -1, -1):
                total = 0.0
                for i in range(j + 1, size):
                    total += factor[unsigned(panel + j * size + i)] * local[unsigned(i)]
                local[unsigned(j)] = (local[unsigned(j)] - total) / factor[unsigned(panel + j * size + j)]
        else:
            for j in range(own):
                solved = local[unsigned(j)] / factor[unsigned(panel + j * size + j)]
                local[unsigned(j)] = solved
                for i in range(j + 1, size):
                    local[unsigned(i)] -= solved * factor[unsigned(panel + j * size + i)]
        for i in range(own if transposed else size):
            x[unsigned(_position(tree, clique, own, i))] = local[unsigned(i)]


@kernel
def solve_many(tree: JunctionTree, factor: Array, x: Array, transposed: bool) -> None:
    """The same for each column of x, with vector instructions along its rows."""
    count = len(tree.clique_at)
    for turn in range(count):
        position = count - 1 - turn if transposed else turn
        clique = tree.clique_at[position]
        own, shared = clique_sizes(tree, clique)
        j = position - tree.own_start[clique]
        column, here = factor[tree.panel_start[clique] + j * (own + shared) :], x[position]
        inverse = 1.0 / column[j]
        for k in range(len(here)):
            here[k] *= inverse
        for i in range(j + 1, own + shared):
            if column[i] != 0.0:
                other = x[_position(tree, clique, own, i)]
                target, source = (here, other) if transposed else (other, here)
                weight = column[i] * inverse if transposed else column[i]
                for k in range(len(here)):
                    target[k] -= weight * source[k]
