"""Which way a model is updated: on normal scores, in closed form, as one density, or around a few unknowns."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from previse.engines.terms.coordinates import FormBook, locate
from previse.engines.terms.term import Term
from previse.errors import ConvergenceError, ImpossibleEvidenceError, PreviseError, TooLargeError, listing, raise_all
from previse.inference.binding.evaluation import Evaluator
from previse.inference.building.build import build, build_nodes
from previse.inference.building.program import Program, Variable
from previse.inference.data.dataset import Dataset, Reader
from previse.inference.integration.collapsed import Collapsed
from previse.inference.integration.conjugate import in_closed_form, may_be_conjugate
from previse.inference.integration.fitted import Fitted
from previse.inference.integration.inner import Inner
from previse.inference.integration.methods import Settings, integrate, search
from previse.inference.integration.target import Target
from previse.inference.integration.unknowns import unknowns_of, with_ancestors
from previse.inference.methods.update import run
from previse.inference.solution import Solution
from previse.language.distributions import Beliefs, Field
from previse.language.graph import Graph

#: A model with no more variables than the first is one density. The second is the most that a grid takes around blocks,
#: and the third the most that are sampled around them.
SMALL, _FEW, MOST_OUTER = 8, 3, 12
FOR_DENSITIES = ("grid", "laplace", "variational")


@dataclass(frozen=True)
class Router:
    graph: Graph
    dataset: Dataset
    settings: Settings
    observing: bool = True

    def build(self, **options: Any) -> Program:
        method = self.settings.method
        options["variational"] = method == "variational"
        return build(self.graph, self.dataset, method == "single-pass", self.observing, **options)

    def on_scores(self, program: Program) -> Solution:
        method = "auto" if self.settings.method in FOR_DENSITIES else self.settings.method
        return run(program, method, np.random.default_rng(self.settings.seed), self.settings.ess)

    def _unobserved(self, names: set[str]) -> set[str]:
        seen = self.dataset.names if self.observing else set()
        return {name for name in names if not self.graph.observed_by(self.graph.nodes[name]) & seen}

    def check(self) -> None:
        """Build everything once, with any unknowns at typical values."""
        found = unknowns_of(self.graph)
        if not (held := found.structural | found.of_markov_chains):
            self.build(checking=True, free=found.needs_free)
        elif not self.dataset.is_empty:
            target = self.outer_target(held)
            self.build(checking=True, free=found.needs_free, **self._at_typical(target))

    def solve(self) -> Solution:
        with np.errstate(all="ignore"):
            return self._solve()

    def _solve(self) -> Solution:
        graph, method, found = self.graph, self.settings.method, unknowns_of(self.graph)
        priors = self._unobserved(found.priors)
        scalars = {name for name in priors if graph.nodes[name].definition.over is None} | self._unobserved(
            found.scales
        )
        if found.structural:
            return self.around(self.outer_target(found.structural | found.of_markov_chains | scalars))
        if (
            found.of_markov_chains
            or found.needs_free
            or (method in FOR_DENSITIES and not graph.chains & graph.tabulated)
        ):
            return self.as_one(self.build(free=True))
        has_counts = any(graph.nodes[name].definition.support.whole for name in priors)
        if method in ("single-pass", "iterated") or has_counts or not self.observing or self.dataset.revisions:
            return self.on_scores(self.build())
        if not priors and not (found.scales and self._has_blocks):
            program = self.build()
            return self.as_one(self.build(free=True)) if self._is_small_and_curved(program) else self.on_scores(program)
        if (
            method == "auto"
            and may_be_conjugate(graph, priors)
            and (closed := in_closed_form(self.build, self.on_scores, priors))
        ):
            return closed
        return self._with_priors(scalars)

    @property
    def _has_blocks(self) -> bool:
        return bool(self.graph.chains) or any(
            isinstance(e.definition, Beliefs | Field) for e in self.graph.nodes.values()
        )

    def _is_small_and_curved(self, program: Program) -> bool:
        small = 0 < program.assembly.width - sum(map(_gaps, program.variables.values())) <= SMALL
        return small and not (self._has_blocks or program.assembly.evidence.constraints) and not _is_tame(program)

    def _with_priors(self, scalars: set[str]) -> Solution:
        whole = None if self._has_blocks else self.build(free=True)
        if whole is not None and not (whole.likelihoods or whole.readings):
            return self.on_scores(self.build())
        if whole is not None and (whole.assembly.width <= SMALL or self.settings.method == "mcmc"):
            return self.as_one(whole)
        target = self.outer_target(scalars) if scalars else None
        if target is None or target.size <= _FEW:
            inner = self.build(**({} if target is None else self._at_typical(target)))
            if whole is None or _is_tame(inner):
                return self.on_scores(inner) if target is None else self.around(target)
        if whole is not None:
            return self.as_one(whole)
        return self.around(target) if target is not None and self.graph.chains else self.on_scores(self.build())

    def _at_typical(self, target: Target) -> dict[str, Any]:
        return self._inner(target).options(np.zeros(target.size))

    def outer_target(self, names: set[str]) -> Target:
        """The prior of these nodes and their ancestors, with whatever is derived from them alone."""
        graph, wanted = self.graph, with_ancestors(self.graph, names)
        alone = {
            n
            for n in graph.nodes
            if graph.is_derived(n)
            and (behind := set(graph.nodes_behind(graph.nodes[n].definition)))
            and behind <= wanted
        }
        program, errors = Program(False, Evaluator(graph, Reader(self.dataset)), free=True), list[PreviseError]()
        nodes = [
            node
            for node in graph.parents_first
            if node.name in wanted or (node.name in alone and graph.data_in(node.definition) <= self.dataset.names)
        ]
        build_nodes(program, nodes, set(), errors, self.observing)
        raise_all(errors)
        return Target.of(program)

    def _inner(self, target: Target, names: set[str] | None = None) -> Inner:
        names = (
            {name for name in target.program.variables if not self.graph.is_derived(name)} if names is None else names
        )
        priors = self._unobserved(unknowns_of(self.graph).priors) - names
        return Inner(target, names, self.build, partial(self._rest, priors))

    def _rest(self, priors: set[str], rough: bool = False, **options: Any) -> Solution:
        own = replace(self, settings=replace(self.settings, method="auto")) if self.settings.method == "mcmc" else self
        if priors and self.observing and may_be_conjugate(self.graph, priors, set(options["given"])):
            closed = in_closed_form(partial(own.build, **options), own.on_scores, priors)
            if closed is not None:
                return closed
        program = own.build(**options)
        if rough and own.settings.method == "auto" and program.likelihoods:
            with suppress(ConvergenceError):
                return replace(own, settings=replace(own.settings, method="iterated")).on_scores(program)
        return own.on_scores(program)

    def around(self, target: Target) -> Solution:
        inner = self._inner(target)
        if target.size > MOST_OUTER:
            raise TooLargeError(
                f"the rest is solved at each value of {listing(sorted(inner.names))}, which may have at most "
                f"{MOST_OUTER} elements, not {target.size:,}. Fix some of them."
            )
        if not target.size:
            return inner.at(np.zeros(0))
        is_flat = target.program.assembly.may_be_flat
        if not (self.observing and self.dataset.names & self.graph.observations):
            prior = integrate(target.density(), replace(self.settings, method="mcmc"), is_flat)
            return Collapsed(Fitted(target, prior), inner)
        inner.trace()
        while True:
            try:
                peaks = search(inner.density(rough=True), self.settings)
                integral = integrate(inner.density(), self.settings, is_flat, peaks)
            except ImpossibleEvidenceError as error:
                raise inner.refusal or error from None
            if inner.confirm(integral.cloud.points):
                return Collapsed(Fitted(target, integral), inner)

    def as_one(self, program: Program) -> Solution:
        target, hidden = Target.of(program), unknowns_of(self.graph).of_markov_chains
        names = {
            n for n, each in program.variables.items() if isinstance(each.content, Term) and not each.node.is_derived
        }
        if not target.size:
            # A Markov chain needs its parameters as numbers, even those that an sd of 0 has fixed.
            return self._inner(target, names).at(np.zeros(0)) if hidden & names else self.on_scores(self.build())
        fitted = Fitted(target, integrate(target.density(), self.settings, program.assembly.may_be_flat))
        return Collapsed(fitted, self._inner(target, names)) if hidden else fitted


def _gaps(variable: Variable) -> int:
    """The variables that a childless normal node has only for its own noise."""
    if variable.prediction is None or not isinstance(variable.content, Term):
        return 0
    return variable.content.size if variable.observed is None else int(np.isnan(variable.observed).sum())


def _is_tame(program: Program) -> bool:
    """Whether each row of data depends on one linear form alone."""
    book = FormBook(program.assembly.width)
    found = (locate(list(each.arguments.values()), each.size, book, 1) for each in program.likelihoods)
    return all(each is not None and each.keys.shape[1] == 1 for each in found)
