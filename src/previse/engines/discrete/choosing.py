"""The kernel that chooses every variable's state, once a plan's products are collected."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array
from previse.engines.discrete.messages import collect
from previse.engines.discrete.pairing import LEFT, RESULT, RIGHT
from previse.engines.discrete.planning import Program
from previse.engines.discrete.products import BEST, PLAIN, Work, times, whole_table, zero_in
from previse.engines.native.compiler import helper, kernel


@helper
def _choose_summed(program: Program, step: int, mode: int, chance: float, work: Work, places: Array) -> None:
    """Given a place in a step's product, choose the states that it summed out, and so places in its two tables."""
    states = program.loops.states[step]
    strides = program.loops.strides[step]
    (left, right, result) = program.steps[step]
    a, b, count = work.shifts[left], work.shifts[right], 1
    for member in range(len(states)):
        if strides[RESULT, member]:
            state = places[result] // strides[RESULT, member] % states[member]
            a, b = a + state * strides[LEFT, member], b + state * strides[RIGHT, member]
        else:
            count *= states[member]
    whole, best = times(mode, whole_table(program, work, result)[places[result]], work.totals[result]), zero_in(mode)
    so_far = 0.0
    for joint in range(count):
        i, j, rest = a, b, joint
        for member in range(len(states)):
            if states[member] > 1 and not strides[RESULT, member]:
                rest, state = divmod(rest, states[member])
                i, j = i + state * strides[LEFT, member], j + state * strides[RIGHT, member]
        mass = times(mode, whole_table(program, work, left)[i], whole_table(program, work, right)[j])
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
        log_total = collect(program, values, fixed, mode, work)
        if not np.isnan(log_total):
            break
    for draw in range(len(chosen) if log_total > -np.inf else 0):
        for step in range(len(program.steps) - 1, -1, -1):
            _choose_summed(program, step, mode, np.inf if mode == BEST else chances[draw, step], work, places)
        for variable in range(len(fixed)):
            chosen[draw, variable] = places[program.answers[0] + variable]
    return log_total
