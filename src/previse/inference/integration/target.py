"""A program in free form as one log density."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.densities.density import Compiled, Density
from previse.engines.tapes.tape import compile_terms
from previse.engines.tapes.tracing import NotCompilable
from previse.engines.terms.algebra import apply
from previse.engines.terms.term import Linear, Term, walk
from previse.engines.terms.traversal import evaluate_at
from previse.engines.threads import chunks
from previse.errors import ModelError
from previse.inference.building.assembly import Ledger, Reduced
from previse.inference.building.program import Program

_FREE_POINTS = 16_000


@dataclass(frozen=True)
class Target:
    program: Program
    ledger: Ledger
    reduced: Reduced

    @staticmethod
    def of(program: Program) -> Target:
        ledger = program.assembly.whole_prior().plus(program.assembly.evidence)
        reduced = program.assembly.reduce(ledger)
        if len(reduced.potential.targets):
            raise ModelError(
                "a long exact constraint, as in an intrinsic field, needs the default method. Leave method= out."
            )
        return Target(program, ledger, reduced)

    @property
    def size(self) -> int:
        return self.reduced.potential.size

    def terms(self, log_likelihoods: list[Any] | None = None, jacobians: bool = True) -> list[Any]:
        """Their elements sum to the log density."""
        program, potential = self.program, self.reduced.potential
        if log_likelihoods is None:
            log_likelihoods = [each.log_density(**each.arguments) for each in program.likelihoods]
        terms = [*program.priors, *log_likelihoods, *program.log_jacobians * jacobians]
        terms = terms if self.reduced.substitution.basis is None else list(map(self.reduced.rewriter(), terms))
        if potential.rows.shape[0]:
            own = potential.parameters
            residual = Linear(-own.centres, potential.rows)
            terms += [-0.5 * own.weights * apply("square", residual), own.slopes * residual]
        return [*terms, np.array([self.ledger.log_factor() + self.reduced.substitution.log_jacobian])]

    def density(self, jacobians: bool = True) -> Density:
        own = as_density(self.terms(jacobians=jacobians), self.size, 0)(np.zeros((1, 0)))
        if not (chains := self.program.hidden_chains):
            is_short = isinstance(own, Compiled) and len(own.tape or ()) * self.size < 2000
            return replace(own, free_points=_FREE_POINTS * is_short)
        express, fixed = self.reduced.rewriter(), sum(each.log_evidence() for each in chains if each.is_known)
        uncertain = [each for each in chains if not each.is_known]

        def with_chains(points: Array, _: Array) -> Array:
            flat = np.hstack(list(points))
            logs = own(flat[None])[0] + fixed
            for group in uncertain:
                for at in chunks(len(logs), 2**21 // (group.size * group.state_count)):
                    value_of = partial(lambda term, some: evaluate_at(express(term), some), some=flat[:, at])
                    logs[at] += group.log_evidence_at(value_of, at.stop - at.start)
            return logs.reshape(len(points), -1)

        return Density(with_chains, self.size, own.inputs)


def _in_numpy(terms: list[Any], summed: bool) -> Callable[[Array, Array], Array]:
    """By case, result and point, for terms that no tape can take."""
    breadth = max((each.size for each in walk(*terms)), default=1)

    def function(points: Array, inputs: Array) -> Array:
        flat = np.vstack([np.hstack(list(points)), np.repeat(inputs.T, points.shape[2], axis=1)])
        pieces = []
        for at in chunks(flat.shape[1], 2**20 // breadth):
            values = (
                np.broadcast_to(
                    evaluate_at(t, flat[:, at]), (t.size if isinstance(t, Term) else np.size(t), at.stop - at.start)
                )
                for t in terms
            )
            pieces.append(
                sum(each.sum(axis=0, keepdims=True) for each in values) if summed else np.vstack(list(values))
            )
        return np.hstack(pieces).reshape(-1, len(points), points.shape[2]).swapaxes(0, 1)

    return function


def as_density(terms: list[Any], size: int, inputs: int) -> Callable[[Array], Density]:
    """A function from some cases' inputs to their density."""
    with suppress(NotCompilable):
        return partial(Compiled.of, compile_terms(terms, size, inputs, summed=True), size)
    function = _in_numpy(terms, True)
    return partial(Density, lambda points, own: function(points, own)[:, 0], size)


def as_function(terms: list[Any], size: int, inputs: int) -> Callable[[Array, Array], Array]:
    """The terms' elements end to end, by case, element and point."""
    with suppress(NotCompilable):
        tape = compile_terms(terms, size, inputs)
        return lambda points, own: tape.values(points, tape.prepare(own))
    return _in_numpy(terms, False)
