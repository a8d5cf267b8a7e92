"""The same case with one doubtful input changed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from previse.errors import ModelError, suggestion
from previse.inference.case import Case
from previse.language.expressions import freeze, normalise
from previse.language.graph import Graph


def with_input(case: Case, name: str, value: Any) -> Case:
    """`name` is a constant in the data, a derived quantity, or a node's parameter as in "rate.corr"."""
    graph, name, value = case.graph, normalise(name), freeze(value)
    if any(name in batch.constants for batch in case.batches):
        changed = (
            replace(b, constants=b.constants | {name: value}) if name in b.constants else b for b in case.batches
        )
        return replace(case, batches=tuple(changed))
    owner, _, parameter = name.partition(".")
    known = [each for batch in case.batches for each in batch.constants]
    for one in graph.nodes.values():
        known += [one.name] if one.is_derived else [f"{one.name}.{each}" for each in one.definition.parameters]
    node = graph.nodes.get(owner)
    unstated = node is not None and not node.is_derived and parameter in type(node.definition).__signature__.parameters
    if node is None or (name not in known and not unstated):
        raise ModelError(f"{name!r} is not an input that can be varied. {suggestion(name, known)}")
    definition = value if node.is_derived else replace(node.definition, **{parameter: value})
    return replace(case, graph=Graph((graph.nodes | {owner: replace(node, definition=definition)}).values()))
