"""Picking elements, stacking lists, and working along an axis."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from previse.engines.arrays import Array, Rows, is_unit, make_rows
from previse.engines.terms.algebra import apply, concatenate, reduce
from previse.engines.terms.operations import Operation
from previse.engines.terms.term import Linear
from previse.engines.terms.traversal import take
from previse.errors import DataError, ModelError, TooLargeError, listing, nearest
from previse.inference.binding.axes import Axis, mismatch, pair_up
from previse.inference.binding.values import (
    MOST_ELEMENTS,
    Axes,
    Value,
    at_element,
    common_axes,
    shape_of,
    size_of,
)
from previse.inference.data.labels import Labels, text_of
from previse.inference.data.tables import refuse_each

MOST_PARTS, MOST_COEFFICIENTS = 1000, 250_000_000


def find_labels(axis: Axis, wanted: Value, owner: str, from_data: bool = False) -> Array:
    """Where each wanted label is on an axis of `owner`. An unknown label is refused."""
    found = axis.labels.find(wanted.flat)

    def describe(k: int) -> str:
        label = wanted.flat.item(k)
        known = [text_of(each) for each in axis.labels.values[:2000].tolist()]
        close = nearest(label, known, 0.8) if isinstance(label, str) else None
        remedy = (
            f"Did you mean {close!r}?" if close else f"Its labels are {listing(known, 6)}; .at[...] picks by position."
        )
        return f"{at_element(wanted.axes, k)}{owner} has no label {label!r}. {remedy}"

    from_data = from_data or axis.table is not None or any(each.table is not None for each in wanted.axes)
    refuse_each(found < 0, describe, DataError if from_data else ModelError)
    return found


def find_positions(axis: Axis, wanted: Value, owner: str) -> Array:
    places, from_data = wanted.flat, any(each.table is not None for each in wanted.axes)
    # A negative position in a table is more likely a code for "missing" than a count from the end.
    valid = (places == np.floor(places)) & (places >= (0 if from_data else -axis.size)) & (places < axis.size)
    refuse_each(
        ~valid,
        lambda k: (
            f"{at_element(wanted.axes, k)}{owner} has no position {places[k]:g}. "
            f"Positions run from 0 to {axis.size - 1}."
        ),
        DataError if from_data else ModelError,
    )
    return places.astype(np.int64) % max(axis.size, 1)


def pick(whole: Value, indices: list[Value | slice]) -> Value:
    """Each index holds positions along the next axis. Together their shapes lead, and the other axes follow."""
    indices = indices + [slice(None)] * (len(whole.axes) - len(indices))
    leading = common_axes([each for each in indices if isinstance(each, Value)])
    kept, flat = [], np.zeros((size_of(leading), 1), np.int64)
    for k, (axis, index) in enumerate(zip(whole.axes, indices, strict=True)):
        stride = size_of(whole.axes[k + 1 :])
        if isinstance(index, Value):
            flat = flat + stride * np.reshape(index.on(leading), (-1, 1))
            continue
        places = np.arange(axis.size)[index]
        kept.append(axis if index == slice(None) else Axis("position", len(places)))
        size_of((*leading, *kept))
        flat = (flat[:, :, None] + stride * places).reshape(len(flat), -1)
    return Value((*leading, *kept), take(whole.flat, flat.ravel()))


def stack(items: list[Value], axis: Axis, crossed: Axes) -> Value:
    """A list of values. Its axis follows their plates and leads their own lists, as a matrix's rows do."""
    axes = common_axes(items, crossed)
    size, lists = size_of(axes), tuple(each for each in axes if each.kind in ("position", "vector", "keys"))
    size_of((axis, *axes))
    pieces = [item.on(axes) for item in items]
    joined = concatenate([np.full(size, each) if np.isscalar(each) else each for each in pieces])
    target = (*(each for each in axes if each not in lists), axis, *lists)
    return Value(target, Value((axis, *axes), joined).on(target))


def choose_axes(value: Value, plates: Axes | None, function: str) -> list[int]:
    """The axes along which a function works: those named, or the only one, or a last one that is a list."""
    if plates is None:
        if len(value.axes) > 1 and value.axes[-1].kind not in ("position", "vector"):
            raise ModelError(f"{function} has several plates to work along. Say which with over=.")
        return list(range(len(value.axes)))[-1:]
    pairs = pair_up(plates, value.axes)
    for plate, pair in zip(plates, pairs, strict=True):
        if plate.rows in value.axes:
            raise ModelError(f"{function} is over rows here, not over {plate.column}. For one result a label, use by=.")
        if pair is None:
            raise mismatch(plate, value.axes)
    return [pair[0] for pair in pairs if pair is not None]


