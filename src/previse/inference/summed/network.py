"""The tables of a group of summed nodes, with an element of each entry for every copy of the network."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.engines.terms.elimination import LogTable, draw_states, sum_out
from previse.engines.terms.term import Term
from previse.errors import located
from previse.inference.binding.values import Axes, size_of
from previse.inference.building.cells import side_by_side
from previse.inference.building.program import Likelihood, Variable
from previse.inference.building.site import Site
from previse.inference.discrete.tables import States
from previse.inference.summed.chances import Entries, checked_chances, node_entries
from previse.inference.summed.emissions import Emission, State, read_emission
from previse.inference.summed.group import (
    Group,
    draw_emissions,
    emission_terms,
    log_findings,
    read_states,
    state_variable,
)
from previse.language.distributions.base import REAL
from previse.language.graph import Node


def scope_of(emission: Emission) -> tuple[int, ...]:
    return tuple(each.variable for each in emission.parents)


def pinned(variable: int, count: int, states: Array) -> LogTable:
    return LogTable((variable,), {(k,): np.where(states == k, 0.0, -np.inf) for k in range(count)})


def read_tables(group: Group, sites: list[Site]) -> dict[str, tuple[list[States], Entries]]:
    """Of all but the chains. Each site is given its data."""
    tables = {}
    for site in sites:
        with located(site.node.place):
            if site.node.name not in site.evaluator.graph.chains:
                tables[site.node.name] = node_entries(site, group.tables)
            site.data = read_states(site, group.tables.nodes[site.node.name])
    return tables


class Network:
    def __init__(
        self, group: Group, axes: Axes, sites: list[Site], tables: dict[str, tuple[list[States], Entries]]
    ) -> None:
        self.group, self.axes, self.size, self.sites = group, axes, size_of(axes), sites
        self.sizes = [len(each.states) for each in group.tables.nodes.values()]
        self.chances: list[tuple[tuple[int, ...], dict[State, Any]]] = []
        self.findings: list[LogTable] = []
        self.emissions: list[Emission] = []
        self._observed: list[Array | None] = []
        for site, own in zip(sites, group.tables.nodes.values(), strict=True):
            with located(site.node.place):
                site.axes = axes
                self._observed.append(site.observed(REAL))
                if own.name in tables:
                    levels, entries = tables[own.name]
                    self.chances.append(
                        (tuple(each.variable for each in levels), checked_chances(site, entries, levels))
                    )
                if (logs := log_findings(site, own, self._observed[-1])) is not None:
                    possible: dict[State, Any] = {(k,): each for k, each in enumerate(logs.T) if (each > -np.inf).any()}
                    self.findings.append(LogTable((own.variable,), possible))

    @property
    def copies(self) -> int:
        """Of the chains, whose times are the first axis."""
        return self.size // self.axes[0].size

    def read_emissions(self, site_of: Callable[[Node], Site]) -> None:
        for node in self.group.dependants:
            with located(node.place):
                self.emissions.append(read_emission(site_of(node), self.group.tables, self.axes))

    def variables(self) -> list[Variable]:
        nodes = zip(self.sites, self.group.tables.nodes.values(), self._observed, strict=True)
        return [
            *(state_variable(site, own, seen, partial(self.marginal, own.variable), self) for site, own, seen in nodes),
            *(each.variable(partial(self.weights, scope_of(each)), self) for each in self.emissions),
        ]

    @cached_property
    def tables(self) -> list[LogTable]:
        tables = list(self.findings)
        for scope, chances in self.chances:
            possible = {state: each for state, each in chances.items() if isinstance(each, Term) or np.any(each)}
            tables.append(LogTable(scope, {state: apply("log", each) for state, each in possible.items()}))
        for each in self.emissions:
            if each.observed is not None:
                tables.append(
                    LogTable(scope_of(each), {state: each.log_density(own) for state, own in each.by_state.items()})
                )
        return tables

    def likelihood(self) -> Likelihood:
        """Its arguments are the entries of its tables, which all have one element for each copy."""
        tables = self.tables
        uncertain = {
            str(id(each)): each for table in tables for each in table.entries.values() if isinstance(each, Term)
        }

        complete = not self.emissions and all(each is not None and not np.isnan(each).any() for each in self._observed)

        def log_density(**given: Any) -> Any:
            put = [LogTable(t.scope, {s: given.get(str(id(e)), e) for s, e in t.entries.items()}) for t in tables]
            with np.errstate(all="ignore"):
                return sum_out(put, self.sizes).get((), -np.inf) + np.zeros(self.size)

        return Likelihood(
            self.group.summed[0],
            self.axes,
            np.arange(self.size),
            uncertain,
            log_density,
            tallies=self._tallies if complete else None,
        )

    def _tallies(self) -> list[tuple[Any, Array]]:
        return [
            (chance, np.logical_and.reduce([self._observed[v] == k for v, k in zip(scope, state, strict=True)]) * 1.0)
            for scope, chances in self.chances
            for state, chance in chances.items()
            if isinstance(chance, Term)
        ]

    def weights(self, scope: tuple[int, ...]) -> dict[State, Any]:
        """The chances of some nodes' joint states, given the data and the second-order nodes."""
        return self._weights(self.tables, scope)

    def _weights(self, tables: list[LogTable], scope: tuple[int, ...]) -> dict[State, Any]:
        joint = sum_out(tables, self.sizes, scope)
        total = sum_out([LogTable(scope, joint)], self.sizes)[()]
        return {state: apply("exp", each - total) for state, each in joint.items()}

    def marginal(self, variable: int) -> Any:
        weights = self.weights((variable,))
        return side_by_side([weights.get((k,), 0.0) for k in range(self.sizes[variable])], self.size)

    def _given(self, count: int, rng: np.random.Generator) -> list[LogTable]:
        """What else is known in each of some draws."""
        return []

    @property
    def terms(self) -> list[Any]:
        return [each for table in self.tables for each in table.entries.values()] + emission_terms(self.emissions)

    def draw(self, values: list[Any], count: int, rng: np.random.Generator) -> dict[str, Array]:
        drawn = iter(values)
        tables = [LogTable(table.scope, {state: next(drawn) for state in table.entries}) for table in self.tables]
        states = draw_states(tables + self._given(count, rng), self.sizes, (self.size, count), rng)
        return draw_emissions(self.group.tables, self.emissions, drawn, states, rng)
