"""Interpolating polynomials."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array, Rows, distinct, make_rows


def quintics(knots: Array, value: Array, slope: Array, curvature: Array) -> Array:
    """For each gap, the coefficients in (x − its left knot) that match three derivatives at both ends."""
    h = np.diff(knots)
    c0, c1, c2 = value[..., :-1], slope[..., :-1], 0.5 * curvature[..., :-1]
    missing_value = (value[..., 1:] - c0 - h * (c1 + h * c2)) / h**3
    missing_slope = (slope[..., 1:] - c1 - 2 * h * c2) / h**2
    missing_curvature = (0.5 * curvature[..., 1:] - c2) / h
    c3 = 10 * missing_value - 4 * missing_slope + missing_curvature
    c4 = (-15 * missing_value + 7 * missing_slope - 2 * missing_curvature) / h
    c5 = (6 * missing_value - 3 * missing_slope + missing_curvature) / h**2
    return np.stack([c0, c1, c2, c3, c4, c5], axis=-1)


class Lattice:
    """The lattice points near some points, and six-point Lagrange weights along each axis."""

    _STENCIL = np.arange(-2, 4)

    def __init__(self, points: Array, spacing: float) -> None:
        corners = np.floor(points / spacing).astype(np.int64)
        self._within = points / spacing - corners
        first, self._cell = distinct(self._key(corners))
        steps = np.stack(np.meshgrid(*[self._STENCIL] * points.shape[1], indexing="ij"), -1).reshape(
            -1, points.shape[1]
        )
        around = (corners[first, None] + steps).reshape(-1, points.shape[1])
        first, ranks = distinct(self._key(around))
        self.anchors, self._around = around[first] * spacing, ranks.reshape(-1, len(steps))

    @staticmethod
    def _key(corners: Array) -> Array:
        return corners @ (1 << (24 * np.arange(corners.shape[1])))

    def weights(self, index: Array) -> Rows:
        """Rows that combine values at the anchors into values at these points."""
        weights = np.ones((len(index), 1))
        for within in self._within[index].T:
            gaps = within[:, None] - self._STENCIL
            others = [np.delete(np.arange(6), k) for k in range(6)]
            along = np.column_stack([gaps[:, rest].prod(axis=1) / np.prod(k - rest) for k, rest in enumerate(others)])
            weights = (weights[:, :, None] * along[:, None]).reshape(len(index), -1)
        starts = np.arange(len(index) + 1) * weights.shape[1]
        return make_rows(weights.ravel(), self._around[self._cell[index]].ravel(), starts, len(self.anchors))
