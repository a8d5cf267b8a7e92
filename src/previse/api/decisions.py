"""The tables behind `Posterior.rank` and `Posterior.vary`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from previse.analysis.information import worth_of_counting
from previse.analysis.planned import Planned, as_rows, plan_rows
from previse.analysis.ranking import choose, value_tests
from previse.analysis.sensitivity import with_input
from previse.api.arguments import numbers
from previse.api.frames import summary_frame
from previse.api.targets import as_variable, single_target
from previse.engines.arrays import Array
from previse.errors import DataError, IncoherentError, ModelError, UnidentifiedError, located, nearest, suggestion
from previse.inference.binding.values import labels_at
from previse.inference.case import Case
from previse.inference.data.dataset import Dataset
from previse.inference.data.labels import Labels, as_labels
from previse.inference.data.tables import Table, refuse_each
from previse.inference.solution import Solution
from previse.inference.summary import summarise

if TYPE_CHECKING:
    import pandas


def rank(
    case: Case, solution: Solution, target: Any, rows: Dataset | None, node: str | None,
    cost: Any, duration: Any, budget: float | None,
) -> pandas.DataFrame:  # fmt: skip
    import pandas

    if budget is not None and not budget > 0:
        raise ModelError(f"budget is a number above 0, not {budget!r}.")
    planned = plan_rows(case, solution, rows, node)
    table = planned.own_rows if rows is None else as_rows(rows)
    count = len(planned.elements)
    if table is not None and table.size != count:
        raise DataError(f"the {table.size:,} candidates make {count:,} readings. Give one row for each.")
    if isinstance(cost, Mapping):
        cost = _by_label(planned, cost)
    costs = _per_test(table, count, _cost_column(table) if cost is None else cost, "cost")
    durations = None if duration is None else _per_test(table, count, duration, "duration")
    values = value_tests(planned, single_target(planned.solution, target), durations, case.method == "single-pass")
    share = values.reduction / values.target_variance if values.target_variance else values.reduction
    columns = {"cost": costs, "reduction": values.reduction, "share": share, "per_cost": values.reduction / costs}
    if budget is not None:
        chosen, left = choose(values, costs, budget)
        columns |= {"chosen": np.zeros(count, int), "variance_left": np.full(count, np.nan)}
        columns["chosen"][chosen], columns["variance_left"][chosen] = np.arange(1, len(chosen) + 1), left
    frame = pandas.DataFrame(
        {name: each for name, each in _described(planned, table).items() if name not in columns} | columns
    )
    return frame.iloc[np.argsort(-columns["per_cost"], kind="stable")]


def rank_for_states(planned: list[Planned], table: Table, together: Array, cost: Any) -> pandas.DataFrame:
    """`planned` has the tests in each state of a partition, and `together` its joint chances with the target."""
    import pandas

    if len(planned[0].elements) != table.size:
        raise DataError(
            f"the {table.size:,} candidates make {len(planned[0].elements):,} readings. Give one row for each."
        )
    costs = _per_test(table, table.size, _cost_column(table) if cost is None else cost, "cost")
    reduction, bits = worth_of_counting(planned, together)
    columns = {"reduction": reduction, "bits": bits, "cost": costs, "per_cost": reduction / costs}
    described = {name: each for name, each in _described(planned[0], table).items() if name not in columns}
    return pandas.DataFrame(described | columns).sort_values("per_cost", ascending=False, kind="stable")


def _by_label(planned: Planned, costs: Mapping[Any, float]) -> Array:
    labels = labels_at(planned.variable.axes, planned.elements)
    places = Labels(as_labels(list(costs))).find(labels)
    refuse_each(places < 0, lambda k: f"cost has no entry for {labels[k]!r}. Give it one, or use a column of costs.")
    return numbers(list(costs.values()), "cost")[places]


def _cost_column(table: Table | None) -> Any:
    """A column named cost, in any case; or else every test costs one."""
    names = [] if table is None else list(table.cells)
    close = nearest("cost", names, 0.8) or next((each for each in names if "cost" in each.casefold()), None)
    if close is not None and close.casefold() != "cost":
        raise DataError(
            f"the candidates have no column 'cost', but they have {close!r}. Say cost={close!r}, or cost=1."
        )
    return close or 1.0


def _per_test(table: Table | None, count: int, stated: Any, name: str) -> Array:
    if isinstance(stated, str):
        if table is None or stated not in table.cells:
            raise DataError(
                f"the candidates have no column {stated!r}. {suggestion(stated, table.cells if table else ())}"
            )
        stated = table.column(stated).numbers
    else:
        stated = numbers(stated, name)
    if np.shape(stated) not in ((), (count,)):
        raise DataError(f"{name} is a column's name, one number, or {count:,} numbers.")
    values = np.full(count, stated, float)
    refuse_each(
        ~(values > 0) | np.isinf(values),
        lambda k: (
            f"{table.place(k) if table else f'test {k + 1}'}: the {name} is {values[k]:g}, but it must be above 0. "
            "Correct it."
        ),
    )
    return values


def _described(planned: Planned, table: Table | None) -> dict[str, Any]:
    """The candidates' own columns: labels as typed, and the model's numeric inputs as numbers."""
    if table is None:
        return {"label": labels_at(planned.variable.axes, planned.elements)}
    graph = planned.solution.program.evaluator.graph
    names = [name for name in table.cells if name and name not in graph.observations | graph.records]
    described = {
        name: table.column(name).typed(name in graph.label_columns or name not in graph.names) for name in names
    }
    return {name: each for name, each in described.items() if np.ndim(each) == 1}


def vary(case: Case, name: str, values: Iterable[Any], target: Any, level: Array | None) -> pandas.DataFrame:
    import pandas

    frames = []
    for value in values:
        changed = with_input(case, name, value)
        try:
            with located(f"with {name} = {value!r}"):
                solution = changed.solve()
        except IncoherentError as error:
            frames.append(pandas.DataFrame({name: [value], "problem": [str(error)]}))
            continue
        shown = solution if target is None else solution.mapped(lambda each: each.about(as_variable(each, target)))
        frame = summary_frame(summarise(shown, None, level, None)).reset_index(drop=True)
        frame.insert(0, name, [value] * len(frame), allow_duplicates=True)
        try:
            frame["log_evidence"] = solution.log_evidence
        except UnidentifiedError:
            frame["log_evidence"] = np.nan
        frames.append(frame)
    if not frames:
        raise ModelError("vary needs some values to try. Give a list.")
    whole = pandas.concat(frames, ignore_index=True)
    return whole[sorted(whole.columns, key=lambda column: column == "problem")]
