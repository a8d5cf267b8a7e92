"""Tables and their columns. A cell becomes a number or a label only when the model uses it as one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from previse.engines.arrays import Array, starts_of
from previse.errors import DataError, PreviseError, raise_all
from previse.inference.data.labels import as_labels

#: Faults of one kind that are listed one by one.
MOST_LISTED = 10
_WORDS = dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"), np.nan)
_WORDS |= {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. ])\d{3}")


def refuse_each(faulty: Any, describe: Callable[[int], str], kind: type[PreviseError] = DataError) -> None:
    """Raise one error that describes the first few of the marked elements, if any are marked."""
    if np.any(faulty):
        at = np.flatnonzero(faulty)
        more = [kind(f"{len(at) - MOST_LISTED:,} more have the same fault.")] * (len(at) > MOST_LISTED)
        raise_all([kind(describe(int(k))) for k in at[:MOST_LISTED]] + more)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of one length. A file's cells are text, and `lines` says where each row began."""

    name: str | None
    kind: Literal["file", "frame", "arrays"]
    cells: Mapping[str, Any]
    size: int
    title: str = "the data"
    lines: Array | None = None
    #: Names that head more than one column.
    repeated: frozenset[str] = frozenset()
    #: The tables that this one joins end to end, which then hold its cells.
    pieces: tuple[Table, ...] = ()
    _columns: dict[str, Column] = field(default_factory=dict, init=False)

    def column(self, name: str) -> Column:
        if name in self.repeated:
            raise DataError(f"{self.title} has two columns named {name!r}. Rename or remove one.")
        return self._columns.setdefault(name, Column(name, self))

    def take(self, rows: Array) -> Table:
        """Some rows, given in rising order, as a table of their own."""
        if not self.pieces:
            cells = {
                name: [each[k] for k in rows] if isinstance(each, list) else each[rows]
                for name, each in self.cells.items()
            }
            return replace(
                self, cells=cells, size=len(rows), lines=None if self.lines is None else np.asarray(self.lines)[rows]
            )
        starts = starts_of([piece.size for piece in self.pieces])
        spans = zip(self.pieces, starts, np.split(rows, np.searchsorted(rows, starts[1:-1])), strict=False)
        pieces = tuple(piece.take(at - start) for piece, start, at in spans if len(at))
        cells = dict.fromkeys(name for piece in pieces for name in piece.cells)
        return pieces[0] if len(pieces) == 1 else replace(self, cells=cells, size=len(rows), pieces=pieces)

    def place(self, row: int) -> str:
        for piece in self.pieces:
            if row < piece.size:
                return piece.place(row)
            row -= piece.size
        return f"row {row + 1} of {self.title}" if self.lines is None else f"line {self.lines[row]} of {self.title}"


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    table: Table

    @property
    def _cells(self) -> Any:
        return self.table.cells[self.name]

    @cached_property
    def numbers(self) -> Array:
        """By row, with NaN where a value is missing."""
        cells = self._cells
        if self.table.pieces:
            return self._joined(lambda column: column.numbers)
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            return cells.astype(float, copy=False)
        shape, flat = ((len(cells),), cells) if isinstance(cells, list) else (cells.shape, cells.ravel().tolist())
        try:
            return np.fromiter(map(float, flat), float, len(flat)).reshape(shape)
        except (TypeError, ValueError, OverflowError):
            return self._read_numbers([str(each).strip() for each in flat]).reshape(shape)

    def _joined(self, read: Callable[[Column], Array]) -> Array:
        """A piece that lacks the column has missing values in it."""
        found = {id(each): read(each.column(self.name)) for each in self.table.pieces if self.name in each.cells}
        shapes = {each.shape[1:] for each in found.values()}
        if len(shapes) > 1:
            raise DataError(f"the rows of {self.name!r} differ in length from one batch to the next. Make them equal.")
        (shape,) = shapes
        blanks = (replace(each, cells={self.name: np.full((each.size, *shape), np.nan)}) for each in self.table.pieces)
        pairs = zip(self.table.pieces, blanks, strict=True)
        return np.concatenate(
            [found[id(each)] if id(each) in found else read(blank.column(self.name)) for each, blank in pairs]
        )

    def typed(self, as_label: bool) -> Any:
        """Numbers if they all are, unless it holds labels; otherwise the cells."""
        try:
            return self.labels if as_label else self.numbers
        except DataError:
            return self._joined(lambda column: np.array(column._cells, object)) if self.table.pieces else self._cells

    def _read_numbers(self, texts: list[str]) -> Array:
        marked = [each for each in set(texts) if "," in each]
        # "1,250" could be a thousand or so, unless another cell shows that commas mark decimals.
        commas = any(not _GROUPED.fullmatch(each) for each in marked) and not any("." in each for each in texts)
        read: dict[str, float | None] = {}
        for text in set(texts):
            try:
                plain = text.replace("−", "-")
                read[text] = float(plain.replace(",", ".") if commas else plain)
            except ValueError:
                read[text] = _WORDS.get(text.casefold())
        width = len(texts) // max(self.table.size, 1)

        def describe(k: int) -> str:
            remedy = (
                "Write it with no thousands mark, and a point for decimals."
                if "," in texts[k]
                else "Correct it, or leave it empty."
            )
            return (
                f"{self.table.place(k // width)}: {texts[k]!r} in column {self.name!r} is not a plain number. {remedy}"
            )

        refuse_each(np.array([read[each] is None for each in texts]), describe)
        return np.array([read[each] for each in texts])

    @cached_property
    def labels(self) -> Array:
        cells = self._cells
        if self.table.pieces:
            return self._joined(lambda column: column.labels)
        if self.table.kind == "file" and isinstance(cells, list):
            cells = list(map(str.strip, cells))
            try:
                whole = list(map(int, cells))
                if list(map(str, whole)) == cells:
                    return np.array(whole, np.int64)
            except (ValueError, OverflowError):
                pass
        labels = as_labels(cells)
        if labels.dtype.kind == "O":
            missing = [each is None or each == "" or each != each for each in labels.ravel().tolist()]
            refuse_each(
                np.reshape(missing, (self.table.size, -1)).any(axis=1) if missing else np.zeros(0, bool),
                lambda row: (
                    f"{self.table.place(row)}: column {self.name!r} has no label. Fill it in, or remove the row."
                ),
            )
        return labels
