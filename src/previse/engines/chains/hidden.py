"""Discrete chains side by side, given the log weight of each joint state at each time. Each answer is worked out
when it is first asked for: by scaled products, or in logs if those could underflow.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from previse.engines.arrays import Array
from previse.engines.chains import markov
from previse.engines.native.quads import apart
from previse.engines.threads import in_parallel


def stationary(transitions: Array) -> Array | None:
    """For each of some matrices that allow the same moves. None unless there is exactly one such distribution."""
    count = transitions.shape[-1]
    reach = (transitions > 0).any(axis=0) | np.eye(count, dtype=bool)
    for _ in range(count.bit_length()):
        reach = (reach * 1.0) @ reach > 0
    closed = reach.all(axis=0)
    if not closed.any():
        return None
    # Grassmann, Taksar and Heyman's elimination has no subtraction, so rare moves keep their digits.
    left = transitions[:, closed][:, :, closed]
    for k in range(closed.sum() - 1, 0, -1):
        left[:, :k, k] /= left[:, k, :k].sum(axis=1, keepdims=True)
        left[:, :k, :k] += left[:, :k, k, None] * left[:, None, k, :k]
    weights, result = np.ones(left.shape[:2]), np.zeros(transitions.shape[:2])
    for k in range(1, closed.sum()):
        weights[:, k] = (weights[:, :k] * left[:, :k, k]).sum(axis=1)
    result[:, closed] = weights / weights.sum(axis=1, keepdims=True)
    return result


def _buffer(count: int) -> Array:
    return apart(2, count * max(8, 2048 // count))


class Hidden:
    """`moves` is by kind of step, chain, and state before and after. `logs` is by joint state and time, and is taken
    over: the log of `start` is added to its first column.
    """

    def __init__(self, moves: Array, sizes: Array, which: Array | None, start: Array, logs: Array) -> None:
        self._moves, self._sizes, self._start, self.logs = np.ascontiguousarray(moves), sizes, start, logs
        self._which = np.zeros(0, np.int32) if which is None else which.astype(np.int32)
        with np.errstate(divide="ignore"):
            self._log_moves = np.log(self._moves)
            logs[:, 0] += np.log(start)
        self._fixed = (0,) * (len(start) if len(sizes) == 1 and len(start) <= 4 and logs.size > 50_000 else 0)
        self._shape = logs.shape[::-1]

    def _work(self) -> Array:
        return apart(3, len(self.logs))

    def _sweep(
        self, backwards: bool, at: slice, keep: int, out: Array, work: Array | None = None
    ) -> tuple[float, Array]:
        """`work` holds the message of a sweep that this one continues."""
        if work is None:
            work = self._work()
            work[1] = 1.0
        moves, span = np.ascontiguousarray(self._moves.mT if backwards else self._moves), at.indices(self._shape[0])[:2]
        given = (moves, self._sizes, self._which, self.logs, *span, backwards, keep)
        return markov.sweep(*given, out, work, _buffer(len(self.logs)), self._fixed), work

    def _log_sweep(self, backwards: bool = False, steps: int | None = None) -> Array:
        """Of sums from end to end; or of maxima, for some `steps`."""
        out = np.empty(self._shape)
        moves = np.ascontiguousarray(self._log_moves.mT if backwards else self._log_moves)
        span = (backwards, steps is not None, len(out) - 1 if steps is None else steps)
        markov.log_sweep(moves, self._sizes, self._which, self.logs, *span, out, self._work(), self._fixed)
        return out

    def _both_ways(self, work: Callable[[bool], Any]) -> list[Any]:
        return in_parallel(work, [False, True]) if self.logs.size > 50_000 else [work(False), work(True)]

    @cached_property
    def _log_forward(self) -> Array:
        out = np.empty(self._shape)
        return (
            np.log(out, out=out)
            if np.isfinite(self._sweep(False, slice(None), markov.STORE, out)[0])
            else self._log_sweep()
        )

    @cached_property
    def log_evidence(self) -> float:
        total = self._sweep(False, slice(None), markov.NOTHING, self._work())[0]
        return total if np.isfinite(total) else float(logsumexp(self._log_forward[-1] + self.logs[:, -1]))

    def first_impossible(self) -> int | None:
        """The first time that no path reaches."""
        every_move = all((self._moves[:, k, :n, :n] > 0).all() for k, n in enumerate(self._sizes))
        if every_move and (self.logs[:, 0] > -np.inf).any() and (self.logs[0, 1:] > -np.inf).all():
            return None
        if self.log_evidence > -np.inf:
            return None
        return int((self._log_forward + self.logs.T == -np.inf).all(axis=1).argmax())

    @cached_property
    def smoothed(self) -> Array:
        """The two sweeps start from opposite ends at once, and each joins the other's messages past the middle."""
        out, halves = np.empty(self._shape), (slice(self._shape[0] // 2), slice(self._shape[0] // 2, None))
        begun = self._both_ways(lambda back: self._sweep(back, halves[back], markov.STORE, out))
        ended = self._both_ways(lambda back: self._sweep(back, halves[not back], markov.JOIN, out, begun[back][1]))
        if not np.isfinite(sum(total for total, _ in begun + ended)):
            return softmax(self._log_forward + self.logs.T + self._log_sweep(True), axis=1)
        self.__dict__.setdefault("log_evidence", begun[0][0] + ended[0][0])
        return out

    @cached_property
    def filtered(self) -> Array:
        return softmax(self._log_forward + self.logs.T, axis=1)

    @property
    def last(self) -> Array:
        return softmax(self._log_forward[-1] + self.logs[:, -1])

    @cached_property
    def predicted(self) -> Array:
        return np.vstack([self._start, softmax(self._log_forward[1:], axis=1)])

    def _trace(self, messages: Array, chances: Array, backwards: bool, start: int, later: int, path: Array) -> Array:
        moves = np.ascontiguousarray(self._log_moves if backwards else self._log_moves.mT)
        given = (self._sizes, self._which, self.logs, messages, chances, backwards, start, later)
        markov.trace_back(moves, *given, path, self._work(), self._fixed)
        return path

    @cached_property
    def best_path(self) -> Array:
        """Two sweeps meet in the middle, and the path is traced outwards from the best state there."""
        length, middle = self._shape[0], self._shape[0] // 2
        steps, path = (middle, length - 1 - middle), np.empty(length, np.int32)
        messages = self._both_ways(lambda back: self._log_sweep(back, steps[back]))
        path[middle] = best = int((messages[0][middle] + self.logs[:, middle] + messages[1][middle]).argmax())
        self._both_ways(lambda back: self._trace(messages[back], np.zeros(0), back, middle + 2 * back - 1, best, path))
        return path

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Joint states by time and draw."""
        paths = np.empty((count, self._shape[0]), np.int32)
        for path in paths:
            self._trace(self._log_forward, rng.random(len(path)), False, len(path) - 1, -1, path)
        return paths.T


def stepped(chances: Array, moves: Array, sizes: Array) -> Array:
    """A joint distribution one step on, by each chain's matrix."""
    joint = chances.reshape(sizes)
    for k, size in enumerate(sizes):
        joint = np.tensordot(joint, moves[k, :size, :size], (0, 0))
    return joint.ravel()


def log_totals(moves: Array, sizes: Array, which: Array | None, starts: Array, logs: Array) -> Array:
    """The log evidence at each of many values of the parameters, which lead all but `sizes` and `which`."""
    first, count = logs[:, :, 0].copy(), logs.shape[1]
    logs[:, :, 0] += np.log(starts)
    found, kinds = np.empty(len(logs)), np.zeros(0, np.int32) if which is None else which.astype(np.int32)
    markov.totals(moves, sizes, kinds, logs, found, apart(3, count), _buffer(count))
    for k in np.flatnonzero(np.isnan(found) & ~np.isnan(logs).any(axis=(1, 2))):
        logs[k, :, 0] = first[k]
        found[k] = Hidden(moves[k], sizes, which, starts[k], logs[k]).log_evidence
    return found
