"""One pass of Bayes linear kinematics, as Goldstein and Shaw state it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array, row_lengths
from previse.engines.beliefs.atoms import Atoms, as_atoms
from previse.engines.beliefs.belief import Belief
from previse.engines.kinematics.increments import Increment, Moments, Projection, least_eigenvalue
from previse.engines.kinematics.single_pass import condition_once
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.tilting import SourceFailure, as_cavity
from previse.engines.marginals.marginal import Marginal
from previse.engines.quadrature.tensor import MOST_DIMENSIONS
from previse.engines.terms.term import Linear, is_call
from previse.engines.terms.traversal import Recurse, rewriter
from previse.errors import IncoherentError, ModelError, listing
from previse.inference.building.assembly import Ledger, Reduced
from previse.inference.building.marginals import describe_range, require_moments
from previse.inference.building.program import Program, namer_of
from previse.inference.methods.sources import bind_sources

USE_THE_DEFAULT = "The default method has no such limit."


def source_increments(program: Program) -> tuple[Ledger, list[str], list[tuple[Sources, Moments, Increment]]]:
    """Every source's increment from its prior marginal, those that raise a variance, and each group with its
    prior and increment.
    """
    ledger = Ledger()
    raising: list[str] = []
    if not program.likelihoods:
        return ledger, raising, []
    reduced, gaussian = program.assembly.solved_prior()
    bound = bind_sources(program, reduced)
    projection = Projection(bound.groups, reduced.potential)
    stated = _standardised_marginals(program, reduced)
    flat_rows, passed = row_lengths(gaussian.flat_loadings(projection.rows)) > 0, []
    for group, prior, at in zip(bound.groups, projection.marginals(gaussian), projection.coordinates(), strict=True):
        likelihood = program.likelihoods[group.origin]
        flat = np.ravel(flat_rows[at].reshape(group.count, -1).any(axis=1))
        singular = ~flat & (least_eigenvalue(prior.covariance) <= 1e-12)
        if group.dimension > MOST_DIMENSIONS or singular.any() or (group.dimension > 1 and flat.any()):
            raise ModelError(
                f"{likelihood.node.place}: a single pass conditions a source on at most {MOST_DIMENSIONS} quantities "
                f"jointly, which must have a proper, non-singular prior. {USE_THE_DEFAULT}"
            )
        prior = Moments(prior.mean, np.where(flat[:, None, None], 1.0, prior.covariance))
        cavity = as_cavity(prior)
        cavity.precision[flat] = 0.0
        try:
            increment, log_factor = condition_once(group, prior, cavity, stated)
        except SourceFailure as failure:
            raise bound.explain(failure) from None
        passed.append((group, replace(prior, mean=np.where(flat[:, None], np.nan, prior.mean)), increment))
        ledger.log_factors.append(float(log_factor.sum()))
        raising += [likelihood.namer(row) for row in _raising(increment, group.first_row)]
    numbers = projection.parameters([increment for _, _, increment in passed])
    ledger.add(
        Linear(-numbers.centres, reduced.in_original_variables(projection.rows)),
        numbers.weights,
        numbers.slopes,
    )
    ledger.log_factors.append(bound.log_constant)
    return ledger, raising, passed


def _raising(increment: Increment, rows: Array) -> Array:
    return rows[least_eigenvalue(increment.precision) < 0][:50]


def _standardised_marginals(program: Program, reduced: Reduced) -> list[Atoms]:
    """Each non-normal quantity, put on the scale of its own form, as a function of that form."""
    found = []
    for _, marginal, scores in program.marginals:
        own = reduced.linear(scores)
        scale = np.zeros(own.size)
        filled = row_lengths(own.forms) > 0
        scale[filled] = own.forms.data[own.forms.indptr[:-1][filled]]
        with np.errstate(all="ignore"):
            standardised = (marginal.term(own, np.arange(own.size)) - marginal.mean) / marginal.sd
            found.append(as_atoms((standardised - own.offset) / scale, reduced.potential.size))
    return [each for each in found if each is not None]


def no_solution(names: list[str]) -> IncoherentError:
    return IncoherentError(
        f"a single pass has no commutative solution: {listing(list(dict.fromkeys(names)))} raise their nodes' "
        f"variances by more, together, than the prior's precision allows. {USE_THE_DEFAULT}"
    )


class Refitted:
    """Non-normal quantities after a single pass: their marginals with the revised moments, on new scores."""

    def __init__(self, program: Program, reduced: Reduced, belief: Belief) -> None:
        self._revised: dict[int, tuple[Any, ...]] = {}
        self._fitted: dict[int, Marginal] = {}
        for variable, marginal, scores in program.marginals:
            found, namer = belief.moments(reduced.linear(scores)), namer_of(variable.node, variable.axes)
            mean, (low, high) = marginal.mean + marginal.sd * found.mean, marginal.bounds
            slack = 1e-12 * marginal.sd
            outside = np.flatnonzero((mean < low - slack) | (mean > high + slack))
            if len(outside):
                sources = listing(
                    list(dict.fromkeys([each.node.name for each in program.likelihoods] + program.revised))
                )
                raise IncoherentError(
                    f"a single pass over {sources or 'the observations'} gives {namer(outside[0])} the mean "
                    f"{mean[outside[0]]:.4g}, but a {marginal.name} quantity lies {describe_range(marginal.bounds)}. "
                    f"{USE_THE_DEFAULT}"
                )
            self._revised[id(marginal)] = mean, found.mean, np.sqrt(found.variance), namer

    def rewriter(self) -> Recurse:
        return rewriter(self._replace)

    def _replace(self, term: Any, again: Recurse) -> Any:
        if not is_call(term, "marginal"):
            return None
        marginal, (elements, scores) = term.operation.owner, term.arguments
        mean, score_mean, score_sd, namer = self._revised[id(marginal)]
        if id(marginal) not in self._fitted:
            require_moments(marginal, mean, marginal.sd * score_sd, namer)
            self._fitted[id(marginal)] = marginal.with_moments(mean, marginal.sd * score_sd)
        standard = (again(scores) - score_mean[elements]) / np.where(score_sd > 0, score_sd, np.inf)[elements]
        return self._fitted[id(marginal)].term(standard, elements)
