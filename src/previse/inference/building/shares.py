"""Build `Multinomial` and `Dirichlet` nodes, whose cells along the last axis have a fixed total."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply, fold
from previse.engines.terms.term import Term
from previse.errors import DataError, ModelError
from previse.inference.binding.values import Value, at_element
from previse.inference.building.cells import cells, side_by_side
from previse.inference.building.outcomes import as_uncertain, build_outcome, stand_in
from previse.inference.building.program import Likelihood, Prediction, Variable
from previse.inference.building.ranges import require_whole
from previse.inference.building.site import Site
from previse.inference.data.tables import refuse_each
from previse.language.distributions import Beta
from previse.language.distributions.base import CHANCE, POSITIVE


def _with_cells(site: Site, vector: Value, name: str) -> None:
    """The vector's last axis crosses with the node's plates, or with the rows of its other parameters."""
    if not vector.axes:
        raise ModelError(f"{name} needs one value for each cell, as a list or a plate.")
    others = [site.evaluator.number(site.node.definition.n)] if name == "p" else []
    leading = site.over or next((each.axes for each in others if each.axes), None)
    if leading and vector.axes[-1] not in leading and (site.over or site.data is None):
        site.over = site.evaluator.crossed = (*leading, vector.axes[-1])


def require_rows(site: Site, observed: Array, totals: Any) -> None:
    """Each row is observed whole or not at all, and has its total."""
    rows = observed.reshape(-1, site.axes[-1].size)
    gaps, wanted = np.isnan(rows), np.broadcast_to(totals, site.size)[:: rows.shape[1]]
    refuse_each(
        gaps.any(axis=1) & ~gaps.all(axis=1),
        lambda k: f"{at_element(site.axes[:-1], k)}only some of its cells are given. Fill in all of them, or none.",
    )
    refuse_each(
        abs(rows.sum(axis=1) - wanted) > 1e-6,
        lambda k: (
            f"{at_element(site.axes[:-1], k)}its cells sum to {rows[k].sum():g}, not {wanted[k]:g}. Correct them."
        ),
    )


@dataclass(frozen=True)
class _Cells:
    name: str
    terms: list[Any]
    size: int
    width: int

    def draw(self, values: list[Any], count: int, rng: np.random.Generator) -> dict[str, Array]:
        n, p = (np.broadcast_to(each, (self.size, count)).T.reshape(count, -1, self.width) for each in values)
        return {self.name: rng.multinomial(n[..., 0].astype(np.int64), p).reshape(count, -1).T * 1.0}


def build_multinomial(site: Site) -> Variable:
    stated = site.node.definition
    site.evaluator.constant(stated.n, "n")
    _with_cells(site, site.evaluator.number(stated.p), "p")
    variable = build_outcome(site)
    if variable.prediction is None:
        raise ModelError("other nodes can depend on multinomial counts only where they are observed. Fill in its data.")
    parameters, width = variable.prediction.parameters, site.axes[-1].size
    if not site.program.has_stand_ins:
        require_whole(fold("add", cells(parameters["p"], site.size, width)), "the chances p")
    if variable.observed is not None:
        require_rows(site, variable.observed, parameters["n"])
    if not isinstance(variable.content, Prediction):
        return variable
    return replace(variable, joint=_Cells(site.node.name, [parameters["n"], parameters["p"]], site.size, width))


def build_dirichlet(site: Site) -> Variable:
    """Each cell takes an independent beta share of what the cells before it have left."""
    alpha = site.evaluator.number(site.node.definition.alpha)
    site.require(alpha, POSITIVE, "alpha")
    _with_cells(site, alpha, "alpha")
    site.shape([alpha])
    width, observed = site.axes[-1].size, site.observed(CHANCE)
    laid_out, height = site.lay_out(alpha, "alpha"), site.size // width
    if site.node.name in site.program.conjugate:
        if site.program.conjugate[site.node.name] is None:
            return stand_in(site, {"alpha": laid_out})
        laid_out = site.program.conjugate[site.node.name]["alpha"]
    weights = cells(laid_out, site.size, width)
    if observed is not None:
        return _observed_shares(site, observed, weights)
    left, shares = 1.0, []
    for k in range(width - 1):
        parameters = {"a": weights[k], "b": fold("add", weights[k + 1 :])}
        share = as_uncertain(site, Beta(1.0, 1.0), parameters, np.ones(height, bool))
        shares.append(share if k == 0 else left * share)
        left = 1 - share if k == 0 else left * (1 - share)
    if isinstance(laid_out, Term):
        return Variable(site.node, site.axes, side_by_side([*shares, left], height))
    total = np.repeat(fold("add", weights), width)
    moments = laid_out / total, np.sqrt(laid_out * (total - laid_out) / (total + 1)) / total
    return Variable(site.node, site.axes, side_by_side([*shares, left], height), stated=moments)


def _observed_shares(site: Site, observed: Array, weights: list[Any]) -> Variable:
    require_rows(site, observed, 1.0)
    if np.isnan(observed).any():
        raise DataError("some of its rows are missing. Remove them.")
    logs = np.log(observed.reshape(-1, len(weights)).T)

    def log_density(**alpha: Any) -> Any:
        each = [apply("times", a - 1, y) - apply("gammaln", a) for a, y in zip(alpha.values(), logs, strict=True)]
        return fold("add", each) + apply("gammaln", fold("add", list(alpha.values())))

    arguments = {f"alpha {k}": each for k, each in enumerate(weights)}
    site.program.likelihoods.append(
        Likelihood(site.node, site.axes[:-1], np.arange(logs.shape[1]), arguments, log_density)
    )
    return Variable(site.node, site.axes, observed, observed)
