"""Build nodes that have a full distribution: a likelihood where they are observed, a prediction elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.marginals.scipy_marginal import quantile_at_score
from previse.engines.terms.algebra import apply
from previse.engines.terms.operations import Operation
from previse.engines.terms.term import Term
from previse.engines.terms.traversal import take
from previse.errors import ModelError, PreviseError, collecting, raise_all
from previse.inference.binding.values import Value, at_element
from previse.inference.building.free import as_free
from previse.inference.building.program import Likelihood, Prediction, Variable
from previse.inference.building.ranges import is_surely_within, require_likely_within
from previse.inference.building.site import Site
from previse.inference.data.tables import refuse_each
from previse.language.distributions.base import Outcome
from previse.language.distributions.cut import as_outcome


def build_outcome(
    site: Site, laid_out: dict[str, Value] | None = None, observe: Callable[..., None] | None = None
) -> Variable:
    """A distribution with vector parameters brings them `laid_out` by element, and its own way to `observe`."""
    outcome = as_outcome(site.node.definition)
    recorded = site.observing or all(map(site.evaluator.reader.has, site.evaluator.graph.records))
    has_data = recorded and site.data is not None and not np.isnan(site.data.flat).all()
    values = dict(laid_out or {})
    errors: list[PreviseError] = []
    for name, stated in outcome.parameters.items():
        if has_data if name in outcome.recording else laid_out is None:
            with collecting(errors):
                values[name] = site.evaluator.number(stated)
                if name in outcome.recording and not values[name].is_known:
                    raise ModelError(f"{name}= says how a value was recorded, so it must be data.")
                if name in outcome.domains:
                    site.require(values[name], outcome.domains[name], name)
    with collecting(errors):
        site.require_data(outcome.support)
    raise_all(errors)
    site.shape(list(values.values()))
    observed = site.observed(outcome.support)
    seen = np.zeros(site.size, bool) if observed is None else ~np.isnan(observed)
    parameters = {}
    for name, value in values.items():
        with collecting(errors):
            needed = seen if name in outcome.recording or (site.is_leaf and site.data is not None) else True
            parameters[name] = site.lay_out(value, name, needed & (name not in outcome.optional))
    raise_all(errors)
    _require_room(site, parameters)
    if observed is not None:
        _refuse_conflicts(site, outcome, observed, parameters)
        (observe or partial(add_likelihood, site, outcome))(observed, parameters, np.flatnonzero(seen))
    prediction = Prediction(outcome, {name: each for name, each in parameters.items() if name not in outcome.recording})
    if seen.all():
        return Variable(site.node, site.axes, observed, observed, prediction)
    doubtful_parameters(site, outcome, prediction.parameters, np.flatnonzero(~seen))
    if site.is_leaf and not getattr(site.node.definition, "ordered", None):
        return Variable(site.node, site.axes, prediction, observed, prediction)
    if site.node.name in site.program.conjugate and site.program.conjugate[site.node.name] is None:
        return stand_in(site, prediction.parameters)
    parameters = site.program.conjugate.get(site.node.name, prediction.parameters)
    term = as_uncertain(site, outcome, parameters, ~seen)
    term = term if observed is None else apply("where", seen * 1.0, np.where(seen, observed, 0.0), term)
    is_known = not any(isinstance(each, Term) for each in parameters.values()) and not getattr(outcome, "ordered", None)
    moments = outcome.moments(**parameters) if is_known else None
    return Variable(site.node, site.axes, term, observed, stated=moments and (moments[0], np.sqrt(moments[1])))


def stand_in(site: Site, parameters: dict[str, Any]) -> Variable:
    """A node as plain variables, which show how the data depend on it."""
    return Variable(
        site.node, site.axes, site.assembly.latents(site.size), None, Prediction(site.node.definition, parameters)
    )


def _require_room(site: Site, parameters: dict[str, Any]) -> None:
    lower, upper = (parameters.get(name, np.nan) for name in ("lower", "upper"))
    if not isinstance(lower, Term) and not isinstance(upper, Term):
        refuse_each(
            np.broadcast_to(lower >= upper, site.size),
            lambda k: f"{at_element(site.axes, k)}lower must be below upper. Correct one of them.",
            ModelError,
        )


def _refuse_conflicts(site: Site, outcome: Outcome, observed: Array, parameters: dict[str, Any]) -> None:
    known = {name: np.broadcast_to(each, site.size) for name, each in parameters.items() if not isinstance(each, Term)}
    errors: list[PreviseError] = []
    for faulty, reason in outcome.conflicts(observed, **known):

        def describe(k: int, reason: str = reason) -> str:
            numbers = {name: each[k] for name, each in known.items()}
            return f"{at_element(site.axes, k)}{reason.format(y=observed[k], **numbers)}. Correct the row."

        with collecting(errors):
            refuse_each(faulty, describe)
    raise_all(errors)


def doubtful_parameters(
    site: Site, outcome: Outcome, parameters: dict[str, Any], at: Array | None, elements: Array | None = None
) -> list[str]:
    """The uncertain parameters that could leave their range, having checked that this is very unlikely.

    `elements` are those of the node that the parameters `at` belong to, if they differ.
    """
    doubtful: list[str] = []
    for name, domain in () if site.program.has_stand_ins else outcome.domains.items():
        quantity = parameters.get(name)
        if isinstance(quantity, Term) and not is_surely_within(quantity, domain):
            at = np.arange(site.size) if at is None else at
            if not site.evaluator.inputs:
                require_likely_within(site, name, take(quantity, at), domain, at if elements is None else elements)
            doubtful.append(name)
    return doubtful


def add_likelihood(site: Site, outcome: Outcome, observed: Array, parameters: dict[str, Any], elements: Array) -> None:
    doubtful = doubtful_parameters(site, outcome, parameters, elements)
    at = None if len(elements) == site.size else elements
    values = take(observed, at)

    def log_density(y: Any = values, **arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            logs = outcome.log_density(y, **arguments)
        for name, inside in (("lower", "greater_equal"), ("upper", "less_equal")):
            if isinstance(arguments.get(name), Term):
                logs = apply("where", apply(inside, y, arguments[name]), logs, -np.inf)
        for name in doubtful:
            domain = outcome.domains[name]
            logs = apply("where", (arguments[name] >= domain.lower) & (arguments[name] <= domain.upper), logs, -np.inf)
        return logs

    arguments = {name: take(each, at) for name, each in parameters.items()}
    site.program.likelihoods.append(Likelihood(site.node, site.axes, elements, arguments, log_density, values=values))


def as_uncertain(site: Site, outcome: Outcome, parameters: dict[str, Any], unseen: Array) -> Any:
    """An unobserved node that others depend on is its own quantile at a new, independent normal score."""
    if site.program.free:
        return as_free(site, outcome, parameters, unseen)
    if getattr(site.node.definition, "ordered", None):
        raise ModelError("ordered=True is only for the default method, a grid, Laplace, variational or mcmc.")
    family, arguments = outcome.family(**parameters)
    scores = site.assembly.latents(len(unseen), unseen)
    site.assembly.prior.normal(take(scores, np.flatnonzero(unseen)), 1.0)
    support = outcome.support
    quantile = Operation(
        "quantile", partial(quantile_at_score, family), positive=support.lower >= 0, jumps=support.whole, owner=support
    )
    return apply(quantile, scores, *arguments)
