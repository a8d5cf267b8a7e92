"""The kernel that runs a tape. Each instruction is a loop over a block of lanes, which vectorises.

So no model waits for a compiler. An instruction is (code, target, a, b, c) with two constants, p and q.
"""

from __future__ import annotations

import math

import numpy as np

from previse.engines.arrays import Array
from previse.engines.native.compiler import helper, kernel, subroutine
from previse.engines.native.elementary import exp, log, log1p, softplus

LANES = 64
(
    VARIABLE, INPUT, CONSTANT, AFFINE, PLUS, TIMES, TIMES_OR_ZERO, PLUS_TIMES, INVERSE, EXP, LOG, LOG1P, EXPM1, SQRT,
    SOFTPLUS, EXPIT, LOGADDEXP, POWER, SIN, COS, TANH, ATAN2, ERFC, LGAMMA, LOG_I0E, FLOOR, LESS, WHERE,
) = range(28)  # fmt: skip

_I0_SERIES = tuple(1 / math.factorial(k) ** 2 for k in range(40))
_I0_FAR = tuple(math.prod(range(1, 2 * k, 2)) ** 2 / (math.factorial(k) * 8**k) for k in range(16))


@helper
def _bessel(x: float) -> tuple[float, float]:
    """log(e⁻ˣ·I₀(x)) and its slope: by the power series up to 20, and the asymptotic one beyond."""
    is_near = x < 20
    y, total, slope = x * x / 4 if is_near else 1 / x, 0.0, 0.0
    for k in range(39 if is_near else 15, -1, -1):
        slope, total = slope * y + total, total * y + (_I0_SERIES[k] if is_near else _I0_FAR[k])
    if is_near:
        return log(total) - x, 0.5 * x * slope / total - 1
    return 0.5 * log(total * total * y / (2 * math.pi)), -y * (y * slope / total + 0.5)


@helper
def _digamma(x: float) -> float:
    total = 0.0
    if not x > 0:
        total, x = -math.pi / math.tan(math.pi * x), 1 - x
    while x < 12:
        total, x = total - 1 / x, x + 1
    y = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y * (1 / 240 - y / 132))))


@helper
def _rare(code: int, x: float, y: float) -> float:
    if code == EXPM1:
        return math.expm1(x)
    if code == POWER:
        return x**y
    if code == SIN:
        return math.sin(x)
    if code == COS:
        return math.cos(x)
    if code == TANH:
        return math.tanh(x)
    if code == ATAN2:
        return math.atan2(x, y)
    if code == ERFC:
        return math.erfc(x)
    if code == LGAMMA:
        return math.lgamma(x)
    return _bessel(x)[0] if code == LOG_I0E else np.floor(x)


@subroutine
def _forward(codes: Array, constants: Array, slots: Array, points: Array, inputs: Array, cases: Array) -> None:
    for k in range(len(codes)):
        code, p, q = codes[k, 0], constants[k, 0], constants[k, 1]
        out, x, y, z = slots[codes[k, 1]], slots[codes[k, 2]], slots[codes[k, 3]], slots[codes[k, 4]]
        if code == PLUS:
            for i in range(LANES):
                out[i] = x[i] + p * y[i]
        elif code == TIMES:
            for i in range(LANES):
                out[i] = x[i] * y[i]
        elif code == PLUS_TIMES:
            for i in range(LANES):
                out[i] = x[i] + p * (y[i] * z[i])
        elif code == AFFINE:
            for i in range(LANES):
                out[i] = p * x[i] + q
        elif code == EXP:
            for i in range(LANES):
                out[i] = exp(x[i])
        elif code == VARIABLE:
            row = points[int(p)]
            for i in range(LANES):
                out[i] = row[i]
        elif code == CONSTANT or (code == INPUT and cases[0] == cases[LANES - 1]):
            value = p if code == CONSTANT else inputs[cases[0], int(p)]
            for i in range(LANES):
                out[i] = value
        elif code == INPUT:
            for i in range(LANES):
                out[i] = inputs[cases[i], np.uint32(p)]
        elif code == INVERSE:
            for i in range(LANES):
                out[i] = 1 / x[i]
        elif code == LOG:
            for i in range(LANES):
                out[i] = log(x[i])
        elif code == LOG1P:
            for i in range(LANES):
                out[i] = log1p(x[i])
        elif code == SQRT:
            for i in range(LANES):
                out[i] = np.sqrt(x[i])
        elif code == SOFTPLUS:
            for i in range(LANES):
                out[i] = softplus(x[i])
        elif code == EXPIT:
            for i in range(LANES):
                out[i] = 1 / (1 + exp(-x[i]))
        elif code == LOGADDEXP:
            for i in range(LANES):
                top = x[i] if x[i] > y[i] else y[i]
                out[i] = top + softplus(0.0 if x[i] == y[i] else -abs(x[i] - y[i]))
        elif code == TIMES_OR_ZERO:
            for i in range(LANES):
                out[i] = 0.0 if x[i] == 0 else x[i] * y[i]
        elif code == LESS:
            for i in range(LANES):
                out[i] = 1.0 if x[i] < y[i] else 0.0
        elif code == WHERE:
            for i in range(LANES):
                out[i] = x[i] if z[i] != 0 else y[i]
        else:
            for i in range(LANES):
                out[i] = _rare(code, x[i], y[i])


