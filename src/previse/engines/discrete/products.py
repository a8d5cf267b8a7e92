"""One step of a plan: the product of two tables, or its reverse, in any of three arithmetics."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from previse.engines.arrays import Array
from previse.engines.discrete.loops import INNER, LANES, OUTER, ROWS, Loops
from previse.engines.discrete.pairing import LEFT, RESULT, RIGHT
from previse.engines.discrete.planning import Program
from previse.engines.native.compiler import helper, subroutine, unsigned, view
from previse.engines.native.quads import combine, dot

#: The arithmetic: sums of products; the same in logs; and maxima of sums of logs.
PLAIN, LOGS, BEST = range(3)


class Work(NamedTuple):
    store: Array
    #: By table: where the states of its held variables put its first entry, and the total that it was scaled by.
    shifts: Array
    totals: Array
    #: The derivatives in one step's two tables.
    pulls: Array
    #: Tiles of the left table, the right one and the result; and one row.
    weights: Array
    right: Array
    result: Array
    row: Array


@helper
def zero_in(mode: int) -> float:
    return 0.0 if mode == PLAIN else -np.inf


@helper
def one_in(mode: int) -> float:
    return 1.0 if mode == PLAIN else 0.0


@helper
def times(mode: int, a: float, b: float) -> float:
    return a * b if mode == PLAIN else a + b


@helper
def inverse(mode: int, a: float) -> float:
    return 1 / a if mode == PLAIN else -a


@subroutine
def _plus_in_logs(mode: int, a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if mode == BEST or low == -np.inf else high + np.log1p(np.exp(low - high))


@helper
def plus(mode: int, a: float, b: float) -> float:
    return a + b if mode == PLAIN else _plus_in_logs(mode, a, b)


@view
def whole_table(program: Program, work: Work, table: int) -> Array:
    return work.store[program.table_start[table] : program.table_start[table + 1]]


@view
def entries_of(program: Program, work: Work, step: int, side: int) -> Array:
    table = program.steps[step, side]
    return work.store[program.table_start[table] + work.shifts[table] :]


@helper
def _run(loops: Loops, step: int, group: int) -> tuple[int, int]:
    return unsigned(loops.starts[4 * step + group]), unsigned(loops.starts[4 * step + group + 1])


@helper
def _by_entry(loops: Loops, step: int, mode: int, backwards: bool, tables: tuple[Array, ...]) -> None:
    left, right, result, left_pull, right_pull = tables
    at, (first, end) = loops.offsets, _run(loops, step, LANES)
    for outer in range(*_run(loops, step, OUTER)):
        for row in range(*_run(loops, step, ROWS)):
            for inner in range(*_run(loops, step, INNER)):
                a = at[LEFT, outer] + at[LEFT, row] + at[LEFT, inner]
                b, c = at[RIGHT, outer] + at[RIGHT, inner], at[RESULT, outer] + at[RESULT, row]
                for lane in range(first, end):
                    i, j, k = a + at[LEFT, lane], b + at[RIGHT, lane], c + at[RESULT, lane]
                    if backwards:
                        pull = result[k]
                        left_pull[i] = plus(mode, left_pull[i], times(mode, pull, right[j]))
                        right_pull[j] = plus(mode, right_pull[j], times(mode, pull, left[i]))
                    else:
                        result[k] = plus(mode, result[k], times(mode, left[i], right[j]))


@subroutine
def _gather(table: Array, base: int, rows: Array, lanes: Array, tile: Array) -> None:
    for i in range(len(rows)):
        first = base + rows[i]
        for j in range(len(lanes)):
            tile[i, j] = table[first + lanes[j]]
        for j in range(len(lanes), len(lanes) + 3):
            tile[i, unsigned(j)] = 0.0


@subroutine
def _add_products(table: Array, base: int, rows: Array, lanes: Array, tile: Array, count: int, work: Work) -> None:
    """Add weights·tile into the table."""
    for i in range(len(rows)):
        combine(work.row, 0, work.weights, i, tile, 0, count, (len(lanes) + 3) // 4 * 4)
        first = base + rows[i]
        for j in range(len(lanes)):
            table[first + lanes[j]] += work.row[0, j]


@view
def _offsets(loops: Loops, step: int, group: int, side: int) -> Array:
    return loops.offsets[side, loops.starts[4 * step + group] : loops.starts[4 * step + group + 1]]


@subroutine
def _by_tile(loops: Loops, step: int, backwards: bool, tables: tuple[Array, ...], work: Work) -> None:
    left, right, result, left_pull, right_pull = tables
    left_rows, result_rows = _offsets(loops, step, ROWS, LEFT), _offsets(loops, step, ROWS, RESULT)
    left_inner, right_inner = _offsets(loops, step, INNER, LEFT), _offsets(loops, step, INNER, RIGHT)
    right_lanes, result_lanes = _offsets(loops, step, LANES, RIGHT), _offsets(loops, step, LANES, RESULT)
    for outer in range(*_run(loops, step, OUTER)):
        a, b, c = loops.offsets[LEFT, outer], loops.offsets[RIGHT, outer], loops.offsets[RESULT, outer]
        _gather(right, b, right_inner, right_lanes, work.right)
        if not backwards:
            _gather(left, a, left_rows, left_inner, work.weights)
            _add_products(result, c, result_rows, result_lanes, work.right, len(left_inner), work)
            continue
        _gather(left, a, left_inner, left_rows, work.weights)
        _gather(result, c, result_rows, result_lanes, work.result)
        _add_products(right_pull, b, right_inner, right_lanes, work.result, len(left_rows), work)
        for i in range(len(left_rows)):
            for k in range(len(left_inner)):
                if work.weights[k, i] != 0:
                    pull = dot(work.result, i, work.right, k, (len(right_lanes) + 3) // 4 * 4)
                    left_pull[a + left_rows[i] + left_inner[k]] += pull


@subroutine
def multiply(program: Program, step: int, mode: int, backwards: bool, work: Work) -> None:
    tables = (
        entries_of(program, work, step, LEFT),
        entries_of(program, work, step, RIGHT),
        entries_of(program, work, step, RESULT),
        work.pulls[LEFT, work.shifts[program.steps[step, LEFT]] :],
        work.pulls[RIGHT, work.shifts[program.steps[step, RIGHT]] :],
    )
    if mode == PLAIN and program.loops.is_tiled[step]:
        _by_tile(program.loops, step, backwards, tables, work)
    else:
        _by_entry(program.loops, step, mode, backwards, tables)
