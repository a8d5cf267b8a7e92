"""Dates and lengths of time. pandas reads them, and is imported only if there are any."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.errors import DataError, ModelError
from previse.inference.data.tables import refuse_each

DAY = 86_400_000_000
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_OFFSET = r"(?<=:\d\d)(\.\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


@dataclass(frozen=True)
class Span:
    """A number of months, or of microseconds. Whole days and longer go `by_calendar`, whatever the clocks do."""

    length: float
    in_months: bool
    by_calendar: bool


def read_span(step: Any) -> Span:
    import pandas

    match = re.fullmatch(r"\s*([\d.]*)\s*([A-Za-z]+)\s*", step) if isinstance(step, str) else None
    try:
        count, unit = (float(match[1] or 1), match[2].lower()) if match and match[2] not in "mM" else (0.0, "")
        if count > 0 and unit.removesuffix("s") in _MONTHS:
            return Span(count * _MONTHS[unit.removesuffix("s")], True, True)
        days = {"d": 1, "day": 1, "w": 7, "week": 7}.get(unit.removesuffix("s"))
        if count > 0:
            return Span(count * (days * DAY if days else pandas.Timedelta(1, unit).value / 1000), False, bool(days))
    except ValueError:
        pass
    raise ModelError(
        f'the times are dates, so step= is a length of time, as in "15min", "1h" or "1 month", not {step!r}.'
    )


def read_dates(cells: Any, form: str | None, place: Any) -> tuple[Array, Array, Any]:
    """Microseconds since 1970 as instants and as on the local clock, and their time zone, if they have one."""
    import pandas

    series = pandas.Series(cells)
    kind = pandas.api.types.infer_dtype(series)
    texts = series.astype(str).str.strip() if kind in ("string", "mixed", "period") or form else None
    if texts is None:
        zones = {getattr(each, "tzinfo", None) for each in cells} if series.dtype == object else {series.dt.tz}
        instants = pandas.to_datetime(series, utc=True, errors="coerce")
        zone = zones.pop() if len(zones) == 1 else None
        if len(zones) > 1:
            return read_dates(series.map(str).to_numpy(object), None, place)
        local = instants if zone is None else instants.dt.tz_convert(zone)
    else:
        bare = texts.str.replace(_OFFSET, r"\1", regex=True)
        zoned = (bare != texts).to_numpy()
        refuse_each(
            ~zoned & zoned.any(), lambda k: f"{place(k)}: {cells[k]!r} has no time zone, unlike others. Add it."
        )
        form = form or _format_of(texts)
        instants = pandas.to_datetime(texts, format=form, utc=True, errors="coerce")
        zone, plain = "UTC" if zoned.any() else None, form.replace("%z", "").strip()
        local = pandas.to_datetime(bare, format=plain, errors="coerce") if zone else instants
    refuse_each(
        instants.isna().to_numpy(),
        lambda k: f"{place(k)}: {cells[k]!r} is not a time, or is not written like the others. Correct it.",
    )
    moment, clock = (each.dt.tz_localize(None).to_numpy("datetime64[us]").view(np.int64) for each in (instants, local))
    return moment, clock, zone


def _format_of(texts: Any) -> str:
    """Year first, or else the one reading of the first date that fits them all."""
    import pandas

    first = texts.iloc[0]
    if re.match(r"\d{4}[-/.]\d", first):
        return "ISO8601"
    with warnings.catch_warnings(action="ignore"):
        forms = {pandas.tseries.api.guess_datetime_format(first, dayfirst=each) for each in (False, True)} - {None}
    read = {form: pandas.to_datetime(texts, format=form, utc=True, errors="coerce") for form in sorted(forms)}
    fitting = [form for form, dates in read.items() if dates.notna().all()]
    if len(fitting) > 1:
        choices = " or ".join(f'dates="{form}"' for form in fitting)
        raise DataError(f"dates such as {first!r} could have the day or the month first. Give the chain {choices}.")
    return max(read, key=lambda form: read[form].notna().sum(), default="ISO8601")


def in_months(clock: Array, whole: bool) -> Array:
    """Months since 1970. If `whole`, a date stands for its month."""
    month = clock.view("datetime64[us]").astype("datetime64[M]")
    start, end = (each.astype("datetime64[us]").view(np.int64) for each in (month, month + np.timedelta64(1, "M")))
    return month.view(np.int64) + (0.0 if whole else (clock - start) / (end - start))
