"""The order in which a clique multiplies its tables, two at a time, summing out each variable as soon as it can.

A table's scope is a mask over its clique's members.
"""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array, starts_of
from previse.engines.native.compiler import helper, kernel

#: The smallest tables are looked at this many at a time, so that a hub with many children takes linear time.
_AT_ONCE = 12
#: What a combination of states costs, beside an entry of the product that is kept.
_ARITHMETIC = 0.1
LEFT, RIGHT, RESULT = range(3)


def pair_up(states: Array, homes: Array, masks: Array, sizes: Array, sent: Array) -> tuple[Array, Array, Array]:
    """For each step: its clique, its three tables, and their masks. Step k makes the table numbered len(masks) + k.

    `states` is by clique and member, and `sent` has the mask of each clique's result. Each has at least two tables.
    """
    counts, order = np.bincount(homes), np.lexsort((sizes, homes))
    tables, scopes = np.empty((2, len(homes) - len(counts), 3), np.int64)
    waiting, pool = np.empty(len(homes) + 1, np.int64), np.empty((2, _AT_ONCE), np.int64)
    _pair_up(states, starts_of(counts), order, masks[order], sent, waiting, pool, tables, scopes)
    return np.repeat(np.arange(len(counts)), counts - 1), tables, scopes


@helper
def _size(states: Array, mask: int) -> float:
    size, member = 1.0, 0
    while mask:
        size *= states[member] if mask & 1 else 1
        mask, member = mask >> 1, member + 1
    return size


@helper
def _best_pair(states: Array, masks: Array, needed: int) -> tuple[int, int, int]:
    """The two whose product grows the least, and what it must keep."""
    twice = thrice = once = 0
    for mask in masks:
        once, twice, thrice = once | mask, twice | once & mask, thrice | twice & mask
    best, least = (0, 1, 0), np.inf
    for j in range(len(masks)):
        for i in range(j):
            a, b = masks[i], masks[j]
            kept = (a | b) & (needed | thrice | twice & (a ^ b))
            growth = _size(states, kept) + _ARITHMETIC * _size(states, a | b) - _size(states, a) - _size(states, b)
            if growth < least:
                best, least = (i, j, kept), growth
    return best


@kernel
def _pair_up(
    states: Array, starts: Array, given: Array, given_masks: Array, sent: Array, waiting: Array, pool: Array,
    tables: Array, scopes: Array,
) -> None:  # fmt: skip
    step, names, masks = 0, pool[0], pool[1]
    for clique in range(len(sent)):
        taken, end, count = starts[clique], starts[clique + 1], 0
        waiting[end] = sent[clique]
        for k in range(end - 1, taken - 1, -1):
            waiting[k] = waiting[k + 1] | given_masks[k]
        for _ in range(end - taken - 1):
            while taken < end and count < _AT_ONCE:
                names[count], masks[count] = given[taken], given_masks[taken]
                taken, count = taken + 1, count + 1
            i, j, kept = _best_pair(states[clique], masks[:count], waiting[taken])
            # The right table is the one with more states of its own.
            turned = _size(states[clique], masks[i]) > _size(states[clique], masks[j])
            for side, k in enumerate((j, i) if turned else (i, j)):
                tables[step, side], scopes[step, side] = names[k], masks[k]
            names[i] = tables[step, RESULT] = len(given) + step
            masks[i] = scopes[step, RESULT] = kept
            count, step = count - 1, step + 1
            names[j], masks[j] = names[count], masks[count]
