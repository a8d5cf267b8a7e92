"""The Kalman filter and smoother, one reading at a time.

The state is mean + columns′·δ + e, with e ~ N(0, P). δ is what is not yet known of the start: each part is standard
normal or flat. Keeping it apart from P, as a square root, makes flat and very wide starts exact. The second half of
each column, and of the mean, follows the start itself, from which the smoother runs again. Columns are dropped once
they have died away.

Smoothing is by the recursions r ← z·(v/F − K′r) + r and N ← L′NL + zz′/F, with L = I − Kz′; the smoothed mean is the
filtered one plus P·r, and the variance P − P·N·P.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.native.compiler import helper, kernel, subroutine
from previse.engines.native.lapack import PLAIN, TRANSPOSED, gemm

#: How a series came out. The general engine takes those that are DELICATE: it can name what is undetermined.
FINE, DELICATE, CONTRADICTED = 0, 1, 2


class System(NamedTuple):
    transitions: Array
    transposed: Array
    noises: Array
    which: Array
    drift: Array
    is_dense: bool
    #: The readings at time t are order[first[t]:first[t + 1]]. Each is offset + a row of coefficients + noise.
    first: Array
    order: Array
    starts: Array
    variables: Array
    coefficients: Array
    slot: Array
    offsets: Array
    variances: Array


class State(NamedTuple):
    mean: Array
    cov: Array
    columns: Array
    flat: Array
    #: How many columns are live.
    live: Array


class Record(NamedTuple):
    """By time: the filtered P. By reading: K, 1/F and v. For the start's columns: their paths and their own v."""

    covs: Array
    gains: Array
    precisions: Array
    errors: Array
    paths: Array
    path_errors: Array
    vectors: Array
    matrices: Array


class Outputs(NamedTuple):
    """By series. All but the first three are empty unless the filter alone is wanted."""

    log_evidence: Array
    status: Array
    means: Array
    variances: Array
    predicted_means: Array
    predicted_variances: Array
    innovations: Array


@helper
def _less(a: float, b: float, rounding: float) -> float:
    """a − b, or zero if that is only rounding."""
    return 0.0 if abs(a - b) <= rounding * abs(a) else a - b


@helper
def _reading(system: System, row: int, vectors: Array, k: int) -> float:
    total = 0.0
    for e in range(system.starts[row], system.starts[row + 1]):
        total += system.coefficients[e] * vectors[k, system.slot[system.variables[e]]]
    return total


@helper
def _move(matrices: Array, kind: int, vectors: Array, k: int, spare: Array, n: int) -> None:
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += matrices[kind, i, j] * vectors[k, j]
        spare[0, i] = total
    for i in range(n):
        vectors[k, i] = spare[0, i]


@helper
def _product(left: Array, k: int, right: Array, out: Array, n: int, is_dense: bool) -> None:
    """out = left[k]·right. A large sparse matrix skips its zeros."""
    if n > 4 and is_dense:
        gemm((PLAIN, PLAIN, n, n, n, 1.0, right, n, left[k], n, 0.0, out, n))
        return
    for i in range(n):
        for j in range(n):
            out[i, j] = 0.0
        for m in range(n):
            weight = left[k, i, m]
            if n <= 4 or weight != 0:
                for j in range(n):
                    out[i, j] += weight * right[m, j]


@helper
def _sandwich(matrices: Array, kind: int, cov: Array, spare: Array, n: int, is_dense: bool) -> None:
    """cov ← A·cov·A′, exactly symmetric."""
    _product(matrices, kind, cov, spare, n, is_dense)
    if n > 4 and is_dense:
        gemm((TRANSPOSED, PLAIN, n, n, n, 1.0, matrices[kind], n, spare, n, 0.0, cov, n))
    else:
        for i in range(n):
            for j in range(i):
                spare[i, j], spare[j, i] = spare[j, i], spare[i, j]
        _product(matrices, kind, spare, cov, n, False)
    for i in range(n):
        for j in range(i):
            cov[j, i] = cov[i, j]


@subroutine
def _move_columns(system: System, kind: int, state: State, spare: Array) -> None:
    n, dead = len(state.cov), True
    for c in range(state.live[0]):
        if state.flat[c]:
            for i in range(n):
                spare[1, i] = 0.0
                for j in range(n):
                    spare[1, i] += abs(system.transitions[kind, i, j] * state.columns[c, j])
        _move(system.transitions, kind, state.columns, c, spare, n)
        for i in range(n):
            if state.flat[c] and abs(state.columns[c, i]) < 1e-11 * spare[1, i]:
                state.columns[c, i] = 0.0
            dead &= not state.flat[c] and state.columns[c, i] ** 2 <= 1e-24 * state.cov[i, i] + 1e-280
    state.live[0] *= not dead


