"""A vector of marginal distributions: x = link⁻¹(g), where g is an increasing function of a score z."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.engines.terms.operations import Operation
from previse.engines.terms.term import Curve, Quantity, Term, is_call
from previse.engines.terms.traversal import Recurse, rewriter

_LINKS = {"exp": "log", "expit": "logit"}


class Marginal(ABC):
    """Methods take the elements' numbers and a row of values for each. An element with sd 0 is fixed."""

    name: ClassVar[str]
    #: The operation that takes g to x, if they differ, and the open range of x.
    inverse_link: ClassVar[str | None] = None
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __init__(self, mean: Array, sd: Array) -> None:
        self.mean, self.sd = mean, sd
        self.fixed = sd == 0
        self._any_fixed = bool(self.fixed.any())

    @classmethod
    def largest_sd(cls, mean: Array) -> Array:
        """The sd of an element with this mean must lie below this."""
        return np.full(len(mean), np.inf)

    @property
    @abstractmethod
    def shape(self) -> tuple[Array, ...]:
        """What sets each element's distribution, apart from location and scale."""

    @abstractmethod
    def _quantile(self, elements: Array, z: Array) -> Array: ...

    @abstractmethod
    def link_score(self, elements: Array, g: Array) -> Array: ...

    @abstractmethod
    def link_log_density(self, elements: Array, g: Any) -> Any:
        """The log density of g, for a vector or a term with one value an element."""

    def conjugate(self, elements: Array, kind: str, count: Array, exposure: Array) -> tuple[Array, Array, Array] | None:
        """The log mean of exp(count·g − exposure·kind(g)) and the tilted mean and variance, if closed forms."""
        return None

    def with_moments(self, mean: Array, sd: Array) -> Marginal:
        return type(self)(mean, sd)

    @classmethod
    def link(cls, x: Any) -> Any:
        return apply(_LINKS[cls.inverse_link], x) if cls.inverse_link else x

    def link_value(self, elements: Array, z: Array) -> Array:
        g = self._quantile(elements, z)
        return np.where(self.fixed[elements, None], self.link(self.mean[elements, None]), g) if self._any_fixed else g

    def value(self, elements: Array, z: Array) -> Array:
        g = self.link_value(elements, z)
        x = apply(self.inverse_link, g) if self.inverse_link else g
        return np.where(self.fixed[elements, None], self.mean[elements, None], x) if self._any_fixed else x

    def log_density(self, elements: Array, x: Array) -> Array:
        slope = x if self.inverse_link == "exp" else x * (1 - x) if self.inverse_link else 1.0
        return self.link_log_density(elements, self.link(x)) - np.log(slope)

    def term(self, score: Term, elements: Array) -> Curve:
        """The quantities, as a term in their scores."""
        return Curve(self._operations[0], (elements, score))

    @cached_property
    def _operations(self) -> tuple[Operation, Operation]:
        return (
            Operation("marginal", lambda at, z: self.value(at[:, 0], z), 2, self.bounds[0] >= 0, owner=self),
            Operation("link", lambda at, z: self.link_value(at[:, 0], z), 2, owner=self),
        )


def link_opener() -> Recurse:
    """A function that writes each marginal as link⁻¹(g), so that logarithms cancel against it."""

    def replace(term: Any, again: Recurse) -> Quantity | None:
        if not is_call(term, "marginal"):
            return None
        marginal: Marginal = term.operation.owner
        g = Curve(marginal._operations[1], (term.arguments[0], again(term.arguments[1])))
        return apply(marginal.inverse_link, g) if marginal.inverse_link else g

    return rewriter(replace)


def straightener() -> Recurse:
    """A function that writes each marginal as mean + sd·z, the scale on which a single pass works."""

    def replace(term: Any, again: Recurse) -> Quantity | None:
        if not is_call(term, "marginal"):
            return None
        marginal, (elements, score) = term.operation.owner, term.arguments
        return marginal.mean[elements] + marginal.sd[elements] * again(score)

    return rewriter(replace)
