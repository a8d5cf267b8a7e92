"""Evidence about discrete nodes: observed states, likelihoods, and revisions by Jeffrey's rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.errors import DataError, IncoherentError, PreviseError, collecting, listing, nearest, raise_all, suggestion
from previse.inference.data.dataset import Dataset, GivenRevision
from previse.inference.data.labels import text_of
from previse.inference.data.tables import Column, refuse_each
from previse.inference.discrete.tables import States, Tables
from previse.language.evidence import Likelihood
from previse.language.graph import Graph

#: Cells that mean "not seen", unless they are the name of a state.
_GAPS = ("", "None", "nan", "NaN", "NA", "N/A", "<NA>", "?", "*")


@dataclass(frozen=True)
class Finding:
    """A state that was observed, or else a weight for each state."""

    node: States
    state: int | None = None
    weights: Array | None = None

    def __str__(self) -> str:
        return (
            f"the weights on {self.node.name}"
            if self.state is None
            else f"{self.node.name} = {self.node.states[self.state]!r}"
        )


@dataclass
class Findings:
    found: list[Finding] = field(default_factory=list)
    revised: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)


def observers(graph: Graph, tables: Tables) -> dict[str, States]:
    """The discrete nodes, by the names in the data that observe them."""
    return {name: node for node in tables.nodes.values() for name in graph.observed_by(graph.nodes[node.name])}


def state_codes(node: States, column: Column) -> Array:
    """Each row's state, or −1 for a gap."""
    cells = column.table.cells[column.name]
    if np.ndim(cells) != 1:
        raise DataError(f"{column.name} needs one state for each case, but it has shape {np.shape(cells)}.")
    items = cells.tolist() if isinstance(cells, np.ndarray) else cells
    codes, gaps = {}, dict.fromkeys(_GAPS, -1) | node.places
    for each in set(items):
        text = text_of(each).strip()
        matches = [place for state, place in node.places.items() if state.casefold() == text.casefold()]
        matches = matches or _equal_numbers(node, text)
        codes[each] = gaps.get(text, matches[0] if len(matches) == 1 else -2)
    found = np.fromiter((codes.get(each, -1) for each in items), np.int32, len(items))
    refuse_each(
        found == -2,
        lambda k: (
            f"{column.table.place(k)}: {node.name} has no state {items[k]!r}. "
            f"{suggestion(text_of(items[k]), node.places)}"
        ),
    )
    return found


def _equal_numbers(node: States, text: str) -> list[int]:
    """A column of whole numbers with gaps is often saved as 10.0, and one of truths as 1 and 0."""
    try:
        number = float(text)
    except ValueError:
        return []
    return [place for place, state in enumerate(node.states) if state == number]


def read_findings(
    graph: Graph, tables: Tables, batches: tuple[Dataset, ...], prior: Callable[[States], Array]
) -> Findings:
    """Revisions become likelihoods, as their ratio to `prior`. So those given together commute."""
    findings, nodes = Findings(), observers(graph, tables) if any(batch.names for batch in batches) else {}
    errors: list[PreviseError] = []
    for batch in batches:
        for name, value in batch.constants.items():
            with collecting(errors):
                if name in nodes and (text_of(value) in nodes[name].places or not (value is None or value != value)):
                    findings.found.append(Finding(nodes[name], nodes[name].find(value)))
                elif name not in graph.names:
                    raise DataError(f"there is no node {name!r}. {suggestion(name, nodes)}")
        for table in batch.tables:
            for name in table.cells.keys() & nodes.keys():
                with collecting(errors):
                    if table.size != 1:
                        raise DataError(
                            f"{table.title} has {table.size:,} rows, and {name} is one node. "
                            "For many cases, use update_each."
                        )
                    findings.found += [
                        Finding(nodes[name], int(k)) for k in state_codes(nodes[name], table.column(name)) if k >= 0
                    ]
            with collecting(errors):
                findings.unused += unused_columns(graph, nodes, list(table.cells), table.title)
        for given in batch.revisions:
            with collecting(errors):
                if is_discrete_evidence(given, tables):
                    node = tables.node(given.names[0], DataError)
                    findings.found.append(Finding(node, weights=weights_of(node, given, prior)))
                    findings.revised.append(node.name)
                for name in set(given.names) - graph.nodes.keys():
                    raise DataError(f"there is no node {name!r}. {suggestion(name, graph.nodes)}")
    raise_all(errors)
    return findings


def unused_columns(graph: Graph, nodes: dict[str, States], columns: list[str], title: str) -> list[str]:
    """Refuses one that nearly names a node with no column, and a table that names none."""
    unused = [name for name in columns if name and name not in graph.names]
    absent = (nodes.keys() | graph.observations) - set(columns)
    for name in unused:
        if (close := nearest(name, absent, 0.8)) is not None:
            raise DataError(
                f"the column {name!r} of {title} is not a node, and {close!r} has no column. Rename or remove it."
            )
    if unused and len(unused) == len(columns):
        raise DataError(
            f"no column of {title} is a node: it has {listing(unused)}. Name columns after the nodes that they observe."
        )
    return unused


def is_discrete_evidence(given: GivenRevision, tables: Tables) -> bool:
    return isinstance(given.revision, Likelihood) or given.revision.probs is not None or given.names[0] in tables.nodes


def weights_of(node: States, given: GivenRevision, before: Callable[[States], Array]) -> Array:
    is_likelihood = isinstance(given.revision, Likelihood)
    stated = given.revision.stated.get("weights" if is_likelihood else "probs")
    if stated is None or len(given.names) > 1:
        raise DataError(f"{node.name} is discrete. Revise it alone, with Revision(probs={{state: p}}).")
    numbers = _by_state(node, stated, complete=is_likelihood)
    if is_likelihood:
        return numbers
    if abs(numbers.sum() - 1) > 1e-6:
        raise IncoherentError(f"the revised chances of {node.name} sum to {numbers.sum():g}. They must sum to 1.")
    old = before(node)
    refuse_each(
        (numbers > 0) & (old == 0),
        lambda k: (
            f"{node.name} = {node.states[k]!r} has no chance, and a revision cannot give it one. Change the table."
        ),
        IncoherentError,
    )
    return numbers / numbers.sum() / np.where(old > 0, old, 1.0)


def _by_state(node: States, stated: Any, complete: bool) -> Array:
    numbers = np.full(len(node.states), np.nan if complete else 0.0)
    try:
        if isinstance(stated, dict):
            numbers[[node.find(key) for key in stated]] = list(stated.values())
        else:
            numbers = np.array(stated, float).reshape(numbers.shape)
    except (TypeError, ValueError):
        numbers[:] = np.nan
    if not ((numbers >= 0) & (numbers < np.inf)).all():
        raise DataError(
            f"{node.name} needs a number, 0 or more, for each of its states: {listing(list(map(repr, node.states)))}."
        )
    return numbers


def as_likelihoods(batch: Dataset, tables: Tables, now: Callable[[States], Array]) -> Dataset:
    """The batch with its revisions of discrete nodes made relative to the present beliefs."""
    revisions = [
        GivenRevision(given.names, Likelihood(weights_of(tables.node(given.names[0], DataError), given, now)))
        if is_discrete_evidence(given, tables)
        else given
        for given in batch.revisions
    ]
    return replace(batch, revisions=tuple(revisions))
