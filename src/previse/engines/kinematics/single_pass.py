"""Each source conditioned once, against its prior marginal and on the scale on which beliefs were stated."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array
from previse.engines.beliefs.atoms import Atoms
from previse.engines.kinematics.increments import Increment, Moments
from previse.engines.kinematics.likelihoods import SufficientLikelihood
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.tilting import as_cavity, require_done, tilt


def condition_once(group: Sources, prior: Moments, cavity: Increment, stated: list[Atoms]) -> tuple[Increment, Array]:
    """The increments, and the logs of the factors that give each its source's mass.

    `stated` gives, for the forms that are non-normal quantities, the standardised quantity at each score.
    """
    exact = _conjugate(group)
    if exact is not None:
        log_mass, conditioned = exact[0] + prior.log_volume, exact[1]
    else:
        found = [[atoms.find(keys) for atoms in stated] for keys in group.keys.T]

        def report(rows: Array, points: Array) -> Array:
            values = points.copy()
            for axis, matches in enumerate(found):
                for atoms, match in zip(stated, matches, strict=True):
                    at = match[rows] >= 0
                    if at.any():
                        values[axis, at] = atoms.values(match[rows][at], points[axis, at])
            return values

        tilted = tilt(group, cavity, prior, report=report, tolerance=3e-6 if group.dimension == 1 else 1e-5)
        require_done(group, np.arange(group.count), tilted.status)
        log_mass, conditioned = tilted.log_mass, tilted.moments
    gained, centre = as_cavity(conditioned), conditioned.mean
    increment = Increment(gained.precision - cavity.precision, centre, -cavity.slope_at(centre))
    return increment, log_mass - conditioned.log_volume - cavity.log_value(centre)


def _conjugate(group: Sources) -> tuple[Array, Moments] | None:
    likelihood, at = group.likelihood, group.members
    if not isinstance(likelihood, SufficientLikelihood) or likelihood.marginal is None:
        return None
    marginal, element, shift = likelihood.marginal, likelihood.element[at], likelihood.shift[at]
    if (likelihood.stretch[at] != 1).any() or (likelihood.kind == "softplus" and shift.any()):
        return None
    with np.errstate(all="ignore"):
        closed = marginal.conjugate(
            element, likelihood.kind, likelihood.count[at], likelihood.exposure[at] * np.exp(shift)
        )
    if closed is None:
        return None
    log_mass, mean, variance = closed
    unit = marginal.sd[element] * likelihood.scale[at]
    centre = (mean - marginal.mean[element]) / unit - likelihood.offset[at] / likelihood.scale[at]
    return log_mass + likelihood.constant[at], Moments(centre[:, None], (variance / unit**2)[:, None, None])
