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
from previse.engines.native.quads import best_of, combine

SUM, LOG_SUM, MAX = 0, 1, 2
NOTHING, STORE, JOIN = 0, 1, 2


@helper
def _combined(total: float, weight: float, value: float, how: int) -> float:
    if how == SUM:
        return total + weight * value
    term = weight + value
    top = total if total > term else term
    return top if how == MAX or top == -np.inf else top + math.log1p(math.exp(-abs(total - term)))


@helper
def _move_one(rows: Array, kind: int, work: Array, out: Array, t: int, count: int, how: int) -> None:
    whole = 0 if how == LOG_SUM else count // 4 * 4
    if how == SUM:
        combine(out, t, work, 0, rows, kind * count, count, whole)
    else:
        best_of(out, t, work, 0, rows, kind * count, count, whole)
    for j in range(whole, count):
        total = 0.0 if how == SUM else -np.inf
        for i in range(count):
            total = _combined(total, rows[kind * count + i, j], work[0, i], how)
        out[t, j] = total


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


@helper
def _scale(logs: Array, start: int, stop: int, weights: Array, peaks: Array, count: int) -> float:
    """From logs by state and time to weights by time and state, the largest at each time being one."""
    for t in range(stop - start):
        peaks[t] = -np.inf
    for s in range(count):
        row = logs[s, start:stop]
        for t in range(len(row)):
            peaks[t] = row[t] if row[t] > peaks[t] else peaks[t]
    for s in range(count):
        row = logs[s, start:stop]
        for t in range(len(row)):
            weights[t * count + s] = row[t] - peaks[t]
    for k in range((stop - start) * count):
        weights[k] = exp(weights[k])
    total = 0.0
    for t in range(stop - start):
        total += peaks[t]
    return total


@kernel
def sweep(
    moves: Array, sizes: Array, which: Array, logs: Array, start: int, stop: int, backwards: bool, keep: int,
    out: Array, work: Array, buffer: Array, fixed: tuple[int, ...],
) -> float:  # fmt: skip
    """Carry the message in work[1], up to a factor, across some times. The start is among the first logs.

    Gives the log of the factor, or NaN if a state's share became so small that underflow could matter. `keep` says
    what to do with each message: nothing, STORE it, or JOIN it to the stored one from the other side.
    """
    count, length, rows = len(fixed) if len(fixed) else len(logs), logs.shape[1], moves.reshape(-1, moves.shape[3])
    weights, block, log_total, risks = buffer[0], buffer.shape[1] // count, 0.0, 0
    for done in range(0, stop - start, block):
        size = min(block, stop - start - done)
        first = stop - done - size if backwards else start + done
        log_total += _scale(logs, first, first + size, weights, buffer[1], count)
        for step in range(size):
            k, total, joint = np.uint64(size - 1 - step if backwards else step), 0.0, 0.0
            t, own = first + np.int64(k), weights[k * np.uint64(count) :]
            for s in range(count):
                work[0, s] = work[1, s] * own[s]
                total += work[0, s]
                risks += work[1, s] < 1e-90
            for s in range(count if keep == STORE else 0):
                out[t, s] = work[1, s]
            if keep == JOIN:
                for s in range(count):
                    joint += out[t, s] * work[0, s]
                for s in range(count):
                    out[t, s] = out[t, s] * work[0, s] / joint
            is_last = t == (0 if backwards else length - 1)
            if total < 1e-30 or is_last:
                log_total += math.log(total)
                for s in range(count):
                    work[0, s] /= total
            kind = which[t if backwards else t + 1] if len(which) and not is_last else 0
            if len(fixed) or len(sizes) == 1:
                _move_one(rows, kind, work, work, 1, count, SUM)
            else:
                _move_several(moves[kind], sizes, work[0], work[1], work[2], SUM)
    return np.nan if risks else log_total


@kernel
def log_sweep(
    moves: Array, sizes: Array, which: Array, logs: Array, backwards: bool, best: bool, steps: int, out: Array,
    work: Array, fixed: tuple[int, ...],
) -> None:  # fmt: skip
    """The same in logs, for `steps` from one end. With `best`, it takes maxima in place of sums."""
    count, length = len(fixed) if len(fixed) else len(logs), len(out)
    t, rows = length - 1 if backwards else 0, moves.reshape(-1, moves.shape[3])
    for s in range(count):
        out[t, s] = 0.0
    for _ in range(steps):
        for s in range(count):
            work[0, s] = out[t, s] + logs[s, t]
        kind, t = which[t if backwards else t + 1] if len(which) else 0, t - 1 if backwards else t + 1
        if not len(fixed) and len(sizes) > 1:
            _move_several(moves[kind], sizes, work[0], out[t], work[1], MAX if best else LOG_SUM)
        elif best:
            _move_one(rows, kind, work, out, t, count, MAX)
        else:
            _move_one(rows, kind, work, out, t, count, LOG_SUM)


@kernel
def trace_back(
    moves: Array, sizes: Array, which: Array, logs: Array, messages: Array, chances: Array, backwards: bool,
    start: int, later: int, path: Array, work: Array, fixed: tuple[int, ...],
) -> None:  # fmt: skip
    """The best path, or with `chances` a drawn one, from `start` to where the sweep of the messages began.

    `later` is the state just beyond `start`, or −1. All are logs, and `moves` are the transpose of that sweep's.
    """
    count = len(fixed) if len(fixed) else len(logs)
    for t in range(start, len(path) if backwards else -1, 1 if backwards else -1):
        kind = which[t if backwards else t + 1] if len(which) and later >= 0 else 0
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


@kernel
def totals(moves: Array, sizes: Array, which: Array, logs: Array, found: Array, work: Array, buffer: Array) -> None:
    """The log total at each of many values of the parameters, which lead `moves` and `logs`."""
    for k in range(len(found)):
        for s in range(work.shape[1]):
            work[1, s] = 1.0
        found[k] = sweep(moves[k], sizes, which, logs[k], 0, logs.shape[2], False, NOTHING, work, work, buffer, ())
