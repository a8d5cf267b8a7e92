"""How much of a quantity's variance an outcome is expected to resolve, by summing over the outcomes."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array

SCORES = np.linspace(-4.5, 4.5, 25)
_WEIGHTS = np.exp(-0.5 * SCORES**2) / np.exp(-0.5 * SCORES**2).sum()
OUTCOMES = 32


def outcome_grid(mean: Array, sd: Array, least: float, whole: bool) -> tuple[Array, Array]:
    """Outcomes that span each test's predictive range, and the width that each stands for.

    Counts are spaced evenly in their square roots, and are consecutive wherever that is closer than one.
    """
    likely, steps = abs(SCORES) <= 3.5, np.arange(OUTCOMES)
    low, high = np.maximum((mean - 4 * sd)[:, likely].min(axis=1), least), (mean + 4 * sd)[:, likely].max(axis=1)
    if whole:
        low = np.floor(low)[:, None]
        outcomes = low + np.maximum(np.round((high[:, None] - low) * (steps / steps[-1]) ** 2), steps)
    else:
        outcomes = np.linspace(low, high, OUTCOMES, axis=1)
    return outcomes, np.gradient(outcomes, axis=1)


def resolution_matrices(signal: Array, form: Array, chances: Array) -> Array:
    """Var E(e | outcome) for each test, e being the standardised signal and then what it leaves of the form.

    `signal` and `form` go by test and score, and `chances` by test, score and outcome.
    """
    first = _standardised(signal)
    form = _standardised(form)
    second = _standardised(form - first * ((first * form) @ _WEIGHTS)[:, None])
    weighted = np.stack([np.ones_like(first), first, second], axis=1) * _WEIGHTS / chances.sum(axis=2)[:, None]
    sums = weighted @ chances
    return (sums[:, 1:] / np.maximum(sums[:, :1], 1e-300)) @ sums[:, 1:].transpose(0, 2, 1)


def _standardised(values: Array) -> Array:
    gaps = values - (values @ _WEIGHTS)[:, None]
    sd = np.sqrt(gaps**2 @ _WEIGHTS)[:, None]
    return gaps / np.where(sd > 1e-9 * abs(values).max(axis=1, keepdims=True), sd, np.inf)
