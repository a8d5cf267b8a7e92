"""Beliefs as a mixture of solutions."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from previse.analysis.prediction import chance_between
from previse.engines.arrays import Array
from previse.engines.terms.algebra import concatenate
from previse.errors import ModelError, TooLargeError
from previse.inference.binding.values import size_of
from previse.inference.building.program import Prediction, Variable
from previse.inference.conditional.by_state import ByState
from previse.inference.discrete.propagated import Entered
from previse.inference.solution import MOST_COVARIED, Solution, pick
from previse.results.estimates import Estimates
from previse.results.plan import Plan


class Mixture(Solution):
    """Answers by name, as one solution does."""

    def __init__(self, parts: list[Solution], weights: Array) -> None:
        self.parts, self.weights, self._estimates = parts, weights, {}
        variables = {name: replace(each, stated=None) for name, each in parts[0].program.variables.items()}
        self.program = replace(parts[0].program, variables=variables)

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
            chance_between(each, each.program.variables[variable.node.name], elements, low, high) for each in self.parts
        ]
        return self.weights @ np.array([each[0] for each in found]), np.logical_or.reduce([each[1] for each in found])

    def quantiles(self, name: str, elements: Array, chances: Array) -> Array:
        """By bisection, between the least and greatest of the states' own."""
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
    return (solution.parts, solution.weights) if isinstance(solution, Mixture) else ([solution], np.ones(1))


class StateMixture(Mixture):
    """Over the states of a partition. `entered` holds all the evidence, this block's included."""

    def __init__(self, solved: ByState, entered: Entered) -> None:
        self.variables = [each.variable for each in solved.block.partition]
        chances = entered.joint(self.variables) if self.variables else np.ones(())
        self.states = [state for state in solved.solutions if chances[state] > 0]
        self.cases = [solved.cases[state] for state in self.states]
        super().__init__(
            [solved.solutions[state] for state in self.states], np.array([chances[s] for s in self.states])
        )


class ProductMixture(StateMixture):
    """After a single pass, which revises the moments over all the states and leaves none within each."""

    def __init__(self, solved: ByState, entered: Entered) -> None:
        super().__init__(solved, entered)
        assert solved.products is not None
        self._products = solved.products

    def _moments(self, picks: list[tuple[str, Array]]) -> tuple[Array, Array]:
        size = sum(len(elements) for _, elements in picks)
        if size > MOST_COVARIED:
            raise TooLargeError(
                f"a single pass over states reports {MOST_COVARIED:,} elements of a node, not {size:,}."
            )
        found = [
            [pick(each.program.variables[name].content, at) for name, at in picks] for each in self._products.priors
        ]
        if len(picks) > 1 and any(isinstance(each, Prediction) for each in found[0]):
            raise only_moments()
        return self._products.moments([each[0] if len(each) == 1 else concatenate(each) for each in found], size)

    def estimates(self, name: str) -> Estimates:
        if name not in self._estimates:
            size = size_of(self.program.variables[name].axes)
            mean, covariance = self._moments([(name, np.arange(size))])
            self._estimates[name] = Estimates(mean, np.diag(covariance).copy(), np.zeros(size, bool)).frozen()
        return self._estimates[name]

    def covariance(self, picks: list[tuple[str, Array]]) -> Array:
        return self._moments(picks)[1]

    def gaps(self, picks: list[tuple[str, Array]]) -> Array:
        raise only_moments()

    def chance_between(self, variable: Variable, elements: Array, low: Array, high: Array) -> tuple[Array, Array]:
        raise only_moments()

    def quantiles(self, name: str, elements: Array, chances: Array) -> Array:
        raise only_moments()


def only_moments() -> ModelError:
    return ModelError("a single pass over states gives only each part's means and covariances. Use the default method.")
