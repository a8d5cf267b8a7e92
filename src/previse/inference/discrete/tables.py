"""A graph's discrete nodes as the engine's network. It needs no data, so each graph builds it once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from previse.engines.arrays import Array
from previse.engines.discrete.network import Network
from previse.errors import (
    DataError,
    IncoherentError,
    ModelError,
    PreviseError,
    TooLargeError,
    collecting,
    listing,
    raise_all,
    suggestion,
)
from previse.inference.binding.evaluation import Evaluator
from previse.inference.data.dataset import Dataset, Reader
from previse.inference.data.labels import text_of
from previse.language.distributions import Discrete, Factor, NoisyOr
from previse.language.expressions import Expression
from previse.language.graph import UNREADABLE, Graph, Node

#: A row may miss one by this much for each state, as figures rounded to two places do, and by twice this at most.
_ROUNDING = 0.005
_MOST_CAUSES = 22


@dataclass(frozen=True)
class States:
    """A node's variable in the network, and its states, which match by their text."""

    name: str
    variable: int
    states: list[Any]

    @cached_property
    def places(self) -> dict[str, int]:
        return {text_of(each): place for place, each in enumerate(self.states)}

    def find(self, state: Any, kind: type[PreviseError] = DataError) -> int:
        text = text_of(state)
        close = [
            place
            for each, place in self.places.items()
            if isinstance(state, bool) and each.casefold() == text.casefold()
        ]
        if text not in self.places and not close:
            raise kind(f"{self.name} has no state {state!r}. {suggestion(text, self.places)}")
        return self.places[text] if text in self.places else close[0]


def describe_state(nodes: Sequence[States], state: Sequence[Any]) -> str:
    return ", ".join(f"{each.name} = {each.states[k]!r}" for each, k in zip(nodes, state, strict=True))


@dataclass
class Tables:
    nodes: dict[str, States] = field(default_factory=dict)
    sizes: list[int] = field(default_factory=list)
    scopes: list[list[int]] = field(default_factory=list)
    tables: list[Array] = field(default_factory=list)
    #: By variable: the table that ends in it.
    own_table: list[int] = field(default_factory=list)
    is_normalised: bool = True
    rounded: list[str] = field(default_factory=list)

    @cached_property
    def network(self) -> Network:
        return Network.of(self.sizes, self.scopes, self.tables)

    def add_variable(self, parents: list[int], table: Array) -> int:
        self.own_table.append(len(self.tables))
        self.scopes.append([*parents, len(self.sizes)])
        self.sizes.append(table.shape[-1])
        self.tables.append(table)
        return len(self.sizes) - 1

    def node(self, name: str, kind: type[PreviseError] = ModelError) -> States:
        if name not in self.nodes:
            raise kind(f"{name!r} is not a discrete node. {suggestion(str(name), self.nodes)}")
        return self.nodes[name]


_BUILT: WeakKeyDictionary[Graph, Tables] = WeakKeyDictionary()


def tables_of(graph: Graph) -> Tables:
    if graph not in _BUILT:
        _BUILT[graph] = build_tables(graph)
    return _BUILT[graph]


def build_tables(graph: Graph, whole_gates: bool = False) -> Tables:
    """A noisy-or is a chain of hidden gates, unless `whole_gates`: the most probable states cannot sum over those."""
    builder = _Builder(graph, whole_gates)
    errors: list[PreviseError] = []
    for node in graph.parents_first:
        if node.name in graph.network:
            with collecting(errors, node.place):
                builder.add(node)
        elif node.definition is UNREADABLE:
            raise ModelError("the tables cannot be checked until every line can be read.")
    raise_all(errors)
    builder.built.nodes = {name: builder.built.nodes[name] for name in graph.nodes if name in builder.built.nodes}
    return builder.built


