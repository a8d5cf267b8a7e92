"""Means and sds from the ways in which experts state them: outright, as two quantiles, or by an error factor."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.marginals.families import MARGINALS
from previse.errors import DataError, IncoherentError, ModelError
from previse.inference.binding.values import Value, at_element
from previse.inference.building.marginals import describe_range
from previse.inference.building.site import Site
from previse.inference.data.tables import refuse_each
from previse.language.distributions import Beliefs

#: An error factor is the ratio of this quantile to the median.
_ERROR_FACTOR_AT = 0.95


def stated_moments(site: Site, beliefs: Beliefs, marginal: str) -> tuple[Value, Value]:
    """Each element is stated in exactly one way, so a spreadsheet's rows may differ in how."""
    chances = sorted(beliefs.quantiles or ())
    given = {name: getattr(beliefs, name) for name in beliefs.present("mean", "sd", "var", "median", "error_factor")}
    given |= {f"the {chance:g} quantile": beliefs.quantiles[chance] for chance in chances}
    values = {name: site.evaluator.constant(each, name) for name, each in given.items()}
    site.shape(list(values.values()))
    columns = {name: np.full(site.size, value.on(site.axes)) for name, value in values.items()}
    if "var" in columns:
        columns["sd"] = np.copysign(np.sqrt(abs(columns["var"])), columns.pop("var"))
    ways = [("mean", "sd"), ("median", "error_factor"), tuple(f"the {chance:g} quantile" for chance in chances)]
    blank = np.full(site.size, np.nan)
    pairs = [np.array([columns.get(name, blank) for name in way or ("", "")]) for way in ways]
    filled = np.array([np.isfinite(pair).sum(axis=0) for pair in pairs])

    def describe(k: int) -> str:
        given = ", ".join(name for name, each in columns.items() if np.isfinite(each[k])) or "nothing"
        return (
            f"{at_element(site.axes, k)}it has {given}. "
            "State exactly one of: a mean and sd, two quantiles, or a median and error factor."
        )

    kind = DataError if any(axis.table for axis in site.axes) else ModelError
    refuse_each((filled.max(axis=0) < 2) | (filled.sum(axis=0) > 2), describe, kind)
    mean, sd = pairs[0]
    median, error_factor = pairs[1]
    refuse_each(
        (median <= 0) | (error_factor <= 1),
        lambda k: (
            f"{site.label(k)} has the median {median[k]:g} and the error factor {error_factor[k]:g}. "
            "They must be above 0 and above 1."
        ),
        IncoherentError,
    )
    quantiles = ([0.5, _ERROR_FACTOR_AT], np.array([median, median * error_factor])), (chances, pairs[2])
    for (at_chances, ends), complete in zip(quantiles, filled[1:] == 2, strict=True):
        if complete.any():
            at = np.flatnonzero(complete)
            mean[at], sd[at] = _from_quantiles(site, marginal, np.array(at_chances), ends[:, at], at)
    return Value(site.axes, mean), Value(site.axes, sd)


def _from_quantiles(site: Site, marginal: str, chances: Array, ends: Array, elements: Array) -> tuple[Array, Array]:
    family: Any = MARGINALS.get(marginal)
    low, high = bounds = family.bounds if family else (-np.inf, np.inf)
    where = f", and lie {describe_range(bounds)}" if np.isfinite(low) else ""

    def describe(k: int) -> str:
        return (
            f"{site.label(elements[k])} has the {chances[0]:g} and {chances[1]:g} quantiles {ends[0, k]:g} and "
            f"{ends[1, k]:g}"
        )

    refuse_each(
        ~((low < ends[0]) & (ends[0] < ends[1]) & (ends[1] < high)),
        lambda k: f"{describe(k)}. A {marginal} quantity's must rise{where}.",
        IncoherentError,
    )
    scores = special.ndtri(chances)
    if family is None:
        sd = (ends[1] - ends[0]) / (scores[1] - scores[0])
        return ends[0] - sd * scores[0], sd
    mean, sd = family.moments_from_quantiles(scores, ends)
    refuse_each(
        ~(np.isfinite(mean) & (sd > 0)),
        lambda k: f"{describe(k)}, which no {marginal} has. Choose another marginal.",
        IncoherentError,
    )
    return mean, sd
