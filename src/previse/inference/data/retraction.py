"""Take observations back out of the batches that gave them. Their rows stay, with no outcome."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array, distinct_tuples
from previse.errors import DataError
from previse.inference.data.dataset import Dataset
from previse.inference.data.labels import Labels
from previse.inference.data.merging import same_values, with_columns
from previse.inference.data.tables import Table, refuse_each
from previse.language.graph import Graph


def retract(graph: Graph, batches: tuple[Dataset, ...], unwanted: Dataset) -> tuple[Dataset, ...]:
    kept, tables, constants = list(batches), list(unwanted.tables), dict(unwanted.constants)
    for given in unwanted.revisions:
        _remove_revision(kept, given.names, given.revision)
    row = {name: each for name, each in constants.items() if not isinstance(each, dict)}
    if row and any(row.keys() <= table.cells.keys() for batch in kept for table in batch.tables):
        tables.append(with_columns(Table(None, "arrays", {}, 1), row))
        constants = {name: each for name, each in constants.items() if name not in row}
    if constants and not constants.keys() & graph.observations:
        raise DataError(
            f"no table has the columns {', '.join(constants)} together. Give some columns of the rows to retract."
        )
    for name in constants.keys() & graph.observations:
        _remove_constant(kept, name, constants[name])
    for table in tables:
        _blank_rows(graph, kept, table)
    return tuple(kept)


def without_evidence(graph: Graph, batch: Dataset) -> Dataset:
    """The batch with its inputs alone."""
    tables = tuple(
        replace(
            table,
            cells={
                **table.cells,
                **{name: table.column(name).numbers * np.nan for name in table.cells if name in graph.observations},
            },
        )
        for table in batch.tables
    )
    return Dataset(
        tables, {name: None if name in graph.observations else each for name, each in batch.constants.items()}
    )


def _remove_revision(batches: list[Dataset], names: tuple[str, ...], revision: Any) -> None:
    for k, batch in reversed(list(enumerate(batches))):
        for given in batch.revisions:
            stated = given.revision.stated
            if given.names == names and all(
                same_values(each, stated.get(key)) for key, each in revision.stated.items()
            ):
                batches[k] = replace(batch, revisions=tuple(each for each in batch.revisions if each is not given))
                return
    raise DataError(f"{', '.join(names)} was never given that revision. Give it exactly as it was given.")


def _remove_constant(batches: list[Dataset], name: str, value: Any) -> None:
    for k, batch in reversed(list(enumerate(batches))):
        given = batch.constants.get(name)
        if (
            isinstance(value, dict)
            and isinstance(given, dict)
            and all(same_values(given.get(key), value[key]) for key in value)
        ):
            left: Any = {key: None if key in value else each for key, each in given.items()}
        elif name in batch.constants and same_values(given, value):
            left = None
        else:
            continue
        batches[k] = replace(batch, constants=batch.constants | {name: left})
        return
    raise DataError(f"{name} was never observed to be {value!r}. Give the value as it was observed.")


def _blank_rows(graph: Graph, batches: list[Dataset], unwanted: Table) -> None:
    """A row that states its outcome takes back one such row, the latest; any other takes back all that match it."""
    names = [name for name in unwanted.cells if name in graph.names]
    one_each, left = bool(graph.observations.intersection(names)), np.ones(unwanted.size, bool)
    for k, batch in reversed(list(enumerate(batches))):
        tables = list(batch.tables)
        for t, table in enumerate(tables):
            outcomes = [name for name in table.cells if name in graph.observations]
            if not names or not outcomes or not set(names) <= table.cells.keys():
                continue
            wanted, held = np.split(_row_codes(graph, names, [unwanted, table]), [unwanted.size])
            seen = np.logical_or.reduce(
                [~np.isnan(table.column(name).numbers).reshape(table.size, -1).all(axis=1) for name in outcomes]
            )
            hit = np.isin(held, wanted) & seen
            if one_each:
                hit = _latest_matches(wanted, held, hit, left)
            else:
                left &= ~np.isin(wanted, held[hit])
            blanked = [name for name in outcomes if name in names or not one_each]
            numbers = {name: np.where(hit, np.nan, table.column(name).numbers.T).T for name in blanked}
            tables[t] = replace(table, cells={**table.cells, **numbers}) if hit.any() else table
        batches[k] = replace(batch, tables=tuple(tables))
    refuse_each(
        left, lambda row: f"{unwanted.place(row)} matches no row that is still observed. Check it against the data."
    )


def _latest_matches(wanted: Array, held: Array, candidates: Array, left: Array) -> Array:
    waiting: dict[int, list[int]] = {}
    for row in np.flatnonzero(left).tolist():
        waiting.setdefault(wanted[row], []).append(row)
    hit = np.zeros(len(held), bool)
    for row in np.flatnonzero(candidates)[::-1]:
        if waiting.get(held[row]):
            left[waiting[held[row]].pop()], hit[row] = False, True
    return hit


def _row_codes(graph: Graph, names: list[str], tables: list[Table]) -> Array:
    """Equal for rows that agree in these columns: by text if they hold labels, and otherwise by value."""
    keys = []
    for name in names:
        columns = [table.column(name) for table in tables]
        values = [each.typed(name in graph.label_columns) for each in columns]
        if all(isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in values):
            numbers = np.concatenate([each.reshape(len(each), -1) for each in values])
            keys += list(np.nan_to_num(numbers, nan=np.inf).T + 0.0)
        else:
            keys.append(Labels.first_seen(np.concatenate([each.labels for each in columns]))[1])
    return distinct_tuples(*keys)[1]
