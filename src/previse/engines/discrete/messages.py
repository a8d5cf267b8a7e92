"""The kernels that run a plan.

Collecting takes the steps forwards, C = Σ A·B, and scales each product to a total of one. Distributing takes them
backwards, and overwrites each table with the derivative of the log total in it: ∂A = Σ ∂C·B and ∂B = Σ ∂C·A. A
marginal is its table of findings times that table's derivative. A case that nears underflow is done in logs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from previse.engines.arrays import Array
from previse.engines.discrete.loops import INNER, LANES, OUTER, ROWS, Loops
from previse.engines.discrete.pairing import LEFT, RESULT, RIGHT
from previse.engines.discrete.planning import Program
from previse.engines.native.compiler import helper, kernel, subroutine, unsigned, view
from previse.engines.native.quads import combine, dot

#: The arithmetic: sums of products; the same in logs; and maxima of sums of logs.
PLAIN, LOGS, BEST = range(3)
_TINY = 1e-150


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
def _zero(mode: int) -> float:
    return 0.0 if mode == PLAIN else -np.inf


@helper
def _one(mode: int) -> float:
    return 1.0 if mode == PLAIN else 0.0


@helper
def _times(mode: int, a: float, b: float) -> float:
    return a * b if mode == PLAIN else a + b


@helper
def _inverse(mode: int, a: float) -> float:
    return 1 / a if mode == PLAIN else -a


@subroutine
def _plus_in_logs(mode: int, a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if mode == BEST or low == -np.inf else high + np.log1p(np.exp(low - high))


@helper
def _plus(mode: int, a: float, b: float) -> float:
    return a + b if mode == PLAIN else _plus_in_logs(mode, a, b)


@helper
def _fill(table: Array, value: float) -> None:
    for k in range(len(table)):
        table[k] = value


@view
def _whole(program: Program, work: Work, table: int) -> Array:
    return work.store[program.table_start[table] : program.table_start[table + 1]]


@view
def _entries(program: Program, work: Work, step: int, side: int) -> Array:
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
                        left_pull[i] = _plus(mode, left_pull[i], _times(mode, pull, right[j]))
                        right_pull[j] = _plus(mode, right_pull[j], _times(mode, pull, left[i]))
                    else:
                        result[k] = _plus(mode, result[k], _times(mode, left[i], right[j]))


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
def _multiply(program: Program, step: int, mode: int, backwards: bool, work: Work) -> None:
    tables = (
        _entries(program, work, step, LEFT),
        _entries(program, work, step, RIGHT),
        _entries(program, work, step, RESULT),
        work.pulls[LEFT, work.shifts[program.steps[step, LEFT]] :],
        work.pulls[RIGHT, work.shifts[program.steps[step, RIGHT]] :],
    )
    if mode == PLAIN and program.loops.is_tiled[step]:
        _by_tile(program.loops, step, backwards, tables, work)
    else:
        _by_entry(program.loops, step, mode, backwards, tables)


@helper
def _scale(mode: int, source: Array, factor: float, table: Array) -> bool:
    """Gives whether all is well: a product of two such numbers can neither underflow nor overflow."""
    risks = 0
    for k in range(len(source)):
        table[k] = value = _times(mode, source[k], factor)
        risks += (value != 0) & ((value < _TINY) | (value > 1 / _TINY))
    return mode != PLAIN or not risks


@helper
def _enter(program: Program, values: Array, fixed: Array, mode: int, work: Work) -> bool:
    """Fill the store with the tables and the findings."""
    first, end = program.answers
    for table in program.held[:, 0]:
        work.shifts[table] = 0
    for table, variable, stride in program.held:
        work.shifts[table] += stride * max(fixed[variable], 0)
    _fill(work.store[len(values) : program.table_start[end + 1]], _one(mode))
    for variable in range(len(fixed)):
        if fixed[variable] >= 0:
            findings = _whole(program, work, first + variable)
            _fill(findings, _zero(mode))
            findings[fixed[variable]] = _one(mode)
    for k in range(len(values) * (mode != PLAIN)):
        work.store[k] = np.log(values[k])
    return mode != PLAIN or _scale(PLAIN, values, 1.0, work.store)


@subroutine
def _collect(program: Program, values: Array, fixed: Array, mode: int, work: Work) -> float:
    """The log of the whole product's total, or of its maximum. NaN on nearing underflow."""
    if not _enter(program, values, fixed, mode, work):
        return np.nan
    log_total, factor = 0.0, 1.0
    for step in range(len(program.steps)):
        product, total = _whole(program, work, program.steps[step, RESULT]), _zero(mode)
        _fill(product, total)
        _multiply(program, step, mode, np.bool_(False), work)
        for k in range(len(product)):
            total = _plus(mode, total, product[k])
        if total == _zero(mode):
            return -np.inf
        work.totals[program.steps[step, RESULT]] = total
        if not (total < 1 / _TINY and _scale(mode, product, _inverse(mode, total), product)) and mode == PLAIN:
            return np.nan
        if mode != PLAIN:
            log_total += total
        elif total > _TINY and _TINY < factor * total < 1 / _TINY:
            factor *= total
        else:
            log_total += np.log(total)
    return log_total + np.log(factor)


