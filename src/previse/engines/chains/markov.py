"""Forward and backward recursions for discrete chains side by side, moving one chain's axis at a time.

`moves` holds each kind of step's matrix for each chain, padded to one size. Joint states run with the last chain
fastest. `fixed` is as long as a small lone chain's states, whose loops then unroll, and otherwise empty.
"""

from __future__ import annotations

import math

import numpy as np

from previse.engines.arrays import Array
from previse.engines.native.compiler import helper, kernel, subroutine
from previse.engines.native.elementary import exp

SUM, LOG_SUM, MAX = 0, 1, 2


@helper
def _combined(total: float, weight: float, value: float, how: int) -> float:
    if how == SUM:
        return total + weight * value
    term = weight + value
    top = total if total > term else term
    return top if how == MAX or top == -np.inf else top + math.log1p(math.exp(-abs(total - term)))


@helper
def _move_one(moves: Array, kind: int, source: Array, s: int, target: Array, t: int, count: int, how: int) -> None:
    for j in range(count):
        target[t, j] = moves[kind, 0, 0, j] * source[s, 0] if how == SUM else moves[kind, 0, 0, j] + source[s, 0]
    for i in range(1, count):
        value = source[s, i]
        for j in range(count):
            target[t, j] = _combined(target[t, j], moves[kind, 0, i, j], value, how)


@subroutine
def _move_several(moves: Array, sizes: Array, source: Array, target: Array, spare: Array, how: int) -> None:
    """Each pass moves the first axis and leaves it last, so that the inner loop is always long."""
    for s in range(len(source)):
        target[s] = source[s]
    for chain in range(len(sizes)):
        count, rest = sizes[chain], len(source) // sizes[chain]
        for j in range(count):
            own = spare[j * rest : (j + 1) * rest]
            for r in range(rest):
                own[r] = 0.0 if how == SUM else -np.inf
            for i in range(count):
                weight, values = moves[chain, i, j], target[i * rest : (i + 1) * rest]
                for r in range(rest):
                    own[r] = own[r] + weight * values[r] if how == SUM else _combined(own[r], weight, values[r], how)
        for j in range(count):
            for r in range(rest):
                target[r * count + j] = spare[j * rest + r]


@kernel
def scale(logs: Array, start: int, stop: int, weights: Array, peaks: Array) -> None:
    """From logs by state and time to weights by time and state, the largest at each time being one."""
    for t in range(start, stop):
        peaks[t] = logs[0, t]
    for s in range(1, len(logs)):
        row, own = logs[s, start:stop], peaks[start:stop]
        for t in range(stop - start):
            own[t] = row[t] if row[t] > own[t] else own[t]
    for t in range(start, stop):
        for s in range(len(logs)):
            weights[t, s] = logs[s, t] - peaks[t]
    flat = weights[start:stop].reshape(-1)
    for k in range(len(flat)):
        flat[k] = exp(flat[k])


@kernel
def sweep(
    moves: Array, sizes: Array, which: Array, weights: Array, backwards: bool, out: Array, work: Array,
    fixed: tuple[int, ...],
) -> float:  # fmt: skip
    """Messages into each time, up to a factor, with the start among the first weights. Gives the log of the total,
    or NaN if a state's share became so small that underflow could matter.
    """
    count, length = len(fixed) if len(fixed) else weights.shape[1], len(weights)
    t, log_total, least = length - 1 if backwards else 0, 0.0, 1.0
    for s in range(count):
        out[t, s] = 1.0
    for step in range(length):
        total = 0.0
        for s in range(count):
            work[0, s] = out[t, s] * weights[t, s]
            total += work[0, s]
            least = out[t, s] if out[t, s] < least else least
        if total < 1e-30 or step == length - 1:
            log_total += math.log(total)
            for s in range(count):
                work[0, s] /= total
        if step < length - 1:
            kind, t = which[t if backwards else t + 1] if len(which) else 0, t - 1 if backwards else t + 1
            if len(fixed) or len(sizes) == 1:
                _move_one(moves, kind, work, 0, out, t, count, SUM)
            else:
                _move_several(moves[kind], sizes, work[0], out[t], work[1], SUM)
    return log_total if least > 1e-90 else np.nan


@kernel
def log_sweep(
    moves: Array, sizes: Array, which: Array, logs: Array, backwards: bool, best: bool, out: Array, work: Array,
    fixed: tuple[int, ...],
) -> None:  # fmt: skip
    """The same in logs, which are by state and time. With `best`, it takes maxima in place of sums."""
    count, length = len(fixed) if len(fixed) else len(logs), len(out)
    t = length - 1 if backwards else 0
    for s in range(count):
        out[t, s] = 0.0
    for _ in range(length - 1):
        for s in range(count):
            work[0, s] = out[t, s] + logs[s, t]
        kind, t = which[t if backwards else t + 1] if len(which) else 0, t - 1 if backwards else t + 1
        if not len(fixed) and len(sizes) > 1:
            _move_several(moves[kind], sizes, work[0], out[t], work[1], MAX if best else LOG_SUM)
        elif best:
            _move_one(moves, kind, work, 0, out, t, count, MAX)
        else:
            _move_one(moves, kind, work, 0, out, t, count, LOG_SUM)


@kernel
def multiply(first: Array, second: Array, third: Array, out: Array, fixed: tuple[int, ...]) -> None:
    """Each row's product, scaled to sum to one."""
    count = len(fixed) if len(fixed) else out.shape[1]
    for t in range(len(out)):
        total = 0.0
        for s in range(count):
            out[t, s] = first[t, s] * second[t, s] * third[t, s]
            total += out[t, s]
        total = 1 / total
        for s in range(count):
            out[t, s] *= total


@kernel
def trace_back(
    moves: Array, sizes: Array, which: Array, logs: Array, messages: Array, chances: Array, path: Array, work: Array,
    fixed: tuple[int, ...],
) -> None:  # fmt: skip
    """The best path, or with `chances` a drawn one, from forward messages. All are logs; `moves` are transposed."""
    count, later = len(fixed) if len(fixed) else len(logs), -1
    for t in range(len(path) - 1, -1, -1):
        kind = which[t + 1] if len(which) and later >= 0 else 0
        for s in range(count):
            work[0, s] = messages[t, s] + logs[s, t]
        if later >= 0 and (len(fixed) or len(sizes) == 1):
            for s in range(count):
                work[0, s] += moves[kind, 0, later, s]
        elif later >= 0:
            stride = count
            for chain in range(len(sizes)):
                stride //= sizes[chain]
                for s in range(count):
                    work[0, s] += moves[kind, chain, later // stride % sizes[chain], s // stride % sizes[chain]]
        later, top = 0, work[0, 0]
        for s in range(1, count):
            later, top = (s, work[0, s]) if work[0, s] > top else (later, top)
        if len(chances):
            total = 0.0
            for s in range(count):
                work[0, s] = total = total + exp(work[0, s] - top)
            later = 0
            while work[0, later] <= chances[t] * total and later < count - 1:
                later += 1
        path[t] = later
