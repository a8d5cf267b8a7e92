"""A chain as it was known at each time: filtered and predicted values, and standardised innovations."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.chains.layout import Outputs
from previse.engines.terms.traversal import take
from previse.errors import ModelError, TooLargeError
from previse.inference.binding.timeline import Timeline
from previse.inference.binding.values import size_of
from previse.inference.building.assembly import Ledger
from previse.inference.building.program import Program
from previse.inference.methods.kalman import part_of_state
from previse.inference.methods.state_space import StateSpace, as_state_space
from previse.inference.methods.update import run

#: With sources that are not Gaussian, each time takes an update of its own.
MOST_UPDATES = 2000


def kernel_stages(space: StateSpace, out: Outputs, name: str) -> dict[str, tuple[Array, Array]]:
    """Means and variances, by series and time."""
    at = part_of_state(space, name)
    return {
        "filtered": (out.means[at], out.variances[at]),
        "predicted": (out.predicted_means[at], out.predicted_variances[at]),
    }


def linear_stages(program: Program, name: str) -> dict[str, tuple[Array, Array]]:
    """What is not yet determined has no mean, and an infinite variance."""
    space = as_state_space(program)
    if space is not None:
        return kernel_stages(space, space.run("filtered")[0], name)
    timeline = next(
        each.timeline for each in program.assembly.chains if each.name in (name, name.removesuffix(".slope"))
    )
    variable, length = program.variables[name], timeline.axis.size
    if length > MOST_UPDATES:
        raise TooLargeError(
            f"with such sources, {name} is filtered over at most {MOST_UPDATES:,} times, not {length:,}."
        )
    if program.revised or len(program.assembly.evidence.rows) != len(program.readings):
        raise ModelError(
            f"{name} cannot be filtered, since a revision or an exact value has no time. Read it with noise."
        )
    elements = np.arange(size_of(variable.axes)).reshape(length, -1)
    found = np.empty((2, 2, length, size_of(variable.axes[1:])))
    for time in range(-1, length):
        solution = run(_up_to(program, timeline, time), "auto", np.random.default_rng(0), 2000)
        for stage in (k for k in (0, 1) if 0 <= time + k < length):
            own = solution.estimate(take(variable.content, elements[time + stage]), elements.shape[1])
            found[stage, :, time + stage] = own.mean, np.where(own.unidentified, np.inf, own.variance)
    return {"filtered": (found[0, 0], found[0, 1]), "predicted": (found[1, 0], found[1, 1])}


def _up_to(program: Program, timeline: Timeline, time: int) -> Program:
    def so_far(rows: Any) -> Array:
        return timeline.of_elements(rows.axes)[rows.elements] <= time

    assembly, readings = copy.copy(program.assembly), []
    assembly.evidence = Ledger()
    for each in program.readings:
        readings.append(replace(each, sd=np.where(so_far(each), each.sd, np.inf)))
        assembly.evidence.normal(each.term - each.values, readings[-1].sd, abs(each.values))
    likelihoods = [each.only(kept) for each in program.likelihoods if (kept := so_far(each)).any()]
    return replace(
        program, assembly=assembly, likelihoods=likelihoods, readings=readings, variables={}, evidence_only=False
    )


def innovations(program: Program, name: str) -> Array:
    space = as_state_space(program) if program.assembly.chains else None
    own = [k for k, each in enumerate(program.readings) if each.node.name == name]
    if space is None or not own:
        raise ModelError(f"{name} has no innovations. Those are of observed normal readings on linear chains alone.")
    out = space.run("filtered")[0]
    found = np.full(size_of(program.variables[name].axes), np.nan)
    found[program.readings[own[0]].elements] = out.innovations[0, space.spans[own[0]]]
    return found
