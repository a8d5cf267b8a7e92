"""A product of tables over discrete variables, and the choice of a plan for propagating through it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from previse.engines.arrays import Array, Rows, make_rows, row_lengths, starts_of
from previse.engines.discrete.planning import Plan, make_plan, table_sizes
from previse.errors import TooLargeError

#: Work of fewer combinations of states than this would not repay planning again without the observed variables.
_CHEAP = 5e7


@dataclass(frozen=True)
class Network:
    """Each table is in C order over its scope."""

    states: Array
    scopes: Rows
    values: Array

    @staticmethod
    def of(states: list[int], scopes: list[list[int]], tables: list[Array]) -> Network:
        columns = np.array([variable for scope in scopes for variable in scope], np.int32)
        rows = make_rows(np.ones(len(columns)), columns, starts_of(list(map(len, scopes))), len(states))
        return Network(np.array(states, np.int32), rows, np.concatenate([np.ravel(table) for table in tables]))

    @cached_property
    def table_start(self) -> Array:
        return starts_of(table_sizes(self.scopes, self.states))

    @cached_property
    def _whole(self) -> Plan | None:
        try:
            return make_plan(self.states, self.scopes, np.zeros(len(self.states), bool))
        except TooLargeError:
            return None

    def plan(self, observed: Array, cases: int = 1) -> Plan:
        """One for any evidence that observes at least these variables."""
        if self._whole and (cases * max(self._whole.cost, 1e5) <= _CHEAP or not self._loosened_by(observed)):
            return self._whole
        return make_plan(self.states, self.scopes, observed)

    def _loosened_by(self, observed: Array) -> bool:
        """Only a variable in several tables holds cliques together."""
        lengths = row_lengths(self.scopes)
        joining = self.scopes.indices[np.repeat(lengths > 1, lengths)]
        return bool((np.bincount(joining, minlength=len(observed))[observed] > 1).any())
