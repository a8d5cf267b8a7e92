"""Later batches that are not more rows of a table: they read the model's childless nodes afresh, or fill gaps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from previse.engines.terms.algebra import is_linear
from previse.errors import DataError, located
from previse.inference.binding.values import Value, shape_of
from previse.inference.building.exact import observe_exactly
from previse.inference.building.program import Program, Variable
from previse.inference.building.site import Site
from previse.inference.data.dataset import Dataset, Reader
from previse.inference.data.merging import changed_prior
from previse.language.distributions.base import REAL, Outcome


def build_later(program: Program, batch: Dataset, build_node: Callable[[Site], Variable | None]) -> None:
    graph = program.evaluator.graph
    reader = Reader(batch, program.evaluator.reader, graph.observations | graph.records)
    evaluator, changed = program.evaluator.continued(reader), batch.names - graph.observations
    if changed & graph.prior_inputs:
        raise changed_prior(sorted(changed & graph.prior_inputs))
    program.later.append({})
    for node in graph.parents_first:
        moved = any(each.name in changed for each in node.mentions)
        seen = bool(graph.observed_by(node) & batch.names)
        if not (moved or seen):
            continue
        with located(node.place):
            if node.name in graph.mixed or (moved and node.name in graph.chains):
                raise DataError("more data on it must be more rows of its table. Give it over=rows, or a column.")
            site, earlier = Site(node, program, evaluator, True), program.variables.get(node.name)
            is_reading = site.is_leaf and isinstance(node.definition, Outcome)
            fills = earlier is not None and not moved and (not is_reading or _fills_gaps(site, earlier))
            if (
                earlier is not None
                and fills
                and (not is_reading or (is_linear(earlier.content) and earlier.content is not earlier.prediction))
            ):
                site.axes = earlier.axes
                _record(program, earlier, observe_exactly(site, earlier.content))
            elif (variable := build_node(site)) is not None:
                changed.add(node.name)
                evaluator.values[node.name] = Value(variable.axes, variable.content)
                if earlier is not None and fills and shape_of(variable.axes) == shape_of(earlier.axes):
                    _record(program, earlier, variable.observed)
                elif not node.is_derived:
                    program.later[-1][node.name] = variable
    program.unused += [name for name in reader.unused() if name not in program.unused]


def _fills_gaps(site: Site, earlier: Variable) -> bool:
    """Whether the batch gives values only for elements that had none."""
    assert site.data is not None
    by_label = bool(site.data.axes) and site.data.axes[0].kind == "keys"
    if not by_label and shape_of(site.data.axes) != shape_of(earlier.axes):
        return False
    site.axes = earlier.axes
    observed = site.observed(REAL)
    if observed is None:
        return False
    return earlier.observed is None or bool((np.isnan(observed) | np.isnan(earlier.observed)).all())


def _record(program: Program, variable: Variable, observed: np.ndarray | None) -> None:
    if observed is not None:
        merged = observed if variable.observed is None else np.where(np.isnan(observed), variable.observed, observed)
        program.variables[variable.node.name] = replace(variable, observed=merged)
