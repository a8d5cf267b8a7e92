"""Quantiles of densities on a line, whose windows `integrate` has found."""

from __future__ import annotations

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.quadrature import trapezoid
from previse.engines.quadrature.line import RowFunction
from previse.engines.threads import chunks, in_parallel


def quantiles_at_scores(log_density: RowFunction, windows: Array, scores: Array) -> Array:
    """For each density, its quantiles at the probabilities Φ(its row of scores)."""
    result = np.empty(scores.shape)
    points = np.where(windows[:, 2] >= trapezoid.MOST, 32768, 4 * windows[:, 2]).astype(int)

    def invert(rows: Array) -> None:
        count, low = points[rows[0]], windows[rows, :1]
        step = (windows[rows, 1:2] - low) / (count - 1)
        logs = np.nan_to_num(log_density(rows, low + step * np.arange(count)), nan=-np.inf, neginf=-np.inf)
        density = np.exp(logs - logs.max(axis=1, keepdims=True))
        result[rows] = low + step * _invert(density, special.ndtr(scores[rows]))

    levels = [np.flatnonzero(points == level) for level in np.unique(points)]
    batches = [rows[at] for rows in levels for at in chunks(len(rows), 2**17 // max(points[rows[0]], scores.shape[1]))]
    with np.errstate(all="ignore"):
        in_parallel(invert, batches)
    return result


def _invert(density: Array, chances: Array) -> Array:
    """Positions on a unit grid. The cumulative sum has its end correction, and is a cubic within a cell."""
    count, cells = len(density), density.shape[1] - 1
    slope = np.gradient(density, axis=1)
    areas = np.maximum(0.5 * (density[:, 1:] + density[:, :-1]) - np.diff(slope, axis=1) / 12, 0.0)
    total = areas.sum(axis=1, keepdims=True)
    areas, density = areas / total, density / total
    before, row = np.cumsum(areas, axis=1) - areas, np.arange(count)[:, None]
    found = np.searchsorted((before + 2 * row).ravel(), chances + 2 * row, side="right") - 1
    cell = np.clip(found - row * cells, 0, cells - 1)
    area = np.maximum(areas[row, cell], 1e-300)
    wanted = np.clip((chances - before[row, cell]) / area, 0.0, 1.0)
    left, right = (np.minimum(density[row, cell + end] / area, 2.5) for end in (0, 1))
    square, cube, t = 3 - 2 * left - right, left + right - 2, wanted
    for _ in range(4):
        miss = t * (left + t * (square + t * cube)) - wanted
        t = np.clip(t - miss / np.maximum(left + t * (2 * square + 3 * t * cube), 0.1), 0.0, 1.0)
    return cell + t
