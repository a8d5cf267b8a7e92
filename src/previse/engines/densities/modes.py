"""Modes by damped Newton steps, and the Gaussians of Laplace's method.

Each problem keeps a root S, the inverse root of its last damped curvature. Derivatives are taken along its columns, so
nothing depends on the units. The next metric is the curvature plus `damping` times the last.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.densities.density import Density
from previse.engines.densities.random import Streams
from previse.engines.native.compiler import helper, kernel


@dataclass(frozen=True)
class Peaks:
    """Gaussians by case, or by case and mode: centre + root·noise. `height` is the log density at the centre."""

    centre: Array
    root: Array
    height: Array
    settled: Array

    def __getitem__(self, at: object) -> Peaks:
        return Peaks(*(each[at] for each in vars(self).values()))

    @property
    def log_mass(self) -> Array:
        return self.height + np.linalg.slogdet(self.root)[1] + 0.5 * self.centre.shape[-1] * LOG_2PI


@helper
def _factorise(bend: Array, damping: float, lower: Array) -> bool:
    for i in range(len(bend)):
        for j in range(i + 1):
            total = bend[i, j] + damping * (i == j)
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            if i == j and not total > 0.3 * damping:
                return False
            lower[i, j] = 1 / math.sqrt(total) if i == j else total * lower[j, j]
    return True


@kernel
def propose_steps(
    active: Array, now: tuple[Array, ...], damping: Array, centres: Array, roots: Array, gains: Array, lower: Array
) -> None:
    """The damped Newton step, the root after it, and the squared length of the step in that root's units."""
    centre, root, _, slope, bend = now
    size = len(lower) - 1
    for n, k in enumerate(active):
        while not _factorise(bend[k], damping[k], lower) and damping[k] < 1e300:
            damping[k] = max(3 * damping[k], 1e-3)
        gains[n] = 0.0
        for i in range(size):
            total = slope[k, i]
            for j in range(i):
                total -= lower[i, j] * lower[size, j]
            lower[size, i] = total * lower[i, i]
            gains[n] += lower[size, i] ** 2
        for row in range(size):
            centres[n, row] = centre[k, row]
            for i in range(size):
                total = root[k, row, i]
                for j in range(i):
                    total -= lower[i, j] * roots[n, row, j]
                roots[n, row, i] = total * lower[i, i]
                centres[n, row] += roots[n, row, i] * lower[size, i]


@kernel
def _judge(active: Array, now: tuple[Array, ...], tried: tuple[Array, ...], gains: Array, damping: Array) -> None:
    """Keep a step that rose, and damp the next by how well the rise was foretold."""
    centre, root, height, slope, bend = now
    size = centre.shape[1]
    for n, k in enumerate(active):
        rise, check = tried[2][n] - height[k], 0.0
        for i in range(size):
            for j in range(size):
                check += tried[4][n, i, j] + tried[3][n, i]
        if not (rise >= -1e-13 * abs(height[k]) and math.isfinite(check + rise)):
            damping[k] = max(5 * damping[k], 0.5)
            continue
        share = 2 * rise / gains[n] if gains[n] > 1e-9 else 1.0
        damping[k] = min(damping[k], 1.0) * (0.1 if share > 0.6 else 0.5) if share > 0.25 else 1.0
        damping[k] *= damping[k] > 2e-3
        height[k] = tried[2][n]
        for i in range(size):
            centre[k, i], slope[k, i] = tried[0][n, i], tried[3][n, i]
            for j in range(size):
                root[k, i, j], bend[k, i, j] = tried[1][n, i, j], tried[4][n, i, j]


