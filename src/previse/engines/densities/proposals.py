"""Mixtures of Student-t distributions, fitted to a density by weighing their own draws.

The last component is wide, stays at the prior's scale, and guards against what the others have missed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from previse.engines.arrays import Array
from previse.engines.densities.modes import Peaks, inverted
from previse.engines.densities.random import Streams
from previse.engines.native.compiler import kernel
from previse.engines.native.elementary import log, softplus

_DEGREES, _GUARD = 6, 0.02


@kernel
def _place(weights: Array, centres: Array, roots: Array, noise: Array, uniforms: Array, out: Array) -> None:
    """A χ² with six degrees is −2·log of three uniforms' product. A fourth picks the component."""
    size = out.shape[1]
    for case in range(len(out)):
        stretch, second, third, pick = uniforms[case, 0], uniforms[case, 1], uniforms[case, 2], uniforms[case, 3]
        for n in range(len(stretch)):
            stretch[n] = math.sqrt(-0.5 * _DEGREES / log(stretch[n] * second[n] * third[n]))
        for i in range(size):
            row = out[case, i]
            for n in range(len(row)):
                row[n] = 0.0
            for j in range(size):
                entry, own = roots[case, 0, i, j], noise[case, j]
                for n in range(len(row)):
                    row[n] += entry * own[n]
            for n in range(len(row)):
                row[n] = centres[case, 0, i] + stretch[n] * row[n]
        for n in range(len(pick)):
            k, left = 0, pick[n] - weights[case, 0]
            while left > 0 and k + 1 < weights.shape[1]:
                k += 1
                left -= weights[case, k]
            for i in range(size * (k > 0)):
                total = 0.0
                for j in range(size):
                    total += roots[case, k, i, j] * noise[case, j, n]
                out[case, i, n] = centres[case, k, i] + stretch[n] * total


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
                for n in range(len(total)):
                    along[n] = 0.0
                for j in range(size):
                    entry, centre, own = whiteners[case, k, i, j], centres[case, k, j], points[case, j]
                    for n in range(len(total) * (entry != 0)):
                        along[n] += entry * (own[n] - centre)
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
        size, parts = points.shape[1], np.empty((*self.weights.shape, points.shape[2]))
        shares = weights[:, None]
        if self.weights.shape[1] > 2:
            self.log_density(points, parts)
            shares = np.exp(parts[:, :-1] - parts[:, :-1].max(axis=1, keepdims=True))
            shares *= weights[:, None] / shares.sum(axis=1, keepdims=True)
        mass = shares.sum(axis=2) + 1e-300
        shares = shares / mass[..., None]
        trust = 1 / (1 + (size + 2) * np.where(mass > 1e-200, (shares**2).sum(axis=2), np.inf))[..., None, None]
        z = self._prepared[1][:, :-1] @ (points[:, None] - self.centres[:, :-1, :, None])
        shift = z @ shares[..., None]
        z -= shift
        spread = 1.05 * trust * ((z * shares[:, :, None]) @ z.mT) + (1 - trust) * (
            np.eye(size) + trust * shift * shift.mT
        )
        spread[~np.isfinite(spread).all(axis=(2, 3)) | (spread.max(axis=(2, 3)) > 1e12)] = 100 * np.eye(size)
        roots = self.roots[:, :-1]
        return Proposal.guarded(
            mass + 0.01 / mass.shape[1],
            self.centres[:, :-1] + (roots @ (trust * shift))[..., 0],
            roots @ np.linalg.cholesky(spread),
        )


def tempered(log_ratios: Array, least: float) -> tuple[Array, Array]:
    """Weights raised to a power that leaves them this share of effective draws; and the share before that."""
    gaps = np.nan_to_num(log_ratios - log_ratios.max(axis=1, keepdims=True), nan=-np.inf, neginf=-np.inf)
    weights, shares = np.exp(gaps) + 1e-300, []
    for halvings in range(1, 30):
        weights /= weights.sum(axis=1, keepdims=True)
        shares.append(1 / (weights**2).sum(axis=1) / weights.shape[1])
        if not (poor := shares[-1] < least).any():
            break
        weights[poor] = np.exp(gaps[poor] * 0.6**halvings) + 1e-300
    return weights / weights.sum(axis=1, keepdims=True), shares[0]
