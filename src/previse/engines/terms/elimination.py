"""Variable elimination on tables whose entries are logs: whole vectors, known or uncertain, one element a case."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import fold
from previse.errors import TooLargeError

MOST_ENTRIES = 4096


@dataclass(frozen=True)
class LogTable:
    """A joint state with no entry is impossible."""

    scope: tuple[int, ...]
    entries: dict[tuple[int, ...], Any]


def _joined(tables: Sequence[LogTable], scope: tuple[int, ...], sizes: Sequence[int]) -> LogTable:
    if (count := math.prod(sizes[each] for each in scope)) > MOST_ENTRIES:
        raise TooLargeError(
            f"summing out its discrete nodes takes a table of {count:,} entries, and the limit is {MOST_ENTRIES:,}."
        )
    places, entries = [[scope.index(each) for each in table.scope] for table in tables], {}
    for state in product(*(range(sizes[each]) for each in scope)):
        found = [table.entries.get(tuple(state[k] for k in at)) for table, at in zip(tables, places, strict=True)]
        if all(each is not None for each in found):
            entries[state] = fold("add", found)
    return LogTable(scope, entries)


def _cliques(tables: list[LogTable], sizes: Sequence[int], kept: tuple[int, ...]) -> Iterator[LogTable]:
    """The cliques, each ending in the variable that it sums out; and last the table of those that are kept."""

    def around(variable: int) -> set[int]:
        return {each for table in tables if variable in table.scope for each in table.scope}

    while left := {each for table in tables for each in table.scope} - set(kept):
        chosen = min(sorted(left), key=lambda variable: math.prod(sizes[each] for each in around(variable)))
        scope = (*sorted(around(chosen) - {chosen}), chosen)
        clique = _joined([table for table in tables if chosen in table.scope], scope, sizes)
        yield clique
        grouped: dict[tuple[int, ...], list[Any]] = {}
        for state, entry in clique.entries.items():
            grouped.setdefault(state[:-1], []).append(entry)
        message = LogTable(scope[:-1], {state: fold("logaddexp", each) for state, each in grouped.items()})
        tables = [*(table for table in tables if chosen not in table.scope), message]
    yield _joined(tables, kept, sizes)


def sum_out(tables: list[LogTable], sizes: Sequence[int], kept: tuple[int, ...] = ()) -> dict[tuple[int, ...], Any]:
    *_, last = _cliques(tables, sizes, kept)
    return last.entries


def draw_states(
    tables: list[LogTable], sizes: Sequence[int], shape: tuple[int, ...], rng: np.random.Generator
) -> Array:
    """By variable, for entries that are arrays of this shape."""
    states = np.zeros((len(sizes), *shape), np.int64)
    for clique in reversed(list(_cliques(tables, sizes, ()))[:-1]):
        *given, own = clique.scope
        logs = np.full((sizes[own], *shape), -np.inf)
        for state, entry in clique.entries.items():
            applies = np.logical_and.reduce([states[each] == k for each, k in zip(given, state, strict=False)])
            logs[state[-1]] = np.where(applies, entry, logs[state[-1]])
        states[own] = (logs + rng.gumbel(size=logs.shape)).argmax(axis=0)
    return states
