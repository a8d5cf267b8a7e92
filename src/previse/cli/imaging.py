"""The commands that read and write images."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from previse.api.arguments import seed_from, tail_chances, whole_number
from previse.api.maps import compare_maps, make_maps
from previse.api.model import load
from previse.api.scans import read_scan
from previse.errors import DataError, listing
from previse.files.images import is_image
from previse.files.inputs import read_table
from previse.inference.case import Case
from previse.inference.methods.update import require_method
from previse.views.tables import paragraphs


def map_scan(
    model: Path, paths: list[Path], out: Path, mask: Path | None, inputs: list[str], node: str | None, method: str,
    level: float, seed: int | None, ess: int, encoding: str | None,
) -> None:  # fmt: skip
    if not all("=" in each for each in inputs):
        raise DataError("write each input as NAME=VALUES, as in --input TE=4,8,12 or --input B1=b1.nii.gz.")
    tail_chances(level)
    graph, given = load(model).graph, {name.strip(): values for name, _, values in (e.partition("=") for e in inputs)}
    tables = [read_table(path, encoding) for path in paths if not is_image(path)]
    scan = read_scan(graph, list(filter(is_image, paths)), tables, mask, given, node)
    key = seed_from(seed)
    record = make_maps(
        Case(graph, (scan.shared,), require_method(method), key, whole_number(ess, "ess")), scan, out, level
    )
    tally = listing([f"{count:,} {status}" for status, count in record["voxels"].items()])
    print(
        paragraphs(
            [f"Voxels: {tally}.", *record["plan"].splitlines(), f"Wrote {listing(record['maps'], 40)} to {out}."]
        )
    )


def compare_folders(folders: dict[str, Path], prior: Any, out: Path | None) -> None:
    if out is None:
        raise DataError("maps of each model's probability need a folder. Name it with --out.")
    favoured = compare_maps(folders, prior, out)
    tally = listing([f"{name} in {count:,}" for name, count in favoured.items()])
    print(paragraphs([f"The most probable model, by voxels: {tally}.", f"Wrote each model's probability to {out}."]))