@helper
def _slopes(code: int, value: float, x: float, y: float, z: float) -> tuple[float, float]:
    """An instruction's derivatives in a and in b."""
    if code == LOG1P:
        return 1 / (1 + x), 0.0
    if code == EXPM1:
        return value + 1, 0.0
    if code == SQRT:
        return 0.5 / value, 0.0
    if code == POWER:
        return y * x ** (y - 1), value * math.log(x) if x > 0 else 0.0
    if code == SIN:
        return math.cos(x), 0.0
    if code == COS:
        return -math.sin(x), 0.0
    if code == TANH:
        return 1 - value * value, 0.0
    if code == ATAN2:
        return y / (x * x + y * y), -x / (x * x + y * y)
    if code == ERFC:
        return -2 / math.sqrt(math.pi) * math.exp(-x * x), 0.0
    if code == LGAMMA:
        return _digamma(x), 0.0
    if code == WHERE:
        return 1.0 * (z != 0), 1.0 * (z == 0)
    return _bessel(x)[1] if code == LOG_I0E else 0.0, 0.0


@helper
def _pass_on(target: Array, i: int, pull: float, slope: float) -> None:
    """A branch that was not taken passes nothing on, even if its own slope is not a number."""
    target[i] += 0.0 if pull == 0 else pull * slope


@subroutine
def _backward(codes: Array, constants: Array, slots: Array, pulls: Array, gradient: Array) -> None:
    """Each instruction has a slot of its own. Pulls are cleared as they are used."""
    for k in range(len(codes) - 1, -1, -1):
        code, p = codes[k, 0], constants[k, 0]
        value, x, y, z = slots[codes[k, 1]], slots[codes[k, 2]], slots[codes[k, 3]], slots[codes[k, 4]]
        pull, dx, dy = pulls[codes[k, 1]], pulls[codes[k, 2]], pulls[codes[k, 3]]
        if code in (PLUS, PLUS_TIMES):
            is_square, dz = codes[k, 3] == codes[k, 4], pulls[codes[k, 4]]
            for i in range(LANES):
                dx[i] += pull[i]
            for i in range(LANES):
                _pass_on(dy, i, pull[i], p if code == PLUS else (1 + is_square) * p * z[i])
            for i in range(LANES * (code == PLUS_TIMES and not is_square)):
                _pass_on(dz, i, pull[i], p * y[i])
        elif code in (TIMES, TIMES_OR_ZERO):
            for i in range(LANES):
                _pass_on(dx, i, pull[i], y[i])
            for i in range(LANES):
                _pass_on(dy, i, pull[i], x[i])
        elif code == AFFINE:
            for i in range(LANES):
                dx[i] += p * pull[i]
        elif code == EXP:
            for i in range(LANES):
                _pass_on(dx, i, pull[i], value[i])
        elif code == INVERSE:
            for i in range(LANES):
                _pass_on(dx, i, pull[i], -value[i] * value[i])
        elif code == LOG:
            for i in range(LANES):
                _pass_on(dx, i, pull[i], 1 / x[i])
        elif code == EXPIT:
            for i in range(LANES):
                _pass_on(dx, i, pull[i], value[i] * (1 - value[i]))
        elif code in (SOFTPLUS, LOGADDEXP):
            for i in range(LANES):
                _pass_on(dx, i, pull[i], exp(x[i] - value[i]))
            for i in range(LANES * (code == LOGADDEXP)):
                _pass_on(dy, i, pull[i], exp(y[i] - value[i]))
        elif code == VARIABLE:
            row = gradient[int(p)]
            for i in range(LANES):
                row[i] = pull[i]
        elif code > CONSTANT:
            for i in range(LANES):
                first, second = _slopes(code, value[i], x[i], y[i], z[i])
                _pass_on(dx, i, pull[i], first)
                _pass_on(dy, i, pull[i], second)
        for i in range(LANES):
            pull[i] = 0.0


