"""Integrals of a Gaussian cavity times a likelihood over two to four variables, on grids that follow them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from previse.engines.arrays import Array
from previse.engines.threads import chunks, in_parallel

#: Points along each axis, at each level of refinement, by dimension.
_LEVELS = {2: (21, 41, 81, 161, 321, 641), 3: (19, 29, 45, 71, 111), 4: (17, 23, 33)}
MOST_DIMENSIONS = max(_LEVELS)
_SPAN, _MOST_ROUNDS = 6.5, 40


@dataclass(frozen=True)
class JointIntegrals:
    """As `Integrals`. The mean and covariance are those of the reported values."""

    log_mass: Array
    mean: Array
    covariance: Array
    departure: Array  # from a Gaussian, in the units of a skewness
    resolved: Array


@cache
def _grid(dimension: int, points: int) -> tuple[Array, Array, Array]:
    """A ball of lattice points, which of them are on its rim, and the signs of every way to take half."""
    half = points // 2
    steps = np.stack(np.meshgrid(*[np.arange(-half, half + 1)] * dimension)).reshape(dimension, -1)
    steps = steps[:, (steps**2).sum(axis=0) <= half**2]
    subsets = (np.arange(1, 2**dimension)[:, None] >> np.arange(dimension)) & 1
    return steps * (_SPAN / half), (steps**2).sum(axis=0) > (half - 1) ** 2, 1.0 - 2 * (subsets @ steps % 2)


def integrate_jointly(
    log_integrand: Callable[[Array, Array], Array],
    mean: Array,
    covariance: Array,
    report: Callable[[Array, Array], Array] | None = None,
    tolerance: float = 2e-3,
) -> JointIntegrals:
    """Both functions take integrals' numbers and points by axis, integral and point. Start near `mean`."""
    count, dimension = mean.shape
    levels = _LEVELS[dimension]
    centre, root, level = mean.copy(), np.linalg.cholesky(covariance), np.zeros(count, int)
    reach, settled = np.ones(count), np.zeros(count, bool)
    result = JointIntegrals(np.zeros(count), mean.copy(), covariance.copy(), np.zeros(count), np.zeros(count, bool))

    def one_round(rows: Array) -> None:
        points = levels[level[rows[0]]]
        grid, rim, signs = _grid(dimension, points)
        step = 2 * _SPAN / (points - 1)
        z = (centre[rows, :, None] + root[rows] @ grid).transpose(1, 0, 2)
        logs = np.nan_to_num(log_integrand(rows, z), nan=-1e300, neginf=-1e300)
        top = logs.max(axis=1)
        weights = np.exp(logs - top[:, None])
        mass = weights.sum(axis=1)
        weights /= mass[:, None]
        shift, spread = _moments(weights, np.broadcast_to(grid, (len(rows), *grid.shape)))
        contained = weights[:, rim].sum(axis=1) < 1e-3 * tolerance
        error = abs(weights @ signs.T).max(axis=1)
        result.log_mass[rows] = top + np.log(mass * step**dimension * abs(np.linalg.det(root[rows])))
        shown = z if report is None else np.where(weights > 0, report(rows, z), 0.0)
        result.mean[rows], result.covariance[rows] = _moments(weights, shown.transpose(1, 0, 2))
        # A grid cannot see a spread much below its step, so it closes in by stages.
        local = np.linalg.cholesky(
            spread + 0.1 * (error * step)[:, None, None] ** 2 * np.eye(dimension) + 1e-12 * np.eye(dimension)
        )
        white = np.linalg.inv(local) @ (grid - shift[:, :, None])
        radii = (white**2).sum(axis=1)
        skew = np.linalg.norm(np.einsum("sp,sdp->sd", weights * radii, white), axis=1)
        result.departure[rows] = skew + 0.5 * abs((weights * radii**2).sum(axis=1) - dimension * (dimension + 2))
        result.resolved[rows] = contained & (error < tolerance) & (top > -1e300)
        stretch = np.linalg.svd(local, compute_uv=False) * reach[rows, None]
        fitted = (stretch.min(axis=1) > 0.7) & (stretch.max(axis=1) < 1.4) & ((shift**2).sum(axis=1) < 0.25)
        reach[rows] *= np.where(contained, 1.0, 1.4)
        refine = fitted & contained & ~result.resolved[rows]
        settled[rows] = result.resolved[rows] | (refine & (points == levels[-1]))
        level[rows] += refine & (points < levels[-1])
        centre[rows] += np.einsum("sij,sj->si", root[rows], shift)
        # Mass against the rim means that the grid has yet to arrive, so it grows whatever it saw.
        travelling = (weights[:, rim].sum(axis=1) > 0.05)[:, None, None]
        root[rows] = np.where(travelling, 1.5 * root[rows], root[rows] @ local * reach[rows, None, None])
        reach[rows] = np.where(travelling[:, 0, 0], 1.0, reach[rows])

    with np.errstate(all="ignore"):
        for _ in range(_MOST_ROUNDS):
            groups = [(np.flatnonzero(~settled & (level == k)), size**dimension) for k, size in enumerate(levels)]
            in_parallel(one_round, [rows[at] for rows, size in groups for at in chunks(len(rows), 2**16 // size)])
            if settled.all():
                break
    return result


def _moments(weights: Array, values: Array) -> tuple[Array, Array]:
    mean = np.einsum("sp,sdp->sd", weights, values)
    gaps = values - mean[:, :, None]
    return mean, (gaps * weights[:, None]) @ gaps.transpose(0, 2, 1)
