"""Several batches of data as the one dataset that they would have been if given together."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from previse.errors import DataError, listing
from previse.inference.data.dataset import Dataset
from previse.inference.data.tables import Table
from previse.language.graph import Graph


def merge(graph: Graph, batches: tuple[Dataset, ...]) -> Dataset:
    if len(batches) == 1:
        return batches[0]
    merger = _Merger(graph, batches[0])
    for batch in batches[1:]:
        merger.add(batch)
    revisions = tuple(each for batch in batches for each in batch.revisions)
    return Dataset(tuple(merger.tables), merger.constants, revisions, tuple(merger.later))


def same_values(one: Any, other: Any) -> bool:
    if isinstance(one, dict) or isinstance(other, dict):
        return repr(one) == repr(other)
    return np.shape(one) == np.shape(other) and bool(np.all(np.asarray(one, object) == np.asarray(other, object)))


def with_columns(table: Table, values: dict[str, Any]) -> Table:
    """The table with more columns, each holding one value throughout."""
    if table.pieces:
        return join([with_columns(piece, values) for piece in table.pieces])
    added = {
        name: np.full(table.size, each, object if isinstance(each, str) else float) for name, each in values.items()
    }
    return replace(table, cells={**added, **table.cells})


def join(tables: list[Table]) -> Table:
    pieces = tuple(piece for table in tables for piece in table.pieces or (table,))
    cells = dict.fromkeys(name for piece in pieces for name in piece.cells)
    return replace(tables[0], cells=cells, size=sum(each.size for each in pieces), pieces=pieces, repeated=frozenset())


class _Merger:
    def __init__(self, graph: Graph, first: Dataset) -> None:
        self._graph = graph
        self.tables, self.constants = list(first.tables), dict(first.constants)
        self.later: list[Dataset] = []

    def add(self, batch: Dataset) -> None:
        observations, tables = self._graph.observations, list(batch.tables)
        constants = {
            name: each
            for name, each in batch.constants.items()
            if name in observations | self._graph.records
            or name not in self.constants
            or not same_values(each, self.constants[name])
        }
        row = {name: each for name, each in constants.items() if not isinstance(each, dict)}
        if not tables and any(self._has_records(table) and row.keys() & table.cells for table in self.tables):
            tables = [with_columns(Table(None, "arrays", {}, 1), row)]
            constants = {k: v for k, v in constants.items() if k not in row}
        left = [each for table in tables if (each := self._absorb(table, constants)) is not None]
        rest = Dataset(tuple(left), constants)
        if rest.names & self._graph.names & Dataset(
            tuple(self.tables), self.constants
        ).names and not self._stands_apart(rest):
            self.later.append(rest)
        else:
            self.tables += map(self._named, left)
            self.constants |= constants

    def _has_records(self, table: Table) -> bool:
        """Whether more rows would mean more of the same, and not a change in some vector's length."""
        return (
            table.kind != "arrays" or self._graph.is_over_rows or bool(self._graph.label_columns & table.cells.keys())
        )

    def _absorb(self, table: Table, constants: dict[str, Any]) -> Table | None:
        """Add the table's rows to the one that they continue, or drop what repeats an input. Gives what is left."""
        k, observations = self._continued_by(table), self._graph.observations
        if k is not None and not observations & table.cells.keys() and self._repeats(table, self.tables[k]):
            return None
        if k is None:
            fresh = {
                name: cells
                for name, cells in table.cells.items()
                if name in observations | self._graph.records
                or not any(self._repeats(replace(table, cells={name: cells}), old) for old in self.tables)
            }
            return replace(table, cells=fresh) if fresh else None
        # An input that was one number for a whole batch becomes a column, since the batches may differ in it.
        old = self.tables[k]
        given = {name for name in [*constants, *table.cells] if name in self._graph.names}
        names = given & {name for name, each in self.constants.items() if not isinstance(each, dict)} - observations
        self._require_unchanged_prior(names)
        new = {
            name: constants.pop(name)
            for name in given & {*names, *old.cells}
            if not isinstance(constants.get(name, {}), dict)
        }
        self.tables[k] = join(
            [with_columns(old, {name: self.constants.pop(name) for name in names}), with_columns(table, new)]
        )
        return None

    def _repeats(self, table: Table, old: Table) -> bool:
        names = table.cells.keys() & self._graph.names
        pieces = [piece for piece in old.pieces or (old,) if piece.size == table.size and names <= piece.cells.keys()]
        return bool(names) and any(
            all(same_values(table.cells[name], piece.cells[name]) for name in names) for piece in pieces
        )

    def _continued_by(self, table: Table) -> int | None:
        graph, best, found = self._graph, (False, False, 0), None
        own = table.cells.keys() & graph.names
        for k, old in enumerate(self.tables):
            shared, named = own & old.cells.keys(), table.name is not None and table.name == old.name
            apart = table.name in graph.table_names and not named
            fits = (
                named or bool(shared & graph.observations) or own - graph.observations <= {*old.cells, *self.constants}
            )
            score = (named, bool(shared & graph.observations), len(shared))
            if self._has_records(old) and shared and fits and not apart and score > best:
                best, found = score, k
        return found

    def _stands_apart(self, rest: Dataset) -> bool:
        """Whether these are tables that the model knows by name, and that had not yet been given."""
        taken = {table.name for table in self.tables}
        named = all(self._named(table).name in self._graph.table_names - taken for table in rest.tables)
        return bool(rest.tables) and named and not rest.constants.keys() & self.constants.keys()

    def _named(self, table: Table) -> Table:
        """A table stands for one that the model names and lacks, if it alone has that one's columns."""
        graph, taken = self._graph, {each.name for each in self.tables}
        for name in () if table.name in graph.table_names else sorted(graph.table_names - taken):
            if all(each.name in table.cells for each in graph.columns if each.options.get("table") == name):
                return replace(table, name=name)
        return table

    def _require_unchanged_prior(self, names: set[str]) -> None:
        changed = sorted(names & self._graph.prior_inputs)
        if changed:
            raise changed_prior(changed)


def changed_prior(names: list[str]) -> DataError:
    return DataError(
        f"{listing(names)} would change the prior, and more data can only add evidence. "
        "Update the model afresh, or use vary to see its effect."
    )
