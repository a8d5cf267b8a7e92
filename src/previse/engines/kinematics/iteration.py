"""Iterated kinematics, which is expectation propagation.

Each sweep conditions every source against what all the others imply for its node, and moves its increment
towards the one that reproduces the conditioned mean and variance.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from previse.engines.arrays import Array
from previse.engines.gaussian.block import BlockPlan, Gaussian, solve
from previse.engines.kinematics.increments import Increment, Moments, Projection, least_eigenvalue
from previse.engines.kinematics.likelihoods import SufficientLikelihood
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.tilting import SourceFailure, Tilt, is_proper, require_done, tilt
from previse.engines.quadrature.tensor import MOST_DIMENSIONS

#: The largest gap between conditioned and Gaussian moments, in sds, at which sweeps stop.
TOLERANCE = 2e-4
_MOST_SWEEPS, _LEAST_STEP = 400, 1e-4
UNKNOWN_LEVERAGE = 1e6


@dataclass(frozen=True)
class State:
    """A proper Gaussian, and the increments that make it."""

    projection: Projection
    gaussian: Gaussian
    increments: list[Increment]
    marginals: list[Moments]
    cavities: list[Increment]

    @cached_property
    def tilts(self) -> list[Tilt]:
        tilts = []
        for group, cavity, marginal in zip(self.projection.groups, self.cavities, self.marginals, strict=True):
            tilts.append(tilt(group, cavity, marginal))
            require_done(group, np.arange(group.count), tilts[-1].status)
        return tilts

    @property
    def residuals(self) -> Array:
        gaps = []
        for marginal, conditioned in zip(self.marginals, (each.moments for each in self.tilts), strict=True):
            sd = marginal.sd
            spread = 0.5 * (conditioned.covariance - marginal.covariance) / (sd[:, None] * sd[:, :, None])
            gaps += [((conditioned.mean - marginal.mean) / sd).ravel(), spread.ravel()]
        return np.concatenate(gaps)

    @property
    def log_normaliser(self) -> float:
        """Each increment is scaled so that, against its cavity, it has its source's mass."""
        total = self.gaussian.log_normaliser
        for increment, marginal, each in zip(self.increments, self.marginals, self.tilts, strict=True):
            total += float((each.log_mass - marginal.log_volume - increment.log_value(marginal.mean)).sum())
        return total


@dataclass(frozen=True)
class Iteration:
    state: State
    sweeps: int
    converged: bool
    #: How far the last sweep moved the answer, for each unit of the worst residual.
    leverage: float = UNKNOWN_LEVERAGE


def state_of(plan: BlockPlan, projection: Projection, increments: list[Increment]) -> State | None:
    """None if the joint or any cavity is improper."""
    gaussian = solve(plan, projection.parameters(increments))
    if gaussian is None or gaussian.flat_loadings(projection.rows).nnz:
        return None
    marginals = projection.marginals(gaussian)
    if not all((least_eigenvalue(each.covariance) > 1e-12).all() for each in marginals):
        return None
    cavities = [increment.removed_from(marginal) for increment, marginal in zip(increments, marginals, strict=True)]
    return State(projection, gaussian, increments, marginals, cavities) if all(map(is_proper, cavities)) else None


def first_state(plan: BlockPlan, projection: Projection) -> State | None:
    """From the prior; or from near the peak where the answer is unique; or, if flat, from anywhere proper."""
    if any(group.dimension > MOST_DIMENSIONS for group in projection.groups):
        return None
    increments = [_first_increment(group) for group in projection.groups]
    state = state_of(plan, projection, increments)
    if state is None and plan.potential.may_be_flat:
        for k, group in enumerate(projection.groups):
            each = increments[k] = at_peaks(group) if group.dimension == 1 and not group.has_one_peak else increments[k]
            each.precision[~each.precision.any(axis=(1, 2))] = np.eye(group.dimension)
        state = state_of(plan, projection, increments)
    return state


def at_peaks(group: Sources) -> Increment:
    """Increments that put each line at its likelihood's own peak, and are zero where there is none."""
    place, _, curvature = group.scan_peaks(np.zeros((group.count, 1)), np.ones(1))
    peaked = (curvature > 1e-20)[:, None]
    return Increment((0.5 * curvature[:, None] * peaked)[:, None], place[:, None] * peaked, np.zeros(peaked.shape))


def _first_increment(group: Sources) -> Increment:
    if not isinstance(group.likelihood, SufficientLikelihood):
        return Increment.zero(group.count, group.dimension)
    weight, centre, slope = (each[group.members, None] for each in group.likelihood.near_peak())
    return Increment(weight[:, None], centre, slope)


def iterate(plan: BlockPlan, state: State, leverage: float = UNKNOWN_LEVERAGE) -> Iteration:
    """Many small residuals can add up to a large move, so stopping also needs the last move to foretell a small one."""
    step, previous = 1.0, None
    for sweep in range(1, _MOST_SWEEPS + 1):
        residuals = state.residuals
        worst = abs(residuals).max()
        if worst < TOLERANCE and worst * leverage < 2 * TOLERANCE:
            return Iteration(state, sweep, True, leverage)
        if previous is not None:
            reversed_ = (residuals * previous).sum() < 0 and (residuals**2).sum() > 0.25 * (previous**2).sum()
            step = step / 2 if reversed_ else min(1.0, 1.2 * step)
        while (following := _conditioned(state_of(plan, state.projection, advance(state, step)))) is None:
            step /= 2
            if step < _LEAST_STEP:
                return Iteration(state, sweep, False)
        leverage = distance(state, following) / (step * worst)
        state, previous = following, residuals
    return Iteration(state, _MOST_SWEEPS, False)


def _conditioned(state: State | None) -> State | None:
    """The state, unless a step has left some cavity so nearly improper that its source cannot be conditioned."""
    try:
        return state if state is not None and state.tilts else None
    except SourceFailure:
        return None


def distance(state: State, other: State) -> float:
    """The largest gap between the means or the sds of the sources' nodes, in sds."""
    pairs = zip(state.marginals, other.marginals, strict=True)
    return max(float((np.maximum(abs(a.mean - b.mean), abs(a.sd - b.sd)) / a.sd).max()) for a, b in pairs)


def advance(state: State, step: float) -> list[Increment]:
    triples = zip(state.increments, state.marginals, state.tilts, strict=True)
    return [increment.moved(marginal, each.moments, step) for increment, marginal, each in triples]
