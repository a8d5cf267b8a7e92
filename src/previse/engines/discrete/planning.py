"""From a junction tree to a list of steps, each the product of two tables with some variables summed out.

Each answer is a table of ones that joins the product, where findings rule states out. A *held* variable has one state
in each run, so it joins no cliques: it is observed, or else its states are taken in turn, to keep the tables small.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from previse.engines.arrays import (
    Array,
    Rows,
    entry_rows,
    first_of_each,
    make_rows,
    no_rows,
    row_lengths,
    stack_rows,
    starts_of,
    unit_rows,
)
from previse.engines.discrete.loops import Loops, lay_loops, products_from
from previse.engines.discrete.pairing import RESULT, pair_up
from previse.engines.graphs.junction_tree import junction_tree
from previse.engines.graphs.triangulation import triangulate
from previse.errors import TooLargeError

#: Numbers in all the messages and answers, and combinations of states in all the cliques.
MOST_STORED, MOST_COMBINATIONS = 2e8, 2e11
#: Past this many numbers in all the products, a variable's states are taken in turn if that adds little work.
_CACHED, _LITTLE_MORE = 2e6, 1.15


class Program(NamedTuple):
    """One store holds the network's tables, the answers, a table that is just a one, and then the products."""

    states: Array
    table_start: Array
    #: The numbers of the first answer and of the table after the last.
    answers: tuple[int, int]
    #: By step: the left table, the right one and their product.
    steps: Array
    is_root: Array
    #: For each held variable of each table: the table, the variable and its stride.
    held: Array
    loops: Loops


@dataclass(frozen=True)
class Plan:
    program: Program
    #: The variables whose states are taken in turn.
    in_turn: list[int]
    #: The combinations of states in each clique.
    combinations: Array

    @property
    def cost(self) -> float:
        return float(self.combinations.sum())

    @cached_property
    def answer_start(self) -> Array:
        starts = self.program.table_start[self.program.answers[0] : self.program.answers[1] + 1]
        return starts - starts[0]

    def describe(self) -> str:
        count, largest = len(self.combinations), self.combinations.max()
        return f"a junction tree of {count:,} cliques, the largest of {largest:,.0f} combinations"


def table_sizes(scopes: Rows, states: Array) -> Array:
    return np.round(np.exp(np.bincount(entry_rows(scopes), np.log(states)[scopes.indices], scopes.shape[0])))


def _without(scopes: Rows, held: Array) -> Rows:
    free = ~held[scopes.indices]
    return make_rows(scopes.data[free], scopes.indices[free], starts_of(free)[scopes.indptr], scopes.shape[1])


def make_plan(states: Array, scopes: Rows, observed: Array, joint: tuple[int, ...] = ()) -> Plan:
    """The answers are each variable's marginal, and then that of the `joint` ones. The cost is priced first."""
    size, held = len(states), observed | (states == 1)
    asked = [make_rows(np.ones(len(joint)), np.array(joint), np.array([0, len(joint)]), size)] if joint else []
    given = stack_rows([scopes, unit_rows(np.arange(size), size), *asked, no_rows(1, size)], size)
    order = triangulate(_without(given, held), states)
    whole = tree = _Tree(states, given, scopes.shape[0], held, order)
    in_turn: list[int] = []
    while (stored := tree.sizes.sum()) > _CACHED:
        variable, growth = tree.best_to_hold()
        if growth > _LITTLE_MORE and stored <= 2 * MOST_STORED:
            break
        in_turn.append(variable)
        held[variable] = True
        tree = _Tree(states, given, scopes.shape[0], held, order)
        _require_affordable(tree.combinations.sum() * states[in_turn].prod(dtype=float), whole.stored)
    return Plan(tree.program(), in_turn, whole.combinations)


def _require_affordable(combinations: float, stored: float) -> None:
    if combinations > MOST_COMBINATIONS or stored > MOST_STORED:
        raise TooLargeError(
            f"exact propagation would visit {combinations:.2g} combinations of states and keep {stored:.2g} numbers; "
            f"the limits are {MOST_COMBINATIONS:.0e} and {MOST_STORED:.0e}. Observe more nodes, or remove some arcs."
        )


