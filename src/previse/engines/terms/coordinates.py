"""Find the few linear forms on which each element of a term depends.

Forms that differ only in scale are the same form. That is how rows about one node become one source.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import (
    Array,
    Rows,
    distinct,
    is_unit,
    no_rows,
    row_lengths,
    scale_rows,
    scramble,
    stack_rows,
    take_rows,
    unit_rows,
)
from previse.engines.terms.algebra import JOINED_BY, NEUTRAL, fold
from previse.engines.terms.operations import OPERATIONS
from previse.engines.terms.term import (
    Coordinate,
    Curve,
    Linear,
    Quantity,
    Reduction,
    Term,
    linear_leaves,
    walk,
)
from previse.engines.terms.traversal import Pass, Recurse, evaluate, take

NO_FORM = -1


def identify(forms: Rows) -> tuple[Array, Array]:
    """A key for each form, and its scale: its first coefficient. A lone variable's key is its number."""
    if is_unit(forms):
        return forms.indices.astype(np.int64), forms.data
    forms.sort_indices()
    lengths = row_lengths(forms)
    filled = np.flatnonzero(lengths)
    keys, scales, firsts = np.full(len(lengths), NO_FORM), np.zeros(len(lengths)), forms.indptr[filled]
    if len(filled):
        scales[filled] = forms.data[firsts]
        # Coefficients that agree to 36 bits are the same, so rounding in their making does not matter.
        rounded = ((forms.data / np.repeat(scales, lengths)).view(np.int64) + (1 << 15)) >> 16
        hashes = np.add.reduceat(scramble(scramble(rounded) + forms.indices.astype(np.uint64)), firsts)
        longer = (hashes >> np.uint64(2)).view(np.int64) | (1 << 62)
        keys[filled] = np.where(lengths[filled] == 1, forms.indices[firsts], longer)
    return keys, scales


class FormBook:
    """The forms that keys stand for, each with a first coefficient of one."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._keys: list[Array] = []
        self._forms: list[Rows] = []

    def enter(self, forms: Rows) -> tuple[Array, Array]:
        keys, scales = identify(forms)
        longer = np.flatnonzero(keys >= self.width)
        if len(longer):
            self._keys.append(keys[longer])
            self._forms.append(scale_rows(take_rows(forms, longer), 1 / scales[longer]))
        return keys, scales

    def forms(self, keys: Array) -> Rows:
        lone = (keys >= 0) & (keys < self.width)
        if lone.all():
            return unit_rows(keys, self.width)
        known = np.concatenate([[NO_FORM], *self._keys, keys[lone]])
        table = stack_rows([no_rows(1, self.width), *self._forms, unit_rows(keys[lone], self.width)], self.width)
        first, _ = distinct(known)
        return take_rows(table, first[np.searchsorted(known[first], keys)])


@dataclass(frozen=True)
class Located:
    """Quantities in terms of coordinates. `keys` lists each element's forms, padded with NO_FORM."""

    quantities: list[Any]
    keys: Array

    @property
    def dimensions(self) -> Array:
        return (self.keys != NO_FORM).sum(axis=1)


def locate(quantities: list[Quantity], size: int, book: FormBook, widest: int) -> Located | None:
    """The quantities over coordinates, or None if a reduction takes more than `widest` elements."""
    if any(_breadth(term) > widest for term in walk(*quantities) if isinstance(term, Reduction)):
        return None
    spell_out = Pass(_spell_out)
    quantities = [spell_out(each) for each in quantities]
    leaves = linear_leaves(*quantities)
    entered = [book.enter(leaf.forms) for leaf in leaves]
    keys = np.column_stack([each for each, _ in entered]) if leaves else np.full((size, 1), NO_FORM)
    if len(leaves) > 1:
        keys = -np.sort(-keys, axis=1)
        keys[:, 1:][keys[:, 1:] == keys[:, :-1]] = NO_FORM
        keys = -np.sort(-keys, axis=1)
        keys = keys[:, : max(1, (keys != NO_FORM).any(axis=0).sum())]
    coordinates = {}
    for leaf, (own, scale) in zip(leaves, entered, strict=True):
        slot = (keys > own[:, None]).sum(axis=1) * (own != NO_FORM) if keys.shape[1] > 1 else np.broadcast_to(0, size)
        coordinates[id(leaf)] = Coordinate(leaf.offset, scale, slot)

    def replace(term: Any, again: Recurse) -> Term:
        if isinstance(term, Linear):
            return coordinates[id(term)]
        return Curve(term.operation, tuple(again(each) for each in term.arguments))

    return Located(list(map(Pass(replace), quantities)), keys)


def _breadth(term: Reduction) -> int:
    """How many copies of the innermost terms spelling this reduction out would make."""
    inner = max((_breadth(each) for each in _outermost_reductions(term.inner)), default=1)
    return int(row_lengths(term.groups).max(initial=1)) * inner


def _outermost_reductions(term: Term) -> list[Reduction]:
    found: list[Reduction] = []
    Pass(lambda each, again: found.append(each) if isinstance(each, Reduction) else [again(c) for c in each.children])(
        term
    )
    return found


def _spell_out(term: Any, again: Recurse) -> Any:
    """A reduction as elementwise operations on its first, second and later members."""
    if isinstance(term, Linear):
        return term
    if isinstance(term, Curve):
        return Curve(term.operation, tuple(again(each) for each in term.arguments))
    groups, lengths, members = term.groups, row_lengths(term.groups), []
    if not groups.nnz:
        return Linear(np.full(term.size, NEUTRAL[term.kind]), no_rows(term.size, 0))
    for place in range(lengths.max()):
        present = lengths > place
        entries = np.where(present, groups.indptr[:-1] + place, 0)
        member = again(take(term.inner, groups.indices[entries]))
        if (groups.data[entries] != 1).any():
            member = Curve(OPERATIONS["multiply"], (groups.data[entries], member))
        if not present.all():
            member = Curve(OPERATIONS["where"], (present * 1.0, blank(member, present), NEUTRAL[term.kind]))
        members.append(member)
    return fold(JOINED_BY[term.kind], members)


def blank(term: Term, kept: Array) -> Term:
    """The term, with no dependence on any variable outside the kept elements."""

    def cleared(each: Any, again: Recurse) -> Term:
        if isinstance(each, Linear):
            return Linear(each.offset, scale_rows(each.forms, kept * 1.0))
        if isinstance(each, Reduction):
            return Reduction(each.kind, scale_rows(each.groups, kept * 1.0), each.inner)
        return Curve(each.operation, tuple(again(argument) for argument in each.arguments))

    return Pass(cleared)(term)


def at_points(quantity: Quantity, rows: Array, points: Array) -> Array:
    """Some elements' values, given their coordinates by slot, element and point."""

    def leaf(coordinate: Coordinate) -> Array:
        picked = points[0] if len(points) == 1 else points[coordinate.slot[rows], np.arange(len(rows))]
        offset, scale = coordinate.offset[rows], coordinate.scale[rows]
        return picked if (scale == 1).all() and not offset.any() else offset[:, None] + scale[:, None] * picked

    values = evaluate(quantity, leaf, rows)
    return values if np.shape(values) == points.shape[1:] else np.broadcast_to(values, points.shape[1:]).copy()
