"""One density integrated by a grid, by Laplace's or the variational method, or by sampling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.beliefs.cloud import Cloud
from previse.engines.densities import grid
from previse.engines.densities.density import Density
from previse.engines.densities.modes import Peaks, find_modes, sharpened
from previse.engines.densities.random import Streams
from previse.engines.densities.sampling import Draws, sample
from previse.engines.densities.scheduled import Schedule, walk_to_schedule
from previse.engines.densities.variational import variational
from previse.errors import ConvergenceError, ImpossibleEvidenceError, TooLargeError
from previse.results.plan import Step

MOST_VARIABLES = 1000


@dataclass(frozen=True)
class Integral:
    cloud: Cloud
    log_evidence: float
    error: float
    step: Step
    peaks: Peaks
    #: For a grid: a finer cloud, and the grid's point that each of its own lies nearest to.
    finer: Callable[[], tuple[Cloud, Array]] | None = None


@dataclass(frozen=True)
class Settings:
    method: str
    seed: int
    ess: int
    schedule: Schedule | None = None


def search(density: Density, settings: Settings) -> Peaks:
    streams = Streams.of(settings.seed, np.zeros(1)).branch(1)
    if density.is_costly:
        return find_modes(density, streams, 2 + 4 * (density.dimension > 1), 1)
    starts = 3 if density.dimension > 30 else 16 if density.is_compiled else 4
    return find_modes(density, streams, 32 * starts, starts)


def integrate(density: Density, settings: Settings, is_flat: bool, peaks: Peaks | None = None) -> Integral:
    """`is_flat` says that some prior is improper, so that the posterior may be."""
    size, method, streams = density.dimension, settings.method, Streams.of(settings.seed, np.zeros(1))
    if size > MOST_VARIABLES or (method == "grid" and size > grid.MOST_DIMENSIONS):
        limit = grid.MOST_DIMENSIONS if method == "grid" else MOST_VARIABLES
        raise TooLargeError(
            f"this method takes at most {limit:,} unknown quantities, not {size:,}. Use the default, or fewer."
        )
    peaks = search(density, settings) if peaks is None else peaks
    if not np.isfinite(peaks.height[0, 0]):
        raise ImpossibleEvidenceError(
            "no value of the nodes that was tried gives these data any chance. Check them against the model."
        )
    hint = " A flat prior may leave no proper posterior: give those nodes a prior, or bounds." * is_flat
    if method in ("laplace", "variational"):
        return _gaussian(density, peaks, method, hint)
    if settings.schedule is not None:
        return _drawn(walk_to_schedule(density, peaks, streams, settings.schedule), peaks)
    if method == "grid" or (method != "mcmc" and size <= 3):
        cheap = density.is_compiled
        found = grid.lay_grid(
            density,
            peaks,
            10_000 if density.is_costly else 3_000_000 if method == "grid" else 300_000 if cheap else 30_000,
        )
        if found is not None:
            return _on_grid(density, found, peaks)
        if method == "grid":
            raise ConvergenceError(f"no grid of a workable size resolves this posterior. Use the default method.{hint}")
    draws = next(sample(density, peaks, streams.branch(0), settings.ess))
    if not draws.converged:
        raise ConvergenceError(
            f"sampling did not mix: R-hat is {draws.mixing.rhat.max():.3g}, with {draws.mixing.ess.min():,.0f} "
            f"effective draws in {draws.points.shape[2]:,}. Narrow the priors, or order parts that can swap.{hint}"
        )
    return _drawn(draws, peaks)


def _on_grid(density: Density, found: grid.Grid, peaks: Peaks) -> Integral:
    @cache
    def finer() -> tuple[Cloud, Array]:
        exact = (lambda points: density(points[None])[0]) if density.is_compiled else None
        with np.errstate(all="ignore"):
            points, weights, owner = found.finer(exact, 200_000 if exact else 20_000)
        return Cloud(points, weights), owner

    step = Step("an adaptive grid", True, f"{len(found.logs):,} points{_modes(peaks)}")
    return Integral(Cloud(found.place(found.cells)[0], found.weights), found.log_evidence, 0.0, step, peaks, finer)


def _modes(peaks: Peaks) -> str:
    count = np.isfinite(peaks.height).sum()
    return f", over {count} modes" * int(count > 1)


def _drawn(draws: Draws, peaks: Peaks) -> Integral:
    detail = (
        f"{draws.moves}{_modes(peaks)}; {draws.chains} chains, {draws.points.shape[2]:,} draws, at least "
        f"{draws.mixing.ess.min():,.0f} of them effective; R-hat {draws.mixing.rhat.max():.3f}"
    )
    step = Step("sampling (adaptive Metropolis-Hastings)", False, detail)
    return Integral(
        Cloud(draws.points[0], None, draws.chains), float(draws.log_evidence[0]), float(draws.error[0]), step, peaks
    )


def even_normals(size: int, count: int) -> Array:
    """Points that stand for a standard normal: evenly spread, in opposite pairs, with exactly its covariance."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (size + 1))
    half = special.ndtri((0.5 + ratio ** -np.arange(1.0, size + 1)[:, None] * np.arange(1, count // 2 + 1)) % 1)
    half = half if size <= 20 else np.random.default_rng(0).standard_normal(half.shape)
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([half, -half])


def _gaussian(density: Density, peaks: Peaks, method: str, hint: str) -> Integral:
    best = sharpened(density, peaks[:, 0]) if peaks.settled[0, 0] else peaks[:, 0]
    best = variational(density, best) if method == "variational" else best
    if not best.settled[0]:
        raise ConvergenceError(f"no smooth peak was found for a Gaussian to fit. Use the default method.{hint}")
    others = "; there are other modes" * int(np.isfinite(peaks.height).sum() > 1)
    names = {"laplace": "Laplace's method", "variational": "variational Bayes"}
    detail = (
        "a Gaussian in the unbounded variables, unchecked"
        + others
        + "; the evidence is a lower bound" * (method == "variational")
    )
    noise = even_normals(density.dimension, 32 if density.is_costly else 2**15)
    cloud = Cloud(best.centre[0, :, None] + best.root[0] @ noise, np.full(noise.shape[1], 1 / noise.shape[1]))
    return Integral(cloud, float(best.log_mass[0]), 0.0, Step(names[method], False, detail), peaks)
