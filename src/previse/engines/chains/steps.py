"""The arithmetic that the Kalman filter and smoother share."""

from __future__ import annotations

from previse.engines.arrays import Array
from previse.engines.chains.layout import (
    LARGE,
    SPARE,
    Matrices,
    System,
)
from previse.engines.native.compiler import helper
from previse.engines.native.lapack import PLAIN, gemm
from previse.engines.native.quads import add, clear, combine, multiply, scaled


@helper
def less(a: float, b: float, rounding: float) -> float:
    """a − b, or zero if that is only rounding."""
    return 0.0 if abs(a - b) <= rounding * abs(a) else a - b


@helper
def kind_at(system: System, t: int) -> int:
    return system.which[t] if len(system.which) else 0


@helper
def row_at(system: System, place: int) -> int:
    return system.order[place] if len(system.order) else place


@helper
def reading(system: System, row: int, vectors: Array, k: int) -> float:
    total = 0.0
    for e in range(system.starts[row], system.starts[row + 1]):
        total += system.coefficients[e] * vectors[k, system.slot[system.variables[e]]]
    return total


@helper
def move(transposed: Matrices, kind: int, vectors: Array, k: int, work: Array, n: int, w: int) -> None:
    if w <= 4:
        combine(vectors, k, vectors, k, transposed.rows, kind * n, n, w)
    else:
        combine(work, SPARE, vectors, k, transposed.rows, kind * n, n, w)
        scaled(vectors, k, 1.0, work, SPARE, w)


@helper
def square_product(left: Array, first: int, right: Array, out: Array, n: int, w: int, lower: bool) -> None:
    """out = left[first:]·right; or at least its lower triangle."""
    if n > LARGE:
        gemm((PLAIN, PLAIN, n, n, n, 1.0, right, w, left[first:], w, 0.0, out, w))
    elif n > 4:
        multiply(out, left[first:], right, n, w, lower)
    else:
        for i in range(n):
            combine(out, i, left, first + i, right, 0, n, w)


@helper
def _sparse_product(left: Matrices, first: int, right: Array, out: Array, n: int, w: int) -> None:
    for i in range(n):
        clear(out, i, w)
        for e in range(left.starts[i], left.starts[i + 1]):
            add(out, i, left.rows[first + i, left.columns[e]], right, left.columns[e], w)


@helper
def sandwich(matrices: Matrices, transposed: Matrices, kind: int, cov: Array, spare: Array, n: int, w: int) -> None:
    """cov ← A·cov·A′, exactly symmetric."""
    if n > 4 and len(matrices.starts):
        _sparse_product(matrices, kind * n, cov, spare, n, w)
        for i in range(n):
            for j in range(i):
                spare[i, j], spare[j, i] = spare[j, i], spare[i, j]
        _sparse_product(matrices, kind * n, spare, cov, n, w)
    else:
        square_product(matrices.rows, kind * n, cov, spare, n, w, False)
        square_product(spare, 0, transposed.rows[kind * n :], cov, n, w, True)
    for i in range(n):
        for j in range(i):
            cov[j, i] = cov[i, j]


@helper
def has_settled(matrix: Array, earlier: Array, first: int, n: int) -> bool:
    for i in range(n):
        for j in range(i, -1, -1):
            if (matrix[i, j] - earlier[first + i, j]) ** 2 > 1e-28 * matrix[i, i] * matrix[j, j]:
                return False
    return True
