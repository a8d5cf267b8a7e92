"""Passing messages between dense cliques.

Collect is a multifrontal Cholesky factorisation, Q = LL′. Distribute is selected inversion: with 1 for
a clique's own variables and 2 for its separator, Y = L₂₁L₁₁⁻¹, Σ₂₁ = −Σ₂₂Y and Σ₁₁ = (L₁₁L₁₁′)⁻¹ − Y′Σ₂₁.

Matrices are stored by columns, and only their lower triangles count. An infinite pivot pins its variable
at zero, which is the same as leaving that variable out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from previse.engines.arrays import Array
from previse.engines.graphs.junction_tree import JunctionTree
from previse.engines.native.compiler import helper, kernel, unsigned
from previse.engines.native.lapack import LEFT, LOWER, PLAIN, RIGHT, TRANSPOSED, gemm, symm, syrk, trsm

#: Columns that plain loops take at a time, and the widest clique that they take whole.
BLOCK, _SMALL = 24, 12


class Messages(NamedTuple):
    start: Array
    values: Array


class Potentials(NamedTuple):
    """The precision Σ weight·row′row. Its diagonal comes ready summed, by position."""

    weights: Array  # of the tree's rows
    diagonal: Array
    floor: Array  # a pivot that is not above this is pinned


@helper
def clique_sizes(tree: JunctionTree, clique: int) -> tuple[int, int]:
    own = tree.own_start[clique + 1] - tree.own_start[clique]
    return own, tree.separator_start[clique + 1] - tree.separator_start[clique]


@helper
def _copy(target: Array, to: int, source: Array, start: int, count: int) -> None:
    for i in range(count):
        target[unsigned(to + i)] = source[unsigned(start + i)]


@helper
def _absorb_rows(tree: JunctionTree, clique: int, potentials: Potentials, front: Array, size: int) -> None:
    for row in range(tree.row_start[clique], tree.row_start[clique + 1]):
        for a in range(tree.entry_start[row] + 1, tree.entry_start[row + 1]):
            i, weighted = tree.in_clique[a], potentials.weights[row] * tree.values[a]
            for b in range(tree.entry_start[row], a):
                j = tree.in_clique[b]
                front[unsigned(j * size + i if j < i else i * size + j)] += weighted * tree.values[b]


@helper
def _absorb_message(tree: JunctionTree, child: int, messages: Messages, front: Array, size: int) -> None:
    places, start = tree.separator_start[child], messages.start[child]
    shared = tree.separator_start[child + 1] - places
    for j in range(shared):
        column = tree.in_parent[unsigned(places + j)] * size
        for i in range(j, shared):
            front[unsigned(column + tree.in_parent[unsigned(places + i)])] += messages.values[
                unsigned(start + j * shared + i)
            ]


@helper
def _eliminate(front: Array, size: int, first: int, last: int, end: int, floor: Array, pivots: Array) -> None:
    """Eliminate columns `first:last` within the square that stops at `end`."""
    for j in range(first, last):
        pivot = front[unsigned(j * size + j)]
        pivots[j] = pivot
        root = np.sqrt(pivot) if pivot > floor[j] else np.inf
        front[unsigned(j * size + j)] = root
        inverse = 1.0 / root
        for i in range(j + 1, end):
            front[unsigned(j * size + i)] *= inverse
        for k in range(j + 1, end):
            factor = front[unsigned(j * size + k)]
            for i in range(k, end):
                front[unsigned(k * size + i)] -= factor * front[unsigned(j * size + i)]


@helper
def _factorise(front: Array, size: int, own: int, floor: Array, pivots: Array) -> None:
    shared, small = size - own, size <= _SMALL
    for first in range(0, own, BLOCK):
        last = first + BLOCK if first + BLOCK < own else own
        _eliminate(front, size, first, last, size if small else last, floor, pivots)
        if small or last == size:
            return
        below, width = front[first * size + last :], last - first
        corner = front[first * size + first :]
        trsm((RIGHT, LOWER, TRANSPOSED, PLAIN, size - last, width, 1.0, corner, size, below, size))
        if last < own:
            # Bring the next block of columns up to date with all of those before it.
            ahead = BLOCK if last + BLOCK < own else own - last
            done, target = front[last:], front[last * size + last :]
            gemm((PLAIN, TRANSPOSED, size - last, ahead, last, -1.0, done, size, done, size, 1.0, target, size))
    syrk((LOWER, PLAIN, shared, own, -1.0, front[own:], size, 1.0, front[own * size + own :], size))


@kernel
def collect(
    tree: JunctionTree, cliques: Array, potentials: Potentials, messages: Messages,
    front: Array, factor: Array, pivots: Array,
) -> None:  # fmt: skip
    for clique in cliques:
        own, shared = clique_sizes(tree, clique)
        first, size = tree.own_start[clique], own + shared
        for i in range(size * size):
            front[unsigned(i)] = 0.0
        for j in range(own):
            front[unsigned(j * size + j)] = potentials.diagonal[first + j]
        _absorb_rows(tree, clique, potentials, front, size)
        child = tree.eldest[clique]
        while child >= 0:
            _absorb_message(tree, child, messages, front, size)
            child = tree.sibling[child]
        _factorise(front, size, own, potentials.floor[first:], pivots[first:])
        _copy(factor, tree.panel_start[clique], front, 0, own * size)
        for j in range(shared):
            _copy(
                messages.values,
                messages.start[clique] + j * shared + j,
                front,
                (own + j) * (size + 1),
                shared - j,
            )


@helper
def _invert(panel: Array, front: Array, size: int, first: int, last: int, end: int) -> None:
    """The formulae above a column at a time, within the square that stops at `end`. Fills both triangles."""
    for j in range(last - 1, first - 1, -1):
        inverse = 1.0 / panel[unsigned(j * size + j)]
        diagonal = inverse
        for k in range(j + 1, end):
            total = 0.0
            for i in range(j + 1, end):
                total += front[unsigned(k * size + i)] * panel[unsigned(j * size + i)]
            total *= -inverse
            front[unsigned(j * size + k)] = total
            diagonal -= total * panel[unsigned(j * size + k)]
        for k in range(j + 1, end):
            front[unsigned(k * size + j)] = front[unsigned(j * size + k)]
        front[unsigned(j * size + j)] = diagonal * inverse


@helper
def _invert_clique(panel: Array, front: Array, size: int, own: int, spare: Array) -> None:
    small = size <= _SMALL
    if small:
        for j in range(own, size):
            for i in range(j + 1, size):
                front[unsigned(i * size + j)] = front[unsigned(j * size + i)]
    width = 2 * BLOCK if size > 40 * BLOCK else BLOCK
    for first in range((own - 1) // width * width, -1, -width):
        last = first + width if first + width < own else own
        _invert(panel, front, size, first, last, size if small else last)
        if small or last == size:
            continue
        rest, count = size - last, last - first
        for j in range(count):
            _copy(spare, j * rest, panel, (first + j) * size + last, rest)
        corner, below = first * size + first, front[first * size + last :]
        trsm((RIGHT, LOWER, PLAIN, PLAIN, rest, count, 1.0, panel[corner:], size, spare, rest))
        symm((LEFT, LOWER, rest, count, -1.0, front[last * size + last :], size, spare, rest, 0.0, below, size))
        gemm((TRANSPOSED, PLAIN, count, count, rest, -1.0, spare, rest, below, size, 1.0, front[corner:], size))


@helper
def _send_down(tree: JunctionTree, child: int, messages: Messages, front: Array, size: int) -> None:
    places, start = tree.separator_start[child], messages.start[child]
    shared = tree.separator_start[child + 1] - places
    for j in range(shared):
        column = tree.in_parent[unsigned(places + j)] * size
        for i in range(j, shared):
            messages.values[unsigned(start + j * shared + i)] = front[
                unsigned(column + tree.in_parent[unsigned(places + i)])
            ]


@kernel
def distribute(
    tree: JunctionTree, cliques: Array, factor: Array, messages: Messages,
    front: Array, spare: Array, covariance: Array, variances: Array,
) -> None:  # fmt: skip
    for turn in range(len(cliques) - 1, -1, -1):
        clique = cliques[turn]
        own, shared = clique_sizes(tree, clique)
        size = own + shared
        for j in range(shared):
            _copy(
                front,
                (own + j) * (size + 1),
                messages.values,
                messages.start[clique] + j * shared + j,
                shared - j,
            )
        _invert_clique(factor[tree.panel_start[clique] :], front, size, own, spare)
        for j in range(own):
            variances[tree.own_start[clique] + j] = front[unsigned(j * size + j)]
        if len(covariance):
            _copy(covariance, tree.panel_start[clique], front, 0, own * size)
        child = tree.eldest[clique]
        while child >= 0:
            _send_down(tree, child, messages, front, size)
            child = tree.sibling[child]


@helper
def _stored(tree: JunctionTree, low: int, high: int) -> int:
    """Where the covariance of two positions is kept, or −1 if they share no clique."""
    clique = tree.clique_at[low]
    own, shared = clique_sizes(tree, clique)
    column = tree.panel_start[clique] + (low - tree.own_start[clique]) * (own + shared)
    if high < tree.own_start[clique + 1]:
        return column + high - tree.own_start[clique]
    start = tree.separator_start[clique]
    left, right = 0, shared
    while left < right:
        middle = (left + right) >> 1
        if tree.separator[start + middle] < high:
            left = middle + 1
        else:
            right = middle
    return column + own + left if left < shared and tree.separator[start + left] == high else -1


@kernel
def read_variances(
    tree: JunctionTree,
    covariance: Array,
    root: Array,
    starts: Array,
    columns: Array,
    values: Array,
    out: Array,
) -> None:
    """The variance of each linear form, or NaN where it needs a covariance that no clique holds."""
    for clique in range(len(root) - 1, -1, -1):
        root[clique] = clique if tree.parent[clique] < 0 else root[tree.parent[clique]]
    for form in range(len(out)):
        total = 0.0
        for a in range(starts[form], starts[form + 1]):
            i = tree.position[columns[a]]
            for b in range(starts[form], a + 1):
                j = tree.position[columns[b]]
                at = _stored(tree, i if i < j else j, j if i < j else i)
                if at >= 0:
                    total += (1.0 if a == b else 2.0) * values[a] * values[b] * covariance[at]
                elif root[tree.clique_at[i]] == root[tree.clique_at[j]]:
                    total = np.nan
            if total != total:
                break
        out[form] = total


@kernel
def sum_diagonal(starts: Array, columns: Array, values: Array, weights: Array, sums: Array) -> None:
    """For each variable, the sums of weight·value² and of its absolute value."""
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            share = weights[row] * values[unsigned(entry)] * values[unsigned(entry)]
            sums[unsigned(columns[unsigned(entry)]), 0] += share
            sums[unsigned(columns[unsigned(entry)]), 1] += abs(share)
