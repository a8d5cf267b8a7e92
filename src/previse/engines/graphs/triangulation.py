"""An elimination order that keeps the tables of discrete cliques small."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array, Rows, entry_rows
from previse.engines.graphs.ordering import elimination_order
from previse.engines.native.compiler import helper, kernel
from previse.engines.threads import in_parallel

#: Greedy search keeps a square matrix of bytes, so larger graphs take the order for sparse matrices.
_MOST_SEARCHED = 8000
#: A variable with more neighbours than this is not worth scoring: its table could never be built.
_CROWDED = 48


def triangulate(scopes: Rows, states: Array) -> Array:
    """The best of several greedy orders. More are tried for as long as the tables would cost more than trying."""
    size = len(states)
    if size > _MOST_SEARCHED:
        return elimination_order(scopes)
    pattern = Rows((np.ones(scopes.nnz, np.float32), scopes.indices, scopes.indptr), shape=scopes.shape)
    graph, logs = pattern.T.tocsr() @ pattern, np.log(states)

    def attempt(number: int) -> tuple[float, Array]:
        joined, order = np.zeros((size, size), np.uint8), np.empty(size, np.int32)
        joined[entry_rows(graph), graph.indices] = 1
        np.fill_diagonal(joined, 0)
        noise = 1 + (number > 2) * 0.4 * np.random.default_rng(number).random(size)
        scratch = np.empty((3, size + 1), np.int32)
        return _eliminate(joined, logs, number % 3, noise, np.empty(size), scratch, order), order

    tried = [attempt(0)]
    while len(tried) < 200 and min(cost for cost, _ in tried) > 4000 * size * len(tried):
        tried += in_parallel(attempt, range(len(tried), len(tried) + 2))
    return min(tried, key=lambda each: each[0])[1]


@helper
def _neighbours(row: Array, out: Array) -> int:
    count = 0
    for other in range(len(row)):
        out[count] = other
        count += row[other]
    return count


@helper
def _score(joined: Array, logs: Array, rule: int, variable: int, around: Array) -> float:
    """Zero if eliminating it adds no edge. Otherwise those edges, by number or by table size; or its clique's size."""
    count = _neighbours(joined[variable], around)
    if count > _CROWDED:
        return 1e200 * count
    fill, table = 0.0, logs[variable]
    for i in range(count):
        table += logs[around[i]]
        for j in range(i):
            if not joined[around[i], around[j]]:
                fill += np.exp(logs[around[i]] + logs[around[j]]) if rule == 0 else 1.0
    return 0.0 if fill == 0 else np.exp(table) if rule == 2 else fill + 1e-3 * table


@kernel
def _eliminate(
    joined: Array, logs: Array, rule: int, noise: Array, scores: Array, scratch: Array, order: Array
) -> float:
    """Gives the summed sizes of the tables. Only the scores that an elimination can change are found again."""
    around, theirs, stale = scratch[0], scratch[1], scratch[2]
    size, cost = len(order), 0.0
    for variable in range(size):
        stale[variable], scores[variable] = 1, 1.0
    for turn in range(size):
        best = -1
        for variable in range(size):
            if stale[variable] > 0:
                scores[variable] = noise[variable] * _score(joined, logs, rule, variable, theirs)
                stale[variable] = 0
            if stale[variable] == 0 and (best < 0 or scores[variable] < scores[best]):
                best = variable
                if scores[best] == 0:
                    break
        order[turn], stale[best] = best, -1
        count, table = _neighbours(joined[best], around), logs[best]
        for i in range(count):
            one = around[i]
            table += logs[one]
            joined[one, best], stale[one] = 0, 1
            for other in around[:i]:
                if not joined[one, other]:
                    joined[one, other] = joined[other, one] = 1
                    for third in range(size if count <= _CROWDED else 0):
                        stale[third] |= joined[one, third] & joined[other, third]
        cost += np.exp(table)
    return cost
