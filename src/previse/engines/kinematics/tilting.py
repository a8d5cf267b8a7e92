"""Condition sources on their own data, each against a Gaussian cavity."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import Array
from previse.engines.kinematics.increments import Increment, Moments, invert, least_eigenvalue
from previse.engines.kinematics.sources import Sources
from previse.engines.quadrature import trapezoid
from previse.engines.quadrature.line import Cavity, integrate, window_around
from previse.engines.quadrature.tensor import integrate_jointly
from previse.errors import PreviseError


class SourceFailure(PreviseError):
    """Some sources have no conditioned distribution, or one that quadrature cannot find."""

    def __init__(self, group: Sources, sources: Array, status: int) -> None:
        super().__init__("a source could not be conditioned on its data.")
        self.origin, self.rows = group.origin, group.first_row[sources]
        self.impossible, self.improper = status == trapezoid.EMPTY, status == trapezoid.MOVING


def require_done(group: Sources, sources: Array, status: Array) -> None:
    failed = status != trapezoid.DONE
    if failed.any():
        raise SourceFailure(group, np.unique(sources[status == status[failed][0]]), status[failed][0])


@dataclass(frozen=True)
class Tilt:
    log_mass: Array
    moments: Moments
    #: How far each conditioned distribution is from a Gaussian, in the units of a skewness.
    departure: Array
    status: Array
    windows: Array | None = None


def line_cavity(cavity: Increment) -> Cavity:
    return Cavity(cavity.centre[:, 0], cavity.precision[:, 0, 0], cavity.slope[:, 0], np.zeros(len(cavity.slope)))


def first_windows(group: Sources, cavity: Cavity, near: tuple[Array, Array] | None = None) -> Array:
    """Close around the expected answer if there is one peak; otherwise over all that the cavity allows."""
    if group.has_one_peak:
        return cavity.window() if near is None else window_around(*near)
    windows = cavity.window(64)
    if near is not None:
        close, flat = window_around(*near, 64), cavity.precision <= 0
        windows[flat] = close[flat]
        windows[:, 0], windows[:, 1] = (
            np.minimum(windows[:, 0], close[:, 0]),
            np.maximum(windows[:, 1], close[:, 1]),
        )
    return windows


def tilt(
    group: Sources,
    cavity: Increment,
    near: Moments,
    sources: Array | None = None,
    report: Callable[[Array, Array], Array] | None = None,
    tolerance: float = 3e-4,
) -> Tilt:
    """The moments are those of `report(rows, points)`, if given. `sources` says whose each cavity is."""

    def log_likelihood(rows: Array, points: Array) -> Array:
        return group.log_likelihood(rows if sources is None else sources[rows], points)

    if group.dimension == 1:
        line = line_cavity(cavity)
        found = integrate(
            line,
            lambda rows, z: log_likelihood(rows, z[None]),
            None if report is None else lambda rows, z: report(rows, z[None])[0],
            first_windows(group, line, (near.mean[:, 0], near.sd[:, 0])),
            tolerance,
        )
        moments = Moments(found.reported_mean[:, None], found.reported_variance[:, None, None])
        departure = abs(found.skewness) + 0.5 * abs(found.excess_kurtosis)
        return Tilt(found.log_mass, moments, departure, found.status, found.windows)

    def log_integrand(rows: Array, points: Array) -> Array:
        gaps = points - cavity.centre[rows].T[:, :, None]
        pull = cavity.slope[rows].T[:, :, None] - 0.5 * np.einsum("sij,jsp->isp", cavity.precision[rows], gaps)
        return log_likelihood(rows, points) + (gaps * pull).sum(axis=0)

    joint = integrate_jointly(log_integrand, near.mean, near.covariance, report, 10 * tolerance)
    status = np.where(joint.resolved, trapezoid.DONE, trapezoid.ROUGH)
    return Tilt(joint.log_mass, Moments(joint.mean, joint.covariance), joint.departure, status)


def is_proper(cavity: Increment) -> bool:
    """Flat counts as proper: the source's own data may still pin it."""
    return bool((least_eigenvalue(cavity.precision) >= -1e-9).all())


def as_cavity(moments: Moments) -> Increment:
    return Increment(invert(moments.covariance), moments.mean, np.zeros(moments.mean.shape))
