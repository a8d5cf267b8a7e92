"""What goes into a posterior's report."""

from __future__ import annotations

import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from previse import __version__
from previse.api.pictures import plot, plot_posterior
from previse.api.posterior import Posterior
from previse.errors import ModelError, PreviseError, UnidentifiedError, listing
from previse.files.text import replacing
from previse.inference.data.tables import Table
from previse.language.writer import write_nodes, write_value
from previse.views import tables
from previse.views.figures import rendered
from previse.views.report import Chapter, Grid, Picture, page

_MOST_ROWS, _MOST_LINES = 40, 200
_CAPTIONS = {
    "beliefs": "What is believed now: means with 90% intervals, beside the prior where there is one.",
    "joint": "Each parameter's distribution, and each pair's. A tilted cloud means that the data cannot tell them "
    "apart.",
    "fit": "The data beside their expected values. Most residuals should lie within ±2, with no pattern.",
    "innovations": "Each reading's error when predicted from those before it. About 95% should lie within ±2.",
    "trace": "The sampler's chains. They should overlap, with no drift.",
}


def _pictures(posterior: Posterior, *kinds: str) -> list[Any]:
    """Those of these kinds that the model has."""
    found = []
    for kind in kinds:
        try:
            found.append(Picture(_CAPTIONS[kind], rendered(plot_posterior(posterior, (), kind), "svg")))
        except (ModelError, UnidentifiedError):
            continue
    return found


def _results(posterior: Posterior) -> Chapter:
    try:
        cells = posterior._cells(0.9, _MOST_ROWS)
    except ModelError:
        cells = posterior._cells(None, _MOST_ROWS)
    explained = "The prior is what was believed before the data, and sd is the standard deviation."
    explained += " Each quantity lies between lower and upper with a probability of 90%." * any(
        "lower" in each[0] for each in cells
    )
    is_fit = any("grid" in step.method or "Metropolis" in step.method for step in posterior.plan.steps)
    joint = _pictures(posterior, "joint") if is_fit and len(posterior.plan.steps) == 1 else []
    return Chapter(
        "Results",
        [*_pictures(posterior, "beliefs"), explained, *(Grid("", *each) for each in cells if each[1]), *joint],
    )


def _diagnostics(posterior: Posterior) -> Chapter:
    parts = _pictures(posterior, "fit", "innovations", "trace")
    if posterior._has_sources:
        try:
            parts += [Grid(name, header, rows) for name, header, rows in posterior.diagnose()._parts if rows]
        except PreviseError as error:
            parts.append(f"The sources could not be checked against each other: {error}")
    return Chapter("Diagnostics", parts or ["There are none for this kind of model."])


def _described(table: Table, used: set[str]) -> list[str]:
    names = [name for name in table.cells if name in used]
    digest = sha256(repr([(name, np.asarray(table.cells[name]).tolist()) for name in sorted(names)]).encode())
    return [table.title, listing(names, 12) or "none", f"{table.size:,}", digest.hexdigest()[:12]]


def _data(posterior: Posterior) -> Chapter:
    case, parts = posterior._case, list[Any](posterior._opening_lines())
    if rows := [_described(table, case.graph.names) for batch in case.batches for table in batch.tables]:
        parts.append(Grid("", ["table", "columns used", "rows", "fingerprint"], rows, 2))
        parts.append("A fingerprint is the start of a SHA-256 hash of the cells used. It changes if any of them does.")
    if values := [
        f"{k} = {write_value(v, brief=True)}"
        for b in case.batches
        for k, v in b.constants.items()
        if k in case.graph.names
    ]:
        parts.append(f"Single values: {listing(values, 30)}.")
    return Chapter("Data", parts)


def write_report(posterior: Posterior, path: Path, title: str, ranked: Any) -> None:
    lines = write_nodes(posterior._case.graph.nodes.values(), brief=True).splitlines()
    code = "\n".join(lines[:_MOST_LINES] + [f"# and {len(lines) - _MOST_LINES:,} more"] * (len(lines) > _MOST_LINES))
    graph = Picture("The model as a graph. Arrows point from a cause to what it affects.", posterior.draw().rendered())
    chapters = [_results(posterior), _diagnostics(posterior), Chapter("Model", [graph], code), _data(posterior)]
    if ranked is not None:
        shown, caption = ranked[:_MOST_ROWS], "Candidate tests, by how much each would teach for its cost."
        table = Grid("", *tables.frame_cells(shown, range(1, len(shown) + 1)))
        chapters.insert(1, Chapter("What to test next", [Picture(caption, rendered(plot(ranked), "svg")), table]))
    chapters.append(Chapter("How it was computed", list(posterior._closing_lines())))
    text = page(title, f"Made by Previse {__version__} on {datetime.date.today():%Y-%m-%d}.", chapters)
    with replacing(path) as file:
        file.write(text)
