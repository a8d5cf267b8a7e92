"""The graph: named definitions, and who depends on whom."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from previse.errors import ModelError, suggestion
from previse.language.distributions.base import Distribution, Outcome
from previse.language.distributions.chains import Chain
from previse.language.distributions.discrete import Tabulated
from previse.language.expressions import Expression, expressions_in, names_in

#: Stands for the definition on a faulty line, so that the rest of a file can still be checked.
UNREADABLE = object()


@dataclass(frozen=True, eq=False)
class Node:
    """A distribution makes a node proper; any other definition makes a derived quantity."""

    name: str
    definition: Any
    line: int | None = None

    def __post_init__(self) -> None:
        if not self.name or self.name == "rows":
            raise ModelError(f"{self.name!r} cannot name a node. Choose another name.")

    @property
    def is_derived(self) -> bool:
        return not isinstance(self.definition, Distribution)

    @property
    def place(self) -> str:
        return self.name if self.line is None else f"{self.name} (line {self.line})"

    @cached_property
    def mentions(self) -> list[Expression]:
        return list(names_in(self.definition))

    @cached_property
    def parents(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.mentions if each.kind == "node"))


class Graph:
    """Nodes in the order written, known to have no cycle and no name undefined or defined twice."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes: dict[str, Node] = {}
        for node in nodes:
            require_new(node, self.nodes)
            self.nodes[node.name] = node
        self.children: dict[str, list[str]] = {name: [] for name in self.nodes}
        for node in self.nodes.values():
            require_parents(node, self.nodes)
            for parent in node.parents:
                self.children[parent].append(node.name)
        try:
            order = graphlib.TopologicalSorter({name: node.parents for name, node in self.nodes.items()})
            self.parents_first = [self.nodes[name] for name in order.static_order()]
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise ModelError(
                f"{self.nodes[cycle[0]].place}: these definitions form a cycle: {' -> '.join(cycle)}. "
                'Break it; to reach a column that shares a node\'s name, write col("name").'
            ) from None

    @cached_property
    def columns(self) -> list[Expression]:
        """Every mention of data."""
        return [each for node in self.nodes.values() for each in node.mentions if each.kind == "data"]

    @cached_property
    def _column_names(self) -> set[str]:
        return {each.name for each in self.columns}

    @cached_property
    def names(self) -> set[str]:
        """The names that data may go by: the columns mentioned, and the nodes."""
        return self._column_names | set(self.nodes)

    @cached_property
    def table_names(self) -> set[str]:
        return {each.options["table"] for each in self._expressions if "table" in each.options}

    @cached_property
    def _expressions(self) -> list[Expression]:
        found = [each for node in self.nodes.values() for each in expressions_in(node.definition)]
        for each in found:
            found += expressions_in((each.arguments, each.options))
        return found

    def is_derived(self, name: str) -> bool:
        return name in self.nodes and self.nodes[name].is_derived

    def observed_by(self, node: Node) -> set[str]:
        """The names in the data that would observe a node."""
        bound = None if node.is_derived else node.definition.observed
        if bound is None:
            return set() if node.name in self._column_names else {node.name}
        return {each.name for each in names_in(bound) if each.kind == "data"}

    @cached_property
    def observations(self) -> set[str]:
        return {name for node in self.nodes.values() for name in self.observed_by(node)}

    @cached_property
    def records(self) -> set[str]:
        """The columns that say how values were recorded, such as whether they are censored."""
        outcomes = [node.definition for node in self.nodes.values() if isinstance(node.definition, Outcome)]
        return self.data_in([getattr(each, name) for each in outcomes for name in each.recording])

    def inputs_of(self, node: Node) -> set[str]:
        """The data that a node's definition uses, directly or through derived quantities."""
        return self.data_in(node.definition) - self.observed_by(node)

    def data_in(self, value: Any) -> set[str]:
        return {each.name for each in self._behind(value) if each.kind == "data"}

    def nodes_behind(self, value: Any) -> list[str]:
        """The nodes proper that a value mentions, directly or through derived quantities."""
        names = (each.name for each in self._behind(value) if each.kind == "node")
        return [name for name in dict.fromkeys(names) if not self.is_derived(name)]

    @cached_property
    def calls(self) -> list[Expression]:
        return [each for each in self._expressions if each.kind == "call"]

    @cached_property
    def chains(self) -> set[str]:
        return {name for name, node in self.nodes.items() if isinstance(node.definition, Chain)}

    @cached_property
    def tabulated(self) -> set[str]:
        names = {name for name, node in self.nodes.items() if isinstance(node.definition, Tabulated)}
        for switch in (each for each in self.calls if each.name == "Switch"):
            if not names:
                raise ModelError("a Switch goes by a discrete node, and this model has none. Define one with Discrete.")
            for each in names_in(switch.arguments[0]):
                if each.kind == "node" and each.name not in names:
                    raise ModelError(f"{each.name!r} is not a discrete node, so no Switch can go by it. Use where().")
        return names

    @cached_property
    def summed(self) -> set[str]:
        """The discrete nodes that are summed out element by element, within a source.

        They are those with a plate, or with chances that are not fixed numbers, and all that depend on those. With
        no plate anywhere, the whole of such a node's network goes with it.
        """
        plated = {name for name in self.tabulated if self.nodes[name].definition.over is not None}
        plated |= self.tabulated & self.chains
        varying = {name for name in self.tabulated if self._has_varying_table(self.nodes[name])}
        if not (plated or varying):
            return set()
        down = {name: self.tabulated.intersection(self.children[name]) for name in self.tabulated}
        links = {name: near | self.tabulated.intersection(self.nodes[name].parents) for name, near in down.items()}
        return reach(plated | varying, down) | (reach(varying, links) - reach(plated, links))

    def _has_varying_table(self, node: Node) -> bool:
        if all(each.kind == "node" and each.name in self.tabulated for each in node.mentions):
            return False
        return bool(self.inputs_of(node) or set(self.nodes_behind(node.definition)) - self.tabulated)

    @cached_property
    def mixed(self) -> set[str]:
        """The summed nodes and their descendants."""
        return reach(self.summed, self.children)

    @cached_property
    def network(self) -> set[str]:
        """The discrete nodes that share one junction tree."""
        return self.tabulated - self.summed

    @property
    def has_discrete(self) -> bool:
        return bool(self.network)

    def _behind(self, value: Any) -> list[Expression]:
        waiting, seen = list(names_in(value)), set()
        for each in waiting:
            if each.kind == "node" and each.name not in seen and self.is_derived(each.name):
                seen.add(each.name)
                waiting += self.nodes[each.name].mentions
        return waiting

    @cached_property
    def prior_inputs(self) -> set[str]:
        """The data that go into beliefs, as against those that only describe readings."""
        beliefs = [node for node in self.nodes.values() if not node.is_derived and not self.is_reading(node)]
        return {name for node in beliefs for name in self.inputs_of(node)}

    def is_reading(self, node: Node) -> bool:
        return isinstance(node.definition, Outcome) and not self.children[node.name]

    @cached_property
    def label_columns(self) -> set[str]:
        """The columns that make plates, index them, or name the ends of edges."""
        stated = [
            getattr(node.definition, key, None)
            for node in self.nodes.values()
            for key in ("over", "each", "first", "second")
        ]
        indices = [each.arguments[1:] for each in self._expressions if each.kind in ("index", "at")]
        return self.data_in(stated + indices)

    @cached_property
    def is_over_rows(self) -> bool:
        return bool(self.chains) or any(each.kind == "rows" for each in self._expressions)


def require_new(node: Node, nodes: dict[str, Node]) -> None:
    if node.name in nodes:
        first = nodes[node.name].line
        where = "" if first is None else f", first on line {first}"
        raise ModelError(f"{node.place}: this name is defined twice{where}. Rename one of them.")


def require_parents(node: Node, nodes: dict[str, Node]) -> None:
    for parent in node.parents:
        if parent not in nodes:
            raise ModelError(f"{node.place}: {parent!r} is not a node of this model. {suggestion(parent, nodes)}")


def reach(start: set[str], steps: Mapping[str, Iterable[str]], blocked: Set[str] = frozenset()) -> set[str]:
    reached, waiting = set(start), list(start)
    while waiting:
        new = set(steps[waiting.pop()]) - reached - blocked
        reached |= new
        waiting += new
    return reached
