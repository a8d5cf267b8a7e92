"""Nodes with a few named states."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from previse.errors import ModelError
from previse.language.distributions.base import Distribution
from previse.language.expressions import Expression

MOST_STATES = 2000


class Tabulated(Distribution):
    """A node of the discrete network."""

    def _listed(self, name: str) -> list[Any]:
        """An argument as a list, which it then stays."""
        value = getattr(self, name)
        items = (
            value.tolist()
            if isinstance(value, np.ndarray)
            else list(value)
            if isinstance(value, list | tuple)
            else [value]
        )
        object.__setattr__(self, name, items)
        return items

    def _require_states(self) -> None:
        if type(count := getattr(self, "states", None)) is int:
            if not 0 < count <= MOST_STATES:
                raise ModelError(f"a count of states is from 1 to {MOST_STATES:,}, not {count:,}. Correct it.")
            object.__setattr__(self, "states", list(range(count)))
        states = self._listed("states")
        if not states or not all(isinstance(each, str | int | float) for each in states):
            raise ModelError('states is a count, or a list of names or numbers such as ["no", "yes"].')
        if len(set(map(str, states))) < len(states):
            raise ModelError(f"the states {states} repeat. Give each once.")

    def _require_given(self) -> None:
        for each in (nodes := self._listed("given")):
            if not (isinstance(each, str) or (isinstance(each, Expression) and each.kind == "node")):
                raise ModelError(f"{each!r} is not a node of this model. List discrete nodes as parents.")
        object.__setattr__(self, "given", [Expression("node", e) if isinstance(e, str) else e for e in nodes])


class Discrete(Tabulated):
    """`probs` is nested by parent, in the order of `given`: as lists in state order, or as dicts by state."""

    states: Any
    probs: Any
    given: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_states()
        if self.given is not None:
            self._require_given()


class NoisyOr(Tabulated):
    """On if any cause that is on brings it about, each with its own chance, or else with the chance `leak`.

    `causes` is a dict from `node == state` to that chance. A node alone stands for its state "yes", "true" or 1.
    """

    causes: Any
    leak: Any = 0.0
    _: KW_ONLY
    states: Any = ("no", "yes")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_states()
        if len(self.states) != 2 or not isinstance(self.causes, dict) or not self.causes:
            raise ModelError("NoisyOr takes a dict from causes to chances, and two states: off, then on.")
        causes = {Expression("node", key) if isinstance(key, str) else key: each for key, each in self.causes.items()}
        object.__setattr__(self, "causes", causes)


class Factor(Tabulated):
    """Weights on the joint states of some nodes, nested as a table is. They make the graph a Markov network."""

    given: Any
    weights: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.over is not None:
            raise ModelError("Factor takes no over=. Give each element a factor of its own.")
        self._require_given()
