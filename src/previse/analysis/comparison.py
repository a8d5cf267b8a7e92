"""What a comparison of models needs of each: its data, its improper priors, and how well it fits."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.inference.binding.values import size_of
from previse.inference.building.program import Program
from previse.inference.integration.conjugate import ClosedForm
from previse.inference.mixture import Mixture
from previse.inference.solution import Solution
from previse.language.distributions import Flat, Normal


def observed_values(program: Program) -> list[Array]:
    """A discrete node's are its states' places."""
    found = []
    for variable in (each for variables in (program.variables, *program.later) for each in variables.values()):
        if (values := variable.observed) is not None:
            values = (
                values
                if variable.states is None
                else values.reshape(-1, len(variable.states)) @ np.arange(len(variable.states))
            )
            found.append(values[~np.isnan(values)])
    return found


def improper_priors(program: Program) -> dict[str, Any]:
    """Each node whose prior has no total, with what must agree for its arbitrary constant to cancel."""
    found: dict[str, Any] = {}
    for name, variable in program.variables.items():
        stated = variable.node.definition
        if isinstance(stated, Flat):
            found[name] = size_of(variable.axes), repr(stated.lower), repr(stated.upper)
        elif isinstance(stated, Normal) and program.assembly.may_be_flat and variable.observed is None:
            spread = [each for each in (stated.sd, stated.precision) if each is not None]
            if spread and not program.evaluator.graph.nodes_behind(spread) and _is_flat(program, stated):
                found[name] = size_of(variable.axes), repr(spread)
    for chain in program.assembly.chains:
        if flat := sum(int(np.isinf(each.start_cov).sum()) for each in chain.copies):
            found[chain.name] = flat
    return found


def _is_flat(program: Program, stated: Normal) -> bool:
    if stated.sd is not None:
        return bool(np.isinf(program.evaluator.number(stated.sd).flat).any())
    if hasattr(stated.precision, "tocsr"):
        return True
    value = program.evaluator.number(stated.precision)
    is_matrix = len(value.axes) == 2 and value.axes[0].size == value.axes[1].size
    side = value.axes[0].size if is_matrix else 0
    return bool(np.linalg.matrix_rank(value.flat.reshape(side, side)) < side if is_matrix else (value.flat == 0).any())


def expected_log_likelihood(solution: Solution) -> float:
    """Under the posterior. NaN where the data include exact values, which have no density given the nodes."""
    if isinstance(solution, Mixture):
        return float(solution.weights @ list(map(expected_log_likelihood, solution.parts)))
    if isinstance(solution, ClosedForm):
        return solution.expected_log_likelihood()
    program, total = solution.program, 0.0
    if program.revised or any(not each.step.exact for each in program.hidden_chains):
        return np.nan
    with np.errstate(all="ignore"):
        for each in program.likelihoods:
            total += solution.estimate(each.log_density(**each.arguments), each.size).mean.sum()
        for read in program.readings:
            found, sd = solution.estimate(read.term, len(read.values)), np.broadcast_to(read.sd, len(read.values))
            squares = ((read.values - found.mean) ** 2 + found.variance) / sd**2
            total -= np.sum(0.5 * (squares + LOG_2PI) + np.log(sd), where=sd < np.inf)
        for group in program.hidden_chains:
            chances = group.joint("smoothed").reshape(group.size, -1).T
            total += sum(
                np.sum(np.where(p > 0, p * logs, 0.0)) for p, logs in zip(chances, group.log_weights(), strict=True)
            )
    return float(total)
