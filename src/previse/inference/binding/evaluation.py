"""Evaluate expressions against the data and the nodes built so far."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.errors import DataError, ModelError, listing
from previse.inference.binding import indexing
from previse.inference.binding.axes import Axis
from previse.inference.binding.values import (
    Axes,
    Value,
    at_element,
    common_axes,
    elementwise,
    known,
    python_call,
    size_of,
)
from previse.inference.data.dataset import Reader
from previse.inference.data.labels import Labels, as_labels
from previse.inference.data.tables import Column, Table, refuse_each
from previse.language.distributions import Field
from previse.language.expressions import Expression, expressions_in, names_in
from previse.language.functions import ALONG_A_PLATE, REDUCTIONS
from previse.language.graph import Graph
from previse.language.writer import write_value


class Evaluator:
    """`crossed` is the plates of the node being built: the only ones that may form an outer product."""

    def __init__(self, graph: Graph, reader: Reader) -> None:
        self.graph, self.reader = graph, reader
        self.values: dict[str, Value] = {}
        self.crossed: Axes = ()
        #: Data that stand as terms, since they vary from case to case.
        self.inputs: dict[str, Any] = {}
        self._axes: dict[tuple[int, str | None], Axis] = {}
        #: The times of chains, by how they were written.
        self.timelines: dict[str, Any] = {}

    def continued(self, reader: Reader) -> Evaluator:
        """One that knows the same nodes and plates, and whose changes stay its own."""
        other = Evaluator(self.graph, reader)
        other.values, other._axes, other.timelines = dict(self.values), self._axes, dict(self.timelines)
        return other

    def afresh(self) -> Evaluator:
        """One that knows the same data and plates, and no nodes."""
        other = self.continued(self.reader)
        other.values = {}
        return other

    def number(self, value: Any) -> Value:
        if not isinstance(value, Expression):
            return self._literal(value)
        name, arguments = value.name, value.arguments
        match value.kind:
            case "node":
                return self.values[name] if name in self.values else self.number(self.graph.nodes[name].definition)
            case "data":
                found = self.reader.read(name, value.options.get("table"))
                own = self._cells(found, found.numbers) if isinstance(found, Column) else self._literal(found)
                return Value(own.axes, self.inputs[name]) if name in self.inputs else own
            case "chain":
                total = self._operand(arguments[0])
                for sign, each in zip(name, arguments[1:], strict=True):
                    total = elementwise(
                        "add" if sign == "+" else "subtract", [total, self._operand(each)], self.crossed
                    )
                return total
            case "index" | "at":
                return self._index(value, self.number(arguments[0]))
            case "call":
                return self._call(value)
        raise ModelError("rows is a plate, not a number. Use it as over=rows.")

    def _operand(self, value: Any) -> Value:
        result = self.number(value)
        if isinstance(value, Expression) and value.kind == "data" and result.is_known:
            refuse_each(
                np.isinf(result.flat),
                lambda k: f"{at_element(result.axes, k)}{value.name!r} is infinite. Correct it.",
            )
        return result

    def _literal(self, value: Any) -> Value:
        if value is None or isinstance(value, int | float):
            return known(np.nan if value is None else value)
        if isinstance(value, dict | list | tuple | np.ndarray) and not len(value):
            raise ModelError("a list or dict is empty. Give it some values, or leave it out.")
        if isinstance(value, dict):
            axis = indexing.plate_of(self._keys(value), "keys")
            return self._list(list(value.values()), axis)
        if isinstance(value, list | tuple | np.ndarray):
            return self._list(value, Axis("position", len(value)))
        raise ModelError(f"{write_value(value, brief=True)} is not a number, a list, a dict or a node.")

    def _keys(self, value: dict[Any, Any]) -> Array:
        if any(isinstance(key, Expression | tuple) for key in value):
            raise ModelError('a dict\'s keys are labels. Put text in quotes, as in {"A": 1}.')
        return as_labels(list(value))

    def _list(self, items: Any, axis: Axis) -> Value:
        if isinstance(items, np.ndarray) or all(type(each) in (float, int) for each in items):
            array = np.asarray(items, float)
            return known(array, (axis, *(Axis("position", size) for size in array.shape[1:])))
        values = [self.number(each) for each in items]
        if len({len(each.axes) for each in values}) > 1 and not list(expressions_in(items)):
            raise ModelError("the list mixes numbers and lists. Make its items the same shape.")
        return indexing.stack(values, axis, self.crossed)

    def _cells(self, column: Column, cells: Array) -> Value:
        return Value((self.rows(column.table), *(Axis("position", size) for size in cells.shape[1:])), cells.ravel())

    def _call(self, call: Expression) -> Value:
        name = call.name
        if name in ("equal", "not_equal") and any(self._is_text(each) for each in call.arguments):
            return self._compare_labels(call)
        operands = [self._operand(each) for each in call.arguments]
        if name == "python":
            return python_call(call.options["function"], call.options["size"], operands)
        if name in REDUCTIONS and "by" in call.options:
            (plate,) = self.plates((call.options["by"],))
            if plate.kind != "column" or "over" in call.options:
                raise ModelError(f"{name} takes by= with a column, and then no over=.")
            return indexing.reduce_by(name, operands[0], plate)
        if name in REDUCTIONS + ALONG_A_PLATE:
            over, own = call.options.get("over"), [axis.rows or axis for axis in operands[-1].axes]
            along = indexing.choose_axes(operands[-1], None if over is None else self.plates(over, own), name)
            if name in REDUCTIONS:
                return indexing.reduce_along(name, operands[0], along)
            return getattr(indexing, name)(*operands, along)
        if name == "matmul" and len(operands[1].axes) > 1 and self.is_time(operands[1].axes[0]):
            return indexing.times_each(*operands)
        if name in ("matmul", "outer"):
            return getattr(indexing, name)(*operands)
        return elementwise(name, operands, self.crossed)

    def is_time(self, axis: Axis) -> bool:
        return any(axis is each.axis or axis is each.axis.rows for each in self.timelines.values())

    def is_own_column(self, axis: Axis, index: Any) -> bool:
        """Whether an index is the column that made a plate of times. Two spellings of one time then agree."""
        index = self.resolve(index)
        if not (axis.rows and self.is_time(axis) and isinstance(index, Expression) and index.kind == "data"):
            return False
        found = self.reader.read(index.name, index.options.get("table"))
        return isinstance(found, Column) and found.table is axis.table and found.name == axis.column

    def _is_text(self, value: Any) -> bool:
        return isinstance(self.resolve(value), str)

    def _compare_labels(self, call: Expression) -> Value:
        text, other = sorted(call.arguments, key=lambda each: not self._is_text(each))
        labels = self.label(other)
        equal = Labels(as_labels([self.resolve(text)])).find(labels.flat) == 0
        return known(equal if call.name == "equal" else ~equal, labels.axes)

    def _index(self, index: Expression, whole: Value) -> Value:
        owner, wanted = write_value(index.arguments[0], brief=True), index.arguments[1:]
        if len(wanted) > len(whole.axes):
            remedy = "Give it a plate with over=." if not whole.axes else "Remove an index."
            raise ModelError(f"{owner} has {len(whole.axes)} plate(s), but {len(wanted)} index(es). {remedy}")
        places: list[Value | slice] = []
        for axis, each in zip(whole.axes, wanted, strict=False):
            if isinstance(each, slice):
                ends = (each.start, each.stop, each.step)
                if not all(end is None or (index.kind == "at" and type(end) is int) for end in ends) or each.step == 0:
                    raise ModelError(f"a range is of positions, in whole numbers, as in {owner}.at[1:].")
                places.append(each)
            elif index.kind == "at":
                positions = self.constant(each, "a position")
                places.append(Value(positions.axes, indexing.find_positions(axis, positions, owner)))
            elif axis.rows and self.is_own_column(axis, each):
                places.append(Value((axis.rows,), axis.codes))
            else:
                labels = self.label(each)
                places.append(Value(labels.axes, indexing.find_labels(axis, labels, owner)))
        return indexing.pick(whole, places)

    def constant(self, value: Any, what: str) -> Value:
        result = self.number(value)
        if not result.is_known:
            raise ModelError(
                f"{what} must be known, but {write_value(value, brief=True)} is uncertain. Give it a value."
            )
        return result

    def resolve(self, value: Any) -> Any:
        """What a name stands for, if it is only another name for a column, a list, a dict or a constant."""
        while isinstance(value, Expression) and value.kind == "node" and self.graph.nodes[value.name].is_derived:
            definition = self.graph.nodes[value.name].definition
            if isinstance(definition, Expression) and definition.kind not in ("node", "data", "rows"):
                break
            value = definition
        if isinstance(value, Expression) and value.kind == "data" and self.reader.is_constant(value.name):
            found = self.reader.read(value.name, value.options.get("table"))
            return value if isinstance(found, Column) else found
        return value

    def label(self, value: Any) -> Value:
        """An expression's values as labels, with text left as text."""
        value = self.resolve(value)
        if isinstance(value, Expression) and value.kind == "data":
            column = self.reader.read(value.name, value.options.get("table"))
            return self._cells(column, column.labels)
        if isinstance(value, Expression) and value.kind in ("index", "at"):
            return self._index(value, self.label(value.arguments[0]))
        if isinstance(value, str | int | float):
            return Value((), as_labels([value]))
        items = list(value.values()) if isinstance(value, dict) else value
        if isinstance(items, np.ndarray) or (
            isinstance(items, list | tuple) and all(isinstance(each, str | int | float) for each in items)
        ):
            labels = as_labels(items)
            first = (
                indexing.plate_of(self._keys(value), "keys")
                if isinstance(value, dict)
                else Axis("position", len(labels))
            )
            return Value((first, *(Axis("position", size) for size in labels.shape[1:])), labels.ravel())
        computed = self.constant(value, "a label")
        return Value(computed.axes, as_labels(computed.flat))

    def rows(self, table: Table) -> Axis:
        return self._axes.setdefault((id(table), None), Axis("rows", table.size, table=table))

    def plates(self, over: Any, nearby: list[Axis] | None = None) -> Axes:
        """The axes that `over=` names. `nearby` holds the rows that plain `rows` would most likely mean."""
        over = self.resolve(over)
        axes = tuple(
            self._plate(self.resolve(each), nearby or []) for each in (over if isinstance(over, tuple) else (over,))
        )
        size_of(axes)
        return axes

    def _plate(self, over: Any, nearby: list[Axis]) -> Axis:
        if isinstance(over, Expression) and over.kind == "rows":
            return self._rows_meant(over, nearby)
        if isinstance(over, Expression) and over.kind == "data":
            column = self.reader.read(over.name, over.options.get("table"))
            if (id(column.table), column.name) not in self._axes:
                if column.labels.ndim > 1:
                    raise DataError(f"{column.name} is a matrix. A plate needs one label for each row.")
                seen, codes = Labels.first_seen(column.labels)
                plate = Axis("column", len(seen), seen, column.table, column.name, codes, self.rows(column.table))
                self._axes[id(column.table), column.name] = plate
            return self._axes[id(column.table), column.name]
        labels = self.label(over)
        if len(labels.axes) == 1 and labels.size:
            return indexing.plate_of(labels.flat)
        if labels.axes or labels.flat.dtype.kind != "i" or labels.flat[0] < 1:
            raise ModelError(
                f"over={write_value(over, brief=True)} is not a plate. Give a count of 1 or more, a list of labels, "
                "a column, rows, or a tuple of these."
            )
        count = size_of((Axis("plate", int(labels.flat[0])),))
        return Axis("plate", count, Labels.counting(count))

    def _rows_meant(self, rows: Expression, nearby: list[Axis]) -> Axis:
        if "table" in rows.options:
            return self.rows(self.reader.table(rows.options["table"]))
        tables = (
            list(dict.fromkeys(axis.table for axis in nearby if axis.table is not None)) or self.reader.dataset.tables
        )
        if len(tables) != 1:
            found = f"could be those of {listing([table.title for table in tables])}" if tables else "needs a table"
            raise DataError(f"over=rows {found}. Name the table, as in over=tests.rows, or use one of its columns.")
        return self.rows(tables[0])

    def rows_near(self, name: str) -> list[Axis]:
        """The rows of the table that holds a node's data; or else those of its columns; or else of its children's."""
        names, seen = [name], {name}
        while names:
            nodes = [self.graph.nodes[each] for each in names]
            observing = [each for node in nodes for each in names_in(getattr(node.definition, "observed", None))]
            parameters = [each for node in nodes for each in node.mentions if each.kind == "data"]
            if isinstance(nodes[0].definition, Field):
                parameters = []  # Its columns list edges, not elements.
            for mentions in ([(each, None) for each in names] + _keys_of(observing), _keys_of(parameters)):
                tables = [
                    t for column, table in mentions for t in self.reader.holders(column) if table in (None, t.name)
                ]
                if tables:
                    return [self.rows(table) for table in tables]
            names = list({child for each in names for child in self.graph.children[each]} - seen)
            seen.update(names)
        return []

    def align(self, values: list[Value]) -> Axes:
        return common_axes(values, self.crossed)


def _keys_of(mentions: list[Expression]) -> list[tuple[str, Any]]:
    return [(each.name, each.options.get("table")) for each in mentions if each.kind == "data"]