def _members(value: Value, along: list[int]) -> tuple[Axes, Array]:
    """The other axes, and a row of elements for each of their cells."""
    elements = np.moveaxis(np.arange(value.size).reshape(shape_of(value.axes)), along, range(-len(along), 0))
    others = tuple(axis for k, axis in enumerate(value.axes) if k not in along)
    return others, elements.reshape(size_of(others), -1)


def _groups(members: Array, width: int, weights: Any = 1.0) -> Rows:
    starts = np.arange(len(members) + 1) * members.shape[1]
    return make_rows(np.broadcast_to(weights, members.shape).ravel(), members.ravel(), starts, width)


def _reduce(kind: str, groups: Rows, flat: Any) -> Any:
    if kind in ("series", "parallel"):
        return reduce("prod", groups, flat) if kind == "series" else 1 - reduce("prod", groups, 1 - flat)
    if kind == "mean":
        return reduce("sum", sparse.diags_array(1 / np.maximum(np.diff(groups.indptr), 1)) @ groups, flat)
    return reduce(kind, groups, flat)


def reduce_along(kind: str, value: Value, along: list[int]) -> Value:
    others, members = _members(value, along)
    return Value(others, _reduce(kind, _groups(members, value.size), value.flat))


def reduce_by(kind: str, value: Value, plate: Axis) -> Value:
    """One result for each label of a column, from its rows. A plate from the same table counts once a label."""
    assert plate.rows is not None and plate.codes is not None
    source = next((axis for axis in value.axes if axis.rows is plate.rows), plate.rows)
    others = tuple(axis for axis in value.axes if axis is not source)
    member = np.arange(source.size) if source.codes is None else source.codes
    groups = Rows((np.ones(len(member)), (plate.codes, member)), shape=(plate.size, source.size)).sign()
    groups = Rows(sparse.kron(groups, sparse.eye_array(size_of(others))))
    return Value((plate, *others), _reduce(kind, groups, value.on((source, *others))))


def k_of_n(needed: Value, value: Value, along: list[int]) -> Value:
    """The chance that at least k parts work, given each one's own chance, if they fail independently given those."""
    others, members = _members(value, along)
    k, n = needed.flat[0] if needed.is_known and not needed.axes else np.nan, members.shape[1]
    if k not in range(1, n + 1):
        raise ModelError(f"k_of_n takes a whole number k from 1 to the {n} parts, and then their reliabilities.")
    if n > MOST_PARTS:
        raise TooLargeError(f"k_of_n takes at most {MOST_PARTS:,} parts, not {n:,}.")

    def at_least(*chances: Array) -> Array:
        reached: list[Any] = [1.0] + [0.0] * int(k)
        for chance in chances:
            reached[1:] = [more + chance * (fewer - more) for fewer, more in pairwise(reached)]
        return reached[-1]

    return Value(others, apply(Operation("k_of_n", at_least), *(take(value.flat, each) for each in members.T)))


def cumsum(value: Value, along: list[int]) -> Value:
    _, members = _members(value, along)
    if value.is_known:
        totals = np.empty(value.size)
        totals[members] = np.cumsum(value.flat[members], axis=1)
        return Value(value.axes, totals)
    if members.size * members.shape[1] > 2 * MOST_ELEMENTS:
        raise TooLargeError(
            f"cumsum of {members.shape[1]:,} uncertain quantities is too long. State each from the last."
        )
    later, earlier = np.tril_indices(members.shape[1])
    entries = members[:, later].ravel(), members[:, earlier].ravel()
    return Value(
        value.axes,
        reduce("sum", Rows((np.ones(len(entries[0])), entries), shape=(value.size,) * 2), value.flat),
    )


def softmax(value: Value, along: list[int]) -> Value:
    exponentials = Value(value.axes, apply("exp", value.flat - reduce_along("max", value, along).on(value.axes)))
    return Value(value.axes, exponentials.flat / reduce_along("sum", exponentials, along).on(value.axes))


def outer(left: Value, right: Value) -> Value:
    axes = left.axes + right.axes
    rows, columns = np.divmod(np.arange(size_of(axes)), right.size)
    return Value(axes, take(left.flat, rows) * take(right.flat, columns))