@helper
def _distribute(program: Program, mode: int, work: Work) -> None:
    zero, (first, end) = _zero(mode), program.answers
    for step in range(len(program.steps) - 1, -1, -1):
        if program.is_root[step]:
            _entries(program, work, step, RESULT)[0] = _inverse(mode, work.totals[program.steps[step, RESULT]])
        for side in range(2):
            _fill(work.pulls[side, : len(_whole(program, work, program.steps[step, side]))], zero)
        _multiply(program, step, mode, np.bool_(True), work)
        for side in range(2):
            number, pull = program.steps[step, side], work.pulls[side]
            table = _whole(program, work, number)
            factor = _inverse(mode, work.totals[number]) if number > end else _one(mode)
            for k in range(len(table) * (number >= first and number != end)):
                table[k] = zero if table[k] == zero else _times(mode, pull[k], factor)


@kernel
def propagate(program: Program, values: Array, fixed: Array, work: Work, log_totals: Array, answers: Array) -> None:
    for case in range(len(fixed)):
        for mode in range(PLAIN, LOGS + 1):
            log_totals[case] = _collect(program, values, fixed[case], mode, work)
            if not np.isnan(log_totals[case]):
                break
        if answers.shape[1] and log_totals[case] > -np.inf:
            _distribute(program, mode, work)
            for table in range(*program.answers):
                found, total = _whole(program, work, table), _zero(mode)
                out = answers[case, program.table_start[table] - len(values) :]
                for k in range(len(found)):
                    total = _plus(mode, total, found[k])
                for k in range(len(found)):
                    out[k] = found[k] / total if mode == PLAIN else np.exp(found[k] - total)


@helper
def _choose_summed(program: Program, step: int, mode: int, chance: float, work: Work, places: Array) -> None:
    """Given a place in a step's product, choose the states that it summed out, and so places in its two tables."""
    states, strides, (left, right, result) = (
        program.loops.states[step],
        program.loops.strides[step],
        program.steps[step],
    )
    a, b, count = work.shifts[left], work.shifts[right], 1
    for member in range(len(states)):
        if strides[RESULT, member]:
            state = places[result] // strides[RESULT, member] % states[member]
            a, b = a + state * strides[LEFT, member], b + state * strides[RIGHT, member]
        else:
            count *= states[member]
    whole, best = _times(mode, _whole(program, work, result)[places[result]], work.totals[result]), _zero(mode)
    so_far = 0.0
    for joint in range(count):
        i, j, rest = a, b, joint
        for member in range(len(states)):
            if states[member] > 1 and not strides[RESULT, member]:
                rest, state = divmod(rest, states[member])
                i, j = i + state * strides[LEFT, member], j + state * strides[RIGHT, member]
        mass = _times(mode, _whole(program, work, left)[i], _whole(program, work, right)[j])
        if mass > best:
            places[left], places[right] = i, j
            best = mass if mode == BEST else best
            so_far += mass / whole if mode == PLAIN else np.exp(mass - whole)
            if so_far > chance:
                return


@kernel
def choose(
    program: Program, values: Array, fixed: Array, work: Work, chances: Array, places: Array, chosen: Array
) -> float:
    """From the roots down, each step takes the best of the states that it summed out, or by `chances` any one."""
    for mode in range(PLAIN if chances.shape[1] else BEST, BEST + 1):
        log_total = _collect(program, values, fixed, mode, work)
        if not np.isnan(log_total):
            break
    for draw in range(len(chosen) if log_total > -np.inf else 0):
        for step in range(len(program.steps) - 1, -1, -1):
            _choose_summed(program, step, mode, np.inf if mode == BEST else chances[draw, step], work, places)
        for variable in range(len(fixed)):
            chosen[draw, variable] = places[program.answers[0] + variable]
    return log_total
