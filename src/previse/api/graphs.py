"""What the drawing of a model, or of a posterior, says about each node."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from previse.files.text import replacing
from previse.language.distributions import Beliefs
from previse.language.graph import Graph, Node
from previse.language.writer import write_value
from previse.views.drawing import Drawing, Drawn, as_dot

if TYPE_CHECKING:
    from previse.api.posterior import Posterior


def _stated(graph: Graph, node: Node) -> Drawn:
    stated = node.definition
    if node.is_derived:
        return Drawn(node.name, "derived", "", _parents(graph, node))
    level = (
        "discrete"
        if node.name in graph.tabulated
        else "moments only"
        if isinstance(stated, Beliefs)
        else "full distribution"
    )
    kind = type(stated).__name__ + (f", {stated.marginal_name or 'SciPy'}" if isinstance(stated, Beliefs) else "")
    return Drawn(
        node.name,
        level,
        kind,
        _parents(graph, node),
        "" if stated.over is None else write_value(stated.over, brief=True),
    )


def _is_shown(graph: Graph, name: str) -> bool:
    return not graph.is_derived(name) or (
        not name.startswith("_") and bool(graph.nodes_behind(graph.nodes[name].definition))
    )


def _parents(graph: Graph, node: Node) -> list[str]:
    """Hidden derived quantities are looked through."""
    waiting = list(node.parents)
    for name in waiting:
        waiting += [] if _is_shown(graph, name) else [each for each in graph.nodes[name].parents if each not in waiting]
    return [name for name in waiting if _is_shown(graph, name)]


def _revised(drawn: Drawn, posterior: Posterior, shifts: dict[str, float]) -> Drawn:
    if drawn.name not in posterior:
        return drawn
    quantity: Any = posterior[drawn.name]
    seen = posterior._observed().get(drawn.name, 0)
    if not hasattr(quantity, "axes"):
        moved = float(abs(quantity.probs - posterior._before.probs(posterior._node(drawn.name))).max())  # type: ignore[attr-defined]
        state = quantity.states[int(quantity.probs.argmax())]
        return (
            replace(drawn, observed=f"seen: {state}")
            if seen
            else replace(drawn, moved=(f"moved {moved:.2f}", 4 * moved))
        )
    plates = quantity.variable.plates
    plate = " × ".join(
        f"{axis.column or ('rows' if axis.kind == 'rows' else '')} ({axis.size:,})".strip() for axis in plates
    )
    if seen:
        return replace(drawn, plate=plate, observed=f"{seen // len(getattr(quantity, 'states', [0])):,} observed")
    shift = shifts.get(drawn.name, np.nan)
    return replace(
        drawn, plate=plate, moved=(f"moved {'up to ' * bool(plates)}{shift:.2f} sd", shift) if shift >= 0 else ("", 0.0)
    )


def _shifts(posterior: Posterior) -> dict[str, float]:
    shifts = {}
    for section in posterior._sections():
        own = section.columns
        with np.errstate(all="ignore"):
            moves = abs(own["mean"] - own.get("prior_mean", np.nan)) / own.get("prior_sd", np.nan)
        shifts[section.node] = float(moves[np.isfinite(moves)].max(initial=-1))
    return shifts


def draw(graph: Graph, posterior: Posterior | None, path: str | os.PathLike[str] | None) -> Drawing:
    nodes = [_stated(graph, node) for node in graph.nodes.values() if _is_shown(graph, node.name)]
    if posterior is not None:
        shifts = _shifts(posterior)
        nodes = [_revised(each, posterior, shifts) for each in nodes]
    drawing = Drawing(as_dot(nodes))
    if path is not None:
        content = drawing.rendered(Path(path).suffix.lower()[1:])
        with replacing(Path(path), binary=True) as file:
            file.write(content)
    return drawing
