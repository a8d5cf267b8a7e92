"""Metropolis–Hastings chains, several for each case, and their moves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.densities.density import Density
from previse.engines.densities.proposals import Proposal
from previse.engines.densities.random import Streams
from previse.engines.native.compiler import kernel
from previse.engines.native.elementary import exp


@kernel
def _accept(
    points: Array, logs: Array, ratios: Array, tried: Array, tried_logs: Array, tried_ratios: Array, uniforms: Array,
    draws: Array, draw_ratios: Array, first: int,
) -> None:  # fmt: skip
    """Each chain takes its independent proposals in turn. A ratio is the log of the density over the proposal's."""
    size, chains = points.shape[1:]
    for case in range(len(points)):
        ratio, level = ratios[case], logs[case]
        for start in range(0, tried.shape[2], chains):
            end = start + chains
            moves = uniforms[case, start:end]
            new = tried_ratios[case, start:end]
            new_level = tried_logs[case, start:end]
            out = draw_ratios[case, first + start : first + end]
            for c in range(chains):
                moves[c] = exp(new[c] - ratio[c]) - moves[c]
            for c in range(chains):
                a, b, e, f = new[c], ratio[c], new_level[c], level[c]
                out[c] = ratio[c] = a if moves[c] > 0 else b
                level[c] = e if moves[c] > 0 else f
            for i in range(size):
                now, new, out = points[case, i], tried[case, i, start:end], draws[case, i, first + start : first + end]
                for c in range(chains):
                    a, b = new[c], now[c]
                    out[c] = now[c] = a if moves[c] > 0 else b


@dataclass
class Chains:
    """`points` are by case, variable and chain. `root` shapes the local moves."""

    density: Density
    proposal: Proposal
    streams: Streams
    points: Array
    logs: Array
    root: Array

    def take(self, cases: Array) -> Chains:
        taken = (each.take(cases) for each in (self.density, self.proposal, self.streams))
        return Chains(*taken, self.points[cases], self.logs[cases], self.root[cases])  # type: ignore[call-arg, arg-type]

    def leap(self, steps: int, draws: Array, ratios: Array, first: int) -> Array:
        """Independent proposals, recorded from `first` on. Gives their own ratios."""
        tried = self.proposal.draw(steps * self.logs.shape[1], self.streams)
        logs, own = self.density(tried), self.logs - self.proposal.log_density(self.points)
        tried_ratios, uniforms = logs - self.proposal.log_density(tried), self.streams.uniform(logs.shape[1])
        _accept(self.points, self.logs, own, tried, logs, tried_ratios, uniforms, draws, ratios, first)
        return tried_ratios

    def _decide(self, tried: Array, logs: Array, more: Array | float = 0.0) -> Array:
        chances = np.exp(np.minimum(np.fmax(logs - self.logs + more, -np.inf), 0.0))
        moved = self.streams.uniform(logs.shape[1]) < chances
        np.copyto(self.points, tried, where=moved[:, None])
        np.copyto(self.logs, logs, where=moved)
        return chances

    def walk(self, scale: float | None = None) -> Array:
        """A random step; by default of a random size and of any component's shape, to serve narrow places and wide."""
        size, count = self.points.shape[1:]
        length: Any = scale
        root = self.root
        if length is None:
            length, roots = 4 * 0.03 ** self.streams.uniform(1, count), self.proposal.roots
            root = roots[np.arange(len(roots)), (self.streams.uniform() * (roots.shape[1] - 1)).astype(int)]
        tried = self.points + root @ (self.streams.normal(size, count) * (length / size**0.5))
        return self._decide(tried, self.density(tried))

    def glide(self, step: float, count: int) -> Array:
        """A Hamiltonian move of `count` leapfrog steps, whose size differs from chain to chain."""
        momentum = self.streams.normal(*self.points.shape[1:])
        steps = step * 1.4 * 0.3 ** self.streams.uniform(1, self.logs.shape[1])
        energy, tried = (momentum**2).sum(axis=1), self.points
        logs, slopes = self.density.with_slopes(tried, self.root)
        for _ in range(count):
            momentum += 0.5 * steps * slopes
            tried = tried + self.root @ (steps * momentum)
            logs, slopes = self.density.with_slopes(tried, self.root)
            momentum += 0.5 * steps * slopes
        return self._decide(tried, logs, 0.5 * (energy - (momentum**2).sum(axis=1)))

    def reshape(self, draws: Array) -> None:
        """Fit the local moves to these draws, as far as their number allows."""
        z = np.linalg.solve(self.root, draws - draws.mean(axis=2, keepdims=True))
        spread, size = z @ z.mT / z.shape[2], z.shape[1]
        trust = z.shape[2] / (z.shape[2] + 10 * size)
        spread = spread * np.where(np.eye(size, dtype=bool), 1.0, trust) + 1e-3 * np.eye(size)
        self.root = self.root @ np.linalg.cholesky(spread)
