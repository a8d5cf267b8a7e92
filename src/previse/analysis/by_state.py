"""Beliefs about a block, over the states of its partition."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import concatenate
from previse.errors import ModelError, TooLargeError
from previse.inference.binding.values import size_of
from previse.inference.building.program import Prediction, Variable
from previse.inference.conditional.by_state import ByState
from previse.inference.discrete.propagated import Entered
from previse.inference.mixture import Mixture
from previse.inference.solution import MOST_COVARIED, pick
from previse.results.estimates import Estimates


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
