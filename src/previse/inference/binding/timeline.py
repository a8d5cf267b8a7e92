"""A chain's times: its plate in time order, and the number of steps from each time to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import timezone
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.errors import DataError, ModelError
from previse.inference.binding.axes import Axis
from previse.inference.binding.dates import in_months, read_dates, read_span
from previse.inference.binding.evaluation import Evaluator
from previse.inference.binding.values import Axes, Value, at_element, size_of
from previse.inference.data.labels import Labels, as_labels
from previse.inference.data.tables import Column, refuse_each
from previse.language.distributions.chains import Chain
from previse.language.expressions import Expression

#: Times may miss the grid by this share of a step, as decimals do.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Timeline:
    """`times` is None where they merely count. For dates they are instants, and `clock` is the local time."""

    axis: Axis
    times: Array | None = None
    clock: Array | None = None
    zone: Any = None

    def ticks(self, step: Any, on_grid: bool) -> tuple[Array, float]:
        """The times and the step, in one unit."""
        assert self.times is not None
        if self.clock is None:
            if not (step is None or (isinstance(step, int | float) and 0 < step < np.inf)):
                raise ModelError(f"the times are numbers, so step= is a number above 0, not {step!r}.")
            return self.times, step or 1
        span = read_span(step)
        if span.in_months:
            whole = in_months(self.clock, True)
            return whole if on_grid or _same_day(self.clock) else in_months(self.clock, False), span.length
        return self.clock if span.by_calendar and on_grid else self.times, span.length

    def last(self, step: Any, on_grid: bool, origin: Any = None) -> Any:
        """Where a chain that goes on from here has its origin."""
        return (origin or 0) + self.axis.size if self.times is None else self.ticks(step, on_grid)[0][-1].item()

    def gaps(self, step: Any, on_grid: bool, origin: Any = None) -> Array | float:
        """The steps into each time, or one number if all are alike. With no origin, the first means nothing."""
        if self.times is None:
            if step is not None:
                raise ModelError("step= needs times. Give them as over=.")
            return 1.0
        ticks, length = self.ticks(step, on_grid)
        moves = np.diff(ticks) if origin is None else np.diff(ticks, prepend=origin)
        if origin is not None and moves[0] < 0:
            raise DataError(
                f"{self._name(0)} is before the last time already taken in. Give later rows, or update afresh."
            )
        alike = not len(moves) or moves.min() == moves.max()
        gaps, skipped = (moves[:1] if alike else moves) / length, int(origin is None)
        if on_grid:
            slack = _ROUNDING + (4e-16 * abs(ticks[[0, -1]]).max() / length if ticks.dtype.kind == "f" else 0)
            refuse_each(
                (abs(gaps - np.rint(gaps)) > slack) | ((gaps < 0.5) & (np.arange(len(gaps)) + skipped > 0)),
                lambda k: (
                    f"{self._name(k + skipped)} is {gaps[k]:.7g} steps after the time before it, and this chain moves "
                    "in whole steps. Correct it, or set step=."
                ),
            )
            gaps = np.rint(gaps)
        return float(gaps.sum() if len(gaps) else 1) if alike else np.concatenate([gaps[:skipped], gaps])

    def of_elements(self, axes: Axes) -> Array:
        """The place in time of each element of a node. One that has no times is known from the first."""
        if not any(each is self.axis or each is self.axis.rows for each in axes):
            return np.zeros(size_of(axes), np.int64)
        return Value((self.axis,), np.arange(self.axis.size)).on(axes)

    def _name(self, place: int) -> str:
        return f"the time {self.axis.labels.values.item(place)}"

    def ahead(self, step: Any, count: int) -> Any:
        """The next times."""
        assert self.times is not None
        steps = np.arange(1, count + 1)
        if self.clock is None:
            return self.times[-1] + steps * self.ticks(step, True)[1]
        import pandas

        span = read_span(step)
        last = pandas.Timestamp((self.clock if span.by_calendar else self.times)[-1], unit="us")
        if span.in_months:
            offset = pandas.offsets.MonthEnd if last.is_month_end else lambda n: pandas.DateOffset(months=n)
            dates = pandas.DatetimeIndex([last + offset(round(k * span.length)) for k in steps])
        else:
            dates = last + pandas.to_timedelta(steps * span.length, "us")
        if self.zone is None:
            return dates.to_numpy()
        shift = pandas.Timedelta(self.clock[-1] - self.times[-1], "us")
        zone = timezone(shift) if self.zone == "UTC" else self.zone
        dates = dates.tz_localize(zone, True, "shift_forward") if span.by_calendar else dates.tz_localize("UTC")
        return dates.tz_convert(zone).to_numpy(object)


def _same_day(clock: Array) -> bool:
    """Whether the dates all fall alike in their months, from the start or from the end."""
    month = clock.view("datetime64[us]").astype("datetime64[M]")
    return any(
        np.ptp(clock - each.astype("datetime64[us]").view(np.int64)) == 0
        for each in (month, month + np.timedelta64(1, "M"))
    )


def key_of(evaluator: Evaluator, chain: Chain) -> str:
    over = evaluator.resolve(chain.times)
    return repr(over) if isinstance(over, Expression) else str(np.asarray(over).tolist())


def timeline_ahead(timeline: Timeline, chain: Chain, rows: Axis) -> Timeline:
    """One for the times that come next, with a row for each."""
    name = timeline.axis.column
    if timeline.times is None:
        return replace(_in_order(rows, name, timeline.axis.size + np.arange(rows.size), None), times=None)
    times = timeline.ahead(chain.step, rows.size)
    if timeline.clock is None:
        return _in_order(rows, name, times, None)
    instants, clock, zone = read_dates(times, None, str)
    return _in_order(rows, name, instants, as_labels(times), clock, zone)


def timeline_of(evaluator: Evaluator, chain: Chain, name: str) -> Timeline:
    """Chains over the same times share one plate."""
    over, key = evaluator.resolve(chain.times), key_of(evaluator, chain)
    if key not in evaluator.timelines:
        evaluator.timelines[key] = _read(evaluator, over, chain, name)
    return evaluator.timelines[key]


def _read(evaluator: Evaluator, over: Any, chain: Chain, name: str) -> Timeline:
    if isinstance(over, int | float) or (isinstance(over, Expression) and over.kind == "rows"):
        return Timeline(evaluator.plates(over, evaluator.rows_near(name))[0])
    if isinstance(over, Expression) and over.kind == "data":
        column = evaluator.reader.read(over.name, over.options.get("table"))
        return _from_column(column, evaluator.rows(column.table), chain)
    if isinstance(over, list) and all(isinstance(each, str) for each in over):
        times, clock, zone = read_dates(np.array(over, object), chain.dates, lambda k: "over=")
        return _in_order(None, "", times, np.array(over, object), clock, zone)
    value = evaluator.constant(over, "over=")
    if len(value.axes) != 1:
        raise ModelError("a chain's over= is a count, a list of times, a column or rows.")
    rows = value.axes[0] if value.axes[0].kind == "rows" else None
    refuse_each(~np.isfinite(value.flat), lambda k: f"{at_element(value.axes, k)}the time is missing. Fill it in.")
    return _in_order(rows, repr(over), value.flat, None)


def _from_column(column: Column, rows: Axis, chain: Chain) -> Timeline:
    table, cells = column.table, None if column.table.pieces else column.table.cells[column.name]
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "i" and cells.ndim == 1 and not chain.dates:
        return _in_order(rows, column.name, cells.astype(np.int64, copy=False), None)
    is_date = isinstance(cells, np.ndarray) and cells.dtype.kind == "M"
    labels = cells.astype("datetime64[us]") if is_date and cells is not None else None
    if not (is_date or chain.dates or isinstance(chain.step, str)):
        try:
            numbers = column.numbers
        except DataError:
            if chain.step is not None or str(column.labels[0]).replace(".", "").replace(",", "").isdigit():
                raise
        else:
            if numbers.ndim > 1:
                raise DataError(f"{column.name} is a matrix. A chain needs one time for each row.")
            refuse_each(~np.isfinite(numbers), lambda k: f"{table.place(k)}: {column.name} is missing. Fill it in.")
            return _in_order(rows, column.name, numbers, None)
    labels = column.labels if labels is None else labels
    if labels.dtype.kind == "i" and not chain.dates:
        raise ModelError(
            'the times are numbers, so step= is a number. If they are dates, say how, as in dates="%Y%m%d".'
        )
    times, clock, zone = read_dates(labels, chain.dates, table.place)
    return _in_order(rows, column.name, times, labels, clock, zone)


def _in_order(
    rows: Axis | None, name: str, times: Array, labels: Array | None, clock: Array | None = None, zone: Any = None
) -> Timeline:
    rising = bool((times[1:] > times[:-1]).all())
    if rising:
        codes = np.arange(len(times))
    elif rows is None:
        raise ModelError("the times in over= must rise. Put them in order, each once.")
    else:
        times, first, codes = np.unique(times, return_index=True, return_inverse=True)
        labels, clock = (None if each is None else each[first] for each in (labels, clock))
    if labels is None:
        labels = as_labels(times) if times.dtype.kind == "i" or (times == np.rint(times)).all() else times
    named = Labels(labels)
    if rows is None:
        return Timeline(Axis("plate", len(times), named), times, clock, zone)
    return Timeline(Axis("column", len(times), named, rows.table, name, codes, rows, rising), times, clock, zone)
