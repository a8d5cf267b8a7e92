"""A tape: some terms' values at many points of many cases, and the first one's exact gradient."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from previse.engines.arrays import Array
from previse.engines.tapes import machine
from previse.engines.tapes.tracing import Tracer
from previse.engines.threads import chunks, in_parallel

_NOTHING = np.zeros((0, 0, 0))


class _Program(NamedTuple):
    codes: Array
    constants: Array
    results: Array
    slots: int


def _scheduled(records: Array, results: Array, reuse: bool) -> _Program:
    operands, size = records[:, 1:4].astype(np.int64), len(records) + 1
    order, slot, stack, last_use = np.full((4, size), -1)
    count, used = machine.schedule(operands, results, reuse, order, slot, stack, last_use)
    order, slot[-1] = order[:count], 0
    codes = np.column_stack([records[order, 0], slot[order], slot[operands[order]]]).astype(np.uint32)
    return _Program(codes, np.ascontiguousarray(records[order, 4:]), slot[results], used)


def _aligned(rows: int) -> Array:
    spare = np.zeros(rows * machine.LANES + 8)
    start = -spare.__array_interface__["data"][0] % 64 // 8
    return spare[start : start + rows * machine.LANES].reshape(rows, machine.LANES)


def _run(program: _Program, points: Array, inputs: Array, out: Array, gradients: Array, at: slice) -> None:
    slots, pulls = _aligned(program.slots), _aligned(program.slots * (len(gradients) > 0))
    block, cases = np.zeros((points.shape[1], machine.LANES)), np.empty(machine.LANES, np.uint32)
    machine.run(*program[:3], points, inputs, out, gradients, at.start, at.stop, slots, pulls, block, cases)


class Tape:
    """Whatever depends on the inputs alone is worked out once for each case, by `prepare`."""

    def __init__(self, records: Array, results: Array, has_inputs: bool) -> None:
        self._records, self._results, self._before = records, results, None
        _fuse_products(records)
        if has_inputs:
            operands, varies = records[:, 1:4].astype(np.int64), np.append(records[:, 0] == machine.VARIABLE, False)
            while (more := varies[operands].any(axis=1) & ~varies[:-1]).any():
                varies[:-1] |= more
            used = np.unique(np.concatenate([operands[varies[:-1]].ravel(), results]))
            fixed = used[(used >= 0) & ~varies[used]]
            self._before = _scheduled(records, fixed, True)
            records[fixed] = [machine.INPUT, -1, -1, -1, 0, 0]
            records[fixed, 4] = np.arange(len(fixed))

    @cached_property
    def _forward(self) -> _Program:
        return _scheduled(self._records, self._results, True)

    @cached_property
    def _both_ways(self) -> _Program:
        return _scheduled(self._records, self._results[:1], False)

    def __len__(self) -> int:
        return len(self._forward.codes)

    def prepare(self, inputs: Array) -> Array:
        if self._before is None:
            return inputs
        return self._evaluate(self._before, np.zeros((len(inputs), 0, 1)), np.ascontiguousarray(inputs), _NOTHING)[
            :, :, 0
        ]

    def _evaluate(self, program: _Program, points: Array, prepared: Array, gradients: Array) -> Array:
        out = np.empty((len(points), len(program.results), points.shape[2]))
        points = np.ascontiguousarray(points, float).view()
        # The kernel is compiled for one kind of array, and any can be seen as read-only without a copy.
        points.flags.writeable = False
        total = len(points) * points.shape[2]
        share = total if total * len(program.codes) < 3_000_000 else max(machine.LANES, -(-total // 2))
        in_parallel(lambda at: _run(program, points, prepared, out, gradients, at), chunks(total, share))
        return out

    def values(self, points: Array, prepared: Array) -> Array:
        """By case, result and point, for points by case, variable and point."""
        return self._evaluate(self._forward, points, prepared, _NOTHING)

    def with_gradient(self, points: Array, prepared: Array) -> tuple[Array, Array]:
        gradients = np.empty(points.shape)
        return self._evaluate(self._both_ways, points, prepared, gradients)[:, 0], gradients


def _fuse_products(records: Array) -> None:
    """A sum takes in a product that nothing else uses."""
    operands = records[:, 1:4].astype(np.int64)
    is_lone = np.append(records[:, 0] == machine.TIMES, False)
    is_lone[:-1] &= np.bincount(operands[operands >= 0], minlength=len(records)) == 1
    sums = np.flatnonzero((records[:, 0] == machine.PLUS) & is_lone[operands[:, 1]])
    records[sums, 0], records[sums, 2:4] = machine.PLUS_TIMES, operands[operands[sums, 1], :2]


def compile_terms(terms: list[Any], width: int, inputs: int, summed: bool = False) -> Tape:
    """Its results are the terms' elements end to end, or with `summed` their one total."""
    tracer = Tracer(width)
    with np.errstate(all="ignore"):
        if summed:
            results = tracer.plain(tracer.sum_of(terms))
        else:
            results = np.concatenate([tracer.plain(tracer.trace(each)) for each in terms])
    return Tape(np.concatenate(tracer.records), results, inputs > 0)
