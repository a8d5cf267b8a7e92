"""Random numbers that depend only on a case's key and on how many have been asked for, never on its neighbours."""

from __future__ import annotations

import math

import numpy as np

from previse.engines.arrays import Array, scramble
from previse.engines.native.compiler import helper, kernel
from previse.engines.native.elementary import log, on_circle


@helper
def _two_uniforms(key: np.uint64, number: int) -> tuple[float, float]:
    """The halves of a SplitMix64 output, strictly between 0 and 1."""
    bits = key + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    high, low = np.int32(bits >> np.uint64(32)), np.int32(bits & np.uint64(0xFFFFFFFF))
    return float(high) * 2.0**-32 + (0.5 + 2.0**-33), float(low) * 2.0**-32 + (0.5 + 2.0**-33)


@kernel
def _fill(keys: Array, first: int, normal: bool, out: Array) -> None:
    half = out.shape[1] // 2
    for case in range(len(keys)):
        key, left, right = keys[case], out[case, :half], out[case, half:]
        for k in range(half):
            left[k], right[k] = _two_uniforms(key, first + k)
        for k in range(half * normal):
            radius, (cosine, sine) = math.sqrt(-2 * log(left[k])), on_circle(right[k] - 0.5)
            left[k], right[k] = radius * cosine, radius * sine


class Streams:
    """One stream for each case."""

    def __init__(self, keys: Array, used: int = 0) -> None:
        self.keys, self._used = keys, used

    @staticmethod
    def of(seed: int, cases: Array) -> Streams:
        return Streams(scramble(scramble(cases.astype(np.int64)) ^ np.uint64(seed % 2**64)))

    def take(self, cases: Array) -> Streams:
        return Streams(self.keys[cases], self._used)

    def branch(self, number: int) -> Streams:
        return Streams(scramble(self.keys + np.uint64(number)))

    def _next(self, shape: tuple[int, ...], normal: bool) -> Array:
        size = math.prod(shape)
        out = np.empty((len(self.keys), size + size % 2))
        _fill(self.keys, self._used, normal, out)
        self._used += size
        return np.ascontiguousarray(out[:, :size]).reshape(len(out), *shape)

    def uniform(self, *shape: int) -> Array:
        return self._next(shape, False)

    def normal(self, *shape: int) -> Array:
        return self._next(shape, True)
