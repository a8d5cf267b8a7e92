"""The symbolic work: from rows that join variables to a tree of dense cliques.

A clique is some variables of its own, eliminated together, followed by the separator that it shares
with its parent. Children come before parents, and variables are renumbered to *positions* in that order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from previse.engines.arrays import Array, Rows, make_rows, row_lengths, starts_of, take_rows
from previse.engines.graphs.ordering import elimination_order
from previse.engines.native.compiler import helper, kernel
from previse.engines.threads import in_parallel
from previse.errors import TooLargeError

#: Entries of the Cholesky factor. Each takes 16 bytes, with its covariance.
MOST_ENTRIES = 500_000_000
#: What a clique costs before any arithmetic, and what an entry of a message costs, in multiplications.
_CLIQUE_COST, _MESSAGE_COST = 120.0, 10.0
#: Variables from which two sorts are worth a thread each.
_WORTH_THREADS = 50_000
_LOW = 2**32 - 1


class JunctionTree(NamedTuple):
    """Arrays named `..._start` give each clique's stretch of another array."""

    position: Array  # of each variable
    clique_at: Array  # the clique that owns each position
    own_start: Array
    parent: Array  # −1 for a root
    eldest: Array  # a clique's first child, or −1
    sibling: Array  # the next child of the same parent, or −1
    separator_start: Array
    separator: Array  # ascending positions
    in_parent: Array  # where each of those stands in the parent clique
    panel_start: Array  # of the clique's columns of the factor
    # The rows that join variables, copied in the order in which cliques absorb them.
    row_start: Array
    rows: Array  # their original numbers
    entry_start: Array  # by row
    in_clique: Array  # where each entry stands in its clique
    values: Array


def junction_tree(rows: Rows, order: Array | None = None) -> JunctionTree:
    """A tree in which all the variables of each row share a clique.

    With an `order` of elimination, cliques are exactly its own. Without, small ones are merged, which suits BLAS.
    On a large graph the cost is in cache misses, so lists are grouped by sorting packed pairs of integers.
    """
    size, joining = rows.shape[1], np.flatnonzero(row_lengths(rows) > 1)
    links = take_rows(rows, joining)
    rank = _integers(size)
    rank[elimination_order(links) if order is None else order] = np.arange(size, dtype=np.int32)
    ranks, leads = rank[links.indices], _integers(len(joining))
    pairs = np.empty(links.nnz - len(joining), np.int64)
    _pair_with_leads(links.indptr, ranks, leads, pairs, False)
    pairs.sort()
    above, later = _integers(size, -1), _integers(size)
    if _eliminate(pairs, above, later, _integers(size, -1), MOST_ENTRIES) > MOST_ENTRIES:
        raise TooLargeError(
            f"these {size:,} quantities are so interlinked that local computation needs over "
            f"{MOST_ENTRIES:,} numbers. Use fewer links between distant parts of the graph."
        )

    owned, family = _integers(size, 1), _integers(size, 1)
    count = _merge(above, later, owned, family, order is None)
    clique, parent, own, shared = _integers(size), _integers(count), _integers(count), _integers(count)
    _number(above, later, owned, family, clique, parent, own, shared)
    place, absorber = _integers(size), clique[leads]
    placed, by_clique = (in_parallel if size > _WORTH_THREADS else map)(_sorted_by, [clique, absorber])
    place[placed] = np.arange(size, dtype=np.int32)
    links = take_rows(make_rows(links.data, place[ranks], links.indptr, size), by_clique)
    separator_start = starts_of(shared)
    tree = JunctionTree(
        position=place[rank],
        clique_at=np.repeat(np.arange(count, dtype=np.int32), own),
        own_start=starts_of(own),
        parent=parent,
        eldest=_integers(count, -1),
        sibling=_integers(count),
        separator_start=separator_start,
        separator=_integers(separator_start[-1]),
        in_parent=_integers(separator_start[-1]),
        panel_start=starts_of(own.astype(np.int64) * (own + shared)),
        row_start=starts_of(np.bincount(absorber, minlength=count)),
        rows=joining[by_clique],
        entry_start=links.indptr,
        in_clique=_integers(links.nnz),
        values=links.data,
    )
    _pair_with_leads(links.indptr, links.indices, leads, pairs, True)
    pairs.sort()
    holder = np.repeat(tree.clique_at[leads], row_lengths(links))
    _connect(tree, pairs, links.indices, holder, _integers(count), _integers(count, -1))
    return tree


