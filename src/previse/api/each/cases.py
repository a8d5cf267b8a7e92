"""The cases of `update_each`, and the data of any one of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np

from previse.engines.arrays import members_of
from previse.errors import DataError, listing, suggestion
from previse.files.inputs import load_data
from previse.inference.case import Case
from previse.inference.data.dataset import Dataset
from previse.inference.data.labels import Labels
from previse.inference.data.tables import Table
from previse.language.expressions import normalise


@dataclass(frozen=True)
class Cases:
    """`base` holds what they share. `table` has a row for each case, unless `groups` gives each case's rows."""

    base: Case
    table: Table
    groups: list[np.ndarray] | None = None
    labels: Any = None
    #: The level of the intervals that are kept; a Dask client; and how many cases make one piece of work.
    level: float = 0.9
    client: Any = None
    chunk: int | None = None
    #: What keys each case's random stream, if not its place.
    keys: np.ndarray | None = None

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.arange(len(self)) if self.keys is None else self.keys

    @property
    def digest(self) -> str:
        """Of what the cases observed."""
        found = []
        for name in sorted(set(self.names) & self.base.graph.observations):
            cells = self.table.cells[name]
            plain = isinstance(cells, np.ndarray) and cells.dtype != object
            found.append(
                sha256(
                    np.ascontiguousarray(cells, float).data
                    if plain
                    else repr([np.asarray(e).tolist() for e in cells]).encode()
                ).hexdigest()
            )
        return " ".join(sorted(found))

    def part(self, at: slice) -> Cases:
        """Some cases, with no more data than is theirs."""
        rows = np.arange(len(self))[at] if self.groups is None else np.sort(np.concatenate(self.groups[at]))
        groups = None if self.groups is None else [np.searchsorted(rows, each) for each in self.groups[at]]
        return replace(
            self, table=self.table.take(rows), groups=groups, labels=None, client=None, keys=self.numbers[at]
        )

    def __len__(self) -> int:
        return self.table.size if self.groups is None else len(self.groups)

    @property
    def names(self) -> list[str]:
        """Those that the model uses."""
        return [name for name in self.table.cells if name in self.base.graph.names]

    def case(self, k: int) -> Case:
        if self.groups is None:
            return self.with_values({name: self.table.cells[name][k] for name in self.table.cells}, k)
        shared = self.base.batches[0]
        own = replace(shared, tables=(self.table.take(self.groups[k]), *shared.tables))
        return replace(self.base, batches=(own,), seed=self.base.seed + int(self.numbers[k]))

    def with_values(self, values: dict[str, Any], k: int = 0) -> Case:
        """An array joins a shared table of its own length."""
        shared, graph = self.base.batches[0], self.base.graph
        tables, constants = list(shared.tables), dict(shared.constants)
        for name, value in values.items():
            if not np.ndim(value):
                if name in graph.names:
                    one = Table(
                        None, self.table.kind, {name: [value]}, 1, f"case {k + 1} of {self.table.title}"
                    ).column(name)
                    constants[name] = np.asarray(one.typed(name in graph.label_columns | graph.tabulated), object)[0]
                continue
            place = next((j for j, each in enumerate(tables) if each.size == len(value)), len(tables))
            tables += [Table(None, "arrays", {}, len(value))] * (place == len(tables))
            tables[place] = replace(tables[place], cells={**tables[place].cells, name: np.asarray(value)})
        return replace(
            self.base,
            batches=(Dataset(tuple(tables), constants, shared.revisions),),
            seed=self.base.seed + int(self.numbers[k]),
        )


def read_cases(base: Case, cases: Any, by: str | None) -> Cases:
    if isinstance(cases, Mapping) and by is None:
        cells = {normalise(str(name)): _by_case(name, each) for name, each in cases.items()}
        sizes = {len(each) for each in cells.values()}
        if len(sizes) != 1 or not min(sizes):
            found = listing([f"{name} has {len(each):,}" for name, each in cells.items()]) or "there are none"
            raise DataError(f"each value needs the same number of cases, but {found}. Give what they share as shared=.")
        table = Table(None, "arrays", cells, sizes.pop(), "the cases")
    else:
        given = load_data(cases, base.graph, [by] if by else [])
        if len(given.tables) != 1 or given.constants or given.revisions:
            raise DataError(
                "the cases must be one table, with a row for each. Give what they have in common as shared=."
            )
        table = given.tables[0]
    if twice := sorted((table.cells.keys() & base.batches[0].names & base.graph.names) - base.graph.network):
        raise DataError(f"{listing(twice)} is both in the cases and shared. Give it once.")
    if by is None:
        return Cases(base, table)
    if by not in table.cells:
        raise DataError(f"{table.title} has no column {by!r}. {suggestion(by, table.cells)}")
    labels, codes = Labels.first_seen(table.column(by).labels)
    groups = members_of(codes)
    return Cases(base, table, groups, labels.values.tolist())


def _by_case(name: str, value: Any) -> np.ndarray:
    """Series of unequal lengths become an array of arrays."""
    if isinstance(value, list | tuple) and len({np.shape(each) for each in value}) > 1:
        return np.fromiter((np.asarray(each) for each in value), object, len(value))
    if not np.ndim(value):
        raise DataError(f"{name} has no leading axis of cases. Give what they have in common as shared=.")
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    array = np.asarray(value)
    return np.array(value, object) if array.dtype.kind in "US" else array
