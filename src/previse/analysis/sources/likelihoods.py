"""Sources with full likelihoods, each left out by taking away its increment."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from previse.analysis.sources.table import SourceRows
from previse.engines.arrays import Array, Rows, row_lengths, take_rows
from previse.engines.beliefs import left_out
from previse.engines.beliefs.atoms import Atoms, as_atoms, join_atoms
from previse.engines.beliefs.factor_part import FactorPart
from previse.engines.beliefs.gaussian_part import GaussianPart
from previse.engines.kinematics.increments import Moments, Projection
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.tilting import as_cavity, tilt
from previse.engines.terms.term import Linear, Term
from previse.engines.terms.traversal import take
from previse.inference.binding.values import labels_at
from previse.inference.solution import Solution


class LikelihoodSources:
    def __init__(self, solution: Solution) -> None:
        self._solution, self._program = solution, solution.program
        self._prior_reduced, self._prior = self._program.assembly.solved_prior()

    def rows(self) -> Iterator[SourceRows]:
        solution = self._solution
        for group, before, after in solution.single_pass_sources:
            forms = self._prior_reduced.in_original_variables(group.forms)
            yield from self._single_pass(group, forms, before, after)
        for part in solution.belief.parts:
            if isinstance(part, FactorPart):
                for group, units in [*part.star.tested, *((each, None) for each in part.star.on_hub)]:
                    node = self._node_of(group, part.variables)
                    yield from self._block(
                        group, node, *left_out.from_factor(part, group, units, node.atoms.with_forms(group.forms))
                    )
            elif part.state is not None:
                for group, comparison in left_out.from_cavities(part.state):
                    node = self._node_of(group, part.variables)
                    yield from self._block(
                        group, node, comparison, left_out.under_normal(node.atoms, comparison.before)
                    )

    @cached_property
    def _reported(self) -> list[tuple[Any, Any, Atoms]]:
        """Nodes, and then derived quantities, whose elements are each a function of one form."""
        solution, found = self._solution, []
        variables = [
            each
            for each in self._program.variables.values()
            if isinstance(each.content, Term) and each.observed is None
        ]
        for variable in sorted(variables, key=lambda each: (each.node.name.startswith("_"), each.node.is_derived)):
            term = solution.moments_of(variable.content)
            atoms = as_atoms(term, solution.belief.width)
            found += [] if atoms is None else [(variable, term, atoms)]
        return found

    def _node_of(self, group: Sources, variables: Array) -> _Node:
        own = group.forms
        forms = Rows((own.data, variables[own.indices], own.indptr), shape=(own.shape[0], self._solution.belief.width))
        return self._named(forms, group.dimension)

    def _named(self, forms: Rows, dimension: int) -> _Node:
        """What each source is on: the first reported quantity that has its form, or else the form itself."""
        first = Linear(np.zeros(forms.shape[0] // dimension), take_rows(forms, np.arange(0, forms.shape[0], dimension)))
        bare = as_atoms(first, forms.shape[1])
        assert bare is not None
        names, labels = np.full((2, first.size), None)
        waiting, pieces, terms, order = np.ones(first.size, bool), [], [], []
        for variable, term, atoms in self._reported if dimension == 1 else ():
            match = atoms.find(bare.keys) if waiting.any() else np.full(first.size, -1)
            at = np.flatnonzero(waiting & (match >= 0))
            if len(at):
                names[at], labels[at], waiting[at] = variable.node.name, labels_at(variable.axes, match[at]), False
                pieces.append(atoms.take(match[at]))
                terms.append(take(term, match[at]))
                order.append(at)
        if waiting.any():
            order.append(np.flatnonzero(waiting))
            pieces.append(bare.take(order[-1]))
            terms.append(take(first, order[-1]))
        back = np.argsort(np.concatenate(order))
        return _Node(forms, names, labels, join_atoms(pieces, forms.shape[1]).take(back), terms, back)

    def _block(self, group: Sources, node: _Node, without: left_out.Comparison, reported: Any) -> Iterator[SourceRows]:
        peaks = left_out.likelihood_peaks(group, without.after)
        surprise = self._against_prior(group, self._solution.reduced.in_original_variables(node.forms)).discrepancy(
            peaks
        )
        yield from self._rows(group, node, surprise, without.discrepancy(peaks), without.log_chance, reported)

    def _against_prior(self, group: Sources, forms: Rows) -> left_out.Comparison:
        located = self._prior_reduced.linear(Linear(np.zeros(forms.shape[0]), forms))
        projection = Projection([replace(group, forms=located.forms)], self._prior_reduced.potential)
        (prior,) = projection.marginals(self._prior)
        flat = (row_lengths(self._prior.flat_loadings(located.forms)) > 0).reshape(group.count, -1).any(axis=1)
        covariance = np.where(np.reshape(flat, (-1, 1, 1)), np.eye(group.dimension), prior.covariance)
        prior = Moments(prior.mean + located.offset.reshape(prior.mean.shape), covariance)
        found = tilt(group, as_cavity(prior), prior, tolerance=1e-2)
        unknown = np.where(flat, np.nan, 0.0)
        return left_out.Comparison(
            replace(prior, mean=prior.mean + np.reshape(unknown, (-1, 1))),
            found.moments,
            found.log_mass - prior.log_volume,
        )

    def _single_pass(self, group: Sources, forms: Rows, prior: Moments, increment: Any) -> Iterator[SourceRows]:
        """On the stated scale, where taking an increment away is exactly a refit."""
        solution = self._solution
        located = solution.reduced.linear(Linear(np.zeros(forms.shape[0]), forms))
        node, part = self._named(located.forms, group.dimension), solution.belief.parts[0]
        assert isinstance(part, GaussianPart)
        (after,) = Projection([replace(group, forms=located.forms)], solution.reduced.potential).marginals(
            part.gaussian
        )
        after = replace(after, mean=after.mean + located.offset.reshape(after.mean.shape))
        after = replace(
            after,
            covariance=np.where(
                after.covariance.any(axis=(1, 2), keepdims=True), after.covariance, np.eye(group.dimension) * np.nan
            ),
        )
        before, unknown = left_out.as_moments(increment.removed_from(after)), np.full(group.count, np.nan)
        alone = left_out.as_moments(increment.added_to(prior))
        surprise, conflict = (
            left_out.Comparison(*pair, unknown).discrepancy(None) for pair in ((prior, alone), (before, after))
        )
        yield from self._rows(group, node, surprise, conflict, unknown, left_out.under_normal(node.atoms, before))

    def _rows(
        self, group: Sources, node: _Node, surprise: Array, conflict: Array, log_chance: Array, reported: Any
    ) -> Iterator[SourceRows]:
        likelihood, belief = self._program.likelihoods[group.origin], self._solution.belief
        if likelihood.revising is not None:
            return
        found = [self._moments(term) for term in node.terms]
        mean, variance = (np.concatenate(each)[node.back] for each in zip(*found, strict=True))
        rows = SourceRows(
            group.count,
            lambda _: np.full(group.count, np.nan),
            source=likelihood.node.name,
            label=labels_at(likelihood.axes, likelihood.elements[group.first_row]),
            surprise=surprise,
            conflict=conflict,
            log_predictive=log_chance,
        )
        if group.dimension > 1:
            yield rows
            return
        # Taking a source away revises its node, and the target follows by kinematics.
        pulls = (mean - reported[0]) / np.where(variance > 0, variance, np.inf)

        def influence(target: Callable[[Solution], Any]) -> Array:
            term = self._solution.moments_of(target(self._solution))
            return belief.covariance_with(term, node.terms)[node.back] * pulls

        moments = {"mean": mean, "sd": np.sqrt(variance), "loo_mean": reported[0], "loo_sd": np.sqrt(reported[1])}
        yield replace(rows, influence=influence, on=node.names, on_label=node.labels, **moments)

    def _moments(self, term: Any) -> tuple[Array, Array]:
        found = self._solution.belief.moments(term)
        return found.mean, found.variance


@dataclass(frozen=True)
class _Node:
    """What some sources are on. `back` takes the terms, end to end, to the sources' order."""

    forms: Rows
    names: Array
    labels: Array
    atoms: Atoms
    terms: list[Any]
    back: Array
