"""Integrate exactly over a common factor w: find every mode, then add points until the results agree.

ℓ(w) = Σ log Zᵢ(w) sums the units' log masses. A unit's conditioned mean and variance give its derivatives.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.kinematics.star import Star
from previse.engines.marginals.interpolation import quintics
from previse.errors import ConvergenceError

#: Modes are sought with at most this many sources; with more, Gauss-Hermite rules are tried first.
_SCANNED = 1024
#: How far below its peak the log density is followed: far enough for the variance of a skewed quantity.
_DEPTH = 45.0
_MOST_POINTS = 8192


@dataclass(frozen=True)
class Rule:
    """Ascending values of w with their posterior weights, and ℓ with two derivatives at each."""

    points: Array
    weights: Array
    log_mass: float
    profile: Array
    #: The spacing of a lattice, which skips deep valleys. A Gauss-Hermite rule has none.
    spacing: float | None
    #: Windows for each group's units that suit every point, where the points are that close.
    windows: list[Array] | None = None

    @cached_property
    def _cells(self) -> Array:
        return quintics(self.points, *self.profile)

    def interpolate(self, w: Array) -> Array:
        """ℓ between and beyond the points."""
        cell = np.clip(np.searchsorted(self.points, w) - 1, 0, len(self.points) - 2)
        gap, end = w - self.points[cell], np.where(w < self.points[0], 0, -1)
        inner = np.polynomial.polynomial.polyval(gap, np.moveaxis(self._cells[cell], -1, 0), tensor=False)
        if self.spacing is not None:
            inner = np.where(np.diff(self.points)[cell] > 1.5 * self.spacing, -np.inf, inner)
        beyond, (value, slope, curvature) = w - self.points[end], self.profile[:, end]
        outer = value + beyond * (slope + 0.5 * np.minimum(curvature, 0.0) * beyond)
        return np.where((w < self.points[0]) | (w > self.points[-1]), outer, inner)


class _Profile:
    """Evaluates ℓ, and keeps the windows of the last single value for one that is close to it."""

    def __init__(self, star: Star, multiple: float = 1.0) -> None:
        self.star, self._multiple = star, multiple
        units = np.arange(len(star.slope)) != star.hub
        #: The move in w that shifts some unit by its own sd.
        self.reach = 1 / float(np.max(abs(star.slope[units]) / np.sqrt(star.spread[units]), initial=1e-300))
        self._last: tuple[float, list[Array]] | None = None

    def windows_near(self, w: float) -> list[Array] | None:
        return self._last[1] if self._last and abs(w - self._last[0]) < 0.3 * self.reach else None

    def __call__(self, w: Array) -> Array:
        star, profile = self.star, np.zeros((3, len(w)))
        for at in star.batches(len(w), star.source_count) if star.source_count <= 8 * _SCANNED else _singly(w):
            known, windows = self.windows_near(w[at][0]) if len(w[at]) == 1 else None, []
            for k, (group, units) in enumerate(star.tested):
                found = star.condition(group, np.arange(group.count), units, w[at], windows=known[k] if known else None)
                gain, spread = star.slope[units] / star.spread[units], star.spread[units]
                moved = found.mean.reshape(-1, len(units)) - star.intercept[units] - star.slope[units] * w[at, None]
                profile[0, at] += found.log_mass.reshape(moved.shape).sum(axis=1)
                profile[1, at] += (gain * moved).sum(axis=1)
                profile[2, at] += (gain**2 * (found.variance.reshape(moved.shape) - spread)).sum(axis=1)
                windows.append(found.windows)
            self._last = (w[at][0], windows) if len(w[at]) == 1 else None
        return self._multiple * profile

    def posterior(self, w: Array, scale: Array | float) -> Array:
        """The log posterior of w with two derivatives. `scale` is about its sd."""
        step = 1e-3 * scale if self.star.on_hub else np.sqrt(self.star.variance)
        below, here, above = (self.star.hub_log_density(w + k * step) for k in (-1, 0, 1))
        with np.errstate(invalid="ignore"):
            return self(w) + np.array([here, (above - below) / (2 * step), (above - 2 * here + below) / step**2])


def _singly(w: Array) -> list[slice]:
    return [slice(k, k + 1) for k in range(len(w))]


def integrate_factor(star: Star) -> Rule:
    profile = _Profile(star)
    modes, sds = _scan(_Profile(*star.thinned(_SCANNED)))
    if star.source_count > _SCANNED:
        modes, sds, heights = _climb(profile, modes, sds, np.full(len(modes), -np.inf), np.full(len(modes), np.inf))
        if len(modes) == 1 and sds[0] < 0.1 * profile.reach and not star.on_hub:
            rule = _gauss_hermite(profile, modes[0], sds[0], heights[0])
            if rule is not None:
                return rule
    return _lattice(profile, modes, sds)


def _scan(profile: _Profile) -> tuple[Array, Array]:
    """Every mode that matters and its sd: from the prior's range, then at all scales around the best."""
    star = profile.star
    sd = np.sqrt(star.variance)
    plain = all(g.has_one_peak for g in [*star.on_hub, *(g for g, _ in star.tested)])
    w = star.mean + sd * np.linspace(-8, 8, 9 if plain else 129)
    modes, sds, heights = _climb_from(profile, w)
    if not plain:
        best = np.argmax(heights)
        reach = np.arcsinh((8 * sd + abs(modes[best] - star.mean)) / sds[best])
        around = modes[best] + sds[best] * np.sinh(np.linspace(-reach, reach, 128))
        modes, sds, heights = (
            np.concatenate(x) for x in zip((modes, sds, heights), _climb_from(profile, around), strict=True)
        )
    kept = heights > heights.max() - _DEPTH
    return modes[kept], sds[kept]


