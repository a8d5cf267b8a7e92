"""A continuous distribution between `lower` and `upper`, scaled to sum to one there."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.engines.terms.operations import Operation
from previse.engines.terms.term import Term
from previse.language.distributions.base import Continuous, Outcome
from previse.language.distributions.continuous import beyond_ends


def as_outcome(stated: Outcome) -> Outcome:
    """What answers for a node's distribution, given all its parameters by name."""
    return Cut(stated) if isinstance(stated, Continuous) and stated.is_cut else stated


class Cut(Outcome):
    whole: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "domains", self.whole.domains)
        object.__setattr__(self, "support", self.whole.support)

    @property
    def parameters(self) -> dict[str, Any]:
        return self.whole.parameters

    def ends(self, lower: Any = -np.inf, upper: Any = np.inf, **parameters: Any) -> tuple[Any, Any]:
        low, high = self.whole.ends(**parameters)
        return _tighter("maximum", lower, low), _tighter("minimum", upper, high)

    def log_density(self, y: Array, lower: Any = -np.inf, upper: Any = np.inf, **parameters: Any) -> Any:
        family, arguments = self.whole.family(**parameters)
        log_mass = apply(Operation("custom", partial(_log_mass, family)), lower, upper, *arguments)
        return self.whole.log_density(y, **parameters) - log_mass

    def scipy(self, lower: Any = -np.inf, upper: Any = np.inf, **parameters: Any) -> tuple[Any, tuple[Any, ...]]:
        family, arguments = self.whole.family(**parameters)
        return _Between(family), (lower, upper, *arguments)

    def conflicts(self, y: Array, **known: Array) -> Iterator[tuple[Array, str]]:
        return beyond_ends(y, known)


def _tighter(which: str, stated: Any, natural: Any) -> Any:
    return stated if isinstance(stated, Term) and np.isinf(natural) else apply(which, stated, natural)


def _log_mass(family: Any, lower: Array, upper: Array, *arguments: Array) -> Array:
    """From whichever tail keeps its digits."""
    below, above = (
        big + apply("log1mexp", small - big)
        for big, small in (
            (family.logcdf(upper, *arguments), family.logcdf(lower, *arguments)),
            (family.logsf(lower, *arguments), family.logsf(upper, *arguments)),
        )
    )
    return np.where(family.cdf(lower, *arguments) < 0.5, below, above)


class _Between:
    """As much of a SciPy family as draws and quantiles need. Its first two parameters are the ends."""

    name = "cut"

    def __init__(self, whole: Any) -> None:
        self._whole = whole

    def _point(self, below: Array, above: Array, lower: Array, upper: Array, *arguments: Array) -> Array:
        whole, mass = self._whole, np.exp(_log_mass(self._whole, lower, upper, *arguments))
        left, right = whole.cdf(lower, *arguments) + below * mass, whole.sf(upper, *arguments) + above * mass
        return np.where(left < right, whole.ppf(left, *arguments), whole.isf(right, *arguments))

    def ppf(self, chance: Array, *arguments: Array) -> Array:
        return self._point(chance, 1 - chance, *arguments)

    def isf(self, chance: Array, *arguments: Array) -> Array:
        return self._point(1 - chance, chance, *arguments)

    def logcdf(self, x: Array, lower: Array, upper: Array, *arguments: Array) -> Array:
        part, whole = (_log_mass(self._whole, lower, end, *arguments) for end in (np.clip(x, lower, upper), upper))
        return part - whole

    def logsf(self, x: Array, lower: Array, upper: Array, *arguments: Array) -> Array:
        part, whole = (_log_mass(self._whole, end, upper, *arguments) for end in (np.clip(x, lower, upper), lower))
        return part - whole

    def sf(self, x: Array, *arguments: Array) -> Array:
        return np.exp(self.logsf(x, *arguments))

    def support(self, lower: Array, upper: Array, *arguments: Array) -> tuple[Array, Array]:
        low, high = self._whole.support(*arguments)
        return np.maximum(lower, low), np.minimum(upper, high)

    def rvs(self, *arguments: Array, size: int, random_state: np.random.Generator) -> Array:
        return self.ppf(random_state.random(size), *arguments)
