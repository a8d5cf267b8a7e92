"""A block updated within each state of its partition, and the evidence that this gives each state."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.errors import ImpossibleEvidenceError, ModelError, PreviseError, listing, located
from previse.inference.binding.values import shape_of
from previse.inference.case import Case
from previse.inference.conditional.blocks import Block, own_data
from previse.inference.discrete.propagated import Attached, Entered
from previse.inference.discrete.tables import Tables
from previse.inference.solution import Solution
from previse.language.distributions import Beliefs, Normal


@dataclass(frozen=True)
class ByState:
    """Only states that are possible have a solution. `log_evidence` has an axis for each node of the partition."""

    block: Block
    cases: dict[tuple[int, ...], Case]
    solutions: dict[tuple[int, ...], Solution]
    log_evidence: Array

    def attached(self, tables: Tables) -> Attached:
        return [tables.nodes[each.name].variable for each in self.block.partition], self.log_evidence


def solve_by_state(case: Case, block: Block, entered: Entered, observing: bool) -> ByState:
    """`entered` holds the discrete findings, which may rule some states out."""
    if case.method == "single-pass" and block.partition:
        raise ModelError(f"a single pass cannot weigh the states of {block.partition[0].name}. Leave the method out.")
    chances = entered.joint([each.variable for each in block.partition]) if block.partition else np.ones(())
    cases, solutions, log_evidence, patterns = {}, {}, np.full(chances.shape, -np.inf), []
    refusal: PreviseError | None = None
    for number, state in enumerate(each for each in np.ndindex(chances.shape) if chances[each] > 0):
        graph = block.graph_in(state, entered.tables)
        part = replace(
            case,
            graph=graph,
            batches=tuple(own_data(each, graph, case.graph) for each in case.batches),
            seed=case.seed + number,
        )
        if block.partition and (revised := [name for given in part.dataset.revisions for name in given.names]):
            raise ModelError(
                f"{listing(revised)} depends on discrete nodes, so it cannot take a Revision. Give the data behind it."
            )
        try:
            with located(f"with {block.describe(state)}") if block.partition else nullcontext():
                solution = part.solve() if observing else part.solve_prior()
                seen = _is_observed(solution)
                log_evidence[state] = solution.log_evidence if seen and block.partition else 0.0
                if log_evidence[state] > -np.inf:
                    cases[state], solutions[state] = part, solution
                    patterns.append(_pattern(part, solution))
        except ImpossibleEvidenceError as error:
            refusal = error
    if not solutions:
        raise refusal or ImpossibleEvidenceError(
            f"no state allows the data on {listing([each.name for each in block.nodes])}. Check them."
        )
    for name in {name for pattern in patterns for name in pattern}:
        if any(pattern.get(name) != patterns[0].get(name) for pattern in patterns):
            raise ModelError(
                f"{name} differs between states in its shape, or in whether what was observed is fixed "
                "exactly, so they "
                "cannot be weighed. Give it the same elements in each, and observe it with some error."
            )
    return ByState(block, cases, solutions, log_evidence)


def _is_observed(solution: Solution) -> bool:
    programs = (solution.program.variables, *solution.program.later)
    return any(
        each.observed is not None and not np.isnan(each.observed).all() for part in programs for each in part.values()
    )


def _pattern(part: Case, solution: Solution) -> dict[str, Any]:
    """What states must share: shapes, and which observed values have a chance in place of a density."""
    pattern: dict[str, Any] = {}
    prior = None
    for name, variable in solution.program.variables.items():
        fixed = None
        if variable.observed is not None and (
            variable.node.is_derived or isinstance(variable.node.definition, Beliefs | Normal)
        ):
            prior = prior or part.solve_prior()
            fixed = (prior.estimates(name).variance[~np.isnan(variable.observed)] == 0).tolist()
        pattern[name] = (shape_of(variable.axes), fixed)
    return pattern
