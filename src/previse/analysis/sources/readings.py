"""Gaussian readings, exact observations and revisions, as sources."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from previse.analysis.sources.table import SourceRows
from previse.engines.arrays import LOG_2PI, Array, row_lengths
from previse.engines.gaussian.roots import factor
from previse.engines.terms.algebra import concatenate
from previse.engines.terms.term import Term, is_call
from previse.engines.terms.traversal import take
from previse.errors import PreviseError, listing
from previse.inference.binding.values import labels_at
from previse.inference.building.program import Readings
from previse.inference.building.revised import read_revision
from previse.inference.case import Case
from previse.inference.solution import Solution

#: Exact observations are left out one at a time through their whole covariance matrix, up to this many.
_MOST_EXACT = 3000


def second_order_sources(case: Case, solution: Solution) -> Iterator[SourceRows]:
    noisy = [
        (each, np.flatnonzero(np.broadcast_to(each.sd, len(each.values)) > 0)) for each in solution.program.readings
    ]
    yield from (_noisy(solution, each, at) for each, at in noisy if len(at))
    if any(len(at) < len(each.values) for each, at in noisy):
        yield _exact(case)
    yield from (_revision(case, solution, k) for k in range(len(case.dataset.revisions)))


def _left_out(values: Array, residual: Array, variance: Array) -> dict[str, Array]:
    """The columns that follow from each value's residual about its prediction by all the rest."""
    conflict = residual / np.sqrt(variance)
    log_predictive = -0.5 * (conflict**2 + np.log(variance) + LOG_2PI)
    return {"conflict": conflict, "log_predictive": log_predictive, "loo_mean": values - residual}


def _prior_residuals(solution: Solution, term: Any, values: Array, noise: Any) -> Array:
    if is_call(term, "marginal"):
        marginal, elements = term.operation.owner, term.arguments[0]
        return marginal.link_score(elements, marginal.link(values)[:, None])[:, 0]
    reduced, gaussian = solution.program.assembly.solved_prior()
    term = reduced.linear(term)
    residual = (values - term.offset - term.forms @ gaussian.mean) / np.sqrt(gaussian.variances(term.forms) + noise)
    return np.where(row_lengths(gaussian.flat_loadings(term.forms)) > 0, np.nan, residual)


def _noisy(solution: Solution, readings: Readings, at: Array) -> SourceRows:
    """Each Gaussian reading is a source of its own, whose increment is its precision."""
    term = take(readings.term, at)
    y = readings.values[at]
    noise = np.broadcast_to(readings.sd, len(readings.values))[at] ** 2
    found = solution.estimate(term, len(at))
    kept = 1 - found.variance / noise
    kept = np.where(kept > 1e-10, kept, np.nan)
    residual, variance = (y - found.mean) / kept, found.variance / kept
    return SourceRows(
        len(at),
        lambda target: solution.covariance_with(target(solution), term) * residual / noise,
        source=readings.node.name,
        label=labels_at(readings.axes, readings.elements[at]),
        surprise=_prior_residuals(solution, term, y, noise),
        mean=found.mean,
        sd=np.sqrt(found.variance),
        loo_sd=np.sqrt(variance),
        **_left_out(y, residual, variance + noise),
    )


def _exact(case: Case) -> SourceRows:
    """With P the precision of the observed quantities given all other evidence, one's residual is (Pr)ᵢ/Pᵢᵢ."""
    solution = case.solve(case.build(loose=True))
    exact = [
        (each, np.flatnonzero(np.broadcast_to(each.sd, len(each.values)) == 0)) for each in solution.program.readings
    ]
    exact = [(each, at) for each, at in exact if len(at)]
    terms, y = [take(each.term, at) for each, at in exact], np.concatenate([each.values[at] for each, at in exact])
    surprise = [
        _prior_residuals(solution, term, each.values[at], 0.0) for term, (each, at) in zip(terms, exact, strict=True)
    ]
    whole, residual, variance, precision = concatenate(terms), *np.full((2, len(y)), np.nan), np.zeros((0, 0))
    found = solution.estimate(whole, len(y))
    if len(y) <= _MOST_EXACT and isinstance(whole, Term) and not found.unidentified.any():
        root = factor(solution.belief.covariance(solution.moments_of(whole)))
        precision = root.whitener.T @ root.whitener
        variance = 1 / np.where(np.diag(precision) > 0, np.diag(precision), np.nan)
        # A quantity that the other observations fix has no variance left, and no residual.
        fixed = np.delete(np.arange(len(y)), root.free)
        variance[(abs(root.root[fixed] @ root.whitener) > 1e-10).any(axis=0)] = np.nan
        residual = variance * (precision @ (y - found.mean))

    def influence(target: Callable[[Solution], Any]) -> Array:
        if not precision.size:
            return np.full(len(y), np.nan)
        return precision @ solution.covariance_with(target(solution), whole) * residual

    return SourceRows(
        len(y),
        influence,
        source=np.repeat(np.array([each.node.name for each, _ in exact], object), [len(at) for _, at in exact]),
        label=np.concatenate([labels_at(each.axes, each.elements[at]) for each, at in exact]),
        surprise=np.concatenate(surprise),
        mean=y,
        sd=0.0,
        loo_sd=np.sqrt(variance),
        **_left_out(y, residual, variance),
    )


def _revision(case: Case, solution: Solution, k: int) -> SourceRows:
    """A revision is left out by updating again. Its distances are those of its mean, in sds."""
    dataset = case.dataset
    given, fewer = dataset.revisions[k], replace(dataset, revisions=dataset.revisions[:k] + dataset.revisions[k + 1 :])
    try:
        without: Solution | None = replace(case, batches=(fewer,)).solve()
    except PreviseError:
        without = None

    def against(other: Solution | None) -> tuple[float, float, float]:
        if other is None:
            return np.nan, np.nan, np.nan
        revised = read_revision(other.program, given)
        term = concatenate(revised.terms)
        found = other.estimate(term, len(revised.mean))
        if len(revised.mean) == 1:
            return (
                float((revised.mean - found.mean)[0] / np.sqrt(found.variance[0])),
                found.mean[0],
                np.sqrt(found.variance[0]),
            )
        gaps = factor(other.belief.covariance(other.moments_of(term))).whiten(revised.mean - found.mean)
        return float(np.linalg.norm(gaps)), np.nan, np.nan

    def influence(target: Callable[[Solution], Any]) -> Array:
        return solution.estimate(target(solution), 1).mean - (
            np.nan if without is None else without.estimate(target(without), 1).mean
        )

    (conflict, loo_mean, loo_sd), (_, mean, sd) = against(without), against(solution)
    rows = SourceRows(
        1, influence, f"revision {k + 1}", on=listing(given.names), surprise=against(case.solve_prior())[0]
    )
    return replace(rows, conflict=conflict, mean=mean, sd=sd, loo_mean=loo_mean, loo_sd=loo_sd)
