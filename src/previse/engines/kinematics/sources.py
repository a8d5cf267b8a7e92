"""Sources: fully specified fragments that hang on a few linear forms of a second-order block."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from previse.engines.arrays import Array, Rows, distinct, distinct_tuples, take_rows
from previse.engines.kinematics.likelihoods import RowLikelihood, RowTerms, SufficientLikelihood, summarise
from previse.engines.terms.coordinates import NO_FORM, FormBook
from previse.engines.terms.term import Quantity
from previse.engines.terms.traversal import take


@dataclass(frozen=True)
class Observations:
    """The rows of one observed node: log densities over coordinates, and each row's forms."""

    log_density: Quantity
    keys: Array


@dataclass(frozen=True)
class Sources:
    """Sources of one dimension that share a likelihood. Each has that many rows of `forms`, in turn."""

    forms: Rows
    keys: Array
    likelihood: RowLikelihood | SufficientLikelihood
    #: Each source's number in the likelihood.
    members: Array
    #: Which observations hold the first row of every source, and that row.
    origin: int
    first_row: Array

    @property
    def count(self) -> int:
        return len(self.keys)

    @property
    def dimension(self) -> int:
        return int(self.keys.shape[1])

    @property
    def has_one_peak(self) -> bool:
        return isinstance(self.likelihood, SufficientLikelihood)

    def log_likelihood(self, sources: Array, points: Array) -> Array:
        """For points by coordinate, source and point."""
        return self.likelihood(self.members[sources], points)

    def on_line(self, sources: Array, points: Array) -> Array:
        return self.log_likelihood(sources, points[None])

    def scan_peaks(self, centre: Array, scale: Array) -> tuple[Array, Array, Array]:
        """Each line's highest point, its height and its curvature, by scanning at all scales and closing in."""
        everyone, z = np.arange(self.count), centre + scale * np.sinh(np.linspace(-24, 24, 97))
        for _ in range(14):
            logs = np.nan_to_num(self.on_line(everyone, z), nan=-1e300, neginf=-1e300)
            best = np.clip(logs.argmax(axis=1), 1, z.shape[1] - 2)
            (low, place, high), (left, top, right) = (each[everyone, best + np.c_[-1:2]] for each in (z, logs))
            close = abs(2 * top - left - right) < 0.01
            if close.all() and z.shape[1] == 9:
                break
            z = np.where(close[:, None] & (z.shape[1] == 9), z[:, :9], np.linspace(low, high, 9, axis=1))
        drop = np.where((top > left) & (top >= right), 2 * top - left - right, np.inf)
        height = logs.max(axis=1) + (right - left) ** 2 / (8 * drop) * close
        return place, height, np.nan_to_num(drop / (0.5 * (high - low)) ** 2, posinf=0.0)

    def take(self, index: Array) -> Sources:
        forms = take_rows(self.forms, (index[:, None] * self.dimension + np.arange(self.dimension)).ravel())
        return replace(
            self,
            forms=forms,
            keys=self.keys[index],
            members=self.members[index],
            first_row=self.first_row[index],
        )


def gather_sources(observed: list[Observations], book: FormBook) -> list[Sources]:
    """Rows that bear on the same forms are one source, whichever node they come from."""
    dimensions = [(each.keys != NO_FORM).sum(axis=1) for each in observed]
    groups = []
    for dimension in sorted({int(size) for each in dimensions for size in np.flatnonzero(np.bincount(each))} - {0}):
        rows = [np.flatnonzero(each == dimension) for each in dimensions]
        keys = np.concatenate([o.keys[at, :dimension] for o, at in zip(observed, rows, strict=True) if len(at)])
        first, source = distinct(keys[:, 0]) if dimension == 1 else distinct_tuples(*keys.T)
        sources = np.split(source, np.cumsum([len(at) for at in rows])[:-1])
        for members, holders in _by_holders(sources, len(first)):
            rank = np.full(len(first), -1)
            rank[members] = np.arange(len(members))
            pieces, first_row = [], np.empty(len(members), np.int64)
            for holder in reversed(holders):
                mine = rank[sources[holder]] >= 0
                at, owner = rows[holder][mine], rank[sources[holder][mine]]
                whole = len(at) == len(dimensions[holder])
                pieces.append(RowTerms(take(observed[holder].log_density, None if whole else at), owner))
                first_row[owner[::-1]] = at[::-1]
            sufficient = summarise(pieces, len(members)) if dimension == 1 else None
            own, likelihood = keys[first[members]], sufficient or RowLikelihood(pieces, len(members))
            groups.append(Sources(book.forms(own.ravel()), own, likelihood, np.arange(len(own)), holders[0], first_row))
    return groups


def _by_holders(sources: list[Array], count: int) -> list[tuple[Array, list[int]]]:
    """The sources, in groups whose rows come from the same set of nodes."""
    holding = [k for k, each in enumerate(sources) if len(each)]
    if len(holding) == 1:
        return [(np.arange(count), holding)]
    label = np.zeros(count, np.int64)
    holders: list[list[int]] = [[]]
    for k in holding:
        before, rank = np.unique(label[sources[k]], return_inverse=True)
        label[sources[k]] = len(holders) + rank
        holders += [[*holders[each], k] for each in before]
    order = np.argsort(label, kind="stable")
    labels, starts = np.unique(label[order], return_index=True)
    return [(members, holders[each]) for each, members in zip(labels, np.split(order, starts[1:]), strict=True)]
