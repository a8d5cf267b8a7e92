"""A network of summed nodes for each element of a plate. With its data, each copy is one source."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.engines.terms.elimination import LogTable, draw_states, sum_out
from previse.engines.terms.term import Term
from previse.errors import ModelError, located
from previse.inference.binding.values import Axes, size_of
from previse.inference.building.program import Likelihood, Variable
from previse.inference.building.shares import side_by_side
from previse.inference.building.site import Site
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


def build_by_element(group: Group, site_of: Callable[[Node], Site]) -> list[Variable]:
    sites, tables = [], []
    for node in group.summed:
        with located(node.place):
            sites.append(site := site_of(node))
            tables.append(node_entries(site, group.tables))
            site.data = read_states(site, group.tables.nodes[node.name])
    axes = _common_plate(group, sites, [entries for _, entries in tables])
    network, observed = _Network(group, size_of(axes)), []
    for site, (levels, entries) in zip(sites, tables, strict=True):
        with located(site.node.place):
            site.axes = axes
            observed.append(site.observed(REAL))
            network.chances.append((tuple(each.variable for each in levels), checked_chances(site, entries, levels)))
            network.add_findings(levels[-1].variable, log_findings(site, levels[-1], observed[-1]))
    for node in group.dependants:
        with located(node.place):
            network.emissions.append(read_emission(site_of(node), group.tables, axes))
    if network.findings or any(each.observed is not None for each in network.emissions):
        sites[0].program.likelihoods.append(network.likelihood(axes))
    nodes = zip(sites, group.tables.nodes.values(), observed, strict=True)
    return [
        *(state_variable(site, own, seen, network.marginal(own.variable), network) for site, own, seen in nodes),
        *(each.variable(network.weights(_scope(each)), network) for each in network.emissions),
    ]


def _common_plate(group: Group, sites: list[Site], entries: list[Entries]) -> Axes:
    """That of `over=`; or else the shape of the nodes' tables and data."""
    plated = [site for site in sites if site.over is not None]
    for site in sites if plated else ():
        inherits = site.over is None and group.tables.nodes.keys() & set(site.node.parents)
        if not inherits and repr(site.node.definition.over) != repr(plated[0].node.definition.over):
            raise ModelError(
                f"{site.node.place}: it is joined to {plated[0].node.name}, so it needs the same over=. Add that."
            )
    if plated:
        return plated[0].over or ()
    with located(sites[0].node.place):
        data = [site.data for site in sites if site.data is not None]
        return sites[0].evaluator.align([*data, *(each for table in entries for each in table.values())])


def _scope(emission: Emission) -> tuple[int, ...]:
    return tuple(each.variable for each in emission.parents)


class _Network:
    def __init__(self, group: Group, size: int) -> None:
        self._group, self._size = group, size
        self._sizes = [len(each.states) for each in group.tables.nodes.values()]
        self.chances: list[tuple[tuple[int, ...], dict[State, Any]]] = []
        self.findings: list[LogTable] = []
        self.emissions: list[Emission] = []

    def add_findings(self, variable: int, logs: Array | None) -> None:
        if logs is not None:
            entries: dict[State, Any] = {(k,): each for k, each in enumerate(logs.T) if (each > -np.inf).any()}
            self.findings.append(LogTable((variable,), entries))

    @cached_property
    def _tables(self) -> list[LogTable]:
        tables = list(self.findings)
        for scope, chances in self.chances:
            possible = {state: each for state, each in chances.items() if isinstance(each, Term) or np.any(each)}
            tables.append(LogTable(scope, {state: apply("log", each) for state, each in possible.items()}))
        for each in self.emissions:
            if each.observed is not None:
                tables.append(
                    LogTable(_scope(each), {state: each.log_density(own) for state, own in each.by_state.items()})
                )
        return tables

    def likelihood(self, axes: Axes) -> Likelihood:
        """Its arguments are the entries of its tables, which all have one element for each copy."""
        tables = self._tables
        uncertain = {
            str(id(each)): each for table in tables for each in table.entries.values() if isinstance(each, Term)
        }

        def log_density(**given: Any) -> Any:
            put = [LogTable(t.scope, {s: given.get(str(id(e)), e) for s, e in t.entries.items()}) for t in tables]
            with np.errstate(all="ignore"):
                return sum_out(put, self._sizes).get((), -np.inf) + np.zeros(self._size)

        return Likelihood(self._group.summed[0], axes, np.arange(self._size), uncertain, log_density)

    def weights(self, scope: tuple[int, ...]) -> Callable[[], dict[State, Any]]:
        """The chances of some nodes' joint states, given the data and the second-order nodes."""

        def compute() -> dict[State, Any]:
            joint = sum_out(self._tables, self._sizes, scope)
            total = sum_out([LogTable(scope, joint)], self._sizes)[()]
            return {state: apply("exp", each - total) for state, each in joint.items()}

        return compute

    def marginal(self, variable: int) -> Callable[[], Any]:
        def compute() -> Any:
            weights = self.weights((variable,))()
            return side_by_side([weights.get((k,), 0.0) for k in range(self._sizes[variable])], self._size)

        return compute

    @property
    def terms(self) -> list[Any]:
        return [each for table in self._tables for each in table.entries.values()] + emission_terms(self.emissions)

    def draw(self, values: list[Any], count: int, rng: np.random.Generator) -> dict[str, Array]:
        drawn = iter(values)
        tables = [LogTable(table.scope, {state: next(drawn) for state in table.entries}) for table in self._tables]
        states = draw_states(tables, self._sizes, (self._size, count), rng)
        return draw_emissions(self._group.tables, self.emissions, drawn, states, rng)
