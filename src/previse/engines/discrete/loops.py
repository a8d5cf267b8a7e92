"""The loops of each product of two tables, as lists of offsets into those and into their result.

A step's variables fall into four groups, and each joint state of a group has an offset in each of the three tables.
If the right table has enough states of its own, they are the lanes of a matrix product: the step is *tiled*.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from previse.engines.arrays import Array, starts_of
from previse.engines.discrete.pairing import LEFT, RESULT, RIGHT
from previse.engines.native.compiler import kernel

#: Of a tiled step: rows belong to the left table alone, and the inner variables are in both and are summed out.
OUTER, ROWS, INNER, LANES = range(4)
#: The most joint states of a tile's side, and the most if they are one variable's.
_SIDE, _LONGEST = 128, 1024
_FEWEST_LANES = 8


class Loops(NamedTuple):
    #: By step and member. A member that the step lacks has one state.
    states: Array
    #: By step, table and member.
    strides: Array
    is_tiled: Array
    #: By step and then group: where its offsets begin. They are by table.
    starts: Array
    offsets: Array


def products_from(states: Array) -> Array:
    """Along the last axis: the product of each number with all that follow it."""
    return np.cumprod(states[..., ::-1], axis=-1)[..., ::-1]


def _fastest(states: Array, marked: Array, longest: float) -> Array:
    """The last of the marked members, as many as fit."""
    together = products_from(np.where(marked, states, 1))
    return marked & ((together <= _SIDE) | ((together == states) & (states <= longest)))


def lay_loops(states: Array, strides: Array) -> Loops:
    left, right, kept = (strides[:, table] > 0 for table in (LEFT, RIGHT, RESULT))
    states = np.where(left | right, states, 1)
    lanes = _fastest(states, right & ~left, _LONGEST)
    is_tiled = np.prod(states, axis=1, where=lanes) >= _FEWEST_LANES
    tiled = is_tiled[:, None]
    group = (
        LANES * np.where(tiled, lanes, _fastest(states, left | right, np.inf))
        + ROWS * _fastest(states, tiled & left & ~right, _LONGEST)
        + INNER * _fastest(states, tiled & left & right & ~kept, _LONGEST)
    )
    starts = starts_of(np.column_stack([np.prod(states, axis=1, where=group == k) for k in range(4)]).ravel())
    loops = Loops(states, strides, is_tiled, starts, np.zeros((3, starts[-1]), np.uint32))
    _list_offsets(loops, group)
    return loops


@kernel
def _list_offsets(loops: Loops, group: Array) -> None:
    for run in range(len(loops.starts) - 1):
        step, first, listed = run // 4, loops.starts[run], 1
        for member in range(group.shape[1] - 1, -1, -1):
            if group[step, member] == run % 4:
                for table in range(3):
                    offsets, stride = loops.offsets[table, first:], loops.strides[step, table, member]
                    for k in range(listed * (loops.states[step, member] - 1)):
                        offsets[listed + k] = offsets[k] + stride
                listed *= loops.states[step, member]
