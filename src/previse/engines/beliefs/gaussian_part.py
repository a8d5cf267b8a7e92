"""A part that is Gaussian, except that a source's own node has its conditioned distribution."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from previse.engines.arrays import Array, Rows, distinct, entry_rows, scale_rows, take_rows, unit_rows
from previse.engines.beliefs.atoms import Atoms
from previse.engines.beliefs.part import Against, IntegratedPart, reported
from previse.engines.gaussian.block import Gaussian
from previse.engines.gaussian.roots import covariance_root
from previse.engines.kinematics.components import Components
from previse.engines.kinematics.iteration import State
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.tilting import line_cavity
from previse.engines.marginals import hermite
from previse.engines.quadrature.line import Cavity, integrate
from previse.engines.quadrature.quantiles import quantiles_at_scores
from previse.engines.terms.coordinates import identify

#: Draws of up to this many variables come from their own covariance, not from the whole factor.
_FEW = 256
_MOST_DENSE, _MOST_PAIRS = 4000, 20_000_000


class GaussianPart(IntegratedPart):
    def __init__(self, variables: Array, gaussian: Gaussian, state: State | None = None) -> None:
        self.variables, self.gaussian, self.state = variables, gaussian, state

    @property
    def log_normaliser(self) -> float:
        return (self.state or self.gaussian).log_normaliser

    def flat_loadings(self, forms: Rows) -> Rows | None:
        return self.gaussian.flat_loadings(forms) if self.gaussian.flat.shape[0] else None

    def takes_curves(self, forms: Rows) -> bool:
        return True

    @cached_property
    def _lines(self) -> list[tuple[Sources, Atoms, Cavity, Array, Array]]:
        """Each group of one-dimensional sources, with its own keys, cavities, windows and moments."""
        if self.state is None:
            return []
        lines = []
        for group, cavity, tilt in zip(
            self.state.projection.groups, self.state.cavities, self.state.tilts, strict=True
        ):
            if tilt.windows is not None:
                moments = np.array([tilt.moments.mean[:, 0], tilt.moments.covariance[:, 0, 0]])
                lines.append(
                    (
                        group,
                        Atoms(group.forms, identify(group.forms)[0]),
                        line_cavity(cavity),
                        tilt.windows,
                        moments,
                    )
                )
        return lines

    def _tested(self, forms: Rows) -> Iterator[tuple[Array, Array, Array, tuple]]:
        """The forms that are a multiple of a source's: which, of what source, by what factor, in what group."""
        keys, scales = identify(forms) if self._lines else (np.zeros(0), np.zeros(0))
        for line in self._lines:
            sources = line[1].find(keys)
            at = np.flatnonzero(sources >= 0)
            if len(at):
                yield at, sources[at], scales[at], line

    def linear_moments(self, forms: Rows) -> tuple[Array, Array]:
        mean, variance = forms @ self.gaussian.mean, self.gaussian.variances(forms)
        for at, sources, scale, (*_, moments) in self._tested(forms):
            mean[at], variance[at] = scale * moments[0, sources], scale**2 * moments[1, sources]
        return mean, variance

    def moments(self, atoms: Atoms) -> tuple[Array, Array]:
        mean, variance = self.linear_moments(atoms.forms)
        waiting, fixed = variance > 0, np.flatnonzero(variance <= 0)
        mean[fixed] = atoms.values(fixed, mean[fixed, None])[:, 0] if len(fixed) else 0.0
        for at, sources, _, (group, _, cavity, windows, _) in self._tested(atoms.forms):
            found = integrate(
                cavity.take(sources), group.take(sources).on_line, atoms.take(at).values, windows[sources]
            )
            (mean[at], variance[at]), waiting[at] = reported(found), False
        at = np.flatnonzero(waiting)
        found = integrate(Cavity.normal(mean[at], variance[at]), None, atoms.take(at).values, tolerance=1e-5)
        mean[at], variance[at] = reported(found)
        return mean, variance

    def spread(self, forms: Rows, mix: Rows, atoms: Atoms, against: Against) -> Array | None:
        """By Hermite expansions. Their first terms are linear, so only the rest need correlations."""
        if not atoms.count:
            return self.linear_moments(forms)[1] if against == "itself" else self._linear_spread(forms, against)
        mean, sd = atoms.forms @ self.gaussian.mean, np.sqrt(self.gaussian.variances(atoms.forms))
        series = hermite.expansion(
            lambda at, z: atoms.values(at, mean[at, None] + sd[at, None] * z), np.arange(len(sd))
        )
        series = series * np.sqrt(self.moments(atoms)[1])[:, None]
        scores = scale_rows(atoms.forms, 1 / np.where(sd > 0, sd, np.inf))
        linear = forms + mix @ scale_rows(scores, series[:, 0])
        series[:, 0] = 0.0
        if against == "first":
            return self._linear_spread(linear, against) + mix @ self._with_first(mix, scores, series, atoms)
        rest = self._higher_orders(mix, scores, series, against == "all")
        if rest is None:
            return None
        if against == "all":
            return self.gaussian.covariance(linear) + (mix @ (mix @ rest).T)
        return self.gaussian.variances(linear) + np.ravel((mix * (mix @ rest)).sum(axis=1))

    def _linear_spread(self, forms: Rows, against: Against) -> Array:
        return self.gaussian.covariance(forms) if against == "all" else self.gaussian.covariance(forms, forms[:1])[:, 0]

    def _with_first(self, mix: Rows, scores: Rows, series: Array, atoms: Atoms) -> Array:
        """The higher orders' covariances of each atom with the first sum. Among very many, only those of one form."""
        first = mix[:1]
        if first.nnz * atoms.count <= _MOST_PAIRS // 4:
            between = self.gaussian.covariance(scores, take_rows(scores, first.indices))
            return hermite.correlation(series[:, None], series[first.indices], between) @ first.data
        _, form = distinct(atoms.keys)
        summed = np.zeros((form.max() + 1, series.shape[1]))
        np.add.at(summed, form[first.indices], first.data[:, None] * series[first.indices])
        return (series * summed[form]).sum(axis=1)

    def _higher_orders(self, mix: Rows, scores: Rows, series: Array, full: bool) -> Array | Rows | None:
        """Those terms' covariances between all the atoms, or between the ones that share a sum and a part."""
        count = len(series)
        if full or count <= _MOST_DENSE // 8:
            return (
                hermite.correlation(series[:, None], series, self.gaussian.covariance(scores))
                if count <= 2 * _MOST_DENSE
                else None
            )
        parts = Components(self.gaussian.plan.potential, self.state.projection.groups if self.state else [])
        part = parts.owner(scores)
        if (parts.label[scores.indices] != part[entry_rows(scores)]).any():
            part[:] = 0
        _, cell = np.unique(entry_rows(mix) * (len(parts.label) + 1) + part[mix.indices], return_inverse=True)
        pairs = (np.bincount(cell).astype(float) ** 2).sum()
        if pairs > min(_MOST_PAIRS, 50 * count):
            return self._higher_orders(mix, scores, series, True) if count <= _MOST_DENSE else None
        together = Rows((np.ones(mix.nnz), (cell, mix.indices)), shape=(cell.max() + 1, count))
        i, j = sparse.triu(together.T @ together, 1).coords
        own = self.gaussian.variances(scores)
        between = 0.5 * (self.gaussian.variances(take_rows(scores, i) + take_rows(scores, j)) - own[i] - own[j])
        upper = Rows((hermite.correlation(series[i], series[j], between), (i, j)), shape=(count, count))
        return upper + upper.T + unit_rows(np.arange(count), count, (series**2).sum(axis=1))

    def quantiles(self, atoms: Atoms, scores: Array) -> Array:
        result = (atoms.forms @ self.gaussian.mean)[:, None] + np.sqrt(self.gaussian.variances(atoms.forms))[
            :, None
        ] * scores
        for at, sources, _, (group, _, cavity, windows, _) in self._tested(atoms.forms):
            result[at] = conditioned_quantiles(group.take(sources), cavity.take(sources), windows[sources], scores[at])
        return result

    def noise_size(self, wanted: Array) -> int:
        return len(wanted) if len(wanted) <= _FEW else self.gaussian.noise_size

    def draw(self, wanted: Array, noise: Array, batch: int | None) -> Array:
        forms = unit_rows(wanted, len(self.variables))
        if len(wanted) <= _FEW:
            root = covariance_root(self.gaussian.covariance(forms))
            departures = root @ noise[: root.shape[1]]
        else:
            departures = self.gaussian.colour(noise)[wanted]
        values = self.gaussian.mean[wanted, None] + departures
        # A tested variable keeps its place in the Gaussian copula, and takes its conditioned marginal.
        for at, *_ in self._tested(forms):
            tested = take_rows(forms, at)
            scores = departures[at] / np.sqrt(self.gaussian.variances(tested))[:, None]
            values[at] = self.quantiles(Atoms(tested, wanted[at]), scores)
        return values


def conditioned_quantiles(group: Sources, cavity: Cavity, windows: Array, scores: Array) -> Array:
    return quantiles_at_scores(lambda rows, z: cavity.log_density(rows, z) + group.on_line(rows, z), windows, scores)
