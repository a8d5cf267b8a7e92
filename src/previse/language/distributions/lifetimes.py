"""Lifetimes, written through their hazards so that censoring is safe far into the tail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.errors import ModelError
from previse.language.distributions.base import FLAG, NOT_NEGATIVE, POSITIVE, Outcome

_RECORDS = {"event": FLAG, "censored": FLAG}


class Lifetime(Outcome):
    """A time to failure. `censored` is true, or `event` false, where the unit was still surviving then."""

    _: KW_ONLY
    event: Any = None
    censored: Any = None

    support, recording = NOT_NEGATIVE, tuple(_RECORDS)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_one("event", "censored", optional=True)

    def log_hazard(self, time: Array, *arguments: Any, **parameters: Any) -> Any:
        raise NotImplementedError

    def cumulative_hazard(self, time: Array, *arguments: Any, **parameters: Any) -> Any:
        raise NotImplementedError

    def log_density(self, y: Array, event: Any = None, censored: Any = 0.0, **parameters: Any) -> Any:
        failed = 1 - censored if event is None else event
        return apply("times", failed, self.log_hazard(y, **parameters)) - self.cumulative_hazard(y, **parameters)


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
        failed = known.get("event", 1 - known.get("censored", np.zeros(len(y)))) == 1
        yield (y == 0) & failed & (known.get("shape", 0.0) != 1), "a Weibull lifetime cannot end at exactly 0"
