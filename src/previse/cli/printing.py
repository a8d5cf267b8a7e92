"""What the commands print and write."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from previse.api.model import Model
from previse.api.posterior import SHOWN, Posterior, as_plain
from previse.errors import DataError
from previse.files.delimited import write_csv, write_rows
from previse.views.tables import summary_rows


def protect_inputs(out: Path | None, inputs: list[Path]) -> None:
    if out is not None and out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise DataError(f"{out} is one of the inputs, and writing would replace it. Choose another name.")


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False, default=str))


def report_posterior(
    posterior: Posterior, level: float | None, everything: bool, out: Path | None, as_json: bool
) -> None:
    if out is not None:
        write_csv(out, summary_rows(posterior._summary(level)))
    if as_json:
        print_json(posterior.to_dict())
    else:
        print(posterior.to_text(level, None if everything else SHOWN))


def report_draws(model: Model, data: Any, count: int, seed: int | None, out: Path | None, as_json: bool) -> None:
    prior = model._prior(data)
    draws = prior.draws(count, rng=seed)
    if as_json:
        print_json(
            {"nodes": {name: {"labels": prior[name].labels, "draws": as_plain(each)} for name, each in draws.items()}}
        )
    if out is not None:
        write_csv(out, prior._simulated_rows(draws))
    elif not as_json:
        write_rows(sys.stdout, prior._simulated_rows(draws))
