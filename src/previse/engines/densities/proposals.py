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
from previse.engines.densities.students import DEGREES, mixture_density, place_draws, share_out, sum_moments

_GUARD, _MOST_ROUNDS = 0.02, 80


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
        scale = math.lgamma((DEGREES + size) / 2) - math.lgamma(DEGREES / 2) - size / 2 * math.log(math.pi)
        constants = np.log(self.weights) - np.linalg.slogdet(self.roots)[1] + scale + DEGREES / 2 * math.log(DEGREES)
        return constants, inverted(self.roots)

    def draw(self, count: int, streams: Streams) -> Array:
        noise = streams.normal(self.centres.shape[2], count)
        points = np.empty(noise.shape)
        place_draws(self.weights, self.centres, self.roots, noise, streams.uniform(4, count), points)
        return points

    def log_density(self, points: Array, parts: Array | None = None) -> Array:
        (constants, whiteners), out = self._prepared, np.empty(points.shape[::2])
        parts = np.zeros((0, 0, 0)) if parts is None else parts
        mixture_density(constants, self.centres, whiteners, points, out, parts, np.empty((2, points.shape[2])))
        return out

    def refitted(self, points: Array, weights: Array) -> Proposal:
        """One step of expectation and maximisation. A component with few draws of its own moves little."""
        (count, size, length), parts = points.shape, np.empty((*self.weights.shape, points.shape[2]))
        sums, work = np.empty((count, parts.shape[1] - 1, size + 1, size + 1)), np.empty((size + 2, length))
        self.log_density(points, parts)
        share_out(parts, weights + 1e-100, work)
        sum_moments(parts, self.centres, self._prepared[1], points, sums, work)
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
        lightest = np.argsort(self.weights[:, :-1], axis=1)[:, :count]
        heaviest = np.argsort(-weights, axis=1)[:, :count]
        places = np.ascontiguousarray(np.take_along_axis(points, heaviest[:, None], 2))
        self.log_density(places, parts)
        shares, centres, roots = (each[:, :-1].copy() for each in (self.weights, self.centres, self.roots))
        centres[cases, lightest] = places.mT
        roots[cases, lightest] = 0.7 * self.roots[cases, parts[:, :-1].argmax(axis=1)]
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
