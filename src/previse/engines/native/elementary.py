"""Elementary functions as polynomials, because loops that call the C library do not vectorise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from previse.engines.native.compiler import ordered_helper

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
#: Adding this rounds to a whole number, which is left in the low bits.
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13))
_ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(11))


def _reinterpret(source: Any, target: Any) -> Any:
    def typed(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typed)


bits_of = _reinterpret(types.float64, types.int64)
_from_bits = _reinterpret(types.int64, types.float64)


@ordered_helper
def exp(x: float) -> float:
    """eˣ = 2ᵏ·eʳ with |r| ≤ ½ log 2, to about one rounding error. It is 0 below −708."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    c, r2 = _EXP_SERIES, r * r
    even = c[0] + r2 * (c[2] + r2 * (c[4] + r2 * (c[6] + r2 * (c[8] + r2 * (c[10] + r2 * c[12])))))
    odd = c[1] + r2 * (c[3] + r2 * (c[5] + r2 * (c[7] + r2 * (c[9] + r2 * c[11]))))
    value = (even + r * odd) * _from_bits((bits_of(shifted) + 1023) << 52)
    value = 0.0 if x < -708.0 else value
    return np.inf if x > 709.0 else value


@ordered_helper
def softplus(x: float) -> float:
    """log(1 + eˣ), through log(y) = 2 atanh((y − 1)/(y + 1)) with y scaled to lie near 1."""
    small = exp(-abs(x))
    halved = small > 0.41421356
    s = (small - 1.0 if halved else small) / (small + (3.0 if halved else 2.0))
    c, s2 = _ATANH_SERIES, s * s
    tail = c[5] + s2 * (c[6] + s2 * (c[7] + s2 * (c[8] + s2 * (c[9] + s2 * c[10]))))
    series = c[0] + s2 * (c[1] + s2 * (c[2] + s2 * (c[3] + s2 * (c[4] + s2 * tail))))
    return (x if x > 0.0 else 0.0) + (s * series + (0.6931471805599453 if halved else 0.0))
