"""The pictures. Each takes plain arrays and labels, and draws on the axes that it is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.errors import DataError
from previse.views.figures import ACCENT, DATA, PRIOR, REVISED, panels, plain, title

#: A mean and the ends of an interval, each by element.
Spread = tuple[Array, Array, Array]
_MOST_POINTS = 2000


def _rows(axes: Any, labels: Sequence[Any]) -> Array:
    axes.set_yticks(range(len(labels)), list(map(plain, labels)))
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return np.arange(len(labels))


def _legend(axes: Any) -> None:
    axes.legend(
        frameon=False, fontsize=8, loc="lower right", bbox_to_anchor=(1, 0.99), ncols=3, borderpad=0
    ).set_in_layout(False)


def side_by_side(axes: Any, labels: Sequence[Any], prior: Spread | None, revised: Spread) -> None:
    places = _rows(axes, labels)
    for spread, shift, colour, name in (
        (prior, -0.17, PRIOR, "prior"),
        (revised, 0.17 * (prior is not None), REVISED, "revised"),
    ):
        if spread is not None:
            axes.hlines(places + shift, spread[1], spread[2], color=colour, linewidth=2)
            axes.plot(
                spread[0],
                places + shift,
                "o",
                color=colour,
                markersize=4,
                label=f"{name}: mean, 90% interval" if name == "revised" else name,
            )
    _legend(axes)


def bars(
    axes: Any, labels: Sequence[Any], values: Array, name: str, marked: Any = False, before: Array | None = None
) -> None:
    places = _rows(axes, labels)
    axes.barh(places, values, 0.6, color=[ACCENT if each else REVISED for each in np.broadcast_to(marked, len(places))])
    if before is not None:
        axes.plot(before, places, "|", color=DATA, markersize=12, label="prior")
        _legend(axes)
    axes.set_xlabel(plain(name, 80), fontsize=9)


def band(axes: Any, x: Array, spread: Spread, label: Any = None) -> None:
    """Many points are pooled into runs, each shown by its mean and its widest ends."""
    if len(x) > _MOST_POINTS:
        starts = np.linspace(0, len(x), _MOST_POINTS, endpoint=False).astype(int)
        mean = np.add.reduceat(spread[0], starts) / np.diff([*starts, len(x)])
        x, spread = x[starts], (mean, np.fmin.reduceat(spread[1], starts), np.fmax.reduceat(spread[2], starts))
    (line,) = axes.plot(
        x, spread[0], linewidth=1.3, **({"color": REVISED} if label is None else {"label": f" {plain(label)}"})
    )
    axes.fill_between(x, spread[1], spread[2], color=line.get_color(), alpha=0.22, linewidth=0)
    if label is not None:
        _legend(axes)


def dots(axes: Any, x: Array, y: Array, level: bool = False) -> None:
    """With `level`, they are standardised errors, about zero."""
    axes.plot(x, y, ".", color=DATA, markersize=4 if len(x) < 300 else 1.5, alpha=0.7, rasterized=len(x) > _MOST_POINTS)
    for height in (-2, 0, 2) * level:
        axes.axhline(height, color=PRIOR, linewidth=0.8, linestyle=":" if height else "-")


def corner(names: Sequence[str], draws: Array) -> Any:
    """Each quantity's marginal on the diagonal, and each pair's joint below it."""
    size = max(4.0, 1.7 * len(names))
    figure, axes = panels([0.9 * size / len(names)] * len(names), len(names), size)
    ends = [
        tuple(each) if each[0] < each[1] else (each[0] - 1, each[0] + 1)
        for each in np.quantile(draws, [0.002, 0.998], axis=1).T
    ]
    for (i, j), each in np.ndenumerate(axes):
        if j > i:
            each.remove()
            continue
        if i == j:
            each.hist(draws[i], 45, range=ends[i], color=REVISED, histtype="stepfilled", density=True)
        else:
            each.hist2d(draws[j], draws[i], 35, range=[ends[j], ends[i]], cmap="Blues", rasterized=True)
        each.set_xlim(ends[j])
        each.locator_params(nbins=3)
        each.tick_params(labelbottom=i == len(names) - 1, labelleft=j == 0 < i, left=i != j)
        each.set(xlabel=plain(names[j]) * (i == len(names) - 1), ylabel=plain(names[i]) * (j == 0 < i))
    return figure


def traces(names: Sequence[str], chains: Array) -> Any:
    """By quantity, chain and step. The first few chains are shown."""
    figure, axes = panels([1.3] * len(names))
    for each, name, own in zip(axes.flat, names, chains, strict=True):
        each.plot(own[:4, :_MOST_POINTS].T, linewidth=0.6)
        title(each, name)
    axes[-1, 0].set_xlabel("step", fontsize=9)
    return figure


def slices(name: str, volume: Array) -> Any:
    """Six planes along the last axis, among those that hold anything."""
    filled = np.flatnonzero(np.isfinite(volume).any(axis=(0, 1)))
    if not len(filled):
        raise DataError(f"{name} holds no values. Check its status map.")
    chosen = np.unique(filled[(np.linspace(0.1, 0.9, 6) * len(filled)).astype(int)])
    figure, axes = panels([2.3] * -(-len(chosen) // 3), min(3, len(chosen)))
    low, high = np.quantile(volume[np.isfinite(volume)], [0.02, 0.98])
    for each in axes.flat:
        each.set_axis_off()
    for each, k in zip(axes.flat, chosen, strict=False):
        image = each.imshow(volume[:, :, k].T, origin="lower", vmin=low, vmax=high, interpolation="nearest")
        each.set_title(f"slice {k}", fontsize=9)
    figure.colorbar(image, ax=axes, shrink=0.8, label=plain(name))
    return figure
