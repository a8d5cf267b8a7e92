"""Series that differ only in what they observed, run through one Kalman system."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from previse.analysis.filtering import kernel_stages
from previse.api.each.cases import Cases
from previse.api.each.results import FAILED, NO_DATA, OK, Kept, Posteriors, stack
from previse.api.quantity import labels_of
from previse.engines.chains.layout import FINE, Outputs
from previse.engines.chains.linear import run_series
from previse.engines.terms.term import Linear
from previse.errors import PreviseError, UnidentifiedError
from previse.inference.binding.values import shape_of
from previse.inference.methods.kalman import part_of_state
from previse.inference.methods.state_space import StateSpace, as_state_space
from previse.language.expressions import Expression


def _observed_alone(cases: Cases) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The one array that varies, by case, and the lengths of the series if they differ."""
    graph = cases.base.graph
    if not graph.chains or graph.tabulated or cases.groups is not None or list(cases.table.cells) != cases.names:
        return None
    readings = [node for node in graph.nodes.values() if graph.observed_by(node) & set(cases.names)]
    bound = readings[0].definition.observed if len(readings) == 1 and graph.is_reading(readings[0]) else 0
    if len(cases.names) > 1 or not (bound is None or (isinstance(bound, Expression) and bound.kind == "data")):
        return None
    values = cases.table.cells[cases.names[0]]
    if not isinstance(values, np.ndarray) or cases.names[0] in graph.inputs_of(readings[0]) | graph.prior_inputs:
        return None
    if values.dtype != object:
        return (values.astype(float, copy=False), None) if values.ndim > 1 else None
    if cases.base.batches[0].tables or not all(isinstance(e, np.ndarray) and e.dtype.kind in "iuf" for e in values):
        return None
    return stack(list(values)), np.array(list(map(len, values)))


def as_series(cases: Cases) -> Posteriors | None:
    found = _observed_alone(cases)
    if found is None:
        return None
    (values, lengths), name = found, cases.names[0]
    # Each cell of the template holds its own place, which shows where the binding takes it.
    try:
        program = cases.with_values({name: np.arange(values[0].size, dtype=float).reshape(values[0].shape)}).build()
    except PreviseError:
        # It has unknown parameters, or readings that are not normal. A true fault is reported with its case.
        return None
    space, graph = as_state_space(program), cases.base.graph
    own = [k for k, each in enumerate(program.readings) if name in graph.observed_by(each.node)]
    if space is None or len(own) != 1 or program.variables[program.readings[own[0]].node.name].prediction is None:
        return None
    flat = values.reshape(len(values), -1)
    span = space.spans[own[0]]
    places = program.readings[own[0]].values.astype(int)
    rows = flat
    if len(space.values) != flat.shape[1] or (places != np.arange(len(places))).any():
        rows = np.tile(space.values, (len(flat), 1))
        rows[:, span] = flat[:, places]
    rows = np.where(np.isnan(space.values), np.nan, rows) if np.isnan(space.values).any() else rows
    return _solved(cases, space, rows, lengths, np.isnan(flat).all(axis=1))


def _solved(
    cases: Cases, space: StateSpace, rows: np.ndarray, lengths: np.ndarray | None, empty: np.ndarray
) -> Posteriors:
    out, kept = run_series(space.system, rows, space.start, "smoothed")[0], {}
    status = np.full(len(rows), OK, object)
    status[empty] = NO_DATA

    def ended(array: np.ndarray) -> np.ndarray:
        array[status != OK] = np.nan
        if lengths is not None:
            array[np.arange(array.shape[1]) >= lengths[:, None]] = np.nan
        return array

    @cache
    def filtered() -> Outputs:
        return run_series(space.system, rows, space.start, "filtered")[0]

    def staged(name: str, stage: str, shape: tuple[int, ...]) -> np.ndarray:
        return np.stack([ended(each.reshape(shape)) for each in kernel_stages(space, filtered(), name)[stage]], axis=1)

    for name, variable in space.program.variables.items():
        node = kept[name] = Kept(labels_of(variable.axes), is_normal=isinstance(variable.content, Linear))
        if (at := part_of_state(space, name)) is not None:
            shape = (len(rows), *shape_of(variable.axes))
            node.values = {"mean": out.means[at].reshape(shape), "var": out.variances[at].reshape(shape)}
            node.values |= {stage: partial(staged, name, stage, shape) for stage in ("filtered", "predicted")}
    plan = f"Kalman filter and smoother, exact ({len(space.system.first) - 1:,} times)."
    result = Posteriors(cases, kept, status, out.log_evidence + space.log_factor, plan)
    for k in np.flatnonzero((out.status != FINE) & ~empty):
        _alone(result, kept, int(k))
    if lengths is not None or (status != OK).any():
        for node in (each for each in kept.values() if each.values):
            node.values |= {key: ended(node.values[key]) for key in ("mean", "var")}
    result.log_evidence[status != OK] = np.nan
    return result


def _alone(result: Posteriors, kept: dict[str, Kept], k: int) -> None:
    """A case that the kernel passed over."""
    result.log_evidence[k] = np.nan
    try:
        posterior = result.case(k)
        for name, node in kept.items():
            quantity: Any = posterior[name]
            for key, each in (
                (("mean", quantity.estimates.mean), ("var", quantity.estimates.variance)) if node.values else ()
            ):
                node.values[key][k, : quantity.shape[0]] = each.reshape(quantity.shape)
        with suppress(UnidentifiedError):
            result.log_evidence[k] = posterior.log_evidence
    except PreviseError as error:
        result.status[k] = f"{FAILED}: {error}"
