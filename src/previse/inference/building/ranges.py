"""Whether an uncertain parameter stays within its range: by its form if that shows it, otherwise by the prior."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.terms.algebra import is_positive
from previse.engines.terms.term import Curve, Reduction, Term, is_call, variables_in, walk
from previse.engines.terms.traversal import evaluate_at
from previse.errors import IncoherentError, ModelError
from previse.inference.binding.values import at_element
from previse.inference.building.site import Site, is_missing
from previse.inference.data.tables import refuse_each
from previse.language.distributions.base import CHANCE, Domain

#: The prior is probed out to about this many sds.
_PROBED = 4.4


def is_surely_within(quantity: Any, domain: Domain) -> bool:
    if domain.whole and not (isinstance(quantity, Curve) and any(_is_counted(each) for each in walk(quantity))):
        return False
    if domain.upper == 1:
        return _is_chance(quantity)
    return domain.lower == -np.inf or is_positive(quantity)


def _is_counted(term: Term) -> bool:
    return isinstance(term, Curve) and term.operation.jumps


def _is_chance(quantity: Any, budget: int = 12) -> bool:
    if not isinstance(quantity, Term):
        return not np.any((quantity < 0) | (quantity > 1))
    if isinstance(quantity, Reduction):
        averaged = quantity.kind != "sum" or (is_positive(quantity) and quantity.groups.sum(axis=1).max() <= 1)
        return averaged and _is_chance(quantity.inner, budget)
    if not isinstance(quantity, Curve) or not budget:
        return False
    arguments: tuple[Any, ...] = quantity.arguments
    match quantity.operation.name:
        case "expit" | "ndtr":
            return True
        case "add" if not isinstance(arguments[0], Term) and is_call(arguments[1], "multiply"):
            width, share = arguments[1].arguments
            return (
                not isinstance(width, Term)
                and _is_chance(share)
                and _is_chance(arguments[0])
                and _is_chance(arguments[0] + width)
            )
        case "quantile" if quantity.operation.owner == CHANCE:
            return True
        case "marginal":
            return bool(quantity.operation.owner.bounds[0] >= 0 and quantity.operation.owner.bounds[1] <= 1)
        case "multiply" | "minimum" | "maximum" | "sqrt" | "square":
            return all(_is_chance(each, budget - 1) for each in arguments)
        case "power":
            return _is_chance(arguments[0], budget - 1) and is_positive(arguments[1])
        case "subtract" if not isinstance(arguments[0], Term) and np.all(arguments[0] == 1):
            return _is_chance(arguments[1], budget - 1)
    return False


def require_likely_within(site: Site, name: str, quantity: Term, domain: Domain, elements: Array) -> None:
    reduced, gaussian = site.assembly.solved_prior()
    is_free = site.program.free
    count = int(np.clip(2**22 // max(quantity.size, gaussian.noise_size), 16, 2000))
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((gaussian.noise_size, count)) * (_PROBED / -special.ndtri(1 / count))
    latents = gaussian.mean[:, None] + gaussian.colour(np.clip(noise, -_PROBED - 0.5, _PROBED + 0.5))
    latents += gaussian.flat.T @ ((3 if is_free else 100) * rng.standard_normal((gaussian.flat.shape[0], count)))
    values = evaluate_at(reduced.rewriter()(quantity), latents)
    whole = (values == np.round(values)) | (not domain.whole)
    outside = ~((values >= domain.lower) & (values <= domain.upper + 1e-12) & whole) & ~is_missing(quantity)[:, None]
    columns = site.columns_behind(name)
    if columns:
        refuse_each(
            outside.mean(axis=1) > 0.9,
            lambda k: (
                f"{at_element(site.axes, elements[k])}{name} must be {domain.description}, and here it is not. "
                f"Check {columns}."
            ),
        )
    if outside.any():
        advice = 'marginal="beta", or use expit(...)' if domain.upper == 1 else 'marginal="gamma", or use exp(...)'
        raise ModelError(
            f"{name} must be {domain.description}, but the prior lets it be {values[outside][0]:.3g}. "
            f"Give the nodes in it {advice}."
        )


def require_whole(total: Any, what: str) -> None:
    """Chances must sum to one whatever their nodes are, which a few values of those will show."""
    width = variables_in(total)
    values = np.ravel(evaluate_at(total, np.random.default_rng(0).uniform(-0.5, 0.5, (width, 3))))
    wrong = values[abs(values - 1) > 1e-6]
    if len(wrong):
        raise IncoherentError(f"{what} can sum to {wrong[0]:.4g}, not 1. Write them as [1 - p, p], or with softmax.")
