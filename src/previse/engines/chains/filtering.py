"""The Kalman filter, one reading at a time.

The state is mean + columns′·δ + e, with e ~ N(0, P). δ is what is not yet known of the start: each part is standard
normal or flat. Keeping it apart from P, as a square root, makes flat and very wide starts exact. The second half of
each column, and of the mean, follows the start itself, from which the smoother runs again. Columns are dropped once
they have died away.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.chains.layout import (
    CONTRADICTED,
    COVARIED,
    DELICATE,
    FINE,
    LOADINGS,
    SECOND,
    Outputs,
    Record,
    State,
    System,
)
from previse.engines.chains.steps import has_settled, kind_at, less, move, reading, row_at, sandwich
from previse.engines.native.compiler import helper, subroutine
from previse.engines.native.quads import add, clear, combine, dot, scaled


@helper
def _repeats(system: System, values: Array, t: int) -> bool:
    """Whether this time's step and readings are those of the time before, but for the values read."""
    count = system.first[t + 1] - system.first[t]
    if kind_at(system, t) != kind_at(system, t - 1) or count != system.first[t] - system.first[t - 1]:
        return False
    same = True
    for place in range(system.first[t], system.first[t + 1]):
        row, old = row_at(system, place), row_at(system, place - count)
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
            work[SECOND, i] = 0.0
            for j in range(n):
                work[SECOND, i] += abs(system.transitions.rows[kind * n + i, j] * state.columns[c, j])
        move(system.transposed, kind, state.columns, c, work, n, w)
        for i in range(n):
            if state.flat[c] and abs(state.columns[c, i]) < 1e-11 * work[SECOND, i]:
                state.columns[c, i] = 0.0
            dead &= not state.flat[c] and state.columns[c, i] ** 2 <= 1e-22 * state.cov[i, i] + 1e-280
    state.live[0] *= not dead


@subroutine
def _absorb(system: System, row: int, state: State, work: Array, noise: float, error: float) -> float:
    """Update the mean and the columns, given P·z in the work space and F as `noise`. Gives the reading's whole
    variance, or if it pins a flat direction, minus the square of its loading there.
    """
    w, columns, pivot, strongest = state.cov.shape[1], state.columns, -1, 0.0
    covaried, loadings = work[COVARIED], work[LOADINGS]
    for c in range(state.live[0]):
        loadings[c], size = reading(system, row, columns, c), 0.0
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
                columns[c, i] = less(columns[c, i], gain * loadings[c], 1e-15 + 1e-11 * state.flat[c])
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
                columns[c, i] = less(old, covaried[i] * share, 1e-13 * (noise == 0)) * shrink
                covaried[i] += old * loading
            total = wider
    step = error / total if total > 0 else 0.0
    for i in range(2 * w):
        state.mean[0, i] += covaried[i] * step
    return total


@subroutine
def _shrink_with_care(system: System, row: int, cov: Array, work: Array, gain: Array, variance: float) -> None:
    """P − K·F·K′ for a reading so precise that the difference loses digits. P·z must come out as K·R."""
    n, short = len(cov), work[SECOND]
    for i in range(n):
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = less(cov[i, j], gain[i] * work[COVARIED, j], 1e-13 * (variance == 0))
    if variance > 0:
        for i in range(n):
            short[i] = gain[i] * variance - reading(system, row, cov, i)
        along = reading(system, row, work, SECOND)
        for i in range(n):
            for j in range(i + 1):
                cov[i, j] = cov[j, i] = cov[i, j] + short[i] * gain[j] + gain[i] * (short[j] - along * gain[j])


