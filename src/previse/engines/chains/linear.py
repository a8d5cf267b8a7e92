"""Lay a linear chain and its readings out for the Kalman kernel, and run it."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.chains import kalman
from previse.engines.chains.dynamics import Dynamics
from previse.engines.chains.kalman import Matrices, Outputs, Record, State, System
from previse.engines.gaussian.roots import covariance_root
from previse.engines.native.quads import apart, padded
from previse.engines.threads import chunks, in_parallel, serial_blas
from previse.errors import TooLargeError

Want = Literal["evidence", "filtered", "smoothed", "covariances"]
MOST_NUMBERS = 1_000_000_000
#: Each size of state is compiled apart, which only a long job repays.
_WORTH_UNROLLING = 9000


@dataclass(frozen=True)
class Placing:
    """Each variable's time (see `kalman.times_of_rows`), and its place in the state."""

    time: Array
    slot: Array

    def times(self, forms: Rows) -> Array | None:
        """None unless each form keeps to one time. One with no time has −1."""
        times = np.empty(forms.shape[0], np.int32)
        local = kalman.times_of_rows(forms.indptr, forms.indices, self.time, times)
        return times if local else None


def make_system(
    dynamics: Dynamics, length: int, slot: Array, times: Array, forms: Rows, offsets: Array, variances: Array
) -> System:
    in_order = bool((times[1:] >= times[:-1]).all())
    first = np.zeros(length + 1, np.int32)
    kalman.count_before(times, first)
    order = np.zeros(0) if in_order else np.argsort(times, kind="stable")
    return System(
        _matrices(dynamics.transitions), _matrices(dynamics.transitions.mT), _stacked(dynamics.noises),
        _own(np.zeros(0) if dynamics.which is None else dynamics.which, np.int32),
        np.zeros((0, 0)) if dynamics.drift is None else padded(dynamics.drift),
        first, _own(order, np.int32), _own(forms.indptr, np.int32), _unsigned(forms.indices), _own(forms.data),
        _unsigned(slot), _own(offsets), _own(variances),
    )  # fmt: skip


def _own(array: Array, kind: type = float) -> Array:
    """In the one layout for which the kernel is compiled."""
    return np.require(array, kind, ["C", "W"])


def _unsigned(indices: Array) -> Array:
    """So that the kernel need not allow for counting from the end."""
    return _own(indices, np.int32).view(np.uint32)


def _stacked(matrices: Array) -> Array:
    return padded(matrices.reshape(-1, matrices.shape[-1]))


def _matrices(matrices: Array) -> Matrices:
    entries = matrices.any(axis=0)
    starts = np.concatenate([[0], np.cumsum(entries.sum(axis=1))]) if entries.mean() < 0.25 else np.zeros(0)
    return Matrices(_stacked(matrices), _own(starts, np.int32), _unsigned(np.nonzero(entries)[1]))


def start_of(dynamics: Dynamics, system: System) -> State:
    """A start that is not much wider than the readings' noise loses no digits in P, and needs no columns."""
    n, cov = dynamics.size, dynamics.start_cov
    flat = np.isinf(np.diag(cov))
    proper = np.where(flat | flat[:, None], 0.0, cov)
    narrow = dynamics.is_settled or not proper.any()
    if not narrow and len(system.coefficients):
        largest = max(system.coefficients.max(), -system.coefficients.min())
        narrow = proper.max() * largest**2 <= 1e4 * system.variances.min()
    columns = np.vstack([np.eye(n)[flat], np.zeros((0, n)) if narrow else covariance_root(proper).T])
    both = np.stack([columns, columns], axis=1)
    return State(
        np.tile(dynamics.start_mean, (1, 2, 1)),
        proper * narrow,
        both,
        np.arange(len(both)) < flat.sum(),
        np.array([len(both)]),
    )


def run_series(
    system: System, values: Array, start: State, want: Want, goes_on: bool = False
) -> tuple[Outputs, State, Array]:
    """For values by series and reading. Also gives the last series' final state, and its covariances if wanted.

    Out here a state has no padding, and its mean and columns have an axis for their two halves.
    """
    (count, readings), length, n, width = values.shape, len(system.first) - 1, len(start.cov), len(start.columns)
    smooths, filters, w = want in ("smoothed", "covariances"), want == "filtered", system.noises.shape[1]
    if (needed := smooths * w * (length * n + readings) + 2 * count * length * n * (smooths | filters)) > MOST_NUMBERS:
        raise TooLargeError(f"it would keep {needed:,} numbers, and the limit is {MOST_NUMBERS:,}. Use model.filter().")
    paths = (np.empty((count * wanted, length, n)) for wanted in (smooths | filters,) * 2 + (filters,) * 2)
    innovations = np.full((count * filters, readings), np.nan)
    out, values = Outputs(np.empty(count), np.empty(count, np.int64), *paths, innovations), _own(values)  # type: ignore[call-arg]
    whole, is_noisy = np.empty((length * (want == "covariances"), n, n)), bool(system.variances.all())
    times, kept = length * smooths, readings if smooths else int(np.diff(system.first).max())
    wide = State(
        padded(start.mean).reshape(1, 2 * w), padded(start.cov), padded(start.columns).reshape(width, 2 * w), *start[3:]
    )

    def some(cases: slice) -> State:
        state = State(apart(1, 2 * w), apart(n, w), apart(width, 2 * w), wide.flat.copy(), apart(1).view(np.int64))
        record = Record(
            np.empty((times * n, w)), np.empty(times, np.int64), np.empty((kept, w)), np.empty(kept), np.empty(kept),
            np.empty((times * (width + 1), w)), np.empty((kept, width + 1)), apart(4, 2 * w), *apart(3, n, w),
            apart(width + 1, w),
        )  # type: ignore[call-arg]  # fmt: skip
        own, fixed = (
            Outputs(*(each[cases] for each in out)),
            (0,) * (n if n <= 4 and count * length > _WORTH_UNROLLING else 0),
        )
        kalman.run(system, values[cases], wide, state, record, own, whole, goes_on, is_noisy, fixed)
        return state

    with serial_blas() if n > 24 else nullcontext():
        last = in_parallel(some, chunks(count, max(1, 100_000 // (length * n))))[-1]
    mean, columns = (each.reshape(len(each), 2, w)[..., :n] for each in (last.mean, last.columns))
    return out, State(mean, last.cov[:, :n], columns, *last[3:]), whole


def state_root(state: State) -> Array:
    """A root of the state's variance, leaving out any flat directions."""
    live = state.live[0]
    return np.hstack([covariance_root(state.cov), state.columns[:live, 0][~state.flat[:live]].T])
