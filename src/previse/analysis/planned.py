"""Rows that have not been run: they join the data with no outcome, and so are predicted like any gap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.traversal import take
from previse.errors import DataError, ModelError, listing, suggestion
from previse.inference.binding.axes import Axis
from previse.inference.binding.values import Axes, size_of
from previse.inference.building.program import Prediction, Program, Variable
from previse.inference.building.site import is_missing
from previse.inference.case import Case
from previse.inference.data.dataset import Dataset
from previse.inference.data.labels import Labels
from previse.inference.data.merging import with_columns
from previse.inference.data.tables import Table
from previse.inference.solution import Solution, pick
from previse.language.distributions.base import Outcome
from previse.language.graph import Graph, Node


@dataclass(frozen=True)
class Planned:
    """Some elements of a node that data would observe, and their shape."""

    solution: Solution
    variable: Variable
    elements: Array
    axes: Axes

    @property
    def prediction(self) -> Prediction:
        if self.variable.prediction is None:
            raise ModelError(
                f"{self.variable.node.name} has correlated noise, so its rows are not separate tests. "
                "Give the common error a node."
            )
        return pick(self.variable.prediction, self.elements)

    @property
    def own_rows(self) -> Table | None:
        """These elements' rows in the data, if the node has one for each row of a table."""
        axes = self.variable.axes
        return (
            axes[0].table.take(self.elements) if len(axes) == 1 and axes[0].kind == "rows" and axes[0].table else None
        )

    def as_variable(self) -> Variable:
        content = self.variable.content
        return Variable(self.variable.node, self.axes, pick(content, self.elements))


def outcome_node(graph: Graph, name: str | None, rows: Dataset | None, kind: type = Outcome) -> Node:
    """The node that the rows are about: the one named, or else the only one whose inputs they best supply."""
    readings = {
        key: node for key, node in graph.nodes.items() if isinstance(node.definition, kind) and not graph.children[key]
    }
    if name is not None:
        if name not in readings:
            raise ModelError(f"{name!r} is not a childless node of the right kind. {suggestion(name, readings)}")
        return readings[name]
    if not readings:
        raise ModelError(
            f"the model has no {'lifetime' if kind is not Outcome else 'data'} node. "
            "Add the one that a test would observe."
        )
    supplied = {key: len(graph.inputs_of(node) & rows.names) if rows else 0 for key, node in readings.items()}
    best = [key for key in readings if supplied[key] == max(supplied.values())]
    if len(best) > 1:
        raise ModelError(f"the rows could be about {listing(best)}. Say which with node=.")
    return readings[best[0]]


def as_rows(rows: Dataset) -> Table:
    """The one table of planned rows. Single values fill a column each, or make one row."""
    if len(rows.tables) > 1 or rows.revisions or any(isinstance(each, dict) for each in rows.constants.values()):
        raise DataError("planned rows are one table, with a column for each input. Make its columns equally long.")
    return with_columns(rows.tables[0] if rows.tables else Table(None, "arrays", {}, 1), rows.constants)


def with_outcomes(case: Case, node: Node, rows: Dataset, outcome: Any) -> Case:
    """The case with the rows added, having this outcome. Those of other nodes are left out."""
    graph, table = case.graph, as_rows(rows)
    cells = {name: each for name, each in table.cells.items() if name not in graph.observations}
    names = graph.observed_by(node)
    if len(names) != 1:
        raise ModelError(
            f"{node.name} is observed through an expression, so rows cannot be planned. Bind it to one column."
        )
    table = replace(table, cells=cells | {next(iter(names)): np.broadcast_to(outcome, table.size)})
    return case.extended(Dataset((table,)))


def new_elements(program: Program, case: Case, node: Node) -> tuple[Variable, Array, Axes]:
    """The node's elements that the case's last batch brought."""
    count = case.batches[-1].tables[0].size
    if len(case.dataset.later) > len(replace(case, batches=case.batches[:-1]).dataset.later):
        variable = program.later[-1].get(node.name) or program.variables[node.name]
        return variable, np.arange(size_of(variable.axes)), variable.axes
    variable = program.variables[node.name]
    first = variable.axes[0]
    if first.kind == "column" and first.codes is not None:
        places = first.codes[-count:]
    else:
        places = np.arange(first.size - count, first.size)
    width = size_of(variable.axes[1:])
    return variable, (places[:, None] * width + np.arange(width)).ravel(), (Axis("position", count), *variable.axes[1:])


def plan_rows(case: Case, solution: Solution, rows: Dataset | None, name: str | None, kind: type = Outcome) -> Planned:
    """With no rows, the elements that the data already leave unobserved."""
    node = outcome_node(case.graph, name, rows, kind)
    if rows is None:
        variable = solution.program.variables[solution.known_name(node.name)]
        if variable.observed is None:
            return Planned(solution, variable, np.arange(size_of(variable.axes)), variable.axes)
        unseen = variable.unseen
        if not len(unseen):
            raise DataError(f"every row of {node.name} is observed already. Give a table of the rows that you mean.")
        return Planned(solution, variable, unseen, (Axis("plate", len(unseen), Labels(unseen)),))
    longer = with_outcomes(case, node, rows, np.nan)
    return _added(longer, longer.solve(longer.build()), node, rows)


def _added(longer: Case, solution: Solution, node: Node, rows: Dataset) -> Planned:
    planned = Planned(solution, *new_elements(solution.program, longer, node))
    _require_inputs(planned, as_rows(rows), longer.graph)
    return planned


def for_planned_rows(
    case: Case, solution: Solution, rows: Dataset | None, name: str | None, ask: Callable[[Planned], Variable],
    kind: type = Outcome,
) -> Solution:  # fmt: skip
    """Beliefs about one quantity of the planned rows, by whatever method the model takes."""
    if rows is None:
        return solution.mapped(lambda each: each.about(ask(plan_rows(case, each, None, name, kind))))
    node = outcome_node(case.graph, name, rows, kind)
    longer = with_outcomes(case, node, rows, np.nan)
    return longer.solve().mapped(lambda each: each.about(ask(_added(longer, each, node, rows))))


def _require_inputs(planned: Planned, table: Table, graph: Graph) -> None:
    content = planned.variable.prediction or planned.variable.content
    parts = content.parameters.values() if isinstance(content, Prediction) else [content]
    missing = np.logical_or.reduce(
        [np.broadcast_to(is_missing(take(each, planned.elements)), len(planned.elements)) for each in parts]
    )
    if missing.any():
        row = int(np.flatnonzero(missing)[0]) * table.size // len(missing)
        inputs = listing(sorted(graph.inputs_of(planned.variable.node)))
        raise DataError(
            f"{table.place(row)}: an input of {planned.variable.node.name} is missing. Give each of {inputs}."
        )
