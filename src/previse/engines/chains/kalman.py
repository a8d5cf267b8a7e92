"""The Kalman filter and smoother, one reading at a time.

The state is mean + columns′·δ + e, with e ~ N(0, P). δ is what is not yet known of the start: each part is standard
normal or flat. Keeping it apart from P, as a square root, makes flat and very wide starts exact. The second half of
each column, and of the mean, follows the start itself, from which the smoother runs again. Columns are dropped once
they have died away.

Smoothing is by the recursions r ← z·(v/F − K′r) + r and N ← L′NL + zz′/F, with L = I − Kz′; the smoothed mean is the
filtered one plus P·r, and the variance P − P·N·P.

Covariances do not depend on the values read. So they are reused where they have stopped changing, and from one
series to the next if its gaps are the same.

A state has n parts, and rows are padded to the width w. Stacks of matrices are laid row after row.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.native.compiler import helper, kernel, subroutine
from previse.engines.native.lapack import PLAIN, gemm
from previse.engines.native.quads import add, clear, combine, dot, scaled

#: How a series came out. The general engine takes those that are DELICATE: it can name what is undetermined.
FINE, DELICATE, CONTRADICTED = 0, 1, 2
#: The rows of the work space.
_SPARE, _SECOND, _COVARIED, _LOADINGS = range(4)


class Matrices(NamedTuple):
    """One for each kind of step. If they are sparse, `starts` and `columns` list where any has an entry."""

    rows: Array
    starts: Array
    columns: Array


class System(NamedTuple):
    transitions: Matrices
    transposed: Matrices
    noises: Array
    which: Array
    drift: Array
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
    """By time: the filtered P, at the time `source` gives. By reading: K, 1/F and v. For the start's columns: their
    paths and their own v. The rest is work space.
    """

    covs: Array
    source: Array
    gains: Array
    precisions: Array
    errors: Array
    paths: Array
    path_errors: Array
    work: Array
    spare: Array
    before: Array
    information: Array
    pulls: Array


class Outputs(NamedTuple):
    """By series. The last three are empty unless the filter alone is wanted."""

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
def _kind(system: System, t: int) -> int:
    return system.which[t] if len(system.which) else 0


@helper
def _row(system: System, place: int) -> int:
    return system.order[place] if len(system.order) else place


@helper
def _reading(system: System, row: int, vectors: Array, k: int) -> float:
    total = 0.0
    for e in range(system.starts[row], system.starts[row + 1]):
        total += system.coefficients[e] * vectors[k, system.slot[system.variables[e]]]
    return total


@helper
def _move(transposed: Matrices, kind: int, vectors: Array, k: int, work: Array, n: int, w: int) -> None:
    combine(work, _SPARE, vectors, k, transposed.rows, kind * n, n, w)
    scaled(vectors, k, 1.0, work, _SPARE, w)


@helper
def _product(left: Array, first: int, right: Array, out: Array, n: int, w: int) -> None:
    if n > 24:
        gemm((PLAIN, PLAIN, n, n, n, 1.0, right, w, left[first:], w, 0.0, out, w))
        return
    for i in range(n):
        combine(out, i, left, first + i, right, 0, n, w)


@helper
def _sparse_product(left: Matrices, first: int, right: Array, out: Array, n: int, w: int) -> None:
    for i in range(n):
        clear(out, i, w)
        for e in range(left.starts[i], left.starts[i + 1]):
            add(out, i, left.rows[first + i, left.columns[e]], right, left.columns[e], w)


@helper
def _sandwich(matrices: Matrices, transposed: Matrices, kind: int, cov: Array, spare: Array, n: int, w: int) -> None:
    """cov ← A·cov·A′, exactly symmetric."""
    if n > 4 and len(matrices.starts):
        _sparse_product(matrices, kind * n, cov, spare, n, w)
        for i in range(n):
            for j in range(i):
                spare[i, j], spare[j, i] = spare[j, i], spare[i, j]
        _sparse_product(matrices, kind * n, spare, cov, n, w)
    else:
        _product(matrices.rows, kind * n, cov, spare, n, w)
        _product(spare, 0, transposed.rows[kind * n :], cov, n, w)
    for i in range(n):
        for j in range(i):
            cov[j, i] = cov[i, j]


@helper
def _has_settled(matrix: Array, earlier: Array, first: int, n: int) -> bool:
    for i in range(n):
        for j in range(i, -1, -1):
            if (matrix[i, j] - earlier[first + i, j]) ** 2 > 1e-28 * matrix[i, i] * matrix[j, j]:
                return False
    return True


@helper
def _repeats(system: System, values: Array, t: int) -> bool:
    """Whether this time's step and readings are those of the time before, but for the values read."""
    count = system.first[t + 1] - system.first[t]
    if _kind(system, t) != _kind(system, t - 1) or count != system.first[t] - system.first[t - 1]:
        return False
    same = True
    for place in range(system.first[t], system.first[t + 1]):
        row, old = _row(system, place), _row(system, place - count)
        back = system.starts[row] - system.starts[old]
        if (
            math.isnan(values[row]) != math.isnan(values[old])
            or back != system.starts[row + 1] - system.starts[old + 1]
        ):
            return False
        same &= len(system.variances) == 1 or system.variances[row] == system.variances[old]
        for e in range(system.starts[row], system.starts[row + 1]):
            same &= system.coefficients[e] == system.coefficients[e - back]
            same &= system.slot[system.variables[e]] == system.slot[system.variables[e - back]]
    return same