def climb(
    density: Density, starts: Array, tolerance: float = 1e-3, most: int = 300, roots: Array | None = None
) -> Peaks:
    """From one start for each case, until a step would be shorter than √tolerance sds. That step is then taken."""
    count, size = starts.shape
    centre, root = starts.copy(), np.tile(np.eye(size), (count, 1, 1)) if roots is None else roots.copy()
    height, slope, bend = map(np.ascontiguousarray, density.curvature(centre, root))
    rough = ~np.isfinite(slope.sum(axis=1) + bend.sum(axis=(1, 2)))
    slope[rough], bend[rough], root[rough] = 0.0, 0.0, 0.01 * root[rough]
    now, damping, settled = (centre, root, height, slope, bend), np.ones(count), np.zeros(count, bool)
    active, lower = np.flatnonzero(np.isfinite(height)), np.zeros((size + 1, size))
    for _ in range(most):
        centres = np.empty((len(active), size))
        steps = np.empty((len(active), size, size))
        gains = np.empty(len(active))
        propose_steps(active, now, damping, centres, steps, gains, lower)
        done = (gains < tolerance) & (damping[active] <= (0.11 if tolerance > 1 else 0.011))
        going = ~done & (damping[active] < 1e12) & (gains < np.inf)
        if not going.all():
            at = active[done]
            centre[at] = centres[done]
            root[at] = steps[done]
            height[at] = height[at] + gains[done] / 2
            settled[at] = True
            active, centres, steps, gains = active[going], centres[going], steps[going], gains[going]
        if not len(active):
            break
        found = map(np.ascontiguousarray, density.take(active).curvature(centres, steps))
        _judge(active, now, (centres, steps, *found), gains, damping)
    return Peaks(centre, root, height, settled & (abs(root).max(axis=(1, 2)) < 1e100))


def sharpened(density: Density, peaks: Peaks) -> Peaks:
    """The same modes to full precision, with the curvature of the modes themselves."""
    found = climb(density, peaks.centre, 1e-14 if density.is_compiled else 1e-8, 100, peaks.root)
    bend = density.curvature(found.centre, found.root)[2]
    if not (np.isfinite(bend).all() and (np.linalg.eigvalsh(bend) > 0).all()):
        return peaks
    return Peaks(found.centre, found.root @ np.linalg.inv(np.linalg.cholesky(bend)).mT, found.height, peaks.settled)


def find_modes(density: Density, streams: Streams, tried: int, climbed: int) -> Peaks:
    """By case and start, the greatest mass first. A start that led nowhere new has a height of −∞.

    The variables' priors have about unit scale. Starts are the origin and the best of each group of random points.
    """
    count, size = len(density), density.dimension
    points = streams.normal(size, climbed, tried // climbed)
    points *= np.geomspace(1.0, 2.5, climbed)[:, None] if climbed > 3 else 1.0
    points[:, :, 0, 0] = 0.0
    best = density(points.reshape(count, size, -1)).reshape(count, climbed, -1).argmax(axis=2)
    best[:, 0] *= climbed <= 3
    starts = np.take_along_axis(points, best[:, None, :, None], 3)[..., 0].mT.reshape(-1, size)
    flat = climb(density.take(np.repeat(np.arange(count), climbed)), starts, 4.0 if density.is_costly else 1e-3)
    peaks = Peaks(*(each.reshape(count, climbed, *each.shape[1:]) for each in vars(flat).values()))
    if climbed == 1:
        return peaks
    # A climb that never settled has no mass to speak of, so it counts only if it is higher than all that did.
    top = np.where(peaks.settled, peaks.height, -np.inf).max(axis=1, keepdims=True)
    mass = np.where(
        peaks.settled, peaks.log_mass, np.where(peaks.height > top + 2, 1e300 + 1e285 * peaks.height, -np.inf)
    )
    # Of modes that mirror each other, the one nearest the origin is first.
    mass[:, 0] += 0.1
    order = np.arange(count)[:, None], np.argsort(-np.nan_to_num(mass, nan=-np.inf), axis=1, kind="stable")
    peaks, mass = peaks[order], mass[order]
    peaks.height[:, 1:][~(mass[:, 1:] > mass[:, :1] - 12) | ~peaks.settled[:, 1:]] = -np.inf
    whiten = inverted(peaks.root)
    for k in range(1, climbed):
        gaps = whiten[:, :k] @ (peaks.centre[:, k, None] - peaks.centre[:, :k])[..., None]
        peaks.height[((gaps**2).sum(axis=(2, 3)) < 1).any(axis=1), k] = -np.inf
    return peaks


def inverted(roots: Array) -> Array:
    """A root that has collapsed or overflowed gives NaN."""
    usable = np.isfinite(np.linalg.slogdet(roots)[1])[..., None, None]
    return np.where(usable, np.linalg.inv(np.where(usable, roots, np.eye(roots.shape[-1]))), np.nan)
