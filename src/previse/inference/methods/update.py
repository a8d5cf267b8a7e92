"""Choose a method, run it, and hand back the solution."""

from __future__ import annotations

import numpy as np

from previse.engines.beliefs.belief import Belief
from previse.engines.kinematics.tilting import SourceFailure
from previse.engines.terms.term import Reduction, Term, walk
from previse.errors import IncoherentError, ModelError, suggestion
from previse.inference.building.program import Program
from previse.inference.methods.default import Planner
from previse.inference.methods.exact import gaussian_part
from previse.inference.methods.kalman import by_kernel
from previse.inference.methods.single_pass import Refitted, no_solution, source_increments
from previse.inference.methods.sources import bind_sources
from previse.inference.solution import Solution
from previse.results.plan import Step

METHODS = ("auto", "single-pass", "iterated", "grid", "laplace", "variational", "mcmc")


def require_method(method: str) -> str:
    if method not in METHODS:
        raise ModelError(f"there is no method {method!r}. {suggestion(str(method), METHODS)}")
    return method


def run(program: Program, method: str, rng: np.random.Generator, ess: int) -> Solution:
    def general() -> Solution:
        with np.errstate(all="ignore"):
            return _single_pass(program) if method == "single-pass" else _on_scores(program, method, rng, ess)

    return by_kernel(program, general) or general()


def _on_scores(program: Program, method: str, rng: np.random.Generator, ess: int) -> Solution:
    ledger = program.assembly.whole_prior().plus(program.assembly.evidence)
    reduced = program.assembly.reduce(ledger)
    terms = [each.content for each in program.variables.values() if isinstance(each.content, Term)]
    wide_sums = any(isinstance(each, Reduction) and each.groups.nnz > 4000 for each in walk(*terms))
    if not program.likelihoods and not wide_sums:
        solved = [gaussian_part(program, np.arange(reduced.potential.size), reduced.potential)]
        return Solution(program, ledger, reduced, solved)
    bound = bind_sources(program, reduced)
    planner = Planner(program, reduced, bound.groups, rng, ess)
    ledger.log_factors += [bound.log_constant, planner.components.log_constant]
    try:
        return Solution(program, ledger, reduced, list(planner.solve(method, wide_sums)))
    except SourceFailure as failure:
        raise bound.explain(failure) from None


def _single_pass(program: Program) -> Solution:
    increments, raising, passed = source_increments(program)
    count = sum(group.count for group, _, _ in passed)
    ledger = program.assembly.whole_prior().plus(program.assembly.evidence).plus(increments)
    reduced = program.assembly.reduce(ledger)
    try:
        part, step = gaussian_part(program, np.arange(reduced.potential.size), reduced.potential)
    except IncoherentError:
        if not raising:
            raise
        raise no_solution(raising + program.revised) from None
    if count or program.marginals:
        step = Step(
            "a single pass of Bayes linear kinematics",
            False,
            f"{count:,} source{'s' * (count != 1)} on {step.detail}",
        )
    refitted = Refitted(program, reduced, Belief([part], reduced.potential.size))
    return Solution(program, ledger, reduced, [(part, step)], refitted.rewriter, passed)
