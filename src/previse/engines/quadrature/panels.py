"""Rough integrands, by Clenshaw-Curtis panels that are halved wherever they disagree with half their points."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from previse.engines.arrays import Array

_FIRST_PANELS, _MOST_HALVINGS, _MOST_PANELS = 16, 44, 2000
#: The error allowed to one panel, and to a whole integral that runs out of halvings, as shares of it.
_PANEL_ERROR, _WHOLE_ERROR = 1e-8, 1e-3


@cache
def _rule() -> tuple[Array, Array, Array]:
    """Seventeen points on [0, 1], their weights, and those weights less the nine-point rule's."""

    def weights(count: int) -> Array:
        orders = np.arange(count)
        integrals = np.where(orders % 2, 0.0, 1 / (1 - (orders - orders % 2) ** 2))
        return np.linalg.solve(np.cos(np.outer(orders, orders) * np.pi / (count - 1)), integrals)

    difference = weights(17)
    difference[::2] -= weights(9)
    return 0.5 * (1 - np.cos(np.arange(17) * np.pi / 16)), weights(17), difference


def integrate_panels(
    log_integrand: Callable[[Array, Array], tuple[Array, Array]], rows: Array, windows: Array
) -> tuple[Array, Array]:
    """The columns of `Integrals.table` for these rows, and which of them were resolved."""
    nodes, rule, difference = _rule()
    count = len(rows)
    owner = np.repeat(np.arange(count), _FIRST_PANELS)
    width = (windows[rows, 1] - windows[rows, 0])[owner] / _FIRST_PANELS
    low = windows[rows, 0][owner] + width * np.tile(np.arange(_FIRST_PANELS), count)
    z = logs = values = np.zeros((0, len(nodes)))
    for halvings in range(_MOST_HALVINGS + 1):
        new = low[len(z) :, None] + width[len(z) :, None] * nodes
        new_logs, new_values = log_integrand(rows[owner[len(z) :]], new)
        z, values = np.vstack([z, new]), np.vstack([values, new_values])
        logs = np.vstack([logs, np.where(new_logs < np.inf, new_logs, -np.inf)])
        top = np.full(count, -np.inf)
        np.maximum.at(top, owner, logs.max(axis=1))
        heights = np.exp(logs - top[owner, None]) * width[:, None]
        mass = np.bincount(owner, heights @ rule, count)
        heights /= mass[owner, None]
        shown = np.where(heights > 0, values, 0.0)
        value_mean = np.bincount(owner, (heights * shown) @ rule, count)
        squares = heights * (shown - value_mean[owner, None]) ** 2
        value_variance = np.bincount(owner, squares @ rule, count)
        spread = np.where(value_variance > 1e-26 * value_mean**2, value_variance, np.inf)
        error = abs(heights @ difference) + abs(squares @ difference) / spread[owner]
        halve = (error > _PANEL_ERROR) | _may_hide_a_peak(logs, top[owner])
        halve &= np.bincount(owner, minlength=count)[owner] < _MOST_PANELS
        if halvings == _MOST_HALVINGS or not halve.any():
            break
        z, logs, values, half = z[~halve], logs[~halve], values[~halve], width[halve] / 2
        low = np.concatenate([low[~halve], low[halve], low[halve] + half])
        owner = np.concatenate([owner[~halve], owner[halve], owner[halve]])
        width = np.concatenate([width[~halve], half, half])
    mean = np.bincount(owner, (heights * z) @ rule, count)
    gaps = z - mean[owner, None]
    variance, third, fourth = (np.bincount(owner, (heights * gaps**power) @ rule, count) for power in (2, 3, 4))
    shape = third / variance**1.5, fourth / variance**2 - 3
    table = np.column_stack([top + np.log(mass), mean, variance, *shape, value_mean, value_variance])
    return table, ~(np.bincount(owner, error, count) > _WHOLE_ERROR)


def _may_hide_a_peak(logs: Array, top: Array) -> Array:
    """Whether a panel's highest point falls away so fast that mass could lie unseen beside it."""
    panels, highest = np.arange(len(logs)), logs.argmax(axis=1)
    here = logs[panels, highest]
    beside = np.minimum(logs[panels, np.maximum(highest - 1, 0)], logs[panels, np.minimum(highest + 1, 16)])
    return (here - beside > 4) & (beside > -np.inf) & (2 * here - beside > top - 25)
