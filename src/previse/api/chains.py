"""What is believed about a chain, and what was believed at each time."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from previse.analysis.filtering import linear_stages
from previse.api.quantity import Quantity, StateQuantity
from previse.api.tracks import Chances, Track
from previse.errors import ModelError
from previse.inference.mixture import parts_of
from previse.inference.solution import Solution


def quantity_of(solution: Solution, name: str) -> Quantity:
    variable, chains = solution.program.variables[name], solution.program.evaluator.graph.chains
    if name.removesuffix(".slope") in chains:
        return (ChainQuantity if variable.states is None else MarkovQuantity)(solution, name)
    return (Quantity if variable.states is None else StateQuantity)(solution, name)


class ChainQuantity(Quantity):
    """Its own mean and sd are smoothed: given all the data."""

    @cached_property
    def _stages(self) -> dict[str, Track]:
        parts, weights = parts_of(self._solution)
        found, stages = [linear_stages(each.program, self.name) for each in parts], {}
        for stage in found[0]:
            means, variances = (np.array([each[stage][k].ravel() for each in found]) for k in (0, 1))
            mean = weights @ means
            variance = np.where(np.isnan(mean), np.inf, weights @ (variances + (means - mean) ** 2))
            stages[stage] = Track(self.labels, self._shaped(mean), self._shaped(variance))
        return stages

    @property
    def filtered(self) -> Track:
        """Given the data up to and including each time."""
        return self._stages["filtered"]

    @property
    def predicted(self) -> Track:
        """Given the data before each time."""
        return self._stages["predicted"]

    @property
    def slope(self) -> Quantity:
        """A trend's, per step."""
        if f"{self.name}.slope" not in self._solution.program.variables:
            raise AttributeError(f"{self.name} is not a Trend, so it has no slope.")
        return ChainQuantity(self._solution, f"{self.name}.slope", self._picked)


class MarkovQuantity(StateQuantity):
    def _groups(self) -> list[tuple[Any, int, float]]:
        parts, weights = parts_of(self._solution)
        groups = [each.program.variables[self.name].joint for each in parts]
        return [(g, g.group.tables.nodes[self.name].variable, w) for g, w in zip(groups, weights, strict=True)]  # type: ignore[union-attr]

    def _stage(self, stage: str) -> Chances:
        probs = sum(weight * group.of_chains((own,), stage) for group, own, weight in self._groups())
        return Chances(self.name, self.states, self._shaped(np.ravel(probs)), self.labels)

    @cached_property
    def probs(self) -> np.ndarray:
        group, own, _ = self._groups()[0]
        alone = len(parts_of(self._solution)[0]) == 1
        return self._shaped(group.marginal(own)) if alone else self.mean

    @cached_property
    def filtered(self) -> Chances:
        return self._stage("filtered")

    @cached_property
    def predicted(self) -> Chances:
        return self._stage("predicted")

    @cached_property
    def path(self) -> np.ndarray:
        """The most probable sequence of states, jointly with any other chains under the same data."""
        if self._picked is not None:
            raise ModelError("the path is of the whole chain. Ask for it first, and then pick from it.")
        group, own, _ = max(self._groups(), key=lambda each: each[2])
        states = np.array(self.states, int if all(type(each) is int for each in self.states) else object)
        return states[group.best_path(own)].reshape(self.shape[:-1])