@subroutine
def _move_columns(system: System, kind: int, state: State, work: Array) -> None:
    (n, w), dead = state.cov.shape, True
    for c in range(state.live[0]):
        for i in range(n * state.flat[c]):
            work[_SECOND, i] = 0.0
            for j in range(n):
                work[_SECOND, i] += abs(system.transitions.rows[kind * n + i, j] * state.columns[c, j])
        _move(system.transposed, kind, state.columns, c, work, n, w)
        for i in range(n):
            if state.flat[c] and abs(state.columns[c, i]) < 1e-11 * work[_SECOND, i]:
                state.columns[c, i] = 0.0
            dead &= not state.flat[c] and state.columns[c, i] ** 2 <= 1e-22 * state.cov[i, i] + 1e-280
    state.live[0] *= not dead


@subroutine
def _absorb(system: System, row: int, state: State, work: Array, noise: float, error: float) -> float:
    """Update the mean and the columns, given P·z in the work space and F as `noise`. Gives the reading's whole
    variance, or if it pins a flat direction, minus the square of its loading there.
    """
    w, columns, pivot, strongest = state.cov.shape[1], state.columns, -1, 0.0
    covaried, loadings = work[_COVARIED], work[_LOADINGS]
    for c in range(state.live[0]):
        loadings[c], size = _reading(system, row, columns, c), 0.0
        if state.flat[c] or noise == 0:
            for e in range(system.starts[row], system.starts[row + 1]):
                size += abs(system.coefficients[e] * columns[c, system.slot[system.variables[e]]])
        loadings[c] *= abs(loadings[c]) > 1e-10 * size
        if state.flat[c] and abs(loadings[c]) > strongest:
            pivot, strongest = c, abs(loadings[c])
    for i in range(w, 2 * w):
        covaried[i] = 0.0
    if pivot >= 0:
        for i in range(2 * w):
            gain = columns[pivot, i] / loadings[pivot]
            usual = covaried[i] / noise if noise > 0 else 0.0
            state.mean[0, i] += gain * error
            for c in range(state.live[0]):
                columns[c, i] = _less(columns[c, i], gain * loadings[c], 1e-15 + 1e-11 * state.flat[c])
            columns[pivot, i] = (gain - usual) * math.sqrt(noise)
        state.flat[pivot] = False
        return -(strongest**2)
    total = noise
    for c in range(state.live[0]):
        loading = loadings[c]
        if loading != 0:
            wider = total + loading**2
            share, shrink = loading / total if total > 0 else 0.0, math.sqrt(total / wider)
            for i in range(2 * w):
                old = columns[c, i]
                columns[c, i] = _less(old, covaried[i] * share, 1e-13 * (noise == 0)) * shrink
                covaried[i] += old * loading
            total = wider
    step = error / total if total > 0 else 0.0
    for i in range(2 * w):
        state.mean[0, i] += covaried[i] * step
    return total


@subroutine
def _shrink_with_care(system: System, row: int, cov: Array, work: Array, gain: Array, variance: float) -> None:
    """P − K·F·K′ for a reading so precise that the difference loses digits. P·z must come out as K·R."""
    n, short = len(cov), work[_SECOND]
    for i in range(n):
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = _less(cov[i, j], gain[i] * work[_COVARIED, j], 1e-13 * (variance == 0))
    if variance > 0:
        for i in range(n):
            short[i] = gain[i] * variance - _reading(system, row, cov, i)
        along = _reading(system, row, work, _SECOND)
        for i in range(n):
            for j in range(i + 1):
                cov[i, j] = cov[j, i] = cov[i, j] + short[i] * gain[j] + gain[i] * (short[j] - along * gain[j])


