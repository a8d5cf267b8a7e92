"""A solution from the Kalman kernel. Whatever spans two times, or is not linear, goes to the general engine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array, Rows, entry_rows, make_rows, row_lengths, starts_of
from previse.engines.chains.layout import FINE, Outputs
from previse.engines.terms.term import Linear, Term
from previse.inference.building.program import Program
from previse.inference.methods.state_space import StateSpace, as_state_space
from previse.inference.solution import Solution
from previse.results.estimates import Estimates
from previse.results.plan import Plan, Step

#: Past this many parts, and past what one chain needs, the general engine's sparsity is worth more.
_MANY_PARTS = 64


def kernel_space(program: Program) -> StateSpace | None:
    """The program as the kernel takes it, if that is the better way."""
    chains = program.assembly.chains
    is_wide = sum(each.width for each in chains) > _MANY_PARTS + sum(each.copies[0].size for each in chains)
    return as_state_space(program) if chains and not is_wide else None


def by_kernel(program: Program, general: Callable[[], Solution]) -> Solution | None:
    if (space := kernel_space(program)) is None:
        return None
    out = space.run("evidence" if program.evidence_only else "smoothed")[0]
    return KalmanSolution(space, out, general) if out.status[0] == FINE else None


@dataclass(frozen=True)
class Local:
    """Forms in the state at one time each, and the variance of any noise that they add."""

    forms: Rows
    times: Array
    noise: Array | float

    @staticmethod
    def of(space: StateSpace, term: Linear) -> Local | None:
        forms = term.forms
        noise: Any = 0.0
        if space.program.assembly.noises and (off := space.placing.time[forms.indices] == -2).any():
            rows = entry_rows(forms)[off]
            noise = np.bincount(rows, forms.data[off] ** 2, term.size)
            starts = starts_of(row_lengths(forms) - np.bincount(rows, minlength=term.size))
            forms = make_rows(forms.data[~off], forms.indices[~off], starts, forms.shape[1])
        times = space.placing.times(forms)
        return None if times is None else Local(forms, np.maximum(times, 0), noise)

    @property
    def is_lone(self) -> bool:
        return bool(row_lengths(self.forms).max(initial=0) <= 1)

    def over_states(self, space: StateSpace) -> Rows:
        """The forms over all states, by time and then part."""
        size, forms = len(space.start.cov), self.forms
        columns = np.repeat(self.times, row_lengths(forms)) * np.int64(size) + space.placing.slot[forms.indices]
        return make_rows(forms.data, columns, forms.indptr, (len(space.system.first) - 1) * size)

    def variances(self, space: StateSpace, covariances: Array) -> Array:
        forms, size = self.forms, covariances.shape[1]
        own = make_rows(forms.data, space.placing.slot[forms.indices], forms.indptr, size)
        crossed = self.over_states(space) @ covariances.reshape(-1, size)
        found, scale = own.multiply(crossed).sum(axis=1), abs(own).multiply(abs(crossed)).sum(axis=1)
        return np.where(found > 1e-13 * scale, found, 0.0) + self.noise


def part_of_state(space: StateSpace, name: str) -> tuple[slice, ...] | None:
    """Where a chain node, or a trend's slope, lies among the parts of the whole state."""
    used, variable = 0, space.program.variables.get(name)
    for chain in space.program.assembly.chains:
        if variable is not None and chain.name in (name, name.removesuffix(".slope")):
            stride = chain.length * chain.width // variable.content.size
            return (..., slice(used + (chain.name != name), used + chain.width, stride))  # type: ignore[return-value]
        used += chain.width
    return None


class KalmanSolution(Solution):
    def __init__(self, space: StateSpace, out: Outputs, general: Callable[[], Solution]) -> None:
        self.program, self.space, self._out, self._general = space.program, space, out, cache(general)
        self._estimates, self._refit, self.single_pass_sources = {}, None, ()

    def __getattr__(self, name: str) -> Any:
        if name in ("belief", "reduced", "_ledger", "solved"):
            return getattr(self._general(), name)
        raise AttributeError(name)

    @property
    def has_constraints(self) -> bool:
        return not self.space.system.variances.all()

    @cached_property
    def _covariances(self) -> Array:
        return self.space.run("covariances")[2]

    def estimates(self, name: str) -> Estimates:
        at = (
            None
            if name in self._estimates or self.program is not self.space.program
            else part_of_state(self.space, name)
        )
        if at is not None and self.program.variables[name].observed is None:
            mean, variance = self._out.means[0][at].ravel(), self._out.variances[0][at].ravel()
            self._estimates[name] = Estimates(mean, variance, np.zeros(len(mean), bool)).frozen()
        return super().estimates(name)

    def estimate(self, quantity: Any, size: int) -> Estimates:
        local = Local.of(self.space, quantity) if isinstance(quantity, Linear) else None
        if local is None:
            return super().estimate(quantity, size)
        forms = local.over_states(self.space)
        mean = quantity.offset + forms @ self._out.means.ravel()
        if local.is_lone:
            variance = forms.power(2) @ self._out.variances.ravel() + local.noise
        else:
            variance = local.variances(self.space, self._covariances)
        return Estimates(mean, np.where(np.isnan(mean), np.nan, variance), np.zeros(size, bool))

    def quantiles(self, name: str, elements: Array, chances: Array) -> Array:
        if not isinstance(self.program.variables[name].content, Linear):
            return super().quantiles(name, elements, chances)
        found = self.require_answer(name, elements)
        return found.mean[elements, None] + np.sqrt(found.variance[elements, None]) * special.ndtri(chances)

    @cached_property
    def log_evidence(self) -> float:
        hidden = sum(each.log_evidence() for each in self.program.hidden_chains)
        return float(self._out.log_evidence[0] + self.space.log_factor + hidden)

    @property
    def log_evidence_se(self) -> float:
        return 0.0

    @cached_property
    def plan(self) -> Plan:
        variables = self.program.variables.items()
        if any(isinstance(each.content, Term) and not isinstance(each.content, Linear) for _, each in variables):
            drawn = [step for step in self._general().plan.steps if not step.exact]
        else:
            drawn = []
        nodes = tuple(name for name, each in variables if isinstance(each.content, Term) and not each.node.is_derived)
        detail = f"{len(self.space.system.first) - 1:,} times, with a state of {len(self.space.start.cov):,}"
        steps = [Step("Kalman filter and smoother", True, detail, nodes), *(e.step for e in self.program.hidden_chains)]
        return Plan.of(steps + drawn, list(dict.fromkeys(self.program.notes)))
