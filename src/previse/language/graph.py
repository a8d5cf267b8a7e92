"""The graph: named definitions, and who depends on whom."""

from __future__ import annotations

import graphlib
import keyword
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from previse.errors import ModelError, suggestion
from previse.language.distributions.base import Distribution
from previse.language.expressions import Expression, names_in

#: Stands for the definition on a faulty line, so that the rest of a file can still be checked.
UNREADABLE = object()


@dataclass(frozen=True, eq=False)
class Node:
    """A distribution makes a node proper; any other definition makes a derived quantity."""

    name: str
    definition: Any
    line: int | None = None

    def __post_init__(self) -> None:
        if not self.name.isidentifier() or keyword.iskeyword(self.name) or self.name == "rows":
            raise ModelError(
                f"{self.name!r} cannot name a node. Use letters, digits and underscores, and no word that Python "
                "or Previse reserves; observed= binds a node to a column of any name."
            )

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
    def names(self) -> set[str]:
        """The names that data may go by: the columns mentioned, and the nodes."""
        return {each.name for each in self.columns} | set(self.nodes)


def require_new(node: Node, nodes: dict[str, Node]) -> None:
    if node.name in nodes:
        first = nodes[node.name].line
        where = "" if first is None else f", first on line {first}"
        raise ModelError(f"{node.place}: this name is defined twice{where}. Rename one of them.")


def require_parents(node: Node, nodes: dict[str, Node]) -> None:
    for parent in node.parents:
        if parent not in nodes:
            raise ModelError(f"{node.place}: {parent!r} is not a node of this model. {suggestion(parent, nodes)}")
