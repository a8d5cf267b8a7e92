"""Make revisions relative to a posterior: "my belief, having seen all that, is now this"."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import as_linear, concatenate
from previse.errors import ConvergenceError, listing, located
from previse.inference.building.revised import read_revision
from previse.inference.case import Case
from previse.inference.data.dataset import Baseline, Dataset, GivenRevision
from previse.inference.data.retraction import without_evidence
from previse.inference.methods.kalman import KalmanSolution
from previse.inference.solution import Solution

_MOST_ROUNDS, _CLOSE = 25, 1e-4


def rebase(case: Case, solution: Solution, batch: Dataset) -> Dataset:
    rebased = []
    if batch.revisions and type(solution) not in (Solution, KalmanSolution):
        solution = case.solve(case.build())
    for given in batch.revisions:
        with located(f"the revision of {listing(given.names)}"), np.errstate(all="ignore"):
            rebased.append(_rebase(case, solution, _with_labels(solution, given)))
    return replace(batch, revisions=tuple(rebased))


def with_prior_baselines(case: Case) -> Case:
    """A revision of a quantity with no marginal of its own, such as a total of gammas, needs the prior solved first."""
    (batch,) = case.batches
    if not any(case.graph.is_derived(given.names[0]) for given in batch.revisions):
        return case
    program = case.build()
    if not any(read_revision(program, given).has_no_marginal for given in batch.revisions):
        return case
    unobserved = replace(case, batches=(without_evidence(case.graph, batch),))
    prior, revisions = unobserved.solve(), []
    for given in batch.revisions:
        with located(f"the revision of {listing(given.names)}"), np.errstate(all="ignore"):
            revisions.append(
                _rebase(unobserved, prior, given) if read_revision(program, given).has_no_marginal else given
            )
    return replace(case, batches=(replace(batch, revisions=tuple(revisions)),))


def _with_labels(solution: Solution, given: GivenRevision) -> GivenRevision:
    """A revision of a whole node keeps to the labels that it has now, whatever later data bring."""
    variable, revision = solution.program.variables.get(given.names[0]), given.revision
    if (
        variable is None
        or not variable.axes
        or given.names[1:]
        or getattr(revision, "mean", None) is None
        or revision.labels is not None
        or isinstance(revision.mean, dict)
    ):
        return given
    return replace(given, revision=replace(revision, labels=variable.axes[0].labels.values.tolist()))


def _rebase(case: Case, solution: Solution, given: GivenRevision) -> GivenRevision:
    revised = read_revision(solution.program, given)
    scores = solution.moments_of(as_linear(0.0, 1) if revised.has_no_marginal else revised.scores)
    belief = solution.belief
    flat = belief.flat_loadings(scores.forms)
    mean, sd, _ = _moments(solution, given)
    baseline = Baseline(
        belief.moments(scores).mean, belief.covariance(scores), flat[:, np.unique(flat.indices)].toarray(),
        mean, sd, revised.mean, revised.sd,
    )  # fmt: skip
    free = revised.sd > 0
    is_gaussian = not (solution.program.likelihoods or solution.program.marginals)
    if not free.any() or (not revised.has_no_marginal and (is_gaussian or case.method == "single-pass")):
        return replace(given, baseline=baseline)
    # The posterior is not of the marginal's own family, so the ratio is tuned until the stated moments come back.
    for _ in range(_MOST_ROUNDS):
        given = replace(given, baseline=baseline)
        mean, sd, error = _moments(case.extended(Dataset(revisions=(given,))).solve(), given)
        if (np.maximum(abs(mean - revised.mean), abs(sd - revised.sd)) <= _CLOSE * revised.sd + 4 * error)[free].all():
            return given
        stretch = np.where(free, revised.sd / sd, 1.0)
        baseline = replace(
            baseline, aim_mean=baseline.aim_mean + free * (revised.mean - mean), aim_sd=baseline.aim_sd * stretch
        )
    raise ConvergenceError(
        'no belief with these moments was found near the present one. Revise it by less, or use method="single-pass".'
    )


def _moments(solution: Solution, given: GivenRevision) -> tuple[Array, Array, Any]:
    revised = read_revision(solution.program, given)
    found = solution.estimate(concatenate(revised.terms), len(revised.mean))
    return found.mean, np.sqrt(found.variance), 0.0 if found.errors is None else found.errors.max(axis=0)
