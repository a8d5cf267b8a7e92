"""An elimination order with little fill: trees first, then minimum degree, then hubs."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from previse.engines.arrays import Array, Rows, entry_rows, make_rows, row_lengths, take_rows
from previse.engines.native.compiler import kernel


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
        inner = others[np.concatenate([more_leaves, rest[_minimum_degree(graph[rest][:, rest])]])]
    else:
        inner = _minimum_degree(graph)
    return np.concatenate([leaves, core[inner], core[hubs[np.argsort(degree[hubs], kind="stable")]]])


def _without_trees(rows: Rows) -> tuple[Array, Array]:
    """The variables that can be plucked as leaves one after another, and the rest."""
    size = rows.shape[1]
    nodes, plucked = np.zeros((size, 2), np.int32), np.empty(size, np.int32)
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
    count = 0
    for start in range(len(nodes)):
        node = start
        while node <= start and 0 <= nodes[node, 0] <= 1:
            plucked[count] = node
            count += 1
            alone = nodes[node, 0] == 0
            nodes[node, 0] = -1
            if alone:
                break
            neighbour = nodes[node, 1]
            nodes[neighbour, 0] -= 1
            nodes[neighbour, 1] ^= node
            node = neighbour
    return count


def _neighbours(rows: Rows, kept: Array) -> Rows:
    """The graph among the kept variables, each being its own neighbour too."""
    joining = take_rows(rows, np.flatnonzero(row_lengths(rows) > 1))
    pattern = Rows((np.ones(joining.nnz, np.float32), joining.indices, joining.indptr), shape=joining.shape)
    if len(kept) < rows.shape[1]:
        pattern = pattern[:, kept]
    return pattern.T.tocsr() @ pattern


def _edges(graph: Rows) -> Rows:
    ends = np.column_stack([entry_rows(graph), graph.indices])
    ends = ends[ends[:, 0] < ends[:, 1]].ravel()
    return make_rows(np.ones(len(ends)), ends, np.arange(0, len(ends) + 1, 2), graph.shape[1])


def _minimum_degree(graph: Rows) -> Array:
    """SuperLU's multiple minimum degree, got from a factorisation that drops everything."""
    from scipy.sparse.linalg import spilu

    size = graph.shape[0]
    if size <= 3:
        return np.arange(size)
    values = np.where(graph.indices == entry_rows(graph), 1.0, 1e-9)
    matrix = sparse.csc_array((values, graph.indices.astype(np.int32), graph.indptr.astype(np.int32)))
    options = {"SymmetricMode": True, "Equil": False, "RowPerm": "NOROWPERM"}
    factor = spilu(matrix, 1.0, 1, "basic", "MMD_AT_PLUS_A", 0.0, relax=1, panel_size=1, options=options)
    order = np.empty(size, np.int32)
    order[factor.perm_c] = np.arange(size)
    return order
