"""Integrals of a Gaussian cavity times a likelihood, over one variable.

The trapezoid rule converges exponentially on a smooth integrand that vanishes at both ends. So each
integral has a window, which moves until it holds all the mass, and is done when its odd and even points
agree. Windows that stay rough, with a spike or a wall in them, go on to adaptive panels.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.quadrature import trapezoid
from previse.engines.quadrature.panels import integrate_panels
from previse.engines.threads import chunks, in_parallel

#: A function of some integrals' numbers and a row of points for each.
RowFunction: TypeAlias = Callable[[Array, Array], Array]

#: Half the width of a first window, in sds.
SPAN = 7.6
#: Large batches spare threads from waiting on each other for the interpreter.
_LEAST_BATCH, _MOST_BATCH, _MOST_ROUNDS = 768, 8192, 120


@dataclass(frozen=True)
class Cavity:
    """exp(slope·(z − centre) − ½·precision·(z − centre)²), times e to the `log_scale`. It may be flat."""

    centre: Array
    precision: Array
    slope: Array
    log_scale: Array

    @staticmethod
    def normal(mean: Array, variance: Array) -> Cavity:
        return Cavity(mean, 1 / variance, np.zeros(len(mean)), -0.5 * (np.log(variance) + LOG_2PI))

    def take(self, index: Array | slice) -> Cavity:
        return Cavity(self.centre[index], self.precision[index], self.slope[index], self.log_scale[index])

    def log_density(self, rows: Array, z: Array) -> Array:
        gap = z - self.centre[rows, None]
        return gap * (self.slope[rows, None] - 0.5 * self.precision[rows, None] * gap)

    def window(self, points: int = trapezoid.FEWEST) -> Array:
        proper = self.precision > 0
        variance = 1 / np.where(proper, self.precision, 1.0)
        return window_around(self.centre + proper * self.slope * variance, np.sqrt(variance), points)


def window_around(mean: Array, sd: Array, points: int = trapezoid.FEWEST) -> Array:
    """Rows of lower end, upper end and number of points."""
    return np.column_stack([mean - SPAN * sd, mean + SPAN * sd, np.full(len(mean), float(points))])


@dataclass(frozen=True)
class Integrals:
    """The mass of each integrand and, as a distribution, the moments of z and of the reported function."""

    table: Array
    windows: Array
    status: Array

    log_mass = property(lambda self: self.table[:, 0])
    mean = property(lambda self: self.table[:, 1])
    variance = property(lambda self: self.table[:, 2])
    skewness = property(lambda self: self.table[:, 3])
    excess_kurtosis = property(lambda self: self.table[:, 4])
    reported_mean = property(lambda self: self.table[:, 5])
    reported_variance = property(lambda self: self.table[:, 6])


def integrate(
    cavity: Cavity,
    log_likelihood: RowFunction | None,
    report: RowFunction | None = None,
    windows: Array | None = None,
    tolerance: float = 1e-4,
) -> Integrals:
    """`tolerance` bounds the error of half the points; that of all of them is about its square."""
    count = len(cavity.centre)
    result = Integrals(
        np.full((count, 7), np.nan),
        cavity.window() if windows is None else windows.copy(),
        np.empty(count, np.int8),
    )
    result.status[:] = trapezoid.MOVING
    gaussian = tuple(np.ascontiguousarray(each) for each in (cavity.centre, cavity.precision, cavity.slope))

    def sample(rows: Array, z: Array) -> tuple[Array, Array]:
        likelihood = np.zeros(z.shape) if log_likelihood is None else np.ascontiguousarray(log_likelihood(rows, z))
        return likelihood, z if report is None else np.ascontiguousarray(report(rows, z), float)

    def one_round(rows: Array) -> None:
        z = np.empty((len(rows), int(result.windows[rows[0], 2])))
        trapezoid.place(rows, result.windows, z)
        trapezoid.weigh(
            rows, gaussian, z, *sample(rows, z), report is not None, tolerance, np.empty((2, z.shape[1])),
            result.windows, result.table, result.status,
        )  # fmt: skip

    def log_integrand(rows: Array, z: Array) -> tuple[Array, Array]:
        likelihood, reported = sample(rows, z)
        return likelihood + cavity.log_density(rows, z), reported

    def settle(batch: slice) -> None:
        everyone = waiting = np.arange(batch.start, batch.stop)
        for _ in range(_MOST_ROUNDS):
            points = result.windows[waiting, 2]
            for level in np.unique(points) if points.min() < points.max() else points[:1]:
                one_round(waiting[points == level])
            waiting = waiting[result.status[waiting] < trapezoid.DONE]
            if not len(waiting):
                break
        rough = everyone[result.status[batch] == trapezoid.ROUGH]
        for part in chunks(len(rough), 256):
            result.table[rough[part]], resolved = integrate_panels(log_integrand, rough[part], result.windows)
            result.status[rough[part][resolved]] = trapezoid.DONE

    with np.errstate(all="ignore"):
        in_parallel(settle, chunks(count, min(max(-(-count // 2), _LEAST_BATCH), _MOST_BATCH)))
    result.table[:, 0] += cavity.log_scale
    result.table[result.status == trapezoid.EMPTY, 0] = -np.inf
    return result
