"""The kernels that run a plan.

Collecting takes the steps forwards, C = Σ A·B, and scales each product to a total of one. Distributing takes them
backwards, and overwrites each table with the derivative of the log total in it: ∂A = Σ ∂C·B and ∂B = Σ ∂C·A. A
marginal is its table of findings times that table's derivative. A case that nears underflow is done in logs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.discrete.pairing import RESULT
from previse.engines.discrete.planning import Program
from previse.engines.discrete.products import (
    LOGS,
    PLAIN,
    Work,
    entries_of,
    inverse,
    multiply,
    one_in,
    plus,
    times,
    whole_table,
    zero_in,
)
from previse.engines.native.compiler import helper, kernel, subroutine

_TINY = 1e-150
# Numba would compile the product afresh for each of Python's own truths.
_FORWARDS: Any = np.False_
_BACKWARDS: Any = np.True_


@helper
def _fill(table: Array, value: float) -> None:
    for k in range(len(table)):
        table[k] = value


@helper
def _scale(mode: int, source: Array, factor: float, table: Array) -> bool:
    """Gives whether all is well: a product of two such numbers can neither underflow nor overflow."""
    risks = 0
    for k in range(len(source)):
        table[k] = value = times(mode, source[k], factor)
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
    _fill(work.store[len(values) : program.table_start[end + 1]], one_in(mode))
    for variable in range(len(fixed)):
        if fixed[variable] >= 0:
            findings = whole_table(program, work, first + variable)
            _fill(findings, zero_in(mode))
            findings[fixed[variable]] = one_in(mode)
    for k in range(len(values) * (mode != PLAIN)):
        work.store[k] = np.log(values[k])
    return mode != PLAIN or _scale(PLAIN, values, 1.0, work.store)


@subroutine
def collect(program: Program, values: Array, fixed: Array, mode: int, work: Work) -> float:
    """The log of the whole product's total, or of its maximum. NaN on nearing underflow."""
    if not _enter(program, values, fixed, mode, work):
        return np.nan
    log_total, factor = 0.0, 1.0
    for step in range(len(program.steps)):
        product, total = whole_table(program, work, program.steps[step, RESULT]), zero_in(mode)
        _fill(product, total)
        multiply(program, step, mode, _FORWARDS, work)
        for k in range(len(product)):
            total = plus(mode, total, product[k])
        if total == zero_in(mode):
            return -np.inf
        work.totals[program.steps[step, RESULT]] = total
        if not (total < 1 / _TINY and _scale(mode, product, inverse(mode, total), product)) and mode == PLAIN:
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
    zero, (first, end) = zero_in(mode), program.answers
    for step in range(len(program.steps) - 1, -1, -1):
        if program.is_root[step]:
            entries_of(program, work, step, RESULT)[0] = inverse(mode, work.totals[program.steps[step, RESULT]])
        for side in range(2):
            _fill(work.pulls[side, : len(whole_table(program, work, program.steps[step, side]))], zero)
        multiply(program, step, mode, _BACKWARDS, work)
        for side in range(2):
            number, pull = program.steps[step, side], work.pulls[side]
            table = whole_table(program, work, number)
            factor = inverse(mode, work.totals[number]) if number > end else one_in(mode)
            for k in range(len(table) * (number >= first and number != end)):
                table[k] = zero if table[k] == zero else times(mode, pull[k], factor)


@kernel
def propagate(program: Program, values: Array, fixed: Array, work: Work, log_totals: Array, answers: Array) -> None:
    for case in range(len(fixed)):
        for mode in range(PLAIN, LOGS + 1):
            log_totals[case] = collect(program, values, fixed[case], mode, work)
            if not np.isnan(log_totals[case]):
                break
        if answers.shape[1] and log_totals[case] > -np.inf:
            _distribute(program, mode, work)
            for table in range(*program.answers):
                found, total = whole_table(program, work, table), zero_in(mode)
                out = answers[case, program.table_start[table] - len(values) :]
                for k in range(len(found)):
                    total = plus(mode, total, found[k])
                for k in range(len(found)):
                    out[k] = found[k] / total if mode == PLAIN else np.exp(found[k] - total)
