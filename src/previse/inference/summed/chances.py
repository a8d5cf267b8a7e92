"""The tables of summed nodes, whose entries may be uncertain and may vary by element."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import fold
from previse.engines.terms.term import Term
from previse.errors import ModelError
from previse.inference.binding.indexing import pick
from previse.inference.binding.values import Value, elementwise, known
from previse.inference.building.ranges import is_surely_within, require_likely_within, require_whole
from previse.inference.building.site import Site
from previse.inference.data.labels import as_labels
from previse.inference.discrete.tables import States, Tables, by_state, cause_of, normalised
from previse.language.distributions import Discrete, NoisyOr
from previse.language.distributions.base import CHANCE
from previse.language.expressions import Expression

Entries = dict[tuple[int, ...], Value]


def read_entries(site: Site, table: Any, levels: list[States]) -> Entries:
    """A table nested by each level in turn. The last axes of an expression may stand for the innermost levels."""
    table = site.evaluator.resolve(table)
    if not levels:
        return {(): site.evaluator.number(table)}
    if not isinstance(table, Expression):
        inner = [read_entries(site, each, levels[1:]) for each in by_state(table, levels[0])]
        return {(k, *rest): each for k, entries in enumerate(inner) for rest, each in entries.items()}
    whole, shape = site.evaluator.number(table), [len(each.states) for each in levels]
    axes = whole.axes[-len(levels) :]
    if [axis.size for axis in axes] != shape:
        raise ModelError(
            f"the last axes of {table!r} must have the shape {tuple(shape)}: each parent, then the states."
        )
    found = [axis.labels.find(as_labels(each.states)) for axis, each in zip(axes, levels, strict=True)]
    orders = [np.arange(len(each)) if (each < 0).any() else each for each in found]
    leading: list[Value | slice] = [slice(None)] * (len(whole.axes) - len(levels))
    return {
        state: pick(whole, leading + [Value((), order[k : k + 1]) for order, k in zip(orders, state, strict=True)])
        for state in product(*map(range, shape))
    }


def node_entries(site: Site, tables: Tables) -> tuple[list[States], Entries]:
    """The nodes that a table goes by, its own last, and its entries."""
    stated = site.node.definition
    if isinstance(stated, Discrete):
        levels = [tables.node(each.name) for each in stated.given or []] + [tables.nodes[site.node.name]]
        return levels, read_entries(site, stated.probs, levels)
    if not isinstance(stated, NoisyOr):
        raise ModelError("a Factor goes only with fixed tables and no plates. Use Discrete nodes.")
    causes, entries = [cause_of(key, tables) for key in stated.causes], {}
    if len(causes) > 10:
        raise ModelError("with a plate or uncertain chances, a NoisyOr takes at most 10 causes. Chain two of them.")
    spared = [
        elementwise("subtract", [known(1.0), site.evaluator.number(each)])
        for each in (stated.leak, *stated.causes.values())
    ]
    for state in product(*(range(len(cause.states)) for cause, _ in causes)):
        off = spared[0]
        for (_, on), k, each in zip(causes, state, spared[1:], strict=True):
            off = elementwise("multiply", [off, each]) if k == on else off
        entries[*state, 0], entries[*state, 1] = off, elementwise("subtract", [known(1.0), off])
    return [*(cause for cause, _ in causes), tables.nodes[site.node.name]], entries


def checked_table(site: Site, table: Array, levels: list[States]) -> Array:
    table, rounded = normalised(table, levels[:-1])
    site.program.notes += [f"Rows that missed 1 by rounding were scaled to it, in {site.node.name}."] * rounded
    return table


def checked_chances(site: Site, entries: Entries, levels: list[States]) -> dict[tuple[int, ...], Any]:
    """The entries by element, each row known to be a distribution."""
    shape = tuple(len(each.states) for each in levels)
    if all(each.is_known and not each.axes for each in entries.values()):
        table = checked_table(site, np.reshape([each.flat[0] for each in entries.values()], shape), levels)
        return {state: table[state] for state in entries}
    chances = {}
    if site.program.has_stand_ins:
        return {state: site.lay_out(value, "a chance") for state, value in entries.items()}
    for state, value in entries.items():
        site.require(value, CHANCE, "a chance")
        chances[state] = each = site.lay_out(value, "a chance")
        if isinstance(each, Term) and not is_surely_within(each, CHANCE):
            require_likely_within(site, "a chance", each, CHANCE, np.arange(site.size))
    for row in np.ndindex(shape[:-1]):
        require_whole(fold("add", [chances[*row, k] for k in range(shape[-1])]), "its chances")
    return chances
