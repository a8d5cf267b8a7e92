"""Survival curves, and how many clean runs would reach a target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from previse.analysis.planned import Planned, as_rows, new_elements, outcome_node, with_outcomes
from previse.engines.arrays import Array
from previse.errors import DataError, ModelError
from previse.inference.binding.indexing import plate_of
from previse.inference.building.program import Likelihood, Variable
from previse.inference.case import Case
from previse.inference.data.dataset import Dataset
from previse.inference.data.labels import as_labels
from previse.inference.solution import Solution, pick
from previse.language.graph import Node

MOST_RUNS = 2**40


def survival(planned: Planned, times: Array) -> Variable:
    """The chance of outliving each time, by planned row and time. It is itself uncertain, through the nodes."""
    count = len(planned.elements)
    repeated = pick(planned.prediction, np.repeat(np.arange(count), len(times)))
    with np.errstate(all="ignore"):
        chance = repeated.distribution.chance_above(np.tile(times, count), **repeated.parameters)
    return Variable(Node("survival", None), (*planned.axes, plate_of(as_labels(times))), chance)


def clean_runs(
    case: Case, solution: Solution, rows: Dataset, name: str | None, reached: Callable[[Solution], bool]
) -> int | None:
    """The fewest repeats of the rows after which `reached` holds: by doubling, then halving. None if none would do."""
    node = outcome_node(case.graph, name, rows)
    table, column = as_rows(rows), next(iter(case.graph.observed_by(node)))
    if column not in table.cells and not node.definition.support.whole:
        raise DataError(
            f"say what a clean run records: give the test a column {column!r}, and mark a lifetime as censored."
        )
    if reached(solution):
        return 0
    longer = with_outcomes(case, node, rows, table.column(column).numbers if column in table.cells else 0.0)
    program = longer.build()
    variable, elements, _ = new_elements(program, longer, node)
    mine = [each for each in program.likelihoods if each.node is node and each.axes is variable.axes]
    if not mine:
        raise ModelError(
            f"{node.name} is a Gaussian reading, which has no clean runs. Use rank to see what one resolves."
        )

    def after(runs: int) -> bool:
        repeated = [
            _repeat(each, elements, runs) if any(each is one for one in mine) else each for each in program.likelihoods
        ]
        return reached(longer.solve(replace(program, likelihoods=repeated)))

    too_few, enough = 0, 1
    while not after(enough):
        too_few, enough = enough, 4 * enough
        if enough > MOST_RUNS:
            return None
    while enough - too_few > 1:
        middle = (enough + too_few) // 2
        too_few, enough = (too_few, middle) if after(middle) else (middle, enough)
    return enough


def _repeat(likelihood: Likelihood, elements: Array, runs: int) -> Likelihood:
    copies = np.where(np.isin(likelihood.elements, elements), float(runs), 1.0)
    return replace(likelihood, log_density=lambda **arguments: copies * likelihood.log_density(**arguments))
