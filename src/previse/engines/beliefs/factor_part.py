"""A part that is a mixture over its common factor w, given which the units are independent."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from previse.engines.arrays import (
    Array,
    Rows,
    entry_rows,
    no_rows,
    row_lengths,
    take_rows,
    unit_rows,
)
from previse.engines.beliefs.atoms import Atoms, join_atoms
from previse.engines.beliefs.gaussian_part import conditioned_quantiles
from previse.engines.beliefs.part import Against, IntegratedPart, reported
from previse.engines.kinematics.common_factor import Rule
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.star import BATCH, Star
from previse.engines.quadrature import trapezoid
from previse.engines.quadrature.line import Cavity, integrate, window_around
from previse.engines.quadrature.quantiles import quantiles_at_scores
from previse.engines.threads import chunks


class FactorPart(IntegratedPart):
    def __init__(self, variables: Array, star: Star, rule: Rule) -> None:
        self.variables, self.star, self.rule = variables, star, rule
        self._group, self._source = np.full(len(variables), -1), np.zeros(len(variables), np.int64)
        for k, (group, units) in enumerate(star.tested):
            self._group[units], self._source[units] = k, np.arange(group.count)

    @property
    def log_normaliser(self) -> float:
        return self.star.log_normaliser + self.rule.log_mass

    def takes_curves(self, forms: Rows) -> bool:
        return bool(row_lengths(self.star.split(forms)[0]).max(initial=0) <= 1)

    def _ends(self, atoms: Atoms) -> tuple[Array, Array, Array]:
        """Each atom's unit (or −1), and its form's coefficients of that unit's f and of w."""
        on_units, on_hub = self.star.split(atoms.forms)
        unit, coefficient, rows = np.full(atoms.count, -1), np.zeros(atoms.count), entry_rows(on_units)
        unit[rows], coefficient[rows] = on_units.indices, on_units.data
        return unit, coefficient, on_hub

    def _by_group(self, unit: Array) -> Iterator[tuple[Sources | None, Array, Array, Array | None]]:
        """For the untested units and for each group: their places in `unit`, their sources, and any windows."""
        group_of = np.where(unit >= 0, self._group[unit], -2)
        for k in np.flatnonzero(np.bincount(group_of + 2)[1:]) - 1:
            at = np.flatnonzero(group_of == k)
            sources = self._source[unit[at]]
            windows = self.rule.windows[k][sources] if k >= 0 and self.rule.windows else None
            yield self.star.tested[k][0] if k >= 0 else None, at, sources, windows

    def _given(self, atoms: Atoms, only: Array | None = None) -> Iterator[tuple[slice, Array, Array]]:
        """For each run of the rule's points: the atoms' means and variances given w, by point and atom."""
        unit, coefficient, on_hub = self._ends(atoms)
        groups, central = list(self._by_group(unit)), np.flatnonzero(unit < 0)
        plain = not on_hub[unit >= 0].any() and (coefficient[unit >= 0] == 1).all()
        runs = (
            self.star.batches(len(self.rule.points), atoms.count) if only is None else [slice(k, k + 1) for k in only]
        )
        for run in runs:
            w = self.rule.points[run]
            mean, variance = np.zeros((2, len(w), atoms.count))
            if len(central):
                mean[:, central] = atoms.values(central, on_hub[central, None] * w).T
            for group, at, sources, windows in groups:

                def report(rows: Array, w: Array, f: Array, at: Array = at) -> Array:
                    return atoms.values(
                        at[rows], f if plain else coefficient[at[rows], None] * f + on_hub[at[rows], None] * w
                    )

                windows = None if windows is None else np.tile(windows, (len(w), 1))
                found = reported(self.star.condition(group, sources, unit[at], w, report, windows))
                mean[:, at], variance[:, at] = (each.reshape(len(w), -1) for each in found)
            # Points with no weight may lie where a moment overflows.
            alive = self.rule.weights[run, None] > 1e-30
            yield run, np.where(alive, mean, 0.0), np.where(alive, variance, 0.0)

    def moments(self, atoms: Atoms) -> tuple[Array, Array]:
        if atoms.count > BATCH:
            slabs = [self.moments(atoms.take(np.arange(at.start, at.stop))) for at in chunks(atoms.count, BATCH)]
            mean, variance = np.hstack(slabs)
            return mean, variance
        mixture = _Mixture("itself")
        for run, mean, variance in self._given(atoms):
            mixture.add(self.rule.weights[run], mean, self.rule.weights[run] @ variance)
        mean, variance = mixture.mean, mixture.spread
        unit, _, on_hub = self._ends(atoms)
        central = np.flatnonzero(unit < 0)
        if len(central):
            # A function of w alone may jump between the rule's points, so it gets a rule of its own.
            flat, windows = Cavity(*np.zeros((4, len(central)))), np.tile(self._hub_window, (len(central), 1))
            found = integrate(
                flat,
                self._hub_log_density,
                lambda rows, w: atoms.values(central[rows], on_hub[central[rows], None] * w),
                windows,
            )
            mean[central], variance[central] = reported(found)
        return mean, variance

    def _hub_log_density(self, rows: Array, w: Array) -> Array:
        return self.rule.interpolate(w) + self.star.hub_log_density(w) - self.rule.log_mass

    @cached_property
    def _hub_window(self) -> Array:
        points, weights = self.rule.points, self.rule.weights
        if self.rule.spacing is not None:
            alive = points[weights > 1e-14]
            return np.array([[alive[0] - self.rule.spacing, alive[-1] + self.rule.spacing, trapezoid.MOST]])
        mean = weights @ points
        return window_around(np.array([mean]), np.sqrt([weights @ (points - mean) ** 2]), trapezoid.MOST)

    def linear_moments(self, forms: Rows) -> tuple[Array, Array]:
        nothing = Atoms(no_rows(0, forms.shape[1]), np.zeros(0, np.int64))
        mixture = self._combine(forms, no_rows(forms.shape[0], 0), nothing, "itself")
        return mixture.mean, mixture.spread

    def spread(self, forms: Rows, mix: Rows, atoms: Atoms, against: Against) -> Array | None:
        return self._combine(forms, mix, atoms, against).spread

    def _combine(self, forms: Rows, mix: Rows, atoms: Atoms, against: Against) -> _Mixture:
        """The covariance of the conditional means, plus the mean conditional covariance."""
        used = np.flatnonzero(np.bincount(forms.indices, minlength=forms.shape[1]))
        atoms = join_atoms([atoms, Atoms(unit_rows(used, forms.shape[1]), used)], forms.shape[1])
        mix = sparse.hstack([mix, forms[:, used]], "csr")
        mixture, within = _Mixture(against), np.zeros(atoms.count)
        for run, mean, variance in self._given(atoms):
            mixture.add(self.rule.weights[run], (mix @ mean.T).T, 0.0)
            within += self.rule.weights[run] @ variance
        weighted = mix @ self._within_units(atoms, within, mix, against)
        if against == "itself":
            mixture.spread += np.ravel((weighted * mix).sum(axis=1))
        else:
            mixture.spread += (weighted @ mix.T).toarray() if against == "all" else weighted @ mix[:1].toarray()[0]
        return mixture

    def _within_units(self, atoms: Atoms, variance: Array, mix: Rows, against: Against) -> Rows:
        """The mean covariance given w, which joins only atoms of one unit. It comes from the variance of their sum."""
        unit, coefficient, on_hub = self._ends(atoms)
        diagonal = unit_rows(np.arange(atoms.count), atoms.count, variance)
        i, j = _pairs_needed(np.where(variance > 0, unit, -1), mix, against)
        if not len(i):
            return diagonal
        sd, ratio = np.sqrt(variance), coefficient[j] / coefficient[i]
        # Atom j's form is a multiple of atom i's, plus a multiple of w that is known at each point.
        shift = on_hub[j] - ratio * on_hub[i]

        def summed(w: float) -> Any:
            def total(rows: Array, f: Array) -> Array:
                other = atoms.values(j[rows], ratio[rows, None] * f + shift[rows, None] * w)
                return atoms.values(i[rows], f) / sd[i[rows], None] + other / sd[j[rows], None]

            only = np.flatnonzero(self.rule.points == w) if shift.any() else None
            return sum(
                self.rule.weights[run] @ each
                for run, _, each in self._given(Atoms(take_rows(atoms.forms, i), i, total), only)
            )

        covariance = sum(summed(w) for w in self.rule.points[: None if shift.any() else 1])
        upper = Rows((0.5 * (covariance - 2) * sd[i] * sd[j], (i, j)), shape=diagonal.shape)
        return diagonal + upper + upper.T

    def quantiles(self, atoms: Atoms, scores: Array) -> Array:
        unit, coefficient, on_hub = self._ends(atoms)
        result, central = np.empty(scores.shape), np.flatnonzero(unit < 0)
        signed = np.sign(np.where(unit < 0, on_hub, coefficient))[:, None] * scores
        result[central] = on_hub[central, None] * self._hub_quantiles(signed[central])
        for group, at, sources, _ in self._by_group(unit):
            for part in chunks(len(at), 2**17 // len(self.rule.points)):
                some = at[part]
                shift = on_hub[some] / coefficient[some]
                found = self._unit_quantiles(group, sources[part], unit[some], shift, signed[some])
                result[some] = coefficient[some, None] * found
        return result

    def _hub_quantiles(self, scores: Array) -> Array:
        return (
            quantiles_at_scores(self._hub_log_density, self._hub_window, scores.reshape(1, -1)).reshape(scores.shape)
            if scores.size
            else scores
        )

    def _unit_quantiles(
        self, group: Sources | None, sources: Array, units: Array, shift: Array, scores: Array
    ) -> Array:
        """Of f + shift·w, whose density is the mixture over w of the unit's conditioned densities."""
        star, alive = self.star, self.rule.weights > 1e-12
        w, count = self.rule.points[alive], len(units)
        found, cavity = star.condition(group, sources, units, w), star.cavity(units, w)
        log_weights = np.log(self.rule.weights[alive, None]) + (cavity.log_scale - found.log_mass).reshape(-1, count)
        ends = found.windows.reshape(len(w), count, 3)
        low = (ends[..., 0] + shift * w[:, None]).min(axis=0)
        high = (ends[..., 1] + shift * w[:, None]).max(axis=0)
        finest = ((ends[..., 1] - ends[..., 0]) / ends[..., 2]).min(axis=0)
        points = np.where(
            ends[..., 2].max(axis=0) < trapezoid.MOST, 2 ** np.ceil(np.log2((high - low) / finest / 2)), 256
        )

        def log_density(rows: Array, x: Array) -> Array:
            total, likelihood = np.full(x.shape, -np.inf), np.zeros(())
            for q, value in enumerate(w):
                f = x - shift[rows, None] * value
                if group is not None and (not q or shift.any()):
                    likelihood = group.on_line(sources[rows], f)
                total = np.logaddexp(
                    total, log_weights[q, rows, None] + cavity.log_density(q * count + rows, f) + likelihood
                )
            return total

        return quantiles_at_scores(log_density, np.column_stack([low, high, np.maximum(points, 32)]), scores)

    def noise_size(self, wanted: Array) -> int:
        return 1 + len(wanted)

    def draw(self, wanted: Array, noise: Array, batch: int | None) -> Array:
        """Each unit is drawn given the rule's nearest point, and follows w from there along its regression."""
        star, points = self.star, self.rule.points
        w = self._hub_quantiles(noise[0])
        nearest = np.searchsorted(0.5 * (points[1:] + points[:-1]), w)
        f = star.intercept[wanted, None] + star.slope[wanted, None] * w + np.sqrt(star.spread[wanted, None]) * noise[1:]
        for group, at, sources, _ in self._by_group(np.where(wanted == star.hub, -1, wanted)):
            for q in np.unique(nearest) if group is not None else ():
                assert group is not None
                draws, units, here = np.flatnonzero(nearest == q), wanted[at], points[q : q + 1]
                found = star.condition(group, sources, units, here)
                scores = noise[1:][np.ix_(at, draws)]
                values = conditioned_quantiles(group.take(sources), star.cavity(units, here), found.windows, scores)
                regression = star.slope[units] * found.variance / star.spread[units]
                f[np.ix_(at, draws)] = values + regression[:, None] * (w[draws] - here)
        values = (f - star.shared[wanted, None] * w) / star.own[wanted, None]
        values[wanted == star.hub] = w
        return values


def _pairs_needed(unit: Array, mix: Rows, against: Against) -> tuple[Array, Array]:
    """The pairs of atoms that share a unit, where that is not −1, and whose covariance is wanted."""
    live = np.flatnonzero(unit >= 0)
    if np.bincount(unit[live]).max(initial=0) <= 1:
        return live[:0], live[:0]
    cell = unit[live]
    if against == "itself":
        row, live = entry_rows(mix)[unit[mix.indices] >= 0], mix.indices[unit[mix.indices] >= 0]
        cell = np.unique(row * (unit.max() + 1) + unit[live], return_inverse=True)[1]
    together = Rows((np.ones(len(live)), (cell, live)), shape=(cell.max() + 1, len(unit)))
    pairs = (together if against != "first" else together * (mix[:1].toarray() != 0)).T @ together
    pairs = sparse.triu(pairs + pairs.T, 1).tocsr()
    pairs.eliminate_zeros()
    return entry_rows(pairs), pairs.indices


class _Mixture:
    """The mean and spread of a mixture, from its components a few at a time, without cancellation."""

    def __init__(self, against: Against) -> None:
        self._against, self._weight = against, 0.0
        self.mean: Array = np.zeros(())
        self.spread: Array = np.zeros(())

    def add(self, weights: Array, means: Array, within: Array | float) -> None:
        weight = float(weights.sum())
        if weight:
            mean = weights @ means / weight
            gaps = np.vstack([means - mean, mean - self.mean])
            shares = np.append(weights, weight * self._weight / (weight + self._weight))
            partner = gaps[:, :1] if self._against == "first" else gaps
            between = (gaps.T * shares) @ gaps if self._against == "all" else shares @ (gaps * partner)
            self.spread = self.spread + within + between
            self._weight += weight
            self.mean = self.mean + gaps[-1] * (weight / self._weight)