class _Builder:
    def __init__(self, graph: Graph, whole_gates: bool) -> None:
        self.built, self._whole_gates = Tables(), whole_gates
        self._evaluator = Evaluator(graph, Reader(Dataset()))

    def add(self, node: Node) -> None:
        stated, built = node.definition, self.built
        if isinstance(stated, Factor):
            parents = self._parents(stated.given)
            table = self._nested(stated.weights, parents)
            if not ((table >= 0) & (table < np.inf)).all():
                raise IncoherentError("a weight is negative, infinite or missing. Correct it.")
            built.scopes.append([each.variable for each in parents])
            built.tables.append(table)
            built.is_normalised = False
            return
        # Known even if its table is at fault, so that its children can be checked.
        own = built.nodes[node.name] = States(node.name, len(built.sizes), stated.states)
        if isinstance(stated, NoisyOr):
            built.nodes[node.name] = States(node.name, self._gates(stated), stated.states)
        elif isinstance(stated, Discrete):
            parents = self._parents(stated.given or [])
            table, rounded = normalised(self._nested(stated.probs, [*parents, own]), parents)
            built.rounded += [node.name] * rounded
            built.add_variable([each.variable for each in parents], table)

    def _parents(self, given: list[Expression]) -> list[States]:
        if len({each.name for each in given}) < len(given):
            raise ModelError("a parent is listed twice. Give each once.")
        return [self.built.node(each.name) for each in given]

    def _number(self, value: Any) -> float:
        if isinstance(value, int | float):
            return float(value)
        if self._evaluator.graph.nodes_behind(value):
            raise ModelError(f"{value!r} is not a number. To make a table depend on a node, list the node in given=.")
        found = self._evaluator.number(value)
        if found.axes:
            raise ModelError("the table is nested more deeply than it has parents. List them in given=.")
        return float(found.flat[0])

    def _nested(self, value: Any, levels: list[States]) -> Array:
        shape, value = tuple(len(each.states) for each in levels), self._evaluator.resolve(value)
        if not levels:
            return np.array(self._number(value))
        if isinstance(value, np.ndarray) and value.shape == shape:
            return value.astype(float, copy=False)
        return np.array([self._nested(each, levels[1:]) for each in by_state(value, levels[0])])

    def _gates(self, stated: NoisyOr) -> int:
        """Each gate is on if the one before it is, or if its own cause brings it about."""
        chances = [self._number(each) for each in (stated.leak, *stated.causes.values())]
        if not all(0 <= each <= 1 for each in chances):
            raise IncoherentError("its chances and its leak must lie between 0 and 1. Correct them.")
        causes = [cause_of(key, self.built) for key in stated.causes]
        self._parents([Expression("node", cause.name) for cause, _ in causes])
        if self._whole_gates and len(causes) > _MOST_CAUSES:
            raise TooLargeError(
                f"the most probable explanation takes noisy-ors of up to {_MOST_CAUSES} causes. Ask for marginals."
            )
        off, parents = np.array(1 - chances[0]), list[int]()
        for (cause, on), chance in zip(causes, chances[1:], strict=True):
            if parents and not self._whole_gates:
                off, parents = np.array([1.0, 0.0]), [self.built.add_variable(parents, np.stack([off, 1 - off], -1))]
            off = np.multiply.outer(off, 1 - chance * (np.arange(len(cause.states)) == on))
            parents.append(cause.variable)
        return self.built.add_variable(parents, np.stack([off, 1 - off], -1))


def by_state(value: Any, first: States) -> list[Any]:
    """One level of a table, in state order."""
    if isinstance(value, dict):
        by_place = {first.find(key, ModelError): each for key, each in value.items()}
        absent = [repr(state) for place, state in enumerate(first.states) if place not in by_place]
        if absent:
            raise ModelError(f"the table has nothing for {first.name} = {listing(absent)}. Cover every state.")
        value = [by_place[place] for place in range(len(first.states))]
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != len(first.states):
        raise ModelError(
            f"the table needs {len(first.states)} entries where it goes by {first.name}. "
            "Nest it by each parent in turn, and then by state."
        )
    return [each.tolist() if isinstance(each, np.generic) else each for each in value]


def normalised(table: Array, parents: list[States]) -> tuple[Array, bool]:
    """The table with each row summing to one, and whether any had missed that by rounding."""
    sums = table.sum(axis=-1, keepdims=True)
    miss = abs(sums - 1)
    faulty = ~(miss[..., 0] <= _ROUNDING * min(table.shape[-1], 4) + 1e-9) | (table < 0).any(axis=-1)
    if faulty.any():
        row = np.unravel_index(np.argmax(faulty), faulty.shape)
        where = describe_state(parents, row)
        raise IncoherentError(
            f"its chances{f' given {where}' if where else ''} are {listing([f'{x:g}' for x in table[row]])}. "
            "They must be 0 or more, and sum to 1."
        )
    return table / sums, bool(miss.max() > 1e-9)


def cause_of(key: Any, tables: Tables) -> tuple[States, int]:
    if isinstance(key, Expression) and key.name == "equal" and isinstance(key.arguments[0], Expression):
        cause = tables.node(key.arguments[0].name)
        return cause, cause.find(key.arguments[1], ModelError)
    cause = tables.node(key.name if isinstance(key, Expression) and key.kind == "node" else repr(key))
    on = [place for text, place in cause.places.items() if text.casefold() in ("yes", "true", "1")]
    if len(on) != 1 or len(cause.states) != 2:
        raise ModelError(
            f"say which state of {cause.name} is the cause, as in {{{cause.name} == {cause.states[-1]!r}: 0.9}}."
        )
    return cause, on[0]
