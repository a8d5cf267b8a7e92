"""Bayes linear kinematics: a revision enters the block as the ratio of the new belief to the prior one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.gaussian.kinematics import Unreachable, kinematic_rows
from previse.engines.marginals.families import Gamma
from previse.engines.marginals.marginal import Marginal, straightener
from previse.engines.terms.algebra import apply, concatenate, is_linear, is_positive, reduce
from previse.engines.terms.operations import Operation
from previse.engines.terms.term import Linear, is_call
from previse.engines.terms.traversal import take
from previse.errors import DataError, IncoherentError, TooLargeError, suggestion
from previse.inference.binding.axes import Axis
from previse.inference.binding.indexing import find_labels, pick, plate_of
from previse.inference.binding.values import Axes, Value, describe_element, shape_of, size_of
from previse.inference.building.assembly import Namer
from previse.inference.building.coherence import as_correlation, coherent_root, require_correlations
from previse.inference.building.exact import NOT_LINEAR, scores_of
from previse.inference.building.marginals import require_moments
from previse.inference.building.program import Likelihood, Prediction, Program
from previse.inference.building.scores import Expansions, explain_indefinite, solve_pairs
from previse.inference.building.site import MOST_DENSE, order_along
from previse.inference.data.dataset import GivenRevision
from previse.inference.data.labels import as_labels
from previse.inference.data.tables import refuse_each
from previse.language.distributions import Normal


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
    starts, marginals = np.cumsum([0] + [each.size for each in terms]), {}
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