@helper
def _shrink(system: System, row: int, cov: Array, record: Record, kept: int, n: int, w: int) -> float:
    """Take a reading into P, and record its K and 1/F. Gives F."""
    work, size, variance = record.work, 0.0, system.variances[row if len(system.variances) > 1 else 0]
    clear(work, _COVARIED, w)
    for e in range(system.starts[row], system.starts[row + 1]):
        m, weight = system.slot[system.variables[e]], system.coefficients[e]
        size += weight * weight * cov[m, m]
        add(work, _COVARIED, weight, cov, m, w)
    total = _reading(system, row, work, _COVARIED)
    if total <= 1e-14 * size:
        total = 0.0
        clear(work, _COVARIED, w)
    total += variance
    record.precisions[kept] = precision = 1 / total if total > 0 else 0.0
    scaled(record.gains, kept, precision, work, _COVARIED, w)
    if variance < 1e-4 * total:
        _shrink_with_care(system, row, cov, work, record.gains[kept], variance)
    else:
        for i in range(n):
            add(cov, i, -work[_COVARIED, i] * precision, work, _COVARIED, w)
    return total


@subroutine
def _report(state: State, means: Array, variances: Array) -> None:
    for i in range(len(state.cov)):
        variance = max(state.cov[i, i], 0.0)
        for c in range(state.live[0]):
            variance += np.inf if state.flat[c] and state.columns[c, i] != 0 else state.columns[c, i] ** 2
        means[i], variances[i] = state.mean[0, i] if variance < np.inf else np.nan, variance


@helper
def _filter(
    system: System, values: Array, state: State, record: Record, out: Outputs, case: int, goes_on: bool, again: bool,
    n: int, w: int,
) -> Any:  # fmt: skip
    """`again` says that the record holds this series' covariances. Gives the time from which the columns are dead."""
    mean, cov, work = state.mean, state.cov, record.work
    keeps, reports, settled = len(record.covs) > 0, len(out.innovations) > 0, False
    squares, logs, product, horizon, status = 0.0, 0.0, 1.0, 0, FINE
    for t in range(len(system.first) - 1):
        settled = settled and _repeats(system, values, t)
        kind, fresh, live = _kind(system, t), not (again or settled), state.live[0] > 0
        if t > 0 or goes_on:
            _move(system.transposed, kind, mean, 0, work, n, w)
            if len(system.drift):
                add(mean, 0, 1.0, system.drift, t, w)
            if fresh:
                _sandwich(system.transitions, system.transposed, kind, cov, record.spare, n, w)
                for i in range(n):
                    add(cov, i, 1.0, system.noises, kind * n + i, w)
            if live:
                _move_columns(system, kind, state, work)
                live = state.live[0] > 0
        horizon = t + 1 if live else horizon
        if reports:
            _report(state, out.predicted_means[case, t], out.predicted_variances[case, t])
        for place in range(system.first[t], system.first[t + 1]):
            row, kept = _row(system, place), place if keeps else place - system.first[t]
            if math.isnan(values[row]):
                record.precisions[kept] = 0.0
                continue
            if keeps and settled:
                old = place - (system.first[t] - system.first[t - 1])
                record.precisions[kept] = record.precisions[old]
                scaled(record.gains, kept, 1.0, record.gains, old, w)
            total = _shrink(system, row, cov, record, kept, n, w) if fresh else 0.0
            record.errors[kept] = error = values[row] - system.offsets[row] - _reading(system, row, mean, 0)
            precision = record.precisions[kept]
            if live:
                total = _absorb(system, row, state, work, total, error)
                precision = 1 / total if total != 0 else 0.0
            else:
                add(mean, 0, error, record.gains, kept, w)
            if precision > 0:
                squares, product = squares + error * error * precision + LOG_2PI, product * precision
                if reports:
                    out.innovations[case, row] = error * math.sqrt(precision)
            elif precision < 0:
                logs += math.log(-precision)
            else:
                status = max(status, CONTRADICTED if abs(error) > 1e-10 * abs(values[row]) + 1e-300 else DELICATE)
            if not 1e-100 < product < 1e100:
                logs, product = logs + math.log(product), 1.0
        if reports:
            _report(state, out.means[case, t], out.variances[case, t])
            continue
        if keeps:
            for i in range(n):
                out.means[case, t, i] = mean[0, i]
            if not again:
                record.source[t] = t if fresh else record.source[t - 1]
        if fresh:
            earlier, first = (record.covs, record.source[t - 1] * n) if keeps and t > 0 else (record.before, 0)
            settled = t > 0 and not live and _has_settled(cov, earlier, first, n)
            later, first = (record.covs, t * n) if keeps else (record.before, 0)
            for i in range(n):
                scaled(later, first + i, 1.0, cov, i, w)
    for c in range(state.live[0]):
        status = max(status, DELICATE * state.flat[c])
    out.log_evidence[case] = 0.5 * (logs + math.log(product) - squares)
    out.status[case] = status if math.isfinite(out.log_evidence[case]) else max(status, DELICATE)
    return horizon


