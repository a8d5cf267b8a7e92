"""Gamma, beta and Dirichlet nodes whose data are all of the conjugate kind, in closed form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array, is_unit
from previse.engines.terms.algebra import concatenate
from previse.engines.terms.term import Linear, Term
from previse.engines.terms.traversal import evaluate_at, rewriter, take
from previse.errors import PreviseError
from previse.inference.building.program import Likelihood, Program
from previse.inference.solution import Solution
from previse.language.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Dirichlet,
    Discrete,
    Exponential,
    Gamma,
    Multinomial,
    Poisson,
)
from previse.language.distributions.lifetimes import endings
from previse.language.graph import Graph
from previse.results.estimates import Estimates
from previse.results.plan import Plan, Step

_PARTNERS: dict[type, tuple[type, ...]] = {
    Gamma: (Poisson, Exponential),
    Beta: (Binomial, Bernoulli, Discrete),
    Dirichlet: (Multinomial, Discrete),
}


def may_be_conjugate(graph: Graph, priors: set[str], held: Set[str] = frozenset()) -> bool:
    """Whether these are the only uncertain nodes that others depend on, and each has children of the right kinds."""
    for node in (each for each in graph.nodes.values() if not each.is_derived and each.name not in held):
        stated = node.definition
        if node.name in priors:
            if type(stated) not in _PARTNERS or getattr(stated, "is_cut", False) or getattr(stated, "ordered", None):
                return False
        elif not all(
            name in graph.summed
            or name in held
            or (name in priors and isinstance(stated, _PARTNERS.get(type(graph.nodes[name].definition), ())))
            for name in graph.nodes_behind(stated)
        ):
            return False
    return bool(priors)


def _tallies(likelihood: Likelihood) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Parts x^hits·(1 − x)^misses·exp(−exposure·x) of a likelihood, with x first."""
    stated, y, own = likelihood.node.definition, likelihood.values, likelihood.arguments
    if likelihood.tallies is not None:
        yield from ((chance, count, 0.0, 0.0) for chance, count in likelihood.tallies())
    elif (
        y is None
        or sum(isinstance(each, Term) for each in own.values()) > 1
        or "until" in own
        or getattr(stated, "is_cut", False)
    ):
        yield None, 0, 0, 0
    elif isinstance(stated, Poisson):
        yield own["rate"], y, 0.0, 1.0
    elif isinstance(stated, Exponential):
        yield own["rate"], endings(y, own.get("event"), own.get("censored"))[0], 0.0, y - own.get("entry", 0.0)
    else:
        yield own["p"], y, 0.0 if isinstance(stated, Multinomial) else own.get("n", 1.0) - y, 0.0


def _totals(program: Program, is_rate: Array) -> Array | None:
    """Hits, misses and exposures by variable."""
    totals = np.zeros((3, len(is_rate)))
    for likelihood in (
        each for each in program.likelihoods if any(isinstance(a, Term) for a in each.arguments.values())
    ):
        for term, hits, misses, exposure in _tallies(likelihood):
            if not isinstance(term, Linear) or not is_unit(term.forms):
                return None
            at, scale, offset = term.forms.indices, term.forms.data, term.offset
            turned = (scale == -1) & (offset == 1)
            if not np.where(is_rate[at], (scale > 0) & (offset == 0), turned | ((scale == 1) & (offset == 0))).all():
                return None
            parts = (np.where(turned, misses, hits), np.where(turned, hits, misses), exposure * scale)
            totals += [np.bincount(at, each, len(is_rate)) for each in parts]
    return totals


