"""Square roots of covariance matrices that may be singular. Rank is judged on correlations, so in any units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from previse.engines.arrays import Array

#: A variance that is this share of its original, or less, is a zero that rounding has disturbed.
_ROUNDING = 64 * np.finfo(float).eps


@dataclass(frozen=True)
class Root:
    """Var = root·root′. The rows `free` of the root form a triangle; the other quantities follow from those."""

    root: Array
    free: Array
    #: Whether what the root leaves over is zero, as it is for any true variance.
    coherent: bool

    def whiten(self, values: Array) -> Array:
        """The coordinates, along the root's columns, of values by quantity."""
        if not len(self.free):
            return values[:0]
        if len(self.free) == len(self.root) and (np.diff(self.free) > 0).all():
            return solve_triangular(self.root, values, lower=True, check_finite=False)
        return solve_triangular(self.root[self.free], values[self.free], lower=True, check_finite=False)

    @property
    def whitener(self) -> Array:
        """The matrix W of `whiten`. W′W is a generalised inverse of the variance."""
        matrix = np.zeros(self.root.shape[::-1])
        if len(self.free):
            matrix[:, self.free] = lapack.dtrtri(self.root[self.free], lower=True)[0]
        return matrix


def factor(covariance: Array, variances: Array | None = None) -> Root:
    """`variances` are those from which the covariance was got by subtraction, if it was."""
    size, scale = len(covariance), np.diag(covariance) if variances is None else variances
    if not size:
        return Root(np.zeros((0, 0)), np.zeros(0, int), True)
    sd = np.sqrt(np.where(scale > 0, scale, 1.0))
    lower, failed = lapack.dpotrf(covariance.T, lower=True)
    if not failed and (np.diag(lower) > 1e-4 * sd).all():
        return Root(lower, np.arange(size), True)
    correlation, tolerance = covariance / sd / sd[:, None], _ROUNDING * max(size, 16)
    lower, pivots, rank, _ = lapack.dpstrf(correlation.T, tol=tolerance, lower=True)
    rank *= np.diag(correlation).max() > tolerance
    root, rest = np.zeros((size, rank)), pivots[rank:] - 1
    root[pivots - 1] = np.tril(lower)[:, :rank]
    left_over = correlation[np.ix_(rest, rest)] - root[rest] @ root[rest].T
    coherent = abs(left_over).max(initial=0.0) <= 1e3 * tolerance and not covariance[scale <= 0].any()
    return Root(root * sd[:, None], pivots[:rank] - 1, bool(coherent))


def covariance_root(covariance: Array) -> Array:
    return factor(covariance).root
