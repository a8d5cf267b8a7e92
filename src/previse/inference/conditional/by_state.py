"""A block updated within each state of its partition, and the evidence that this gives each state."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from previse.engines.arrays import Array
from previse.errors import ImpossibleEvidenceError, ModelError, PreviseError, TooLargeError, listing, located
from previse.inference.binding.values import shape_of
from previse.inference.case import Case
from previse.inference.conditional.blocks import Block, own_data
from previse.inference.conditional.products import ProductPass, product_pass
from previse.inference.discrete.propagated import Attached, Entered
from previse.inference.discrete.tables import Tables
from previse.inference.solution import Solution
from previse.language.distributions import Beliefs, Field, Normal

MOST_EXACT = 5000


@dataclass(frozen=True)
class ByState:
    """Only states that are possible have a solution. `log_evidence` has an axis for each node of the partition."""

    block: Block
    cases: dict[tuple[int, ...], Case]
    solutions: dict[tuple[int, ...], Solution]
    log_evidence: Array
    products: ProductPass | None = None

    def attached(self, tables: Tables) -> Attached:
        return [tables.nodes[each.name].variable for each in self.block.partition], self.log_evidence


def solve_by_state(case: Case, block: Block, entered: Entered, observing: bool) -> ByState:
    """`entered` holds the discrete findings, which may rule some states out."""
    chances = entered.joint([each.variable for each in block.partition]) if block.partition else np.ones(())
    cases, solutions, log_evidence = {}, {}, np.full(chances.shape, -np.inf)
    refusal: PreviseError | None = None
    by_products = case.method == "single-pass" and observing and np.count_nonzero(chances) > 1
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
        if by_products:
            cases[state] = part
            continue
        try:
            with located(f"with {block.describe(state)}") if block.partition else nullcontext():
                solution = part.solve() if observing else part.solve_prior()
                seen = _is_observed(solution)
                log_evidence[state] = solution.log_evidence if seen and block.partition else 0.0
                if log_evidence[state] > -np.inf:
                    cases[state], solutions[state] = part, solution
        except ImpossibleEvidenceError as error:
            refusal = error
    if by_products:
        with np.errstate(all="ignore"):
            found = product_pass(list(cases.values()), chances[chances > 0], list(map(block.describe, cases)))
        log_evidence[chances > 0] = found.log_weights
        return ByState(block, cases, dict(zip(cases, found.priors, strict=True)), log_evidence, found)
    if not solutions:
        raise refusal or ImpossibleEvidenceError(
            f"no state allows the data on {listing([each.name for each in block.nodes])}. Check them."
        )
    _require_comparable(cases, solutions)
    return ByState(block, cases, solutions, log_evidence)


def _require_comparable(cases: dict[tuple[int, ...], Case], solutions: dict[tuple[int, ...], Solution]) -> None:
    first, *others = map(_shapes, solutions.values())
    for name, _ in (each for shapes in others for each in shapes.items() ^ first.items()):
        raise ModelError(f"{name} differs between states in its shape. Give it the same elements in each.")
    if others and len({_determined(cases[state], each) for state, each in solutions.items()}) > 1:
        seen = [
            name for name, each in next(iter(solutions.values())).program.variables.items() if each.observed is not None
        ]
        raise ModelError(
            f"some states fix what was observed of {listing(seen)} exactly and others do not, so they cannot be "
            "weighed. Observe it with some error."
        )


def _is_observed(solution: Solution) -> bool:
    programs = (solution.program.variables, *solution.program.later)
    return any(
        each.observed is not None and not np.isnan(each.observed).all() for part in programs for each in part.values()
    )


def _shapes(solution: Solution) -> dict[str, tuple[int, ...]]:
    return {name: shape_of(each.axes) for name, each in solution.program.variables.items()}


def _determined(part: Case, solution: Solution) -> int:
    """How many observed values the prior and the rest fix exactly. Those have a chance in place of a density."""
    picks = [
        (name, np.flatnonzero(~np.isnan(each.observed)))
        for name, each in solution.program.variables.items()
        if each.observed is not None
        and (each.node.is_derived or isinstance(each.node.definition, Beliefs | Normal | Field))
    ]
    size = sum(len(elements) for _, elements in picks)
    if not size or not solution.has_constraints:
        return 0
    if size > MOST_EXACT:
        raise TooLargeError(
            f"states can be weighed by {MOST_EXACT:,} exact observations, not {size:,}. Observe with some error."
        )
    covariance = part.solve_prior().covariance(picks)
    sd = np.sqrt(np.diag(covariance))
    scale = np.where(sd > 0, sd, 1)
    return int(np.sum(np.linalg.eigvalsh(covariance / np.outer(scale, scale)) < 1e-12))
