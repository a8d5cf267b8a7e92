"""Exact observation of a second-order node, or of a quantity that is linear in such nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.marginals.marginal import Marginal, straightener
from previse.engines.terms.algebra import apply, as_linear, is_linear, reduce
from previse.engines.terms.term import Linear, is_call
from previse.engines.terms.traversal import take
from previse.errors import DataError, ImpossibleEvidenceError
from previse.inference.building.assembly import Namer
from previse.inference.building.correlated import in_gaps, whitened
from previse.inference.building.marginals import describe_range
from previse.inference.building.program import Readings, Variable
from previse.inference.building.site import Site
from previse.inference.data.tables import refuse_each
from previse.language.distributions.base import REAL

NOT_LINEAR = (
    "it is not linear in normal nodes, so {what} has no exact effect on them. Add a node that reads it with some "
    'noise; or, if it is linear in non-normal nodes, use method="single-pass".'
)


def add_readings(site: Site, elements: Array, term: Linear, values: Array, sd: Any) -> None:
    site.program.readings.append(Readings(site.node, site.axes, elements, term, values, sd))
    sd = np.where(sd == 0, np.inf, sd) if site.program.loose else sd
    site.assembly.evidence.normal(term - values, sd, abs(values), site.namer(elements))


def correlated_readings(site: Site, mean: Any, cov: Array) -> Variable:
    """A childless normal node whose runs have this covariance. Only its gaps need variables."""
    observed, assembly = site.observed(REAL), site.assembly
    values = np.full(site.size, np.nan) if observed is None else observed
    if observed is not None:
        found = whitened(observed, mean, cov)
        add_readings(site, found.elements, as_linear(found.means, len(found.sd)), found.values, found.sd)
    gaps = np.isnan(values)
    if not gaps.any():
        return Variable(site.node, site.axes, observed, observed)
    noise, mean = assembly.latents(site.size, gaps), as_linear(mean, site.size)
    assembly.noises.append(range(assembly.width - noise.forms.nnz, assembly.width))
    regression, root = in_gaps(values, cov)
    errors: Any = reduce("sum", regression, np.nan_to_num(values) - mean) + reduce("sum", root, noise)
    return Variable(site.node, site.axes, apply("where", gaps * 1.0, mean + errors, values), observed)


def observe_exactly(site: Site, term: Any) -> Array | None:
    observed, program = site.observed(REAL), site.program
    if observed is None:
        return None
    at = np.flatnonzero(~np.isnan(observed))
    term, y, namer = take(term, at), observed[at], site.namer(at)
    if is_call(term, "marginal"):
        marginal, (elements, scores) = term.operation.owner, term.arguments
        z = scores_of(marginal, elements, y, namer, program.stated_scale)
        if not program.stated_scale:
            program.readings.append(Readings(site.node, site.axes, at, term, y, 0.0))
            if not program.loose:
                free = ~marginal.fixed[elements]
                densities = marginal.log_density(elements[free], y[free]) + 0.5 * (z[free] ** 2 + LOG_2PI)
                site.assembly.evidence.log_factors.append(float(densities.sum()))
                site.assembly.evidence.constrain(scores - z, 1.0, namer)
            return observed
    term = straightener()(term) if program.stated_scale else term
    if not is_linear(term):
        raise DataError(NOT_LINEAR.format(what="an exact value"))
    add_readings(site, at, as_linear(term, len(y)), y, 0.0)
    return observed


def scores_of(marginal: Marginal, elements: Array, values: Array, namer: Namer, ends_allowed: bool = False) -> Array:
    """The normal scores of exact values, which must be ones that the marginal can take."""
    fixed, (low, high) = marginal.fixed[elements], marginal.bounds
    with np.errstate(all="ignore"):
        z = np.where(fixed, 0.0, marginal.link_score(elements, marginal.link(values)[:, None])[:, 0])
    refuse_each(
        ~fixed & ((values < low) | (values > high) if ends_allowed else ~np.isfinite(z)),
        lambda k: (
            f"{namer(k)} cannot be {values[k]:g}: a {marginal.name} quantity lies {describe_range((low, high))}. "
            "Correct it."
        ),
    )
    refuse_each(
        fixed & (values != marginal.mean[elements]),
        lambda k: (
            f"{namer(k)} cannot be {values[k]:g}: with an sd of 0 it is {marginal.mean[elements[k]]:g}. "
            "Correct one of them."
        ),
        ImpossibleEvidenceError,
    )
    return z
