"""Lay a linear chain and its readings out for the Kalman kernel, and run it."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

import numpy as np

from previse.engines.arrays import Array, Rows, starts_of
from previse.engines.chains import kalman
from previse.engines.chains.dynamics import Dynamics
from previse.engines.chains.layout import LARGE, Matrices, Outputs, Record, State, System
from previse.engines.gaussian.roots import covariance_root
from previse.engines.native.quads import apart, padded
from previse.engines.threads import chunks, in_parallel, serial_blas
from previse.errors import TooLargeError

Want = Literal["evidence", "filtered", "smoothed", "covariances"]
MOST_NUMBERS = 1_000_000_000
#: Each size of state is compiled apart, which only this many steps repay. Many systems count as sixteen.
_WORTH_UNROLLING = 90_000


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


@dataclass(frozen=True)
class Readout:
    """Each reading is its offset, plus a form in the variables of one time, plus noise.

    As in `Dynamics`, the numbers may have a first axis for cases. `coefficients` stand for those of the forms.
    """

    times: Array
    forms: Rows
    coefficients: Array
    offsets: Array
    variances: Array


def make_system(dynamics: Dynamics, length: int, slot: Array, readout: Readout) -> System:
    times, first = readout.times, np.zeros(length + 1, np.int32)
    kalman.count_before(times, first)
    order = np.zeros(0) if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")
    return System(
        transitions=_matrices(dynamics.transitions),
        transposed=_matrices(dynamics.transitions.mT),
        noises=_stacked(dynamics.noises),
        which=_own(np.zeros(0) if dynamics.which is None else dynamics.which, np.int32),
        drift=np.zeros((1, 0, 0)) if dynamics.drift is None else _by_case(padded(dynamics.drift), 2),
        first=first,
        order=_own(order, np.int32),
        starts=_unsigned(readout.forms.indptr),
        variables=_unsigned(readout.forms.indices),
        coefficients=_by_case(readout.coefficients, 1),
        slot=_unsigned(slot),
        offsets=_by_case(readout.offsets, 1),
        variances=_by_case(readout.variances, 1),
    )


def _own(array: Array, kind: type = float) -> Array:
    """In the one layout for which the kernel is compiled."""
    return np.require(array, kind, ["C", "W"])


def _by_case(array: Array, axes: int) -> Array:
    return _own(array if array.ndim > axes else array[None])


def _unsigned(indices: Array) -> Array:
    """So that the kernel need not allow for counting from the end."""
    return _own(indices, np.int32).view(np.uint32)


def _stacked(matrices: Array) -> Array:
    return _by_case(padded(matrices.reshape(*matrices.shape[:-3], -1, matrices.shape[-1])), 2)


def _matrices(matrices: Array) -> Matrices:
    entries = matrices.reshape(-1, *matrices.shape[-2:]).any(axis=0)
    starts = starts_of(entries.sum(axis=1)) if entries.mean() < 0.25 else np.zeros(0)
    return Matrices(_stacked(matrices), _own(starts, np.int32), _unsigned(np.nonzero(entries)[1]))


def start_of(dynamics: Dynamics, system: System) -> State:
    """A start that is not much wider than the readings' noise loses no digits in P, and needs no columns."""
    n, cov = dynamics.size, dynamics.start_cov
    flat = np.isinf(np.diag(_by_case(cov, 2)[0]))
    proper = np.where(flat | flat[:, None], 0.0, cov)
    narrow = dynamics.is_settled or not proper.any()
    if not narrow and system.coefficients.size:
        largest = max(system.coefficients.max(), -system.coefficients.min())
        narrow = (proper.max(axis=(-2, -1)) * largest**2 <= 1e4 * system.variances.min(axis=1)).all()
    roots = [] if narrow else [covariance_root(each).T for each in _by_case(proper, 2)]
    columns = np.zeros((max(len(roots), 1), flat.sum() + max(map(len, roots), default=0), 2, n))
    columns[:, : flat.sum()] = np.eye(n)[flat, None]
    for own, root in zip(columns, roots, strict=False):
        own[flat.sum() :][: len(root)] = root[:, None]
    mean, count = np.stack([dynamics.start_mean] * 2, axis=-2)[..., None, :, :], columns.shape[1]
    columns = columns if len(columns) > 1 else columns[0]
    return State(mean, proper * narrow, columns, np.arange(count) < flat.sum(), np.array([count]))


def run_series(
    system: System, values: Array, start: State, want: Want, goes_on: bool = False
) -> tuple[Outputs, State, Array]:
    """For values by series and reading. Also gives the last case's final state, and its covariances if wanted.

    Out here a state has no padding, and its mean and columns have an axis for their two halves.
    """
    readings, length, n, width = values.shape[1], len(system.first) - 1, start.cov.shape[-1], len(start.flat)
    smooths, filters, w = want in ("smoothed", "covariances"), want == "filtered", system.noises.shape[-1]
    mean, columns = (padded(each).reshape(*each.shape[:-2], 2 * w) for each in (start.mean, start.columns))
    starts = State(*(_by_case(each, 2) for each in (mean, padded(start.cov), columns)), *start[3:])  # type: ignore[call-arg]
    numbers = (system.transitions.rows, system.noises, system.drift, system.coefficients, system.offsets)
    count = max(map(len, (*numbers, system.variances, *starts[:3]))) if len(values) == 1 else len(values)
    if (needed := smooths * w * (length * n + readings) + 2 * count * length * n * (smooths | filters)) > MOST_NUMBERS:
        raise TooLargeError(f"it would keep {needed:,} numbers, and the limit is {MOST_NUMBERS:,}. Use model.filter().")
    paths = (np.empty((count * wanted, length, n)) for wanted in (smooths | filters,) * 2 + (filters,) * 2)
    innovations = np.full((count * filters, readings), np.nan)
    out, values = Outputs(np.empty(count), np.empty(count, np.int64), *paths, innovations), _own(values)  # type: ignore[call-arg]
    whole, is_noisy = np.empty((length * (want == "covariances"), n, n)), bool(system.variances.all())
    times, kept = length * smooths, readings if smooths else int(np.diff(system.first).max())
    steps = length * (count if count == len(values) else 16)
    fixed = (0,) * (n if n <= 4 and steps > _WORTH_UNROLLING else 0)

    def some(cases: slice) -> State:
        state = State(apart(1, 2 * w), apart(n, w), apart(width, 2 * w), start.flat.copy(), apart(1).view(np.int64))
        record = Record(
            np.empty((times * n, w)), np.empty(times, np.int32), np.empty((kept, w)), np.empty(kept), np.empty(kept),
            np.empty((times * (width + 1), w)), np.empty((kept, width + 1)), apart(4, 2 * w), *apart(3, n, w),
            apart(width + 1, w),
        )  # type: ignore[call-arg]  # fmt: skip
        kalman.run(system, values, starts, cases.start, cases.stop, state, record, out, whole, goes_on, is_noisy, fixed)
        return state

    with serial_blas() if n > LARGE else nullcontext():
        last = in_parallel(some, chunks(count, max(1, 30_000 // (length * n))))[-1]
    mean, columns = (each.reshape(len(each), 2, w)[..., :n] for each in (last.mean, last.columns))
    return out, State(mean, last.cov[:, :n], columns, *last[3:]), whole


def state_root(state: State) -> Array:
    """A root of the state's variance, leaving out any flat directions."""
    live = state.live[0]
    return np.hstack([covariance_root(state.cov), state.columns[:live, 0][~state.flat[:live]].T])
