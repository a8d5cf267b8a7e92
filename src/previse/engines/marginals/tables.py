"""Quantiles at normal scores from a table: a few nanoseconds in place of a microsecond.

Cells widen with the score, so that a score's cell is read from the bits of |z| + 2. Each holds a quintic.
"""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import LOG_2PI, Array, distinct_tuples
from previse.engines.marginals.interpolation import Lattice, quintics
from previse.engines.marginals.shapes import REACH, Shape
from previse.engines.native.compiler import kernel
from previse.engines.native.elementary import bits_of
from previse.engines.threads import chunks, in_parallel

#: With more shapes than this, tables are interpolated from a lattice of log shapes with this spacing.
_MANY_SHAPES, _SHAPE_SPACING = 3000, 1 / 24


class QuantileTable:
    def __init__(self, family: Shape, shape: tuple[Array, ...]) -> None:
        self._family, self._shape = family, shape
        first, self._code = distinct_tuples(*shape)
        tabulated = np.column_stack([each[first] for each in shape])
        self._lattice = Lattice(np.log(tabulated), _SHAPE_SPACING) if len(first) > _MANY_SHAPES else None
        if self._lattice is not None and len(self._lattice.anchors) < len(first):
            tabulated = np.exp(self._lattice.anchors)
        else:
            self._lattice = None
        self._bits = min(4 + int(np.ceil(-np.log2(family.finest(*tabulated.T)))), 12)
        # Three octaves end at a score of 14. A few shapes can afford to go on to 254.
        octaves, within = np.divmod(np.arange((7 if len(tabulated) <= 16 else 3) * 2**self._bits + 1), 2**self._bits)
        self._knots = 2.0 ** (octaves + 1) * (1 + within / 2**self._bits) - 2
        self._cells = np.concatenate(in_parallel(lambda at: self._tabulate(tabulated[at]), chunks(len(tabulated), 64)))

    def _tabulate(self, shapes: Array) -> Array:
        """g′ = φ(z)/f(g), and so g″ = −g′·(z + g′·(log f)′)."""
        shape, sides = shapes.T[:, :, None, None], np.array([[1.0], [-1.0]])
        z, near = sides * self._knots, self._knots <= REACH
        g = np.empty((len(shapes), *z.shape))
        with np.errstate(all="ignore"):
            g[..., near] = self._family.near_quantile(z[:, near], *shape)
            if not near.all():
                far = np.broadcast_arrays(z[:, ~near], *shape)
                g[..., ~near] = self._family.far_quantile(*map(np.ravel, far)).reshape(far[0].shape)
        slope = np.exp(-0.5 * (z * z + LOG_2PI) - self._family.log_density(g, *shape))
        curvature = -slope * (z + slope * self._family.slope(g, *shape))
        return quintics(self._knots, g, sides * slope, curvature).reshape(len(shapes), -1)

    def __call__(self, elements: Array, z: Array) -> Array:
        """The quantiles of each element at its row of scores."""
        z, codes = np.ascontiguousarray(z), self._code[elements]
        g = np.empty(z.shape)
        if self._lattice is None:
            outside = _look_up(self._cells, codes, self._knots, self._bits, z, g)
        else:
            outside = 0
            for at in chunks(len(codes), 256):
                cells = self._lattice.weights(codes[at]) @ self._cells
                outside += _look_up(cells, np.arange(len(cells)), self._knots, self._bits, z[at], g[at])
        if outside:
            far = np.nonzero(~(abs(z) < self._knots[-1] - 1e-9))
            with np.errstate(all="ignore"):
                g[far] = self._family.far_quantile(z[far], *(each[elements[far[0]]] for each in self._shape))
        return g


@kernel
def _look_up(cells: Array, codes: Array, knots: Array, bits: int, z: Array, g: Array) -> int:
    outside, last = 0, len(knots) - 1
    for row in range(len(codes)):
        table, scores, out = cells[codes[row]], z[row], g[row]
        for point in range(len(scores)):
            distance = abs(scores[point])
            cell = np.uint64((bits_of(distance + 2.0) - bits_of(2.0)) >> (52 - bits))
            if cell >= last:
                outside += 1
                continue
            c = table[np.uint64(6 * (np.int64(cell) + last * (scores[point] < 0))) :]
            t = distance - knots[cell]
            out[point] = c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5]))))
    return outside
