"""Axes, and the rules by which two of them meet. Nothing is crossed or matched by accident."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from previse.engines.arrays import Array
from previse.errors import DataError, ModelError, PreviseError, listing
from previse.inference.data.labels import Labels
from previse.inference.data.tables import Table

#: From the least to the most particular: a literal list, a node's own list, a dict, a plate over a count or
#: a list, a plate over a column, and a table's rows.
Kind = Literal["position", "vector", "keys", "plate", "column", "rows"]


@dataclass(frozen=True, eq=False)
class Axis:
    kind: Kind
    size: int
    named: Labels | None = None
    table: Table | None = None
    #: For a plate over a column: its name, the place of each row's label, and the table's rows.
    column: str = ""
    codes: Array | None = None
    rows: Axis | None = None
    #: Whether each row has a label of its own, in the rows' order.
    in_order: bool = False

    @cached_property
    def labels(self) -> Labels:
        return Labels.counting(self.size) if self.named is None else self.named

    @property
    def goes_by_position(self) -> bool:
        return self.kind in ("position", "vector") or (self.kind == "rows" and not self.is_filed)

    @property
    def is_filed(self) -> bool:
        """Whether these are the rows of a file or frame, whose order means nothing."""
        return self.kind == "rows" and self.table is not None and self.table.kind != "arrays"

    def describe(self) -> str:
        if self.kind == "rows" and self.table is not None:
            return (
                f"the {self.size:,} rows of {self.table.title if self.is_filed else listing(list(self.table.cells), 3)}"
            )
        if self.kind == "column":
            return f"the {self.size:,} labels of {self.column}"
        if self.named is not None:
            return (
                f"the {self.size:,} labels {listing(self.named.values[:5].tolist(), 4).replace(' and 1 more', ', ...')}"
            )
        return f"a list of {self.size:,}"


SAME = np.zeros(0, np.int64)


def lookup(source: Axis, target: Axis, by_position: bool) -> Array | None:
    """For each element of the target, the source's element that it meets; or SAME; or None if they do not meet."""
    if source is target:
        return SAME
    if source.kind == "column" and source.rows is target:
        return SAME if source.in_order else source.codes
    if source.named is not None and target.named is not None:
        # Two columns of one table are different plates, even if their labels happen to agree.
        if source.size != target.size or (source.rows is not None and source.rows is target.rows):
            return None
        found = source.named.find(target.named.values)
        return None if (found < 0).any() else SAME if (np.diff(found) > 0).all() else found
    if not by_position or not (source.goes_by_position or target.goes_by_position) or target.rows is source:
        return None
    if source.size == target.size:
        kinds = {source.kind, target.kind}
        return None if "vector" in kinds and (source.is_filed or target.is_filed) else SAME
    if source.rows is not None and target.goes_by_position and source.rows.size == target.size:
        return source.codes
    return None


def pair_up(sources: tuple[Axis, ...], targets: tuple[Axis, ...]) -> list[tuple[int, Array] | None]:
    """For each source axis, its target's place and the lookup. Identity and labels come before position."""
    pairs: list[tuple[int, Array] | None] = [None] * len(sources)
    for rule in ("identity", "label", "position"):
        for s in reversed(range(len(sources))):
            source, taken = sources[s], {pair[0] for pair in pairs if pair is not None}
            # Vector values occupy the last axis, and rows the first.
            places = list(range(len(targets)))[:: 1 if source.kind == "rows" else -1]
            for t in places if pairs[s] is None else ():
                if (t in taken and source.rows is not targets[t]) or (rule == "identity" and source is not targets[t]):
                    continue
                index = lookup(source, targets[t], rule == "position")
                if index is not None:
                    pairs[s] = t, index
                    break
    return pairs


def more_particular(one: Axis, other: Axis) -> Axis:
    """Of two axes that meet, the one that their result keeps."""
    if one.rows is other or other.rows is one or one.size != other.size:
        return (one.rows or other.rows) if one.rows is not None or other.rows is not None else one  # type: ignore[return-value]
    order = ["position", "vector", "keys", "rows", "plate", "column"]
    return max(one, other, key=lambda axis: 9 if axis.is_filed else order.index(axis.kind))


def mismatch(one: Axis, others: tuple[Axis, ...]) -> PreviseError:
    """Why an axis meets none of the others, and what would mend it."""
    if not others:
        return ModelError(f"one value is needed, but there are {one.describe()}.")
    other = next((each for each in others if (each.named is None) == (one.named is None)), others[-1])
    text = f"{one.describe()} cannot be matched with {' by '.join(each.describe() for each in others)}"
    kind = DataError if any(each.table is not None for each in (one, other)) else ModelError
    if one.named is not None and other.named is not None and "keys" in (one.kind, other.kind):
        given, plate = (one, other) if one.kind == "keys" else (other, one)
        unknown = given.labels.values[plate.labels.find(given.labels.values) < 0].tolist()
        absent = plate.labels.values[given.labels.find(plate.labels.values) < 0].tolist()
        fault = (
            f"unknown label {listing(list(map(repr, unknown)))}"
            if unknown
            else f"no value for {listing(list(map(repr, absent)))}"
        )
        return kind(f"the dict has {fault}. Its keys must be {plate.describe()}.")
    if (
        (one.is_filed or other.is_filed)
        and (one.kind, other.kind) != ("rows", "rows")
        and "position" not in (one.kind, other.kind)
    ):
        return kind(f"{text}. Say which label each row is about with an index, as in x[column].")
    if one.named is not None and other.named is not None:
        return kind(f"{text}. Pick labels with an index, or cross the plates with over=(a, b) or outer(a, b).")
    return kind(f"{text}: the lengths or shapes differ. Correct them, or look one up in the other with an index.")
