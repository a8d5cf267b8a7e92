"""Sample a block with its sources, where iteration cannot be trusted.

Islands of particles are tempered from a Gaussian q, the prior or the iterated answer, to q·∏ t/t̃. That
weighs separate modes properly and gives the evidence. Islands never mix, so their spread is the Monte
Carlo error. Particles move by Hamiltonian steps in which the Gaussian part is an exact rotation.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.gaussian.block import Gaussian, Parameters
from previse.engines.kinematics.increments import Projection
from previse.engines.threads import chunks, in_parallel, serial_blas
from previse.errors import ConvergenceError

ISLANDS = 16
#: Numbers that the draws may hold, and likelihood terms and variables that may be visited in all.
MOST_STORED, _MOST_WORK = 100_000_000, 6e9
#: Up to this dimension, moves adapt to the particles' covariance.
_ADAPTED = 256


@dataclass(frozen=True)
class Sample:
    """Draws by variable, island and draw."""

    draws: Array
    log_normaliser: float
    log_normaliser_se: float
    effective_size: float


class _Target:
    """log ∏ t/t̃ and its gradient, in the standard normal noise of q."""

    def __init__(self, gaussian: Gaussian, projection: Projection, increments: Parameters) -> None:
        self.gaussian, self._projection = gaussian, projection
        self._increments = Parameters(
            increments.weights[:, None], increments.centres[:, None], increments.slopes[:, None]
        )
        self._centre = (projection.rows @ gaussian.mean)[:, None]
        self._nudge = 1e-6 * np.sqrt(gaussian.variances(projection.rows))[:, None]
        self.cost = gaussian.noise_size + sum(g.count * g.dimension**2 for g in projection.groups)

    def __call__(self, noise: Array) -> tuple[Array, Array]:
        rows, numbers = self._projection.rows, self._increments
        values = self._centre + rows @ self.gaussian.colour(noise)
        pull = numbers.pull(values)
        log_ratio, force = -0.5 * ((values - numbers.centres) * (numbers.slopes + pull)).sum(axis=0), -pull
        for group, at in zip(self._projection.groups, self._projection.coordinates(), strict=True):
            everyone, size = np.arange(group.count), group.dimension
            points = values[at].reshape(group.count, size, -1).transpose(1, 0, 2).copy()
            here = group.log_likelihood(everyone, points)
            log_ratio += here.sum(axis=0)
            # Any force that depends on position alone leaves the sampler exact, so differences serve.
            for axis in range(size):
                nudge = self._nudge[at][axis::size]
                points[axis] += nudge
                force[at][axis::size] += (group.log_likelihood(everyone, points) - here) / nudge
                points[axis] -= nudge
        force[~np.isfinite(force)] = 0.0
        return np.where(log_ratio < np.inf, log_ratio, -np.inf), self.gaussian.loadings(rows.T @ force)


class _Swarm:
    """Particles, a column each, that leave q·(∏ t/t̃)^heat unchanged as they move."""

    def __init__(self, target: _Target, count: int, rng: np.random.Generator) -> None:
        self._target, self._rng, self.heat, self._step = target, rng, 0.0, 0.5
        size = target.gaussian.noise_size
        self._blocks = chunks(count, max(32, min(count // 2, 2**17 // target.cost)))
        self.noise = rng.standard_normal((size, count))
        found = in_parallel(lambda at: target(self.noise[:, at]), self._blocks)
        self.log_ratio, self._force = (np.concatenate(each, axis=-1) for each in zip(*found, strict=True))
        self._frame: tuple[Array, Array] | None = None
        self._pool, self.work = self.noise.copy(), 0.0

    def warm(self) -> Array:
        """Raise the heat as far as keeps most particles useful, and resample. Gives each island's log mass."""
        logs = self.log_ratio.reshape(ISLANDS, -1)
        if not np.isfinite(logs).any(axis=1).all():
            raise ConvergenceError("sampling found no values at which the data have any chance.")
        centred, rise = logs - logs.max(axis=1, keepdims=True), 1.0 - self.heat
        while True:
            weights = np.exp(rise * centred)
            if np.mean(weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)) >= 0.7 * np.isfinite(logs).sum() / ISLANDS:
                break
            rise *= 0.8
        self.heat = 1.0 if rise == 1.0 - self.heat else self.heat + rise
        size, islands = logs.shape[1], np.arange(ISLANDS)[:, None]
        marks = (np.arange(size) + self._rng.random((ISLANDS, 1))) / size + islands
        picks = np.searchsorted(
            (np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True) + islands).ravel(), marks
        )
        picks = np.minimum(picks, (islands + 1) * size - 1).ravel()
        self.noise = self.noise[:, picks]
        self.log_ratio = self.log_ratio[picks]
        self._force = self._force[:, picks]
        if len(self.noise) <= min(_ADAPTED, len(picks) // 16):
            self._pool = self.noise.copy()
            spreads, axes = np.linalg.eigh(np.atleast_2d(np.cov(self.noise)))
            self._frame = self.noise.mean(axis=1, keepdims=True), axes * np.sqrt(np.maximum(spreads, 1e-30))
        return rise * logs.max(axis=1) + np.log(weights.mean(axis=1))

    def mix(self) -> None:
        """Move until the particles have mostly forgotten where they were."""
        start = self._standardised()
        for _ in range(12):
            self.move(adapt=True)
            if np.quantile((start * self._standardised()).mean(axis=1), 0.9) < 0.25 and _:
                return

    def _standardised(self) -> Array:
        tracked = np.vstack([self.noise[:: -(-len(self.noise) // 64)], self.log_ratio])
        return (tracked - tracked.mean(axis=1, keepdims=True)) / (tracked.std(axis=1, keepdims=True) + 1e-300)

    def move(self, adapt: bool = False) -> None:
        leaps = int(np.clip(np.ceil(2.0 / self._step), 2, 16))
        self.work += leaps * self._target.cost * self.noise.shape[1]
        if self.work > _MOST_WORK:
            raise ConvergenceError("sampling would take too long.")
        tasks = list(zip(self._blocks, self._rng.spawn(len(self._blocks)), strict=True))
        accepted = np.concatenate(in_parallel(lambda task: self._leap(*task, leaps), tasks)).mean()
        if adapt:
            self._step = min(1.0, self._step * np.exp(2.5 * (accepted - 0.8)))

    def _leap(self, at: slice, rng: np.random.Generator, leaps: int) -> Array:
        noise: Array
        noise, log_ratio, force = self.noise[:, at], self.log_ratio[at], self._force[:, at]
        frame = self._frame
        position = noise if frame is None else np.linalg.solve(frame[1], noise - frame[0])

        def kick() -> Array:
            return self.heat * force if frame is None else frame[1].T @ (self.heat * force - noise) + position

        def energy() -> Array:
            return 0.5 * ((momentum**2).sum(axis=0) + (noise**2).sum(axis=0)) - self.heat * log_ratio

        momentum = rng.standard_normal(noise.shape)
        # Step sizes vary, so that some suit the steepest walls.
        angle = self._step * np.minimum(1.0, 1.5 * rng.random(len(log_ratio)) + 0.02)
        before, cosine, sine, push = energy(), np.cos(angle), np.sin(angle), kick()
        for _ in range(leaps):
            momentum = momentum + 0.5 * angle * push
            position, momentum = cosine * position + sine * momentum, cosine * momentum - sine * position
            # A path that has diverged is stopped where nothing overflows, and is refused below.
            position = np.where(abs(position) < 1e3, position, 1e3)
            noise = position if frame is None else frame[0] + frame[1] @ position
            log_ratio, force = self._target(noise)
            push = kick()
            momentum = momentum + 0.5 * angle * push
        accepted = np.log(rng.random(len(log_ratio))) < before - energy()
        self._keep(at, accepted, noise, log_ratio, force)
        for _ in range(leaps // 2 if frame is not None and leaps >= 8 else 0):
            self._jump(at, rng)
        return accepted

    def _jump(self, at: slice, rng: np.random.Generator) -> None:
        """Short steps suggest separate modes. The gap between two earlier particles can carry one to another."""
        old = self.noise[:, at]
        one, other = rng.integers(self._pool.shape[1], size=(2, old.shape[1]))
        noise = old + self._pool[:, one] - self._pool[:, other]
        log_ratio, force = self._target(noise)
        gain = self.heat * (log_ratio - self.log_ratio[at]) - 0.5 * (noise**2 - old**2).sum(axis=0)
        self._keep(at, np.log(rng.random(len(gain))) < gain, noise, log_ratio, force)

    def _keep(self, at: slice, accepted: Array, *proposed: Array) -> None:
        for kept, values in zip((self.noise, self.log_ratio, self._force), proposed, strict=True):
            np.copyto(kept[..., at], values, where=accepted)


def sample(
    gaussian: Gaussian, projection: Projection, increments: Parameters, wanted: int, rng: np.random.Generator
) -> Sample:
    """`gaussian` is q, made with `increments`. Particles are doubled until there are `wanted` effective draws."""
    target = _Target(gaussian, projection, increments)
    size, work = len(gaussian.mean), 0.0
    count = 2 ** int(np.clip(np.log2(2**17 / target.cost), 9, 12))
    # Small problems get many more draws than were asked for: they are cheap, and skewed sds need them.
    total = 2 ** int(np.ceil(np.log2(max(2 * wanted, min(2**17, 2**22 / target.cost), count))))
    with np.errstate(all="ignore"), serial_blas():
        while size * total <= MOST_STORED:
            swarm = _Swarm(target, count, rng)
            swarm.work, log_masses = work, np.zeros(ISLANDS)
            while swarm.heat < 1:
                log_masses += swarm.warm()
                swarm.mix()
            swarm.mix()
            draws = np.empty((size, ISLANDS, total // count, count // ISLANDS))
            for turn in range(draws.shape[2]):
                swarm.move()
                draws[:, :, turn] = (gaussian.mean[:, None] + gaussian.colour(swarm.noise)).reshape(size, ISLANDS, -1)
            draws = draws.reshape(size, ISLANDS, -1)
            effective = _effective_size(draws)
            if effective >= wanted:
                log_mass = special.logsumexp(log_masses) - np.log(ISLANDS)
                error = np.exp(log_masses - log_mass).std(ddof=1) / np.sqrt(ISLANDS)
                return Sample(draws, gaussian.log_normaliser + log_mass, float(error), effective)
            growth = 2 ** int(np.clip(np.ceil(np.log2(1.3 * wanted / effective)), 1, 3))
            count, total, work = (
                growth * count,
                max(growth * count * 4, min(growth * total, 2**19)),
                swarm.work,
            )
    raise ConvergenceError(f"sampling would need to keep more than {MOST_STORED:,} numbers.")


def _effective_size(draws: Array) -> float:
    """From the spread of the islands' means. That is noisy, so the worst tenth of the variables is pooled."""
    variance = draws.var(axis=(1, 2))
    shares = np.sort(draws.mean(axis=2).var(axis=1, ddof=1)[variance > 0] / variance[variance > 0]) / ISLANDS
    return float(min(1 / shares[int(0.9 * len(shares)) :].mean(), draws[0].size))
