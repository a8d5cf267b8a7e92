"""Kinematics on a partition's indicators X and their products with second-order quantities.

In state s the sources' quantities have the prior N(μₛ, Vₛ). The products Yₛ = Xₛ·(B − μₛ) are uncorrelated with X and
across states, and Var Yₛ = pₛ·Vₛ. The indicators sum to one, so the last is left out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from previse.engines.arrays import Array, starts_of
from previse.engines.gaussian.roots import factor
from previse.errors import IncoherentError

#: A state that a source rules out keeps this share, as the limit of a variance that goes to zero.
_VANISHING = 1e-11


@dataclass(frozen=True)
class Conditioned:
    """One source within one state: its log evidence, its quantities, their change in mean, and their variance."""

    log_mass: float
    places: Array
    shift: Array
    variance: Array


@dataclass(frozen=True)
class Products:
    """The revised moments of (X, whitened Y), with all the indicators, and each state's whitener."""

    mean: Array
    covariance: Array
    whiteners: list[Array]


def revise_products(prior: Array, variances: list[Array], sources: list[list[Conditioned]]) -> Products:
    """`sources` holds each source as it is conditioned within each state."""
    count, roots = len(prior) - 1, [factor(each) for each in variances]
    starts = count + starts_of([len(each.free) for each in roots])
    own = (np.diag(prior) - np.outer(prior, prior))[:-1, :-1]
    precision = linalg.block_diag(
        np.linalg.inv(own), *(np.eye(len(r.free)) / p for r, p in zip(roots, prior, strict=True))
    )
    pull = np.zeros(starts[-1])
    for source in sources:
        forms = linalg.block_diag(np.eye(count), *(r.root[each.places] for r, each in zip(roots, source, strict=True)))
        within = (p * v[np.ix_(each.places, each.places)] for p, v, each in zip(prior, variances, source, strict=True))
        shift, after = _conditioned_moments(prior, source)
        gained = np.linalg.inv(after)
        precision += forms.T @ (gained - np.linalg.inv(linalg.block_diag(own, *within))) @ forms
        pull += forms.T @ gained @ shift
    try:
        covariance = linalg.cho_solve(linalg.cho_factor(precision), np.eye(len(pull)))
    except linalg.LinAlgError:
        raise IncoherentError(
            "a single pass has no commutative solution. The default method has no such limit."
        ) from None
    every = np.insert(np.eye(len(pull)), count, -1.0 * (np.arange(len(pull)) < count), axis=0)
    mean = every @ covariance @ pull
    mean[: count + 1] += prior
    return Products(mean, every @ covariance @ every.T, [each.whitener for each in roots])


def _conditioned_moments(prior: Array, source: list[Conditioned]) -> tuple[Array, Array]:
    """The change in the mean of (X, Y), and its variance, given one source."""
    logs = np.log(prior) + [each.log_mass for each in source]
    weights = np.maximum(np.exp(logs - logs.max()), _VANISHING)
    weights /= weights.sum()
    count = len(prior) - 1
    centres = np.hstack([np.eye(count + 1, count), linalg.block_diag(*(each.shift[None] for each in source))])
    mean = weights @ centres
    within = linalg.block_diag(
        np.zeros((count, count)), *(w * each.variance for w, each in zip(weights, source, strict=True))
    )
    spread = within + (centres - mean).T * weights @ (centres - mean)
    mean[:count] -= prior[:-1]
    return mean, spread
