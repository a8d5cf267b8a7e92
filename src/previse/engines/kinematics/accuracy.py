"""Check a converged iteration, because convergence is not accuracy.

A node's conditioned density is multiplied by ∏ⱼ ∫ q(zⱼ | z) tⱼ/t̃ⱼ dzⱼ over the other sources, where q is
the Gaussian, t a likelihood and t̃ its increment. If that moves the node, the Gaussian is not to be trusted.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from previse.engines.arrays import Array, Rows, stack_rows, take_rows
from previse.engines.beliefs.atoms import Atoms
from previse.engines.gaussian.block import BlockPlan, solve
from previse.engines.kinematics.increments import Increment, Moments, invert
from previse.engines.kinematics.iteration import State
from previse.engines.kinematics.tilting import as_cavity, tilt

#: The check fails if a mean moves this many sds, or an sd by this share of itself.
LIMIT = 0.02
_GRID = np.linspace(-6.0, 6.0, 21)
#: Nodes × sources up to which every node is checked, and how many nodes are checked beyond that.
_ALL_PAIRS, _RISKIEST = 1_000_000, 16
#: Sources are integrated, most correlated first, until the rest could move the node by about this much.
_IGNORABLE, _MOST_INTEGRALS = 0.002, 8000


@dataclass(frozen=True)
class Check:
    """How far the correction moved each node that was checked, and those nodes' forms."""

    moves: Array
    forms: Rows
    out_of: int


def check(plan: BlockPlan, state: State, nodes: Atoms) -> Check:
    """`nodes` are those to be reported, with their forms in the block's variables."""
    groups, total = state.projection.groups, nodes.count
    own = [_own_source(group.keys, nodes) for group in groups]
    mean, variance = nodes.forms @ state.gaussian.mean, np.zeros(total)
    tested = np.zeros(total, bool)
    for marginal, sources in zip(state.marginals, own, strict=True):
        variance[sources >= 0] = marginal.covariance[sources[sources >= 0], 0, 0]
        tested |= sources >= 0
    variance[~tested] = state.gaussian.variances(take_rows(nodes.forms, np.flatnonzero(~tested)))
    chosen = np.flatnonzero(variance > 0)
    if total * sum(group.count for group in groups) > _ALL_PAIRS:
        risk = _risk(plan, state, nodes.forms, variance, own)
        chosen = np.intersect1d(chosen, _riskiest(risk, nodes, mean, variance, tested))
    nodes, own = nodes.take(chosen), [sources[chosen] for sources in own]
    sd = np.sqrt(variance[chosen])
    z = mean[chosen, None] + sd[:, None] * _GRID
    weights = _normalised(_conditioned_logs(state, own, z))
    values = _standardised(nodes.values(np.arange(len(z)), z), weights)

    forms = stack_rows([group.forms for group in groups], plan.potential.size)
    covariances = state.gaussian.covariance(forms, nodes.forms).T / sd[:, None]
    slopes = np.split(covariances, np.cumsum([group.forms.shape[0] for group in groups])[:-1], axis=1)
    slopes = [each.reshape(len(z), *group.keys.shape) for each, group in zip(slopes, groups, strict=True)]
    correction = _correction(state, own, slopes, _IGNORABLE / _sensitivity(values, weights))
    corrected = _normalised(np.log(np.maximum(weights, 1e-300)) + correction)
    shift = (corrected * values).sum(axis=1)
    spread = np.sqrt((corrected * (values - shift[:, None]) ** 2).sum(axis=1))
    moves = np.where(values.any(axis=1), np.maximum(abs(shift), abs(spread - 1)), 0.0)
    return Check(np.nan_to_num(moves, nan=np.inf), nodes.forms, total)


def _own_source(keys: Array, nodes: Atoms) -> Array:
    """For each node, the source of this group that is on it alone, or −1."""
    if keys.shape[1] > 1:
        return np.full(nodes.count, -1)
    return Atoms(nodes.forms, keys[:, 0]).find(nodes.keys)


def _risk(plan: BlockPlan, state: State, forms: Rows, variance: Array, own: list[Array]) -> Array:
    """Σⱼ departureⱼ·Corr(node, source j)² for every node at once.

    It is the rate at which a node's variance falls as each source gains precision departureⱼ/varianceⱼ.
    """
    nudge = 1e-6
    nudged = [
        replace(
            increment,
            precision=increment.precision + nudge * each.departure[:, None, None] * invert(m.covariance),
        )
        for increment, m, each in zip(state.increments, state.marginals, state.tilts, strict=True)
    ]
    gaussian = solve(plan, state.projection.parameters(nudged))
    assert gaussian is not None
    risk = (1 - gaussian.variances(forms) / np.where(variance > 0, variance, np.inf)) / nudge
    for each, sources in zip(state.tilts, own, strict=True):
        risk[sources >= 0] -= each.departure[sources[sources >= 0]]
    return np.where(variance > 0, risk, 0.0)


