"""The connected parts of a graph's numerical nodes, and the ordinary graph that each becomes in one state."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from previse.errors import ModelError, TooLargeError, listing, located
from previse.inference.data.dataset import Dataset
from previse.inference.discrete.tables import States, Tables
from previse.language.distributions.discrete import Tabulated
from previse.language.expressions import Expression, names_in
from previse.language.graph import Graph, Node
from previse.language.statements import Statement
from previse.language.structure import reach

MOST_STATES = 4096


@dataclass(frozen=True)
class Block:
    """Its nodes include the constants that they use. The partition holds the discrete nodes that they name."""

    nodes: list[Node]
    partition: list[States]

    def graph_in(self, state: tuple[int, ...], tables: Tables) -> Graph:
        chooser, nodes = _Chooser(tables, {each.name: k for each, k in zip(self.partition, state, strict=True)}), []
        for node in self.nodes:
            with located(node.place):
                nodes.append(replace(node, definition=chooser.within(node.definition)))
        return Graph(nodes)

    def describe(self, state: tuple[int, ...]) -> str:
        return ", ".join(f"{each.name} = {each.states[k]!r}" for each, k in zip(self.partition, state, strict=True))


def numerical_nodes(graph: Graph) -> list[str]:
    """All but the discrete nodes, and the constants: those are derived from no node at all."""
    return [
        name
        for name, node in graph.nodes.items()
        if not isinstance(node.definition, Tabulated) and (not node.is_derived or graph.nodes_behind(node.definition))
    ]


def blocks_of(graph: Graph, tables: Tables) -> list[Block]:
    numerical = numerical_nodes(graph)
    links = {name: [*graph.nodes[name].parents, *graph.children[name]] for name in numerical}
    upward = {name: [] if name in tables.nodes else node.parents for name, node in graph.nodes.items()}
    order, others = {name: k for k, name in enumerate(graph.nodes)}, graph.nodes.keys() - links.keys()
    blocks, placed = [], set[str]()
    for name in numerical:
        if name not in placed:
            placed |= (members := reach({name}, links, others))
            used = sorted(reach(members, upward, set()), key=order.__getitem__)
            partition = [tables.nodes[each] for each in used if each in tables.nodes]
            if (count := math.prod(len(each.states) for each in partition)) > MOST_STATES:
                raise TooLargeError(
                    f"{name} and the nodes joined to it depend on {count:,} joint states of "
                    f"{listing([each.name for each in partition])}; the limit is {MOST_STATES:,}. "
                    "Sum them up in one discrete node."
                )
            blocks.append(Block([graph.nodes[each] for each in used if each not in tables.nodes], partition))
    return blocks


def own_data(batch: Dataset, part: Graph, whole: Graph) -> Dataset:
    """The batch without what belongs to the rest of the model."""
    # Unknown columns stay if nothing at all is observed, so that the part can say what they might have meant.
    others = (batch.names if batch.names & whole.observations else whole.names) - part.names
    tables = [
        replace(table, cells={name: each for name, each in table.cells.items() if name not in others})
        for table in batch.tables
        if table.cells.keys() & part.names or table.name in part.table_names
    ]
    constants = {name: each for name, each in batch.constants.items() if name in part.names}
    revisions = tuple(given for given in batch.revisions if part.nodes.keys() & set(given.names))
    return replace(batch, tables=tuple(tables), constants=constants, revisions=revisions)


class _Chooser:
    """Puts each discrete node's state in its place, and each Switch's value in its."""

    def __init__(self, tables: Tables, chosen: dict[str, int]) -> None:
        self._tables, self._chosen = tables, chosen

    def within(self, value: Any) -> Any:
        if isinstance(value, Expression):
            return self._expression(value)
        if next(names_in(value), None) is None:
            return value
        if isinstance(value, Statement):
            if any(
                each.name in self._chosen
                for each in names_in([getattr(value, key, None) for key in ("over", "observed")])
            ):
                raise ModelError("over= and observed= must be the same in every state. Switch only its parameters.")
            return replace(value, **self.within(value.stated))
        if isinstance(value, dict):
            return {self.within(key): self.within(each) for key, each in value.items()}
        return type(value)(map(self.within, value))

    def _is_discrete(self, value: Any) -> bool:
        return isinstance(value, Expression) and value.kind == "node" and value.name in self._chosen

    def _expression(self, value: Expression) -> Any:
        if self._is_discrete(value):
            return self._tables.nodes[value.name].states[self._chosen[value.name]]
        if value.kind == "call" and value.name == "Switch":
            return self.within(self._switch(*value.arguments))
        if value.kind == "call" and value.name in ("equal", "not_equal"):
            for node, state in (value.arguments, value.arguments[::-1]):
                if self._is_discrete(node) and isinstance(state, str | int | float):
                    same = self._tables.nodes[node.name].find(state, ModelError) == self._chosen[node.name]
                    return float(same == (value.name == "equal"))
        return replace(value, arguments=self.within(value.arguments), options=self.within(dict(value.options)))

    def _switch(self, on: Any, values: dict[Any, Any]) -> Any:
        several = isinstance(on, list | tuple)
        nodes = [self._tables.node(each.name) for each in (on if several else [on])]
        by_state = {}
        for key, value in values.items():
            states = key if several else (key,)
            if not isinstance(states, tuple) or len(states) != len(nodes):
                raise ModelError(
                    f"each key of its Switch needs a state for each of {listing([n.name for n in nodes])}, "
                    f"unlike {key!r}."
                )
            by_state[tuple(node.find(each, ModelError) for node, each in zip(nodes, states, strict=True))] = value
        for state in product(*(range(len(node.states)) for node in nodes)):
            if state not in by_state:
                raise ModelError(f"its Switch has nothing for {Block([], nodes).describe(state)}. Cover every state.")
        return by_state[tuple(self._chosen[node.name] for node in nodes)]
