"""All the data of one update, looked up by name."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from previse.errors import DataError, listing, nearest, suggestion
from previse.inference.data.tables import Column, Table
from previse.language.evidence import Revision


@dataclass(frozen=True)
class Dataset:
    tables: tuple[Table, ...] = ()
    #: Numbers, and dicts by label.
    constants: dict[str, Any] = field(default_factory=dict)
    #: Each with the names of the nodes that it revises jointly.
    revisions: tuple[tuple[tuple[str, ...], Revision], ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.tables or self.constants)


class Reader:
    """Looks names up in a dataset, and remembers which were used."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._used: set[tuple[int, str]] = set()

    def table(self, name: str) -> Table:
        found = [table for table in self.dataset.tables if table.name == name]
        if len(found) > 1:
            raise DataError(f"two tables are named {name!r}. Rename one, or join them into one.")
        if not found:
            names = [table.name for table in self.dataset.tables if table.name]
            remedy = suggestion(name, names) or "A table is named by its file's stem, or by its key in a mapping."
            raise DataError(f"there is no table {name!r}. {remedy}")
        return found[0]

    def holders(self, name: str) -> list[Table]:
        return [table for table in self.dataset.tables if name in table.cells]

    def has(self, name: str) -> bool:
        return name in self.dataset.constants or bool(self.holders(name))

    def read(self, name: str, table: str | None = None) -> Column | Any:
        """A column, or a constant."""
        holders = self.holders(name) if table is None else [each for each in [self.table(table)] if name in each.cells]
        constant = table is None and name in self.dataset.constants
        if len(holders) + constant > 1:
            example = next((f"{each.name}.{name}" for each in holders if each.name), None)
            remedy = f"Say which, as in {example}" if example else "Give the tables names, as keys of a mapping"
            raise DataError(
                f"{name!r} is given more than once, in "
                f"{listing([each.title for each in holders] + ['a mapping'] * constant)}. "
                f"{remedy}; or, if they are rows of one table, join them."
            )
        if not holders and not constant:
            raise DataError(self._absence(name, table))
        self._used.add((0 if constant else id(holders[0]), name))
        return self.dataset.constants[name] if constant else holders[0].column(name)

    def _absence(self, name: str, table: str | None) -> str:
        tables = self.dataset.tables if table is None else [self.table(table)]
        known = [*(each for one in tables for each in one.cells), *self.dataset.constants]
        if not known:
            return (
                f"{name!r} is not defined in the model, so it is data, but none were given. "
                "Give a table with that column."
            )
        close, where = nearest(name, known), "the data" if table is None else tables[0].title
        remedy = f"Did you mean {close!r}?" if close else f"The columns are {listing(known, 12)}."
        return f"{name!r} is neither defined in the model nor a column of {where}. {remedy}"

    @property
    def has_read(self) -> bool:
        return bool(self._used)

    def unused(self) -> list[str]:
        columns = [(id(table), name) for table in self.dataset.tables for name in table.cells]
        everything = columns + [(0, name) for name in self.dataset.constants]
        return list(dict.fromkeys(name for owner, name in everything if (owner, name) not in self._used and name))
