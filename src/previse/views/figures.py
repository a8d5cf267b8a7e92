"""Figures that belong to no global state, and users' text made safe for them."""

from __future__ import annotations

import io
import warnings
from functools import cache
from typing import Any

from previse.errors import extra
from previse.views.tables import printable

PRIOR, REVISED, DATA, ACCENT = "#9aa3ad", "#1f5fa8", "#222222", "#c8551b"


def plain(text: Any, most: int = 40) -> str:
    """Matplotlib would typeset what lies between dollar signs."""
    shown = printable(str(text))
    return (shown if len(shown) <= most else f"{shown[: most - 1]}…").replace("$", r"\$")


def rendered(figure: Any, kind: str) -> bytes:
    """In SVG, text stays text, so a browser's own fonts show any script."""
    buffer = io.BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "previse"}
    with extra("matplotlib", "plot").rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            buffer, format=kind, dpi=130, **({"metadata": {"Date": None, "Creator": None}} if kind == "svg" else {})
        )
    return buffer.getvalue()


@cache
def _figure_class() -> type:
    """A notebook shows these without pyplot."""
    return type(
        "Figure", (extra("matplotlib.figure", "plot").Figure,), {"_repr_png_": lambda self: rendered(self, "png")}
    )


def panels(heights: list[float], columns: int = 1, width: float = 7.0) -> tuple[Any, Any]:
    """A figure, and its axes by row and column. Sizes are in inches."""
    figure = _figure_class()(figsize=(width, sum(heights)), layout="constrained")
    axes = figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=9)
    return figure, axes


def title(axes: Any, text: Any) -> None:
    axes.set_title(plain(text, 80), loc="left", fontsize=10, fontweight="bold")
