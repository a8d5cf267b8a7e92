"""An adaptive grid: a lattice that spreads from every mode to wherever there is mass, refined until it is smooth.

Its axes are the main mode's, turned so that no variable runs along one, and stretched in the tails. The trapezoid rule
converges geometrically, so if alternate planes agree to ε, the whole is right to about ε².
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import logsumexp, roots_hermitenorm

from previse.engines.arrays import Array
from previse.engines.densities.density import Density
from previse.engines.densities.modes import Peaks

MOST_DIMENSIONS = 5
#: The lattice is even out to about this many sds.
_EVEN = 6.0
#: The sds over which a skewed axis's scale changes from that of one tail to that of the other.
_BEND = 1.5


def _bent(even: Array, skews: Array) -> tuple[Array, Array]:
    """By axis and point: a smooth change of scale that widens one tail and narrows the other, and its log slope."""
    radius = np.hypot(_BEND, even)
    return even + skews[:, None] * (radius - _BEND), np.log1p(skews[:, None] * even / radius)


@dataclass(frozen=True)
class Grid:
    centre: Array
    root: Array
    step: float
    #: Whole numbers by axis and point, and the log of each point's mass.
    cells: Array
    logs: Array
    #: How far each column of the root leans, between -1 and 1.
    skews: Array

    def place(self, cells: Array) -> tuple[Array, Array]:
        """The points, and the log volumes of their cells."""
        along = cells * (self.step / _EVEN)
        volume = np.log(np.cosh(along)).sum(axis=0) + np.linalg.slogdet(self.root * self.step)[1]
        offsets = _turn(len(cells)) @ (_EVEN * np.sinh(along))
        if self.skews.any():
            offsets, slopes = _bent(offsets, self.skews)
            volume += slopes.sum(axis=0)
        return self.centre[:, None] + self.root @ offsets, volume

    @cached_property
    def log_evidence(self) -> float:
        return float(logsumexp(self.logs))

    @cached_property
    def weights(self) -> Array:
        return np.exp(self.logs - self.log_evidence)

    @property
    def roughness(self) -> float:
        signs = 1 - 2 * (self.cells & 1)
        return float(abs(np.vstack([signs, signs.prod(axis=0)]) @ self.weights).max())

    def finer(self, log_density: Callable[[Array], Array] | None, count: int) -> tuple[Array, Array, Array]:
        """About `count` points spread evenly through the cells, their weights, and the cell of each.

        With no density, the log masses are interpolated.
        """
        size = len(self.centre)
        copies = np.ceil(count * np.sqrt(self.weights) / np.sqrt(self.weights).sum()).astype(int)
        owner = np.repeat(np.arange(len(copies)), copies)
        if size == 1:
            offsets = ((np.arange(len(owner)) - np.repeat(copies.cumsum() - copies, copies) + 0.5) / copies[owner])[
                None
            ]
        else:
            offsets = np.sqrt([[2], [3], [5], [7], [11]][:size]) * np.arange(len(owner)) % 1
        cells = self.cells[:, owner] + offsets - 0.5
        points, volume = self.place(cells)
        logs = self._interpolated(cells) if log_density is None else log_density(points) + volume
        logs -= np.log(copies[owner])
        return points, np.exp(logs - logsumexp(logs)), owner

    def _interpolated(self, cells: Array) -> Array:
        from scipy.interpolate import RBFInterpolator

        kept = np.argsort(-self.logs)[: min(1500, np.sum(self.logs > self.logs.max() - 25))]
        enough = len(kept) > 2 * len(cells) ** 2 + 1
        fitted = RBFInterpolator(self.cells[:, kept].T, self.logs[kept], kernel="quintic" if enough else "linear")
        return np.minimum(fitted(cells.T), self.logs.max() + 1)


@cache
def _turn(size: int) -> Array:
    return np.linalg.qr(np.sin(np.outer(np.arange(1, size + 1), np.arange(2, size + 2)) ** 1.5))[0]


def _moments(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """By row: the mean, sd and skewness."""
    mean = points @ weights
    sd = np.sqrt((points - mean[:, None]) ** 2 @ weights)
    return mean, sd, (points - mean[:, None]) ** 3 @ weights / np.maximum(sd, 0.1) ** 3


def _refitted(rough: Grid) -> Grid:
    """A finer, empty grid with the spread and skewness that a rough one found, where the mode's curvature misled."""
    points, (nodes, weights) = rough.place(rough.cells)[0], roots_hermitenorm(24)
    # A little of a cell's own width keeps the spread from vanishing when few points carry the mass.
    cell = rough.root @ rough.root.T * (rough.step / 12) ** 2
    root = np.linalg.cholesky(np.cov(points, aweights=rough.weights, ddof=0) + cell)
    mean, _, skewness = _moments(np.linalg.solve(root, points), rough.weights)
    skews = np.linspace(-0.8, 0.8, 33)
    shifts, sds, skewnesses = _moments(_bent(nodes, skews)[0], weights / weights.sum())
    nearest = abs(skewness[:, None] - skewnesses).argmin(axis=1)
    centre = root @ (mean - (shifts / sds)[nearest])
    return Grid(centre, root / sds[nearest], 0.75 * rough.step, rough.cells[:, :0], rough.logs[:0], skews[nearest])