def matmul(left: Value, right: Value) -> Value:
    """Contracts the last axis of the left with the first of the right."""
    if not left.axes or not right.axes:
        raise ModelError("@ needs a vector or a matrix on each side. Use * for a single number.")
    inner, axes = left.axes[-1], left.axes[:-1] + right.axes[1:]
    aligned = Value(right.axes[:1], np.arange(right.axes[0].size)).on((inner,))
    width, count = size_of(right.axes[1:]), size_of(axes)
    if left.is_known and right.is_known:
        return Value(axes, (left.flat.reshape(-1, inner.size) @ right.flat.reshape(-1, width)[aligned]).ravel())
    if right.is_known and isinstance(left.flat, Linear) and is_unit(left.flat.forms) and not left.flat.offset.any():
        return Value(axes, _variables_times(left.flat.forms, right.flat.reshape(-1, width)[aligned]))
    size_of((*axes, inner))
    rows, columns = np.divmod(np.arange(count), width)
    lefts, rights = rows[:, None] * inner.size + np.arange(inner.size), aligned * width + columns[:, None]
    if left.is_known or right.is_known:
        known, weights, unknown, members = (
            (left, lefts, right, rights) if left.is_known else (right, rights, left, lefts)
        )
        return Value(axes, reduce("sum", _groups(members, unknown.size, known.flat[weights]), unknown.flat))
    products = take(left.flat, lefts.ravel()) * take(right.flat, rights.ravel())
    return Value(axes, reduce("sum", _groups(np.arange(lefts.size).reshape(lefts.shape), lefts.size), products))


def _variables_times(forms: Rows, matrix: Array) -> Linear:
    """Runs of lone variables times a matrix, with no sparse product, since a chain may have millions."""
    column, row = np.nonzero(matrix.T)
    variables, scales = (each.reshape(-1, len(matrix)) for each in (forms.indices, forms.data))
    if (count := len(row) * len(scales)) > MOST_COEFFICIENTS:
        raise TooLargeError(
            f"it would have {count:,} coefficients, and the limit is {MOST_COEFFICIENTS:,}. "
            "For a chain, give the rows to model.filter() in batches."
        )
    values = np.tile(matrix[row, column], len(scales)) if (scales == 1).all() else scales[:, row] * matrix[row, column]
    lengths = np.tile(np.bincount(column, minlength=matrix.shape[1]).astype(np.int32), len(scales))
    starts = np.concatenate([np.zeros(1, np.int32), np.cumsum(lengths, dtype=np.int32)])
    product = make_rows(values.ravel(), np.take(variables, row, axis=1).ravel(), starts, forms.shape[1])
    if not (np.diff(variables, axis=1) > 0).all():
        product.sum_duplicates()
        product.eliminate_zeros()
    return Linear(np.zeros(len(lengths)), product)


def times_each(matrix: Value, vectors: Value) -> Value:
    """A matrix, or one for each time, times the vector at each time."""
    if not matrix.axes:
        raise ModelError("@ needs a vector or a matrix on each side. Use * for a single number.")
    inner, varying = vectors.axes[-1], [axis for axis in matrix.axes[:-1] if (axis.rows or axis).kind == "rows"]
    if varying and varying[0].table is not vectors.axes[0].table and len(matrix.axes) == 2:
        varying = []
    if not varying and len(matrix.axes) <= 2:
        return matmul(vectors, Value(matrix.axes[::-1], matrix.on(matrix.axes[::-1])))
    leading = common_axes([Value(matrix.axes[:1], None), Value(vectors.axes[:-1], None)])
    axes = (*leading, *matrix.axes[1:-1], inner)
    own = Value((*matrix.axes[:-1], inner), matrix.on((*matrix.axes[:-1], inner)))
    return reduce_along("sum", Value(axes, own.on(axes) * vectors.on(axes)), [len(axes) - 1])


def plate_of(labels: Array, kind: Any = "plate") -> Axis:
    """An axis of labels that must all differ."""
    distinct, codes = Labels.first_seen(labels)
    if len(distinct) < len(labels):
        repeated = distinct.values[np.bincount(codes) > 1].tolist()
        raise ModelError(f"the label {listing(list(map(repr, repeated)))} is given twice. Give each once.")
    return Axis(kind, len(distinct), distinct)
