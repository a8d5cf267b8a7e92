"""Complete a partial correlation matrix with the greatest entropy (covariance selection).

The answer's inverse K is zero at the unlisted pairs, and maximises log det K − tr(K·stated). That is
concave, and unbounded exactly when no positive definite completion exists.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from previse.engines.arrays import Array


def complete(stated: Array, listed: Array) -> tuple[Array | None, Array]:
    """The completion; or None, with a small set of elements whose listed correlations have none."""
    completed, precision = _newton(stated, listed)
    members = np.arange(len(stated))
    if completed is None:
        # The precision has run off along the conflict.
        members = np.argsort(-np.diag(precision))[:30]
        for element in members[::-1]:
            fewer = members[members != element]
            if _newton(stated[np.ix_(fewer, fewer)], listed[np.ix_(fewer, fewer)])[0] is None:
                members = fewer
    return completed, np.sort(members)


def _newton(stated: Array, listed: Array) -> tuple[Array | None, Array]:
    i, j = np.nonzero(np.triu(listed))
    precision = np.eye(len(stated))
    for _ in range(200):
        try:
            covariance = linalg.cho_solve(linalg.cho_factor(precision), np.eye(len(stated)))
            gap = covariance[i, j] - stated[i, j]
            if abs(gap).max(initial=0.0) < 1e-11:
                return np.where(listed, stated, 0.5 * (covariance + covariance.T)), precision
            hessian = covariance[i][:, i] * covariance[j][:, j] + covariance[i][:, j] * covariance[j][:, i]
            step = linalg.cho_solve(linalg.cho_factor(hessian), gap)
        except linalg.LinAlgError:
            break
        change = np.zeros_like(precision)
        change[i, j] = step
        change += change.T
        # Along the step the objective is Σ log(1 + t·λ) − t·tr(change·stated), so its best length is cheap to find.
        growths, lengths = linalg.eigvalsh(change, precision), 0.8 ** np.arange(60)
        lengths = lengths[lengths * growths.min() > -1]
        gains = np.log1p(np.outer(lengths, growths)).sum(axis=1) - lengths * (change * stated).sum()
        precision = precision + (1.0 if abs(growths).max() < 0.1 else lengths[np.argmax(gains)]) * change
        if precision.max() > 1e9:
            break
    return None, precision