@subroutine
def _from_the_start(system: System, values: Array, state: State, record: Record, means: Array, horizon: int) -> bool:
    """Run the same gains again from the start's own posterior. False if they do not lead back to the filter's mean."""
    (n, w), count, both = state.cov.shape, len(state.columns), record.pulls
    for i in range(w):
        both[count, i] = state.mean[0, w + i]
        for c in range(count):
            both[c, i] = state.columns[c, w + i]
    for t in range(horizon):
        for c in range(count + 1 if t > 0 else 0):
            _move(system.transposed, _kind(system, t), both, c, record.work, n, w)
        if t > 0 and len(system.drift):
            add(both, count, 1.0, system.drift, t, w)
        for place in range(system.first[t], system.first[t + 1]):
            row = _row(system, place)
            for c in range(count + 1 if record.precisions[place] > 0 else 0):
                error = (values[row] - system.offsets[row] if c == count else 0.0) - _reading(system, row, both, c)
                record.path_errors[place, c] = error
                add(both, c, error, record.gains, place, w)
        for c in range(count + 1):
            scaled(record.paths, t * (count + 1) + c, 1.0, both, c, w)
    agrees = True
    for i in range(n):
        variance, filtered = abs(record.covs[(horizon - 1) * n + i, i]), means[horizon - 1, i]
        for c in range(state.live[0]):
            variance += state.columns[c, i] ** 2
        agrees &= abs(both[count, i] - filtered) <= 1e-7 * math.sqrt(variance) + 1e-11 * abs(filtered)
    return agrees


@helper
def _take_back(system: System, record: Record, place: int, error: float, c: int, w: int) -> None:
    row, step = _row(system, place), error * record.precisions[place] - dot(record.gains, place, record.pulls, c, w)
    for e in range(system.starts[row], system.starts[row + 1]):
        record.pulls[c, system.slot[system.variables[e]]] += system.coefficients[e] * step


@helper
def _inform(system: System, record: Record, place: int, n: int, w: int) -> None:
    """N ← N − z·u′ − u·z′, where u = N·K − ½·(1/F + K′N·K)·z."""
    row, work, information = _row(system, place), record.work, record.information
    combine(work, _SECOND, record.gains, place, information, 0, n, w)
    weight = 0.5 * (record.precisions[place] + dot(work, _SECOND, record.gains, place, w))
    clear(work, _COVARIED, w)
    for e in range(system.starts[row], system.starts[row + 1]):
        work[_COVARIED, system.slot[system.variables[e]]] += system.coefficients[e]
    add(work, _SECOND, -weight, work, _COVARIED, w)
    for i in range(n):
        add(information, i, -work[_SECOND, i], work, _COVARIED, w)
        if n <= 4 or work[_COVARIED, i] != 0:
            add(information, i, -work[_COVARIED, i], work, _SECOND, w)


@subroutine
def _add_the_start(system: System, record: Record, t: int, count: int, means: Array, variances: Array) -> None:
    """What the start's columns add to the smoothed state at one time, and their own step back."""
    n, w = record.spare.shape
    for c in range(count + 1):
        path = t * (count + 1) + c
        combine(record.work, _SPARE, record.pulls, c, record.covs, t * n, n, w)
        add(record.paths, path, 1.0, record.work, _SPARE, w)
        for i in range(n):
            means[i] = record.paths[path, i]
            variances[i] += record.paths[path, i] ** 2 * (c < count)
        for place in range(system.first[t + 1] - 1, system.first[t] - 1, -1):
            if record.precisions[place] > 0:
                _take_back(system, record, place, record.path_errors[place, c], c, w)
        _move(system.transitions, _kind(system, t), record.pulls, c, record.work, n, w)


