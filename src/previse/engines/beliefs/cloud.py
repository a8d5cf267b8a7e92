"""Beliefs about any term, from weighted points or from chains of draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.beliefs.belief import Belief, Estimate
from previse.engines.densities.mixing import mixing
from previse.engines.terms.term import Curve, Term, walk
from previse.engines.terms.traversal import evaluate_at, take
from previse.engines.threads import chunks


@dataclass(frozen=True)
class Cloud:
    """Points by variable. Draws have no weights, and run by step and then by chain."""

    points: Array
    weights: Array | None = None
    chains: int = 0

    @property
    def masses(self) -> Array:
        return np.full(self.points.shape[1], 1 / self.points.shape[1]) if self.weights is None else self.weights

    def values(self, term: Term) -> Iterator[Array]:
        """By element and point, some elements at a time."""
        pieces = chunks(term.size, 2**22 // self.points.shape[1])
        for at in pieces:
            values = evaluate_at(take(term, np.arange(at.start, at.stop) if len(pieces) > 1 else None), self.points)
            yield np.broadcast_to(values, (at.stop - at.start, self.points.shape[1]))


class CloudBelief(Belief):
    """`finer` makes a cloud for quantiles, chances and draws, where the first is only a rule for smooth moments."""

    def __init__(self, cloud: Cloud, finer: Callable[[], Cloud] | None = None) -> None:
        super().__init__([], len(cloud.points))
        self.cloud, self._finer = cloud, finer

    @cached_property
    def fine(self) -> Cloud:
        return self.cloud if self._finer is None else self._finer()

    def _for(self, term: Term) -> Cloud:
        return self.fine if any(isinstance(each, Curve) and each.operation.jumps for each in walk(term)) else self.cloud

    def moments(self, term: Term) -> Estimate:
        cloud = self._for(term)
        with np.errstate(all="ignore"):
            found = np.hstack([np.zeros((4, 0)), *(_moments(cloud, each) for each in cloud.values(term))])
        found[:, ~np.isfinite(found[:2]).all(axis=0)] = np.nan
        return Estimate(found[0], found[1], (found[2], found[3]) if cloud.chains else None)

    def _centred(self, term: Term, cloud: Cloud) -> Array:
        values = np.vstack(list(cloud.values(term)))
        return (values - (values @ cloud.masses)[:, None]) * np.sqrt(cloud.masses)

    def covariance(self, term: Term) -> Array:
        centred = self._centred(term, self._for(term))
        return centred @ centred.T

    def covariance_with(self, target: Any, terms: list[Any]) -> Array:
        return np.concatenate(
            [self._centred(each, self.cloud) @ self._centred(target, self.cloud)[0] for each in terms]
        )

    def quantiles(self, term: Term, chances: Array) -> Array:
        found, masses = [], self.fine.masses
        for values in (row for each in self.fine.values(term) for row in each):
            order = np.argsort(values)
            found.append(np.interp(chances, masses[order].cumsum() - masses[order] / 2, values[order]))
        return np.array(found)

    def choose(self, count: int, rng: np.random.Generator) -> Array:
        """Points of the fine cloud. Draws are not repeated until all have been used."""
        size = self.fine.points.shape[1]
        return (
            np.resize(rng.permutation(size), count)
            if self.fine.weights is None
            else rng.choice(size, count, p=self.fine.weights)
        )

    def draw(self, terms: list[Any], count: int, rng: np.random.Generator) -> list[Array]:
        points = self.fine.points[:, self.choose(count, rng)]
        return [evaluate_at(each, points) for each in terms]


def _moments(cloud: Cloud, values: Array) -> Array:
    if not cloud.chains:
        mean = values[:, 0] + (values - values[:, :1]) @ cloud.masses
        return np.array([mean, (values - mean[:, None]) ** 2 @ cloud.masses, *np.zeros((2, len(mean)))])
    first = mixing(values, cloud.chains)
    second = mixing((values - first.mean[:, None]) ** 2, cloud.chains)
    of_sd = np.sqrt(second.variance / second.ess / np.where(first.variance > 0, 4 * first.variance, 1.0))
    return np.array([first.mean, first.variance, np.sqrt(first.variance / first.ess), of_sd])
