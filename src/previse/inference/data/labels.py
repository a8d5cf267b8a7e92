"""Labels. They stay as typed, and match by their text: 7 is "7", but neither is "007"."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from previse.engines.arrays import Array, distinct


def as_labels(values: Any) -> Array:
    """Whole numbers as integers, and anything else as objects."""
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if array.dtype.kind == "O" and array.size and set(map(type, array.flat)) <= {int, float}:
        numeric = np.array(array.tolist())
        array = numeric if numeric.dtype.kind == "i" or (numeric.dtype.kind == "f" and _whole(numeric)) else array
    if array.dtype.kind in "iu" or (array.dtype.kind == "f" and _whole(array)):
        return array.astype(np.int64, copy=False)
    return (
        array.astype("datetime64[us]").astype(object) if array.dtype.kind == "M" else array.astype(object, copy=False)
    )


def _whole(array: Array) -> bool:
    return bool(((array == np.floor(array)) & (abs(array) < 2**53)).all())


def text_of(label: Any) -> str:
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


class Labels:
    """Distinct labels in order."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @staticmethod
    def counting(count: int) -> Labels:
        return Labels(np.arange(count))

    @staticmethod
    def first_seen(values: Array) -> tuple[Labels, Array]:
        """The distinct values in order of appearance, and each value's place among them."""
        if values.dtype.kind == "i":
            if (values[1:] > values[:-1]).all():
                return Labels(values), np.arange(len(values))
            first, codes = distinct(values)
            order, rank = np.argsort(first), np.empty(len(first), np.int64)
            rank[order] = np.arange(len(first))
            return Labels(values[first[order]]), rank[codes]
        places: dict[str, int] = {}
        codes = np.fromiter((places.setdefault(each, len(places)) for each in _texts(values)), np.int64, len(values))
        return Labels(values[distinct(codes)[0]]), codes

    def find(self, wanted: Array) -> Array:
        """The place of each wanted label, or −1."""
        if not len(self):
            return np.full(len(wanted), -1)
        if wanted.dtype.kind != "i" or self.values.dtype.kind != "i":
            places = self._places
            return np.fromiter((places.get(each, -1) for each in _texts(wanted)), np.int64, len(wanted))
        if self._is_a_run:
            found = wanted - self.values[0]
            return np.where((found >= 0) & (found < len(self)), found, -1)
        found = self._order[np.minimum(np.searchsorted(self.values[self._order], wanted), len(self) - 1)]
        return np.where(self.values[found] == wanted, found, -1)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {text: place for place, text in enumerate(_texts(self.values))}

    @cached_property
    def _is_a_run(self) -> bool:
        return bool((np.diff(self.values) == 1).all())

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.values)


def _texts(values: Array) -> list[str]:
    items = values.tolist()
    return items if set(map(type, items)) <= {str} else [text_of(each) for each in items]
