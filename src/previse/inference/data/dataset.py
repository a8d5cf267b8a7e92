"""All the data of one update, looked up by name."""

from __future__ import annotations

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from previse.engines.arrays import Array
from previse.errors import DataError, listing, nearest, suggestion
from previse.inference.data.tables import Column, Table


@dataclass(frozen=True)
class Baseline:
    """The posterior to which a revision is relative: the moments of its quantities' scores, and of themselves."""

    score_mean: Array
    score_covariance: Array
    flat: Array
    mean: Array
    sd: Array
    #: The moments that, as a ratio to those, leave the quantities with the stated ones.
    aim_mean: Array
    aim_sd: Array


@dataclass(frozen=True)
class GivenRevision:
    """A revision of these nodes jointly. With no baseline, it is relative to the prior."""

    names: tuple[str, ...]
    revision: Any  # a Revision, or for a discrete node a Likelihood
    baseline: Baseline | None = None


@dataclass(frozen=True)
class Dataset:
    tables: tuple[Table, ...] = ()
    #: Numbers, and dicts by label.
    constants: dict[str, Any] = field(default_factory=dict)
    revisions: tuple[GivenRevision, ...] = ()
    #: Batches that are not more rows of these tables, and so observe the model's readings afresh.
    later: tuple[Dataset, ...] = ()
    #: Tells a batch that two posteriors share from one that merely looks the same.
    identity: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def is_empty(self) -> bool:
        return not (self.tables or self.constants)

    @property
    def names(self) -> set[str]:
        return {name for table in self.tables for name in table.cells} | set(self.constants)


class Reader:
    """Looks names up in a dataset, and remembers which were used.

    A later batch takes what it lacks from the `earlier` one, unless that is among the `observations`.
    """

    def __init__(self, dataset: Dataset, earlier: Reader | None = None, observations: Collection[str] = ()) -> None:
        self.dataset, self._earlier, self._own = dataset, earlier, dataset.names | set(observations)
        self._used: set[tuple[int, str]] = set()

    def _source(self, name: str) -> Reader:
        return self if self._earlier is None or name in self._own else self._earlier

    def is_constant(self, name: str) -> bool:
        return name in self._source(name).dataset.constants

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
        return [table for table in self._source(name).dataset.tables if name in table.cells]

    def has(self, name: str) -> bool:
        return self.is_constant(name) or bool(self.holders(name))

    def read(self, name: str, table: str | None = None) -> Column | Any:
        """A column, or a constant."""
        if self._source(name) is not self:
            return self._source(name).read(name, table)
        table = table if self._earlier is None else None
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
