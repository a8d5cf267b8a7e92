"""What sources add to a block's information, and the rows through which the block takes it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import LOG_2PI, Array, Rows, scale_rows, stack_rows, starts_of, take_rows
from previse.engines.gaussian.block import Gaussian, Parameters, Potential
from previse.engines.kinematics.sources import Sources


@dataclass(frozen=True)
class Moments:
    """A mean vector and a covariance matrix for each source."""

    mean: Array
    covariance: Array

    @property
    def sd(self) -> Array:
        return np.sqrt(np.einsum("sii->si", self.covariance))

    @property
    def log_volume(self) -> Array:
        """The log integral of a Gaussian with this covariance and a peak of one."""
        size = self.mean.shape[1]
        logs = np.log(self.covariance[:, 0, 0]) if size == 1 else np.linalg.slogdet(self.covariance)[1]
        return 0.5 * (logs + size * LOG_2PI)

    def take(self, index: Array) -> Moments:
        return Moments(self.mean[index], self.covariance[index])


@dataclass(frozen=True)
class Increment:
    """For each source, exp(slope′x − ½ x′·precision·x) with x = f − centre. It may be indefinite."""

    precision: Array
    centre: Array
    slope: Array

    @staticmethod
    def zero(count: int, dimension: int) -> Increment:
        return Increment(np.zeros((count, dimension, dimension)), *np.zeros((2, count, dimension)))

    def take(self, index: Array) -> Increment:
        return Increment(self.precision[index], self.centre[index], self.slope[index])

    def slope_at(self, point: Array) -> Array:
        return self.slope - np.einsum("sij,sj->si", self.precision, point - self.centre)

    def log_value(self, point: Array) -> Array:
        return 0.5 * np.einsum("si,si->s", point - self.centre, self.slope + self.slope_at(point))

    def removed_from(self, marginal: Moments) -> Increment:
        """The cavity: the marginal without this increment, equal to one at the marginal's mean."""
        whole = invert(marginal.covariance)
        rest = whole - self.precision
        # What is left only by rounding is flat.
        rest[abs(rest) < 1e-11 * abs(whole)] = 0.0
        return Increment(rest, marginal.mean, -self.slope_at(marginal.mean))

    def added_to(self, belief: Moments) -> Increment:
        return Increment(invert(belief.covariance) + self.precision, belief.mean, self.slope_at(belief.mean))

    def moved(self, before: Moments, after: Moments, step: float = 1.0) -> Increment:
        """This, plus `step` times the increment that takes `before` to `after`: V₁⁻¹ − V₀⁻¹."""
        precision = invert(after.covariance)
        return Increment(
            self.precision + step * (precision - invert(before.covariance)),
            before.mean,
            self.slope_at(before.mean) + step * np.einsum("sij,sj->si", precision, after.mean - before.mean),
        )


def invert(matrices: Array) -> Array:
    return 1 / matrices if matrices.shape[1] == 1 else np.linalg.inv(matrices)


def least_eigenvalue(matrices: Array) -> Array:
    """Of the matrices scaled to a diagonal of ±1, so whatever the units."""
    if matrices.shape[1] == 1:
        return np.sign(matrices[:, 0, 0])
    scale = np.sqrt(abs(np.einsum("sii->si", matrices)))
    scale[scale == 0] = 1.0
    return np.linalg.eigvalsh(matrices / scale[:, None] / scale[:, :, None])[:, 0]


class Projection:
    """The block's rows for some groups of sources.

    The block takes only one weight a row. So a joint source has a row for each coordinate and one for the
    sum of each pair, whose weights make up any precision and whose variances give every covariance.
    """

    def __init__(self, groups: list[Sources], potential: Potential) -> None:
        self.groups = groups
        self._scales = [_rough_sds(group, potential) for group in groups]
        blocks = []
        for group, scale in zip(groups, self._scales, strict=True):
            first = np.arange(group.count) * group.dimension
            blocks.append(group.forms)
            for i, j in _pairs(group):
                ends = (scale_rows(take_rows(group.forms, first + k), 1 / scale[:, k]) for k in (i, j))
                blocks.append(next(ends) + next(ends))
        self.rows: Rows = stack_rows(blocks, potential.size)

    def parameters(self, increments: list[Increment]) -> Parameters:
        parts = []
        for group, scale, increment in zip(self.groups, self._scales, increments, strict=True):
            own = np.einsum("sii->si", increment.precision).copy()
            paired = []
            for i, j in _pairs(group):
                weight = increment.precision[:, i, j] * scale[:, i] * scale[:, j]
                own[:, [i, j]] -= weight[:, None] / scale[:, [i, j]] ** 2
                centre = (increment.centre / scale)[:, [i, j]].sum(axis=1)
                paired.append(Parameters(weight, centre, np.zeros(group.count)))
            parts += [Parameters(own.ravel(), increment.centre.ravel(), increment.slope.ravel()), *paired]
        return Parameters.join(parts)

    def marginals(self, gaussian: Gaussian) -> list[Moments]:
        means, variances = self.rows @ gaussian.mean, gaussian.variances(self.rows)
        result = []
        for group, scale, at in zip(self.groups, self._scales, self.coordinates(), strict=True):
            own = variances[at].reshape(group.count, -1)
            covariance, start = own[:, :, None] * np.eye(group.dimension), at.stop
            for i, j in _pairs(group):
                cross = variances[start : start + group.count] - (own / scale**2)[:, [i, j]].sum(axis=1)
                covariance[:, i, j] = covariance[:, j, i] = 0.5 * cross * scale[:, i] * scale[:, j]
                start += group.count
            result.append(Moments(means[at].reshape(own.shape), covariance))
        return result

    def coordinates(self) -> list[slice]:
        """The rows that are each group's own forms."""
        starts = starts_of([g.count * (g.dimension + len(_pairs(g))) for g in self.groups])
        return [slice(start, start + g.count * g.dimension) for start, g in zip(starts, self.groups, strict=False)]


def _pairs(group: Sources) -> list[tuple[int, int]]:
    return [(i, j) for i in range(group.dimension) for j in range(i)]


def _rough_sds(group: Sources, potential: Potential) -> Array:
    """Units for the coordinates of joint sources, so that neither of a pair swamps the other."""
    if group.dimension == 1:
        return np.ones((1, 1))
    precision = potential.rows.power(2).T @ abs(potential.parameters.weights)
    return np.sqrt(group.forms.power(2) @ (1 / np.where(precision > 0, precision, 1.0))).reshape(group.count, -1)
