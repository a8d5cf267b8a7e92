"""The connected parts of a graph's numerical nodes, and the ordinary graph that each becomes in one state."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from previse.errors import TooLargeError, listing, located
from previse.inference.data.dataset import Dataset
from previse.inference.discrete.choosing import Chooser
from previse.inference.discrete.tables import States, Tables, describe_state
from previse.language.graph import Graph, Node, reach

MOST_STATES = 4096


@dataclass(frozen=True)
class Block:
    """Its nodes include the constants that they use. The partition holds the discrete nodes that they name."""

    nodes: list[Node]
    partition: list[States]

    def graph_in(self, state: tuple[int, ...], tables: Tables) -> Graph:
        chooser, nodes = Chooser(tables, {each.name: k for each, k in zip(self.partition, state, strict=True)}), []
        for node in self.nodes:
            with located(node.place):
                nodes.append(replace(node, definition=chooser.within(node.definition)))
        return Graph(nodes)

    def describe(self, state: tuple[int, ...]) -> str:
        return describe_state(self.partition, state)


def numerical_nodes(graph: Graph) -> list[str]:
    """All but the discrete nodes, and the constants: those are derived from no node at all."""
    return [
        name
        for name, node in graph.nodes.items()
        if name not in graph.network and (not node.is_derived or graph.nodes_behind(node.definition))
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
            used = sorted(reach(members, upward), key=order.__getitem__)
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