def _climb_from(profile: _Profile, w: Array) -> tuple[Array, Array, Array]:
    logs = np.concatenate([[-np.inf], profile(w)[0] + profile.star.hub_log_density(w), [-np.inf]])
    peaks = np.flatnonzero((logs[1:-1] >= logs[:-2]) & (logs[1:-1] > logs[2:]))
    if not len(peaks):
        raise ConvergenceError("no value of the common factor gives the data any chance.")
    fences = np.concatenate([[-np.inf], w, [np.inf]])
    return _climb(profile, w[peaks], np.gradient(w)[peaks], fences[peaks], fences[peaks + 2])


def _climb(profile: _Profile, w: Array, sd: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Newton's method within brackets. The last step is taken on trust, as it is under half an sd."""
    stride = np.maximum(sd, np.sqrt(profile.star.variance))
    for _ in range(100):
        value, slope, curvature = profile.posterior(w, sd)
        peaked = curvature < 0
        with np.errstate(all="ignore"):
            sd = np.where(peaked, (-curvature) ** -0.5, sd)
            step = np.where(peaked, -slope / curvature, np.inf)
        arrived = abs(step) < 0.5 * sd
        if (arrived | (high - low < 1e-3 * sd)).all():
            break
        low, high = np.where(slope > 0, w, low), np.where(slope > 0, high, w)
        stride = 2 * stride
        aside = np.where(
            np.isfinite(high - low),
            np.nan_to_num(low) / 2 + np.nan_to_num(high) / 2,
            w + np.sign(slope) * stride,
        )
        w = np.where(arrived, w, np.where((w + step > low) & (w + step < high), w + step, aside))
    step = np.where(arrived, step, 0.0)
    return w + step, sd, value + 0.5 * np.nan_to_num(slope) * step


def _rule(star: Star, w: Array, log_widths: Array | float, profile: Array, spacing: float | None) -> Rule:
    logs = profile[0] + star.hub_log_density(w) + log_widths
    weights = np.exp(logs - logs.max())
    return Rule(w, weights / weights.sum(), float(logs.max() + np.log(weights.sum())), profile, spacing)


def _gauss_hermite(profile: _Profile, mode: float, sd: float, height: float) -> Rule | None:
    """With many sources w is nearly Gaussian, and a few points agree with half as many."""
    previous = np.array([height + np.log(sd) + 0.5 * LOG_2PI, 0.0, 1.0])
    for count in (2, 4, 8):
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
        w = mode + sd * nodes
        rule = _rule(profile.star, w, np.log(sd * weights) + 0.5 * nodes**2, profile(w), None)
        mean = rule.weights @ nodes
        results = np.array([rule.log_mass, mean, np.sqrt(rule.weights @ (nodes - mean) ** 2)])
        if abs(results - previous).max() < 2e-3:
            return Rule(w, rule.weights, rule.log_mass, rule.profile, None, profile.windows_near(mode))
        previous = results
    return None


def _lattice(profile: _Profile, modes: Array, sds: Array) -> Rule:
    """The trapezoid rule, spreading from each mode until the density has gone, and halved until it agrees."""
    star, origin = profile.star, modes[0]
    spacing = min(0.75 * sds.min(), max(profile.reach, sds.min() / 32))
    stride = 4 if star.source_count > _SCANNED else 12
    known, values = np.zeros(0, np.int64), np.zeros((3, 0))
    wanted = np.round((modes - origin) / spacing).astype(np.int64)[:, None] + np.arange(-stride, stride + 1)
    while len(known) <= _MOST_POINTS:
        new = np.setdiff1d(wanted, known)
        if len(new):
            known, values = np.concatenate([known, new]), np.hstack([values, profile(origin + spacing * new)])
        order = np.argsort(known)
        known, values = known[order], values[:, order]
        rule = _rule(star, origin + spacing * known, np.log(spacing), values, spacing)
        alive = known[rule.weights > np.exp(-_DEPTH)]
        wanted = np.concatenate(
            [(alive[~np.isin(alive + side, known), None] + side * np.arange(1, stride + 1)).ravel() for side in (-1, 1)]
        )
        if len(wanted):
            continue
        gaps = rule.points - rule.weights @ rule.points
        signed = rule.weights * (1 - 2 * (known % 2))
        if abs(signed.sum()) + abs(signed @ gaps) / np.sqrt(rule.weights @ gaps**2 + 1e-300) < 1e-4:
            return rule
        known, spacing = 2 * known, spacing / 2
        wanted = 2 * alive[:, None] + np.array([-1, 1])
    raise ConvergenceError("the density of the common factor is too rough for quadrature.")
