"""A single pass over a block with a partition: kinematics on its indicators and their products with each node."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp

from previse.engines.arrays import Array, Rows, stack_rows, starts_of
from previse.engines.kinematics.increments import Moments, invert
from previse.engines.kinematics.products import Conditioned, Products, revise_products
from previse.engines.kinematics.tilting import as_cavity
from previse.engines.terms.algebra import concatenate
from previse.engines.terms.coordinates import FormBook, locate
from previse.engines.terms.term import Linear, Term
from previse.errors import ImpossibleEvidenceError, IncoherentError, ModelError, TooLargeError, listing
from previse.inference.building.program import Prediction, Program
from previse.inference.case import Case
from previse.inference.methods.single_pass import USE_THE_DEFAULT, source_increments
from previse.inference.methods.sources import MOST_COORDINATES
from previse.inference.solution import Solution

MOST_SOURCES = 1000


@dataclass(frozen=True)
class ProductPass:
    """`priors` are the states' solutions before any data, and `forms` their sources' quantities."""

    priors: list[Solution]
    forms: list[Rows]
    chances: Array
    revised: Products
    #: What, added to the states' log chances, gives their revised ones.
    log_weights: Array

    def moments(self, contents: list[Any], size: int) -> tuple[Array, Array]:
        """The mean and covariance of a quantity, given by state, from its regression on the products."""
        means, slopes, residual = [], [], np.zeros((size, size))
        states = zip(self.priors, self.forms, self.chances, self.revised.whiteners, contents, strict=True)
        for prior, forms, chance, whitener, content in states:
            found = prior.estimate(content, size)
            given = content.distribution.moments(**content.parameters) if isinstance(content, Prediction) else [content]
            term = given[0] if given else None
            count, joint = forms.shape[0], np.zeros((forms.shape[0] + size,) * 2)
            if isinstance(term, Term):
                whole: Any = concatenate([Linear(np.zeros(count), forms), prior.moments_of(term)])
                joint = prior.belief.covariance(whole)
            np.fill_diagonal(joint[count:, count:], found.variance)
            means.append(found.mean[None])
            slopes.append(whitener @ joint[:count, count:])
            residual += chance * (joint[count:, count:] - slopes[-1].T @ slopes[-1])
        loadings = np.concatenate([*means, *slopes])
        return self.revised.mean @ loadings, loadings.T @ self.revised.covariance @ loadings + residual


def product_pass(cases: list[Case], chances: Array, names: list[str]) -> ProductPass:
    """`names` describe the states."""
    programs = [case.build(all_sources=True) for case in cases]
    if any(each.readings or each.assembly.may_be_flat for each in programs):
        raise ModelError(f"a single pass weighs states by noisy data on proper priors only. {USE_THE_DEFAULT}")
    every = _sources(programs)
    by_state = [[_conditioned(program, rows) for rows in every] for program in programs]
    logs = np.array([[each.log_mass for each, _ in sources] for sources in by_state]).reshape(len(cases), -1)
    if not (logs > -np.inf).all(axis=1).any():
        raise ImpossibleEvidenceError(f"none of {listing(names)} allows the data. Check them.")
    priors, forms, variances, placed = [], [], [], []
    for case, program, sources in zip(cases, programs, by_state, strict=True):
        bare = replace(program, likelihoods=[])
        priors.append(case.solve(bare))
        forms.append(stack_rows([own for _, own in sources], priors[-1].belief.width))
        variances.append(program.assembly.solved_prior()[1].covariance(forms[-1]))
        starts = starts_of([own.shape[0] for _, own in sources])
        placed.append([replace(each, places=each.places + at) for (each, _), at in zip(sources, starts, strict=False)])
    revised = revise_products(chances, variances, list(map(list, zip(*placed, strict=True))))
    now = revised.mean[: len(chances)]
    if (now < -1e-8).any():
        raise IncoherentError(
            f"a single pass gives {names[now.argmin()]} the probability {now.min():.4g}. {USE_THE_DEFAULT}"
        )
    evidence = logsumexp(np.log(chances)[:, None] + logs, axis=0).sum()
    return ProductPass(priors, forms, chances, revised, np.log(np.where(now > 1e-8, now, 0.0) / chances) + evidence)


def _sources(programs: list[Program]) -> list[Array]:
    """Rows, counted through all the likelihoods, are one source if they bear on the same quantities in any state."""
    links, count = [], sum(each.size for each in programs[0].likelihoods)
    for program in programs:
        reduced, seen = program.assembly.solved_prior()[0], dict[tuple[int, ...], int]()
        book, express, row = FormBook(reduced.potential.size), reduced.rewriter(), 0
        for each in program.likelihoods:
            found = locate([express(term) for term in each.arguments.values()], each.size, book, MOST_COORDINATES)
            for keys in [[-1]] * each.size if found is None else found.keys.tolist():
                own = tuple(key for key in keys if key >= 0)
                links.append((row, seen.setdefault(own, row) if own else row))
                row += 1
    if not count:
        return []
    number, source = connected_components(Rows((np.ones(len(links)), np.transpose(links)), shape=(count, count)))
    if number > MOST_SOURCES:
        raise TooLargeError(
            f"a single pass weighs states by {MOST_SOURCES:,} sources, not {number:,}. {USE_THE_DEFAULT}"
        )
    return [source == k for k in range(number)]


def _conditioned(program: Program, rows: Array) -> tuple[Conditioned, Rows]:
    """One source within one state, and the forms of its quantities."""
    shares = np.split(rows, np.cumsum([each.size for each in program.likelihoods])[:-1])
    own = [each.only(kept) for each, kept in zip(program.likelihoods, shares, strict=True) if kept.any()]
    width, nothing = program.assembly.solved_prior()[0].potential.size, np.zeros(0, np.int64)
    try:
        ledger, _, passed = source_increments(replace(program, likelihoods=own))
    except ImpossibleEvidenceError:
        return Conditioned(-np.inf, nothing, np.zeros(0), np.zeros((0, 0))), stack_rows([], width)
    log_mass, shifts, variances = ledger.log_factor(), [np.zeros(0)], [np.zeros((0, 0))]
    for _, prior, increment in passed:
        variance = invert(increment.added_to(prior).precision)
        after = Moments(increment.centre, variance)
        log_mass += float((after.log_volume + as_cavity(prior).log_value(after.mean) - prior.log_volume).sum())
        shifts.append((after.mean - prior.mean).ravel())
        variances += list(variance)
    shift = np.concatenate(shifts)
    forms = stack_rows([group.forms for group, _, _ in passed], width)
    return Conditioned(log_mass, np.arange(len(shift)), shift, block_diag(*variances)), forms