@subroutine
def _whole_covariance(record: Record, t: int, count: int, has_paths: bool, out: Array) -> None:
    first = record.source[t] * len(out)
    for i in range(len(out)):
        for j in range(i + 1):
            entry = record.covs[first + i, j] - dot(record.spare, i, record.covs, first + j, record.spare.shape[1])
            for c in range(t * (count + 1), t * (count + 1) + count * has_paths):
                entry += record.paths[c, i] * record.paths[c, j]
            out[i, j] = out[j, i] = entry


@helper
def _smooth(
    system: System, record: Record, out: Outputs, case: int, horizon: int, again: bool, whole: Array, n: int, w: int
) -> float:
    """Fills `whole` with the covariances, unless it is empty. Gives the least share of a variance that was left."""
    means, variances, information, work = out.means[case], out.variances[case], record.information, record.work
    count, least, settled = len(record.pulls) - 1, 1.0, False
    for c in range(count + 1):
        clear(record.pulls, c, w)
    for i in range(n):
        clear(information, i, w)
    for t in range(len(means) - 1, -1, -1):
        first, kind = record.source[t] * n, _kind(system, t)
        steady = record.source[t] < t and not len(whole)
        settled = settled and steady
        if again or settled:
            for i in range(n):
                variances[t, i] = out.variances[case - 1, t, i] if again else variances[t + 1, i]
        else:
            _product(record.covs, first, information, record.spare, n, w)
            for i in range(n):
                filtered = record.covs[first + i, i]
                variances[t, i] = _less(filtered, dot(record.spare, i, record.covs, first + i, w), 1e-13)
                least = variances[t, i] / filtered if variances[t, i] < least * filtered else least
        if t < horizon:
            _add_the_start(system, record, t, count, means[t], variances[t])
        else:
            combine(work, _SPARE, record.pulls, count, record.covs, first, n, w)
            for i in range(n):
                means[t, i] += work[_SPARE, i]
            for place in range(system.first[t + 1] - 1, system.first[t] - 1, -1):
                if record.precisions[place] > 0:
                    _take_back(system, record, place, record.errors[place], count, w)
            _move(system.transitions, kind, record.pulls, count, work, n, w)
        if len(whole):
            _whole_covariance(record, t, count, t < horizon, whole[t])
        if not (again or settled):
            for i in range(n * steady):
                scaled(record.before, i, 1.0, information, i, w)
            for place in range(system.first[t + 1] - 1, system.first[t] - 1, -1):
                if record.precisions[place] > 0:
                    _inform(system, record, place, n, w)
            _sandwich(system.transposed, system.transitions, kind, information, record.spare, n, w)
            settled = steady and _has_settled(information, record.before, 0, n)
    return least


@kernel
def run(
    system: System, values: Array, start: State, state: State, record: Record, out: Outputs, whole: Array,
    goes_on: bool, is_noisy: bool, fixed: tuple[int, ...],
) -> None:  # fmt: skip
    """Each series in turn. `fixed` is as long as a small state, whose loops then unroll, and otherwise empty."""
    n, w = (len(fixed), 1 if len(fixed) == 1 else 4) if len(fixed) else state.cov.shape
    for case in range(len(values)):
        again = case > 0 and len(record.covs) > 0 and start.live[0] == 0 and out.status[case - 1] == FINE
        for row in range(values.shape[1] * again):
            again &= math.isnan(values[case, row]) == math.isnan(values[case - 1, row])
        state.live[0] = start.live[0]
        for i in range(2 * w):
            state.mean[0, i] = start.mean[0, i]
            for c in range(len(state.columns)):
                state.columns[c, i], state.flat[c] = start.columns[c, i], start.flat[c]
        for i in range(n):
            scaled(state.cov, i, 1.0, start.cov, i, w)
        horizon = _filter(system, values[case], state, record, out, case, goes_on, again, n, w)
        if len(record.covs) and out.status[case] == FINE:
            agrees = horizon == 0 or _from_the_start(system, values[case], state, record, out.means[case], horizon)
            least = _smooth(system, record, out, case, horizon, again, whole, n, w)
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
