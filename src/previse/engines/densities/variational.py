"""The Gaussian of the variational method, by damped natural-gradient steps from a mode."""

from __future__ import annotations

import math

import numpy as np

from previse.engines.arrays import Array
from previse.engines.densities.density import Density
from previse.engines.densities.modes import Peaks, propose_steps
from previse.engines.native.compiler import kernel

#: The largest expected slope, and gap in curvature, at which the variational method stops.
_VARIATIONAL_MISS = 0.02
#: A whole natural-gradient step overshoots, and then swings to and fro.
_FULL_PACE = 0.8


@kernel
def _expect(
    active: Array, logs: Array, slopes: Array, now: tuple[Array, ...], misses: Array, paces: Array, settled: Array
) -> None:
    """From the points about each centre: the lower bound, and a step's slope and curvature, cut short by its pace."""
    _, _, height, slope, bend = now
    size = slope.shape[1]
    for n, k in enumerate(active):
        miss, height[k] = 0.0, size / 2
        for point in range(2 * size):
            height[k] += logs[n, point] / (2 * size)
        for i in range(size):
            slope[k, i] = 0.0
            for j in range(size):
                slope[k, i] += (slopes[n, i, j] + slopes[n, i, size + j]) / (2 * size)
                across = slopes[n, i, size + j] - slopes[n, i, j] + slopes[n, j, size + i] - slopes[n, j, i]
                bend[k, i, j] = across / (4 * math.sqrt(size)) - (i == j)
                miss = max(miss, abs(bend[k, i, j])) if math.isfinite(across) else np.inf
            miss = max(miss, abs(slope[k, i]))
        paces[k] = 0.6 * paces[k] if miss > misses[k] else min(1.1 * paces[k], _FULL_PACE)
        misses[k], settled[k], step = miss, miss < _VARIATIONAL_MISS, paces[k] / max(1.0, 0.7 * miss)
        for i in range(size):
            slope[k, i] *= step
            for j in range(size):
                bend[k, i, j] = (i == j) + step * bend[k, i, j]


def variational(density: Density, peaks: Peaks, most: int = 200) -> Peaks:
    """The Gaussian whose expected slope is zero and whose precision is the expected curvature.

    Expectations are over the 2d points at ±√d along its axes. Its `log_mass` is the lower bound on the evidence.
    """
    (count, size), active = peaks.centre.shape, np.flatnonzero(peaks.settled)
    centre, root, height = peaks.centre.copy(), peaks.root.copy(), peaks.height.copy()
    now = (centre, root, height, np.empty(centre.shape), np.empty(root.shape))
    misses, paces, settled = np.full(count, np.inf), np.full(count, _FULL_PACE), np.zeros(count, bool)
    centres, roots, lower = centre[active], root[active], np.zeros((size + 1, size))
    offsets = math.sqrt(size) * np.hstack([np.eye(size), -np.eye(size)])
    for _ in range(most):
        if not len(active):
            break
        points = (roots.reshape(-1, size) @ offsets).reshape(len(active), size, -1) + centres[..., None]
        logs, slopes = map(np.ascontiguousarray, density.take(active).with_slopes(points, roots))
        _expect(active, logs, slopes, now, misses, paces, settled)
        active = active[~settled[active] & (misses[active] < np.inf)]
        centres, roots = centres[: len(active)], roots[: len(active)]
        propose_steps(active, now, np.zeros(count), centres, roots, np.empty(len(active)), lower)
        centre[active], root[active] = centres, roots
    return Peaks(centre, root, height, settled)
