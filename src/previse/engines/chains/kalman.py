"""The Kalman kernel. Its cases are many series under one system, or one series under many.

Covariances do not depend on the values read. So they are reused where they have stopped changing, and from one
series to the next if its gaps are the same.
"""

from __future__ import annotations

import math

from previse.engines.arrays import Array
from previse.engines.chains.filtering import filter_series
from previse.engines.chains.layout import (
    DELICATE,
    FINE,
    Matrices,
    Outputs,
    Record,
    State,
    System,
)
from previse.engines.chains.smoothing import from_the_start, smooth_series
from previse.engines.native.compiler import helper, kernel, view
from previse.engines.native.quads import scaled


@view
def _own(array: Array, case: int) -> Array:
    return array[case if len(array) > 1 else 0]


@helper
def _system_of(systems: System, case: int) -> System:
    return System(
        Matrices(_own(systems.transitions.rows, case), systems.transitions.starts, systems.transitions.columns),
        Matrices(_own(systems.transposed.rows, case), systems.transposed.starts, systems.transposed.columns),
        _own(systems.noises, case), systems.which, _own(systems.drift, case), systems.first, systems.order,
        systems.starts, systems.variables, _own(systems.coefficients, case), systems.slot, _own(systems.offsets, case),
        _own(systems.variances, case),
    )  # fmt: skip


@helper
def _begin(starts: State, case: int, state: State, n: int, w: int) -> None:
    mean, cov, columns = _own(starts.mean, case), _own(starts.cov, case), _own(starts.columns, case)
    state.live[0] = starts.live[0]
    for i in range(2 * w):
        state.mean[0, i] = mean[0, i]
        for c in range(len(columns)):
            state.columns[c, i], state.flat[c] = columns[c, i], starts.flat[c]
    for i in range(n):
        scaled(state.cov, i, 1.0, cov, i, w)


@kernel
def run(
    systems: System, series: Array, starts: State, first: int, end: int, state: State, record: Record, out: Outputs,
    whole: Array, goes_on: bool, is_noisy: bool, fixed: tuple[int, ...],
) -> None:  # fmt: skip
    """Some cases in turn. `fixed` is as long as a small state, whose loops then unroll, and otherwise empty."""
    n, w = (len(fixed), 1 if len(fixed) == 1 else 4) if len(fixed) else state.cov.shape
    may_repeat = len(series) > 1 and len(record.covs) > 0 and starts.live[0] == 0
    for case in range(first, end):
        system, values = _system_of(systems, case), _own(series, case)
        again = may_repeat and case > first and out.status[case - 1] == FINE
        for row in range(len(values) * again):
            again &= math.isnan(values[row]) == math.isnan(series[case - 1, row])
        _begin(starts, case, state, n, w)
        horizon = filter_series(system, values, state, record, out, case, goes_on, again, n, w)
        if len(record.covs) and out.status[case] == FINE:
            agrees = horizon == 0 or from_the_start(system, values, state, record, out.means[case], horizon)
            least = smooth_series(system, record, out, case, horizon, again, whole, n, w)
            out.status[case] = FINE if agrees and least >= (1e-8 if is_noisy else 0.0) else DELICATE


@kernel
def times_of_rows(starts: Array, variables: Array, time_of: Array, times: Array) -> bool:
    """False if a row spans two times. A variable with a time of −1 has none, and one of −2 is off the chain."""
    for row in range(len(times)):
        times[row] = -1
        for e in range(starts[row], starts[row + 1]):
            time = time_of[variables[e]]
            if time == -2 or (time >= 0 and times[row] >= 0 and time != times[row]):
                return False
            times[row] = max(times[row], time)
    return True


@kernel
def count_before(times: Array, first: Array) -> None:
    for time in times:
        first[time + 1] += 1
    for t in range(1, len(first)):
        first[t] += first[t - 1]
