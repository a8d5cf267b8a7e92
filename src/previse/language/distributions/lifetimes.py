"""Lifetimes, written through their hazards so that censoring is safe far into the tail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy.special import gammainc

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.terms.algebra import apply, fold
from previse.engines.terms.operations import Operation
from previse.errors import ModelError
from previse.language.distributions.base import FLAG, NOT_NEGATIVE, POSITIVE, REAL, Continuous

_RECORDS = {"event": FLAG, "censored": FLAG, "entry": NOT_NEGATIVE}


def endings(y: Array, event: Any = None, censored: Any = None, until: Any = None) -> tuple[Array, Array]:
    """1 where a unit failed at exactly y; and the end of the interval in which it failed instead, or infinity."""
    flag = event if censored is None else 1 - censored
    if until is None:
        return np.broadcast_to(1.0 if flag is None else flag, y.size), np.full(y.size, np.inf)
    failed = np.where(np.isfinite(until), until == y, 0.0 if flag is None else flag)
    return failed, np.where(until > y, until, np.inf)


class Lifetime(Continuous):
    """A time to failure.

    `censored` is true, or `event` false, where the unit was still surviving then. `until` says that it failed
    between then and this later time. `entry` is the age at which a unit, having survived so far, came into view.
    """

    _: KW_ONLY
    event: Any = None
    censored: Any = None
    until: Any = None
    entry: Any = None

    support, recording, optional = NOT_NEGATIVE, (*_RECORDS, "until"), ("until",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_one("event", "censored", optional=True)
        if self.is_cut and self.present(*self.recording):
            raise ModelError("lower= and upper= do not go with censoring. For a late start, use entry=.")

    def log_hazard(self, time: Array, *arguments: Any, **parameters: Any) -> Any:
        raise NotImplementedError

    def cumulative_hazard(self, time: Array, *arguments: Any, **parameters: Any) -> Any:
        raise NotImplementedError

    def log_density(
        self, y: Array, event: Any = None, censored: Any = None, until: Any = None, entry: Any = None, **parameters: Any
    ) -> Any:
        failed, end = endings(y, event, censored, until)
        so_far = self.cumulative_hazard(y, **parameters)
        logs = apply("times", failed, self.log_hazard(y, **parameters)) - so_far
        if entry is not None:
            logs = logs + self.cumulative_hazard(entry, **parameters)
        if np.isfinite(end).any():
            within = self.cumulative_hazard(np.where(end < np.inf, end, y), **parameters) - so_far
            logs = logs + apply("times", np.isfinite(end) * 1.0, apply("log1mexp", -within))
        return logs

    def chance_above(self, threshold: Array, **parameters: Any) -> Any:
        return apply("exp", -self.cumulative_hazard(np.maximum(threshold, 0.0), **parameters))

    def conflicts(self, y: Array, **known: Array) -> Iterator[tuple[Array, str]]:
        if "entry" in known:
            yield y < known["entry"], "the time {y:g} is before the unit's entry at {entry:g}"
        if "until" in known:
            yield known["until"] < y, "the interval from {y:g} until {until:g} runs backwards"
            survived = (known["event"] == 0) if "event" in known else known.get("censored", np.zeros(len(y))) == 1
            yield (
                survived & np.isfinite(known["until"]) & ~np.isnan(y),
                "it is marked as surviving, yet failed by {until:g}",
            )


class Exponential(Lifetime):
    """A lifetime with the constant hazard `rate`."""

    rate: Any

    domains = {"rate": NOT_NEGATIVE} | _RECORDS

    def log_hazard(self, time: Array, rate: Any) -> Any:
        return apply("log", rate)

    def cumulative_hazard(self, time: Array, rate: Any) -> Any:
        return apply("times", time, rate)

    def moments(self, rate: Any) -> tuple[Any, Any]:
        return rate**-1.0, rate**-2.0

    def scipy(self, rate: Any) -> tuple[str, tuple[Any, ...]]:
        return "expon", (0.0, 1 / rate)


class Weibull(Lifetime):
    """A lifetime that survives to t with chance exp(−(t/scale)^shape)."""

    shape: Any
    scale: Any = None

    domains = {"shape": POSITIVE, "scale": POSITIVE} | _RECORDS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is None:
            raise ModelError("Weibull needs a scale. Add scale=.")

    def log_hazard(self, time: Array, shape: Any, scale: Any) -> Any:
        return apply("log", shape) + apply("times", shape - 1, np.log(time)) - shape * apply("log", scale)

    def cumulative_hazard(self, time: Array, shape: Any, scale: Any) -> Any:
        return apply("exp", shape * (np.log(time) - apply("log", scale)))

    def moments(self, shape: Any, scale: Any) -> tuple[Any, Any]:
        first, second = (apply("exp", apply("gammaln", 1 + power / shape)) for power in (1, 2))
        return scale * first, scale**2.0 * (second - first**2.0)

    def scipy(self, shape: Any, scale: Any) -> tuple[str, tuple[Any, ...]]:
        return "weibull_min", (shape, 0.0, scale)

    def conflicts(self, y: Array, **known: Array) -> Iterator[tuple[Array, str]]:
        yield from super().conflicts(y, **known)
        failed, _ = endings(y, known.get("event"), known.get("censored"), known.get("until"))
        yield (y == 0) & (failed == 1) & (known.get("shape", 0.0) != 1), "a Weibull lifetime cannot end at exactly 0"


class _ByDensity(Lifetime):
    """A lifetime whose density is simpler than its hazard."""

    def _log_density(self, y: Array, *arguments: Any, **parameters: Any) -> Any:
        raise NotImplementedError

    def log_hazard(self, time: Array, **parameters: Any) -> Any:
        return self._log_density(time, **parameters) + self.cumulative_hazard(time, **parameters)

    def log_density(self, y: Array, *arguments: Any, **parameters: Any) -> Any:
        recorded = parameters.keys() & set(self.recording)
        return (super().log_density if recorded else self._log_density)(y, **parameters)


class Gamma(_ByDensity):
    """A positive quantity with mean shape/rate."""

    shape: Any
    rate: Any = None
    domains = {"shape": POSITIVE, "rate": POSITIVE} | _RECORDS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rate is None:
            raise ModelError("Gamma needs a rate, which is one over the scale. Add rate=.")

    def _log_density(self, y: Array, shape: Any, rate: Any) -> Any:
        constant = shape * apply("log", rate) - apply("gammaln", shape)
        return constant + apply("times", shape - 1, apply("log", y)) - rate * y

    def cumulative_hazard(self, time: Array, shape: Any, rate: Any) -> Any:
        return -apply("log_gamma_above", shape, rate * time)

    def moments(self, shape: Any, rate: Any) -> tuple[Any, Any]:
        return shape / rate, shape / rate**2.0

    def scipy(self, shape: Any, rate: Any) -> tuple[str, tuple[Any, ...]]:
        return "gamma", (shape, 0.0, 1 / rate)


class LogNormal(_ByDensity):
    """Its logarithm is normal, with mean `mu` and sd `sigma`."""

    mu: Any
    sigma: Any
    domains, support = {"mu": REAL, "sigma": POSITIVE} | _RECORDS, POSITIVE

    def _log_density(self, y: Array, mu: Any, sigma: Any) -> Any:
        log_y = apply("log", y)
        return -0.5 * (apply("square", (log_y - mu) / sigma) + LOG_2PI) - apply("log", sigma) - log_y

    def cumulative_hazard(self, time: Array, mu: Any, sigma: Any) -> Any:
        return -apply("log_ndtr", (mu - np.log(time)) / sigma)

    def moments(self, mu: Any, sigma: Any) -> tuple[Any, Any]:
        spread = sigma * sigma
        return apply("exp", mu + spread / 2), apply("expm1", spread) * apply("exp", 2 * mu + spread)

    def scipy(self, mu: Any, sigma: Any) -> tuple[str, tuple[Any, ...]]:
        return "lognorm", (sigma, 0.0, apply("exp", mu))


class PiecewiseExponential(Lifetime):
    """A lifetime whose hazard changes at the times `cuts`. The last axis of `rate` has one rate for each piece.

    Its methods take the parameters as they are laid out: "rate 0", "rate 1", ... and then "cut 1", ...
    """

    rate: Any
    cuts: Any

    domains = _RECORDS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_cut or self.ordered:
            raise ModelError("a piecewise lifetime takes no lower=, upper= or ordered=. For a late start, use entry=.")

    def cumulative_hazard(self, time: Array, **parameters: Any) -> Any:
        pieces = _pieces(*parameters.values())
        return fold("add", [apply("times", np.clip(time - start, 0.0, width), rate) for rate, start, width in pieces])

    def moments(self, **parameters: Any) -> tuple[Any, Any]:
        mean, variance = (
            apply(Operation("custom", lambda *x, k=k: _moments(*x)[k]), *parameters.values()) for k in (0, 1)
        )
        return mean, variance

    def draw(self, rng: np.random.Generator, **parameters: Array) -> Array:
        pieces = _pieces(*parameters.values())
        left, time = rng.standard_exponential(len(pieces[0][0])), np.zeros(())
        for rate, _, width in pieces:
            spent = np.where(left > 0, np.minimum(left / rate, width), 0.0)
            time, left = time + spent, np.where(spent < width, 0.0, left - rate * spent)
        return np.asarray(time)

    def scipy(self, **parameters: Any) -> tuple[Any, tuple[Any, ...]]:
        raise ModelError("other nodes can depend on a piecewise lifetime only where it is observed. Fill in its data.")


def _pieces(*parameters: Any) -> list[tuple[Any, Any, Any]]:
    """Each piece's rate, start and width."""
    count = (len(parameters) + 1) // 2
    edges = [0.0, *parameters[count:], np.inf]
    return [(parameters[k], edges[k], edges[k + 1] - edges[k]) for k in range(count)]


def _moments(*parameters: Array) -> tuple[Array, Array]:
    """∫S(t)dt and ∫2t·S(t)dt, piece by piece."""
    surviving, first, second = 1.0, 0.0, 0.0
    for rate, start, width in _pieces(*parameters):
        lived = np.where(rate > 0, gammainc(1, rate * width) / rate, width)
        later = np.where(rate > 0, gammainc(2, rate * width) / rate**2, width**2 / 2)
        first, second = first + surviving * lived, second + 2 * surviving * (start * lived + later)
        surviving = surviving * np.exp(-rate * width)
    return np.asarray(first), np.asarray(second - first**2)
