"""Non-normal marginals from stated moments, refusing moments that they cannot have."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.marginals.marginal import Marginal
from previse.engines.marginals.scipy_marginal import ScipyMarginal
from previse.errors import IncoherentError, ModelError
from previse.inference.binding.values import Value
from previse.inference.building.assembly import Namer
from previse.inference.building.site import Site
from previse.inference.data.tables import refuse_each
from previse.language.distributions.custom import is_scipy, unfreeze


def describe_range(bounds: tuple[float, float]) -> str:
    return f"above {bounds[0]:g}" if bounds[1] == np.inf else f"between {bounds[0]:g} and {bounds[1]:g}"


def require_moments(family: Any, mean: Array, sd: Array, namer: Namer) -> None:
    low, high = family.bounds
    refuse_each(
        np.where(sd > 0, (mean <= low) | (mean >= high), (mean < low) | (mean > high)),
        lambda k: (
            f"{namer(k)} has the mean {mean[k]:g}, but a {family.name} quantity's lies "
            f"{describe_range(family.bounds)}. Correct it, or choose another marginal."
        ),
        IncoherentError,
    )
    largest = family.largest_sd(mean)
    refuse_each(
        (sd > 0) & (sd >= largest),
        lambda k: (
            f"{namer(k)} has the sd {sd[k]:g}, but with a mean of {mean[k]:g} a chance's sd must lie in "
            f"[0, {largest[k]:.6g}). Lower it."
        ),
        IncoherentError,
    )


def scipy_parameters(site: Site, distribution: Any) -> tuple[Any, dict[str, Value]]:
    if not is_scipy(distribution):
        raise ModelError('marginal= takes a name such as "gamma", in quotes, or in Python a SciPy distribution.')
    family, parameters = unfreeze(distribution)
    if hasattr(family, "logpmf"):
        raise ModelError(f"{family.name} is discrete, and a marginal must be continuous. Make it a node of its own.")
    return family, {name: site.evaluator.constant(each, f"the marginal's {name}") for name, each in parameters.items()}


def scipy_marginal(site: Site, family: Any, parameters: dict[str, Value]) -> Marginal:
    laid_out = [np.full(site.size, site.lay_out(value, name)) for name, value in parameters.items()]
    with np.errstate(all="ignore"):
        marginal = ScipyMarginal(family, laid_out)
    refuse_each(
        ~np.isfinite(marginal.mean + marginal.sd),
        lambda k: f"the marginal of {site.label(k)} has no finite mean and variance. Check its parameters.",
        IncoherentError,
    )
    return marginal