@helper
def _copy(target: Array, source: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def run(
    codes: Array, constants: Array, results: Array, points: Array, inputs: Array, out: Array, gradients: Array,
    first: int, last: int, slots: Array, pulls: Array, block: Array, cases: Array,
) -> None:  # fmt: skip
    """`points`, `out` and `gradients` are by case, row and point. It takes the points from `first` to `last`,
    counted through the cases. Gradients are those of the first result, if there is room for them.
    """
    count = points.shape[2]
    for start in range(first, last, LANES):
        used = min(LANES, last - start)
        case, point = divmod(start, count)
        together = point + used <= count
        for i in range(LANES):
            cases[i] = case
            if not together and i < used:
                for j in range(points.shape[1]):
                    block[j, i] = points[case, j, point]
                if i + 1 < used:
                    case, point = (case + 1, 0) if point + 1 == count else (case, point + 1)
        for j in range(points.shape[1] * together):
            _copy(block[j], points[case, j, point : point + used])
        _forward(codes, constants, slots, block, inputs, cases)
        if len(gradients):
            for i in range(LANES):
                pulls[results[0], i] = 1.0
                for j in range(len(block)):
                    block[j, i] = 0.0
            _backward(codes, constants, slots, pulls, block)
        for j in range(len(results) * together):
            _copy(out[case, j, point : point + used], slots[results[j], :used])
        for i in range(used * (len(gradients) > 0 or not together)):
            point = start + i - cases[i] * count
            for j in range(len(results)):
                out[cases[i], j, point] = slots[results[j], i]
            for j in range(points.shape[1] * (len(gradients) > 0)):
                gradients[cases[i], j, point] = block[j, i]


@kernel
def schedule(
    operands: Array, results: Array, reuse: bool, order: Array, slot: Array, stack: Array, last_use: Array
) -> tuple[int, int]:
    """Order the values depth first, so that few are live at once, and give them slots. Slot 0 is a spare.

    Gives the numbers of instructions and of slots.
    """
    count = 0
    for result in results:
        depth, stack[0] = 0, result
        while depth >= 0 and slot[result] < 0:
            value, ready = stack[depth], True
            for operand in operands[value]:
                if ready and operand >= 0 and slot[operand] < 0:
                    depth, ready = depth + 1, False
                    stack[depth] = operand
            if ready:
                for operand in operands[value]:
                    last_use[operand] = count
                order[count], slot[value], count, depth = value, 0, count + 1, depth - 1
    for result in results:
        last_use[result] = count
    used, free = 1, 0
    for k in range(count):
        slot[order[k]] = stack[free - 1] if free else used
        used, free = (used, free - 1) if free else (used + 1, 0)
        for operand in operands[order[k]]:
            if reuse and operand >= 0 and last_use[operand] == k:
                stack[free], free, last_use[operand] = slot[operand], free + 1, -1
    return count, used
