"""Build every node of a graph against its data, gathering all the faults that can be found at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from previse.errors import PreviseError, collecting, listing, raise_all
from previse.inference.binding.evaluation import Evaluator
from previse.inference.binding.values import Value
from previse.inference.building.beliefs import build_beliefs, build_flat, build_normal
from previse.inference.building.chains import build_chain
from previse.inference.building.directions import build_direction
from previse.inference.building.exact import observe_exactly
from previse.inference.building.fields import build_field
from previse.inference.building.later import build_later
from previse.inference.building.misspellings import misspellings
from previse.inference.building.outcomes import build_outcome
from previse.inference.building.piecewise import build_piecewise
from previse.inference.building.program import Prediction, Program, Variable
from previse.inference.building.revisions import add_revision
from previse.inference.building.shares import build_dirichlet, build_multinomial
from previse.inference.building.site import Site
from previse.inference.data.dataset import Dataset, Reader
from previse.inference.summed.along_chain import build_along_chain
from previse.inference.summed.by_element import build_by_element
from previse.inference.summed.group import groups_of
from previse.language.distributions import (
    Beliefs,
    Direction,
    Dirichlet,
    Field,
    Flat,
    Multinomial,
    Normal,
    PiecewiseExponential,
    Watson,
)
from previse.language.distributions.base import Outcome
from previse.language.distributions.chains import GaussianChain
from previse.language.expressions import Expression, expressions_in, names_in
from previse.language.graph import UNREADABLE, Graph, Node

_BUILDERS: dict[type, Callable[[Site], Variable]] = {
    Beliefs: build_beliefs,
    Normal: build_normal,
    Flat: build_flat,
    Field: build_field,
    PiecewiseExponential: build_piecewise,
    Multinomial: build_multinomial,
    Direction: build_direction,
    Watson: build_direction,
    **dict.fromkeys(GaussianChain.__subclasses__(), build_chain),
    Dirichlet: build_dirichlet,
}


def build(
    graph: Graph, dataset: Dataset, stated_scale: bool = False, observing: bool = True,
    checking: bool = False, like: Program | None = None, **options: Any,
) -> Program:  # fmt: skip
    """If not `observing`, the program is the prior: data give only inputs and shapes.

    If `checking` with no data, whatever needs some is passed over. One `like` another shares its plates.
    For the options, see `Program`.
    """
    evaluator = Evaluator(graph, Reader(dataset)) if like is None else like.evaluator.afresh()
    evaluator.inputs = options.pop("inputs", {})
    program = Program(stated_scale, evaluator, **options)
    errors: list[PreviseError] = []
    unreadable = {name for name, node in graph.nodes.items() if node.definition is UNREADABLE}
    left_out = set() if unreadable and not dataset.is_empty else _without_inputs(graph, evaluator.reader, checking)
    if left_out:
        program.notes.append(f"Left out for want of data: {listing(sorted(left_out))}.")
    unbuilt = left_out | unreadable
    with np.errstate(all="ignore"):
        build_nodes(program, graph.parents_first, unbuilt, errors, observing)
        program.unused = evaluator.reader.unused()
        for batch in dataset.later if observing and not errors else ():
            with collecting(errors):
                build_later(program, batch, _build_node)
        for given in dataset.revisions if observing else ():
            if not (unbuilt - left_out | graph.summed).intersection(given.names):
                with collecting(errors, f"the revision of {listing(given.names)}"):
                    add_revision(program, given)
    if observing and not unreadable:
        errors += misspellings(program, left_out, complete=not errors)
    raise_all(errors)
    return program


def build_nodes(
    program: Program, nodes: list[Node], unbuilt: set[str], errors: list[PreviseError], observing: bool
) -> None:
    """`unbuilt` gains the nodes that are at fault, and their descendants."""
    evaluator, graph = program.evaluator, program.evaluator.graph

    def site_of(node: Node) -> Site:
        return Site(node, program, evaluator, observing)

    for node in nodes:
        count = len(errors)
        if node.name not in unbuilt and node.name not in graph.mixed:
            with collecting(errors, node.place):
                if not unbuilt.intersection(node.parents):
                    _add(program, _build_node(site_of(node)))
                elif not evaluator.reader.dataset.is_empty and not unbuilt.intersection(_shaping(node)):
                    _check_data_alone(site_of(node), unbuilt)
        if len(errors) > count or unbuilt.intersection(node.parents):
            unbuilt.add(node.name)
    for group in groups_of(graph):
        if all(node in nodes and node.name not in unbuilt for node in group.summed):
            dependants = [node for node in group.dependants if node in nodes and node.name not in unbuilt]
            builder = build_along_chain if graph.chains & group.tables.nodes.keys() else build_by_element
            with collecting(errors):
                for variable in builder(replace(group, dependants=dependants), site_of):
                    _add(program, variable)
    program.put_in_order()


def _shaping(node: Node) -> list[str]:
    stated = () if node.is_derived else (node.definition.over, node.definition.observed)
    return [each.name for each in names_in(stated)]


def _build_node(site: Site) -> Variable | None:
    node = site.node
    if node.name in site.program.given:
        axes, values = site.program.given[node.name]
        return Variable(node, axes, values)
    return _build_derived(site) if node.is_derived else _BUILDERS.get(type(node.definition), build_outcome)(site)


def _add(program: Program, variable: Variable | None) -> None:
    if variable is not None:
        program.variables[variable.node.name] = variable
        if not isinstance(variable.content, Prediction):
            program.evaluator.values[variable.node.name] = Value(variable.axes, variable.content)


def _build_derived(site: Site) -> Variable | None:
    """None for a name that stands for labels or a plate, which has no numbers to report."""
    meaning = site.evaluator.resolve(site.node.definition)
    is_alias = meaning.kind in ("data", "rows") if isinstance(meaning, Expression) else _holds_text(meaning)
    if is_alias and not site.is_leaf:
        return None
    value = site.evaluator.number(site.node.definition)
    site.axes = tuple(
        replace(axis, kind="vector") if axis.kind == "position" and not value.is_known else axis for axis in value.axes
    )
    return Variable(site.node, site.axes, value.flat, observe_exactly(site, value.flat))


def _holds_text(value: object) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return any(isinstance(each, str) for each in items) or (
        isinstance(value, tuple) and bool(list(expressions_in(value)))
    )


def _without_inputs(graph: Graph, reader: Reader, checking: bool) -> set[str]:
    """The readings and derived quantities for which there are no data yet, so that a prior can be had without them.

    With any data for the readings, or with a belief that lacks its own, nothing is left out, and the lack is an error.
    """
    absent = {each.name for each in graph.columns if not reader.has(each.name)}
    tables = graph.table_names - {table.name for table in reader.dataset.tables}
    lacking: set[str] = set()
    for node in graph.parents_first if absent or tables else ():
        mentions = [each for each in node.mentions if each.kind == "node" or each.name not in graph.observed_by(node)]
        if any(
            each.name in (lacking if each.kind == "node" else absent) or each.options.get("table") in tables
            for each in mentions
        ):
            lacking.add(node.name)
    nodes = [graph.nodes[name] for name in lacking]
    if reader.dataset.is_empty and checking:
        return lacking
    readings = [node for node in nodes if not node.is_derived]
    supplied = any(
        reader.has(name)
        for node in readings
        for name in (graph.inputs_of(node) | graph.observed_by(node)) - graph.prior_inputs
        if reader.holders(name)
    )
    dispensable = all(isinstance(node.definition, Outcome) for node in readings) and len(lacking) < len(graph.nodes)
    return lacking if dispensable and not supplied and (readings or reader.dataset.is_empty) else set()


def _check_data_alone(site: Site, unbuilt: set[str]) -> None:
    """A node whose parent is at fault cannot be built, but the data that it uses can still be looked over."""
    definition, evaluator = site.node.definition, site.evaluator
    errors: list[PreviseError] = []
    waiting = list(expressions_in(definition if site.node.is_derived else definition.parameters))
    for expression in waiting:
        with collecting(errors):
            if expression.kind in ("index", "at"):
                for index in expressions_in(expression.arguments[1:]):
                    if index.kind == "data":
                        evaluator.label(index)
            elif any(each.kind == "node" and each.name in unbuilt for each in names_in(expression)):
                waiting += expressions_in(expression.arguments)
            elif isinstance(definition, Outcome) or site.node.is_derived:
                evaluator.number(expression)
    if isinstance(definition, Outcome):
        with collecting(errors):
            site.require_data(definition.support)
    raise_all(errors)
