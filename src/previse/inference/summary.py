"""Prior beside revised, for every element that is reported."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from previse.engines.arrays import Array
from previse.inference.binding.values import shape_of, size_of
from previse.inference.building.program import Program, Variable
from previse.inference.solution import Solution
from previse.results.estimates import Section, Summary


def summarise(
    solution: Solution, prior: Callable[[], Solution | None] | None, chances: Array | None, most: int | None
) -> Summary:
    """`prior` is called only if some prior moments were not stated outright. Without it there are no prior columns."""
    program, sections = solution.program, []
    for name, variable in program.variables.items():
        unseen = variable.unseen
        if len(unseen) and not name.startswith("_"):
            at = unseen[:most]
            places = np.unravel_index(at, shape_of(variable.axes)) if variable.axes else ()
            labels = [axis.labels.values[k].tolist() for axis, k in zip(variable.axes, places, strict=True)]
            columns = {} if prior is None else _prior_columns(variable, prior, at)
            sections.append(
                Section(name, labels, columns | _revised_columns(solution, name, at, chances), at, len(unseen))
            )
    return replace(heading(program), sections=sections)


def heading(program: Program) -> Summary:
    return Summary(count_observed(program), list(dict.fromkeys(program.revised)), program.unused, [])


def count_observed(program: Program) -> dict[str, tuple[int, int]]:
    counts: dict[str, tuple[int, int]] = {}
    for variables in (program.variables, *program.later):
        for name, variable in variables.items():
            if variable.observed is not None:
                (seen, total), size = counts.get(name, (0, 0)), len(variable.observed)
                counts[name] = seen + size - len(variable.unseen), total + size
    return counts


def _prior_columns(variable: Variable, prior: Callable[[], Solution | None], at: Array) -> dict[str, Array]:
    if variable.stated is not None:
        mean, sd = (np.broadcast_to(each, size_of(variable.axes))[at] for each in variable.stated)
        return {"prior_mean": mean, "prior_sd": sd}
    solution = prior()
    if solution is None:
        return {}
    found = solution.estimates(variable.node.name)
    return {"prior_mean": found.mean[at], "prior_sd": np.sqrt(found.variance[at])}


def _revised_columns(solution: Solution, name: str, at: Array, chances: Array | None) -> dict[str, Array]:
    found = solution.estimates(name)
    columns = {"mean": found.mean[at], "sd": np.sqrt(found.variance[at])}
    if chances is not None:
        ends, identified = np.full((len(at), 2), np.nan), ~found.unidentified[at]
        ends[identified] = solution.quantiles(name, at[identified], chances)
        columns |= {"lower": ends[:, 0], "upper": ends[:, 1]}
    return columns if found.errors is None else columns | {"mcse": found.errors[0, at]}
