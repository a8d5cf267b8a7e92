"""The named marginals, each solved from a mean and sd."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.marginals import shapes
from previse.engines.marginals.marginal import Marginal
from previse.engines.marginals.tables import QuantileTable
from previse.engines.terms.algebra import apply


class _Tabulated(Marginal):
    """g = location + a standardised shape's quantile."""

    family: shapes.Shape
    parameters: tuple[Array, ...]
    location: Array

    @property
    def shape(self) -> tuple[Array, ...]:
        return self.parameters

    @cached_property
    def _table(self) -> QuantileTable:
        return QuantileTable(self.family, self.parameters)

    def _quantile(self, elements: Array, z: Array) -> Array:
        g = self._table(elements, z)
        g += self.location[elements, None]
        return g

    def link_score(self, elements: Array, g: Array) -> Array:
        return self.family.score(g - self.location[elements, None], *(each[elements, None] for each in self.parameters))

    def link_log_density(self, elements: Array, g: Any) -> Any:
        return self.family.log_density(g - self.location[elements], *(each[elements] for each in self.parameters))

    def _free(self, values: Array, stand_in: float) -> Array:
        """The values, with a harmless stand-in for the fixed elements."""
        return np.where(self.fixed, stand_in, values)


class Gamma(_Tabulated):
    name, inverse_link, bounds = "gamma", "exp", (0.0, np.inf)
    family = shapes.LogGamma()

    def __init__(self, mean: Array, sd: Array) -> None:
        super().__init__(mean, sd)
        a, self.location = self._solve(self._free(mean, 1.0), self._free(sd, 1.0))
        self.parameters = (a,)

    def _solve(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        return (mean / sd) ** 2, np.log(mean)

    @classmethod
    def moments_from_quantiles(cls, scores: Array, ends: Array) -> tuple[Array, Array]:
        """The ratio of two quantiles sets the shape, and either of them then sets the rate."""
        low, high = cls.link(ends)
        a = _bisect(lambda a: np.ptp(cls.family.near_quantile(scores[:, None], a), axis=0) > high - low, len(low))
        mean, variance = cls._moments(a, np.log(a) + cls.family.near_quantile(scores[:1], a) - low)
        return mean, np.sqrt(variance)

    @staticmethod
    def _moments(a: Array, log_rate: Array) -> tuple[Array, Array]:
        mean = a * np.exp(-log_rate)
        return mean, mean * mean / a

    def conjugate(self, elements: Array, kind: str, count: Array, exposure: Array) -> tuple[Array, Array, Array] | None:
        a = self.parameters[0][elements]
        log_rate = np.log(a) - self.location[elements]
        growth = np.log1p(exposure * np.exp(-log_rate))
        if kind != "exp" or not ((count >= 0) & np.isfinite(growth)).all():
            return None
        log_mass = apply("log_rising", a, count) - count * log_rate - (a + count) * growth
        return log_mass, *self._moments(a + count, log_rate + growth)


class LogGamma(Gamma):
    """The log of a gamma: its mean is ψ(a) − log rate and its variance ψ′(a)."""

    name, inverse_link, bounds = "log-gamma", None, (-np.inf, np.inf)  # type: ignore[assignment]

    def _solve(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        a = _inverse_trigamma(sd * sd)
        return a, mean + np.log(a) - special.digamma(a)

    @staticmethod
    def _moments(a: Array, log_rate: Array) -> tuple[Array, Array]:
        return special.digamma(a) - log_rate, special.zeta(2, a)


class Beta(_Tabulated):
    name, inverse_link, bounds = "beta", "expit", (0.0, 1.0)
    family = shapes.LogitBeta()

    def __init__(self, mean: Array, sd: Array) -> None:
        super().__init__(mean, sd)
        self.parameters = self._solve(self._free(mean, 0.5), self._free(sd, 0.2))
        self.location = np.zeros(len(mean))

    @classmethod
    def largest_sd(cls, mean: Array) -> Array:
        # Within rounding of the bound, a + b would be noise.
        return np.sqrt(np.maximum(mean * (1 - mean), 0.0)) * (1 - 1e-9)

    def _solve(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        total = mean * (1 - mean) / sd**2 - 1
        return mean * total, (1 - mean) * total

    @classmethod
    def moments_from_quantiles(cls, scores: Array, ends: Array) -> tuple[Array, Array]:
        """For any b one quantile sets a, and a larger b then puts more of the mass below the other."""
        (low, high), chances = special.expit(cls.link(ends)), special.ndtr(scores)
        b = _bisect(lambda b: special.betainc(special.btdtria(chances[0], b, low), b, high) < chances[1], len(low))
        mean, variance = cls._moments(special.btdtria(chances[0], b, low), b)
        return mean, np.sqrt(variance)

    @staticmethod
    def _moments(a: Array, b: Array) -> tuple[Array, Array]:
        return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))

    def conjugate(self, elements: Array, kind: str, count: Array, exposure: Array) -> tuple[Array, Array, Array] | None:
        a, b = (each[elements] for each in self.parameters)
        after = a + count, b + exposure - count
        if kind != "softplus" or not (np.minimum(*after) > 0).all():
            return None
        return special.betaln(*after) - special.betaln(a, b), *self._moments(*after)


class LogitBeta(Beta):
    """The logit of a beta: its mean is ψ(a) − ψ(b) and its variance ψ′(a) + ψ′(b)."""

    name, inverse_link, bounds = "logit-beta", None, (-np.inf, np.inf)  # type: ignore[assignment]

    @classmethod
    def largest_sd(cls, mean: Array) -> Array:
        return np.full(len(mean), np.inf)

    def _solve(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        """Newton's method on the smaller parameter, whose digamma sets the larger's."""
        small = _inverse_trigamma(sd * sd)
        low, high = small, _inverse_trigamma(sd * sd / 2)
        for _ in range(200):
            large = _inverse_digamma(special.digamma(small) + abs(mean))
            variances = special.zeta(2, small), special.zeta(2, large)
            excess = sum(variances) - sd * sd
            if (abs(excess) <= 1e-13 * sd * sd).all():
                break
            low, high = np.where(excess > 0, small, low), np.where(excess > 0, high, small)
            step = small + excess / (
                2 * (special.zeta(3, small) + special.zeta(3, large) * variances[0] / variances[1])
            )
            small = np.where((step >= low) & (step <= high), step, 0.5 * (low + high))
        return np.where(mean > 0, large, small), np.where(mean > 0, small, large)

    @staticmethod
    def _moments(a: Array, b: Array) -> tuple[Array, Array]:
        return special.digamma(a) - special.digamma(b), special.zeta(2, a) + special.zeta(2, b)


class LogNormal(Marginal):
    name, inverse_link, bounds = "lognormal", "exp", (0.0, np.inf)

    def __init__(self, mean: Array, sd: Array) -> None:
        super().__init__(mean, sd)
        mean, sd = np.where(self.fixed, 1.0, mean), np.where(self.fixed, 1.0, sd)
        self._sigma = np.sqrt(np.log1p((sd / mean) ** 2))
        self._mu = np.log(mean) - 0.5 * self._sigma**2

    @classmethod
    def moments_from_quantiles(cls, scores: Array, ends: Array) -> tuple[Array, Array]:
        sigma = np.log(ends[1] / ends[0]) / (scores[1] - scores[0])
        mean = ends[0] * np.exp(sigma * (0.5 * sigma - scores[0]))
        return mean, mean * np.sqrt(np.expm1(sigma**2))

    @property
    def shape(self) -> tuple[Array, ...]:
        return (self._sigma,)

    def _quantile(self, elements: Array, z: Array) -> Array:
        return self._mu[elements, None] + self._sigma[elements, None] * z

    def link_score(self, elements: Array, g: Array) -> Array:
        return (g - self._mu[elements, None]) / self._sigma[elements, None]

    def link_log_density(self, elements: Array, g: Any) -> Any:
        sigma = self._sigma[elements]
        return -0.5 * (((g - self._mu[elements]) / sigma) ** 2 + LOG_2PI) - np.log(sigma)


def _bisect(is_too_small: Callable[[Array], Array], count: int) -> Array:
    """Shape parameters, by bisection on a log scale. NaN where the answer lies beyond e⁻⁹ to e³⁵."""
    low, width = np.full(count, -9.0), 44.0
    for _ in range(52):
        width /= 2
        low += width * is_too_small(np.exp(low + width))
    return np.where(abs(low - 13) < 21.9, np.exp(low), np.nan)


def _inverse_trigamma(y: Array) -> Array:
    """Newton's method on 1/ψ′, which is convex and nearly straight."""
    x = np.where(y > 4, 1 / np.sqrt(y), 0.5 + 1 / y)
    for _ in range(50):
        trigamma = special.zeta(2, x)
        step = trigamma * (trigamma / y - 1) / (2 * special.zeta(3, x))
        x = x + step
        if (abs(step) <= 1e-13 * x).all():
            break
    return x


def _inverse_digamma(y: Array) -> Array:
    x = np.where(y > -2.22, np.exp(y) + 0.5, -1 / np.minimum(y + np.euler_gamma, -1.0))
    for _ in range(6):
        x = x - (special.digamma(x) - y) / special.zeta(2, x)
    return x


MARGINALS: dict[str, type[Marginal]] = {each.name: each for each in (Gamma, LogNormal, Beta, LogGamma, LogitBeta)}
