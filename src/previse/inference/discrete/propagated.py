"""A discrete network with its findings entered, and the questions that it answers."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from previse.engines.arrays import Array
from previse.engines.discrete.network import Network
from previse.engines.discrete.planning import make_plan
from previse.engines.discrete.propagation import best_states, draw_states, propagate
from previse.errors import ImpossibleEvidenceError, listing
from previse.inference.discrete.findings import Finding
from previse.inference.discrete.tables import States, Tables

#: Log weights on the joint states of some variables, from outside the network.
Attached = tuple[list[int], Array]


class Entered:
    """The network's numbers once findings, and anything attached to it, are entered."""

    def __init__(self, tables: Tables, findings: list[Finding], attached: list[Attached] | None = None) -> None:
        self.tables, self.findings, self._attached = tables, findings, attached or []
        self.network, self._log_scale = tables.network, 0.0
        if attached:
            peaks = [float(logs.max()) if logs.max() > -np.inf else 0.0 for _, logs in attached]
            more = [np.exp(logs - peak) for (_, logs), peak in zip(attached, peaks, strict=True)]
            self.network = Network.of(
                tables.sizes, tables.scopes + [scope for scope, _ in attached], tables.tables + more
            )
            self._log_scale = sum(peaks)
        self.fixed, self.values = np.full(len(tables.sizes), -1, np.int32), self.network.values.copy()
        for finding in findings:
            variable, weights = finding.node.variable, finding.weights
            if finding.state is not None and self.fixed[variable] in (-1, finding.state):
                self.fixed[variable] = finding.state
                continue
            start, stop = self.network.table_start[tables.own_table[variable] :][:2]
            self.values[start:stop].reshape(-1, tables.sizes[variable])[:] *= 0.0 if weights is None else weights
        self.plan = self.network.plan(self.fixed >= 0)

    @cached_property
    def log_total(self) -> float:
        return float(propagate(self.plan, self.values, self.fixed[None], answers=False).log_totals[0]) + self._log_scale

    @cached_property
    def marginals(self) -> Array:
        found = propagate(self.plan, self.values, self.fixed[None])
        self.__dict__["log_total"] = float(found.log_totals[0]) + self._log_scale
        self.require_possible()
        found.answers.flags.writeable = False
        return found.answers[0]

    def require_possible(self) -> None:
        if self.log_total == -np.inf:
            raise self._impossible()

    def place(self, node: States) -> slice:
        return slice(*self.plan.answer_start[node.variable : node.variable + 2])

    def probs(self, node: States) -> Array:
        return self.marginals[self.place(node)]

    @cached_property
    def log_normaliser(self) -> float:
        """Of the network alone: zero, unless it has factors."""
        return 0.0 if self.tables.is_normalised else Entered(self.tables, []).log_total

    def joint(self, variables: list[int]) -> Array:
        plan = make_plan(self.network.states, self.network.scopes, self.fixed >= 0, tuple(variables))
        shape = self.network.states[variables]
        return propagate(plan, self.values, self.fixed[None]).answers[0, -int(shape.prod()) :].reshape(shape)

    def most_probable(self) -> tuple[float, Array]:
        log_product, states = best_states(self.plan, self.values, self.fixed)
        return log_product + self._log_scale, states

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """States by draw and variable."""
        return draw_states(self.plan, self.values, self.fixed, count, rng)

    def _impossible(self) -> ImpossibleEvidenceError:
        """Names findings that are impossible together, none of which can be left out."""
        needed, size = list(self.findings), max(len(self.findings) // 2, 1)
        while needed and self.plan.cost * len(self.findings) < 1e10:
            for start in reversed(range(0, len(needed), size)):
                fewer = needed[:start] + needed[start + size :]
                if Entered(self.tables, fewer, self._attached).log_total == -np.inf:
                    needed = fewer
            if size == 1:
                break
            size //= 2
        others = ["the other data"] * bool(self._attached) or ["the model's factors"] * (not needed)
        return ImpossibleEvidenceError(
            f"{listing([*map(str, needed), *others], 20)} cannot all hold under this model. Check each of them."
        )