def in_closed_form(
    build: Callable[..., Program], solve: Callable[[Program], Solution], priors: set[str]
) -> Solution | None:
    """The evidence is likelihood × prior / posterior, at any one point."""
    try:
        probe = build(conjugate=dict.fromkeys(priors))
    except PreviseError:
        return None
    nodes, is_rate = [probe.variables[name] for name in priors], np.zeros(probe.assembly.width, bool)
    for each in nodes:
        if (
            each.prediction is None
            or each.observed is not None
            or any(isinstance(p, Term) for p in each.prediction.parameters.values())
        ):
            return None
        is_rate[each.content.forms.indices] = isinstance(each.node.definition, Gamma)
    totals = None if probe.hidden_chains or probe.revised or probe.readings else _totals(probe, is_rate)
    if totals is None:
        return None
    after, point, log_evidence = {}, np.zeros((len(is_rate), 1)), 0.0
    for each in nodes:
        assert each.prediction is not None
        stated, at = each.node.definition, each.content.forms.indices
        before = {k: np.full(len(at), v) for k, v in each.prediction.parameters.items()}
        (hits, misses, exposure) = totals[:, at]
        if isinstance(stated, Dirichlet):
            if misses.any():
                return None
            old, new = (alpha.reshape(-1, each.axes[-1].size) for alpha in (before["alpha"], before["alpha"] + hits))
            after[each.node.name], point[at, 0] = {"alpha": new.ravel()}, (new / new.sum(axis=1, keepdims=True)).ravel()
            log_evidence += _log_beta(new) - _log_beta(old) - hits @ np.log(point[at, 0])
            continue
        more = (hits, exposure) if isinstance(stated, Gamma) else (hits, misses)
        own = after[each.node.name] = {
            name: value + added for (name, value), added in zip(before.items(), more, strict=True)
        }
        point[at, 0] = x = stated.moments(**own)[0]
        log_evidence += np.sum(stated.log_density(x, **before) - stated.log_density(x, **own))
    log_evidence += sum(np.sum(evaluate_at(each.log_density(**each.arguments), point)) for each in probe.likelihoods)
    if not np.isfinite(log_evidence):
        return None
    return ClosedForm(probe, float(log_evidence), after, lambda: solve(replace(build(conjugate=after), likelihoods=[])))


def _log_beta(alpha: Array) -> float:
    return special.gammaln(alpha).sum() - special.gammaln(alpha.sum(axis=1)).sum()


class ClosedForm(Solution):
    """All but the evidence comes from the model with its priors replaced by their posteriors, and no likelihood."""

    def __init__(
        self, probe: Program, log_evidence: float, after: dict[str, Any], solve: Callable[[], Solution]
    ) -> None:
        self._probe, self._after, self._solve, self._estimates = probe, after, solve, {}
        self.__dict__["log_evidence"] = log_evidence

    @cached_property
    def _replaced(self) -> Solution:
        return self._solve()

    @cached_property
    def program(self) -> Program:  # type: ignore[override]
        """It states each node's prior moments, and not those that replaced them."""
        program = self._replaced.program
        return replace(
            program,
            variables={n: replace(v, stated=None) if n in self._after else v for n, v in program.variables.items()},
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("belief", "reduced", "_ledger", "solved", "_refit", "single_pass_sources"):
            return getattr(self._replaced, name)
        raise AttributeError(name)

    def estimates(self, name: str) -> Estimates:
        if name in self._after and self.program.variables.keys() == self._replaced.program.variables.keys():
            mean, sd = self._replaced.program.variables[name].stated or ()  # type: ignore[misc]
            return Estimates(mean, sd**2, np.zeros(len(mean), bool)).frozen()
        return super().estimates(name)

    def expected_log_likelihood(self) -> float:
        contents = {
            self._probe.variables[name].content.forms.indices[0]: self.program.variables[name].content
            for name in self._after
        }
        every = concatenate([contents[first] for first in sorted(contents)])

        def put(term: Any, _: Any) -> Any:
            return take(every, term.forms.indices) * term.forms.data + term.offset if isinstance(term, Linear) else None

        with np.errstate(all="ignore"):
            logs = [(rewriter(put)(each.log_density(**each.arguments)), each.size) for each in self._probe.likelihoods]
            return float(sum(self.estimate(*each).mean.sum() for each in logs))

    @cached_property
    def plan(self) -> Plan:
        drawn = [
            replace(s, nodes=own)
            for s in self._replaced.plan.steps
            if not s.exact and (own := tuple(n for n in s.nodes if n not in self._after))
        ]
        names = tuple(name for name in self.program.variables if name in self._after)
        return Plan.of(
            [Step("closed form", True, "conjugate to the data", names), *drawn], list(self._replaced.plan.notes)
        )
