"""Data in JSON and in Parquet."""

from __future__ import annotations

import io
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from previse.errors import DataError, extra
from previse.files.delimited import make_table, match_headers, stem_of
from previse.files.text import read_bytes, read_text
from previse.inference.data.tables import Table


def read_parquet(path: Path) -> Any:
    arrow, parquet = (extra(each, "parquet") for each in ("pyarrow", "pyarrow.parquet"))
    try:
        return parquet.read_table(io.BytesIO(read_bytes(path))).to_pandas()
    except (arrow.ArrowException, OSError):
        raise DataError(f"{path.name} is not a Parquet file, or is damaged. Save it again.") from None


def read_json(path: Path, encoding: str | None, one_a_line: bool) -> Any:
    """A list of records; or an object of columns, single values and lists of records."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            twice = next(key for key, _ in pairs if sum(key == other for other, _ in pairs) > 1)
            raise DataError(f"an object in {path.name} has the key {twice!r} twice. Remove one.")
        return found

    text = read_text(path, encoding)
    try:
        found = (
            [json.loads(each, object_pairs_hook=unique) for each in text.split("\n") if each.strip()]
            if one_a_line
            else json.loads(text, object_pairs_hook=unique)
        )
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path.name} is not JSON: {error}. Correct it.") from None
    if not (are_records(found) or (isinstance(found, dict) and found)):
        raise DataError(f"{path.name} must hold a list of records, or an object with a list for each column.")
    return found


def are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def as_table(records: list[dict[str, Any]], path: Path, wanted: Collection[str], name: str | None) -> Table:
    """A key that a record lacks is a missing value."""
    keys = list(dict.fromkeys(key for each in records for key in each))
    columns = [[each.get(key) for each in records] for key in keys]
    cells = [as_array(key, each) for key, each in zip(keys, columns, strict=True)]
    return make_table(name or stem_of(path), "file", path.name, match_headers(keys, wanted), cells, len(records))


def as_array(name: str, value: list[Any] | tuple[Any, ...] | range) -> np.ndarray:
    try:
        array = np.array(value, dtype=object)
        kinds = set(map(type, array.flat))
    except (ValueError, RuntimeError):
        kinds = {list}
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        raise DataError(f"the rows of {name!r} differ in length. Make them equal, with None for a missing value.")
    return np.array(value) if all(issubclass(kind, int | float | np.number) for kind in kinds) else array
