"""What the commands print and write."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from previse.api.diagnosis import Diagnosis, source_names
from previse.api.model import Model
from previse.api.posterior import SHOWN, Posterior
from previse.errors import DataError
from previse.files.delimited import write_csv, write_rows
from previse.views.tables import figure, frame_cells, printable, text_table


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False, default=str))


def report_posterior(
    posterior: Posterior, level: float | None, everything: bool, out: Path | None, as_json: bool
) -> None:
    if out is not None:
        write_csv(out, posterior._rows(level))
    if as_json:
        print_json(posterior.to_dict())
    else:
        print(posterior.to_text(level, None if everything else SHOWN))


def report_draws(model: Model, data: Any, count: int, seed: int | None, out: Path | None, as_json: bool) -> None:
    prior = model._prior(data)
    draws = prior.draws(count, rng=seed)
    if as_json:
        print_json({"nodes": {name: prior._plain_draws(name, each) for name, each in draws.items()}})
    if out is not None:
        write_csv(out, prior._simulated_rows(draws))
    elif not as_json:
        write_rows(sys.stdout, prior._simulated_rows(draws))


def _plain_rows(frame: Any) -> list[list[Any]]:
    cells = frame.astype(object).where(frame.notna(), None)
    return [list(frame.columns), *cells.to_numpy().tolist()]


def report_frame(frame: Any, everything: bool, out: Path | None, as_json: bool, heading: str = "") -> None:
    if out is not None:
        write_csv(out, _plain_rows(frame))
    if as_json:
        header, *rows = _plain_rows(frame)
        print_json([dict(zip(header, row, strict=True)) for row in rows])
        return
    shown = frame if everything else frame[:SHOWN]
    header, cells = frame_cells(shown, range(1, len(shown) + 1))
    rest = [[f"... and {len(frame) - len(shown):,} more"]] * (len(shown) < len(frame))
    print(heading + text_table(header, cells + rest))


def report_diagnosis(diagnosis: Diagnosis, target: str | None, out: Path | None) -> None:
    moved = None if target is None else diagnosis.influence(target)
    if out is not None:
        write_csv(
            out, _plain_rows(diagnosis.sources if moved is None else diagnosis.sources.assign(shift=moved["shift"]))
        )
    print(diagnosis)
    if moved is not None:
        cells = frame_cells(moved[["shift", "shift_in_sds"]][:10], source_names(moved[:10]))
        print(f"\nThe sources that most moved {printable(str(target))}:\n{text_table(*cells)}")


def with_clean_runs(posterior: Posterior, ranked: Any, target: str, **goal: Any) -> Any:
    """Each count takes some tens of updates, so only the best few tests get one."""
    inputs = [name for name in ranked.columns if name in posterior._case.graph.names]
    if not inputs:
        raise DataError("clean runs are counted for a table of tests. Give it with --candidates.")
    runs = [posterior.clean_runs(target, ranked[inputs][k : k + 1], **goal) for k in range(min(len(ranked), 5))]
    counts = ["never" if each is None else each for each in runs] + [None] * (len(ranked) - len(runs))
    return ranked.assign(clean_runs=np.array(counts, object))


def report_ranking(
    posterior: Posterior, target: str, ranked: Any, everything: bool, out: Path | None, as_json: bool
) -> None:
    if posterior._case.graph.has_discrete:
        report_frame(ranked, everything, out, as_json)
        return
    now = posterior.evaluate(target)
    mean, sd = float(np.ravel(now.mean)[0]), float(np.ravel(now.sd)[0])
    lines = [f"{printable(target)} is now {figure(mean, sd)}, with an sd of {figure(sd)}."]
    if "chosen" in ranked:
        chosen = ranked[ranked["chosen"] > 0]
        left = np.sqrt(chosen["variance_left"].min()) if len(chosen) else sd
        lines.append(
            f"The {len(chosen):,} chosen tests cost {chosen['cost'].sum():g}, and should leave an sd of about "
            f"{figure(left)}."
        )
        # Whatever is chosen is shown, however low it ranks alone.
        if not (everything or as_json or out):
            ranked = ranked[(ranked["chosen"] > 0) | (np.arange(len(ranked)) < 10)]
            everything = True
    report_frame(ranked, everything, out, as_json, "\n".join(lines) + "\n\n")
