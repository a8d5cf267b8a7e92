"""Continuous distributions other than the Gaussian and lifetimes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.terms.algebra import apply
from previse.engines.terms.operations import Operation
from previse.language.distributions.base import CHANCE, NOT_NEGATIVE, POSITIVE, REAL, Continuous, Outcome


class StudentT(Continuous):
    """A heavy-tailed reading, which lets an outlier be outvoted."""

    df: Any
    loc: Any = 0.0
    scale: Any = 1.0
    domains = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}  # noqa: RUF012

    def log_density(self, y: Array, df: Any, loc: Any, scale: Any) -> Any:
        constant = apply("log_rising", df / 2, 0.5) - 0.5 * apply("log", np.pi * df) - apply("log", scale)
        return constant - 0.5 * (df + 1) * apply("log1p", apply("square", (y - loc) / scale) / df)

    def moments(self, df: Any, loc: Any, scale: Any) -> tuple[Any, Any]:
        return loc + apply("where", df > 1, 0.0, np.nan), scale**2.0 * apply("where", df > 2, df / (df - 2), np.inf)

    def scipy(self, df: Any, loc: Any, scale: Any) -> tuple[str, tuple[Any, ...]]:
        return "t", (df, loc, scale)


class Beta(Continuous):
    """A chance with mean a/(a + b)."""

    a: Any
    b: Any
    domains, support = {"a": POSITIVE, "b": POSITIVE}, CHANCE

    def log_density(self, y: Array, a: Any, b: Any) -> Any:
        powers = apply("times", a - 1, apply("log", y)) + apply("times", b - 1, apply("log", 1 - y))
        return powers + apply("log_rising", a, b) - apply("gammaln", b)

    def moments(self, a: Any, b: Any) -> tuple[Any, Any]:
        return a / (a + b), a * b / ((a + b) ** 2.0 * (a + b + 1))

    def scipy(self, a: Any, b: Any) -> tuple[str, tuple[Any, ...]]:
        return "beta", (a, b)


class Interval(Continuous):
    """A distribution whose ends are its parameters."""

    lower: Any = field()
    upper: Any = field()

    @property
    def is_cut(self) -> bool:
        return False

    def ends(self, **parameters: Any) -> tuple[Any, Any]:
        return parameters["lower"], parameters["upper"]

    def conflicts(self, y: Array, **known: Array) -> Iterator[tuple[Array, str]]:
        return beyond_ends(y, known)


def beyond_ends(y: Array, known: dict[str, Array]) -> Iterator[tuple[Array, str]]:
    if "lower" in known:
        yield y < known["lower"], "{y:g} is below the lower end, {lower:g}"
    if "upper" in known:
        yield y > known["upper"], "{y:g} is above the upper end, {upper:g}"


class Uniform(Interval):
    """Equally likely anywhere between its ends."""

    domains = {"lower": REAL, "upper": REAL}  # noqa: RUF012

    def log_density(self, y: Array, lower: Any, upper: Any) -> Any:
        return -apply("log", upper - lower)

    def moments(self, lower: Any, upper: Any) -> tuple[Any, Any]:
        return (lower + upper) / 2, (upper - lower) ** 2.0 / 12

    def scipy(self, lower: Any, upper: Any) -> tuple[str, tuple[Any, ...]]:
        return "uniform", (lower, upper - lower)


class LogUniform(Interval):
    """Its logarithm is uniform."""

    domains, support = {"lower": POSITIVE, "upper": POSITIVE}, NOT_NEGATIVE

    def log_density(self, y: Array, lower: Any, upper: Any) -> Any:
        return -apply("log", y) - apply("log", apply("log", upper / lower))

    def moments(self, lower: Any, upper: Any) -> tuple[Any, Any]:
        mean = (upper - lower) / apply("log", upper / lower)
        return mean, mean * ((upper + lower) / 2 - mean)

    def scipy(self, lower: Any, upper: Any) -> tuple[str, tuple[Any, ...]]:
        return "loguniform", (lower, upper)


class HalfNormal(Continuous):
    """The size of a normal quantity with mean zero and this sd."""

    sd: Any
    domains, support = {"sd": POSITIVE}, NOT_NEGATIVE

    def log_density(self, y: Array, sd: Any) -> Any:
        return -0.5 * (apply("square", y / sd) + LOG_2PI) - apply("log", sd / 2)

    def moments(self, sd: Any) -> tuple[Any, Any]:
        return sd * np.sqrt(2 / np.pi), sd * sd * (1 - 2 / np.pi)

    def scipy(self, sd: Any) -> tuple[str, tuple[Any, ...]]:
        return "halfnorm", (0.0, sd)


class HalfCauchy(Continuous):
    """A positive quantity with median `scale`, and so heavy a tail that it has no mean."""

    scale: Any
    domains, support = {"scale": POSITIVE}, NOT_NEGATIVE

    def log_density(self, y: Array, scale: Any) -> Any:
        return -apply("log1p", apply("square", y / scale)) - apply("log", scale * (np.pi / 2))

    def scipy(self, scale: Any) -> tuple[str, tuple[Any, ...]]:
        return "halfcauchy", (0.0, scale)


class Rician(Continuous):
    """The magnitude of a signal with noise of this sd in each of two channels, as in an MR image."""

    signal: Any
    sd: Any
    domains, support = {"signal": REAL, "sd": POSITIVE}, NOT_NEGATIVE

    def log_density(self, y: Array, signal: Any, sd: Any) -> Any:
        size, scaled = apply("abs", signal) / sd, y / sd
        bessel = apply("log_i0e", scaled * size)
        return apply("log", y) - 2 * apply("log", sd) - 0.5 * apply("square", scaled - size) + bessel

    def moments(self, signal: Any, sd: Any) -> tuple[Any, Any]:
        mean, variance = (apply(Operation("custom", lambda x, k=k: _rician(x)[k]), signal / sd) for k in (0, 1))
        return sd * mean, sd * sd * variance

    def scipy(self, signal: Any, sd: Any) -> tuple[str, tuple[Any, ...]]:
        return "rice", (apply("abs", signal) / sd, 0.0, sd)


def _rician(signal: Array) -> tuple[Array, Array]:
    """With unit noise. For a strong signal the variance is a series, since the difference would lose its digits."""
    x = signal**2 / 4
    mean = np.sqrt(np.pi / 2) * ((1 + 2 * x) * special.i0e(x) + 2 * x * special.i1e(x))
    return mean, np.where(x > 1e4, 1 - 1 / (8 * x), 2 + signal**2 - mean**2)


class Dirichlet(Outcome):
    """Shares along the last axis, which sum to one, with means in proportion to `alpha`."""

    alpha: Any
    domains, support = {"alpha": POSITIVE}, CHANCE
