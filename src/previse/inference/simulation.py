"""Lay draws out as a table."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.inference.binding.axes import Axis
from previse.inference.binding.values import Value, shape_of
from previse.inference.building.program import Program, Variable
from previse.language.expressions import Expression
from previse.language.graph import Graph


def shaped_draws(variable: Variable, values: Array) -> Array:
    """From by element and draw to by draw and plate. A discrete node's indicators become its states."""
    shaped = values.T.reshape(-1, *shape_of(variable.axes))
    return shaped if variable.states is None else np.array(variable.states, object)[shaped.argmax(axis=-1)]


def simulated_rows(graph: Graph, program: Program, draws: dict[str, Array]) -> Iterator[list[Any]]:
    """If all that is drawn belongs to one table's rows: that table, ready to update with. Otherwise a row a number."""
    axes = {name: program.variables[name].plates for name in draws}
    rows = {axis.rows or axis for each in axes.values() for axis in each}
    if len(rows) == 1 and (axis := rows.pop()).kind == "rows":
        return _as_table(graph, program, draws, axis)
    return _as_list(program, draws)


def _numbers(values: Array) -> list[Any]:
    if values.dtype == object:
        return values.tolist()
    whole = (values == np.round(values)).all() and (abs(values) < 2**53).all()
    return (values.astype(np.int64) if whole else values).tolist()


def _as_table(graph: Graph, program: Program, draws: dict[str, Array], rows: Axis) -> Iterator[list[Any]]:
    assert rows.table is not None
    drawn: dict[str, Array] = {}
    for name, values in draws.items():
        node, axes = program.variables[name].node, program.variables[name].plates
        bound = getattr(node.definition, "observed", None)
        is_data = not node.is_derived and (not graph.children[name] or name in rows.table.cells) and axes == (rows,)
        heading = (
            bound.name
            if isinstance(bound, Expression) and bound.kind == "data"
            else name
            if is_data
            else f"true_{name}"
        )
        places = np.broadcast_to(Value(axes, np.arange(values[0].size)).on((rows,)), rows.size)
        drawn[heading] = values.reshape(len(values), -1)[:, places]
    inputs = {
        name: cells for name, cells in rows.table.cells.items() if name not in drawn and name not in program.unused
    }
    count = len(next(iter(draws.values())))
    yield ["draw"] * (count > 1) + [*inputs, *drawn]
    for k in range(count):
        columns = [*inputs.values(), *(_numbers(each[k]) for each in drawn.values())]
        yield from ([k + 1] * (count > 1) + list(row) for row in zip(*columns, strict=True))


def _as_list(program: Program, draws: dict[str, Array]) -> Iterator[list[Any]]:
    yield ["draw", "node", "label", "value"]
    for name, values in draws.items():
        crossed = product(*(axis.labels.values.tolist() for axis in program.variables[name].plates))
        labels = [", ".join(map(str, each)) for each in crossed]
        for k, each in enumerate(_numbers(values.reshape(len(values), -1)), 1):
            yield from ([k, name, label, value] for label, value in zip(labels, each, strict=True))
