"""One round of the moving trapezoid rule: weigh each window's points, then accept, move or refine it."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array
from previse.engines.native.compiler import helper, kernel
from previse.engines.native.elementary import exp

#: An integral's state. One that ends as MOVING has no finite mass or variance, and one that ends EMPTY has none.
MOVING, EMPTY, DONE, ROUGH = range(4)
FEWEST, MOST = 32, 256
#: A point whose share of the mass, or of the reported variance, is below this does not matter.
_NEGLIGIBLE = 1e-11
_DEPTH = float(-np.log(_NEGLIGIBLE))


@kernel
def place(rows: Array, windows: Array, z: Array) -> None:
    for k in range(len(rows)):
        low, out = windows[rows[k], 0], z[k]
        step = (windows[rows[k], 1] - low) / (len(out) - 1)
        for point in range(len(out)):
            out[point] = low + step * np.float64(np.int32(point))


@helper
def _moments(weights: Array, values: Array, mass: float) -> tuple[float, float, float, float]:
    """The mean and three central moments. Values with no weight may be infinite."""
    mean = 0.0
    for point in range(len(weights)):
        mean += weights[point] * (values[point] if weights[point] > 0.0 else 0.0)
    mean /= mass
    second = third = fourth = 0.0
    for point in range(len(weights)):
        gap = values[point] - mean if weights[point] > 0.0 else 0.0
        share = weights[point] * gap * gap
        second += share
        third += share * gap
        fourth += share * gap * gap
    return mean, second / mass, third / mass, fourth / mass


@helper
def _disagreement(weights: Array, values: Array, mass: float, mean: float, variance: float) -> float:
    """How far the odd points' mass, mean and variance are from the even points'."""
    zeroth = first = second = 0.0
    for point in range(len(weights)):
        gap = values[point] - mean if weights[point] > 0.0 else 0.0
        signed = -weights[point] if point & 1 else weights[point]
        zeroth += signed
        first += signed * gap
        second += signed * gap * gap
    if not variance > 1e-26 * mean * mean:
        return abs(zeroth) / mass
    return (abs(zeroth) + 0.3 * abs(first) / np.sqrt(variance) + 0.03 * abs(second) / variance) / mass


@helper
def _hidden_peaks(logs: Array, top: float) -> tuple[int, int]:
    """The first and last local maxima that are so sharp that mass may lie unseen beside them."""
    first, last = len(logs), -1
    for point in range(1, len(logs) - 1):
        here, before, after = logs[point], logs[point - 1], logs[point + 1]
        if here >= before and here > after:
            drop = here - (before if before < after else after)
            if drop > 6.0 and here + drop > top - _DEPTH:
                first, last = point if last < 0 else first, point
    return first, last


@helper
def _matters(weight: float, value: float, mass: float, mean: float, variance: float) -> bool:
    spread = weight * (value - mean) ** 2
    return weight > _NEGLIGIBLE * mass or (
        variance > 1e-26 * mean * mean and spread > 30 * _NEGLIGIBLE * mass * variance
    )


@helper
def _move(window: Array, z: Array, weights: Array, first: int, last: int) -> int:
    """Fit the window to the points that matter. Only one that already fits them is given more points."""
    count, width = len(z), window[1] - window[0]
    window[0] = z[first - 1] if first > 0 else window[0] - width * (2.0 if weights[0] > 1e-3 else 0.25)
    window[1] = z[last + 1] if last < count - 1 else window[1] + width * (2.0 if weights[last] > 1e-3 else 0.25)
    if first == 0 or last == count - 1 or window[1] - window[0] < 0.75 * width:
        return MOVING
    if count >= MOST:
        return ROUGH
    window[2] = count + 16 if count < 64 else 2 * count
    return MOVING


@kernel
def weigh(
    rows: Array, cavity: tuple[Array, ...], points: Array, likelihoods: Array, reported: Array, reports: bool,
    tolerance: float, scratch: Array, windows: Array, table: Array, status: Array,
) -> None:  # fmt: skip
    logs, weights = scratch[0], scratch[1]
    for k in range(len(rows)):
        row, z, values, likelihood = rows[k], points[k], reported[k], likelihoods[k]
        centre, precision, slope, window = cavity[0][row], cavity[1][row], cavity[2][row], windows[row]
        for point in range(len(z)):
            gap = z[point] - centre
            log = likelihood[point] + gap * (slope - 0.5 * precision * gap)
            logs[point] = log if log < np.inf else -np.inf
        top = -np.inf
        for point in range(len(z)):
            top = logs[point] if logs[point] > top else top
        if top == -np.inf:
            # Look more closely, and then further afield.
            growth = 0.0 if len(z) < MOST else 0.25 * (window[1] - window[0])
            window[0], window[1], window[2], status[row] = window[0] - growth, window[1] + growth, MOST, EMPTY
            continue
        mass = 0.0
        for point in range(len(z)):
            weights[point] = exp(logs[point] - top)
            mass += weights[point]
        mean, variance, third, fourth = _moments(weights, z, mass)
        error = _disagreement(weights, z, mass, mean, variance)
        value_mean, value_variance = mean, variance
        if reports:
            value_mean, value_variance, _, _ = _moments(weights, values, mass)
            value_error = _disagreement(weights, values, mass, value_mean, value_variance)
            error = value_error if value_error > error else error
        first, last = 0, len(z) - 1
        while not _matters(weights[first], values[first], mass, value_mean, value_variance):
            first += 1
        while not _matters(weights[last], values[last], mass, value_mean, value_variance):
            last -= 1
        first_peak, last_peak = _hidden_peaks(logs, top)
        if error <= tolerance and last_peak < 0 and first > 0 and last < len(z) - 1:
            out = table[row]
            out[0] = top + np.log(mass * (window[1] - window[0]) / (len(z) - 1))
            out[1], out[2], out[5], out[6] = mean, variance, value_mean, value_variance
            out[3], out[4] = third / (variance * np.sqrt(variance)), fourth / (variance * variance) - 3.0
            status[row] = DONE
        else:
            first, last = first if first < first_peak else first_peak, last if last > last_peak else last_peak
            status[row] = _move(window, z, weights, first, last)