@subroutine
def _absorb(system: System, row: int, state: State, work: Array, noise: float, error: float) -> float:
    """Update the mean and the columns, given P·z in work[2] and F as `noise`. Gives the reading's whole variance,
    or if it pins a flat direction, minus the square of its loading there.
    """
    n, columns, pivot, strongest = len(state.cov), state.columns, -1, 0.0
    for c in range(state.live[0]):
        work[3, c], size = _reading(system, row, columns, c), 0.0
        if state.flat[c] or noise == 0:
            for e in range(system.starts[row], system.starts[row + 1]):
                size += abs(system.coefficients[e] * columns[c, system.slot[system.variables[e]]])
        work[3, c] *= abs(work[3, c]) > 1e-10 * size
        if state.flat[c] and abs(work[3, c]) > strongest:
            pivot, strongest = c, abs(work[3, c])
    for i in range(n, 2 * n):
        work[2, i] = 0.0
    if pivot >= 0:
        for i in range(2 * n):
            gain = columns[pivot, i] / work[3, pivot]
            usual = work[2, i] / noise if noise > 0 else 0.0
            state.mean[0, i] += gain * error
            for c in range(state.live[0]):
                columns[c, i] = _less(columns[c, i], gain * work[3, c], 1e-15 + 1e-11 * state.flat[c])
            columns[pivot, i] = (gain - usual) * math.sqrt(noise)
        state.flat[pivot] = False
        return -(strongest**2)
    total = noise
    for c in range(state.live[0]):
        loading = work[3, c]
        if loading != 0:
            wider = total + loading**2
            share, shrink = loading / total if total > 0 else 0.0, math.sqrt(total / wider)
            for i in range(2 * n):
                old = columns[c, i]
                columns[c, i] = _less(old, work[2, i] * share, 1e-13 * (noise == 0)) * shrink
                work[2, i] += old * loading
            total = wider
    step = error / total if total > 0 else 0.0
    for i in range(2 * n):
        state.mean[0, i] += work[2, i] * step
    return total


@subroutine
def _shrink_with_care(system: System, row: int, cov: Array, work: Array, gain: Array, variance: float) -> None:
    """P − K·F·K′ for a reading so precise that the difference loses digits. P·z must come out as K·R."""
    n = len(cov)
    for i in range(n):
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = _less(cov[i, j], gain[i] * work[2, j], 1e-13 * (variance == 0))
    for i in range(n if variance > 0 else 0):
        work[1, i] = gain[i] * variance - _reading(system, row, cov, i)
    along = _reading(system, row, work, 1)
    for i in range(n if variance > 0 else 0):
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = cov[i, j] + work[1, i] * gain[j] + gain[i] * (work[1, j] - along * gain[j])


@subroutine
def _report(state: State, means: Array, variances: Array) -> None:
    for i in range(len(state.cov)):
        variance = max(state.cov[i, i], 0.0)
        for c in range(state.live[0]):
            variance += np.inf if state.flat[c] and state.columns[c, i] != 0 else state.columns[c, i] ** 2
        means[i], variances[i] = state.mean[0, i] if variance < np.inf else np.nan, variance


