"""Marginals, draws and the best states of a planned network, for any findings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from previse.engines.arrays import Array
from previse.engines.discrete import messages
from previse.engines.discrete.choosing import choose
from previse.engines.discrete.loops import INNER, LANES, ROWS
from previse.engines.discrete.planning import Plan, Program
from previse.engines.discrete.products import Work
from previse.engines.threads import chunks, in_parallel


@dataclass(frozen=True)
class Propagated:
    """By case: the log total of the product, and the answers end to end, which are NaN if that total is zero."""

    log_totals: Array
    answers: Array


def _workspace(program: Program) -> Work:
    sizes, loops = np.diff(program.table_start), program.loops
    sides = np.diff(loops.starts).reshape(-1, 4)[loops.is_tiled].max(axis=0, initial=1)
    side, width = max(sides[ROWS], sides[INNER]), sides[LANES] + 3
    return Work(
        np.empty(program.table_start[-1]), np.zeros(len(sizes), np.int64), np.empty(len(sizes)),
        np.empty((2, sizes.max())), np.empty((side, side + 3)), *np.empty((2, side, width)), np.empty((1, width)),
    )  # type: ignore[call-arg]  # fmt: skip


def _turns(plan: Plan, fixed: Array) -> Array:
    """One case's findings with each joint state of the variables that are taken in turn."""
    unseen = [variable for variable in plan.in_turn if fixed[variable] < 0]
    states = np.array(list(np.ndindex(*plan.program.states[unseen])), np.int32)
    turns = np.tile(fixed, (len(states), 1))
    turns[:, unseen] = states
    return turns


def _run(plan: Plan, values: Array, fixed: Array, answers: bool) -> Propagated:
    count, program = len(fixed), plan.program
    found = Propagated(np.empty(count), np.full((count, plan.answer_start[-1] * answers), np.nan))

    def some(at: slice) -> None:
        messages.propagate(program, values, fixed[at], _workspace(program), found.log_totals[at], found.answers[at])

    is_alone = program.table_start[-1] > 1e8 or count * plan.cost < 1e5
    in_parallel(some, chunks(count, count if is_alone else min(-(-count // 2), 4096)))
    return found


def propagate(plan: Plan, values: Array, fixed: Array, answers: bool = True) -> Propagated:
    """`fixed` has each case's observed states, with −1 for the rest."""
    if not plan.in_turn:
        return _run(plan, values, fixed, answers)
    log_totals, mixed = np.full(len(fixed), -np.inf), np.zeros((len(fixed), plan.answer_start[-1] * answers))
    for case, turns in enumerate(_turns(plan, each) for each in fixed):
        for some in chunks(len(turns), 2**24 // plan.answer_start[-1]):
            found, before = _run(plan, values, turns[some], answers), log_totals[case]
            if (total := np.logaddexp(before, logsumexp(found.log_totals))) > -np.inf:
                added = np.exp(found.log_totals - total) @ np.nan_to_num(found.answers)
                log_totals[case], mixed[case] = total, np.exp(before - total) * mixed[case] + added
    mixed[log_totals == -np.inf] = np.nan
    return Propagated(log_totals, mixed)


def _choose(plan: Plan, values: Array, fixed: Array, chances: Array) -> tuple[float, Array]:
    program, chosen = plan.program, np.empty((len(chances), len(fixed)), np.int32)
    places = np.zeros(len(program.table_start), np.int64)
    return choose(program, values, fixed, _workspace(program), chances, places, chosen), chosen


def best_states(plan: Plan, values: Array, fixed: Array) -> tuple[float, Array]:
    """The log of the greatest product, and the states that give it."""
    found = (_choose(plan, values, turn, np.zeros((1, 0))) for turn in _turns(plan, fixed))
    log_product, states = max(found, key=lambda each: each[0])
    return log_product, states[0]


def draw_states(plan: Plan, values: Array, fixed: Array, count: int, rng: np.random.Generator) -> Array:
    """By draw and variable."""
    turns, drawn, steps = _turns(plan, fixed), np.empty((count, len(fixed)), np.int32), len(plan.program.steps)
    weights = softmax(_run(plan, values, turns, False).log_totals) if len(turns) > 1 else None
    which = rng.choice(len(turns), count, p=weights)
    for turn in np.unique(which):
        draws = np.flatnonzero(which == turn)
        for some in chunks(len(draws), 2**24 // steps):
            drawn[draws[some]] = _choose(plan, values, turns[turn], rng.random((some.stop - some.start, steps)))[1]
    return drawn
