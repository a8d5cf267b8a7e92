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
_SINE_SERIES = tuple((-1) ** power / math.factorial(2 * power + 1) for power in range(8))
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
def _cubic(c: tuple[float, ...], first: int, x: float) -> float:
    """Four terms of a series. Series are summed in such pieces so that few operations wait on each other."""
    return (c[first] + x * c[first + 1]) + (x * x) * (c[first + 2] + x * c[first + 3])


@ordered_helper
def exp(x: float) -> float:
    """eˣ = 2ᵏ·eʳ with |r| ≤ ½ log 2, to about one rounding error. It is 0 below −708."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    c, r4 = _EXP_SERIES, (r * r) * (r * r)
    value = (c[0] + r * (_cubic(c, 1, r) + r4 * (_cubic(c, 5, r) + r4 * _cubic(c, 9, r)))) * _from_bits(
        (bits_of(shifted) + 1023) << 52
    )
    value = 0.0 if x < -708.0 else value
    return np.inf if x > 709.0 else value


@ordered_helper
def _twice_atanh(s: float) -> float:
    c, s2 = _ATANH_SERIES, s * s
    s8 = (s2 * s2) * (s2 * s2)
    return s * c[0] + (s * s2) * (_cubic(c, 1, s2) + s8 * (_cubic(c, 5, s2) + s8 * (c[9] + s2 * c[10])))


@ordered_helper
def softplus(x: float) -> float:
    """log(1 + eˣ), through log(y) = 2 atanh((y − 1)/(y + 1)) with y scaled to lie near 1."""
    small = exp(-abs(x))
    halved = small > 0.41421356
    s = (small - 1.0 if halved else small) / (small + (3.0 if halved else 2.0))
    return (x if x > 0.0 else 0.0) + (_twice_atanh(s) + (0.6931471805599453 if halved else 0.0))


@ordered_helper
def log(x: float) -> float:
    """x = 2ᵏ·m with m near 1."""
    tiny = x < 2.0**-1000
    bits = bits_of(x * 2.0**100 if tiny else x) + (0x3FF0000000000000 - 0x3FE6A09E667F3BCD)
    m = _from_bits((bits & 0xFFFFFFFFFFFFF) + 0x3FE6A09E667F3BCD)
    k = _from_bits(((bits >> 52) & 0x7FF) | 0x4330000000000000) - (2.0**52 + (1123.0 if tiny else 1023.0))
    value = k * _LN2_HIGH + (_twice_atanh((m - 1.0) / (m + 1.0)) + k * _LN2_LOW)
    value = value if x < np.inf else x
    value = value if x > 0.0 else np.nan
    return -np.inf if x == 0.0 else value


@ordered_helper
def log1p(x: float) -> float:
    """The ratio makes up for the rounding of 1 + x."""
    rounded = 1.0 + x
    return x if (rounded == 1.0) | (x == np.inf) else log(rounded) * (x / (rounded - 1.0))


@ordered_helper
def on_circle(turn: float) -> tuple[float, float]:
    """The cosine and sine of up to half a turn either way, by doubling a quarter of the angle twice."""
    angle = turn * (math.pi / 2)
    c, a2 = _SINE_SERIES, angle * angle
    sine = angle * (_cubic(c, 0, a2) + (a2 * a2) * (a2 * a2) * _cubic(c, 4, a2))
    cosine, sine = 1.0 - 2.0 * sine * sine, 2.0 * sine * math.sqrt(1.0 - sine * sine)
    return 1.0 - 2.0 * sine * sine, 2.0 * sine * cosine
