"""Mixtures of Student-t distributions, fitted to a density by weighing their own draws.

The last component is wide, stays at the prior's scale, and guards against what the others have missed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from previse.engines.arrays import Array
from previse.engines.densities.density import Density
from previse.engines.densities.modes import Peaks, inverted
from previse.engines.densities.random import Streams
from previse.engines.native.compiler import helper, kernel
from previse.engines.native.elementary import exp, log, softplus

_DEGREES, _GUARD, _MOST_ROUNDS = 6, 0.02, 80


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
def _place(weights: Array, centres: Array, roots: Array, noise: Array, uniforms: Array, out: Array) -> None:
    """A χ² with six degrees is −2·log of three uniforms' product. A fourth picks the component."""
    count, size = centres.shape[1:]
    for case in range(len(out)):
        stretch, second, third, pick = uniforms[case, 0], uniforms[case, 1], uniforms[case, 2], uniforms[case, 3]
        for n in range(len(stretch)):
            stretch[n] = math.sqrt(-0.5 * _DEGREES / log(stretch[n] * second[n] * third[n]))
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
def _log_density(
    constants: Array, centres: Array, whiteners: Array, points: Array, out: Array, parts: Array, work: Array
) -> None:
    """Each component's own share goes into `parts`, if there is room."""
    size, along, squares = points.shape[1], work[0], work[1]
    for case in range(len(points)):
        total = out[case]
        for k in range(constants.shape[1]):
            for n in range(len(total)):
                squares[n] = _DEGREES
            for i in range(size):
                _whitened(whiteners[case, k, i], centres[case, k], points[case], along)
                for n in range(len(total)):
                    squares[n] += along[n] * along[n]
            constant = constants[case, k]
            for n in range(len(total)):
                along[n] = constant - 0.5 * (_DEGREES + size) * log(squares[n])
            for n in range(len(total) * (k > 0)):
                total[n] += softplus(along[n] - total[n])
            for n in range(len(total) * (k == 0)):
                total[n] = along[n]
            for n in range(len(total) * (len(parts) > 0)):
                parts[case, k, n] = along[n]


@kernel
def _shares(parts: Array, weights: Array, work: Array) -> None:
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
def _moments(shares: Array, centres: Array, whiteners: Array, points: Array, out: Array, z: Array) -> None:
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


@dataclass(frozen=True)
class Proposal:
    """By case and component."""

    weights: Array
    centres: Array
    roots: Array

    @staticmethod
    def around(peaks: Peaks, count: int, streams: Streams) -> Proposal:
        """`count` components, dealt out among each case's modes."""
        found, size = np.isfinite(peaks.height), peaks.centre.shape[2]
        number, cases = found.sum(axis=1, keepdims=True), np.arange(len(found))[:, None]
        turn = np.arange(count) % number
        own = peaks[cases, np.argsort(~found, axis=1, kind="stable")[cases, turn]]
        copies = (turn[:, :, None] == turn[:, None]).sum(axis=2)
        weights = np.fmax(np.exp(own.log_mass - own.log_mass[:, :1]), 0.05) / copies
        apart = 0.6 * (copies > 1)[:, :, None] * (own.root @ streams.normal(count, size, 1))[..., 0]
        return Proposal.guarded(weights, own.centre + apart, 1.1 * own.root)

    @staticmethod
    def guarded(weights: Array, centres: Array, roots: Array) -> Proposal:
        count, _, size = centres.shape
        return Proposal(
            np.hstack([(1 - _GUARD) * weights / weights.sum(axis=1, keepdims=True), np.full((count, 1), _GUARD)]),
            np.hstack([centres, np.zeros((count, 1, size))]),
            np.hstack([roots, np.tile(np.eye(size), (count, 1, 1, 1))]),
        )

    def take(self, cases: Array) -> Proposal:
        return Proposal(self.weights[cases], self.centres[cases], self.roots[cases])

    @property
    def main_root(self) -> Array:
        return self.roots[np.arange(len(self.roots)), self.weights.argmax(axis=1)]

    @cached_property
    def _prepared(self) -> tuple[Array, Array]:
        size = self.centres.shape[2]
        scale = math.lgamma((_DEGREES + size) / 2) - math.lgamma(_DEGREES / 2) - size / 2 * math.log(math.pi)
        constants = np.log(self.weights) - np.linalg.slogdet(self.roots)[1] + scale + _DEGREES / 2 * math.log(_DEGREES)
        return constants, inverted(self.roots)

    def draw(self, count: int, streams: Streams) -> Array:
        noise = streams.normal(self.centres.shape[2], count)
        points = np.empty(noise.shape)
        _place(self.weights, self.centres, self.roots, noise, streams.uniform(4, count), points)
        return points

    def log_density(self, points: Array, parts: Array | None = None) -> Array:
        (constants, whiteners), out = self._prepared, np.empty(points.shape[::2])
        parts = np.zeros((0, 0, 0)) if parts is None else parts
        _log_density(constants, self.centres, whiteners, points, out, parts, np.empty((2, points.shape[2])))
        return out

    def refitted(self, points: Array, weights: Array) -> Proposal:
        """One step of expectation and maximisation. A component with few draws of its own moves little."""
        (count, size, length), parts = points.shape, np.empty((*self.weights.shape, points.shape[2]))
        sums, work = np.empty((count, parts.shape[1] - 1, size + 1, size + 1)), np.empty((size + 2, length))
        self.log_density(points, parts)
        _shares(parts, weights + 1e-100, work)
        _moments(parts, self.centres, self._prepared[1], points, sums, work)
        mass = sums[..., size:, size:]
        trust = 1 / (1 + (size + 2) * np.where(mass > 1e-90, sums[..., :1, size:] / mass**2, np.inf))
        shift = sums[..., size:, :size].mT / mass
        seen = sums[..., :size, :size] / mass - shift * shift.mT
        spread = 1.2 * trust * seen + (1 - trust) * (np.eye(size) + trust * shift * shift.mT)
        spread[~(abs(spread).max(axis=(2, 3)) < 1e8) | (abs(shift).max(axis=(2, 3)) > 1e4)] = 100 * np.eye(size)
        roots, weights = self.roots[:, :-1], np.nan_to_num(mass[..., 0, 0]) + 0.01 / mass.shape[1]
        centres = self.centres[:, :-1] + (roots @ np.nan_to_num(trust * shift))[..., 0]
        return Proposal.guarded(weights, centres, roots @ np.linalg.cholesky(spread))

    def mended(self, points: Array, weights: Array, count: int) -> Proposal:
        """The `count` lightest components move to the heaviest draws, which lie where the mixture is too thin."""
        cases, parts = np.arange(len(points))[:, None], np.empty((*self.weights.shape, count))
        lightest, heaviest = (
            np.argsort(self.weights[:, :-1], axis=1)[:, :count],
            np.argsort(-weights, axis=1)[:, :count],
        )
        places = np.ascontiguousarray(np.take_along_axis(points, heaviest[:, None], 2))
        self.log_density(places, parts)
        shares, centres, roots = (each[:, :-1].copy() for each in (self.weights, self.centres, self.roots))
        centres[cases, lightest], roots[cases, lightest] = (
            places.mT,
            0.7 * self.roots[cases, parts[:, :-1].argmax(axis=1)],
        )
        shares[cases, lightest] = 0.5 / shares.shape[1]
        return Proposal.guarded(shares, centres, roots)


