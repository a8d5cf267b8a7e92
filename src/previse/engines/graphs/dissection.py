"""Nested dissection along the levels of a breadth-first search.

On a lattice those levels are diagonals, which are the best separators there are, and they are found several
times as fast as a minimum-degree order. A graph whose levels are wider is left to minimum degree.
"""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.native.compiler import helper, kernel
from previse.engines.threads import in_parallel

#: The first cut may hold this many times the square root of the number of variables, as a square lattice's does.
_WIDEST = 1.1
_LEAF, _PLACED = 6, 2**31 - 1


def dissection_order(graph: Rows) -> Array | None:
    size = graph.shape[0]
    order, mark = np.arange(size, dtype=np.int32), np.zeros(size, np.int32)

    def dissect(segment: tuple[int, int], most: int = size) -> Array | None:
        waiting, length = np.empty((segment[1] - segment[0] + 2, 2), np.int64), segment[1] - segment[0]
        waiting[0] = segment
        scratch = np.empty((2, length + 2), np.int32)
        left = _dissect(graph.indptr, graph.indices, order, mark, waiting, most, scratch[0], scratch[1])
        return waiting[:left] if left >= 0 else None

    halves = dissect((0, size), most=1)
    if halves is None or len(halves) != 2 or size - np.diff(halves).sum() > _WIDEST * np.sqrt(size):
        return None
    return None if any(each is None for each in in_parallel(dissect, [tuple(half) for half in halves])) else order


@helper
def _search(starts: Array, columns: Array, root: int, mark: Array, stamp: int, queue: Array, levels: Array) -> int:
    """Visit what the root reaches among the nodes marked below `stamp`. Gives the number of levels."""
    queue[0], mark[root], levels[0] = root, stamp, 0
    count, depth = 1, 0
    while levels[depth] < count:
        depth += 1
        levels[depth] = count
        for turn in range(levels[depth - 1], levels[depth]):
            node = np.uint32(queue[np.uint32(turn)])
            for entry in range(starts[node], starts[node + 1]):
                other = np.uint32(columns[np.uint32(entry)])
                if mark[other] < stamp:
                    mark[other], queue[np.uint32(count)] = stamp, other
                    count += 1
    return depth


@helper
def _narrowest(levels: Array, depth: int) -> int:
    """The level that is smallest beside the two sides that it leaves."""
    best, least = depth // 2, np.inf
    for level in range(1, depth - 1):
        cost = (levels[level + 1] - levels[level]) / (1.0 * levels[level] * (levels[depth] - levels[level + 1]))
        if cost < least:
            best, least = level, cost
    return best


@kernel
def _dissect(
    starts: Array,
    columns: Array,
    order: Array,
    mark: Array,
    waiting: Array,
    most: int,
    queue: Array,
    levels: Array,
) -> int:
    """Cut up to `most` stretches of the order, putting each separator last.

    Gives how many are left waiting, or −1 if a cut is wide or the cuts are making little headway.
    """
    count, allowance = 1, 40 * len(queue)
    for _ in range(most):
        if not count:
            break
        count -= 1
        first, end = waiting[count, 0], waiting[count, 1]
        stamp, root, depth = mark[order[first]], order[end - 1], 0
        for _ in range(2):
            stamp += 1
            depth = _search(starts, columns, root, mark, stamp, queue, levels)
            root = queue[levels[depth] - 1]
        reached, level = levels[depth], _narrowest(levels, depth)
        # Whatever the search did not reach is independent of what it did, and goes first.
        apart = first
        for k in range(first, end if reached < end - first else first):
            if mark[order[k]] < stamp:
                order[apart], apart = order[k], apart + 1
        low, high = levels[level], levels[level + 1]
        allowance -= end - first
        if allowance < 0 or high - low > 2 * np.sqrt(reached) + 8:
            return -1
        for k in range(reached):
            order[apart + (k if k < low else k - high + low if k >= high else reached - high + k)] = queue[k]
        for k in range(low, high):
            mark[queue[k]] = _PLACED
        for start, stop in ((first, apart), (apart, apart + low), (apart + low, end - high + low)):
            if stop - start > _LEAF:
                waiting[count, 0], waiting[count, 1] = start, stop
                count += 1
    return count