class _Tree:
    """A junction tree whose cliques have paired up their tables. Members run in the order of elimination."""

    def __init__(self, states: Array, given: Rows, first_answer: int, held: Array, order: Array) -> None:
        self._states, self._given, self._first_answer, self._held = states, given, first_answer, held.copy()
        links = _without(given, held)
        tree = self._tree = junction_tree(links, order)
        count, self._variable_at = len(tree.parent), np.argsort(tree.position).astype(np.int32)
        separators = make_rows(np.ones(len(tree.separator)), tree.separator, tree.separator_start, len(states))
        self._members = Rows(separators + unit_rows(tree.clique_at, count).T)
        self._members.sort_indices()
        by_position = np.where(held, 1, states)[self._variable_at]
        self.combinations, messages = (table_sizes(each, by_position) for each in (self._members, separators))
        self.stored = messages.sum() + table_sizes(given, states)[first_answer:].sum()
        _require_affordable(self.combinations.sum(), self.stored)
        self._keys = entry_rows(self._members) * len(states) + self._members.indices
        self._member_states = np.ones((count, row_lengths(self._members).max()), np.int64)
        cliques = entry_rows(self._members)
        self._member_states[cliques, self._slots(cliques, self._members.indices)] = by_position[self._members.indices]
        self._pair(make_rows(links.data, tree.position[links.indices], links.indptr, len(states)), separators)

    def _slots(self, cliques: Array, positions: Array) -> Array:
        return np.searchsorted(self._keys, cliques * len(self._states) + positions) - self._members.indptr[cliques]

    def _masks(self, scopes: Rows, homes: Array) -> Array:
        row, masks = entry_rows(scopes), np.zeros(len(homes), np.int64)
        np.add.at(masks, row, 1 << self._slots(homes[row], scopes.indices))
        return masks

    def _pair(self, links: Rows, separators: Rows) -> None:
        tree, size, given = self._tree, len(self._states), self._given
        child, one = np.flatnonzero(tree.parent >= 0), given.shape[0] - 1
        scopes = stack_rows([links, separators[child]], size)
        sizes, row = table_sizes(scopes, self._states[self._variable_at]), entry_rows(scopes)
        # A table belongs to the clique of its first variable to go; if all are held, to that of any of them.
        first = np.minimum.reduceat(tree.position[given.indices] + size * self._held[given.indices], given.indptr[:-2])
        homes = np.concatenate([tree.clique_at[first % size], [0], tree.parent[child]]).astype(np.int64)
        # A marginal is cheapest beside the smallest table or message that has its variable.
        is_marginal = (row >= self._first_answer) & (row < self._first_answer + size)
        by_size = np.argsort(np.where(is_marginal, np.inf, sizes[row]))
        beside = first_of_each(scopes.indices[by_size], size)[scopes.indices[is_marginal]]
        homes[row[is_marginal]] = homes[row[by_size[beside]]]
        # A clique with one table multiplies it by one.
        lonely = np.flatnonzero(np.bincount(np.delete(homes, one), minlength=len(tree.parent)) == 1)
        masks, self._homes = self._masks(scopes, homes), homes
        inputs = np.concatenate([np.delete(np.arange(len(homes)), one), np.full(len(lonely), one)])
        sent = self._masks(separators, np.arange(len(tree.parent)))
        self._cliques, steps, masks = pair_up(
            self._member_states, np.append(np.delete(homes, one), lonely), masks[inputs], sizes[inputs], sent
        )
        made, self._last = one + 1 + np.arange(len(steps)), np.cumsum(np.bincount(self._cliques)) - 1
        numbers = np.concatenate([np.arange(one + 1), made[self._last[child]]])
        self._steps = np.concatenate([numbers[inputs], made])[steps]
        self._present = masks[..., None] >> np.arange(self._member_states.shape[1]) & 1 > 0
        self._step_states = np.where(self._present, self._member_states[self._cliques, None], 1)
        self.sizes = self._step_states[:, RESULT].prod(axis=1)

    def best_to_hold(self) -> tuple[int, float]:
        """The variable in the largest share of the products, and by what factor holding it would raise the work."""
        step, member = np.nonzero(self._present[:, RESULT])
        variables = self._variable_at[self._members.indices[self._members.indptr[self._cliques[step]] + member]]
        work = self.sizes.sum() + table_sizes(self._given, self._states).sum()
        shares = np.bincount(variables, self.sizes[step], len(self._states)) / work
        best = int(shares.argmax())
        return best, shares[best] + (1 - shares[best]) * self._states[best]

    def program(self) -> Program:
        given, tables = self._given, self._given.shape[0]
        strides = products_from(self._step_states) // self._step_states * self._present
        # The network's own tables stay in their own order.
        row, after = entry_rows(given), np.cumsum(np.log(self._states)[given.indices])
        own = np.round(np.exp(after[given.indptr[1:][row] - 1] - after)).astype(np.int64)
        free, use = ~self._held[given.indices], first_of_each(self._steps.ravel(), tables + len(self._steps))
        slots = self._slots(self._homes[row[free]], self._tree.position[given.indices[free]])
        strides.reshape(-1, strides.shape[2])[use[row[free]], slots] = own[free]
        is_root = np.zeros(len(self._steps), bool)
        is_root[self._last[self._tree.parent < 0]] = True
        return Program(
            self._states,
            starts_of(np.concatenate([table_sizes(given, self._states), self.sizes])),
            (self._first_answer, tables - 1),
            self._steps,
            is_root,
            np.column_stack([row, given.indices, own])[~free],
            lay_loops(self._member_states[self._cliques], strides),
        )
