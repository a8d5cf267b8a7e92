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
from previse.engines.native.compiler import helper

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


@helper
def combine(out: Array, i: int, weights: Array, k: int, rows: Array, first: int, count: int, width: int) -> None:
    """out[i] = Σ weights[k, m]·rows[first + m], sixteen numbers at a time where it can."""
    if width == 1:
        out[i, 0] = weights[k, 0] * rows[first, 0]
    for block in range(width // 16):
        a = b = c = d = four(0.0)
        j = 16 * block
        for m in range(count):
            weight, row = four(weights[k, m]), first + m
            a, b = times_plus(weight, load(rows, row, j), a), times_plus(weight, load(rows, row, j + 4), b)
            c, d = times_plus(weight, load(rows, row, j + 8), c), times_plus(weight, load(rows, row, j + 12), d)
        store(out, i, j, a)
        store(out, i, j + 4, b)
        store(out, i, j + 8, c)
        store(out, i, j + 12, d)
    for q in range(width // 16 * 4, width // 4):
        a = four(0.0)
        for m in range(count):
            a = times_plus(four(weights[k, m]), load(rows, first + m, 4 * q), a)
        store(out, i, 4 * q, a)


@helper
def best_of(out: Array, i: int, values: Array, k: int, rows: Array, first: int, count: int, width: int) -> None:
    """As `combine`, with the largest sum in place of the sum of products."""
    for block in range(width // 16):
        a = b = c = d = four(-np.inf)
        j = 16 * block
        for m in range(count):
            value, row = four(values[k, m]), first + m
            a, b = plus_or_more(value, load(rows, row, j), a), plus_or_more(value, load(rows, row, j + 4), b)
            c, d = plus_or_more(value, load(rows, row, j + 8), c), plus_or_more(value, load(rows, row, j + 12), d)
        store(out, i, j, a)
        store(out, i, j + 4, b)
        store(out, i, j + 8, c)
        store(out, i, j + 12, d)
    for q in range(width // 16 * 4, width // 4):
        a = four(-np.inf)
        for m in range(count):
            a = plus_or_more(four(values[k, m]), load(rows, first + m, 4 * q), a)
        store(out, i, 4 * q, a)
