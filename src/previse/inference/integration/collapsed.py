"""A few unknowns integrated over, with everything else solved at each of their values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.traversal import evaluate_at
from previse.errors import listing
from previse.inference.building.program import Variable
from previse.inference.integration.fitted import Fitted
from previse.inference.integration.inner import Inner
from previse.inference.mixture import Mixture
from previse.inference.solution import Solution
from previse.results.estimates import Estimates
from previse.results.plan import Plan

#: How many of the sampled values the rest is averaged over, and the share of a grid's mass that it may leave out.
_THINNED, _NEGLIGIBLE = 256, 1e-4


class Collapsed(Mixture):
    """`outer` answers for the unknowns, and for what is made of them alone."""

    def __init__(self, outer: Fitted, inner: Inner) -> None:
        self.outer, self._inner, self._estimates = outer, inner, {}
        self._smoothed: dict[str, list[Estimates] | None] = {}
        cloud = outer.integral.cloud
        if cloud.weights is None or cloud.points.shape[1] > 3000:
            places = (np.arange(_THINNED) + 0.5) / _THINNED
            self._chosen = np.searchsorted(cloud.masses.cumsum(), places)
            self.weights, self._is_thinned = np.full(_THINNED, 1 / _THINNED), True
        else:
            order = np.argsort(cloud.weights)
            self._chosen = order[cloud.weights[order].cumsum() > _NEGLIGIBLE][::-1]
            self.weights, self._is_thinned = cloud.weights[self._chosen] / cloud.weights[self._chosen].sum(), False
        self._points = cloud.points[:, self._chosen]
        first = self._first.program
        self.program = replace(
            first, variables={name: self._as_reported(name, each) for name, each in first.variables.items()}
        )

    def _as_reported(self, name: str, variable: Variable) -> Variable:
        return self.outer.program.variables[name] if self._is_outer(name) else replace(variable, stated=None)

    def _is_outer(self, name: str) -> bool:
        graph = self.outer.program.evaluator.graph
        return name in self.outer.program.variables and (
            name in self._inner.names or (graph.is_derived(name) and name not in graph.mixed)
        )

    @cached_property
    def _first(self) -> Solution:
        return self._inner.at(self._points[:, 0])

    @cached_property
    def parts(self) -> list[Solution]:  # type: ignore[override]
        with np.errstate(all="ignore"):
            return [self._first, *self._inner.each(self._inner.at, list(self._points.T[1:]))]

    def _traced(self, name: str) -> list[Estimates] | None:
        """Each part's estimates of a node of a traced chain, which need none of the parts to be built."""
        if name not in self._smoothed:
            self._smoothed[name] = self._inner.smoothed(name, self._points)
        return self._smoothed[name]

    def _by_part(self, name: str, elements: Array | slice | None = None) -> list[Estimates]:
        return self._traced(name) or super()._by_part(name, elements)

    def _is_normal_in_each(self, name: str) -> bool:
        return bool(self._traced(name)) or super()._is_normal_in_each(name)

    def estimates(self, name: str) -> Estimates:
        if self._is_outer(name):
            return self.outer.estimates(name)
        variable = self.program.variables[name]
        return self._first.estimates(name) if variable.is_all_seen else super().estimates(name)

    def _mix(self, found: list[Estimates]) -> Estimates:
        mixed = super()._mix(found)
        if not self._is_thinned:
            return mixed
        means, variances = np.array([each.mean for each in found]), np.array([each.variance for each in found])
        of_variance = (variances + (means - mixed.mean) ** 2).std(axis=0) / np.where(
            mixed.variance > 0, 2 * mixed.variance**0.5, 1
        )
        return replace(
            mixed,
            errors=np.hypot(
                np.array([means.std(axis=0), of_variance]) / np.sqrt(_THINNED),
                0.0 if mixed.errors is None else mixed.errors,
            ),
        )

    def require_answer(self, name: str, elements: Array | slice = slice(None)) -> Estimates:
        if self._is_outer(name):
            return self.outer.require_answer(name, elements)
        return super().require_answer(name, elements)

    def covariance(self, picks: list[tuple[str, Array]]) -> Array:
        if all(self._is_outer(name) for name, _ in picks):
            return self.outer.covariance(picks)
        return super().covariance(picks)

    def quantiles(self, name: str, elements: Array, chances: Array) -> Array:
        if self._is_outer(name):
            return self.outer.quantiles(name, elements, chances)
        return super().quantiles(name, elements, chances)

    def chance_between(self, variable: Variable, elements: Array, above: Any, below: Any) -> tuple[Array, Array]:
        if self._is_outer(variable.node.name):
            return self.outer.chance_between(variable, elements, above, below)
        return super().chance_between(variable, elements, above, below)

    def draw_nodes(self, names: list[str], count: int, rng: np.random.Generator) -> list[Array]:
        """On a grid, the unknowns are drawn from between its points, and the rest at the nearest point."""
        finer = self.outer.integral.finer
        if self._is_thinned and count < _THINNED:
            points = self.outer.belief.fine.points[:, self.outer.belief.choose(count, rng)]
            own = [self._inner.at(point).draw_nodes(names, 1, rng) for point in points.T]
            return [np.hstack(each) for each in zip(*own, strict=True)]
        if finer is None or self._is_thinned:
            return super().draw_nodes(names, count, rng)
        (cloud, owner), place = finer(), np.full(len(self.outer.integral.cloud.masses), -1)
        place[self._chosen] = np.arange(len(self._chosen))
        masses = cloud.masses * (place[owner] >= 0)
        picked = rng.choice(len(masses), count, p=masses / masses.sum())
        rest = [name for name in names if not self._is_outer(name)]
        drawn = dict(zip(rest, self.draw_within(place[owner[picked]], rest, rng) if rest else (), strict=True))
        for name in filter(self._is_outer, names):
            content = self.outer.program.variables[name].content
            values = evaluate_at(self.outer.moments_of(content), cloud.points[:, picked])
            drawn[name] = np.array(np.broadcast_to(values, (content.size, count)))
        return [drawn[name] for name in names]

    @property
    def log_evidence(self) -> float:
        return self.outer.log_evidence

    @property
    def log_evidence_se(self) -> float:
        return float(np.hypot(self.outer.log_evidence_se, self._first.log_evidence_se))

    @cached_property
    def plan(self) -> Plan:
        names, inner = [name for name in self.program.variables if name in self._inner.names], self._first.plan
        within = f"at {len(self.weights):,} values of {listing(names)}; at one, "
        steps = [
            replace(self.outer.plan.steps[0], nodes=tuple(names)),
            *(replace(s, detail=within + s.detail) for s in inner.steps),
        ]
        return Plan.of(steps, list(dict.fromkeys([*self.outer.plan.notes, *inner.notes, *self._unvisited()])))

    def _unvisited(self) -> Iterator[str]:
        for chain in (each.own for group in self._first.program.hidden_chains for each in group.chains):
            visits = self.estimates(chain.name).mean.reshape(-1, len(chain.states)).sum(axis=0)
            if rare := [repr(state) for state, count in zip(chain.states, visits, strict=True) if count < 0.1]:
                yield f"{chain.name} is hardly ever {listing(rare)}, so what belongs to that state keeps its prior."
