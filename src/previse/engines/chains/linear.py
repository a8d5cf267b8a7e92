"""Lay a linear chain and its readings out for the Kalman kernel, and run it."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.chains import kalman
from previse.engines.chains.dynamics import Dynamics
from previse.engines.chains.kalman import Outputs, Record, State, System
from previse.engines.gaussian.roots import covariance_root
from previse.engines.threads import chunks, in_parallel, serial_blas
from previse.errors import TooLargeError

Want = Literal["evidence", "filtered", "smoothed", "covariances"]
MOST_NUMBERS = 1_000_000_000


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
    first = np.zeros(length + 1, np.int32)
    np.cumsum(np.bincount(times, minlength=length), out=first[1:])
    order = np.zeros(0) if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")
    steps = _own(dynamics.transitions)
    return System(
        steps, _own(steps.mT), _own(dynamics.noises),
        _own(np.zeros(0) if dynamics.which is None else dynamics.which, np.int32),
        _own(np.zeros((0, 0)) if dynamics.drift is None else dynamics.drift),
        bool(np.count_nonzero(steps[0]) > 0.25 * steps[0].size),
        first, _own(order, np.int32), _own(forms.indptr, np.int32), _own(forms.indices, np.int32), _own(forms.data),
        slot, _own(offsets), _own(variances),
    )  # fmt: skip


def _own(array: Array, kind: type = float) -> Array:
    """In the one layout for which the kernel is compiled."""
    return np.require(array, kind, ["C", "W"])


def start_of(dynamics: Dynamics) -> State:
    n, cov = dynamics.size, dynamics.start_cov
    flat = np.isinf(np.diag(cov))
    proper = np.where(flat | flat[:, None], 0.0, cov)
    root = np.zeros((0, n)) if dynamics.is_settled or flat.all() else covariance_root(proper).T
    columns = np.vstack([np.eye(n)[flat], root])
    return State(
        np.tile(dynamics.start_mean, (1, 2)) * 1.0,
        proper * dynamics.is_settled,
        _own(np.tile(columns, 2)),
        np.arange(len(columns)) < flat.sum(),
        np.array([len(columns)]),
    )


def run_series(
    system: System, values: Array, start: State, want: Want, goes_on: bool = False
) -> tuple[Outputs, State, Array]:
    """For values by series and reading. Also gives the last series' final state, and its covariances if wanted."""
    (count, readings), length, n, width = values.shape, len(system.first) - 1, len(start.cov), len(start.columns)
    smooths, filters = want in ("smoothed", "covariances"), want == "filtered"
    if (needed := smooths * n * (length * (n + width) + readings) + 2 * count * length * n) > MOST_NUMBERS:
        raise TooLargeError(
            f"smoothing would keep {needed:,} numbers, and the limit is {MOST_NUMBERS:,}. Use a filter."
        )
    paths = (np.empty((count * wanted, length, n)) for wanted in (smooths | filters,) * 2 + (filters,) * 2)
    innovations = np.full((count * filters, readings), np.nan)
    out, values = Outputs(np.empty(count), np.empty(count, np.int64), *paths, innovations), _own(values)  # type: ignore[call-arg]
    times, kept, is_noisy = length * smooths, max(readings * smooths, 1), bool(system.variances.all())

    def some(cases: slice) -> tuple[State, Array]:
        state = State(*(each.copy() for each in start))
        record = Record(
            np.empty((times, n, n)), np.empty((kept, n)), np.empty(kept), np.empty(kept),
            np.empty((times, width + 1, n)), np.empty((kept, width + 1)), np.zeros((4, 2 * n)), np.zeros((4, n + 1, n)),
        )  # fmt: skip
        own, fixed = Outputs(*(each[cases] for each in out)), (0,) * (n if n <= 4 else 0)
        kalman.run(system, values[cases], start, state, record, own, goes_on, want == "covariances", is_noisy, fixed)
        return state, record.covs

    pieces = chunks(count, max(1, 100_000 // (length * n)))
    with serial_blas() if n > 4 else nullcontext():
        last = in_parallel(lambda cases: some(cases) if cases.stop == count else some(cases)[:0], pieces)[-1]
    return out, *last  # type: ignore[return-value]


def state_root(state: State) -> Array:
    """A root of the state's variance, leaving out any flat directions."""
    size, live = len(state.cov), state.live[0]
    return np.hstack([covariance_root(state.cov), state.columns[:live, :size][~state.flat[:live]].T])
