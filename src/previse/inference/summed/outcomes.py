"""The outcomes of a node that depends on summed nodes: within one state, and mixed over them all."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply, fold
from previse.language.distributions.base import Outcome


def draw_where_defined(outcome: Outcome, parameters: dict[str, Array], rng: np.random.Generator) -> Array:
    usable = ~np.logical_or.reduce([np.isnan(each) for each in parameters.values()])
    drawn = np.full(len(usable), np.nan)
    if usable.any():
        drawn[usable] = outcome.draw(rng, **{name: each[usable] for name, each in parameters.items()})
    return drawn


class Certain(Outcome):
    """A derived quantity within one state."""

    def moments(self, value: Any) -> tuple[Any, Any]:
        return value, 0.0

    def chance_above(self, threshold: Array, **parameters: Any) -> Any:
        return apply("greater", parameters["value"], threshold)

    def draw(self, rng: np.random.Generator, **parameters: Array) -> Array:
        return parameters["value"]


class Mixed(Outcome):
    """A mixture. Its parameters are "0:" for the first weight, "0:rate" for the first rate, and so on."""

    within: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "support", self.within.support)

    def _parts(self, parameters: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
        parts: dict[str, dict[str, Any]] = {}
        for key, each in parameters.items():
            number, _, name = key.partition(":")
            parts.setdefault(number, {})[name] = each
        return [(each.pop(""), each) for each in parts.values()]

    def moments(self, **parameters: Any) -> tuple[Any, Any] | None:
        parts = [(weight, self.within.moments(**own)) for weight, own in self._parts(parameters)]
        if parts[0][1] is None:
            return None
        mean = fold("add", [weight * own[0] for weight, own in parts])
        return mean, fold("add", [weight * (own[1] + apply("square", own[0] - mean)) for weight, own in parts])

    def chance_above(self, threshold: Array, **parameters: Any) -> Any:
        parts = self._parts(parameters)
        return fold("add", [weight * self.within.chance_above(threshold, **own) for weight, own in parts])

    def draw(self, rng: np.random.Generator, **parameters: Array) -> Array:
        parts = self._parts(parameters)
        left = rng.random(len(parts[0][0]))
        drawn = np.full(len(left), np.nan)
        for weight, own in parts:
            chosen, left = (left >= 0) & (left < weight), left - weight
            drawn[chosen] = draw_where_defined(self.within, {name: each[chosen] for name, each in own.items()}, rng)
        return drawn
