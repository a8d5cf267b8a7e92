"""Structured variational inference for chains whose effects add in the mean of normal readings.

Each chain in turn is smoothed against what the others' expectations leave of the data.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.chains.hidden import Hidden
from previse.engines.terms.term import Term
from previse.engines.terms.traversal import take
from previse.errors import ConvergenceError, ImpossibleEvidenceError, ModelError, TooLargeError, listing, located
from previse.inference.building.program import Deferred, Variable
from previse.inference.building.site import Site
from previse.inference.summed.emissions import Emission, parents_of, read_emission
from previse.inference.summed.group import draw_emissions
from previse.inference.summed.moves import Moves, StatedChain
from previse.inference.summed.network import Network
from previse.language.distributions import Normal
from previse.language.expressions import Expression
from previse.language.graph import Graph, Node
from previse.results.plan import Step

_MOST_SWEEPS, _SETTLED = 2000, 1e-6


def _adds(value: Any, graph: Graph, chains: set[str]) -> bool:
    """Whether an expression is a sum of terms that each name at most one chain."""
    if len(chains.intersection(graph.nodes_behind(value))) <= 1:
        return True
    if isinstance(value, Expression) and value.kind == "node":
        return _adds(graph.nodes[value.name].definition, graph, chains)
    if not isinstance(value, Expression) or not (value.kind == "chain" or value.name == "sum"):
        return False
    terms = value.arguments if value.kind == "chain" else value.arguments[0]
    return isinstance(terms, list | tuple) and all(_adds(each, graph, chains) for each in terms)


@dataclass(frozen=True)
class _Sum:
    """A normal reading or a derived quantity: its mean with every chain in its first state, and each one's effects."""

    emission: Emission
    base: Any
    effects: dict[int, Array]
    sd: Any

    def moments(self, chances: list[Array]) -> tuple[Array, Array]:
        own = [(take(chances[k], self.emission.owner), effect) for k, effect in self.effects.items()]
        means = [(weights * effect).sum(axis=1) for weights, effect in own]
        spreads = [
            (w * (effect - mean[:, None]) ** 2).sum(axis=1) for (w, effect), mean in zip(own, means, strict=True)
        ]
        return self.base + sum(means), np.sum(spreads, axis=0)


