"""A product of tables over discrete variables, and the plan for propagating through it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from previse.engines.arrays import Array, Rows, entry_rows, make_rows, row_lengths, spans, stack_rows, unit_rows
from previse.engines.graphs.junction_tree import junction_tree
from previse.engines.graphs.triangulation import triangulate
from previse.errors import TooLargeError

#: Numbers in all the messages, and combinations of states in all the cliques.
MOST_STORED, MOST_COMBINATIONS = 2e8, 2e11
#: A plan that costs less than this serves any evidence, so pruning would not repay planning again.
_CHEAP = 5e7


@dataclass(frozen=True)
class Network:
    """Each table is in C order over its scope. Numbering parents before children lets zeros be met early."""

    states: Array
    scopes: Rows
    values: Array

    @staticmethod
    def of(states: list[int], scopes: list[list[int]], tables: list[Array]) -> Network:
        columns = np.array([variable for scope in scopes for variable in scope], np.int32)
        starts = np.cumsum([0, *map(len, scopes)])
        values = np.concatenate([np.ravel(table) for table in tables])
        return Network(
            np.array(states, np.int32), make_rows(np.ones(len(columns)), columns, starts, len(states)), values
        )

    @cached_property
    def table_start(self) -> Array:
        return _starts(_sizes(self.scopes, self.states))

    @cached_property
    def _whole(self) -> Plan | TooLargeError:
        try:
            return make_plan(self, np.zeros(len(self.states), bool))
        except TooLargeError as error:
            return error

    def plan(self, observed: Array) -> Plan:
        """One for any evidence that observes at least these variables."""
        whole, joining = (
            self._whole,
            self.scopes.indices[np.repeat(row_lengths(self.scopes) > 1, row_lengths(self.scopes))],
        )
        # Only a variable in several tables holds cliques together.
        loosens = (np.bincount(joining, minlength=len(observed))[observed] > 1).any()
        if isinstance(whole, Plan) and (whole.cost <= _CHEAP or not loosens):
            return whole
        return make_plan(self, observed)


class Visits(NamedTuple):
    """For each member of each clique, the tables whose last variable it is: their scopes, places and strides in it."""

    start: Array
    table: Array
    place: Array
    step: Array


class Layout(NamedTuple):
    """One store holds the tables, the messages up, the messages down and the answers, in that order."""

    states: Array
    member_start: Array
    members: Array
    parent: Array
    message_start: Array
    scope_start: Array
    scope: Array
    stride: Array
    down: int  # from a message up to the same one down
    answer_start: Array


@dataclass(frozen=True)
class Plan:
    layout: Layout
    #: What is read and written on the way up, and then on the way down.
    visits: tuple[Visits, Visits, Visits, Visits]
    cost: float
    largest: float

    @cached_property
    def most_visits(self) -> int:
        """Of any clique, on the way down."""
        return int(np.diff((self.visits[2].start + self.visits[3].start)[self.layout.member_start]).max()) + 1

    def describe(self) -> str:
        return (
            f"a junction tree of {len(self.layout.parent):,} cliques, the largest of {self.largest:,.0f} combinations"
        )


def _sizes(scopes: Rows, states: Array) -> Array:
    return np.round(np.exp(np.bincount(entry_rows(scopes), np.log(states)[scopes.indices], scopes.shape[0])))


def _starts(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def make_plan(network: Network, pruned: Array, joints: tuple[tuple[int, ...], ...] = ()) -> Plan:
    """The answers are each variable's marginal, and then these joint distributions. The cost is priced first."""
    states, size = network.states, len(network.states)
    asked = [make_rows(np.ones(len(each)), np.array(each), np.array([0, len(each)]), size) for each in joints]
    given = stack_rows([network.scopes, unit_rows(np.arange(size), size), *asked], size)
    free = ~pruned[given.indices]
    links = make_rows(given.data[free], given.indices[free], _starts(free)[given.indptr], size)
    tree = junction_tree(links, triangulate(links, states))
    variable_at, cliques = np.argsort(tree.position).astype(np.int32), len(tree.parent)
    separators = make_rows(np.ones(len(tree.separator)), variable_at[tree.separator], tree.separator_start, size)
    separators.sort_indices()
    clique_of = tree.clique_at[tree.position]
    members = Rows(separators + unit_rows(clique_of, cliques).T)
    members.sort_indices()
    scopes, tables = stack_rows([given, separators], size), network.scopes.shape[0]
    combinations, sizes = _sizes(members, states), _sizes(scopes, states)
    if combinations.sum() > MOST_COMBINATIONS or sizes[tables:].sum() > MOST_STORED:
        raise TooLargeError(
            f"exact propagation would visit {combinations.sum():.2g} combinations of states and keep "
            f"{sizes[tables:].sum():.2g} "
            f"numbers; the limits are {MOST_COMBINATIONS:.0e} and {MOST_STORED:.0e}. "
            "Observe more nodes, or remove some arcs."
        )
    factor, answer, message = np.split(np.arange(scopes.shape[0]), [tables, given.shape[0]])
    message_start = network.table_start[-1] + _starts(sizes[message])
    down = int(message_start[-1] - message_start[0])
    answer_start = message_start[-1] + down + _starts(sizes[answer])
    place = np.concatenate([network.table_start[:-1], answer_start[:-1], message_start[:-1]])

    # A table belongs to the clique of its first variable to go; if all are observed, to that of any of them.
    first = np.minimum.reduceat(tree.position[given.indices] + size * ~free, given.indptr[:-1]) % size
    home, row = np.concatenate([tree.clique_at[first], np.arange(cliques)]), entry_rows(scopes)
    after = np.cumsum(np.log(states)[scopes.indices])
    stride = np.round(np.exp(after[scopes.indptr[1:][row] - 1] - after)).astype(np.int64)
    keys = entry_rows(members) * size + members.indices

    def visits(*groups: tuple[Array, Array, int]) -> Visits:
        table, clique = (np.concatenate([group[k] for group in groups]) for k in (0, 1))
        shift = np.concatenate([np.full(len(group[0]), group[2]) for group in groups])
        entries, bounds = spans(scopes.indptr[table], scopes.indptr[table + 1])
        owner = np.repeat(np.arange(len(table)), np.diff(bounds))
        wanted = clique[owner] * size + scopes.indices[entries]
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        found = np.where(keys[found] == wanted, found, -1)
        member = members.indptr[clique].astype(np.int64)
        np.maximum.at(member, owner, found)
        step = np.bincount(owner, stride[entries] * (found == member[owner]), len(table)).astype(np.int64)
        order = np.argsort(member, kind="stable")
        return Visits(
            _starts(np.bincount(member, minlength=len(keys))), table[order], (place[table] + shift)[order], step[order]
        )

    child = np.flatnonzero(tree.parent >= 0)
    inputs, upper = (
        [(factor, home[factor], 0), (message[child], tree.parent[child].astype(np.int64), 0)],
        tree.parent[child].astype(np.int64),
    )
    layout = Layout(
        states, members.indptr.astype(np.int64), members.indices.astype(np.int32), tree.parent,
        message_start, scopes.indptr, scopes.indices, stride, down, answer_start,
    )  # fmt: skip
    up = visits(*inputs), visits((message, home[message], 0))
    back = (
        visits(*inputs, (message[child], child, down)),
        visits((message[child], upper, down), (answer, home[answer], 0)),
    )
    return Plan(layout, (*up, *back), float(combinations.sum()), float(combinations.max()))
