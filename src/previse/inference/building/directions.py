"""Build `Direction` and `Watson` nodes. A point (a, b) of the plane is projected onto the sphere from its pole."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from previse.engines.terms.algebra import apply, fold
from previse.errors import ModelError
from previse.inference.binding.axes import Axis
from previse.inference.binding.indexing import plate_of
from previse.inference.binding.values import at_element, size_of
from previse.inference.building.cells import cells, side_by_side
from previse.inference.building.program import Likelihood, Variable, scatter_name
from previse.inference.building.site import Site
from previse.inference.data.labels import as_labels
from previse.inference.data.tables import refuse_each
from previse.language.distributions.base import CHANCE, NOT_NEGATIVE, REAL


def _log_mean_weight(concentration: Any) -> Any:
    """log ∫₀¹ exp(−κ(1 − t²)) dt, by a Gauss rule in s = (1 − t)^¼, which resolves the peak up to κ = 10⁵."""
    nodes, weights = np.polynomial.legendre.leggauss(72)
    s = (nodes + 1) / 2
    pieces = zip(2 * weights * s**3, s**4 * (2 - s**4), strict=True)
    return apply("log", fold("add", [weight * apply("exp", -gap * concentration) for weight, gap in pieces]))


def _log_density(vector: list[Any], **parameters: Any) -> Any:
    """Its axes come as "axis 0", "axis 1" and so on."""
    if not parameters:
        return np.full(vector[0].size, -np.log(4 * np.pi))
    logs = []
    for name in (each for each in ("axis", "other") if f"{each} 0" in parameters):
        axis = [parameters[f"{name} {k}"] for k in range(3)]
        along = apply("square", fold("add", [a * b for a, b in zip(axis, vector, strict=True)]))
        logs.append(parameters["concentration"] * (along / fold("add", [apply("square", each) for each in axis]) - 1))
    if len(logs) > 1:
        share = parameters.get("share", 0.5)
        logs = [apply("logaddexp", logs[0] + apply("log", share), logs[1] + apply("log", 1 - share))]
    return logs[0] - _log_mean_weight(parameters["concentration"]) - np.log(4 * np.pi)


def _parameters(site: Site, plates: tuple[Axis, ...]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, stated in site.node.definition.parameters.items():
        value = site.evaluator.number(stated)
        if name in ("axis", "other"):
            if not value.axes or value.axes[-1].size != 3:
                raise ModelError(f"{name} needs three numbers: x, y and z.")
            own = value.on((*plates, value.axes[-1]))
            found |= {f"{name} {k}": each for k, each in enumerate(cells(own, 3 * size_of(plates), 3))}
        else:
            site.require(
                value,
                CHANCE if name == "share" else replace(NOT_NEGATIVE, description="from 0 to 100,000", upper=1e5),
                name,
            )
            found[name] = value.on(plates)
    return found


def build_direction(site: Site) -> Variable:
    plates = site.over or (site.data.axes[:-1] if site.data else ())
    site.axes, count = (*plates, plate_of(as_labels(["x", "y", "z"]))), size_of(plates)
    parameters, observed, program = _parameters(site, plates), site.observed(REAL), site.program
    if observed is not None:
        refuse_each(
            ~(abs(np.linalg.norm(observed.reshape(-1, 3), axis=1) - 1) < 1e-3),
            lambda k: f"{at_element(plates, k)}its length is not 1, or it has a gap. Scale it, or remove it.",
        )
        density = partial(_log_density, cells(observed, 3 * count, 3))
        program.likelihoods.append(Likelihood(site.node, plates, np.arange(count), parameters, density))
        return Variable(site.node, site.axes, observed, observed)
    if not program.free:
        raise ModelError("a direction is only for the default method, a grid, Laplace, variational or mcmc.")
    a, b = site.assembly.latents(count), site.assembly.latents(count)
    shrink = 2 / (1 + apply("square", a) + apply("square", b))
    vector = [a * shrink, b * shrink, shrink - 1]
    program.priors.append(_log_density(vector, **parameters))
    program.log_jacobians.append(2 * apply("log", shrink))
    products = side_by_side([x * y for x in vector for y in vector], count)
    node = replace(site.node, name=scatter_name(site.node.name))
    program.parts[site.node.name] = [Variable(node, (*site.axes, Axis("position", 3)), products)]
    return Variable(site.node, site.axes, side_by_side(vector, count))
