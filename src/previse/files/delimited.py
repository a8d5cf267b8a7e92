"""CSV and its kin. Cells are split as text and nothing is skipped but blank rows; the model says what they mean."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterable
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from previse.errors import DataError
from previse.files.station import as_station_table
from previse.files.text import read_text, replacing
from previse.inference.data.tables import Table, refuse_each
from previse.language.expressions import normalise

_SEPARATORS = ",;\t| "
#: The header is sought among this many lines.
PREAMBLE = 50


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def match_headers(headers: list[str], wanted: Collection[str]) -> list[str]:
    """Headers under the model's own names, where they differ from those only in case and spacing."""
    headers = [each if normalise(each) in wanted else each.strip() for each in map(normalise, headers)]
    absent: dict[str, list[str]] = {}
    for name in set(wanted) - set(headers):
        absent.setdefault(_loosely(name), []).append(name)
    matches = [[] if each in wanted else absent.get(_loosely(each), []) for each in headers]
    return [match[0] if len(match) == 1 else each for each, match in zip(headers, matches, strict=True)]


def make_table(
    name: str | None,
    kind: Any,
    title: str,
    headers: list[str],
    columns: list[Any],
    size: int,
    lines: Any = None,
) -> Table:
    repeated = (
        frozenset(each for k, each in enumerate(headers) if each in headers[:k])
        if len(set(headers)) < len(headers)
        else frozenset()
    )
    return Table(name and normalise(name), kind, dict(zip(headers, columns, strict=True)), size, title, lines, repeated)


def read_delimited(
    path: Path, wanted: Collection[str], encoding: str | None = None, name: str | None = None, in_time: bool = False
) -> Table:
    """If the rows are `in_time`, one of empty cells is a time at which nothing was seen."""
    lines = io.StringIO(read_text(path, encoding), newline="").readlines()
    lines = as_station_table(lines) or lines
    separator, start = _find_header(lines, wanted)
    lines = [each.strip().expandtabs(1) + "\n" for each in lines] if separator == " " else lines
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True)
    rows = []
    ends = []
    try:
        for row in reader:
            rows.append(tuple(row))
            ends.append(reader.line_num)
    except csv.Error as error:
        raise DataError(
            f"line {start + (ends[-1] if ends else 0) + 1} of {path.name}: {error}. Check its quotes."
        ) from None
    filled = np.array([bool(row and (row[0].strip() or "".join(row).strip())) for row in rows], bool)
    if not filled[1:].any():
        raise DataError(f"{path.name} has no rows of data. It needs a header, and then a row for each record.")
    header, width = match_headers(list(rows[0]), wanted), len(rows[0])
    # In a lone column, a blank line between values is a missing value.
    inside = np.arange(1, np.flatnonzero(filled)[-1] + 1)
    kept = inside[filled[inside] | (width == 1) | (in_time and np.array([len(rows[k]) == width for k in inside]))]
    body = [rows[k] or ("",) for k in kept.tolist()]
    numbers = np.array(ends)[kept - 1] + start + 1
    named = max((k + 1 for k, each in enumerate(header) if each), default=width)
    if set(map(len, body)) != {width}:
        refuse_each(
            np.array([len(row) < named or (len(row) > width and bool("".join(row[width:]).strip())) for row in body]),
            lambda k: (
                f"line {numbers[k]} of {path.name} has {len(body[k])} cells, but the header has {width}. "
                f"Give it one for each column, and quote any cell that holds {separator!r}."
            ),
        )
    if ends[-1] > len(ends) and sum(line.count('"') for line in lines[start:]) % 2:
        raise DataError(
            f"line {numbers[np.argmax(np.diff(ends)[kept - 1])]} of {path.name} opens a quote that is never closed. "
            "Close it."
        )
    columns = [list(map(itemgetter(k), body)) for k in range(named)]
    return make_table(name or stem_of(path), "file", path.name, header[:named], columns, len(body), numbers)


def stem_of(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def named_columns(cells: Iterable[str], wanted: Collection[str]) -> int:
    """How many of the model's columns a row names."""
    return len({_loosely(name) for name in wanted}.intersection(_loosely(normalise(cell)) for cell in cells))


def _find_header(lines: list[str], wanted: Collection[str]) -> tuple[str, int]:
    """The separator and line that name the most of the model's columns; failing that, the first with several cells."""
    loose, best = {_loosely(name) for name in wanted}, (0, False, 0, 0, _SEPARATORS[0])
    for number, line in enumerate(lines[:PREAMBLE]):
        for separator in _SEPARATORS:
            row = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            cells = [_loosely(normalise(cell)) for cell in row if cell.strip()]
            score = (len(loose.intersection(cells)), len(cells) > 1, -number, len(cells), separator)
            # Spaces also part the words of a title or of one name, so they must show two of the model's columns.
            cells = cells if separator != " " or (score[0] > 1 and not set(line) & set(",;|")) else []
            best = score if cells and (score[:4] > best[:4] or not best[3]) else best
    return best[4], -best[2]


def as_text(cell: Any) -> Any:
    """A cell that a spreadsheet will show, and not run as a formula."""
    if (
        isinstance(cell, str)
        and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        and not re.fullmatch(r"[+-][\d.]+(e[+-]?\d+)?", cell)
    ):
        return f"'{cell}"
    return "" if cell is None or cell != cell else cell


def write_rows(file: Any, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(as_text, row) for row in rows)


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    with replacing(path) as file:
        write_rows(file, rows)
