"""The log likelihood of each of many sources, as a function of its coordinates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array, first_of_each, spans, starts_of
from previse.engines.kinematics.affine import Affine, recognise
from previse.engines.marginals.marginal import Marginal
from previse.engines.native.compiler import kernel
from previse.engines.native.elementary import exp, softplus
from previse.engines.terms.coordinates import at_points
from previse.engines.terms.term import Quantity
from previse.engines.threads import chunks


@dataclass(frozen=True)
class RowTerms:
    """Some rows of one observed node: their log densities, and the source to which each belongs."""

    log_density: Quantity
    source: Array


class RowLikelihood:
    """Any log density, summed over each source's rows."""

    def __init__(self, pieces: list[RowTerms], count: int) -> None:
        self._pieces = [
            (
                piece.log_density,
                np.argsort(piece.source, kind="stable"),
                starts_of(np.bincount(piece.source, minlength=count)),
            )
            for piece in pieces
        ]

    def __call__(self, sources: Array, points: Array) -> Array:
        total = np.zeros(points.shape[1:])
        for log_density, by_source, starts in self._pieces:
            places, bounds = spans(starts[sources], starts[sources + 1])
            if len(places) == len(sources):
                total += at_points(log_density, by_source[places], points)
                continue
            owner = np.repeat(np.arange(len(sources)), np.diff(bounds))
            for at in chunks(len(places), 2**16 // points.shape[2]):
                values = at_points(log_density, by_source[places[at]], points[:, owner[at]])
                runs = np.flatnonzero(np.diff(owner[at], prepend=-1))
                total[owner[at][runs]] += np.add.reduceat(values, runs)
        return total


@dataclass(frozen=True)
class SufficientLikelihood:
    """constant + count·g − exposure·kind(stretch·g + shift), where kind is exp or softplus.

    Counts and lifetimes take this form, however many rows a source has. g is the coordinate itself or,
    with a marginal, its link at the score `offset + scale·coordinate`.
    """

    kind: str
    constant: Array
    count: Array
    exposure: Array
    stretch: Array
    shift: Array
    marginal: Marginal | None
    element: Array
    offset: Array
    scale: Array

    def __call__(self, sources: Array, points: Array) -> Array:
        g = np.ascontiguousarray(points[0])
        if self.marginal is not None:
            offset, scale = self.offset[sources, None], self.scale[sources, None]
            scores = offset + scale * g if offset.any() or (scale != 1).any() else g
            g = self.marginal.link_value(self.element[sources], scores)
        out = np.empty(g.shape)
        statistics = (self.constant, self.count, self.exposure, self.stretch, self.shift)
        _sufficient(self.kind == "exp", statistics, sources, g, out)
        return out

    def peaks(self) -> Array:
        """The highest value of each log likelihood."""
        events, exposure = np.maximum(self.count / self.stretch, 0.0), self.exposure
        rest = (
            -events if self.kind == "exp" else special.xlogy(np.maximum(exposure - events, 0.0), 1 - events / exposure)
        )
        return self.constant - events * self.shift + np.nan_to_num(special.xlogy(events, events / exposure) + rest)

    def near_peak(self) -> tuple[Array, Array, Array]:
        """The curvature, place and slope of a point near each peak, as a first increment."""
        events = self.count / self.stretch
        with np.errstate(all="ignore"):
            if self.kind == "exp":
                expected = curvature = events + 0.25
                place = np.log(expected / self.exposure)
            else:
                chance = (events + 0.25) / (self.exposure + 0.5)
                expected, place = self.exposure * chance, np.log(chance / (1 - chance))
                curvature = expected * (1 - chance)
            start = (
                curvature * self.stretch**2,
                (place - self.shift) / self.stretch,
                (events - expected) * self.stretch,
            )
        usable = np.isfinite(start).all(axis=0) & (curvature > 0) & (self.marginal is None)
        weight, centre, slope = np.where(usable, start, 0.0)
        return weight, centre, slope


@kernel
def _sufficient(exponential: bool, statistics: tuple[Array, ...], sources: Array, points: Array, out: Array) -> None:
    for row in range(len(sources)):
        source, g, logs = sources[row], points[row], out[row]
        constant, count, exposure = statistics[0][source], statistics[1][source], statistics[2][source]
        stretch, shift = statistics[3][source], statistics[4][source]
        if exposure == 0.0:
            stretch = shift = 0.0
        if exponential:
            for point in range(len(g)):
                logs[point] = constant + count * g[point] - exposure * exp(stretch * g[point] + shift)
        else:
            for point in range(len(g)):
                logs[point] = constant + count * g[point] - exposure * softplus(stretch * g[point] + shift)


def summarise(pieces: list[RowTerms], count: int) -> SufficientLikelihood | None:
    """The likelihood through its sufficient statistics, if all the rows of each source share them."""
    found = [recognise(piece.log_density) for piece in pieces]
    forms: list[Affine] = [each for each in found if each is not None and each.kind]
    if len(forms) < len(found) or len({(each.kind, id(each.link[0])) for each in forms}) > 1:
        return None
    source = np.concatenate([piece.source for piece in pieces]) if len(pieces) > 1 else pieces[0].source
    kind, marginal, first = forms[0].kind, forms[0].link[0], first_of_each(source, count)
    one_row_each = len(source) == count

    def by_row(field: Any) -> Array:
        columns = [np.broadcast_to(field(each), len(piece.source)) for each, piece in zip(forms, pieces, strict=True)]
        return np.concatenate(columns) if len(columns) > 1 else columns[0]

    def total(values: Array) -> Array:
        return values[first].astype(float, copy=False) if one_row_each else np.bincount(source, values, count)

    weight, shift = by_row(lambda each: each.weight), by_row(lambda each: each.shift)
    shared = [by_row(lambda each: each.stretch), *(by_row(lambda each, k=k: each.link[k]) for k in (1, 2, 3))]
    if kind == "softplus":
        shared.append(shift)
    if not one_row_each and any((values != values[first][source]).any() for values in shared):
        return None
    with np.errstate(all="ignore"):
        largest = shift[first].astype(float)
        if kind == "exp":
            np.maximum.at(largest, source, shift)
            largest[largest == -np.inf] = 0.0
            weight = weight * np.exp(shift - largest[source])
    stretch, element, offset, scale = (values[first] for values in shared[:4])
    constant, linear = total(by_row(lambda each: each.constant)), total(by_row(lambda each: each.slope))
    return SufficientLikelihood(
        kind,
        constant,
        linear,
        -total(weight),
        stretch.astype(float),
        largest,
        marginal,
        element,
        offset,
        scale,
    )
