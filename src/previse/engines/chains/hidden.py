"""Discrete chains side by side, given the log weight of each joint state at each time. Each answer is worked out
when it is first asked for: by scaled products, or in logs if those could underflow.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from previse.engines.arrays import Array
from previse.engines.chains import markov
from previse.engines.threads import chunks, in_parallel


def stationary(transition: Array) -> Array | None:
    """None unless there is exactly one such distribution."""
    count = len(transition)
    reach = (transition > 0) | np.eye(count, dtype=bool)
    for _ in range(count.bit_length()):
        reach = (reach * 1.0) @ reach > 0
    closed = reach.all(axis=0)
    if not closed.any():
        return None
    # Grassmann, Taksar and Heyman's elimination has no subtraction, so rare moves keep their digits.
    left = transition[np.ix_(closed, closed)]
    for k in range(len(left) - 1, 0, -1):
        left[:k, k] /= left[k, :k].sum()
        left[:k, :k] += np.outer(left[:k, k], left[k, :k])
    weights, result = np.ones(len(left)), np.zeros(count)
    for k in range(1, len(left)):
        weights[k] = weights[:k] @ left[:k, k]
    result[closed] = weights / weights.sum()
    return result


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
        self._fixed = (0,) * (len(start) if len(sizes) == 1 and len(start) <= 4 else 0)
        self._shape = logs.shape[::-1]
        self._chunks = chunks(logs.shape[1], max(1, 65_536 // len(start)))

    def _work(self) -> Array:
        return np.empty((2, len(self.logs)))

    @cached_property
    def _weights(self) -> tuple[Array, float]:
        weights, peaks = np.empty(self._shape), np.empty(self._shape[0])
        in_parallel(lambda at: markov.scale(self.logs, at.start, at.stop, weights, peaks), self._chunks)
        return weights, float(peaks.sum())

    def _sweep(self, backwards: bool) -> tuple[Array, float]:
        out, moves = np.empty(self._shape), np.ascontiguousarray(self._moves.mT if backwards else self._moves)
        total = markov.sweep(
            moves, self._sizes, self._which, self._weights[0], backwards, out, self._work(), self._fixed
        )
        return out, total + self._weights[1]

    def _log_sweep(self, backwards: bool = False, best: bool = False) -> Array:
        out, moves = np.empty(self._shape), np.ascontiguousarray(self._log_moves.mT if backwards else self._log_moves)
        markov.log_sweep(moves, self._sizes, self._which, self.logs, backwards, best, out, self._work(), self._fixed)
        return out

    @cached_property
    def _forward(self) -> tuple[Array, float]:
        return self._sweep(False)

    @cached_property
    def _log_forward(self) -> Array:
        return np.log(self._forward[0]) if np.isfinite(self._forward[1]) else self._log_sweep()

    @cached_property
    def log_evidence(self) -> float:
        total = self._forward[1]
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
        weights, large = self._weights[0], len(self._chunks) > 1
        tasks = [lambda: self._forward, lambda: self._sweep(True)]
        (before, total), (after, again) = in_parallel(lambda task: task(), tasks) if large else [t() for t in tasks]
        if not np.isfinite(total + again):
            return softmax(self._log_forward + self.logs.T + self._log_sweep(True), axis=1)
        in_parallel(
            lambda at: markov.multiply(after[at], before[at], weights[at], after[at], self._fixed), self._chunks
        )
        return after

    @cached_property
    def filtered(self) -> Array:
        return softmax(self._log_forward + self.logs.T, axis=1)

    @property
    def last(self) -> Array:
        return softmax(self._log_forward[-1] + self.logs[:, -1])

    @cached_property
    def predicted(self) -> Array:
        return np.vstack([self._start, softmax(self._log_forward[1:], axis=1)])

    def _trace(self, messages: Array, chances: Array) -> Array:
        path, moves = np.empty(len(messages), np.int32), np.ascontiguousarray(self._log_moves.mT)
        markov.trace_back(
            moves, self._sizes, self._which, self.logs, messages, chances, path, self._work(), self._fixed
        )
        return path

    @cached_property
    def best_path(self) -> Array:
        return self._trace(self._log_sweep(best=True), np.zeros(0))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Joint states by time and draw."""
        return np.column_stack([self._trace(self._log_forward, rng.random(self._shape[0])) for _ in range(count)])


def stepped(chances: Array, moves: Array, sizes: Array) -> Array:
    """A joint distribution one step on, by each chain's matrix."""
    joint = chances.reshape(sizes)
    for k, size in enumerate(sizes):
        joint = np.tensordot(joint, moves[k, :size, :size], (0, 0))
    return joint.ravel()
