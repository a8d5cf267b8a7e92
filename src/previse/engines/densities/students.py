"""The kernels of a mixture of Student-t distributions: its draws, its density, and the sums that refit it."""

from __future__ import annotations

import math

import numpy as np

from previse.engines.arrays import Array
from previse.engines.native.compiler import helper, kernel
from previse.engines.native.elementary import exp, log, softplus

DEGREES = 6
#: Up to this many components, placing every point by each of them in vectors beats placing each by its own.
_FEW_COMPONENTS = 4


@helper
def _along(direction: Array, start: float, points: Array, out: Array) -> None:
    """start + direction·points, taking up to four variables in each pass."""
    size = len(direction)
    for j in range(0, size, 4):
        rows = (j, min(j + 1, size - 1), min(j + 2, size - 1), min(j + 3, size - 1))
        p, q, r, s = points[rows[0]], points[rows[1]], points[rows[2]], points[rows[3]]
        a, b = direction[j], direction[rows[1]] * (j + 1 < size)
        c, d = direction[rows[2]] * (j + 2 < size), direction[rows[3]] * (j + 3 < size)
        for n in range(len(out)):
            out[n] = (out[n] if j else start) + a * p[n] + b * q[n] + c * r[n] + d * s[n]


@helper
def _whitened(whitener: Array, centre: Array, points: Array, out: Array) -> None:
    start = 0.0
    for j in range(len(centre)):
        start -= whitener[j] * centre[j]
    _along(whitener, start, points, out)


@helper
def _place_singly(
    weights: Array, centres: Array, roots: Array, noise: Array, stretch: Array, pick: Array, out: Array
) -> None:
    for n in range(len(pick)):
        k, below = 0, 0.0
        for weight in weights[:-1]:
            below += weight
            k += pick[n] > below
        for i in range(len(out)):
            total = 0.0
            for j in range(len(out)):
                total += roots[k, i, j] * noise[j, n]
            out[i, n] = centres[k, i] + stretch[n] * total


@kernel
def place_draws(weights: Array, centres: Array, roots: Array, noise: Array, uniforms: Array, out: Array) -> None:
    """A χ² with six degrees is −2·log of three uniforms' product. A fourth picks the component."""
    count, size = centres.shape[1:]
    for case in range(len(out)):
        stretch, second, third, pick = uniforms[case, 0], uniforms[case, 1], uniforms[case, 2], uniforms[case, 3]
        for n in range(len(stretch)):
            stretch[n] = math.sqrt(-0.5 * DEGREES / log(stretch[n] * second[n] * third[n]))
        if count > _FEW_COMPONENTS:
            _place_singly(weights[case], centres[case], roots[case], noise[case], stretch, pick, out[case])
            continue
        below, along = 0.0, second
        for k in range(count):
            for i in range(size):
                _along(roots[case, k, i], 0.0, noise[case], along)
                row, centre = out[case, i], centres[case, k, i]
                for n in range(len(row)):
                    placed, kept = centre + stretch[n] * along[n], row[n]
                    row[n] = placed if pick[n] > below else kept
            below += weights[case, k]


@kernel
def mixture_density(
    constants: Array, centres: Array, whiteners: Array, points: Array, out: Array, parts: Array, work: Array
) -> None:
    """Each component's own share goes into `parts`, if there is room."""
    size, along, squares = points.shape[1], work[0], work[1]
    for case in range(len(points)):
        total = out[case]
        for k in range(constants.shape[1]):
            for n in range(len(total)):
                squares[n] = DEGREES
            for i in range(size):
                _whitened(whiteners[case, k, i], centres[case, k], points[case], along)
                for n in range(len(total)):
                    squares[n] += along[n] * along[n]
            constant = constants[case, k]
            for n in range(len(total)):
                along[n] = constant - 0.5 * (DEGREES + size) * log(squares[n])
            for n in range(len(total) * (k > 0)):
                total[n] += softplus(along[n] - total[n])
            for n in range(len(total) * (k == 0)):
                total[n] = along[n]
            for n in range(len(total) * (len(parts) > 0)):
                parts[case, k, n] = along[n]


@kernel
def share_out(parts: Array, weights: Array, work: Array) -> None:
    """Turn the logs of all but the guard's parts into each one's share of the weights."""
    top, total = work[0], work[1]
    for case in range(len(parts)):
        for n in range(len(top)):
            top[n], total[n] = -np.inf, 0.0
        for row in parts[case, :-1]:
            for n in range(len(top)):
                top[n] = row[n] if row[n] > top[n] else top[n]
        for row in parts[case, :-1]:
            for n in range(len(top)):
                row[n] = exp(max(row[n] - top[n], -300.0))
                total[n] += row[n]
        for n in range(len(top)):
            total[n] = weights[case, n] / total[n]
        for row in parts[case, :-1]:
            for n in range(len(top)):
                row[n] *= total[n]


@kernel
def sum_moments(shares: Array, centres: Array, whiteners: Array, points: Array, out: Array, z: Array) -> None:
    """For each component: the weighted products of (z, 1), where z is a point in its own units. The first row's
    last entry holds the sum of the squared weights instead.
    """
    size, count = points.shape[1:]
    for case in range(len(points)):
        for k in range(out.shape[1]):
            share = shares[case, k]
            for i in range(size + 1):
                row = z[i]
                if i < size:
                    _whitened(whiteners[case, k, i], centres[case, k], points[case], row)
                for n in range(count * (i == size)):
                    row[n] = 1.0
                for j in range(i + 1):
                    total, other = 0.0, z[j]
                    for n in range(count):
                        total += share[n] * row[n] * other[n]
                    out[case, k, i, j] = out[case, k, j, i] = total
            total = 0.0
            for n in range(count):
                total += share[n] * share[n]
            out[case, k, 0, size] = total
