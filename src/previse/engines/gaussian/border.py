"""The few directions that a Cholesky factor cannot take: constrained, flat, or lost to rounding.

They are worked on through the rows themselves and not through the precision, whose forming squares the
condition number. So a variance of 10¹⁶ beside one of 1 is exact, and is not mistaken for flat.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from previse.engines.arrays import LOG_2PI, Array
from previse.errors import ImpossibleEvidenceError

#: A sum this small beside its terms is a zero that rounding has disturbed.
_CANCELLED = 1e-10
_ROUNDING = 8 * np.finfo(float).eps


@dataclass(frozen=True)
class Projected:
    """Linear forms along some directions, with the size of the terms that were summed to get each."""

    values: Array
    magnitudes: Array

    def along(self, basis: Array) -> Projected:
        values, magnitudes = self.values @ basis, self.magnitudes @ abs(basis)
        return Projected(np.where(abs(values) > _ROUNDING * magnitudes, values, 0.0), magnitudes)


@dataclass(frozen=True)
class Border:
    """The solution is `step + root·noise`, plus anything along the columns of `flat`."""

    step: Array
    root: Array
    flat: Array
    log_volume: float


def solve_border(
    rows: Projected, weights: Array, pull: Array, constraints: Projected, gap: Projected, may_be_flat: bool
) -> Border | None:
    """The density exp(pull′r − ½ Σ weight·r²), r = rows·x, given constraints·x = gap. None if improper."""
    scale = np.sqrt(abs(weights) @ rows.magnitudes**2)
    basis = np.diag(1 / np.where(scale > 0, scale, 1.0))
    log_volume = float(np.log(np.diag(basis)).sum())
    step, flat = np.zeros(len(basis)), basis[:, :0]
    if len(gap.values):
        particular, free, log_jacobian = _constrain(constraints.along(basis), gap)
        step, basis, log_volume = basis @ particular, basis @ free, log_volume + log_jacobian
    if may_be_flat and basis.size:
        informative = rows.along(basis)
        null = _null_space(Projected(informative.values[weights != 0], informative.magnitudes[weights != 0]))
        if null.size:
            flat, basis = basis @ null, basis @ linalg.null_space(null.T)
    whitened = _whiten(rows, weights, basis)
    if whitened is None:
        return None
    root, log_stretch = whitened
    loadings = rows.along(root).values
    for _ in range(2):
        step = step + root @ (loadings.T @ (pull - weights * (rows.values @ step)))
    return Border(step, root, flat, log_volume + log_stretch + 0.5 * root.shape[1] * LOG_2PI)


def _constrain(constraints: Projected, gap: Projected) -> tuple[Array, Array, float]:
    """One solution, an orthonormal basis for the others, and the log Jacobian of the delta function."""
    norms = np.linalg.norm(constraints.magnitudes, axis=1)
    norms[norms == 0] = 1.0
    matrix, target = constraints.values / norms[:, None], gap.values / norms
    q, r, order = linalg.qr(matrix.T, pivoting=True)
    rank = int((abs(np.diag(r)) > _CANCELLED).sum())
    solution = q[:, :rank] @ linalg.solve_triangular(r[:rank, :rank], target[order[:rank]], trans="T")
    slack = gap.magnitudes / norms + np.linalg.norm(solution)
    if (abs(matrix @ solution - target) > _CANCELLED * slack).any():
        raise ImpossibleEvidenceError(
            "the exact observations contradict each other or a constraint of the model. "
            "Correct them, or give them some noise."
        )
    return solution, q[:, rank:], -float(np.log(abs(np.diag(r)[:rank]) * norms[order[:rank]]).sum())


def _null_space(rows: Projected) -> Array:
    """The directions that no row sees, whatever its weight or units."""
    by_row = rows.magnitudes.max(axis=1, initial=0.0)
    by_row[by_row == 0] = 1.0
    by_column = np.maximum(np.linalg.norm(rows.magnitudes / by_row[:, None], axis=0), 1.0)
    balanced = rows.values / by_row[:, None] / by_column
    size = len(by_column)
    _, singular, directions = np.linalg.svd(np.vstack([np.linalg.qr(balanced, "r"), np.zeros((size, size))]), False)
    return directions[singular < _CANCELLED].T / by_column[:, None]


def _whiten(rows: Projected, weights: Array, basis: Array) -> tuple[Array, float] | None:
    """A basis of the same space in which the precision is the identity, and the log of its stretch.

    Each round recovers about twelve digits of the condition number.
    """
    log_stretch = 0.0
    for _ in range(8):
        loadings = rows.along(basis).values
        scale = np.sqrt(abs(weights) @ loadings**2)
        if not (scale > 0).all():
            return None
        loadings /= scale
        eigenvalues, vectors = np.linalg.eigh((loadings.T * weights) @ loadings)
        least = eigenvalues.min(initial=1.0)
        if least < -_CANCELLED:
            return None
        stretch = 1 / np.sqrt(np.maximum(eigenvalues, 1e-12))
        basis = (basis / scale) @ (vectors * stretch)
        log_stretch += float(np.log(stretch / scale).sum())
        if least > 1e-4:
            return basis, log_stretch
    return None
