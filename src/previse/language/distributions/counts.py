"""Counts of events and of failed trials."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.language.distributions.base import CHANCE, COUNT, FLAG, NOT_NEGATIVE, POSITIVE, Outcome


def _times_log(count: Any, x: Any) -> Any:
    return apply("times", count, apply("log", x))


class Poisson(Outcome):
    """A count whose mean is `rate`."""

    rate: Any

    domains, support = {"rate": NOT_NEGATIVE}, COUNT

    def log_density(self, y: Array, rate: Any) -> Any:
        return _times_log(y, rate) - rate - special.gammaln(y + 1)

    def moments(self, rate: Any) -> tuple[Any, Any]:
        return rate, rate

    def scipy(self, rate: Any) -> tuple[str, tuple[Any, ...]]:
        return "poisson", (rate,)


class Binomial(Outcome):
    """How many of `n` trials came out, each with chance `p`."""

    n: Any
    p: Any

    domains, support = {"n": COUNT, "p": CHANCE}, COUNT

    def log_density(self, y: Array, n: Any, p: Any) -> Any:
        ways = apply("log_rising", n - y + 1, y) - special.gammaln(y + 1)
        return apply("where", n >= y, ways, -np.inf) + _times_log(y, p) + _times_log(n - y, 1 - p)

    def moments(self, n: Any, p: Any) -> tuple[Any, Any]:
        return n * p, n * (p * (1 - p))

    def scipy(self, n: Any, p: Any) -> tuple[str, tuple[Any, ...]]:
        return "binom", (n, p)

    def conflicts(self, y: Array, **known: Array) -> Iterator[tuple[Array, str]]:
        if "n" in known:
            yield y > known["n"], "{y:g} is more than the {n:g} trials"


class Bernoulli(Outcome):
    """One trial, which is 1 with chance `p` and otherwise 0."""

    p: Any

    domains, support = {"p": CHANCE}, FLAG

    def log_density(self, y: Array, p: Any) -> Any:
        return _times_log(y, p) + _times_log(1 - y, 1 - p)

    def moments(self, p: Any) -> tuple[Any, Any]:
        return p, p * (1 - p)

    def scipy(self, p: Any) -> tuple[str, tuple[Any, ...]]:
        return "bernoulli", (p,)


class Multinomial(Binomial):
    """How `n` trials fell among the cells of the last axis, with the chances `p`. One cell alone is binomial."""

    def log_density(self, y: Array, n: Any, p: Any) -> Any:
        """Each cell's share of its row's."""
        return _times_log(y, p) - special.gammaln(y + 1) + apply("times", y, special.gammaln(n + 1) / n)


class NegativeBinomial(Outcome):
    """An overdispersed count, with variance mean + mean²/dispersion."""

    mean: Any
    dispersion: Any

    domains, support = {"mean": NOT_NEGATIVE, "dispersion": POSITIVE}, COUNT

    def log_density(self, y: Array, mean: Any, dispersion: Any) -> Any:
        log_odds = apply("log", mean) - apply("log", dispersion)
        ways = apply("log_rising", dispersion, y) - special.gammaln(y + 1)
        return ways + apply("times", y, log_odds) - (y + dispersion) * apply("softplus", log_odds)

    def moments(self, mean: Any, dispersion: Any) -> tuple[Any, Any]:
        return mean, mean + apply("square", mean) / dispersion

    def scipy(self, mean: Any, dispersion: Any) -> tuple[str, tuple[Any, ...]]:
        return "nbinom", (dispersion, dispersion / (dispersion + mean))
