"""Beliefs as a mixture of solutions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.marginals.mixing import interpolated_scores, mixed_quantiles, scores_around
from previse.engines.threads import chunks
from previse.inference.binding.values import size_of
from previse.inference.building.program import Prediction, Variable
from previse.inference.solution import Solution, drawn_quantiles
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

    @property
    def log_evidence_se(self) -> float:
        return float(np.linalg.norm(self.weights * [each.log_evidence_se for each in self.parts]))

    def _by_part(self, name: str, elements: Array | slice | None = None) -> list[Estimates]:
        """Each part's estimates, having refused if any of these elements has no answer there."""
        return [
            each.estimates(name) if elements is None else each.require_answer(name, elements) for each in self.parts
        ]

    def _is_normal_in_each(self, name: str) -> bool:
        return all(each.is_normal(name) for each in self.parts)

    def estimates(self, name: str) -> Estimates:
        if name not in self._estimates:
            self._estimates[name] = self._mix(self._by_part(name)).frozen()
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
        self._by_part(name, elements)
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
        found = self._by_part(name, elements)
        means = np.array([each.mean[elements, None] for each in found])
        sds = np.sqrt([each.variance[elements, None] for each in found])

        def score_at(value: Array) -> Array:
            return np.where(sds > 0, (value - means) / sds, np.where(value >= means, np.inf, -np.inf))

        return mixed_quantiles(score_at, self.weights, chances, means + sds * special.ndtri(chances))

    def _of_tables(self, name: str, elements: Array, chances: Array) -> Array:
        scores = scores_around(chances)
        wanted = np.concatenate([chances, special.ndtr(scores)])
        own, table = np.split(np.array([e.quantiles(name, elements, wanted) for e in self.parts]), [len(chances)], 2)
        return mixed_quantiles(interpolated_scores(scores, table), self.weights, chances, own)

    def _of_draws(self, name: str, elements: Array, chances: Array) -> Array:
        self.require_answer(name, elements)
        seen = self.program.variables[name].observed

        def draw(count: int, rng: np.random.Generator) -> Array:
            """Each part has its share of the draws, so that their weights add no error."""
            place = np.searchsorted(self.weights.cumsum(), (np.arange(count) + 0.5) / count * self.weights.sum())
            draws = self.draw_within(place, [name], rng)[0][elements]
            return draws if seen is None else np.where(np.isnan(seen[elements, None]), draws, seen[elements, None])

        return drawn_quantiles(draw, size_of(self.program.variables[name].axes), chances)

    def is_normal(self, name: str) -> bool:
        return False

    def quantiles(self, name: str, elements: Array, chances: Array) -> Array:
        if self._is_normal_in_each(name):
            return self._of_normals(name, elements, chances)
        if isinstance(self.program.variables[name].content, Prediction):
            return self._of_draws(name, elements, chances)
        pieces = chunks(len(elements), 200_000 // len(self.parts))
        return np.vstack([self._of_tables(name, elements[at], chances) for at in pieces or [slice(0)]])


def parts_of(solution: Solution) -> tuple[list[Solution], Array]:
    """The plain solutions within one, and their weights."""
    if not isinstance(solution, Mixture):
        return [solution], np.ones(1)
    inner = [parts_of(each) for each in solution.parts]
    weights = [weight * own for weight, (_, own) in zip(solution.weights, inner, strict=True)]
    return [part for parts, _ in inner for part in parts], np.concatenate(weights)