@helper
def _filter(
    system: System, values: Array, state: State, record: Record, out: Outputs, case: int, goes_on: bool, n: int
) -> Any:
    """Gives the time from which the columns are dead."""
    mean, cov, work, spare = state.mean, state.cov, record.vectors, record.matrices[0]
    keeps, reports = len(record.covs) > 0, len(out.innovations) > 0
    squares, logs, product, horizon, status = 0.0, 0.0, 1.0, 0, FINE
    for t in range(len(system.first) - 1):
        if t > 0 or goes_on:
            kind = system.which[t] if len(system.which) else 0
            _move(system.transitions, kind, mean, 0, work, n)
            _sandwich(system.transitions, kind, cov, spare, n, system.is_dense)
            for i in range(n):
                mean[0, i] += system.drift[t, i] if len(system.drift) else 0.0
                for j in range(n):
                    cov[i, j] += system.noises[kind, i, j]
            if state.live[0]:
                _move_columns(system, kind, state, work)
        horizon = t + 1 if state.live[0] else horizon
        if reports:
            _report(state, out.predicted_means[case, t], out.predicted_variances[case, t])
        for place in range(system.first[t], system.first[t + 1]):
            row, kept = system.order[place] if len(system.order) else place, place * keeps
            record.precisions[kept] = 0.0
            if math.isnan(values[row]):
                continue
            for i in range(n):
                work[2, i] = 0.0
            size, variance = 0.0, system.variances[row if len(system.variances) > 1 else 0]
            error = values[row] - system.offsets[row]
            for e in range(system.starts[row], system.starts[row + 1]):
                m, weight = system.slot[system.variables[e]], system.coefficients[e]
                error, size = error - weight * mean[0, m], size + weight * weight * cov[m, m]
                for i in range(n):
                    work[2, i] += weight * cov[m, i]
            total = _reading(system, row, work, 2)
            total = variance + (total if total > 1e-14 * size else 0.0)
            precision = 1 / total if total > 0 else 0.0
            record.precisions[kept], record.errors[kept] = precision, error
            for i in range(n):
                work[2, i] *= total > variance
                record.gains[kept, i] = work[2, i] * precision
            if variance < 1e-4 * total:
                _shrink_with_care(system, row, cov, work, record.gains[kept], variance)
            else:
                for i in range(n):
                    for j in range(n):
                        cov[i, j] -= work[2, j] * record.gains[kept, i]
            if state.live[0]:
                total = _absorb(system, row, state, work, total, error)
                precision = 1 / total
            else:
                for i in range(n):
                    mean[0, i] += record.gains[kept, i] * error
            if total > 0:
                squares, product = squares + error * error * precision + LOG_2PI, product * total
                if reports:
                    out.innovations[case, row] = error / math.sqrt(total)
            elif total < 0:
                logs += math.log(-total)
            else:
                status = max(status, CONTRADICTED if abs(error) > 1e-10 * abs(values[row]) + 1e-300 else DELICATE)
            if not 1e-100 < product < 1e100:
                logs, product = logs + math.log(product), 1.0
        if reports:
            _report(state, out.means[case, t], out.variances[case, t])
        elif keeps:
            for i in range(n):
                out.means[case, t, i] = mean[0, i]
                for j in range(n):
                    record.covs[t, i, j] = cov[i, j]
    for c in range(state.live[0]):
        status = max(status, DELICATE * state.flat[c])
    out.log_evidence[case] = -0.5 * (squares + logs + math.log(product))
    out.status[case] = status if math.isfinite(out.log_evidence[case]) else max(status, DELICATE)
    return horizon


@helper
def _from_the_start(
    system: System, values: Array, state: State, record: Record, means: Array, horizon: int, n: int
) -> bool:
    """Run the same gains again from the start's own posterior. False if they do not lead back to the filter's mean."""
    count, both, work = len(state.columns), record.matrices[2], record.vectors
    for i in range(n):
        both[count, i], work[3, i] = state.mean[0, n + i], means[horizon - 1, i]
        for c in range(count):
            both[c, i] = state.columns[c, n + i]
    for t in range(horizon):
        for c in range(count + 1 if t > 0 else 0):
            _move(system.transitions, system.which[t] if len(system.which) else 0, both, c, work, n)
        for i in range(n if t > 0 and len(system.drift) else 0):
            both[count, i] += system.drift[t, i]
        for place in range(system.first[t], system.first[t + 1]):
            row = system.order[place] if len(system.order) else place
            for c in range(count + 1 if record.precisions[place] > 0 else 0):
                error = (values[row] - system.offsets[row] if c == count else 0.0) - _reading(system, row, both, c)
                record.path_errors[place, c] = error
                for i in range(n):
                    both[c, i] += record.gains[place, i] * error
        for c in range(count + 1):
            for i in range(n):
                record.paths[t, c, i] = both[c, i]
    agrees = True
    for i in range(n):
        variance = abs(record.covs[horizon - 1, i, i])
        for c in range(state.live[0]):
            variance += state.columns[c, i] ** 2
        agrees &= abs(both[count, i] - work[3, i]) <= 1e-7 * math.sqrt(variance) + 1e-11 * abs(work[3, i])
    return agrees


@helper
def _take_back(
    system: System, row: int, record: Record, place: int, error: float, pulls: Array, c: int, n: int
) -> None:
    step = error * record.precisions[place]
    for i in range(n):
        step -= record.gains[place, i] * pulls[c, i]
    for e in range(system.starts[row], system.starts[row + 1]):
        pulls[c, system.slot[system.variables[e]]] += system.coefficients[e] * step