def _riskiest(risk: Array, nodes: Atoms, mean: Array, variance: Array, tested: Array) -> Array:
    """Of tested and of untested nodes, those most at risk, allowing for the skewness of what is reported."""
    z = mean[:, None] + np.sqrt(variance)[:, None] * np.array([-2.5, 0.0, 2.5])
    low, middle, high = nodes.values(np.arange(nodes.count), z).T
    bend = np.nan_to_num(abs(low + high - 2 * middle) / (abs(high - middle) + abs(middle - low) + 1e-300))
    score = risk / (1.05 - bend)
    kinds = (np.flatnonzero(tested), np.flatnonzero(~tested))
    return np.concatenate([kind[np.argsort(-score[kind])[:_RISKIEST]] for kind in kinds])


def _conditioned_logs(state: State, own: list[Array], z: Array) -> Array:
    logs = np.tile(-0.5 * _GRID**2, (len(z), 1))
    for group, increment, sources in zip(state.projection.groups, state.increments, own, strict=True):
        at = np.flatnonzero(sources >= 0)
        if len(at):
            taken = increment.take(np.repeat(sources[at], len(_GRID))).log_value(z[at].reshape(-1, 1))
            logs[at] += group.on_line(sources[at], z[at]) - taken.reshape(len(at), -1)
    return logs


def _normalised(logs: Array) -> Array:
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _standardised(values: Array, weights: Array) -> Array:
    """Zero for a node that does not vary, or that has no value somewhere on its grid."""
    values = np.where(np.isfinite(values).all(axis=1, keepdims=True), values, 0.0)
    gaps = values - (weights * values).sum(axis=1, keepdims=True)
    sd = np.sqrt((weights * gaps**2).sum(axis=1, keepdims=True))
    return gaps / np.where(sd > 1e-13 * abs(values).max(axis=1, keepdims=True), sd, np.inf)


def _sensitivity(values: Array, weights: Array) -> Array:
    """How far a unit of skewness or kurtosis in a node's score would move its mean or sd."""
    shapes = np.array([_GRID**3 - 3 * _GRID, (_GRID**4 - 6 * _GRID**2 + 3) / 2]).T / 6
    effects = np.hstack([(weights * values) @ shapes, 0.5 * (weights * (values**2 - 1)) @ shapes])
    return np.maximum(abs(effects).max(axis=1, initial=0.0), 0.1)


def _correction(state: State, own: list[Array], slopes: list[Array], ignorable: Array) -> Array:
    """The log of the product of integrals, at each node's grid."""
    strengths = []
    for marginal, each, sources, slope in zip(state.marginals, state.tilts, own, slopes, strict=True):
        explained = np.einsum("nsi,sij,nsj->ns", slope, invert(marginal.covariance), slope)
        strength = each.departure * explained * np.sqrt(explained)
        strength[np.flatnonzero(sources >= 0), sources[sources >= 0]] = 0.0
        strengths.append(strength)
    whole = np.hstack(strengths)
    ascending = np.sort(whole, axis=1)
    dropped = (np.cumsum(ascending, axis=1) <= ignorable[:, None]).sum(axis=1)
    needed = whole.shape[1] - dropped
    # Past the budget, each node's weakest sources are taken to act as its strongest do.
    budget = _MOST_INTEGRALS // 30 ** (max(group.dimension for group in state.projection.groups) - 1)
    taken = np.minimum(needed, max(2, budget // max(np.count_nonzero(needed), 1)))
    padded = np.column_stack([ascending, np.full(len(whole), np.inf)])
    floor, wanted = (padded[np.arange(len(whole)), whole.shape[1] - count, None] for count in (taken, needed))
    correction, covered = np.zeros((len(whole), len(_GRID))), np.zeros(len(whole))
    for k, (strength, slope) in enumerate(zip(strengths, slopes, strict=True)):
        strong = strength >= floor
        node, source = np.nonzero(strong & (np.cumsum(strong, axis=1) <= taken[:, None]))
        if len(node):
            np.add.at(correction, node, _log_ratios(state, k, source, slope[node, source]))
            covered += np.bincount(node, strength[node, source], len(whole))
    return correction * ((whole * (whole >= wanted)).sum(axis=1) / np.where(covered > 0, covered, 1.0))[:, None]


def _log_ratios(state: State, k: int, sources: Array, slopes: Array) -> Array:
    """log ∫ q(zⱼ | z) tⱼ/t̃ⱼ dzⱼ, for these sources of group k and each point of the node's grid."""
    each = np.repeat(sources, len(_GRID))
    marginal, increment = state.marginals[k].take(each), state.increments[k].take(each)
    slopes = np.repeat(slopes, len(_GRID), axis=0)
    # The last factor keeps the conditional proper where the node fixes a source's coordinate.
    given = Moments(
        marginal.mean + slopes * np.tile(_GRID, len(sources))[:, None],
        marginal.covariance - slopes[:, None] * slopes[:, :, None] * (1 - 1e-8),
    )
    cavity = Increment(as_cavity(given).precision - increment.precision, given.mean, -increment.slope_at(given.mean))
    log_mass = tilt(state.projection.groups[k], cavity, given, each, tolerance=3e-3).log_mass
    ratios = (log_mass - increment.log_value(given.mean)).reshape(len(sources), -1)
    return np.nan_to_num(ratios, nan=-1e300, neginf=-1e300)
