"""An elimination order with little fill: trees first, then dissection or minimum degree, then hubs."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from previse.engines.arrays import Array, Rows, entry_rows, make_rows, row_lengths, starts_of
from previse.engines.graphs.dissection import dissection_order
from previse.engines.native.compiler import kernel

_WORTH_DISSECTING = 1000


def elimination_order(rows: Rows) -> Array:
    """An order for the variables of a graph in which the variables of each row are all neighbours."""
    leaves, core = _without_trees(rows)
    if not len(core):
        return leaves
    graph = _neighbours(rows, core)
    degree = row_lengths(graph)
    # Minimum degree is quadratic in the degree of a hub, such as an intercept.
    is_hub = degree > max(40, 5 * np.sqrt(len(core)))
    hubs, others = np.flatnonzero(is_hub), np.flatnonzero(~is_hub)
    if len(hubs):
        graph = graph[others][:, others]
        more_leaves, rest = _without_trees(_edges(graph))
        inner = others[np.concatenate([more_leaves, rest[_core_order(graph[rest][:, rest])]])]
    else:
        inner = _core_order(graph)
    return np.concatenate([leaves, core[inner], core[hubs[np.argsort(degree[hubs], kind="stable")]]])


def _without_trees(rows: Rows) -> tuple[Array, Array]:
    """The variables that can be plucked as leaves one after another, and the rest."""
    size = rows.shape[1]
    nodes, plucked = np.zeros((size, 2), np.int32), np.empty(size + 1, np.int32)
    count = _pluck(rows.indptr, rows.indices, nodes, plucked)
    return plucked[:count], np.flatnonzero(nodes[:, 0] > 0).astype(np.int32)


@kernel
def _pluck(starts: Array, columns: Array, nodes: Array, plucked: Array) -> int:
    """`nodes` holds a degree and the XOR of the neighbours, which for a leaf is its only neighbour."""
    for row in range(len(starts) - 1):
        at, length = starts[row], starts[row + 1] - starts[row]
        if length == 2:
            for end in range(2):
                nodes[columns[at + end], 0] += 1
                nodes[columns[at + end], 1] ^= columns[at + 1 - end]
        elif length > 2:
            for entry in range(at, at + length):
                nodes[columns[entry], 0] += 2
    # The queue grows without a branch, so that the processor can wait for several nodes at once.
    count = 0
    for node in range(len(nodes)):
        plucked[count] = node
        count += nodes[node, 0] <= 1
    for turn in range(len(nodes)):
        if turn == count:
            break
        node = plucked[turn]
        joined, neighbour = nodes[node, 0], nodes[node, 1]
        nodes[node, 0] = 0
        nodes[neighbour, 0] -= joined
        nodes[neighbour, 1] ^= node * joined
        plucked[count] = neighbour
        count += joined & (nodes[neighbour, 0] == 1)
    return count


def _neighbours(rows: Rows, kept: Array) -> Rows:
    """The graph among the kept variables, each being its own neighbour too."""
    pattern = Rows((np.ones(rows.nnz, np.float32), rows.indices, rows.indptr), shape=rows.shape)
    if len(kept) < rows.shape[1]:
        pattern = pattern[:, kept]
    return pattern.T.tocsr() @ pattern


def _edges(graph: Rows) -> Rows:
    ends = np.column_stack([entry_rows(graph), graph.indices])
    ends = ends[ends[:, 0] < ends[:, 1]].ravel()
    return make_rows(np.ones(len(ends)), ends, np.arange(0, len(ends) + 1, 2), graph.shape[1])


def _core_order(graph: Rows) -> Array:
    dissected = dissection_order(graph) if graph.shape[0] >= _WORTH_DISSECTING else None
    return _minimum_degree(graph) if dissected is None else dissected


def _minimum_degree(graph: Rows) -> Array:
    """SuperLU's multiple minimum degree, got from a factorisation that drops everything."""
    from scipy.sparse.linalg import spilu

    size = graph.shape[0]
    if size <= 3:
        return np.arange(size)
    row = entry_rows(graph)
    upper = np.flatnonzero(graph.indices <= row)
    starts = starts_of(np.bincount(row[upper], minlength=size)).astype(np.int32)
    columns = graph.indices[upper].astype(np.int32)
    matrix = sparse.csc_array((np.where(columns == row[upper], 1.0, 1e-9), columns, starts))
    options = {"SymmetricMode": True, "Equil": False, "RowPerm": "NOROWPERM"}
    factor = spilu(matrix, 1.0, 1, "basic", "MMD_AT_PLUS_A", 0.0, relax=1, panel_size=1, options=options)
    order = np.empty(size, np.int32)
    order[factor.perm_c] = np.arange(size)
    return order
