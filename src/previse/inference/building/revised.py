"""Read a revision: the quantities that it names, and their new moments, checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.marginals.marginal import straightener
from previse.engines.terms.algebra import concatenate, is_linear
from previse.engines.terms.term import Linear, is_call
from previse.errors import DataError, IncoherentError, TooLargeError, suggestion
from previse.inference.binding.axes import Axis
from previse.inference.binding.indexing import find_labels, pick, plate_of
from previse.inference.binding.values import Axes, Value, describe_element, shape_of, size_of
from previse.inference.building.assembly import Namer
from previse.inference.building.coherence import as_correlation, coherent_root, require_correlations
from previse.inference.building.exact import NOT_LINEAR
from previse.inference.building.program import Prediction, Program
from previse.inference.building.site import MOST_DENSE, order_along
from previse.inference.data.dataset import GivenRevision
from previse.inference.data.labels import as_labels
from previse.inference.data.tables import refuse_each


@dataclass(frozen=True)
class Revised:
    """The quantities that a revision names, node by node, and their new moments end to end."""

    terms: list[Any]
    namer: Namer
    mean: Array
    sd: Array
    correlation: Array

    @property
    def has_no_marginal(self) -> bool:
        """Whether it is a function of non-normal nodes, such as their total."""
        return not all(is_linear(each) or is_call(each, "marginal") for each in self.terms)

    @property
    def scores(self) -> Any:
        """Each quantity if it is linear, and otherwise its normal score."""
        return concatenate([each if isinstance(each, Linear) else each.arguments[1] for each in self.terms])


def read_revision(program: Program, stated: GivenRevision) -> Revised:
    names, revision, evaluator = stated.names, stated.revision, program.evaluator.continued(program.evaluator.reader)
    if getattr(revision, "mean", None) is None:
        raise DataError(
            "chances and weights by state are for discrete nodes. Give a Revision with a mean and a variance."
        )
    for name in names:
        if name not in program.variables:
            raise DataError(f"there is no node {name!r} to revise. {suggestion(name, program.variables)}")
        if isinstance(program.variables[name].content, Prediction | np.ndarray):
            raise DataError(f"{name} is data, not a second-order node. Revise the nodes that it depends on.")
    wholes = [Value(program.variables[name].axes, program.variables[name].content) for name in names]
    labels = list(revision.mean) if revision.labels is None and isinstance(revision.mean, dict) else revision.labels
    if labels is not None and len(names) == 1:
        if not wholes[0].axes:
            raise DataError(f"{names[0]} has no labels. Give the revision a plain mean.")
        chosen = plate_of(as_labels(np.atleast_1d(as_labels(labels))))
        places = find_labels(wholes[0].axes[0], Value((), chosen.labels.values), names[0], True)
        wholes = [pick(wholes[0], [Value((chosen,), places)])]
    owners = [
        (name, whole.axes, k)
        for name, whole in zip(names, wholes, strict=True)
        for k in range(min(whole.size, MOST_DENSE + 1))
    ]
    if len(owners) > MOST_DENSE:
        raise TooLargeError(f"a revision takes at most {MOST_DENSE:,} quantities. Name fewer labels.")
    axes: Axes = wholes[0].axes
    if len(names) > 1:
        axes = (plate_of(as_labels(list(names))) if len(owners) == len(names) else Axis("position", len(owners)),)

    def namer(k: int) -> str:
        name, own, element = owners[k]
        return f"{name} ({describe_element(own, element)})" if own else name

    given = {name: evaluator.constant(each, name) for name, each in revision.stated.items() if name != "labels"}
    if not all(np.isfinite(each.flat).all() for each in given.values()):
        raise DataError(
            "the revision has a number that is missing or infinite. To revise some labels, use a dict as mean."
        )
    mean = np.full(len(owners), given.pop("mean").on(axes))
    sd, correlation = _new_spread(given, axes, namer)
    coherent_root(correlation, namer)
    terms = [straightener()(whole.flat) if program.stated_scale else whole.flat for whole in wholes]
    revised = Revised(terms, namer, mean, sd, correlation)
    if revised.has_no_marginal and (len(mean) > 1 or not sd.all()):
        raise DataError(NOT_LINEAR.format(what="a joint or certain revision"))
    return revised


def _new_spread(given: dict[str, Value], axes: Axes, namer: Namer) -> tuple[Array, Array]:
    size = size_of(axes)

    def matrix(value: Value, name: str) -> Array:
        if shape_of(value.axes) != (size, size) and not value.size == size == 1:
            raise DataError(f"{name} must be a {size} by {size} matrix, but it has shape {shape_of(value.axes)}.")
        orders = (
            [order_along(axis, axes[0]) for axis in value.axes]
            if len(axes) == 1 and size > 1
            else [np.arange(size)] * 2
        )
        return value.flat.reshape(size, size)[np.ix_(*orders)]

    name = next(each for each in ("cov", "var", "sd") if each in given)
    if name == "cov" or (name == "var" and len(given[name].axes) == len(axes) + 1):
        sd, correlation = as_correlation(matrix(given[name], name), namer)
        return sd, require_correlations(correlation, namer)
    stated = np.full(size, given[name].on(axes))
    refuse_each(
        stated < 0,
        lambda k: f"{namer(k)} is given the {name} {stated[k]:g}. It must be 0 or more.",
        IncoherentError,
    )
    corr = given.get("corr", Value((), np.zeros(1)))
    correlation = matrix(corr, "corr") if corr.axes else np.where(np.eye(size), 1.0, corr.flat[0])
    return stated if name == "sd" else np.sqrt(stated), require_correlations(correlation, namer)
