"""The Kalman smoother, by the recursions r ← z·(v/F − K′r) + r and N ← L′NL + zz′/F, with L = I − Kz′.

The smoothed mean is the filtered one plus P·r, and the variance is P − P·N·P.
"""

from __future__ import annotations

import math

from previse.engines.arrays import Array
from previse.engines.chains.layout import (
    COVARIED,
    SECOND,
    SPARE,
    Outputs,
    Record,
    State,
    System,
)
from previse.engines.chains.steps import has_settled, kind_at, less, move, reading, row_at, sandwich, square_product
from previse.engines.native.compiler import helper, subroutine
from previse.engines.native.quads import add, add_two, clear, combine, dot, scaled


@subroutine
def from_the_start(system: System, values: Array, state: State, record: Record, means: Array, horizon: int) -> bool:
    """Run the same gains again from the start's own posterior. False if they do not lead back to the filter's mean."""
    (n, w), count, both = state.cov.shape, len(state.columns), record.pulls
    for i in range(w):
        both[count, i] = state.mean[0, w + i]
        for c in range(count):
            both[c, i] = state.columns[c, w + i]
    for t in range(horizon):
        for c in range(count + 1 if t > 0 else 0):
            move(system.transposed, kind_at(system, t), both, c, record.work, n, w)
        if t > 0 and len(system.drift):
            add(both, count, 1.0, system.drift, t, w)
        for place in range(system.first[t], system.first[t + 1]):
            row = row_at(system, place)
            for c in range(count + 1 if record.precisions[place] > 0 else 0):
                error = (values[row] - system.offsets[row] if c == count else 0.0) - reading(system, row, both, c)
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
    row, step = row_at(system, place), error * record.precisions[place] - dot(record.gains, place, record.pulls, c, w)
    for e in range(system.starts[row], system.starts[row + 1]):
        record.pulls[c, system.slot[system.variables[e]]] += system.coefficients[e] * step


@helper
def _inform(system: System, record: Record, place: int, n: int, w: int) -> None:
    """N ← N − z·u′ − u·z′, where u = N·K − ½·(1/F + K′N·K)·z."""
    row, work, information = row_at(system, place), record.work, record.information
    combine(work, SECOND, record.gains, place, information, 0, n, w)
    weight = 0.5 * (record.precisions[place] + dot(work, SECOND, record.gains, place, w))
    clear(work, COVARIED, w)
    for e in range(system.starts[row], system.starts[row + 1]):
        work[COVARIED, system.slot[system.variables[e]]] += system.coefficients[e]
    add(work, SECOND, -weight, work, COVARIED, w)
    for i in range(n):
        add_two(information, i, -work[SECOND, i], -work[COVARIED, i], work, COVARIED, SECOND, w)


@subroutine
def _add_the_start(system: System, record: Record, t: int, count: int, means: Array, variances: Array) -> None:
    """What the start's columns add to the smoothed state at one time, and their own step back."""
    n, w = record.spare.shape
    for c in range(count + 1):
        path = t * (count + 1) + c
        combine(record.work, SPARE, record.pulls, c, record.covs, t * n, n, w)
        add(record.paths, path, 1.0, record.work, SPARE, w)
        for i in range(n):
            means[i] = record.paths[path, i]
            variances[i] += record.paths[path, i] ** 2 * (c < count)
        for place in range(system.first[t + 1] - 1, system.first[t] - 1, -1):
            if record.precisions[place] > 0:
                _take_back(system, record, place, record.path_errors[place, c], c, w)
        move(system.transitions, kind_at(system, t), record.pulls, c, record.work, n, w)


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
def smooth_series(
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
        first, kind = record.source[t] * n, kind_at(system, t)
        steady = record.source[t] < t and not len(whole)
        settled = settled and steady
        if again or settled:
            for i in range(n):
                variances[t, i] = out.variances[case - 1, t, i] if again else variances[t + 1, i]
        else:
            square_product(record.covs, first, information, record.spare, n, w, False)
            for i in range(n):
                filtered = record.covs[first + i, i]
                variances[t, i] = less(filtered, dot(record.spare, i, record.covs, first + i, w), 1e-13)
                least = variances[t, i] / filtered if variances[t, i] < least * filtered else least
        if t < horizon:
            _add_the_start(system, record, t, count, means[t], variances[t])
        else:
            combine(work, SPARE, record.pulls, count, record.covs, first, n, w)
            for i in range(n):
                means[t, i] += work[SPARE, i]
            for place in range(system.first[t + 1] - 1, system.first[t] - 1, -1):
                if record.precisions[place] > 0:
                    _take_back(system, record, place, record.errors[place], count, w)
            move(system.transitions, kind, record.pulls, count, work, n, w)
        if len(whole):
            _whole_covariance(record, t, count, t < horizon, whole[t])
        if not (again or settled):
            for i in range(n * steady):
                scaled(record.before, i, 1.0, information, i, w)
            for place in range(system.first[t + 1] - 1, system.first[t] - 1, -1):
                if record.precisions[place] > 0:
                    _inform(system, record, place, n, w)
            sandwich(system.transposed, system.transitions, kind, information, record.spare, n, w)
            settled = steady and has_settled(information, record.before, 0, n)
    return least
