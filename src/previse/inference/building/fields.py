"""Build a `Field`: mean + sd·v, where v has the precision rho·Laplacian + (1 − rho)·I."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array, Rows, make_rows, no_rows, stack_rows, starts_of, unit_rows
from previse.engines.terms.term import Linear
from previse.errors import IncoherentError, ModelError
from previse.inference.binding.axes import Axis
from previse.inference.binding.indexing import find_labels
from previse.inference.binding.values import Value, at_element, known, size_of
from previse.inference.building.exact import observe_exactly
from previse.inference.building.precision import log_normalising_factor, pair_rows, solve_alone
from previse.inference.building.program import Variable
from previse.inference.building.site import Site
from previse.inference.data.labels import Labels, as_labels
from previse.inference.data.tables import refuse_each
from previse.language.distributions import Field
from previse.language.distributions.base import CHANCE, NOT_NEGATIVE, REAL


def build_field(site: Site) -> Variable:
    field: Field = site.node.definition
    evaluator = site.evaluator
    sd = evaluator.constant(field.sd, "sd")
    rho = evaluator.constant(1.0 if field.rho is None else field.rho, "rho")
    mean = known(0.0) if field.mean is None else evaluator.number(field.mean)
    for value, domain, name in ((sd, NOT_NEGATIVE, "sd"), (rho, CHANCE, "rho"), (mean, REAL, "mean")):
        site.require(value, domain, name, IncoherentError)
    if rho.axes or np.isnan(rho.flat[0]) or (field.scaled and rho.flat[0] != 1):
        raise ModelError("rho is one number, and scaled=True goes only with rho=1. Correct one of them.")
    low, high = _edges(site, field)
    size, side, share = site.size, site.axes[-1].size, float(rho.flat[0])
    if size > side:
        low, high = ((each + np.arange(0, size, side)[:, None]).ravel() for each in (low, high))
    edges = pair_rows(low, high, size)
    if share < 1:
        alone, sums = np.arange(size, dtype=np.int32), no_rows(0, size)
        weights = np.repeat([share, 1 - share], [len(low), size])
    else:
        part, alone, sums = _parts(low, high, size)
        weights = np.ones(len(low) + len(alone))
    rows = stack_rows([edges, unit_rows(alone, size)], size)
    if field.scaled:
        gaussian, substitution = solve_alone(rows, weights, sums, False)
        logs = np.log(gaussian.variances(substitution.apply(unit_rows(np.arange(size), size))[1]))
        weights[: len(low)] = np.exp(np.bincount(part, logs) / np.bincount(part))[part[low]]

    assembly, first = site.assembly, site.assembly.width
    latents = assembly.latents(size)

    def placed(own: Rows) -> Linear:
        return Linear(np.zeros(own.shape[0]), make_rows(own.data, own.indices + first, own.indptr, assembly.width))

    assembly.prior.add(placed(rows), weights)
    assembly.prior.constrain(placed(sums))
    assembly.prior.log_factors.append(log_normalising_factor(rows, weights, sums, False))
    term = site.lay_out(mean, "mean") + site.lay_out(sd, "sd") * latents
    return Variable(site.node, site.axes, term, observe_exactly(site, term))


def _edges(site: Site, field: Field) -> tuple[Array, Array]:
    """Each edge once, by the places of its ends. Settles the field's plate too."""
    ends = [site.evaluator.label(field.first), site.evaluator.label(field.second)]
    axes = site.evaluator.align(ends)
    if site.over is None:
        columns = [np.broadcast_to(Value(each.axes, each.flat).on(axes), size_of(axes)) for each in ends]
        labels, _ = Labels.first_seen(as_labels(np.column_stack(columns).ravel()))
        site.axes = (Axis("plate", len(labels), labels),)
    else:
        site.axes = site.over
    places = (Value(each.axes, find_labels(site.axes[-1], each, site.node.name)).on(axes) for each in ends)
    first, second = (np.broadcast_to(each, size_of(axes)) for each in places)
    refuse_each(
        first == second,
        lambda k: f"{at_element(axes, k)}an edge joins {site.label(first[k])} to itself. Remove it.",
    )
    keys = np.minimum(first, second) << 32 | np.maximum(first, second)
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def _parts(low: Array, high: Array, size: int) -> tuple[Array, Array, Rows]:
    """Each element's connected part, the islands, and the rows that sum each of the other parts."""
    from scipy.sparse.csgraph import connected_components

    _, part = connected_components(Rows((np.ones(len(low), bool), (low, high)), shape=(size, size)), directed=False)
    counts = np.bincount(part)
    joined = np.flatnonzero(counts[part] > 1)
    starts = starts_of(counts[counts > 1])
    sums = make_rows(np.ones(len(joined)), joined[np.argsort(part[joined], kind="stable")], starts, size)
    return part, np.flatnonzero(counts[part] == 1), sums