@helper
def _shrink(system: System, row: int, cov: Array, record: Record, kept: int, n: int, w: int) -> float:
    """Take a reading into P, and record its K and 1/F. Gives F."""
    work, size, variance = record.work, 0.0, system.variances[row if len(system.variances) > 1 else 0]
    is_full = n > 4 and 2 * (system.starts[row + 1] - system.starts[row]) > n
    clear(work, SECOND if is_full else COVARIED, w)
    for e in range(system.starts[row], system.starts[row + 1]):
        m, weight = system.slot[system.variables[e]], system.coefficients[e]
        size += weight * weight * cov[m, m]
        if is_full:
            work[SECOND, m] += weight
        else:
            add(work, COVARIED, weight, cov, m, w)
    if is_full:
        combine(work, COVARIED, work, SECOND, cov, 0, n, w)
    total = dot(work, SECOND, work, COVARIED, w) if is_full else reading(system, row, work, COVARIED)
    if total <= 1e-14 * size:
        total = 0.0
        clear(work, COVARIED, w)
    total += variance
    record.precisions[kept] = precision = 1 / total if total > 0 else 0.0
    scaled(record.gains, kept, precision, work, COVARIED, w)
    if variance < 1e-4 * total:
        _shrink_with_care(system, row, cov, work, record.gains[kept], variance)
    else:
        for i in range(n):
            add(cov, i, -work[COVARIED, i] * precision, work, COVARIED, w)
    return total


@subroutine
def _report(state: State, means: Array, variances: Array) -> None:
    for i in range(len(state.cov)):
        variance = max(state.cov[i, i], 0.0)
        for c in range(state.live[0]):
            variance += np.inf if state.flat[c] and state.columns[c, i] != 0 else state.columns[c, i] ** 2
        means[i], variances[i] = state.mean[0, i] if variance < np.inf else np.nan, variance


@helper
def filter_series(
    system: System, values: Array, state: State, record: Record, out: Outputs, case: int, goes_on: bool, again: bool,
    n: int, w: int,
) -> Any:  # fmt: skip
    """`again` says that the record holds this series' covariances. Gives the time from which the columns are dead."""
    mean, cov, work = state.mean, state.cov, record.work
    keeps, reports, settled = len(record.covs) > 0, len(out.innovations) > 0, False
    squares, logs, product, horizon, status = 0.0, 0.0, 1.0, 0, FINE
    for t in range(len(system.first) - 1):
        settled = settled and _repeats(system, values, t)
        kind, fresh, live = kind_at(system, t), not (again or settled), state.live[0] > 0
        if t > 0 or goes_on:
            move(system.transposed, kind, mean, 0, work, n, w)
            if len(system.drift):
                add(mean, 0, 1.0, system.drift, t, w)
            if fresh:
                sandwich(system.transitions, system.transposed, kind, cov, record.spare, n, w)
                for i in range(n):
                    add(cov, i, 1.0, system.noises, kind * n + i, w)
            if live:
                _move_columns(system, kind, state, work)
                live = state.live[0] > 0
        horizon = t + 1 if live else horizon
        if reports:
            _report(state, out.predicted_means[case, t], out.predicted_variances[case, t])
        for place in range(system.first[t], system.first[t + 1]):
            row, kept = row_at(system, place), place if keeps else place - system.first[t]
            if math.isnan(values[row]):
                record.precisions[kept] = 0.0
                continue
            if keeps and settled:
                old = place - (system.first[t] - system.first[t - 1])
                record.precisions[kept] = record.precisions[old]
                scaled(record.gains, kept, 1.0, record.gains, old, w)
            total = _shrink(system, row, cov, record, kept, n, w) if fresh else 0.0
            record.errors[kept] = error = values[row] - system.offsets[row] - reading(system, row, mean, 0)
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
            settled = t > 0 and not live and has_settled(cov, earlier, first, n)
            later, first = (record.covs, t * n) if keeps else (record.before, 0)
            for i in range(n):
                scaled(later, first + i, 1.0, cov, i, w)
    for c in range(state.live[0]):
        status = max(status, DELICATE * state.flat[c])
    out.log_evidence[case] = 0.5 * (logs + math.log(product) - squares)
    out.status[case] = status if math.isfinite(out.log_evidence[case]) else max(status, DELICATE)
    return horizon
