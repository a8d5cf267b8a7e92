"""The Cholesky factor of a sparse precision, by local computation on its junction tree."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from previse.engines.arrays import Array, Rows, entry_rows, row_lengths, take_rows
from previse.engines.gaussian import cliques, triangular
from previse.engines.gaussian.schedule import schedule
from previse.engines.graphs.junction_tree import junction_tree
from previse.engines.threads import chunks, in_parallel, serial_blas


class SparsePattern:
    """The symbolic work for some rows, which serves any weights."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.tree = junction_tree(rows)
        self.schedule = schedule(self.tree)
        self.order = np.empty(rows.shape[1], np.intp)
        self.order[self.tree.position] = np.arange(rows.shape[1])

    def describe(self) -> str:
        return f"a junction tree of {len(self.tree.parent):,} cliques, the largest of {self.schedule.widest:,}"

    def factorise(self, weights: Array, pinned: Array, tolerance: float) -> SparseCholesky:
        return SparseCholesky(self, weights, pinned, tolerance)


class SparseCholesky:
    """LL′ = Σ weight·row′row, leaving out the pinned variables and those whose pivots prove weak."""

    def __init__(self, pattern: SparsePattern, weights: Array, pinned: Array, tolerance: float) -> None:
        self._pattern = pattern
        rows, tree, plan = pattern.rows, pattern.tree, pattern.schedule
        sums = np.zeros((rows.shape[1], 2))
        cliques.sum_diagonal(rows.indptr, rows.indices, rows.data, weights, sums)
        self.scale = sums[:, 1]
        diagonal, floor = np.take(sums, pattern.order, axis=0).T.copy()
        floor *= tolerance
        floor[tree.position[pinned]] = np.inf
        potentials = cliques.Potentials(weights[tree.rows], diagonal, floor)
        self._factor, pivots = np.empty(tree.panel_start[-1]), np.empty(rows.shape[1])
        messages = cliques.Messages(plan.message_start, np.empty(plan.message_space))

        def collect(task: Array) -> None:
            cliques.collect(tree, task, potentials, messages, np.empty(plan.widest**2), self._factor, pivots)

        with serial_blas():
            for wave in plan.waves:
                in_parallel(collect, wave)
        kept = pivots > floor
        self.left_out = np.sort(pattern.order[~kept])
        self.negative_pivots = int((pivots < -floor).sum())
        self._pivots = pivots[kept] if len(self.left_out) else pivots
        self._selected: tuple[Array, Array] | None = None

    @cached_property
    def log_determinant(self) -> float:
        return float(np.log(self._pivots).sum())

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹·vectors."""
        return self._solve(np.take(vectors, self._pattern.order, axis=0), transposed=False)

    def colour(self, noise: Array) -> Array:
        """L′⁻¹·noise."""
        return np.take(self._solve(np.array(noise, order="C"), transposed=True), self._pattern.tree.position, axis=0)

    def _solve(self, x: Array, transposed: bool) -> Array:
        tree = self._pattern.tree
        if x.size == len(x):
            local = np.empty(self._pattern.schedule.widest)
            triangular.solve_one(tree, self._factor, x.reshape(-1), local, transposed)
            return x

        def solve(columns: slice) -> None:
            block = np.ascontiguousarray(x[:, columns])
            triangular.solve_many(tree, self._factor, block, transposed)
            x[:, columns] = block

        in_parallel(solve, chunks(x.shape[1], 64))
        return x

    def variances(self, forms: Rows) -> Array:
        tree, count = self._pattern.tree, forms.shape[0]
        if row_lengths(forms).max(initial=0) <= 1:
            each = np.take(self._invert(whole_cliques=False)[0], forms.indices) * forms.data**2
            return each if len(each) == count else np.bincount(entry_rows(forms), each, count)
        result = np.full(count, np.nan)
        if count > 4:
            covariance, root = self._invert(whole_cliques=True)[1], np.empty_like(tree.parent)
            indices = (forms.indptr.astype(np.int32, copy=False), forms.indices.astype(np.int32, copy=False))
            cliques.read_variances(tree, covariance, root, *indices, forms.data, result)
        far = np.flatnonzero(np.isnan(result))
        for part in chunks(len(far), max(1, min(128, 2**24 // forms.shape[1]))):
            result[far[part]] = (self.whiten(take_rows(forms, far[part]).toarray().T) ** 2).sum(axis=0)
        return result

    def _invert(self, whole_cliques: bool) -> tuple[Array, Array]:
        """The variances and, if asked for, each clique's covariances."""
        if self._selected is None or (whole_cliques and not len(self._selected[1])):
            tree, plan = self._pattern.tree, self._pattern.schedule
            variances, covariance = np.empty(len(tree.position)), np.empty(len(self._factor) * whole_cliques)
            messages = cliques.Messages(plan.message_start, np.empty(plan.message_space))

            def distribute(task: Array) -> None:
                front, spare = np.empty(plan.widest**2), np.empty(plan.widest * 2 * cliques.BLOCK)
                cliques.distribute(tree, task, self._factor, messages, front, spare, covariance, variances)

            with serial_blas():
                for wave in reversed(plan.waves):
                    in_parallel(distribute, wave)
            self._selected = np.take(variances, tree.position), covariance
        return self._selected
