"""Look for another answer that iteration could have reached, which its own check cannot see.

Only likelihoods without sufficient statistics can have one: those with heavy tails, or with several peaks.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from previse.engines.arrays import Array
from previse.engines.gaussian.block import BlockPlan
from previse.engines.kinematics.accuracy import LIMIT
from previse.engines.kinematics.increments import Increment, invert
from previse.engines.kinematics.iteration import State, at_peaks, distance, first_state, iterate, state_of
from previse.engines.kinematics.tilting import SourceFailure
from previse.engines.threads import chunks

#: An answer whose log evidence is this far below another's does not matter.
_NEGLIGIBLE = 15.0
_FEW_SOURCES = 200


def find_rival(plan: BlockPlan, state: State) -> State | None:
    """Another answer; or the start itself, if some source has separate peaks there, since sweeps may drop one."""
    suspects = [k for k, group in enumerate(state.projection.groups) if not group.has_one_peak]
    start = first_state(plan, state.projection) if suspects else None
    if start is None:
        return None
    if any(_has_separate_peaks(start, k) for k in suspects):
        return start
    in_doubt = False
    for increments in _restarts(start, state, suspects):
        restart, other = state_of(plan, state.projection, increments), None
        with suppress(SourceFailure):
            other = None if restart is None else iterate(plan, restart)
        in_doubt |= other is None or not other.converged
        if (
            other
            and distance(state, other.state) > LIMIT
            and other.state.log_normaliser > state.log_normaliser - _NEGLIGIBLE
        ):
            return other.state
    # A restart that goes astray shows nothing either way. With few sources, sampling is cheap enough to settle it.
    return start if in_doubt and sum(group.count for group in state.projection.groups) <= _FEW_SOURCES else None


def _has_separate_peaks(start: State, k: int) -> bool:
    """Whether any likelihood of the group dips between two peaks, within the range that its cavity allows."""
    group, marginal = start.projection.groups[k], start.marginals[k]
    for at in chunks(group.count, 4096) if group.dimension == 1 else ():
        logs = group.on_line(np.arange(at.start, at.stop), marginal.mean[at] + marginal.sd[at] * np.linspace(-5, 5, 48))
        logs = np.nan_to_num(logs, nan=-1e300, neginf=-1e300)
        rims = np.minimum(np.maximum.accumulate(logs, axis=1), np.maximum.accumulate(logs[:, ::-1], axis=1)[:, ::-1])
        if (rims - logs > 2.0).any():
            return True
    return False


def _raises_variance(increment: Increment) -> Array:
    return np.einsum("sii->si", increment.precision).min(axis=1) < 0


def _restarts(start: State, state: State, suspects: list[int]) -> Iterator[list[Increment]]:
    """From the mirror image, for joint sources; and from the lowest, highest or rejected readings, if any is
    rejected.
    """
    if any(state.projection.groups[k].dimension > 1 for k in suspects):
        yield [
            Increment(invert(now.covariance), 2 * first.mean - now.mean, np.zeros(now.mean.shape))
            for first, now in zip(start.marginals, state.marginals, strict=True)
        ]
    groups = state.projection.groups
    rejected = {k: _raises_variance(state.increments[k]) for k in suspects if groups[k].dimension == 1}
    if not any(each.any() for each in rejected.values()):
        return
    peaks = {k: at_peaks(groups[k]) for k in rejected}
    pulls = {k: ((peaks[k].centre - start.marginals[k].mean) / start.marginals[k].sd)[:, 0] for k in rejected}
    low, high = np.quantile(np.concatenate(list(pulls.values())), [0.25, 0.75])
    for masks in (rejected, {k: pulls[k] <= low for k in pulls}, {k: pulls[k] >= high for k in pulls}):
        increments = list(state.increments)
        for k, mask in masks.items():
            # The other readings are nearly silenced, but not quite: under a flat prior, something must hold each node.
            increments[k] = replace(peaks[k], precision=peaks[k].precision * np.where(mask, 1.0, 1e-4)[:, None, None])
        yield increments


def spanning(state: State, rival: State) -> list[Increment]:
    """Increments that keep both answers within reach: where those differ, only as much as a flat prior needs."""
    pairs = list(zip(state.marginals, rival.marginals, strict=True))
    apart = [(np.maximum(abs(a.mean - b.mean), abs(a.sd - b.sd)) > 0.2 * a.sd).any(axis=1) for a, b in pairs]
    count, increments = max(1, sum(int(each.sum()) for each in apart)), []
    for own, (one, other), differs in zip(state.increments, pairs, apart, strict=True):
        reach = (one.mean - other.mean) ** 2 + 9 * (one.sd**2 + other.sd**2)
        weak, kept = np.eye(reach.shape[1]) / (count * reach[:, :, None]), ~(differs | _raises_variance(own))[:, None]
        centre = np.where(kept, own.centre, 0.5 * (one.mean + other.mean))
        increments.append(Increment(np.where(kept[:, None], own.precision, weak), centre, own.slope * kept))
    return increments


def covering(state: State) -> list[Increment]:
    """Increments so weak that they only keep a flat prior within reach of every source's own peak."""
    groups, increments = state.projection.groups, []
    for group, marginal in zip(groups, state.marginals, strict=True):
        reach = 100 * marginal.sd**2
        if group.dimension == 1 and not group.has_one_peak:
            peaks = at_peaks(group)
            reach += ((peaks.centre - marginal.mean) ** 2 * (peaks.precision[:, 0] > 0)).max()
        precision = np.eye(group.dimension) / (sum(each.count for each in groups) * reach[:, :, None])
        increments.append(Increment(precision, marginal.mean, np.zeros(reach.shape)))
    return increments
