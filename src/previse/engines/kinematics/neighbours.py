"""What iteration found at one value of some unknowns, for use at nearby values.

It serves only counts and lifetimes on a linear form, whose answer does not depend on where iteration starts. Increments
are kept in terms of the argument of each source's exp or softplus, so that they follow a change of scale.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import Array
from previse.engines.gaussian.block import BlockPlan
from previse.engines.kinematics.increments import Increment, Projection
from previse.engines.kinematics.iteration import Iteration, first_state, iterate, state_of
from previse.engines.kinematics.likelihoods import SufficientLikelihood
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.tilting import SourceFailure

#: An answer is like another if no source's mean is this many sds away, and no sd differs by this share.
_MEANS, _SDS = 0.3, 0.1


def _arguments(groups: list[Sources]) -> tuple[Array, Array, Array] | None:
    """For every source: its first row, and the stretch and shift that take its form to its argument."""
    found = []
    for group in groups:
        own = group.likelihood
        if not isinstance(own, SufficientLikelihood) or own.marginal is not None:
            return None
        found.append((group.first_row + (group.origin << 40), own.stretch[group.members], own.shift[group.members]))
    rows, stretch, shift = map(np.concatenate, zip(*found, strict=True))
    return (rows, stretch, shift) if stretch.all() else None


@dataclass(frozen=True)
class Neighbour:
    rows: Array
    #: Each increment's precision, and its slope at zero.
    increments: Array
    mean: Array
    sd: Array
    leverage: float
    #: Whether it passed the accuracy check with room to spare.
    is_safe: bool

    @staticmethod
    def of(iteration: Iteration, is_safe: bool = False) -> Neighbour | None:
        state = iteration.state
        if (found := _arguments(state.projection.groups)) is None:
            return None
        rows, stretch, shift = found
        precision = np.concatenate([each.precision.ravel() for each in state.increments]) / stretch**2
        slope = np.concatenate([each.slope_at(np.zeros(1)).ravel() for each in state.increments]) / stretch
        mean, sd = (np.concatenate([getattr(e, name).ravel() for e in state.marginals]) for name in ("mean", "sd"))
        increments = np.array([precision, slope + precision * shift])
        return Neighbour(rows, increments, stretch * mean + shift, abs(stretch) * sd, iteration.leverage, is_safe)

    def vouches_for(self, other: Neighbour) -> bool:
        return (
            self.is_safe
            and np.array_equal(self.rows, other.rows)
            and bool((abs(self.mean - other.mean) < _MEANS * self.sd).all())
            and bool((abs(self.sd - other.sd) < _SDS * self.sd).all())
        )


def _carried(groups: list[Sources], nearby: list[tuple[float, Neighbour]]) -> tuple[list[Increment], float] | None:
    """The weighted mean of the neighbours' increments, if they have these same sources; and their leverage."""
    if not nearby or (found := _arguments(groups)) is None:
        return None
    rows, stretch, shift = found
    alike = [(weight, each) for weight, each in nearby if weight and np.array_equal(each.rows, rows)]
    if not np.isclose(sum(weight for weight, _ in alike), 1):
        return None
    precision, slope = np.sum([weight * each.increments for weight, each in alike], axis=0)
    centre = alike[0][1].mean
    numbers = (precision * stretch**2, (centre - shift) / stretch, (slope - precision * centre) * stretch)
    pieces = (np.split(each[:, None], np.cumsum([group.count for group in groups])[:-1]) for each in numbers)
    increments = [Increment(weight[:, None], *rest) for weight, *rest in zip(*pieces, strict=True)]
    return increments, max(each.leverage for _, each in alike)


def iterate_from(nearby: list[tuple[float, Neighbour]], plan: BlockPlan, projection: Projection) -> Iteration | None:
    """From the neighbours, or afresh if that does not settle. None if there is nowhere to start."""
    if (carried := _carried(projection.groups, nearby)) and (state := state_of(plan, projection, carried[0])):
        with suppress(SourceFailure):
            if (iteration := iterate(plan, state, carried[1])).converged:
                return iteration
    state = first_state(plan, projection)
    return None if state is None else iterate(plan, state)
