"""Build every node of a graph against its data, gathering all the faults that can be found at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from previse.errors import DataError, PreviseError, collecting, listing, nearest, raise_all
from previse.inference.binding.evaluation import Evaluator
from previse.inference.binding.values import Value
from previse.inference.building.beliefs import build_beliefs, build_flat, build_normal
from previse.inference.building.exact import observe_exactly
from previse.inference.building.fields import build_field
from previse.inference.building.outcomes import build_outcome
from previse.inference.building.program import Prediction, Program, Variable
from previse.inference.building.revisions import add_revision
from previse.inference.building.site import Site
from previse.inference.data.dataset import Dataset, Reader
from previse.language.distributions import Beliefs, Field, Flat, Normal
from previse.language.distributions.base import Outcome
from previse.language.expressions import Expression, expressions_in, names_in
from previse.language.graph import UNREADABLE, Graph, Node

_BUILDERS: dict[type, Callable[[Site], Variable]] = {
    Beliefs: build_beliefs,
    Normal: build_normal,
    Flat: build_flat,
    Field: build_field,
}


def build(
    graph: Graph, dataset: Dataset, stated_scale: bool = False, observing: bool = True, checking: bool = False
) -> Program:
    """If not `observing`, the program is the prior: data give only inputs and shapes.

    If `checking` with no data, whatever needs some is passed over.
    """
    program, evaluator = Program(stated_scale), Evaluator(graph, Reader(dataset))
    errors: list[PreviseError] = []
    unbuilt = _without_inputs(graph, checking) if dataset.is_empty and observing else set()
    if unbuilt:
        program.notes.append(f"Left out for want of data: {listing(sorted(unbuilt))}.")
    unreadable = {name for name, node in graph.nodes.items() if node.definition is UNREADABLE}
    unbuilt |= unreadable
    with np.errstate(all="ignore"):
        for node in graph.parents_first:
            count = len(errors)
            if node.name not in unbuilt:
                with collecting(errors, node.place):
                    if not unbuilt.intersection(node.parents):
                        _build_node(Site(node, program, evaluator, observing))
                    elif not dataset.is_empty and not unbuilt.intersection(_shaping(node)):
                        _check_data_alone(Site(node, program, evaluator, observing), unbuilt)
            if len(errors) > count or unbuilt.intersection(node.parents):
                unbuilt.add(node.name)
        for names, revision in dataset.revisions if observing else ():
            if not unbuilt.intersection(names):
                with collecting(errors, f"the revision of {listing(names)}"):
                    add_revision(program, evaluator, names, revision)
    program.variables = {name: program.variables[name] for name in graph.nodes if name in program.variables}
    program.unused = evaluator.reader.unused()
    if observing and not unreadable:
        errors += _misspellings(graph, program, evaluator.reader, complete=not errors)
    raise_all(errors)
    return program


def _shaping(node: Node) -> list[str]:
    stated = () if node.is_derived else (node.definition.over, node.definition.observed)
    return [each.name for each in names_in(stated)]


def _build_node(site: Site) -> None:
    node = site.node
    variable = _build_derived(site) if node.is_derived else _BUILDERS.get(type(node.definition), build_outcome)(site)
    if variable is None:
        return
    site.program.variables[node.name] = variable
    if not isinstance(variable.content, Prediction):
        site.evaluator.values[node.name] = Value(variable.axes, variable.content)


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


def _without_inputs(graph: Graph, checking: bool) -> set[str]:
    """With no data, the prior leaves out the readings and derived quantities that need some, unless a belief does."""
    lacking: set[str] = set()
    for node in graph.parents_first:
        if any(each.kind == "data" or each.name in lacking for each in node.mentions):
            lacking.add(node.name)
    dispensable = all(
        graph.nodes[name].is_derived or isinstance(graph.nodes[name].definition, Outcome) for name in lacking
    )
    return lacking if checking or (dispensable and len(lacking) < len(graph.nodes)) else set()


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


def _misspellings(graph: Graph, program: Program, reader: Reader, complete: bool) -> list[PreviseError]:
    """Data that were surely meant for a node, and would otherwise be passed over in silence."""
    unused = [name for name in program.unused if name not in graph.names]
    unseen = [
        node
        for node in graph.nodes.values()
        if not reader.has(node.name)
        and node.name not in program.revised
        and getattr(node.definition, "observed", None) is None
    ]
    leaves = [node for node in unseen if not node.is_derived and not graph.children[node.name]]
    loose = [name for name in unused if all(table.kind == "arrays" for table in reader.holders(name))]
    errors: list[PreviseError] = []
    for node in unseen if unused else ():
        close = nearest(node.name, unused if node in leaves else loose, 0.75)
        if close is not None:
            errors.append(
                DataError(
                    f"{node.place}: nothing observes it, and {close!r} in the data is unused. "
                    f"Rename one to match the other, or add observed={close!r}."
                )
            )
    learnt = program.revised or any(each.observed is not None for each in program.variables.values())
    readings = [node.name for node in leaves if node.parents]
    if complete and not errors and not learnt and unused and (readings or not reader.has_read):
        errors.append(
            DataError(
                f"nothing is observed, and {listing(list(map(repr, unused)))} in the data went unused. Name a column "
                f"after {listing(readings or [node.name for node in unseen])}, or bind one with observed=. "
                "For the prior, leave the unused columns out."
            )
        )
    return errors
