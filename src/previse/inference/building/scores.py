"""Correlations of normal scores that give back the stated correlations of non-normal quantities."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from previse.engines.arrays import Array, distinct_tuples
from previse.engines.marginals import hermite
from previse.engines.marginals.marginal import Marginal
from previse.engines.threads import chunks
from previse.errors import IncoherentError
from previse.inference.building.assembly import Namer
from previse.inference.data.tables import refuse_each

#: With one number for unlike marginals, a pair's correlation may miss it by this much.
_MOST_MISS = 0.1


@dataclass(frozen=True)
class Expansions:
    """Some quantities' Hermite expansions: one row for each distinct shape, and each quantity's row."""

    series: Array
    code: Array

    @staticmethod
    def of(marginal: Marginal | None, elements: Array) -> Expansions:
        if marginal is None:
            return Expansions(np.ones((1, 1)), np.zeros(len(elements), np.int64))
        first, code = distinct_tuples(*(each[elements] for each in marginal.shape), marginal.fixed[elements] * 1.0)
        series = hermite.expansion(marginal.value, elements[first])
        series[marginal.fixed[elements[first]]] = np.eye(1, series.shape[1])
        return Expansions(series, code)

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.code, minlength=len(self.series))


def solve_pairs(left: Expansions, right: Expansions, stated: Array, namers: tuple[Namer, Namer]) -> Array:
    """The matrix of score correlations, pair by pair."""
    if left.series.shape[1] == right.series.shape[1] == 1:
        return stated
    symmetric = left is right
    i, j = np.nonzero(np.triu(stated, 1) if symmetric else stated)
    first, case = distinct_tuples(left.code[i], right.code[j], stated[i, j])
    solved, low, high = np.empty((3, len(first)))
    for at in chunks(len(first), 2**15):
        rows, columns = i[first[at]], j[first[at]]
        one, other = left.series[left.code[rows]], right.series[right.code[columns]]
        low[at], high[at] = (hermite.correlation(one, other, np.array(end)) for end in (-1.0, 1.0))
        solved[at] = hermite.score_correlation(one, other, np.clip(stated[rows, columns], low[at], high[at]))
    refuse_each(
        (stated[i, j] < low[case] - 1e-9) | (stated[i, j] > high[case] + 1e-9),
        lambda k: (
            f"{namers[0](i[k])} and {namers[1](j[k])} cannot have the correlation {stated[i[k], j[k]]:g}. "
            f"With their marginals it must lie in [{low[case[k]]:.4g}, {high[case[k]]:.4g}]."
        ),
        IncoherentError,
    )
    scores = np.zeros(stated.shape)
    scores[i, j] = np.where(stated[i, j] == 1, 1.0, solved[case])
    return scores + scores.T + np.eye(len(scores)) if symmetric else scores


def explain_indefinite(names: str) -> str:
    return (
        f"the correlations among {names} are coherent, but normal scores with those marginals cannot reproduce them. "
        'Weaken them, state one number as corr=, or use method="single-pass", which needs no scores.'
    )


def common_loadings(expansions: Expansions, corr: float) -> Array:
    """Each shape's loading on one common factor, such that the average correlation is `corr`."""
    series, counts = expansions.series, expansions.counts
    loadings = (
        np.sqrt(hermite.score_correlation(series, series, np.full(len(series), corr)))
        if corr < 1
        else np.ones(len(series))
    )
    if len(series) == 1:
        return loadings
    orders, pairs = np.arange(1, series.shape[1] + 1), counts.sum() * (counts.sum() - 1.0)

    def average(scale: float) -> float:
        terms = series * np.cumprod(
            np.broadcast_to(np.minimum(scale * loadings, 1.0)[:, None], (len(series), len(orders))), axis=1
        )
        return float(((counts @ terms) ** 2 - counts @ terms**2).sum() / pairs)

    from scipy.optimize import brentq

    most = 1 / loadings.min()
    if average(most) < corr - 1e-9:
        raise IncoherentError(
            f"these marginals are too unlike to have the correlation {corr:g}. One number for them must lie in "
            f'[0, {average(most):.4g}]. Lower it, or use method="single-pass".'
        )
    scale = most if average(most) <= corr else brentq(lambda each: average(each) - corr, 0.0, most, xtol=1e-13)
    return np.minimum(scale * loadings, 1.0)


def achieved_range(expansions: Expansions, loadings: Array, corr: float) -> tuple[float, float]:
    """Of the correlations that loadings, by shape and factor, give. Too wide a range is refused.

    Among many shapes, those compared are spread by skewness and include both extremes.
    """
    series = expansions.series
    order = np.argsort(np.sign(series[:, min(1, series.shape[1] - 1)]) * (1 - series[:, 0]))
    ranks = np.concatenate([[1, len(order) - 2], np.linspace(0, len(order) - 1, 200).round()])
    some = order[np.unique(np.clip(ranks, 0, len(order) - 1).astype(int))]
    achieved = hermite.correlation(series[some, None], series[some], loadings[some] @ loadings[some].T)
    achieved = achieved[~np.diag(expansions.counts[some] < 2)]
    low, high = float(achieved.min()), float(achieved.max())
    if max(corr - low, high - corr) > _MOST_MISS:
        raise IncoherentError(
            f"with these marginals, a common factor gives correlations from {low:.3g} to {high:.3g}, too far "
            f'from {corr:g}. State them as a matrix or as Pairs, or use method="single-pass".'
        )
    return low, high
