"""Covariances of functions of correlated normal scores, by Mehler's formula.

If x = Σ aₖhₖ(z) and y = Σ bₖhₖ(w) in the orthonormal Hermite polynomials, Cov(x, y) = Σₖ₌₁ aₖbₖ·Corr(z, w)ᵏ.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from previse.engines.arrays import Array
from previse.engines.threads import chunks, in_parallel

_ORDERS = 48


@cache
def _rule() -> tuple[Array, Array, Array]:
    z = np.arange(-13.5, 13.51, 0.1)
    weights = np.exp(-0.5 * z * z)
    polynomials = [np.ones_like(z), z]
    for k in range(1, _ORDERS):
        polynomials.append((z * polynomials[k] - np.sqrt(k) * polynomials[k - 1]) / np.sqrt(k + 1))
    return z, weights / weights.sum(), np.array(polynomials[1:]).T


def expansion(function: Callable[[Array, Array], Array], elements: Array) -> Array:
    """Coefficients from the first on, scaled to unit variance, of `function(elements, scores)`."""
    z, weights, polynomials = _rule()

    def expand(at: slice) -> Array:
        values = function(elements[at], np.tile(z, (len(elements[at]), 1)))
        values = values - (values @ weights)[:, None]
        sd = np.sqrt(values**2 @ weights)
        series = (values * weights) @ polynomials / np.where(sd > 0, sd, 1.0)[:, None]
        # What the series leaves out goes into one last term, so that a correlation of one is exact.
        return np.column_stack([series, np.sqrt(np.maximum(1 - (series**2).sum(axis=1), 0.0))])

    series = np.concatenate([np.zeros((0, _ORDERS + 1)), *in_parallel(expand, chunks(len(elements), 256))])
    remaining = np.cumsum((series**2).max(axis=0, initial=0.0)[::-1])[::-1]
    return series[:, : max(1, int((remaining > 1e-13).sum()))]


def correlation(left: Array, right: Array, scores: Array) -> Array:
    """The correlations that score correlations give. The expansions broadcast, orders last."""
    total = np.zeros(np.broadcast_shapes(left.shape[:-1], right.shape[:-1], np.shape(scores)))
    for k in reversed(range(min(left.shape[-1], right.shape[-1]))):
        total += left[..., k] * right[..., k]
        total *= scores
    return total


def score_correlation(left: Array, right: Array, wanted: Array) -> Array:
    """The inverse of `correlation`, for attainable values: Newton's method within a bracket."""
    low, high, scores = np.full(len(wanted), -1.0), np.ones(len(wanted)), wanted.astype(float)
    orders = min(left.shape[-1], right.shape[-1])
    products = (left[:, :orders] * right[:, :orders]).T
    for _ in range(60):
        value, slope = np.zeros(len(scores)), np.zeros(len(scores))
        for product in products[::-1]:
            value += product
            slope = slope * scores + value
            value *= scores
        miss = value - wanted
        if (np.minimum(abs(miss), high - low) < 1e-13).all():
            break
        low, high = np.where(miss < 0, scores, low), np.where(miss > 0, scores, high)
        step = scores - miss / np.maximum(slope, 1e-300)
        scores = np.where((step >= low) & (step <= high), step, 0.5 * (low + high))
    return scores
