"""A node as a function of unbounded variables, scaled so that its prior has about unit spread in them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.engines.terms.term import Term, variables_in
from previse.engines.terms.traversal import evaluate_at, take
from previse.errors import ModelError
from previse.inference.binding.values import at_element, fingerprint
from previse.inference.building.cells import cells, side_by_side
from previse.inference.building.program import Bounded, Variable
from previse.inference.building.site import Site
from previse.inference.data.tables import refuse_each
from previse.language.distributions import HalfCauchy, LogUniform, StudentT, Uniform
from previse.language.distributions.base import Outcome


def at_origin(quantity: Any, size: int) -> Array:
    if not isinstance(quantity, Term):
        return np.full(size, quantity, float)
    width = variables_in(quantity)
    return evaluate_at(quantity, np.zeros((width, 1)))[:, 0]


def _between(site: Site, variables: Any, lower: Any, upper: Any, typical: Array, spread: Array, kept: Any) -> Any:
    """By a logit between two ends, a log beyond one, or a shift. `typical` and `spread` may be far out, or NaN."""
    size = len(typical)
    low, high = at_origin(lower, size), at_origin(upper, size)
    kinds, result = np.isfinite(low) + 2 * np.isfinite(high), 0.0
    for kind in np.unique(kinds):
        near = (spread, typical - low, high - typical, (typical - low) * (high - typical) / (high - low))[kind]
        width = (
            np.nan_to_num(spread, nan=1.0, posinf=1.0)
            if kind == 0
            else np.nan_to_num(np.clip(np.sqrt(np.log1p((spread / near) ** 2)), 1e-6, 2.0), nan=1.5)
        )
        centre = (typical, np.log(near), np.log(near), special.logit((typical - low) / (high - low)))[kind]
        v = np.nan_to_num(centre, posinf=0.0, neginf=0.0) + width * variables
        if kind == 3:
            is_chance = (
                not isinstance(lower, Term) and not isinstance(upper, Term) and not low.any() and (high == 1).all()
            )
            value = apply("expit", v) if is_chance else lower + (upper - lower) * apply("expit", v)
            log_slope = apply("log", upper - lower) + v - 2 * apply("softplus", v)
        elif kind == 1:
            value = apply("exp", v) if not isinstance(lower, Term) and not low.any() else lower + apply("exp", v)
            log_slope = v
        else:
            value, log_slope = (upper - apply("exp", v), v) if kind else (v, 0.0)
        log_slope = log_slope + np.log(width)
        site.program.log_jacobians.append(
            take(log_slope, None if (own := (kinds == kind) & kept).all() else np.flatnonzero(own))
        )
        result = value if (kinds == kind).all() else apply("where", (kinds == kind) * 1.0, value, result)
    return result


def _typical(outcome: Outcome, parameters: dict[str, Any], size: int) -> tuple[Array, Array]:
    outcome, known = getattr(outcome, "whole", outcome), {name: at_origin(e, size) for name, e in parameters.items()}
    if isinstance(outcome, HalfCauchy | StudentT):
        return known.get("loc", known["scale"]), 2 * known["scale"]
    if isinstance(outcome, Uniform | LogUniform):
        return (known["lower"] + known["upper"]) / 2, (known["upper"] - known["lower"]) * 0.8
    moments = outcome.moments(**{name: each for name, each in known.items() if name not in ("lower", "upper")})
    return (
        (np.full(size, np.nan),) * 2
        if moments is None
        else (moments[0] + np.zeros(size), np.sqrt(moments[1]) + np.zeros(size))
    )


def as_free(site: Site, outcome: Outcome, parameters: dict[str, Any], unseen: Array) -> Any:
    size, program = len(unseen), site.program
    variables, (lower, upper) = site.assembly.latents(size, unseen), outcome.ends(**parameters)
    if outcome.support.whole:
        raise ModelError("other nodes can depend on a count here only where it is observed. Use a Discrete node.")
    typical, spread = _typical(outcome, parameters, size)
    if getattr(site.node.definition, "ordered", None):
        term = _rising(site, variables, lower, upper, typical, spread, unseen)
        program.priors.append(-_log_chance_of_order(site, outcome, parameters))
    elif isinstance(outcome, LogUniform):
        ends = [apply("log", each) for each in (lower, upper)]
        logarithm = _between(site, variables, ends[0], ends[1], np.full(size, np.nan), np.full(size, np.nan), unseen)
        program.log_jacobians.append(take(logarithm, np.flatnonzero(unseen)))
        term = apply("exp", logarithm)
    else:
        term = _between(site, variables, lower, upper, typical, spread, unseen)
    program.priors.append(
        take(outcome.log_density(term, **parameters) + np.zeros(size), None if unseen.all() else np.flatnonzero(unseen))
    )
    note_bounds(site, parameters)
    return term


def note_bounds(site: Site, parameters: dict[str, Any]) -> None:
    ends = [parameters.get(name, np.nan) for name in ("lower", "upper")]
    if parameters.keys() & {"lower", "upper"}:
        known = (np.full(site.size, np.nan if isinstance(each, Term) else each, float) for each in ends)
        site.program.bounded.append(Bounded(site.node.name, *known))


def _rising(site: Site, variables: Any, lower: Any, upper: Any, typical: Array, spread: Array, unseen: Array) -> Any:
    if not site.axes or not unseen.all():
        raise ModelError("ordered=True needs a plate, and no element observed. Give it over=.")
    width, values = site.axes[-1].size, list[Any]()
    columns = [cells(each, site.size, width) for each in (variables, lower, upper, typical, spread)]
    for own, low, high, centre, scale in zip(*columns, strict=True):
        if values:
            low = values[-1] if np.isinf(at_origin(low, len(centre))).all() else apply("maximum", low, values[-1])
            centre = np.fmax(centre, at_origin(values[-1], len(centre)) + scale / width)
        values.append(_between(site, own, low, high, centre, scale, True))
    return side_by_side(values, site.size // width)


def _log_chance_of_order(site: Site, outcome: Outcome, parameters: dict[str, Any]) -> Array:
    """That independent values rise: 1/n! if they are alike, and otherwise by summing along their quantiles."""
    width = site.axes[-1].size
    known = {name: at_origin(each, site.size).reshape(-1, width) for name, each in parameters.items()}
    probed = [fingerprint(each).reshape(-1, width) for each in parameters.values() if isinstance(each, Term)]
    if all((each == each[:, :1]).all() for each in (*known.values(), *probed)):
        return np.full(site.size // width, -special.gammaln(width + 1))
    if probed:
        raise ModelError("with ordered=True, uncertain parameters must be the same for every element. Make them so.")
    logs = []
    for row in range(site.size // width):
        family, arguments = outcome.family(**{name: each[row, :, None] for name, each in known.items()})
        edges = np.unique(family.ppf(special.ndtr(np.linspace(-8, 8, 4001)), *arguments))
        below = np.ones(len(edges))
        for masses in np.diff(np.exp(family.logcdf(edges, *arguments))):
            below = np.concatenate([[0.0], np.cumsum(masses * (below[1:] + below[:-1]) / 2)])
        logs.append(np.log(below[-1]))
    return np.array(logs)


def build_bounded_flat(site: Site) -> Variable:
    stated = {name: site.evaluator.number(each) for name, each in site.node.definition.parameters.items()}
    if not site.program.free:
        raise ModelError(
            "with bounds or near=, it is only for the default method, a grid, Laplace, variational or mcmc."
        )
    site.shape(list(stated.values()))
    if site.data is not None and site.observing:
        raise ModelError("with bounds or near=, it cannot be observed. Give it a plain Flat().")
    parameters = {name: site.lay_out(each, name) for name, each in stated.items()}
    lower, upper = parameters.get("lower", -np.inf), parameters.get("upper", np.inf)
    near, low, high = (at_origin(each, site.size) for each in (parameters.get("near", np.nan), lower, upper))
    refuse_each(
        (low >= high) | (near < low) | (near > high),
        lambda k: f"{at_element(site.axes, k)}lower must be below upper, with any start between them. Correct one.",
        ModelError,
    )
    site.assembly.may_be_flat = True
    note_bounds(site, parameters)
    spread = np.where(near == 0, 1.0, abs(near))
    return Variable(
        site.node, site.axes, _between(site, site.assembly.latents(site.size), lower, upper, near, spread, True)
    )
