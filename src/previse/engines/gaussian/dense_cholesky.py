"""The Cholesky factor of a precision that is small or full: a junction tree of one clique."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from previse.engines.arrays import Array, Rows, row_lengths, take_rows
from previse.engines.threads import chunks


def times(forms: Rows, matrix: Array) -> Array:
    """forms·matrix, through BLAS where the forms are nearly full."""
    return (forms.toarray() if forms.nnz * 8 > forms.shape[0] * forms.shape[1] else forms) @ matrix


class DensePattern:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        lengths = row_lengths(rows)
        self._single, self._joining = np.flatnonzero(lengths == 1), np.flatnonzero(lengths > 1)
        self._columns = rows.indices[rows.indptr[self._single]]
        self._squares = rows.data[rows.indptr[self._single]] ** 2
        self._matrix = take_rows(rows, self._joining).toarray()
        self._last: tuple[Array, Array, Array] | None = None

    def describe(self) -> str:
        return f"one clique of {self.rows.shape[1]:,}"

    def factorise(self, weights: Array, pinned: Array, tolerance: float) -> DenseCholesky:
        size, joining = self.rows.shape[1], weights[self._joining]
        last = self._last
        # Between sweeps, often only the diagonal changes.
        if last is None or not np.array_equal(last[0], joining):
            product = (self._matrix.T * joining) @ self._matrix
            last = self._last = (
                joining,
                product,
                np.einsum("r,rc,rc->c", abs(joining), self._matrix, self._matrix),
            )
        shares = weights[self._single] * self._squares
        precision = last[1].astype(float)
        precision.flat[:: size + 1] += np.bincount(self._columns, shares, size)
        scale = last[2] + np.bincount(self._columns, abs(shares), size)
        return DenseCholesky(precision, scale, pinned, tolerance)


class DenseCholesky:
    """LL′ = precision, leaving out the pinned variables; or all of them, if a pivot proves weak."""

    negative_pivots = 0
    _lower: Array

    def __init__(self, precision: Array, scale: Array, pinned: Array, tolerance: float) -> None:
        self.scale = scale
        kept = scale > 0
        kept[pinned] = False
        if not kept.all():
            precision = precision[np.ix_(kept, kept)]
        self._lower, failed = lapack.dpotrf(precision.T, lower=True, overwrite_a=True) if kept.any() else (precision, 0)
        if failed or not (np.diag(self._lower) ** 2 > tolerance * scale[kept]).all():
            kept[:], self._lower = False, np.zeros((0, 0))
        self._kept, self.left_out = kept, np.flatnonzero(~kept)
        self.log_determinant = 2 * float(np.log(np.diag(self._lower)).sum())

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹·vectors."""
        return self._solve(vectors, "N")

    def colour(self, noise: Array) -> Array:
        """L′⁻¹·noise."""
        return self._solve(noise, "T")

    def _solve(self, x: Array, transposed: str) -> Array:
        result = np.zeros(x.shape)
        if len(self._lower) and x.size:
            result[self._kept] = solve_triangular(self._lower, x[self._kept], transposed, True, check_finite=False)
        return result

    @cached_property
    def _root(self) -> Array:
        root = np.zeros((len(self._kept), len(self._lower)))
        if len(self._lower):
            root[self._kept] = lapack.dtrtri(self._lower, lower=True)[0].T
        return root

    def variances(self, forms: Rows) -> Array:
        result = np.empty(forms.shape[0])
        parts = chunks(len(result), 2**22 // max(forms.shape[1], 1))
        for part in parts:
            loadings = times(forms[part] if len(parts) > 1 else forms, self._root)
            result[part] = np.einsum("fk,fk->f", loadings, loadings)
        return result
