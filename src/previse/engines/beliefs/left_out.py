"""What each source's node would be believed to be without that source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.beliefs.atoms import Atoms
from previse.engines.beliefs.factor_part import FactorPart
from previse.engines.kinematics.common_factor import integrate_factor
from previse.engines.kinematics.increments import Increment, Moments, invert, least_eigenvalue
from previse.engines.kinematics.iteration import State
from previse.engines.kinematics.likelihoods import SufficientLikelihood
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.star import Star
from previse.engines.quadrature.line import Cavity, integrate


@dataclass(frozen=True)
class Comparison:
    """Some sources against one belief: their forms' moments before and after, and their log predictive chances."""

    before: Moments
    after: Moments
    log_chance: Array

    def discrepancy(self, peak: Array | None) -> Array:
        """A signed number of sds that is the standardised residual if all is Gaussian, and a deviance otherwise.

        `peak` is the highest value of each log likelihood. Without it, the change in mean is standardised.
        """
        change, size = self.after.mean - self.before.mean, self.before.mean.shape[1]
        if peak is not None:
            squares = 2 * (peak - self.log_chance - self.before.log_volume + self.after.log_volume)
        elif size == 1:
            squares = change[:, 0] ** 2 / abs(self.before.covariance - self.after.covariance)[:, 0, 0]
        else:
            squares = np.einsum("si,sij,sj->s", change, invert(self.before.covariance), change)
        return np.sqrt(np.maximum(squares, 0.0)) * (np.sign(change[:, 0]) if size == 1 else 1.0)


def as_moments(cavity: Increment) -> Moments:
    """NaN where the cavity is flat."""
    proper = (least_eigenvalue(cavity.precision) > 1e-9)[:, None, None]
    covariance = np.where(proper, invert(np.where(proper, cavity.precision, np.eye(cavity.slope.shape[1]))), np.nan)
    return Moments(cavity.centre + np.einsum("sij,sj->si", covariance, cavity.slope), covariance)


def from_cavities(state: State) -> Iterator[tuple[Sources, Comparison]]:
    for group, cavity, tilt in zip(state.projection.groups, state.cavities, state.tilts, strict=True):
        before = as_moments(cavity)
        yield group, Comparison(before, tilt.moments, tilt.log_mass - before.log_volume - cavity.log_value(before.mean))


def under_normal(atoms: Atoms, moments: Moments) -> tuple[Array, Array]:
    """The atoms' means and variances if their forms are Gaussian with these moments."""
    mean, variance = moments.mean[:, 0].copy(), moments.covariance[:, 0, 0].copy()
    at = np.flatnonzero(variance > 0)
    found = integrate(Cavity.normal(mean[at], variance[at]), None, atoms.take(at).values, tolerance=1e-3)
    mean[at], variance[at] = found.reported_mean, found.reported_variance
    return mean, variance


def likelihood_peaks(group: Sources, near: Moments) -> Array | None:
    """The highest value of each log likelihood: in closed form, or by scanning at all scales and closing in."""
    if group.dimension > 1:
        return None
    if isinstance(group.likelihood, SufficientLikelihood):
        return group.likelihood.peaks()[group.members]
    return group.scan_peaks(near.mean, near.sd)[1]


def from_factor(part: FactorPart, group: Sources, units: Array | None, atoms: Atoms) -> tuple[Comparison, Array]:
    """Exactly: without a unit's source, each value of the factor loses that source's mass from its weight.

    Also gives the means and variances of the atoms, which are on the sources' forms. `units` is None on the hub.
    """
    star, rule, count = part.star, part.rule, group.count
    table = np.full((7, count), np.nan)
    for at in [] if units is None else np.array_split(np.arange(count), -(-count * len(rule.points) // 2**20)):
        assert units is not None
        table[:, at] = _reweighted(part, group, at, units[at], atoms.take(at))
    for source in np.flatnonzero(np.isnan(table[0])).tolist():
        table[:, source] = _refitted(part, _without(star, group, source), atoms.take(np.array([source])))
    before, after = (Moments(table[k, :, None], table[k + 1, :, None, None]) for k in (1, 3))
    return Comparison(before, after, table[0]), table[5:]


def _reweighted(part: FactorPart, group: Sources, sources: Array, units: Array, atoms: Atoms) -> Array:
    """NaN for a source that moved the factor so far that the rule does not cover where it was."""
    star, rule, shape = part.star, part.rule, (len(part.rule.points), len(units))
    tested, cavity = star.condition(group, sources, units, rule.points), star.cavity(units, rule.points)
    untested = integrate(cavity, None, lambda rows, f: atoms.values(rows % len(units), f), tolerance=1e-3)
    masses = tested.log_mass.reshape(shape)
    logs = np.log(rule.weights)[:, None] - masses
    weights = special.softmax(logs, axis=0)
    covered = np.ptp(masses, axis=0) < 0.5 if rule.spacing is None else weights[[0, -1]].max(axis=0) < 1e-8

    def mixture(weights: Array, mean: Array, variance: Array) -> list[Array]:
        centre = (weights * mean.reshape(shape)).sum(axis=0)
        return [centre, (weights * (variance.reshape(shape) + (mean.reshape(shape) - centre) ** 2)).sum(axis=0)]

    return np.array([
        np.where(covered, -special.logsumexp(logs, axis=0), np.nan),
        *mixture(weights, cavity.centre, 1 / cavity.precision),
        *mixture(rule.weights[:, None], tested.mean, tested.variance),
        *mixture(weights, untested.reported_mean, untested.reported_variance),
    ])  # fmt: skip


def _without(star: Star, group: Sources, source: int) -> Star:
    others = np.delete(np.arange(group.count), source)
    tested = [(each.take(others), units[others]) if each is group else (each, units) for each, units in star.tested]
    on_hub = [each for each in star.on_hub if each is not group]
    return replace(star, tested=[pair for pair in tested if pair[0].count], on_hub=on_hub)


def _refitted(part: FactorPart, star: Star, atoms: Atoms) -> Array:
    without = FactorPart(part.variables, star, integrate_factor(star))
    moments = *without.linear_moments(atoms.forms), *part.linear_moments(atoms.forms), *without.moments(atoms)
    return np.array([part.rule.log_mass - without.rule.log_mass, *np.ravel(moments)])
