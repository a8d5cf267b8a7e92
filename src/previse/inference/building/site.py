"""The place where one node is built: its data, its shape, and its parameters laid out and checked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array, entry_rows
from previse.engines.terms.term import Linear
from previse.engines.terms.traversal import touches
from previse.errors import DataError, ModelError, PreviseError, TooLargeError, listing
from previse.inference.binding.axes import Axis, pair_up
from previse.inference.binding.evaluation import Evaluator
from previse.inference.binding.indexing import find_labels
from previse.inference.binding.timeline import timeline_of
from previse.inference.binding.values import Axes, Value, at_element, shape_of, size_of
from previse.inference.building.program import Program, namer_of
from previse.inference.data.tables import refuse_each
from previse.language.distributions.base import Domain
from previse.language.distributions.chains import Chain
from previse.language.expressions import col, expressions_in, names_in
from previse.language.graph import Node

#: The side of the largest matrix that a model may state.
MOST_DENSE = 10_000


class Site:
    """If `observing` is false, a node's data give it only its shape."""

    def __init__(self, node: Node, program: Program, evaluator: Evaluator, observing: bool) -> None:
        self.node, self.program, self.evaluator, self.observing = node, program, evaluator, observing
        self.assembly = program.assembly
        self.is_leaf = not evaluator.graph.children[node.name]
        over = None if node.is_derived else node.definition.over
        evaluator.crossed = ()
        self.over: Axes | None = None
        if isinstance(chain := node.definition, Chain):
            self.timeline = timeline_of(evaluator, chain, node.name)
            if node.name not in program.copies:
                program.copies[node.name] = () if chain.each is None else evaluator.plates(chain.each)
            self.over = (self.timeline.axis, *program.copies[node.name])
        elif over is not None:
            self.over = evaluator.plates(over, evaluator.rows_near(node.name))
        evaluator.crossed = self.over or ()
        self.axes: Axes = ()
        self._observed: dict[tuple[Axes, Domain], Array | None] = {}
        self.data = None if node.name in evaluator.graph.summed else self._find_data()

    def _find_data(self) -> Value | None:
        node, reader = self.node, self.evaluator.reader
        bound = None if node.is_derived else node.definition.observed
        if bound is not None:
            wanted = self.observing or all(reader.has(each.name) for each in names_in(bound) if each.kind == "data")
            return self.evaluator.constant(bound, "observed=") if wanted else None
        holders = reader.holders(node.name)
        # A column that the model names outright is an input, whatever else shares its name.
        if not reader.has(node.name) or any(each.name == node.name for each in self.evaluator.graph.columns):
            return None
        counted = getattr(node.definition, "support", Domain("")).whole
        if any(table.kind == "file" for table in holders) and (node.is_derived or not (self.is_leaf or counted)):
            exact = "" if node.is_derived else f"; or, if its values are exact, say observed={node.name!r}"
            raise DataError(
                f"{holders[0].title} has a column of this name, which would fix it exactly. Rename one of them{exact}."
            )
        return self.evaluator.number(col(node.name))

    @property
    def size(self) -> int:
        return size_of(self.axes)

    @property
    def is_revised(self) -> bool:
        return any(self.node.name in each.names for each in self.evaluator.reader.dataset.revisions)

    def shape(self, values: list[Value], matrix: Value | None = None) -> None:
        """Settle the node's axes: from `over=`, or else from its parameters and its data."""
        partial = self.data is not None and bool(self.data.axes) and self.data.axes[0].kind == "keys"
        if self.over is None:
            shaping = (
                [*values, self.data]
                if self.data is not None and not (partial and any(v.axes for v in values))
                else values
            )
            axes = self.evaluator.align(shaping) or (() if matrix is None else matrix.axes[:1])
        else:
            axes, side = self.over, None if matrix is None else matrix.axes[0].size
            for value in [*values, *([] if self.data is None else [self.data])]:
                is_vector = len(value.axes) > 1 or (bool(value.axes) and value.axes[0].size == side)
                if (
                    is_vector
                    and value.axes[-1].rows is None
                    and pair_up(value.axes, axes)[-1] is None
                    and value.axes[-1].kind != "rows"
                ):
                    axes = (*axes, value.axes[-1])
        own = {"position": "vector", "keys": "plate"}
        self.axes = tuple(replace(axis, kind=own[axis.kind]) if axis.kind in own else axis for axis in axes)  # type: ignore[arg-type]

    def observed(self, support: Domain) -> Array | None:
        """The observed values by element, with NaN for the others; or None if there are none."""
        if (self.axes, support) not in self._observed:
            self._observed[self.axes, support] = self._read_observed(support)
        return self._observed[self.axes, support]

    def _read_observed(self, support: Domain) -> Array | None:
        data = self.data
        if data is None or not self.observing:
            return None
        self.require_data(support)
        if data.axes and data.axes[0].kind == "keys" and self.axes:
            places = find_labels(self.axes[0], Value((), data.axes[0].labels.values), self.node.name, True)
            filled = np.full((self.axes[0].size, size_of(data.axes[1:])), np.nan)
            filled[places] = data.flat.reshape(len(places), -1)
            data = Value((self.axes[0], *data.axes[1:]), filled.ravel())
        shortfall = len(data.axes) < len(self.axes) and not any(axis.rows in data.axes for axis in self.axes)
        if shortfall and self.size > data.size and not np.isnan(data.flat).all():
            raise DataError(
                f"it has shape {shape_of(self.axes)}, but its data have shape {shape_of(data.axes)}. "
                "Give a value for each element, or a dict by label."
            )
        values = np.broadcast_to(data.on(self.axes), self.size)
        return None if np.isnan(values).all() else values

    def require_data(self, support: Domain) -> None:
        if self.data is not None and self.observing:
            self.require(self.data, support, "the observed value", DataError)

    def require(self, value: Value, domain: Domain, name: str, kind: type[PreviseError] | None = None) -> None:
        """Refuse a known value that lies outside its domain."""
        if value.is_known:
            refuse_each(
                domain.excludes(value.flat),
                lambda k: (
                    f"{at_element(value.axes, k)}{name} is {value.flat[k]:g}, but it must be {domain.description}. "
                    "Correct it."
                ),
                kind or (DataError if any(axis.table for axis in value.axes) else ModelError),
            )

    def lay_out(self, value: Value, name: str, needed: Any = True) -> Any:
        """A parameter by element. It must have a value wherever it is needed."""
        quantity = value.on(self.axes)
        missing = is_missing(quantity)
        if name == "mean" and isinstance(quantity, Linear):
            missing |= np.isinf(quantity.offset)
        missing = missing & needed if np.any(missing) else False
        if np.any(missing):
            columns = self.columns_behind(name)
            remedy = f"Fill in {columns} there, or remove the row." if columns else "Check what it is made from."
            refuse_each(
                np.broadcast_to(missing, self.size),
                lambda k: f"{at_element(self.axes, k)}{name} is missing or not a number. {remedy}",
                DataError if any(axis.table for axis in self.axes) else ModelError,
            )
        return quantity

    def columns_behind(self, name: str) -> str:
        """The columns whose numbers go into a parameter, directly or through derived quantities."""
        graph, columns = self.evaluator.graph, []
        waiting, seen = list(expressions_in(self.node.definition.parameters.get(name))), set()
        for each in waiting:
            if each.kind == "data":
                columns.append(repr(each.name))
            elif each.kind != "node":
                waiting += expressions_in(each.arguments[:1] if each.kind == "index" else each.arguments)
            elif each.name not in seen and graph.nodes[each.name].is_derived:
                seen.add(each.name)
                waiting += expressions_in(graph.nodes[each.name].definition)
        return listing(list(dict.fromkeys(columns)))

    def matrix(self, value: Value, name: str) -> Array:
        """A symmetric matrix over the node's last axis, or over all its elements, in their order."""
        if len(value.axes) != 2 or value.axes[0].size != value.axes[1].size:
            raise ModelError(f"{name} must be a square matrix, but it has shape {shape_of(value.axes)}.")
        side = value.axes[0].size
        if side > MOST_DENSE:
            raise TooLargeError(f"{name} is {side:,} square, and the limit is {MOST_DENSE:,}. Use arcs or a Field.")
        matrix = value.flat.reshape(side, side)
        if self.axes and self.axes[-1].size == side:
            matrix = matrix[np.ix_(*(order_along(axis, self.axes[-1]) for axis in value.axes))]
        elif side != self.size:
            raise ModelError(
                f"{name} is {side} by {side}, but the node has shape {shape_of(self.axes)}. Make them agree."
            )
        if not np.isfinite(matrix).all():
            raise ModelError(f"{name} has an entry that is missing or infinite. For a partial table, use Pairs.")
        return matrix

    def namer(self, elements: Array | None = None) -> Any:
        return namer_of(self.node, self.axes, elements)

    def label(self, element: int) -> str:
        return label_of(self.node.name, self.axes, element)


def label_of(name: str, axes: Axes, element: int) -> str:
    """An element as an expression picks it."""
    places = np.unravel_index(element, shape_of(axes))
    labels = [axis.labels.values.item(k) for axis, k in zip(axes, places, strict=True)]
    return f"{name}[{', '.join(map(repr, labels))}]" if labels else name


def order_along(source: Axis, target: Axis) -> Array:
    """For each element of the target, the source's element that it meets."""
    return Value((source,), np.arange(source.size)).on((target,))


def is_missing(quantity: Any) -> Any:
    def in_leaf(leaf: Linear) -> Array:
        missing = np.isnan(leaf.offset)
        if not np.isfinite(leaf.forms.data).all():
            missing[entry_rows(leaf.forms)[~np.isfinite(leaf.forms.data)]] = True
        return missing

    return touches(quantity, in_leaf, np.isnan)
