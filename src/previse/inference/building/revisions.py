"""Bayes linear kinematics: a revision enters the block as the ratio of the new belief to the prior one."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows, starts_of
from previse.engines.gaussian.kinematics import Unreachable, kinematic_rows
from previse.engines.marginals.families import Gamma
from previse.engines.marginals.marginal import Marginal
from previse.engines.terms.algebra import apply, is_linear, is_positive, reduce
from previse.engines.terms.operations import Operation
from previse.engines.terms.traversal import take
from previse.errors import IncoherentError
from previse.inference.building.coherence import coherent_root
from previse.inference.building.exact import scores_of
from previse.inference.building.marginals import require_moments
from previse.inference.building.program import Likelihood, Program
from previse.inference.building.revised import Revised, read_revision
from previse.inference.building.scores import Expansions, explain_indefinite, solve_pairs
from previse.inference.data.dataset import GivenRevision
from previse.language.distributions import Normal


def add_revision(program: Program, given: GivenRevision) -> None:
    revised, names, baseline = read_revision(program, given), given.names, given.baseline
    if baseline is not None:
        revised = replace(revised, mean=baseline.aim_mean, sd=baseline.aim_sd)
    if revised.has_no_marginal:
        _revise_fitted(program, given, revised)
        return
    terms, scores = revised.terms, revised.scores
    before = (
        program.assembly.prior_moments(scores)
        if baseline is None
        else (baseline.score_mean, baseline.score_covariance, baseline.flat)
    )
    mean, sd, correlation = revised.mean.copy(), revised.sd.copy(), revised.correlation
    starts, marginals = starts_of([each.size for each in terms]), {}
    for term, at in zip(terms, map(slice, starts, starts[1:]), strict=True):
        if not is_linear(term):
            # The ratio of marginals does the revising, so the scores keep their moments unless they become exact.
            marginals[at.start], exact_scores = _revise_marginal(program, given, term, at, revised)
            mean[at] = np.where(sd[at] > 0, before[0][at], exact_scores)
            sd[at] = np.where(sd[at] > 0, np.sqrt(np.diag(before[1])[at]), 0.0)
    if marginals:
        _add_copula(program, names, terms, starts, marginals, revised)
        correlation = np.eye(len(mean))
    try:
        rows = kinematic_rows(*before, mean, correlation * np.outer(sd, sd))
    except Unreachable as error:
        raise IncoherentError(
            f"{'the posterior' if baseline else 'the prior'} fixes {revised.namer(error.element)} exactly, or fixes "
            "it given the other revised quantities, "
            "and kinematics cannot move what is certain. Keep the revision within that constraint, or loosen the prior."
        ) from None
    ledger = program.assembly.evidence
    ledger.add(reduce("sum", Rows(rows.forms), scores - mean), rows.weights, rows.slopes)  # type: ignore[arg-type]
    exact: Any = reduce("sum", Rows(rows.exact), scores - mean)
    ledger.constrain(exact, abs(rows.exact) @ abs(mean), lambda k: revised.namer(int(np.argmax(abs(rows.exact[k])))))
    ledger.log_factors.append(rows.log_factor)
    program.revised += names


def _revise_fitted(program: Program, given: GivenRevision, revised: Revised) -> None:
    """The ratio of two gammas, if the quantity is positive, or else of two normals, with the new and old moments."""
    (term,), baseline = revised.terms, given.baseline
    program.revised += given.names
    if is_positive(term):
        require_moments(Gamma, revised.mean, revised.sd, revised.namer)
    if baseline is None:
        return  # Only a check comes this way: an update first finds the old moments.
    first = np.zeros(1, int)

    def log_density(x: Any, mean: Array, sd: Array) -> Any:
        return (
            Gamma(mean, sd).link_log_density(first, np.log(x))
            if is_positive(term)
            else Normal(0, 1).log_density(x, mean, sd)
        )

    def log_ratio(x: Any) -> Any:
        return log_density(x, revised.mean, revised.sd) - log_density(x, baseline.mean, baseline.sd)

    program.likelihoods.append(
        Likelihood(program.variables[given.names[0]].node, (), first, {"x": term}, log_ratio, revised.namer)
    )


def _revise_marginal(
    program: Program, given: GivenRevision, term: Any, at: slice, revised: Revised
) -> tuple[Marginal, Array]:
    """Add the ratio of the new marginal to the old as a source. Gives the new one, and any exact values' scores."""
    prior: Marginal = term.operation.owner
    elements, mean, sd = term.arguments[0], revised.mean[at], revised.sd[at]

    def namer(k: int) -> str:
        return revised.namer(at.start + k)

    def refitted(means: Array, sds: Array) -> Marginal:
        require_moments(prior, means, sds, namer)
        all_means, all_sds = prior.mean.copy(), prior.sd.copy()
        all_means[elements], all_sds[elements] = means, sds
        return prior.with_moments(all_means, all_sds)

    new = refitted(mean, sd)
    old = prior if given.baseline is None else refitted(given.baseline.mean[at], given.baseline.sd[at])
    free, exact, scores = np.flatnonzero(sd > 0), np.flatnonzero(sd == 0), np.zeros(len(elements))
    scores[exact] = scores_of(prior, elements[exact], mean[exact], lambda k: namer(exact[k]))

    def log_ratio(x: Any) -> Any:
        g = prior.link(x)
        return new.link_log_density(elements[free], g) - old.link_log_density(elements[free], g)

    if len(free):
        node = program.variables[given.names[0]].node
        program.likelihoods.append(
            Likelihood(node, (), free, {"x": take(term, free)}, log_ratio, lambda k: namer(free[k]))
        )
    return new, scores


