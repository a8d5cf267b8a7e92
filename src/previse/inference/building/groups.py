"""Correlations within groups within groups: one hidden factor for each group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import Array, distinct_tuples
from previse.errors import IncoherentError, TooLargeError
from previse.inference.binding.values import Value
from previse.inference.building.pairs import CORRELATION
from previse.inference.building.site import MOST_DENSE, Site
from previse.inference.data.labels import Labels
from previse.language.distributions import Groups


@dataclass(frozen=True)
class Levels:
    """From the outermost level in: each element's group, and the correlation of a pair that shares only that much."""

    groups: list[Array]
    correlations: list[float]

    @staticmethod
    def one(size: int, correlation: float) -> Levels:
        return Levels([np.zeros(size, np.int64)], [correlation])

    @property
    def has_factors(self) -> bool:
        return bool((np.diff([0.0, *self.correlations]) >= 0).all())

    def matrix(self, free: Array) -> Array:
        size = len(self.groups[0])
        if size > MOST_DENSE:
            raise TooLargeError(f"these correlations need a full matrix, so at most {MOST_DENSE:,} elements. Use arcs.")
        matrix, varies = np.zeros((size, size)), np.isin(np.arange(size), free)
        for group, correlation in zip(self.groups, self.correlations, strict=True):
            matrix[(group[:, None] == group) & varies & varies[:, None]] = correlation
        np.fill_diagonal(matrix, 1.0)
        return matrix


def read_groups(site: Site, stated: Groups) -> Levels:
    """A group is its own label together with those of the groups around it, so inner labels may repeat."""
    groups, correlations = [np.zeros(site.size, np.int64)], []
    for column in stated.within:
        labels = site.evaluator.label(column)
        codes = site.lay_out(Value(labels.axes, Labels.first_seen(labels.flat)[1] * 1.0), "corr")
        groups.append(distinct_tuples(groups[-1], np.full(site.size, codes))[1])
    for each in (stated.others, *stated.within.values()):
        value = site.evaluator.constant(each, "a group's correlation")
        site.require(value, CORRELATION, "a group's correlation", IncoherentError)
        correlations.append(float(site.lay_out(Value((), np.atleast_1d(value.on(()))), "corr")))
    return Levels(groups, correlations)
