"""The symbolic work: from rows that join variables to a tree of dense cliques.

A clique is some variables of its own, eliminated together, followed by the separator that it shares
with its parent. Children come before parents, and variables are renumbered to *positions* in that order.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.gaussian.ordering import elimination_order
from previse.engines.native.compiler import helper, kernel
from previse.errors import TooLargeError

#: Entries of the Cholesky factor. Each takes 16 bytes, with its covariance.
MOST_ENTRIES = 500_000_000
#: What a clique costs before any arithmetic, and what an entry of a message costs, in multiplications.
_CLIQUE_COST, _MESSAGE_COST = 250.0, 10.0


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
    row_start: Array
    rows: Array  # the joining rows that each clique absorbs
    in_clique: Array  # where each entry of a joining row stands in its clique


class _Incidence(NamedTuple):
    """By rank in the elimination order: the entries of joining rows that each variable is in."""

    start: Array
    entry: Array
    lead: Array  # the rank of the first variable of that entry's row
    row_lead: Array  # the same for each row, or −1 where it joins nothing


def junction_tree(rows: Rows) -> JunctionTree:
    """A tree in which all the variables of each row share a clique."""
    size = rows.shape[1]
    rank = _integers(size)
    rank[elimination_order(rows)] = np.arange(size, dtype=np.int32)
    incidence = _Incidence(
        _integers(size + 2), _integers(rows.nnz), _integers(rows.nnz), _integers(rows.shape[0])
    )
    _list_incidence(rows.indptr, rows.indices, rank, incidence)

    above, later = _integers(size, -1), _integers(size)
    if _eliminate(incidence, above, later, _integers(size), MOST_ENTRIES) > MOST_ENTRIES:
        raise TooLargeError(
            f"these {size:,} quantities are so interlinked that local computation needs over "
            f"{MOST_ENTRIES:,} numbers. Use fewer links between distant parts of the graph."
        )
    owned, family = _integers(size, 1), _integers(size, 1)
    count = _merge(above, later, owned, family)
    clique, parent, own_start, separator_start = (
        _integers(size), _integers(count), _integers(count + 1), np.zeros(count + 1, np.int64),
    )  # fmt: skip
    _number(above, later, owned, family, clique, parent, own_start, separator_start)
    own, shared = own_start[1:].astype(np.int64), separator_start[1:].copy()
    np.cumsum(own_start, out=own_start)
    np.cumsum(separator_start, out=separator_start)
    tree = JunctionTree(
        position=_integers(size),
        clique_at=np.repeat(np.arange(count, dtype=np.int32), own),
        own_start=own_start,
        parent=parent,
        eldest=_integers(count, -1),
        sibling=_integers(count),
        separator_start=separator_start,
        separator=_integers(separator_start[-1]),
        in_parent=_integers(separator_start[-1]),
        panel_start=np.concatenate([[0], np.cumsum(own * (own + shared))]),
        row_start=_integers(count + 2),
        rows=_integers(rows.shape[0]),
        in_clique=_integers(rows.nnz),
    )
    place, ranks = _integers(size), _integers(size)
    _place(tree, clique, own_start.copy(), place, ranks, incidence.row_lead)
    _fill_separators(tree, incidence, clique, ranks, _integers(count), _integers(count, -1))
    np.take(place, rank, out=tree.position)
    return tree


def _integers(size: int, value: int = 0) -> Array:
    return np.full(size, value, np.int32) if value else np.zeros(size, np.int32)


@helper
def _accumulate(counts: Array) -> None:
    for k in range(1, len(counts)):
        counts[k] += counts[k - 1]


@kernel
def _list_incidence(starts: Array, columns: Array, rank: Array, incidence: _Incidence) -> None:
    for row in range(len(starts) - 1):
        lead = -1
        if starts[row + 1] - starts[row] > 1:
            lead = len(rank)
            for entry in range(starts[row], starts[row + 1]):
                here = rank[columns[entry]]
                lead = here if here < lead else lead
                incidence.start[here + 2] += 1
        incidence.row_lead[row] = lead
    _accumulate(incidence.start)
    for row in range(len(starts) - 1):
        if incidence.row_lead[row] >= 0:
            for entry in range(starts[row], starts[row + 1]):
                here = rank[columns[entry]]
                slot = incidence.start[here + 1]
                incidence.start[here + 1] = slot + 1
                incidence.entry[slot] = entry
                incidence.lead[slot] = incidence.row_lead[row]


@kernel
def _eliminate(incidence: _Incidence, above: Array, later: Array, seen: Array, most: int) -> int:
    """Each variable's parent in the elimination tree, and how many later neighbours it ends with."""
    total = 0
    for variable in range(len(above)):
        seen[variable] = variable
        for slot in range(incidence.start[variable], incidence.start[variable + 1]):
            node = incidence.lead[slot]
            while seen[node] != variable:
                if above[node] < 0:
                    above[node] = variable
                seen[node] = variable
                later[node] += 1
                total += 1
                node = above[node]
        if total > most:
            break
    return total


@kernel
def _merge(above: Array, later: Array, owned: Array, family: Array) -> int:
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
            if added <= _CLIQUE_COST + _MESSAGE_COST * later[node] * later[node]:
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
            own_sizes[end + 1] = owned[node]
            separator_sizes[end + 1] = later[node]
        else:
            clique[node] = clique[up]
        family[node] = end


@kernel
def _place(
    tree: JunctionTree, clique: Array, free: Array, place: Array, ranks: Array, row_lead: Array
) -> None:
    """Give each variable its position, each clique its children and each row its clique."""
    for node in range(len(clique)):
        place[node] = free[clique[node]]
        ranks[place[node]] = node
        free[clique[node]] += 1
    for child in range(len(tree.parent) - 1, -1, -1):
        if tree.parent[child] >= 0:
            tree.sibling[child] = tree.eldest[tree.parent[child]]
            tree.eldest[tree.parent[child]] = child
    for row in range(len(row_lead)):
        if row_lead[row] >= 0:
            row_lead[row] = clique[row_lead[row]]
            tree.row_start[row_lead[row] + 2] += 1
    _accumulate(tree.row_start)
    for row in range(len(row_lead)):
        if row_lead[row] >= 0:
            tree.rows[tree.row_start[row_lead[row] + 1]] = row
            tree.row_start[row_lead[row] + 1] += 1


@helper
def _slot(tree: JunctionTree, clique: int, position: int, filled: Array, seen: Array) -> int:
    """Where a position stands, or is about to stand, in a clique."""
    if position < tree.own_start[clique + 1]:
        return position - tree.own_start[clique]
    return tree.own_start[clique + 1] - tree.own_start[clique] + filled[clique] - (seen[clique] == position)


@kernel
def _fill_separators(
    tree: JunctionTree, incidence: _Incidence, clique: Array, ranks: Array, filled: Array, seen: Array
) -> None:
    """A variable is in every separator on the way from a row that holds it up to its own clique."""
    for position in range(len(ranks)):
        variable, home = ranks[position], tree.clique_at[position]
        for slot in range(incidence.start[variable], incidence.start[variable + 1]):
            node = clique[incidence.lead[slot]]
            tree.in_clique[incidence.entry[slot]] = _slot(tree, node, position, filled, seen)
            while node != home and seen[node] != position:
                at = tree.separator_start[node] + filled[node]
                tree.separator[at] = position
                tree.in_parent[at] = _slot(tree, tree.parent[node], position, filled, seen)
                filled[node] += 1
                seen[node] = position
                node = tree.parent[node]
