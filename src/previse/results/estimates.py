"""Means and variances of a node's elements, and the table of them that users read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array


@dataclass(frozen=True)
class Estimates:
    """By element, with NaN where there is no answer."""

    mean: Array
    variance: Array
    unidentified: Array
    #: If they came from draws, the standard errors of the means and of the sds.
    errors: Array | None = None

    @staticmethod
    def blank(size: int) -> Estimates:
        return Estimates(np.full(size, np.nan), np.full(size, np.nan), np.zeros(size, bool))

    def among(self, observed: Array) -> Estimates:
        """These, as the estimates of the elements that `observed` leaves missing."""
        unseen = np.isnan(observed)
        errors = None if self.errors is None else np.zeros((2, len(unseen)))
        whole = Estimates(observed.copy(), np.zeros(len(unseen)), np.zeros(len(unseen), bool), errors)
        for target, source in zip(vars(whole).values(), vars(self).values(), strict=True):
            if source is not None:
                target[..., unseen] = source
        return whole

    def frozen(self) -> Estimates:
        for array in vars(self).values():
            if array is not None:
                array.flags.writeable = False
        return self


@dataclass(frozen=True)
class Section:
    """One node's rows of a summary: the labels along each axis for each row, and columns of numbers."""

    node: str
    labels: list[list[Any]]
    columns: dict[str, Array]
    elements: Array
    #: How many rows there are in all, of which these may be only the first.
    total: int

    @property
    def joined_labels(self) -> list[Any]:
        """One label a row: none, the label itself, or a tuple for crossed plates."""
        if len(self.labels) == 1:
            return self.labels[0]
        return list(zip(*self.labels, strict=True)) if self.labels else [None] * len(self.columns["mean"])


@dataclass(frozen=True)
class Summary:
    #: For each observed node, how many of its elements were observed, and how many it has.
    observed: dict[str, tuple[int, int]]
    revised: list[str]
    unused: list[str]
    sections: list[Section]

    @property
    def column_names(self) -> list[str]:
        names = dict.fromkeys(name for section in self.sections for name in section.columns)
        return sorted(names, key=lambda name: not name.startswith("prior")) or ["prior_mean", "prior_sd", "mean", "sd"]


def principal_axes(scatter: Array) -> tuple[Array, Array]:
    """What stands for the means and variances of directions, given the means of v·v′ end to end.

    Opposite vectors would average to zero. So the mean is along the principal axis, pointing where it is largest.
    """
    matrices = scatter.reshape(-1, 3, 3)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    axes = vectors[:, :, 2] * np.where(np.isnan(matrices[:, :1, 0]), np.nan, np.sqrt(values[:, 2:]))
    axes *= np.sign(np.take_along_axis(axes, abs(vectors[:, :, 2]).argmax(axis=1)[:, None], 1))
    return axes.ravel(), np.einsum("nk,nik->ni", abs(values[:, :2]), vectors[:, :, :2] ** 2).ravel() + 0 * axes.ravel()
