"""Values with axes, and how they are brought to a common shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array, first_of_each
from previse.engines.terms.algebra import apply
from previse.engines.terms.operations import Operation
from previse.engines.terms.term import Term, variables_in
from previse.engines.terms.traversal import evaluate_at, take
from previse.errors import TooLargeError
from previse.inference.binding.axes import SAME, Axis, lookup, mismatch, more_particular, pair_up
from previse.inference.data.tables import refuse_each

MOST_ELEMENTS = 50_000_000

Axes = tuple[Axis, ...]


def size_of(axes: Axes) -> int:
    size = math.prod(axis.size for axis in axes)
    if size > MOST_ELEMENTS:
        raise TooLargeError(f"it would have {size:,} elements, and the limit is {MOST_ELEMENTS:,}. Check its plates.")
    return size


def shape_of(axes: Axes) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def describe_element(axes: Axes, element: int) -> str:
    """Where one element is: its row in a table, or its labels."""
    places = []
    for axis, k in zip(axes, np.unravel_index(element, shape_of(axes)), strict=True):
        is_row = axis.kind == "rows" and axis.table is not None
        places.append(
            axis.table.place(int(k))
            if is_row and axis.table
            else f"{axis.column or 'label'} {axis.labels.values.item(k)!r}"
        )
    return ", ".join(places)


def at_element(axes: Axes, element: int) -> str:
    """The same, as the start of a message."""
    return f"{describe_element(axes, element)}: " if axes else ""


@dataclass(frozen=True)
class Value:
    """A flat vector, constant or uncertain, laid out along axes with the last running fastest."""

    axes: Axes
    flat: Any

    @property
    def size(self) -> int:
        return size_of(self.axes)

    @property
    def is_known(self) -> bool:
        return not isinstance(self.flat, Term)

    def on(self, axes: Axes) -> Any:
        """The vector laid out along other axes. A lone constant stays one number."""
        if not self.axes and self.is_known:
            return self.flat[0]
        pairs = pair_up(self.axes, axes)
        for axis, pair in zip(self.axes, pairs, strict=True):
            if pair is None:
                rows = axis.rows or axis
                plates = tuple(each for each in axes if each.rows is rows)
                if not plates:
                    raise mismatch(axis, axes)
                return self._by_label(rows, plates).on(axes)
        found = [pair for pair in pairs if pair is not None]
        if len(axes) == len(found) and all(t == s and index is SAME for s, (t, index) in enumerate(found)):
            return self.flat
        size_of(axes)
        flat, stride = np.zeros((1,) * len(axes), np.int64), 1
        for axis, (t, index) in zip(reversed(self.axes), reversed(found), strict=True):
            along = np.arange(axis.size) if index is SAME else index
            flat = flat + (stride * along).reshape([-1 if k == t else 1 for k in range(len(axes))])
            stride *= axis.size
        return take(self.flat, np.broadcast_to(flat, shape_of(axes)).ravel())

    def _by_label(self, rows: Axis, plates: Axes) -> Value:
        """From a table's rows to plates over its columns. A value must be constant within each label."""
        others = tuple(axis for axis in self.axes if (axis.rows or axis) is not rows)
        by_row, width = self.on((rows, *others)), size_of(others)
        cell = np.ravel_multi_index([np.asarray(plate.codes) for plate in plates], shape_of(plates))
        cell = (np.reshape(cell, (-1, 1)) * width + np.arange(width)).ravel()
        probe = fingerprint(by_row)
        given = np.flatnonzero(~np.isnan(probe))
        first = first_of_each(cell[given], size_of(plates + others))
        chosen = np.append(given, 0)[first]
        refuse_each(
            abs(probe - probe[chosen[cell]]) > 1e-12 * abs(probe),
            lambda k: (
                f"{describe_element((rows,), k // width)}: the value for "
                f"{describe_element(plates, cell[k] // width)} differs from that on "
                f"{describe_element((rows,), chosen[cell[k]] // width)}. It must be the same on all of a label's rows."
            ),
        )
        picked = take(by_row, chosen)
        return Value(
            plates + others,
            apply("where", (first >= 0) * 1.0, picked, np.nan) if (first < 0).any() else picked,
        )


def fingerprint(quantity: Any) -> Array:
    """Numbers that are equal where the elements are the same quantity."""
    if not isinstance(quantity, Term):
        return quantity
    width = variables_in(quantity)
    return evaluate_at(quantity, np.random.default_rng(0).uniform(0.1, 0.2, (width, 1)))[:, 0]


def known(numbers: Any, axes: Axes = ()) -> Value:
    return Value(axes, np.ravel(np.asarray(numbers, float)))


def common_axes(values: list[Value], crossed: Axes = ()) -> Axes:
    """The axes of an elementwise result. Only the plates of `crossed`, a node's own, may form an outer product."""
    axes: list[Axis] = []
    for value in sorted(values, key=lambda each: -len(each.axes)):
        if not axes:
            axes = list(value.axes)
            continue
        for axis, pair in zip(value.axes, pair_up(value.axes, tuple(axes)), strict=True):
            if pair is not None:
                axes[pair[0]] = more_particular(axes[pair[0]], axis)
            elif not _absorb(axis, axes, crossed):
                raise mismatch(axis, tuple(axes))
    return tuple(axes)


def _absorb(axis: Axis, axes: list[Axis], crossed: Axes) -> bool:
    """Fit in an axis that none of the others can look up: cross it, or move to the rows that join them."""
    pairs = pair_up((*axes, axis), crossed)
    if None not in pairs and len({pair[0] for pair in pairs if pair}) == len(pairs):
        axes[:] = [crossed[t] for t in sorted(pair[0] for pair in pairs if pair)]
        return True
    rows = axis.rows or axis
    joined = [
        each for each in axes if each.rows is rows or (each.rows is not None and lookup(each, axis, True) is not None)
    ]
    if joined:
        axes[axes.index(joined[0])] = joined[0].rows or rows
        axes[:] = [each for each in axes if each not in joined]
    return bool(joined)


def elementwise(operation: Any, values: list[Value], crossed: Axes = ()) -> Value:
    axes = common_axes(values, crossed)
    result = apply(operation, *(value.on(axes) for value in values))
    return Value(axes, result if isinstance(result, Term) else np.ravel(np.asarray(result, float)))


def labels_at(axes: Axes, elements: Array) -> Array:
    """One label an element. A row is known by its place in its table, from 0."""
    places = np.unravel_index(elements, shape_of(axes)) if axes else ()
    labels = [axis.labels.values[at] for axis, at in zip(axes, places, strict=True)]
    if len(labels) == 1:
        return labels[0].astype(object)
    return np.fromiter(
        zip(*(each.tolist() for each in labels), strict=True) if labels else [None] * len(elements), object
    )


def python_call(function: Callable[[Array], Array], size: int, arguments: list[Value]) -> Value:
    """A Python function from a vector of single quantities to `size` numbers. It is called once for each point."""

    def at_points(places: Array, *columns: Array) -> Array:
        points = np.array(np.broadcast_arrays(*(np.atleast_2d(each)[0] for each in columns))).T
        return np.array([function(each) for each in points]).T[np.ravel(places)]

    axes = (Axis("position", size),) * (size > 1)
    return Value(axes, apply(Operation("custom", at_points), np.arange(size), *(each.on(axes) for each in arguments)))
