"""Beliefs as a mixture of solutions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.inference.binding.values import size_of
from previse.inference.building.program import Variable
from previse.inference.solution import Solution
from previse.results.estimates import Estimates
from previse.results.plan import Plan


class Mixture(Solution):
    """Answers by name, as one solution does."""

    def __init__(self, parts: list[Solution], weights: Array) -> None:
        self.parts, self.weights, self._estimates = parts, weights, {}
        variables = {name: replace(each, stated=None) for name, each in parts[0].program.variables.items()}
        self.program = replace(parts[0].program, variables=variables)

    def mapped(self, change: Callable[[Solution], Solution]) -> Solution:
        return Mixture([each.mapped(change) for each in self.parts], self.weights)

    @property
    def has_constraints(self) -> bool:
        return self.parts[0].has_constraints

    def draw_nodes(self, names: list[str], count: int, rng: np.random.Generator) -> list[Array]:
        return self.draw_within(rng.choice(len(self.parts), count, p=self.weights / self.weights.sum()), names, rng)

    def draw_within(self, place: Array, names: list[str], rng: np.random.Generator) -> list[Array]:
        """`place` says which part each draw is from."""
        drawn = [np.empty((size_of(self.program.variables[name].axes), len(place))) for name in names]
        for k in np.unique(place):
            for whole, own in zip(drawn, self.parts[k].draw_nodes(names, int(np.sum(place == k)), rng), strict=True):
                whole[:, place == k] = own
        return drawn

    @cached_property
    def plan(self) -> Plan:
        return self.parts[int(self.weights.argmax())].plan

    def estimates(self, name: str) -> Estimates:
        if name not in self._estimates:
            self._estimates[name] = self._mix([each.estimates(name) for each in self.parts]).frozen()
        return self._estimates[name]

    def _mix(self, found: list[Estimates]) -> Estimates:
        means, variances = np.array([each.mean for each in found]), np.array([each.variance for each in found])
        mean = means[0] + self.weights @ (means - means[0])
        gaps = means - mean
        variance = self.weights @ (variances + gaps**2)
        mixed = Estimates(mean, variance, np.logical_or.reduce([each.unidentified for each in found]))
        if all(each.errors is None for each in found):
            return mixed
        # To first order, in the errors of each state's mean, sd and weight.
        own = np.array([np.zeros((2, len(mean))) if each.errors is None else each.errors for each in found])
        weight = np.array([[each.log_evidence_se] for each in self.parts])
        of_mean = own[:, 0] ** 2 + (gaps * weight) ** 2
        of_variance = (
            4 * (variances * own[:, 1] ** 2 + (gaps * own[:, 0]) ** 2)
            + ((variances + gaps**2 - variance) * weight) ** 2
        )
        squares = [self.weights**2 @ of_mean, self.weights**2 @ of_variance / np.where(variance > 0, 4 * variance, 1)]
        return replace(mixed, errors=np.sqrt(squares))

    def require_answer(self, name: str, elements: Array | slice = slice(None)) -> Estimates:
        for each in self.parts:
            each.require_answer(name, elements)
        return self.estimates(name)

    def gaps(self, picks: list[tuple[str, Array]]) -> Array:
        """By state and element: the mean there, less the mean overall."""
        overall = np.concatenate([self.estimates(name).mean[at] for name, at in picks])
        return (
            np.array([np.concatenate([each.estimates(name).mean[at] for name, at in picks]) for each in self.parts])
            - overall
        )

    def covariance(self, picks: list[tuple[str, Array]]) -> Array:
        within = sum(weight * each.covariance(picks) for weight, each in zip(self.weights, self.parts, strict=True))
        gaps = self.gaps(picks)
        return within + gaps.T * self.weights @ gaps

    def chance_between(self, variable: Variable, elements: Array, low: Array, high: Array) -> tuple[Array, Array]:
        found = [
            each.chance_between(each.program.variables[variable.node.name], elements, low, high) for each in self.parts
        ]
        return self.weights @ np.array([each[0] for each in found]), np.logical_or.reduce([each[1] for each in found])

    def _of_normals(self, name: str, elements: Array, chances: Array) -> Array:
        found = [each.require_answer(name, elements) for each in self.parts]
        means, sds = (
            np.array([each[elements, None] for each in own])
            for own in ([f.mean for f in found], [f.variance**0.5 for f in found])
        )
        own = means + sds * special.ndtri(chances)
        low, high = own.min(axis=0), own.max(axis=0)
        for _ in range(40):
            middle = (low + high) / 2
            with np.errstate(all="ignore"):
                past = (
                    np.tensordot(
                        self.weights, np.where(sds > 0, special.ndtr((middle - means) / sds), middle >= means), 1
                    )
                    >= chances
                )
            low, high = np.where(past, low, middle), np.where(past, middle, high)
        return high

    def is_normal(self, name: str) -> bool:
        return False

    def quantiles(self, name: str, elements: Array, chances: Array) -> Array:
        """By bisection, between the least and greatest of the states' own."""
        if all(each.is_normal(name) for each in self.parts):
            return self._of_normals(name, elements, chances)
        own = np.array([each.quantiles(name, elements, chances).ravel() for each in self.parts])
        low, high, repeated = own.min(axis=0), own.max(axis=0), np.repeat(elements, len(chances))
        variable, tail, top = (
            self.program.variables[name],
            1 - np.tile(chances, len(elements)),
            np.full(own.shape[1], np.inf),
        )

        def is_past(value: Array) -> Array:
            return self.chance_between(variable, repeated, value, top)[0] <= tail

        high = np.where(is_past(low), low, high) if (low < high).any() else high
        for _ in range(50 * bool((low < high).any())):
            middle = (low + high) / 2
            past = is_past(middle)
            low, high = np.where(past, low, middle), np.where(past, middle, high)
        return high.reshape(len(elements), len(chances))


def parts_of(solution: Solution) -> tuple[list[Solution], Array]:
    """The plain solutions within one, and their weights."""
    if not isinstance(solution, Mixture):
        return [solution], np.ones(1)
    inner = [parts_of(each) for each in solution.parts]
    weights = [weight * own for weight, (_, own) in zip(solution.weights, inner, strict=True)]
    return [part for parts, _ in inner for part in parts], np.concatenate(weights)