def _add_copula(
    program: Program,
    names: tuple[str, ...],
    terms: list[Any],
    starts: Array,
    marginals: dict[int, Marginal],
    revised: Revised,
) -> None:
    """Where non-normal quantities are revised to be correlated, their new copula is one more source."""
    linked = np.flatnonzero((revised.correlation != np.eye(len(revised.sd))).any(axis=1))
    if not len(linked):
        return
    owner = np.searchsorted(starts, linked, side="right") - 1
    members = [take(terms[k], np.array([element - starts[k]])) for k, element in zip(owner, linked, strict=True)]
    new = [marginals.get(starts[k]) for k in owner]
    places = [
        np.zeros(1, int) if marginal is None else member.arguments[0]
        for marginal, member in zip(new, members, strict=True)
    ]
    series = [Expansions.of(marginal, place).series[0] for marginal, place in zip(new, places, strict=True)]
    padded = np.array([np.pad(each, (0, max(map(len, series)) - len(each))) for each in series])
    expansions = Expansions(padded, np.arange(len(linked)))

    def namer(k: int) -> str:
        return revised.namer(linked[k])

    scores = solve_pairs(expansions, expansions, revised.correlation[np.ix_(linked, linked)], (namer, namer))
    root = coherent_root(scores, namer, explain_indefinite)
    if len(root.free) < len(linked):
        raise IncoherentError(
            'non-normal quantities cannot be revised to be perfectly correlated. Use method="single-pass".'
        )
    whitener, log_determinant = root.whitener, float(np.log(np.diag(root.root[root.free])).sum())

    def log_copula(*links: Array) -> Array:
        z = np.array([
            (g - revised.mean[k]) / revised.sd[k] if marginal is None else marginal.link_score(place, g)
            for k, marginal, place, g in zip(linked, new, places, links, strict=True)
        ])  # fmt: skip
        return 0.5 * ((z**2).sum(axis=0) - (np.tensordot(whitener, z, 1) ** 2).sum(axis=0)) - log_determinant

    def log_density(**quantities: Any) -> Any:
        links = (
            x if marginal is None else marginal.link(x) for marginal, x in zip(new, quantities.values(), strict=True)
        )
        return apply(Operation("copula", log_copula), *links)

    arguments = {f"x{k}": member for k, member in enumerate(members)}
    program.likelihoods.append(
        Likelihood(program.variables[names[0]].node, (), linked[:1], arguments, log_density, namer)
    )
