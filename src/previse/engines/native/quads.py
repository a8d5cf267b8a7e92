"""Four numbers in one vector register, and short rows made of them.

The compiler vectorises only long loops. Rows here are padded with zeros to a multiple of four, or are one number.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from previse.engines.arrays import Array
from previse.engines.native.compiler import helper, subroutine, unsigned

_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), 4), ir.IntType(32)


class Quad(types.Type):
    def __init__(self) -> None:
        super().__init__("Quad")


@register_model(Quad)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    places = [context.cast(builder, values[k], signature.args[k], types.intp) for k in (1, 2)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, signature.args[0], array, places), _VECTOR.as_pointer()
    )


@intrinsic
def load(typing: Any, array: Any, i: Any, j: Any) -> Any:
    return Quad()(array, i, j), lambda context, builder, *rest: builder.load(_address(context, builder, *rest), align=8)


@intrinsic
def store(typing: Any, array: Any, i: Any, j: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.void(array, i, j, quad), generate


@intrinsic
def four(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, 4)(None))

    return Quad()(types.float64), generate


@intrinsic
def times_plus(typing: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(builder.fmul(*values[:2], flags=["contract"]), values[2], flags=["contract", "nsz"])

    return Quad()(a, b, c), generate


@intrinsic
def plus_or_more(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """The larger of a + b and c."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = builder.fadd(*values[:2])
        return builder.select(builder.fcmp_ordered(">", values[2], both), values[2], both)

    return Quad()(a, b, c), generate


@intrinsic
def total(typing: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, c, d = (builder.extract_element(values[0], _INDEX(k)) for k in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(quad), generate


def apart(*shape: int) -> Array:
    """Zeros that share no cache line with another thread's."""
    return np.zeros(math.prod(shape) + 32)[16:-16].reshape(shape)


def padded(array: Array) -> Array:
    """A copy whose rows have a width that these helpers take."""
    size = array.shape[-1]
    rows = np.zeros((*array.shape[:-1], size if size == 1 else size + -size % 4))
    rows[..., :size] = array
    return rows


@helper
def scaled(out: Array, i: int, weight: float, rows: Array, m: int, width: int) -> None:
    """out[i] = weight·rows[m]."""
    if width == 1:
        out[i, 0] = weight * rows[m, 0]
    for q in range(width // 4):
        store(out, i, 4 * q, times_plus(four(weight), load(rows, m, 4 * q), four(0.0)))


@helper
def add(out: Array, i: int, weight: float, rows: Array, m: int, width: int) -> None:
    """out[i] += weight·rows[m]."""
    if width == 1:
        out[i, 0] += weight * rows[m, 0]
    for q in range(width // 4):
        store(out, i, 4 * q, times_plus(four(weight), load(rows, m, 4 * q), load(out, i, 4 * q)))


@helper
def add_two(out: Array, i: int, one: float, other: float, rows: Array, m: int, k: int, width: int) -> None:
    """out[i] += one·rows[m] + other·rows[k]."""
    if width == 1:
        out[i, 0] += one * rows[m, 0] + other * rows[k, 0]
    for q in range(width // 4):
        first = times_plus(four(one), load(rows, m, 4 * q), load(out, i, 4 * q))
        store(out, i, 4 * q, times_plus(four(other), load(rows, k, 4 * q), first))


@helper
def clear(out: Array, i: int, width: int) -> None:
    if width == 1:
        out[i, 0] = 0.0
    for q in range(width // 4):
        store(out, i, 4 * q, four(0.0))


@helper
def dot(left: Array, i: int, right: Array, j: int, width: int) -> float:
    if width == 1:
        return left[i, 0] * right[j, 0]
    sums = four(0.0)
    for q in range(width // 4):
        sums = times_plus(load(left, i, 4 * q), load(right, j, 4 * q), sums)
    return total(sums)


def _combiner(join: Any, nothing: float) -> Any:
    @helper
    def combiner(out: Array, i: int, weights: Array, k: int, rows: Array, first: int, count: int, width: int) -> None:
        """Sixteen numbers at a time where it can."""
        if width == 1:
            out[i, 0] = weights[k, 0] * rows[first, 0]
        for block in range(width // 16):
            a = b = c = d = four(nothing)
            j = 16 * block
            for m in range(count):
                weight, row = four(weights[k, m]), first + m
                a, b = join(weight, load(rows, row, j), a), join(weight, load(rows, row, j + 4), b)
                c, d = join(weight, load(rows, row, j + 8), c), join(weight, load(rows, row, j + 12), d)
            store(out, i, j, a)
            store(out, i, j + 4, b)
            store(out, i, j + 8, c)
            store(out, i, j + 12, d)
        for q in range(width // 16 * 4, width // 4):
            a = four(nothing)
            for m in range(count):
                a = join(four(weights[k, m]), load(rows, first + m, 4 * q), a)
            store(out, i, 4 * q, a)

    return combiner


#: out[i] = Σ weights[k, m]·rows[first + m]; and, for rows of four or more, the largest sum in its place.
combine, best_of = _combiner(times_plus, 0.0), _combiner(plus_or_more, -np.inf)


@helper
def _weigh(weight: float, pair: Any, sums: Any) -> Any:
    return times_plus(four(weight), pair[0], sums[0]), times_plus(four(weight), pair[1], sums[1])


@helper
def _store_pair(out: Array, i: int, j: int, pair: Any) -> None:
    store(out, i, j, pair[0])
    store(out, i, j + 4, pair[1])


@subroutine
def multiply(out: Array, left: Array, right: Array, count: int, width: int, lower: bool) -> None:
    """A square product of five rows or more, in tiles of four by eight that fill the registers. The last tiles overlap.

    With `lower`, those above the diagonal are skipped.
    """
    for top in range(0, count, 4):
        i = unsigned(min(top, count - 4))
        for start in range(0, min(top + 4, width) if lower else width, 8):
            j = min(start, width - 8)
            a = b = c = d = (four(0.0), four(0.0))
            for m in range(count):
                pair = load(right, m, j), load(right, m, j + 4)
                a, b = _weigh(left[i, m], pair, a), _weigh(left[i + unsigned(1), m], pair, b)
                c, d = _weigh(left[i + unsigned(2), m], pair, c), _weigh(left[i + unsigned(3), m], pair, d)
            for k, sums in enumerate((a, b, c, d)):
                _store_pair(out, i + unsigned(k), j, sums)