def annealed(density: Density, peaks: Peaks, streams: Streams, components: int, count: int) -> Proposal:
    """A mixture that follows the density as it cools from the prior's scale, so that it tiles ridges and meets modes
    that no climb found. At the end, the modes that were found get a component each.
    """
    (cases, _, size), known = peaks.centre.shape, Proposal.around(peaks, components // 4, streams)
    wide = Proposal(
        np.tile([0.1, 0.9], (cases, 1)), known.centres[:, [0, -1]], known.roots[:, [0, -1]] * [[[3.0]], [[1.0]]]
    )
    free = components - components // 4
    roots = np.tile(0.7 * np.eye(size), (cases, free, 1, 1))
    roots[:, 0], centres = wide.roots[:, 0], 0.7 * streams.normal(free, size)
    centres[:, 0] = wide.centres[:, 0]
    proposal, power = Proposal.guarded(np.ones((cases, free)), centres, roots), np.zeros(cases)
    # Each round has a stream of its own, so a case's later draws do not depend on how long its neighbours took.
    for round_ in range(_MOST_ROUNDS):
        if not len(at := np.flatnonzero(power < 1)):
            break
        own = proposal.take(at)
        points = own.draw(count, streams.take(at).branch(100 + round_))
        start = wide.take(at).log_density(points)
        gain, base = np.fmax(density.take(at)(points) - start, -1e300), start - own.log_density(points)
        before, low, high = power[at, None], np.full((len(at), 1), -40.0), np.zeros((len(at), 1))
        wanted = 0.5 * tempered(base + before * gain, 0)[1]
        for _ in range(8):
            enough = (tempered(base + (before + np.exp((low + high) / 2)) * gain, 0)[1] > wanted)[:, None]
            low, high = np.where(enough, (low + high) / 2, low), np.where(enough, high, (low + high) / 2)
        power[at] = np.minimum(np.maximum(before + np.exp(low), 1.2 * before), 1)[:, 0]
        weights = tempered(base + power[at, None] * gain, 0.05)[0]
        own = own.mended(points, weights, 1).refitted(points, weights).refitted(points, weights)
        proposal = Proposal(*(each.copy() for each in (proposal.weights, proposal.centres, proposal.roots)))
        proposal.weights[at], proposal.centres[at], proposal.roots[at] = own.weights, own.centres, own.roots
    pairs = zip(
        (proposal.weights, proposal.centres, proposal.roots),
        (0.3 * known.weights, known.centres, known.roots),
        strict=True,
    )
    return Proposal.guarded(*(np.hstack([mine[:, :-1], theirs[:, :-1]]) for mine, theirs in pairs))


def tempered(log_ratios: Array, least: float) -> tuple[Array, Array]:
    """Weights raised to a power that leaves them this share of effective draws; and the share before that."""
    gaps = np.fmax(log_ratios - np.fmax.reduce(log_ratios, axis=1, keepdims=True), -np.inf)
    weights, shares = np.exp(np.maximum(gaps, -200)), []
    for halvings in range(1, 30):
        weights /= weights.sum(axis=1, keepdims=True)
        shares.append(1 / (weights**2).sum(axis=1) / weights.shape[1])
        if not (poor := shares[-1] < least).any():
            break
        weights[poor] = np.exp(np.maximum(gaps[poor] * 0.6**halvings, -200))
    return weights / weights.sum(axis=1, keepdims=True), shares[0]
