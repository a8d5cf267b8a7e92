"""Which picture shows what. Each call returns a Matplotlib figure."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from previse.api.chains import MarkovQuantity
from previse.api.exports import own_chains
from previse.api.posterior import Posterior
from previse.api.quantity import Quantity
from previse.api.tracks import Chances
from previse.errors import ModelError, PreviseError, suggestion
from previse.files.images import Image
from previse.inference.binding.values import Value, labels_at
from previse.inference.building.program import Variable
from previse.inference.data.labels import text_of
from previse.inference.solution import Solution
from previse.language.expressions import col
from previse.views import plots
from previse.views.figures import panels, plain, title
from previse.views.tables import element_name

_MOST_ROWS, _MOST_PANELS, _MOST_JOINT = 30, 10, 6
_ENDS = np.array([0.05, 0.95])
#: A panel's title, its height, and what draws it.
Panel = tuple[str, float, Callable[[Any], None]]


def _figure(found: list[Panel], lacking: str) -> Any:
    if not found:
        raise ModelError(lacking)
    figure, axes = panels([height for _, height, _ in found[:_MOST_PANELS]])
    for each, (name, _, draw) in zip(axes.flat, found, strict=False):
        title(each, name)
        draw(each)
    if len(found) > _MOST_PANELS:
        figure.supxlabel(f"{len(found) - _MOST_PANELS:,} more are not shown. Name the ones that you want.", fontsize=9)
    return figure


def _spread(solution: Solution, name: str, elements: np.ndarray) -> plots.Spread:
    found, ends = solution.estimates(name), np.full((len(elements), 2), np.nan)
    if (known := ~found.unidentified[elements]).any():
        ends[known] = solution.quantiles(name, elements[known], _ENDS)
    return found.mean[elements], ends[:, 0], ends[:, 1]


def _times(quantity: Quantity) -> np.ndarray:
    program, axis = quantity._solution.program, quantity.axes[0]
    for line in program.evaluator.timelines.values():
        if line.times is not None and (line.axis is axis or line.axis.rows is axis):
            times = line.times if line.clock is None else line.times.view("datetime64[us]")
            return times if line.axis is axis else times[line.axis.codes]
    return axis.labels.values


def _is_in_time(quantity: Any) -> bool:
    return bool(getattr(quantity, "axes", ())) and quantity._solution.program.evaluator.is_time(quantity.axes[0])


def _over_time(posterior: Posterior, quantity: Quantity, axes: Any) -> None:
    times, names = _times(quantity), labels_at(quantity.axes[1:], np.arange(np.prod(quantity.shape[1:], dtype=int)))
    order, width = np.argsort(times, kind="stable"), len(names)
    if isinstance(quantity, MarkovQuantity):
        spread: Any = (quantity.probs.ravel(),) * 3
    else:
        spread = _spread(quantity._solution, quantity.name, quantity.elements)
    for k, name in enumerate(names[:6]):
        plots.band(axes, times[order], tuple(each[k::width][order] for each in spread), name)
    graph = quantity._solution.program.evaluator.graph
    for child in (posterior[each] for each in graph.children.get(quantity.name, ()) if each in posterior):
        mean = getattr(child.variable.node.definition, "mean", None)
        if getattr(mean, "name", "") == quantity.name and child.variable.observed is not None and _is_in_time(child):
            plots.dots(axes, _times(child), child.variable.observed.reshape(child.shape[0], -1))


def _beliefs(posterior: Posterior, names: list[str]) -> Any:
    found: list[Panel] = []
    for quantity in map(posterior.__getitem__, names):
        name = quantity.name
        if isinstance(quantity, Chances):
            before = posterior._before.probs(posterior._node(name))  # type: ignore[attr-defined]
            draw = partial(
                plots.bars,
                labels=quantity.states[:_MOST_ROWS],
                values=quantity.probs[:_MOST_ROWS],
                name="probability",
                before=before[:_MOST_ROWS],
            )
            found.append((name, 0.9 + 0.25 * min(len(before), _MOST_ROWS), draw))
        elif _is_in_time(quantity) and quantity.shape[0] > 1 and quantity.variable.observed is None:
            found.append((name, 2.4, partial(_over_time, posterior, quantity)))
        elif len(elements := quantity.variable.unseen) and (len(names) == 1 or quantity.variable.observed is None):
            shown = min(len(elements), _MOST_ROWS)
            note = f": the {shown} highest of {len(elements):,}" * (shown < len(elements))
            found.append((name + note, 0.75 + 0.25 * shown, partial(_elements, posterior, quantity, elements)))
    return _figure(found, "nothing here is uncertain, so there is nothing to plot.")


def _elements(posterior: Posterior, quantity: Quantity, elements: np.ndarray, axes: Any) -> None:
    if len(elements) > _MOST_ROWS:
        elements = elements[np.argsort(-quantity.estimates.mean[elements])[:_MOST_ROWS]]
    before = None
    with suppress(PreviseError):
        prior = posterior._prior_of(quantity.name)
        before = prior and _spread(prior, quantity.name, elements)
    labels = [
        ", ".join(map(str, e)) if isinstance(e, tuple) else "" if e is None else e
        for e in labels_at(quantity.axes, elements)
    ]
    after = _spread(quantity._solution, quantity.name, elements)
    plots.side_by_side(axes, labels, before, after)  # type: ignore[arg-type]
    # A vague prior would squeeze what was learnt to a dot.
    low, high = np.nanmin([*after[1], np.inf]), np.nanmax([*after[2], -np.inf])
    if low < high and np.ptp(axes.get_xlim()) > 12 * (high - low):
        axes.set_xlim(low - 3 * (high - low), high + 3 * (high - low))


def _singles(posterior: Posterior, names: list[str]) -> list[tuple[Quantity, int]]:
    quantities = [each for each in map(posterior.__getitem__, names) if not hasattr(each, "states")]
    found = [
        (each, k)
        for each in quantities
        if each.variable.observed is None
        for k in range(min(len(each.elements), _MOST_JOINT))
    ]
    if not found:
        raise ModelError("that picture is of uncertain numerical nodes, and there are none.")
    return found[:_MOST_JOINT]


def _named(singles: list[tuple[Quantity, int]]) -> list[str]:
    return [element_name(each.name, labels_at(each.axes, np.array([k]))[0]) for each, k in singles]


def _joint(posterior: Posterior, names: list[str]) -> Any:
    singles = _singles(posterior, names)
    wanted, solution = list(dict.fromkeys(each.name for each, _ in singles)), singles[0][0]._solution
    if any(each._solution is not solution for each, _ in singles):
        raise ModelError("these nodes were not solved together. Plot them apart.")
    count = int(np.clip(2e7 // sum(len(posterior[name].elements) for name in wanted), 500, 30_000))
    drawn = dict(zip(wanted, solution.draw_nodes(wanted, count, np.random.default_rng(0)), strict=True))
    return plots.corner(_named(singles), np.array([drawn[each.name][k] for each, k in singles]))


def _trace(posterior: Posterior, names: list[str]) -> Any:
    chains = own_chains(posterior) or {}
    if not chains.keys() & set(names):
        raise ModelError('these were not sampled as one density, so they have no trace. Update with method="mcmc".')
    singles = _singles(posterior, [name for name in names if name in chains])
    return plots.traces(
        _named(singles), np.array([chains[e.name].reshape(*chains[e.name].shape[:2], -1)[..., k] for e, k in singles])
    )


def _readings(posterior: Posterior, names: list[str]) -> list[Quantity]:
    found = [each for each in map(posterior.__getitem__, names) if not hasattr(each, "states")]
    return [each for each in found if each.variable.observed is not None and each.axes]


def _innovations(posterior: Posterior, names: list[str]) -> Any:
    found: list[Panel] = [
        (
            f"{each.name}: standardised innovations",
            2.0,
            partial(plots.dots, x=_times(each), y=each.innovations.reshape(each.shape[0], -1), level=True),
        )
        for each in _readings(posterior, names)
        if _is_in_time(each)
    ]
    return _figure(found, "innovations are of normal readings on linear chains, and there are none.")


def _across(quantity: Quantity) -> tuple[np.ndarray, str]:
    """What a fit is drawn against: time; or its one varying input; or else the row."""
    program, name = quantity._solution.program, quantity.name
    if _is_in_time(quantity) and len(quantity.axes) == 1:
        return _times(quantity), ""
    graph, varying = program.evaluator.graph, []
    for column in sorted(graph.inputs_of(graph.nodes[name]) - graph.label_columns - graph.records):
        with suppress(PreviseError):
            value: Value = program.evaluator.number(col(column))
            if np.ptp(values := np.broadcast_to(value.on(quantity.axes), len(quantity.elements))) > 0:
                varying.append((values, column))
    indexed = graph.inputs_of(graph.nodes[name]) & graph.label_columns
    return varying[0] if len(varying) == 1 and not indexed else (np.arange(len(quantity.elements)), "row")


def _expected(quantity: Quantity, which: int, solution: Solution) -> Solution:
    """The mean or the variance of a reading, given the nodes."""
    variable = solution.program.variables[quantity.name]
    own = variable.prediction and variable.prediction.distribution.moments(**variable.prediction.parameters)
    if not own:
        raise ModelError(f"{quantity.name} has no one expected value for each row to plot against its data.")
    return solution.about(Variable(variable.node, variable.axes, own[which] + np.zeros(len(quantity.elements))))


def _fit(posterior: Posterior, names: list[str]) -> Any:
    found: list[Panel] = []
    for quantity in _readings(posterior, names):
        with np.errstate(all="ignore"):
            mean, noise = (quantity._solution.mapped(partial(_expected, quantity, k)) for k in (0, 1))
            (x, across), observed = _across(quantity), np.asarray(quantity.variable.observed)
            spread, order = _spread(mean, quantity.name, quantity.elements), np.argsort(x, kind="stable")
            errors = (observed - spread[0]) / np.sqrt(noise.estimates(quantity.name).mean)

        def fitted(axes: Any, x: Any = x, order: Any = order, spread: Any = spread, observed: Any = observed) -> None:
            plots.band(axes, x[order], tuple(each[order] for each in spread))
            plots.dots(axes, x, observed)

        def residuals(axes: Any, x: Any = x, errors: Any = errors, across: str = across) -> None:
            plots.dots(axes, x, errors, level=True)
            axes.set_xlabel(plain(across), fontsize=9)

        found += [
            (f"{quantity.name}: data, and expected value", 2.4, fitted),
            ("residuals, in sds of the noise", 1.5, residuals),
        ]
    return _figure(found, "a fit is of a data node with rows observed, and there is none.")


KINDS = {"beliefs": _beliefs, "joint": _joint, "trace": _trace, "fit": _fit, "innovations": _innovations}


def plot_posterior(posterior: Posterior, names: tuple[str, ...], kind: str) -> Any:
    if kind not in KINDS:
        raise ModelError(f"there is no kind of plot {kind!r}. {suggestion(str(kind), KINDS)}")
    return KINDS[kind](posterior, list(names or posterior))


def plot(thing: Any) -> Any:
    """A picture of a posterior, of the table from `rank` or `compare`, or of a map given as a file or an array."""
    if isinstance(thing, Posterior):
        return thing.plot()
    if isinstance(thing, str | os.PathLike):
        image = Image.open(Path(thing))
        return plots.slices(image.path.name.partition(".nii")[0], image.voxels()[:, 0].reshape(image.shape))
    if isinstance(thing, np.ndarray) and thing.ndim in (2, 3):
        return plots.slices("", np.atleast_3d(thing))
    columns = list(getattr(thing, "columns", ()))
    if "probability" not in columns and "per_cost" not in columns:
        raise ModelError("plot takes a posterior, the table from rank or compare, a NIfTI file, or an array of voxels.")
    shown = thing[:_MOST_ROWS]
    if "probability" in columns:
        name = "Models"
        draw = partial(plots.bars, labels=list(shown.index), values=shown["probability"], name="probability")
    else:
        inputs = shown[[each for each in columns[: columns.index("reduction")] if each != "cost"]].to_numpy().tolist()
        labels, chosen = [", ".join(map(text_of, row)) for row in inputs], shown.get("chosen", 0) > 0
        name = "Tests, best first" + "; those chosen are in orange" * ("chosen" in columns)
        draw = partial(
            plots.bars,
            labels=labels,
            values=shown["per_cost"],
            name="variance removed for each unit of cost",
            marked=chosen,
        )
    return _figure([(name, 1.0 + 0.25 * len(shown), draw)], "")
