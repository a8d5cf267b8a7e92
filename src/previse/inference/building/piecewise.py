"""Build a `PiecewiseExponential` node. Each piece that a unit lives through is a source of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.terms.algebra import apply, concatenate, reduce
from previse.engines.terms.traversal import take
from previse.errors import ModelError
from previse.inference.binding.axes import Axis
from previse.inference.binding.values import Value
from previse.inference.building.outcomes import build_outcome, doubtful_parameters
from previse.inference.building.program import Likelihood, Variable
from previse.inference.building.site import Site
from previse.language.distributions import Exponential, PiecewiseExponential
from previse.language.distributions.lifetimes import endings


def build_piecewise(site: Site) -> Variable:
    stated: PiecewiseExponential = site.node.definition
    evaluator = site.evaluator
    cuts = evaluator.constant(stated.cuts, "cuts")
    edges = np.concatenate([[0.0], cuts.flat[int(cuts.size > 0 and cuts.flat[0] == 0) :], [np.inf]])
    edges = edges[:-1] if edges[-2] == np.inf else edges
    if len(cuts.axes) > 1 or not (np.diff(edges) > 0).all():
        raise ModelError("cuts is a list of rising times, above 0, at which the hazard changes.")
    count = len(edges) - 1
    pieces = Axis("position", count)
    evaluator.crossed = (
        *(site.over or (site.data.axes if site.data else evaluator.rows_near(site.node.name)[:1])),
        pieces,
    )
    rate = evaluator.number(stated.rate)
    if not rate.axes or rate.axes[-1].size != count:
        found = rate.axes[-1].size if rate.axes else 1
        raise ModelError(f"the cuts make {count} pieces, but the last axis of rate has {found}. Give one rate a piece.")
    evaluator.crossed = site.over or ()
    site.require(rate, Exponential.domains["rate"], "rate")
    laid_out = {
        f"rate {k}": Value(rate.axes[:-1], take(rate.flat, np.arange(k, rate.size, count))) for k in range(count)
    }
    laid_out |= {f"cut {k}": Value((), edges[k : k + 1]) for k in range(1, count)}
    return build_outcome(site, laid_out, lambda *arguments: _add_likelihoods(site, edges, *arguments))


def _add_likelihoods(site: Site, edges: Array, observed: Array, parameters: dict[str, Any], elements: Array) -> None:
    stated, y, size = site.node.definition, observed[elements], len(elements)
    records = {name: take(parameters[name], elements) for name in stated.recording if name in parameters}
    failed, until = endings(y, **{name: each for name, each in records.items() if name != "entry"})
    pieces = [take(parameters[f"rate {k}"], elements) for k in range(len(edges) - 1)]
    rates: Any = concatenate([np.full(size, each) if np.isscalar(each) else each for each in pieces])
    doubtful_parameters(
        site, Exponential(0.0), {"rate": rates}, np.arange(rates.size), np.tile(elements, len(edges) - 1)
    )

    def time_in_pieces(start: Any, end: Array) -> Array:
        return np.maximum(np.minimum(end, edges[1:, None]) - np.maximum(start, edges[:-1, None]), 0.0)

    def add(rows: Array, argument: Any, log_density: Any) -> None:
        if len(rows):
            site.program.likelihoods.append(
                Likelihood(site.node, site.axes, elements[rows], {"rate": argument}, log_density)
            )

    # A failure on a cut belongs to the piece that it ends.
    ending = np.maximum(np.searchsorted(edges, y) - 1, 0) == np.arange(len(edges) - 1)[:, None]
    exposure, event = time_in_pieces(records.get("entry", 0.0), y).ravel(), (ending * failed).ravel()
    at = np.flatnonzero((exposure > 0) | (event > 0))
    add(at % size, take(rates, at), lambda rate: Exponential(0.0).log_density(exposure[at], event=event[at], rate=rate))
    bracketed = np.flatnonzero(until < np.inf)
    spans = time_in_pieces(y[bracketed], until[bracketed])
    piece, row = np.nonzero(spans)
    weights = Rows((spans[piece, row], (row, piece * size + bracketed[row])), shape=(len(bracketed), rates.size))
    add(bracketed, reduce("sum", weights, rates), lambda rate: apply("log1mexp", -rate))
