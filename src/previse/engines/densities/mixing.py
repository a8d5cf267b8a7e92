"""How well chains have mixed: effective sample sizes and split R-hat."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import Array
from previse.engines.native.compiler import helper, kernel


@dataclass(frozen=True)
class Mixing:
    mean: Array
    variance: Array
    ess: Array
    rhat: Array


@helper
def _lagged(centred: Array, lag: int) -> float:
    total, later = 0.0, centred[lag:]
    for n in range(len(later)):
        total += centred[n] * later[n]
    return total / max(len(later), 1)


@kernel
def _measure(series: Array, chains: int, out: Array, centred: Array, sums: Array) -> None:
    """Autocorrelations are about the mean of all chains, and are summed while their pairs are positive and falling."""
    count = series.shape[1]
    steps = count // chains
    for k in range(len(series)):
        own, total = series[k], 0.0
        for n in range(count):
            total += own[n] - own[0]
        mean = own[0] + total / count
        for n in range(count):
            centred[n] = own[n] - mean
        variance, time, last = _lagged(centred, 0), -1.0, np.inf
        for lag in range(0, steps - 1, 2):
            last = min(last, (_lagged(centred, lag * chains) + _lagged(centred, (lag + 1) * chains)) / variance)
            if not last > 0:
                break
            time += 2 * last
        between = 0.0
        for half in range(2):
            for c in range(chains):
                sums[c] = 0.0
            for step in range(half * (steps // 2), (half + 1) * (steps // 2)):
                row = centred[step * chains : (step + 1) * chains]
                for c in range(chains):
                    sums[c] += row[c]
            for c in range(chains):
                between += (sums[c] / (steps // 2)) ** 2 / (2 * chains)
        out[0, k], out[1, k] = mean, variance
        out[2, k] = count / max(time, 0.5) if variance > 0 else count
        out[3, k] = math.sqrt(variance / max(variance - between, 0.0) * (1 - 2 / steps)) if variance > 0 else 1.0


def mixing(draws: Array, chains: int) -> Mixing:
    """The last axis runs by step and then by chain."""
    series = np.require(draws, float, ["C", "W"]).reshape(-1, draws.shape[-1])
    out = np.empty((4, len(series)))
    _measure(series, chains, out, np.empty(series.shape[1]), np.empty(chains))
    return Mixing(*out.reshape(4, *draws.shape[:-1]))