def _integers(size: int, value: int = 0) -> Array:
    return np.full(size, value, np.int32) if value else np.zeros(size, np.int32)


def _sorted_by(keys: Array) -> Array:
    """A stable argsort of small integers, several times as fast as NumPy's."""
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & _LOW


@kernel
def _pair_with_leads(starts: Array, ranks: Array, leads: Array, pairs: Array, by_entry: bool) -> None:
    """Each row's first variable, its lead; and each other variable, packed with the lead or with its entry."""
    for row in range(len(leads)):
        lead = starts[row]
        for entry in range(starts[row] + 1, starts[row + 1]):
            lead = entry if ranks[entry] < ranks[lead] else lead
        leads[row] = ranks[lead]
        for slot in range(starts[row], starts[row + 1] - 1):
            entry = slot + (slot >= lead)
            pairs[slot - row] = np.int64(ranks[entry]) << 32 | (entry if by_entry else ranks[lead])


@kernel
def _eliminate(pairs: Array, above: Array, later: Array, seen: Array, most: int) -> int:
    """Each variable's parent in the elimination tree, and how many later neighbours it ends with."""
    total = 0
    for pair in pairs:
        variable, node = np.uint32(pair >> 32), np.uint32(pair & _LOW)
        while node != variable and seen[node] != variable:
            if above[node] < 0:
                above[node] = variable
            seen[node] = variable
            later[node] += 1
            total += 1
            node = np.uint32(above[node])
        if total > most:
            break
    return total


@kernel
def _merge(above: Array, later: Array, owned: Array, family: Array, relaxed: bool) -> int:
    """Merge a clique into its parent's wherever the zeros that this adds cost less than its message.

    A clique is known by its last variable; `owned` is 0 for the others. `family` counts its subtree's cliques.
    """
    count = 0
    for node in range(len(above)):
        up = above[node]
        if up >= 0:
            apart = 0.5 * owned[node] + later[node]
            together = 0.5 * owned[node] + owned[up] + later[up]
            added = owned[node] * (together * together - apart * apart)
            if added <= relaxed * (_CLIQUE_COST + _MESSAGE_COST * later[node] * later[node]):
                owned[up] += owned[node]
                owned[node] = 0
                family[node] -= 1
            family[up] += family[node]
        count += owned[node] > 0
    return count


@kernel
def _number(
    above: Array, later: Array, owned: Array, family: Array,
    clique: Array, parent: Array, own_sizes: Array, separator_sizes: Array,
) -> None:  # fmt: skip
    """Number the cliques so that each subtree is one run that ends in its root."""
    free = len(parent)
    for node in range(len(above) - 1, -1, -1):
        up = above[node]
        # Once a node is numbered, `family` holds the end of the numbers left for its descendants.
        if up < 0:
            end, free = free, free - family[node]
        else:
            end = family[up]
            family[up] -= family[node]
        if owned[node]:
            end -= 1
            clique[node] = end
            parent[end] = clique[up] if up >= 0 else -1
            own_sizes[end] = owned[node]
            separator_sizes[end] = later[node]
        else:
            clique[node] = clique[up]
        family[node] = end


@helper
def _slot(tree: JunctionTree, clique: Any, position: int, filled: Array, seen: Array) -> int:
    """Where a position stands, or is about to stand, in a clique."""
    if position < tree.own_start[clique + 1]:
        return position - tree.own_start[clique]
    return tree.own_start[clique + 1] - tree.own_start[clique] + filled[clique] - (seen[clique] == position)


@kernel
def _connect(tree: JunctionTree, pairs: Array, positions: Array, holder: Array, filled: Array, seen: Array) -> None:
    """A variable is in every separator on the way from a row that holds it up to its own clique."""
    for child in range(len(tree.parent) - 1, -1, -1):
        if tree.parent[child] >= 0:
            tree.sibling[child] = tree.eldest[tree.parent[child]]
            tree.eldest[tree.parent[child]] = child
    for entry in range(len(positions)):
        tree.in_clique[entry] = positions[entry] - tree.own_start[holder[entry]]
    for pair in pairs:
        position, entry = pair >> 32, pair & _LOW
        node, home = np.int64(holder[entry]), tree.clique_at[position]
        tree.in_clique[entry] = _slot(tree, node, position, filled, seen)
        while node != home and seen[node] != position:
            at, up = tree.separator_start[node] + filled[node], np.int64(tree.parent[node])
            tree.separator[at] = position
            tree.in_parent[at] = _slot(tree, up, position, filled, seen)
            filled[node] += 1
            seen[node] = position
            node = up