def lay_grid(density: Density, peaks: Peaks, most: int) -> Grid | None:
    """For one case. None if `most` points are not enough."""
    size, modes = density.dimension, peaks.centre[0, np.isfinite(peaks.height[0])]
    step, depth, smooth = (
        (1.2, 5.5 + size, 0.12) if density.is_costly else (0.5 + 0.06 * size, 25.0 - 2.5 * size, 0.004 * size)
    )
    if len(modes) > 1:
        # The lattice must be fine enough for the narrowest mode, where it lies.
        relative = np.linalg.solve(peaks.root[0, 0], peaks.root[0, np.isfinite(peaks.height[0])])
        stretch = np.hypot(1, abs(np.linalg.solve(peaks.root[0, 0], (modes - modes[0]).T)).max(axis=0) / _EVEN)
        step *= min(1.0, (np.linalg.svd(relative, compute_uv=False)[:, -1] / stretch).min())
    grid = Grid(peaks.centre[0, 0], peaks.root[0, 0], step, np.zeros((size, 0), np.int64), np.zeros(0), np.zeros(size))
    along = np.linalg.solve(grid.root @ _turn(size), (modes - modes[0]).T)
    seeds = np.rint(np.arcsinh(along / _EVEN) * _EVEN / step).astype(np.int64)
    while (found := _spread(density, grid, seeds, depth, most)) is not None:
        if found.roughness < smooth:
            return found
        if density.is_costly and size > 1 and len(modes) == 1 and found.step > 0.8:
            grid = _refitted(found)
            continue
        # Each old point is kept, and each of the heavier ones seeds the points between.
        grid = replace(found, step=found.step / 2, cells=2 * found.cells, logs=found.logs - size * np.log(2))
        seeds = grid.cells[:, grid.logs > grid.logs.max() - depth] + 1
    return None


def _spread(density: Density, grid: Grid, front: Array, depth: float, most: int) -> Grid | None:
    size = density.dimension
    reach, unit = 2 ** (62 // size - 1), np.eye(size, dtype=np.int64)
    powers, cells, logs = (2 * reach) ** np.arange(size), [grid.cells], [grid.logs]
    seen, top = set((powers @ grid.cells).tolist()), grid.logs.max(initial=-np.inf)
    inward = np.full(front.shape[1], -np.inf)
    while front.size:
        keys, first = np.unique(powers @ front, return_index=True)
        new = first[[key not in seen for key in keys.tolist()]]
        front, inward = front[:, new], inward[new]
        seen.update(keys.tolist())
        if len(seen) > most or abs(front).max(initial=0) > min(reach - 2, 200 / grid.step):
            return None
        if front.size:
            points, volume = grid.place(front)
            cells.append(front)
            logs.append(density(points[None])[0] + volume)
            top = max(top, logs[-1].max())
            # Where points are costly, a steep fall shows that the next one would be negligible.
            ahead = 2 * logs[-1] - inward if density.is_costly else np.inf
            alive = (logs[-1] > top - depth) & ((ahead > top - depth - 3) | (logs[-1] > top - depth + 1))
            front = (front[:, alive, None] + np.hstack([unit, -unit])[:, None]).reshape(size, -1)
            inward = np.repeat(logs[-1][alive], 2 * size)
    every = np.concatenate(logs)
    kept = every > top - depth - 15
    return replace(grid, cells=np.hstack(cells)[:, kept], logs=every[kept]) if np.isfinite(top) else None