@helper
def _inform(system: System, row: int, record: Record, place: int, information: Array, n: int) -> None:
    """N ← N − z·w′ − w·z′, where w = N·K − ½·(1/F + K′N·K)·z."""
    work, weight = record.vectors, record.precisions[place]
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += information[i, j] * record.gains[place, j]
        work[1, i], work[2, i], weight = total, 0.0, weight + total * record.gains[place, i]
    for e in range(system.starts[row], system.starts[row + 1]):
        m = system.slot[system.variables[e]]
        work[2, m] += system.coefficients[e]
        work[1, m] -= 0.5 * weight * system.coefficients[e]
    for i in range(n):
        z, w = work[2, i], work[1, i]
        for j in range(n):
            information[i, j] -= z * work[1, j] + w * work[2, j]


@helper
def _smooth(
    system: System, record: Record, means: Array, variances: Array, count: int, horizon: int, whole: bool, n: int
) -> float:
    """With `whole`, the record's covariances become the smoothed ones. Gives the least share of a variance left."""
    spare, information, pulls, work = record.matrices[0], record.matrices[1], record.matrices[2], record.vectors
    least = 1.0
    for c in range(len(pulls)):
        for i in range(n):
            pulls[c, i] = information[c, i] = 0.0
    for t in range(len(means) - 1, -1, -1):
        first = 0 if t < horizon else count
        _product(record.covs, t, information, spare, n, True)
        for i in range(n):
            resolved, shift = 0.0, 0.0
            for j in range(n):
                resolved += spare[i, j] * record.covs[t, i, j]
                shift += record.covs[t, i, j] * pulls[count, j]
            means[t, i] = shift + (record.paths[t, count, i] if t < horizon else means[t, i])
            variances[t, i] = _less(record.covs[t, i, i], resolved, 1e-13)
            if variances[t, i] < least * record.covs[t, i, i]:
                least = variances[t, i] / record.covs[t, i, i]
            for c in range(first, count):
                for j in range(n):
                    record.paths[t, c, i] += record.covs[t, i, j] * pulls[c, j]
                variances[t, i] += record.paths[t, c, i] ** 2
        if whole:
            _whole_covariance(record, t, count - first)
        for place in range(system.first[t + 1] - 1, system.first[t] - 1, -1):
            if record.precisions[place] > 0:
                row = system.order[place] if len(system.order) else place
                for c in range(first, count + 1):
                    error = record.path_errors[place, c] if t < horizon else record.errors[place]
                    _take_back(system, row, record, place, error, pulls, c, n)
                _inform(system, row, record, place, information, n)
        kind = system.which[t] if len(system.which) else 0
        for c in range(first, count + 1):
            _move(system.transposed, kind, pulls, c, work, n)
        _sandwich(system.transposed, kind, information, spare, n, system.is_dense)
    return least


@subroutine
def _whole_covariance(record: Record, t: int, count: int) -> None:
    cov, times, out = record.covs[t], record.matrices[0], record.matrices[3]
    for i in range(len(cov)):
        for j in range(i + 1):
            out[i, j] = cov[i, j]
            for m in range(len(cov)):
                out[i, j] -= times[i, m] * cov[j, m]
            for c in range(count):
                out[i, j] += record.paths[t, c, i] * record.paths[t, c, j]
    for i in range(len(cov)):
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = out[i, j]


@kernel
def run(
    system: System, values: Array, start: State, state: State, record: Record, out: Outputs,
    goes_on: bool, whole: bool, is_noisy: bool, fixed: tuple[int, ...],
) -> None:  # fmt: skip
    """Each series in turn. `fixed` is as long as a small state, whose loops then unroll, and otherwise empty."""
    n = len(fixed) if len(fixed) else len(state.cov)
    for case in range(len(values)):
        state.live[0] = start.live[0]
        for i in range(2 * n):
            state.mean[0, i] = start.mean[0, i]
            for c in range(len(state.columns)):
                state.columns[c, i], state.flat[c] = start.columns[c, i], start.flat[c]
        for i in range(n):
            for j in range(n):
                state.cov[i, j] = start.cov[i, j]
        horizon = _filter(system, values[case], state, record, out, case, goes_on, n)
        if len(record.covs) and out.status[case] == FINE:
            means, variances = out.means[case], out.variances[case]
            agrees = horizon == 0 or _from_the_start(system, values[case], state, record, means, horizon, n)
            least = _smooth(system, record, means, variances, len(state.columns), horizon, whole, n)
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