class Factorial(Network):
    chains: list[StatedChain]
    is_known = True

    def read_emissions(self, site_of: Callable[[Node], Site]) -> None:
        self._sums: list[_Sum] = []
        for node in self.group.dependants:
            with located(node.place):
                self._sums.append(self._read(site_of(node)))

    def _read(self, site: Site) -> _Sum:
        stated, graph, names = site.node.definition, site.evaluator.graph, set(self.group.tables.nodes)
        is_normal = type(stated) is Normal and stated.sd is not None and not stated.is_cut
        plain = site.node.is_derived or (is_normal and not names.intersection(graph.nodes_behind(stated.sd)))
        if self.chances or self.copies > 1 or not (plain and _adds(stated.mean if is_normal else stated, graph, names)):
            raise TooLargeError(
                f"{listing(sorted(names))} are approximated together only under normal readings with one sd, whose "
                "mean is a sum of their effects, and with no each=. Write it so, or use fewer chains."
            )
        parents, key = parents_of(site, self.group.tables), "mean" if is_normal else "value"
        alone = [[tuple(k * (other is each) for other in parents) for k in range(len(each.states))] for each in parents]
        emission = read_emission(site, self.group.tables, self.axes, [state for each in alone for state in each])
        if any(isinstance(each, Term) for own in emission.by_state.values() for each in own.values()):
            raise ModelError("its parameters must be known for the structured variational method. Give them values.")
        first = emission.by_state[alone[0][0]]
        effects = {
            each.variable: np.column_stack(
                np.broadcast_arrays(*(emission.by_state[s][key] - first[key] for s in states))
            )
            for each, states in zip(parents, alone, strict=True)
        }
        return _Sum(emission, first[key], effects, first.get("sd", 0.0))

    def _log_weights(self, variable: int, residuals: list[Array], chances: list[Array], heat: float) -> Array:
        logs = np.zeros((self.sizes[variable], self.size))
        for each, residual in zip(self._seen, residuals, strict=True):
            if variable in each.effects:
                effect, owner = each.effects[variable], each.emission.owner
                left = residual + (take(chances[variable], owner) * effect).sum(axis=1)
                terms = np.nan_to_num(-0.5 * ((left - effect.T) / each.sd) ** 2 / heat)
                logs += terms if owner is None else [np.bincount(owner, row, self.size) for row in terms]
        return logs

    @property
    def _seen(self) -> list[_Sum]:
        return [each for each in self._sums if each.emission.observed is not None]

    def _smoothed(self, variable: int, logs: Array) -> Hidden:
        for table in (each for each in self.findings if each.scope == (variable,)):
            logs = logs + [np.broadcast_to(table.entries.get((k,), -np.inf), self.size) for k in range(len(logs))]
        before = self.sites[0].program.chances_before.get(self.chains[variable].own.name)
        hidden = self._moves[variable].given(logs.copy(), None if before is None else before[0])
        if hidden.first_impossible() is not None:
            raise ImpossibleEvidenceError(f"no path of {self.chains[variable].own.name} allows its data. Check them.")
        return hidden

    @cached_property
    def _moves(self) -> list[Moves]:
        return [Moves.of([each], 0) for each in self.chains]

    @cached_property
    def _fit(self) -> tuple[list[Hidden], float, int]:
        """The noise starts as wide as the chains' prior spread and cools, so that no chain claims the data at once."""
        hidden = [self._smoothed(k, np.zeros((size, self.size))) for k, size in enumerate(self.sizes)]
        chances, logs = [each.smoothed for each in hidden], [np.zeros(0)] * len(hidden)
        residuals = [each.emission.observed - each.moments(chances)[0] for each in self._seen]
        heat, bound = max([1.0, *(np.nanmean(e.moments(chances)[1] / e.sd**2) for e in self._seen)]), -np.inf
        for sweep in range(1, _MOST_SWEEPS):
            for k in range(len(hidden)):
                logs[k] = self._log_weights(k, residuals, chances, heat)
                hidden[k] = self._smoothed(k, logs[k])
                for each, residual in zip(self._seen, residuals, strict=True):
                    if k in each.effects:
                        residual -= (take(hidden[k].smoothed - chances[k], each.emission.owner) * each.effects[k]).sum(
                            axis=1
                        )
                chances[k] = hidden[k].smoothed
            last = bound
            bound = sum(e.log_evidence - np.vdot(e.smoothed, w.T) for e, w in zip(hidden, logs, strict=True))
            for each, residual in zip(self._seen, residuals, strict=True):
                squares = (residual**2 + each.moments(chances)[1]) / each.sd**2
                bound -= np.nansum(0.5 * (squares + LOG_2PI) + np.log(each.sd))
            if heat == 1 and abs(bound - last) < _SETTLED * self.size:
                return hidden, float(bound), sweep
            heat = max(1.0, 0.8 * heat)
        raise ConvergenceError("the structured variational sweeps did not settle. Use fewer chains, which is exact.")

    @property
    def hidden(self) -> list[Hidden]:
        return self._fit[0]

    def require_possible(self) -> None:
        self.log_evidence()

    def last_chances(self) -> dict[str, Array]:
        return {chain.own.name: each.last[None] for chain, each in zip(self.chains, self.hidden, strict=True)}

    def log_evidence(self) -> float:
        return self._fit[1]

    @property
    def step(self) -> Step:
        detail = f"{self._fit[2]} sweeps; the chains are taken as independent, and the evidence is a lower bound"
        return Step("structured variational", False, detail, tuple(self.group.tables.nodes))

    def of_chains(self, scope: tuple[int, ...], stage: str = "smoothed") -> Array:
        if stage != "smoothed":
            raise ModelError("the structured variational method only smooths. Use fewer chains, which is exact.")
        return self.hidden[scope[0]].smoothed

    def marginal(self, variable: int) -> Any:
        return self.of_chains((variable,)).ravel()

    def best_path(self, variable: int) -> Array:
        return self.hidden[variable].best_path

    def variables(self) -> list[Variable]:
        def parameters(each: _Sum) -> dict[str, Any]:
            mean, variance = each.moments([one.smoothed for one in self.hidden])
            return {"mean": mean, "sd": np.sqrt(variance + each.sd**2)}

        return super().variables() + [
            Variable(
                site.node,
                site.axes,
                Deferred(Normal(0.0, 1.0), partial(parameters, each)),
                each.emission.observed,
                joint=self,
            )
            for each in self._sums
            for site in [each.emission.site]
        ]

    @property
    def terms(self) -> list[Any]:
        return []

    def draw(self, values: list[Any], count: int, rng: np.random.Generator) -> dict[str, Array]:
        states = np.array([each.draw(count, rng) for each in self.hidden])
        drawn = draw_emissions(self.group.tables, [], iter(()), states, rng)
        for each in self._sums:
            shape, owner = (each.emission.site.size, count), each.emission.owner
            total = np.reshape(each.base, (-1, 1)) + np.reshape(each.sd, (-1, 1)) * rng.standard_normal(shape)
            for k, effect in each.effects.items():
                total += np.take_along_axis(
                    np.broadcast_to(effect, (shape[0], self.sizes[k])), take(states[k], owner), 1
                )
            drawn[each.emission.site.node.name] = total
        return drawn
