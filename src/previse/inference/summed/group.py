"""What summed nodes that are joined to each other share: their states, their findings and their results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.errors import DataError
from previse.inference.binding.axes import Axis
from previse.inference.binding.values import Axes, Value, size_of
from previse.inference.building.program import Deferred, Joint, Variable
from previse.inference.building.site import Site
from previse.inference.data.labels import Labels, as_labels
from previse.inference.data.tables import Column
from previse.inference.discrete.findings import state_codes, weights_of
from previse.inference.discrete.tables import States, Tables
from previse.inference.summed.emissions import Emission, State
from previse.language.distributions import Bernoulli
from previse.language.evidence import Likelihood
from previse.language.graph import Graph, Node, reach


@dataclass(frozen=True)
class Group:
    summed: list[Node]
    dependants: list[Node]
    tables: Tables


def groups_of(graph: Graph) -> Iterator[Group]:
    links = {name: [*graph.nodes[name].parents, *graph.children[name]] for name in graph.mixed}
    left = set(graph.mixed)
    for node in graph.parents_first if left else ():
        if node.name in left:
            left -= (names := reach({node.name}, links, graph.nodes.keys() - graph.mixed))
            nodes = [each for each in graph.parents_first if each.name in names]
            summed = [each for each in nodes if each.name in graph.summed]
            states = {
                each.name: States(each.name, k, getattr(each.definition, "states", [])) for k, each in enumerate(summed)
            }
            yield Group(summed, [each for each in nodes if each not in summed], Tables(states))


def read_states(site: Site, own: States) -> Value | None:
    """What the data say of a node: each state's place, or NaN."""
    reader, names = site.evaluator.reader, site.evaluator.graph.observed_by(site.node)
    name = next((each for each in names if reader.has(each)), None)
    if name is None:
        if names and site.node.definition.observed is not None and site.observing:
            reader.read(min(names))
        return None
    found = reader.read(name)
    if isinstance(found, Column):
        codes = state_codes(own, found)
        return Value((site.evaluator.rows(found.table),), np.where(codes < 0, np.nan, codes))
    if isinstance(found, dict):
        return site.evaluator.number({label: own.find(each) for label, each in found.items()})
    return Value((), np.array([np.nan if found is None or found != found else own.find(found)], float))


def log_findings(site: Site, own: States, observed: Array | None) -> Array | None:
    """The log weight of each state, by element: from what was observed, and from any `Likelihood`."""
    logs = (
        None
        if observed is None
        else np.log((observed[:, None] == np.arange(len(own.states))) | np.isnan(observed[:, None]), dtype=float)
    )
    for given in site.evaluator.reader.dataset.revisions if site.observing else ():
        if own.name in given.names:
            if not isinstance(given.revision, Likelihood) or site.axes:
                raise DataError("it has a plate or uncertain chances. Give it states, or with no plate a Likelihood.")
            weights = np.log(weights_of(own, given, lambda _: np.ones(0)))[None]
            logs = weights if logs is None else logs + weights
            site.program.revised.append(own.name)
    return logs


def state_variable(
    site: Site, own: States, observed: Array | None, chances: Callable[[], Any], joint: Joint
) -> Variable:
    """A node as the indicators of its states."""
    axes: Axes = (*site.axes, Axis("plate", len(own.states), Labels(as_labels(own.states))))
    size_of(axes)
    if observed is not None:
        observed = np.where(
            np.isnan(observed[:, None]), np.nan, observed[:, None] == np.arange(len(own.states))
        ).ravel()
    content = Deferred(Bernoulli(0.5), lambda: {"p": chances()})
    return Variable(site.node, axes, content, observed, joint=joint, states=own.states)


def emission_terms(emissions: list[Emission]) -> list[Any]:
    return [term for each in emissions for own in each.by_state.values() for term in each.own(own).values()]


def draw_emissions(
    tables: Tables, emissions: list[Emission], values: Iterator[Any], states: Array, rng: np.random.Generator
) -> dict[str, Array]:
    """Every node of a group, from its states by node, element and draw, and from draws of `emission_terms`."""
    drawn = {
        name: (states[own.variable][:, None] == np.arange(len(own.states))[:, None]).reshape(-1, states.shape[2]) * 1.0
        for name, own in tables.nodes.items()
    }
    for each in emissions:
        by_state: dict[State, dict[str, Any]] = {
            state: {name: next(values) for name in each.own(own)} for state, own in each.by_state.items()
        }
        drawn[each.site.node.name] = each.draw(by_state, [states[parent.variable] for parent in each.parents], rng)
    return drawn
