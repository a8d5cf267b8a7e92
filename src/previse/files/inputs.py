"""Whatever users give as data (paths, frames, mappings, or lists of those) as one dataset."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from previse.errors import DataError, PreviseError, collecting, raise_all
from previse.files.delimited import make_table, match_headers, read_delimited, stem_of
from previse.files.networks.uai import read_evidence
from previse.files.records import are_records, as_array, as_table, read_json, read_parquet
from previse.files.text import ending, read_text
from previse.files.workbooks import read_workbook
from previse.inference.data.dataset import Dataset, GivenRevision
from previse.inference.data.tables import Table
from previse.language.evidence import Likelihood, Revision
from previse.language.expressions import Expression, freeze, normalise
from previse.language.graph import Graph


@dataclass(frozen=True)
class TableFile:
    path: Path
    encoding: str | None = None
    sheet: str | None = None


def read_table(path: str | os.PathLike[str], encoding: str | None = None, sheet: str | None = None) -> TableFile:
    """A file that is not UTF-8, or one sheet of a workbook, to be given as data in place of its path."""
    return TableFile(Path(path), encoding, sheet)


def load_data(data: Any, graph: Graph, columns: Collection[str] = ()) -> Dataset:
    """`columns` are wanted besides those of the model."""
    loader = _Loader(graph, columns)
    errors: list[PreviseError] = []
    for item in [] if data is None else data if isinstance(data, list | tuple) else [data]:
        with collecting(errors):
            loader.add(item)
    raise_all(errors)
    return Dataset(tuple(loader.tables), loader.constants, tuple(loader.revisions))


class _Loader:
    def __init__(self, graph: Graph, columns: Collection[str]) -> None:
        self._names = graph.names | set(columns)
        self._table_names, self._has_states = graph.table_names, bool(graph.tabulated)
        leaves = {name for name, node in graph.nodes.items() if not node.is_derived and not graph.children[name]}
        #: Only inputs, and nodes that are childless or discrete, claim a header in another case.
        self._headers = leaves | graph.tabulated | {each.name for each in graph.columns} | set(columns)
        self._in_time = any(getattr(graph.nodes[name].definition.times, "kind", "") == "rows" for name in graph.chains)
        self.tables: list[Table] = []
        self.constants: dict[str, Any] = {}
        self.revisions: list[GivenRevision] = []

    def add(self, item: Any, name: str | None = None) -> None:
        if isinstance(item, str | os.PathLike | TableFile):
            file = item if isinstance(item, TableFile) else read_table(item)
            self._add_file(file, name)
        elif isinstance(item, Mapping):
            self._add_mapping(item, name)
        elif _is_frame(item):
            self.tables.append(self._from_frame(item, name))
        else:
            raise DataError(
                "data must be a path, a data frame, a mapping from names to values, or a list of these, not "
                f"{type(item).__name__}."
            )

    def _add_file(self, file: TableFile, name: str | None) -> None:
        path, kind = file.path, ending(file.path)
        if kind == ".evid":
            self._add_mapping(read_evidence(read_text(path)), None)
        elif kind in (".xlsx", ".xlsm"):
            self.tables += read_workbook(path, self._headers, name, file.sheet, self._in_time)
        elif kind in (".xls", ".ods", ".numbers", ".xlsb"):
            raise DataError(f"{path.name} is a kind of workbook that is not read. Save it as .xlsx, or as CSV.")
        elif kind in (".parquet", ".pq"):
            self.tables.append(
                replace(self._from_frame(read_parquet(path), name or stem_of(path)), kind="file", title=path.name)
            )
        elif kind in (".json", ".jsonl", ".ndjson"):
            self._add_json(read_json(path, file.encoding, kind != ".json"), path, name)
        else:
            self.tables.append(read_delimited(path, self._headers, file.encoding, name, self._in_time))

    def _add_json(self, found: Any, path: Path, name: str | None) -> None:
        """Text in it is only ever a label, never the path of another file."""
        if are_records(found):
            self.tables.append(as_table(found, path, self._headers, name))
            return
        by_length: dict[int, list[tuple[str, Any]]] = {}
        for key, value in zip(match_headers(list(found), self._headers), found.values(), strict=True):
            if are_records(value):
                self.tables.append(as_table(value, path, self._headers, key))
            elif isinstance(value, list):
                by_length.setdefault(len(value), []).append((key, as_array(key, value)))
            elif key in self.constants:
                raise DataError(f"{key!r} is given twice. Give it once.")
            else:
                self.constants[key] = freeze(value)
        for size, columns in by_length.items():
            own = (name or stem_of(path)) if len(by_length) == 1 else None
            self.tables.append(make_table(own, "arrays", path.name, *map(list, zip(*columns, strict=True)), size))  # type: ignore[arg-type, call-arg]

    def _add_mapping(self, mapping: Mapping[Any, Any], table: str | None) -> None:
        by_length: dict[int, dict[str, Any]] = {}
        for key, value in mapping.items():
            names = tuple(_name_of(each) for each in (key if isinstance(key, tuple) else (key,)))
            several = isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Revision | Likelihood)
            if isinstance(value, Revision | Likelihood) or several:
                if not all(isinstance(each, Revision | Likelihood) for each in (value if several else [value])):
                    raise DataError(f"{key!r} mixes revisions and values. Give them in separate mappings, in a list.")
                self.revisions += [GivenRevision(names, each) for each in (value if several else [value])]
            elif len(names) != 1:
                raise DataError(f"several names, as in {key!r}, can have only a Revision. Give values name by name.")
            elif self._is_table(names[0], value):
                self.add(value, names[0])
            elif isinstance(frozen := _as_value(names[0], value), np.ndarray):
                by_length.setdefault(len(frozen), {})[names[0]] = frozen
            elif names[0] in self.constants:
                raise DataError(f"{names[0]!r} is given twice. Give it once.")
            else:
                self.constants[names[0]] = frozen
        if table is not None and len(by_length) > 1:
            lengths = ", ".join(f"{next(iter(columns))} has {size}" for size, columns in by_length.items())
            raise DataError(f"the columns of the table {table!r} differ in length: {lengths}. Make them equal.")
        self.tables += [
            Table(table, "arrays", columns, size, table or "the data") for size, columns in by_length.items()
        ]

    def _is_table(self, name: str, value: Any) -> bool:
        if name not in self._table_names and (name in self._names or (self._has_states and _is_word(value))):
            return False
        if isinstance(value, Mapping):
            return bool(value) and all(isinstance(key, str) and np.ndim(each) > 0 for key, each in value.items())
        return isinstance(value, str | os.PathLike | TableFile) or _is_frame(value)

    def _from_frame(self, frame: Any, name: str | None) -> Table:
        pandas = sys.modules.get("pandas")
        if pandas is not None and isinstance(frame, pandas.DataFrame):
            levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
            headers = list(map(str, frame.columns))
            columns = [_from_series(frame.iloc[:, k]) for k in range(frame.shape[1])]
        else:
            import narwhals

            frame = narwhals.from_native(frame)
            frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
            headers, columns = frame.columns, [_compact(frame[each].to_numpy()) for each in frame.columns]
        if not len(frame):
            raise DataError(f"{name or 'the data frame'} has no rows. For the prior, give no data.")
        return make_table(
            name,
            "frame",
            name or "the data frame",
            match_headers(headers, self._headers),
            columns,
            len(frame),
        )


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and not Path(value).suffix


def _is_frame(item: Any) -> bool:
    return hasattr(item, "columns") or hasattr(item, "collect_schema")


def _name_of(key: Any) -> str:
    if not isinstance(key, str | Expression) or (isinstance(key, Expression) and key.kind not in ("node", "data")):
        raise DataError(f"the key {key!r} is not a name. To give some labels, put a dict under the node's name.")
    return normalise(key if isinstance(key, str) else key.name)


def _from_series(series: Any) -> Any:
    plain = isinstance(series.dtype, np.dtype) and series.dtype.kind != "O"
    return _compact(series.to_numpy() if plain else series.to_numpy(object, na_value=None))


def _compact(array: Any) -> Any:
    """A private copy, with text as objects."""
    return array.astype(object) if array.dtype.kind in "US" else np.array(array)


def _as_value(name: str, value: Any) -> Any:
    """An array by row, or else a constant."""
    pandas = sys.modules.get("pandas")
    if (
        pandas is not None
        and isinstance(value, pandas.Series)
        and (value.index.dtype.kind in "iuM" or not value.index.is_unique)
    ):
        return _from_series(value)
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    if isinstance(value, list | tuple | range):
        return as_array(name, value)
    if (
        hasattr(value, "__array__")
        and np.ndim(value)
        and not (pandas and isinstance(value, pandas.Series | pandas.DataFrame))
    ):
        return _compact(np.asarray(value))
    return freeze(value)
