"""What the network formats share: nodes as their states, their parents and a flat table."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.errors import ModelError, PreviseError, TooLargeError, collecting, raise_all, suggestion
from previse.inference.discrete.tables import build_tables
from previse.language.distributions import Discrete
from previse.language.expressions import normalise
from previse.language.graph import Graph, Node

MOST_ENTRIES = 50_000_000
#: Marks a written variable whose states are numbers, which every format holds as text.
WHOLE_STATES = "previse integer states"


def decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"line {line_at(content, error.start)} is not UTF-8 text. Save it as UTF-8.") from None


def line_at(text: Any, place: int) -> int:
    return text.count("\n" if isinstance(text, str) else b"\n", 0, place) + 1


def without_comments(text: str, comment: str) -> str:
    """Comments become their own line breaks, so that lines keep their numbers. Quoted text is left alone."""
    pattern = rf'("(?:[^"\\\n]|\\.)*+")|{comment}'
    return re.sub(pattern, lambda match: match[1] or "\n" * match[0].count("\n"), text)


def read_numbers(text: str) -> Array:
    try:
        return np.array(text.replace(",", " ").split(), float)
    except ValueError as error:
        raise ModelError(f"its table has an entry that is not a number ({error}). Correct it.") from None


def influence_diagram(name: str, kind: str) -> ModelError:
    return ModelError(
        f"{name} is a {kind} node, so this is an influence diagram and not a Bayesian network. Remove such nodes."
    )


@dataclass
class Families:
    states: dict[str, list[Any]] = field(default_factory=dict)
    tables: dict[str, tuple[list[str], Array]] = field(default_factory=dict)

    def declare(self, name: str, states: list[str], whole: bool = False) -> None:
        if name in self.states or not name:
            raise ModelError(f"the variable {name!r} is declared twice, or has no name. Give each its own.")
        self.states[name] = [int(each) if whole and re.fullmatch(r"-?\d{1,18}", each) else each for each in states]

    def shape(self, names: list[str]) -> list[int]:
        for name in names:
            if name not in self.states:
                raise ModelError(f"the variable {name!r} is not declared. {suggestion(name, self.states)}")
        shape = [len(self.states[name]) for name in names]
        if math.prod(shape) > MOST_ENTRIES or len(shape) > 32:
            raise TooLargeError(
                f"a table has more than {MOST_ENTRIES:,} entries or 32 variables, which are the limits."
            )
        return shape

    def define(self, name: str, parents: list[str], numbers: Array) -> None:
        """`numbers` run through the node's own states fastest, and through its first parent's slowest."""
        if name in self.tables:
            raise ModelError(f"{name} has two tables. Remove one.")
        self.tables[name] = parents, numbers

    def nodes(self) -> list[Node]:
        nodes: list[Node] = []
        errors: list[PreviseError] = []
        for name in self.states | self.tables:
            with collecting(errors, name):
                if name not in self.tables:
                    raise ModelError("it has no table. Give it one.")
                parents, numbers = self.tables[name]
                shape = self.shape([*parents, name])
                if numbers.size != math.prod(shape):
                    raise ModelError(
                        f"its table has {numbers.size:,} numbers, but needs {math.prod(shape):,}. Correct it."
                    )
                nodes.append(
                    Node(
                        normalise(name),
                        Discrete(self.states[name], numbers.reshape(shape), list(map(normalise, parents)) or None),
                    )
                )
        raise_all(errors)
        return nodes


def families_of(graph: Graph) -> Iterator[tuple[str, list[Any], list[str], Array]]:
    """Each node's name, states, parents and table, for writing."""
    for node in graph.nodes.values():
        if not isinstance(node.definition, Discrete):
            raise ModelError(
                f"{node.place} is not a Discrete node, and this format holds only those. Save it as a model file."
            )
    tables = build_tables(graph)
    for name, each in tables.nodes.items():
        parents = [parent.name for parent in graph.nodes[name].definition.given or ()]
        yield name, each.states, parents, tables.tables[tables.own_table[each.variable]]


def has_whole_states(states: list[Any]) -> bool:
    return all(type(each) is int for each in states)
