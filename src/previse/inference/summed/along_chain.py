"""Markov chains with whatever hangs on them at each time: hidden Markov and factorial models, exactly."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.chains.hidden import Hidden, log_totals
from previse.engines.terms.elimination import LogTable, sum_out
from previse.engines.terms.term import Term
from previse.errors import ImpossibleEvidenceError, ModelError, listing, located
from previse.inference.binding.values import describe_element
from previse.inference.building.program import Variable
from previse.inference.building.site import Site
from previse.inference.summed.emissions import MOST_STATES, State
from previse.inference.summed.factorial import Factorial
from previse.inference.summed.group import Group
from previse.inference.summed.moves import Moves, StatedChain
from previse.inference.summed.network import Network, pinned, read_tables, scope_of
from previse.language.graph import Node
from previse.results.plan import Step

#: The most joint states times times that an exact answer keeps.
MOST_KEPT = 200_000_000


def build_along_chain(group: Group, site_of: Callable[[Node], Site]) -> list[Variable]:
    sites = []
    for node in group.summed:
        with located(node.place):
            sites.append(site_of(node))
    program, own = sites[0].program, [site for site in sites if site.node.name in site.evaluator.graph.chains]
    for site in sites:
        times = (site.node.definition.over, getattr(site.node.definition, "each", None))
        if (site in own or times[0] is not None) and repr(times) != repr(
            (own[0].node.definition.over, own[0].node.definition.each)
        ):
            raise ModelError(
                f"{site.node.place}: it is joined to {own[0].node.name}, so it needs the same over= and each=."
            )
    axes, count = own[0].over or (), math.prod(len(site.node.definition.states) for site in own)
    exact = len(own) == 1 or not (program.variational or count > MOST_STATES or count * axes[0].size > MOST_KEPT)
    network = (Exact if exact else Factorial)(group, axes, sites, read_tables(group, sites))
    network.chains = [StatedChain.read(site, group.tables) for site in own]
    network.read_emissions(site_of)
    program.hidden_chains.append(network)
    if network.is_known:
        network.require_possible()
    return network.variables()


class Exact(Network):
    chains: list[StatedChain]

    @property
    def _scope(self) -> tuple[int, ...]:
        return tuple(each.own.variable for each in self.chains)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[each] for each in self._scope)

    @property
    def state_count(self) -> int:
        return math.prod(self._shape)

    @property
    def is_known(self) -> bool:
        entries = [term for _, chances in self.chances for term in chances.values()]
        given = [term for each in self.emissions for own in each.by_state.values() for term in own.values()]
        return all(each.is_known for each in self.chains) and not any(isinstance(e, Term) for e in (*entries, *given))

    @property
    def step(self) -> Step:
        detail = f"{self.axes[0].size:,} times, with {math.prod(self._shape):,} states"
        several = ", one chain's axis at a time" * (len(self.chains) > 1)
        return Step("forward and backward recursions", True, detail + several, tuple(self.group.tables.nodes))

    def log_weights(self) -> list[Any]:
        """Of each joint state of the chains, by element."""
        found = sum_out(
            [*self.tables, LogTable(self._scope, dict.fromkeys(np.ndindex(self._shape), 0.0))], self.sizes, self._scope
        )
        return [found.get(state, -np.inf) for state in np.ndindex(self._shape)]

    def _log_array(self) -> Array:
        seen = [each for each in self.emissions if each.observed is not None]
        lone = len(seen) == 1 and not (self.chances or self.findings) and scope_of(seen[0]) == self._scope
        logs = seen[0].known_log_densities() if lone else None
        return np.array([np.broadcast_to(each, self.size) for each in self.log_weights()]) if logs is None else logs

    @cached_property
    def hidden(self) -> list[Hidden]:
        """One for each copy."""
        with np.errstate(all="ignore"):
            logs, before = self._log_array(), self.sites[0].program.chances_before.get(self.chains[0].own.name)
        return [
            Moves.of(self.chains, k).given(
                np.ascontiguousarray(logs[:, k :: self.copies]), None if before is None else before[k]
            )
            for k in range(self.copies)
        ]

    def require_possible(self) -> None:
        for copy, each in enumerate(self.hidden):
            if (time := each.first_impossible()) is not None:
                raise ImpossibleEvidenceError(
                    f"{describe_element(self.axes, time * self.copies + copy)}: no path of "
                    f"{listing([each.own.name for each in self.chains])} allows the data up to here. Check them."
                )

    def log_evidence(self) -> float:
        return sum(each.log_evidence for each in self.hidden)

    def log_evidence_at(self, value_of: Callable[[Any], Array], count: int) -> Array:
        """At each of `count` values of the uncertain parameters. `value_of` gives a term by element and point."""
        logs = np.array([np.broadcast_to(value_of(each), (self.size, count)) for each in self._uncertain_weights])
        total = np.zeros(count)
        for k in range(self.copies):
            moves, own = Moves.of(self.chains, k, value_of), logs[:, k :: self.copies].transpose(2, 0, 1).copy()
            matrices, starts = (
                np.array(np.broadcast_to(e, (count, *e.shape[1:])), order="C") for e in (moves.matrices, moves.start)
            )
            total += log_totals(matrices, moves.sizes, moves.which, starts, own)
        return total

    @cached_property
    def _uncertain_weights(self) -> list[Any]:
        return self.log_weights()

    def last_chances(self) -> dict[str, Array]:
        return {self.chains[0].own.name: np.array([each.last for each in self.hidden])}

    def joint(self, stage: str) -> Array:
        """By element, and then by each chain's state."""
        each = [getattr(one, stage) for one in self.hidden]
        return (each[0] if len(each) == 1 else np.stack(each, axis=1)).reshape(self.size, *self._shape)

    def of_chains(self, scope: tuple[int, ...], stage: str = "smoothed") -> Array:
        others = tuple(k + 1 for k, each in enumerate(self._scope) if each not in scope)
        return self.joint(stage).sum(axis=others) if others else self.joint(stage)

    def marginal(self, variable: int) -> Any:
        return self.of_chains((variable,)).ravel() if variable in self._scope else super().marginal(variable)

    def weights(self, scope: tuple[int, ...]) -> dict[State, Any]:
        if set(scope) <= set(self._scope):
            joint = self.of_chains(scope)
            return {state: joint[:, *state] for state in np.ndindex(joint.shape[1:])}
        # What the other times say is the smoothed distribution, less this time's own evidence.
        joint, own = self.joint("smoothed"), zip(np.ndindex(self._shape), self.log_weights(), strict=True)
        rest = {state: np.where(joint[:, *state] > 0, np.log(joint[:, *state]) - logs, -np.inf) for state, logs in own}
        return self._weights([*self.tables, LogTable(self._scope, rest)], scope)

    def best_path(self, variable: int) -> Array:
        paths = np.stack([each.best_path for each in self.hidden], axis=1).ravel()
        return paths if len(self._scope) == 1 else np.unravel_index(paths, self._shape)[self._scope.index(variable)]

    def _given(self, count: int, rng: np.random.Generator) -> list[LogTable]:
        paths = np.stack([each.draw(count, rng) for each in self.hidden], axis=1).reshape(self.size, count)
        return [
            pinned(each, self.sizes[each], own)
            for each, own in zip(self._scope, np.unravel_index(paths, self._shape), strict=True)
        ]
