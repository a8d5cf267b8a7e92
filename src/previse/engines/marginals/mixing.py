"""Quantiles of mixtures, from their parts' own quantiles at evenly spaced normal scores."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from previse.engines.arrays import Array


def scores_around(chances: Array) -> Array:
    """Wide enough that a part's mass beyond them does not matter to these quantiles."""
    reach = min(abs(special.ndtri(chances)).max() + 3.2, 8.0)
    return np.linspace(-reach, reach, 161)


def mixed_quantiles(score_at: Callable[[Array], Array], weights: Array, chances: Array, own: Array) -> Array:
    """By bisection between `own`, the parts' quantiles by part, element and chance. A point mass is found exactly."""

    def is_past(value: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.tensordot(weights, special.ndtr(score_at(value)), 1) >= chances

    # Halving the floats between two ends, and not the distance, finds 10⁻²⁰ as well as 1.
    low, high = (_in_order(each.view(np.int64)) for each in (own.min(axis=0), own.max(axis=0)))
    while (low < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        past = is_past(_in_order(middle).view(float)) | (low == high)
        low, high = np.where(past, low, middle + 1), np.where(past, middle, high)
    return np.where(np.isnan(own).any(axis=0), np.nan, _in_order(high).view(float))


def _in_order(bits: Array) -> Array:
    """Between a float's bits and whole numbers that sort as the floats do."""
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


def interpolated_scores(scores: Array, table: Array) -> Callable[[Array], Array]:
    """From values by element and chance, to each part's normal score. `table` is by part, element and score.

    It is a quintic through the six nearest quantiles, in logs if they are positive, and a step beside a point mass.
    """
    count = len(scores)

    def score_at(value: Array) -> Array:
        passed = np.zeros((len(table), *value.shape), np.int64)
        for step in 2 ** np.arange(count.bit_length())[::-1]:
            further = np.minimum(passed + step, count)
            passed = np.where(np.take_along_axis(table, further - 1, 2) <= value, further, passed)
        first = np.clip(passed - 3, 0, count - 6)
        near = np.array([np.take_along_axis(table, first + k, 2) for k in range(6)])
        gaps = np.where(near[0] > 0, np.log(near / value), near - value)
        quintic = sum(
            scores[first + k] * np.prod([gaps[j] / (gaps[j] - gaps[k]) for j in range(6) if j != k], axis=0)
            for k in range(6)
        )
        below, above = scores[np.maximum(passed - 1, 0)], scores[np.minimum(passed, count - 1)]
        inside = np.where(np.isfinite(quintic), np.clip(quintic, below, above), (below + above) / 2)
        return np.where(passed == 0, -np.inf, np.where(passed == count, np.inf, inside))

    return score_at
