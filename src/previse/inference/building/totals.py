"""Arcs stated as totals: a node's whole variance, and its covariances with other nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.gaussian.roots import factor
from previse.engines.marginals.marginal import Marginal
from previse.engines.terms.algebra import as_linear, concatenate, is_linear, reduce
from previse.engines.terms.term import Linear, is_call
from previse.errors import IncoherentError, ModelError, TooLargeError
from previse.inference.binding.values import Value, describe_element, shape_of
from previse.inference.building.coherence import as_correlation, coherent_root, require_correlations
from previse.inference.building.dependence import impose_root
from previse.inference.building.scores import Expansions, explain_indefinite, solve_pairs
from previse.inference.building.site import MOST_DENSE, Site, order_along
from previse.language.distributions import Beliefs
from previse.language.expressions import Expression


def impose_totals(
    site: Site, beliefs: Beliefs, scores: Linear, sd: Array, own: Array, marginal: Marginal | None
) -> None:
    """`own` is the correlation of the scores. They are regressed on the other nodes' scores."""
    links = [(key, each, True) for key, each in (beliefs.cov_with or {}).items()]
    links += [(key, each, False) for key, each in (beliefs.corr_with or {}).items()]
    parents = [_Parent(site, key) for key, _, _ in links]
    joined: Any = concatenate([parent.scores for parent in parents])
    if joined.size + site.size > MOST_DENSE:
        raise TooLargeError(
            f"totals join at most {MOST_DENSE:,} elements. Use a mean in the other nodes, with residual_sd=."
        )
    mean, covariance, flat = site.assembly.prior_moments(joined)
    if flat.size:
        raise IncoherentError("a flat node has no variance, so nothing has a correlation with it. Give it a prior.")
    names = [(parent, k) for parent in parents for k in range(parent.scores.size)]

    def namer(k: int) -> str:
        return site.label(k - len(names)) if k >= len(names) else names[k][0].label(names[k][1])

    score_sd, among = as_correlation(covariance, namer)
    blocks, start = [], 0
    for parent, (_, stated, is_covariance) in zip(parents, links, strict=True):
        matrix, theirs = parent.matrix(stated), score_sd[start : start + parent.scores.size]
        units = np.outer(sd, theirs if parent.marginal is None else parent.marginal.sd[parent.elements])
        if is_covariance and matrix[units == 0].any():
            raise IncoherentError(f"an element with no variance has a covariance with {parent.name}. Make it 0.")
        matrix = np.where(units > 0, matrix / np.where(is_covariance & (units > 0), units, 1.0), 0.0)
        others = Expansions.of(None if site.program.stated_scale else parent.marginal, parent.elements)
        blocks.append(
            solve_pairs(Expansions.of(marginal, np.arange(site.size)), others, matrix, (site.label, parent.label))
        )
        start += parent.scores.size
    cross = np.hstack(blocks)
    as_stated = site.program.stated_scale or (marginal is None and all(each.marginal is None for each in parents))
    whole = require_correlations(np.block([[among, cross.T], [cross, own]]), namer)
    coherent_root(whole, namer, None if as_stated else _explain)
    whitener = factor(among).whitener
    explained = cross @ whitener.T
    weights = explained @ whitener / np.where(score_sd > 0, score_sd, np.inf)
    residual = scores - reduce("sum", Rows(weights), joined - mean)
    impose_root(site.assembly.prior, residual, factor(own - explained @ explained.T, np.ones(site.size)))


def _explain(names: str) -> str:
    return explain_indefinite(names).replace("are coherent, but", "either conflict, or")


class _Parent:
    def __init__(self, site: Site, key: Any) -> None:
        if not isinstance(key, Expression):
            raise ModelError(f"the key {key!r} is not a node. Name the node itself, with no quotes.")
        self._site, self.name, self._value = site, repr(key), site.evaluator.number(key)
        term = self._value.flat
        self.marginal: Marginal | None = term.operation.owner if is_call(term, "marginal") else None
        if self.marginal is None and (self._value.is_known or not is_linear(term)):
            raise ModelError(
                f"{self.name} is not a Beliefs or Gaussian node, or linear in normal ones. "
                "Name the nodes it is made of."
            )
        self.elements: Array
        self.elements, scores = term.arguments if self.marginal else (np.arange(term.size), term)
        self.scores = as_linear(scores, len(self.elements))

    def label(self, element: int) -> str:
        return f"{self.name} ({describe_element(self._value.axes, element)})" if self._value.axes else self.name

    def matrix(self, stated: Any) -> Array:
        """A row for each element of the node, and a column for each element of this parent."""
        site, shape = self._site, (self._site.size, self.scores.size)
        value: Value = site.evaluator.constant(stated, f"the link with {self.name}")
        if not np.isfinite(value.flat).all():
            raise ModelError(f"the link with {self.name} has an entry that is missing or infinite. Fill it in.")
        if 1 in shape and len(value.axes) <= 1:
            axes = self._value.axes if shape[0] == 1 else site.axes
            return np.broadcast_to(value.on(axes), max(shape)).reshape(shape)
        if shape_of(value.axes) != shape:
            raise ModelError(
                f"the link with {self.name} must be a {shape[0]} by {shape[1]} matrix, with a row for each element "
                f"here, but it has shape {shape_of(value.axes)}."
            )
        orders = (
            order_along(given, axes[0]) if len(axes) == 1 else np.arange(given.size)
            for given, axes in zip(value.axes, (site.axes, self._value.axes), strict=True)
        )
        return value.flat.reshape(shape)[np.ix_(*orders)]
