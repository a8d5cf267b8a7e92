"""Excel workbooks. Each sheet that names some of the model's columns is a table."""

from __future__ import annotations

import datetime
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from previse.errors import DataError, TooLargeError, listing
from previse.files.delimited import PREAMBLE, make_table, match_headers, named_columns, stem_of
from previse.files.text import MOST_UNPACKED, read_bytes
from previse.inference.data.labels import text_of
from previse.inference.data.tables import Table

MOST_CELLS = 50_000_000


def _text(cell: Any) -> str:
    """As it would be in a CSV file, but with every digit."""
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.date().isoformat() if value.time() == datetime.time() else value.isoformat()
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else text_of(value)


def _sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl

    content, found, count = read_bytes(path), dict[str, list[list[str]]](), 0
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings(action="ignore"):
            if sum(each.file_size for each in archive.infolist()) > MOST_UNPACKED:
                raise TooLargeError(f"{path} unpacks to more than {MOST_UNPACKED:,} bytes, which is the limit.")
            values, written = (
                openpyxl.load_workbook(io.BytesIO(content), True, data_only=each) for each in (True, False)
            )
            for sheet in (each for each in values.worksheets if each.sheet_state == "visible"):
                sheet.reset_dimensions()
                rows = found[sheet.title] = []
                for cells in sheet.iter_rows():
                    rows.append(list(map(_text, cells)))
                    if (count := count + len(cells) + 1) > MOST_CELLS:
                        raise TooLargeError(f"{path.name} has more than {MOST_CELLS:,} cells, which is the limit.")
                if unworked := [
                    cell
                    for row in sheet.iter_rows()
                    for cell in row
                    if cell.value is None and getattr(cell, "data_type", "") == "n" and hasattr(cell, "coordinate")
                ]:
                    _require_values(path, written[sheet.title], {cell.coordinate for cell in unworked})
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, SyntaxError, OSError, EOFError):
        raise DataError(
            f"{path.name} is not an Excel workbook, or is damaged or locked. Save it again as .xlsx."
        ) from None
    return found


def _require_values(path: Path, sheet: Any, empty: set[str]) -> None:
    """A formula that no spreadsheet program has worked out would pass for a missing value."""
    sheet.reset_dimensions()
    for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
        if cell.coordinate in empty:
            raise DataError(
                f"cell {cell.coordinate} of {path.name} is a formula with no stored value. "
                "Open the workbook and save it."
            )


def read_workbook(
    path: Path, wanted: Collection[str], name: str | None, sheet: str | None, in_time: bool
) -> list[Table]:
    """A lone table goes by the file's name, and several by their sheets'."""
    sheets = {title: rows for title, rows in _sheets(path).items() if any(map(any, rows))}
    if sheet is not None and sheet not in sheets:
        raise DataError(f"{path.name} has no sheet {sheet!r} with anything on it. It has {listing(list(sheets))}.")
    headers = {
        title: max(
            (named_columns(row, wanted), sum(map(bool, row)) > 1, any(row), -k) for k, row in enumerate(rows[:PREAMBLE])
        )
        for title, rows in sheets.items()
    }
    chosen = [sheet] if sheet else [title for title in sheets if headers[title][0]] or list(sheets)[:1]
    tables = []
    for title in chosen:
        start, rows = -headers[title][-1], sheets[title]
        header = match_headers(rows[start], wanted)
        filled = [k for k in range(start + 1, len(rows)) if "".join(rows[k]).strip()]
        if not filled:
            continue
        kept = list(range(start + 1, filled[-1] + 1)) if in_time or sum(map(bool, header)) == 1 else filled
        named = [k for k, each in enumerate(header) if each]
        columns = [[rows[k][place] if place < len(rows[k]) else "" for k in kept] for place in named]
        own, where = (
            (name or stem_of(path), path.name)
            if len(chosen) == 1
            else (title.strip(), f"sheet {title!r} of {path.name}")
        )
        tables.append(
            make_table(own, "file", where, [header[k] for k in named], columns, len(kept), np.array(kept) + 1)
        )
    if not tables:
        raise DataError(f"{path.name} has no rows of data. It needs a header, and then a row for each record.")
    return tables
