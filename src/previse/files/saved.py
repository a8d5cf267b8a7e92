"""Saved posteriors: a ZIP archive of one JSON manifest and plain NumPy arrays, with nothing pickled.

It holds what determines the posterior (the model's text, the data that it used and the settings), so it can
be carried on from. Columns that the model does not use are left out, bar the costs of planned tests.
"""

from __future__ import annotations

import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from previse.engines.densities.scheduled import Schedule
from previse.errors import DataError, TooLargeError
from previse.files.text import replacing
from previse.inference.case import Case
from previse.inference.data.dataset import Baseline, Dataset, GivenRevision
from previse.inference.data.tables import Table
from previse.language.evidence import Likelihood, Revision
from previse.language.reader import read_graph
from previse.language.writer import write_nodes

FORMAT, FILTER, VERSION = "previse posterior", "previse filter", 1
MOST_BYTES = 2**33


def is_saved(path: Path) -> bool:
    return path.is_file() and zipfile.is_zipfile(path)


def save_case(path: Path, case: Case, state: dict[str, Any] | None = None) -> None:
    """With a `state`, the file is a filter's."""
    arrays: list[np.ndarray] = []
    names = case.graph.names

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind != "O":
            arrays.append(value)
            return {"array": len(arrays) - 1}
        if isinstance(value, np.ndarray):
            return {"objects": encode(value.ravel().tolist()), "shape": value.shape}
        if isinstance(value, dict):
            return {"pairs": [[encode(key), encode(each)] for key, each in value.items()]}
        if isinstance(value, list | tuple):
            return list(value) if set(map(type, value)) <= {str, int} else [encode(each) for each in value]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"number": repr(value)}
        # Any other label, such as a date, matches by its text.
        return value if isinstance(value, str | int | float | None) else str(value)

    def table(each: Table) -> dict[str, Any]:
        cells = {
            name: encode(column) for name, column in each.cells.items() if name in names or name.casefold() == "cost"
        }
        fields = {"name": each.name, "kind": each.kind, "size": each.size, "title": each.title}
        return fields | {"cells": cells, "lines": encode(each.lines)}

    def revision(each: GivenRevision) -> dict[str, Any]:
        baseline = each.baseline and {name: encode(field) for name, field in vars(each.baseline).items()}
        return {
            "names": each.names,
            "stated": {k: encode(v) for k, v in each.revision.stated.items()},
            "baseline": baseline,
        }

    batches = [
        {
            "identity": batch.identity,
            "tables": [table(each) for each in batch.tables],
            "constants": {name: encode(each) for name, each in batch.constants.items() if name in names},
            "revisions": [revision(each) for each in batch.revisions],
        }
        for batch in case.batches
    ]
    manifest = {"format": FORMAT, "version": VERSION, "model": write_nodes(case.graph.nodes.values())}
    manifest |= {"method": case.method, "seed": case.seed, "ess": case.ess, "batches": batches}
    manifest |= {} if case.schedule is None else {"schedule": vars(case.schedule)}
    manifest |= {} if state is None else {"format": FILTER, "state": encode(state)}
    with (
        replacing(path, binary=True) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("manifest.json", json.dumps(manifest, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_case(path: Path) -> Case:
    case, state = load_with_state(path)
    if state is not None:
        raise DataError(f"{path} is a saved filter. Open it with pv.Filter.load.")
    return case


def load_with_state(path: Path) -> tuple[Case, dict[str, Any] | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise TooLargeError(f"{path} unpacks to more than {MOST_BYTES:,} bytes, which is the limit.")
            return _read(archive, path)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RuntimeError,
        MemoryError,
    ):
        raise DataError(
            f"{path} is not a saved posterior, or is damaged. Use a file that Posterior.save or --save wrote."
        ) from None


def _read(archive: zipfile.ZipFile, path: Path) -> tuple[Case, dict[str, Any] | None]:
    manifest = json.loads(archive.read("manifest.json"))
    if manifest["format"] not in (FORMAT, FILTER):
        raise ValueError
    if manifest["version"] > VERSION:
        raise DataError(f"{path} is in format {manifest['version']}, from a newer Previse than this. Upgrade Previse.")

    def decode(value: Any) -> Any:
        match value:
            case {"array": number}:
                with archive.open(f"arrays/{number:d}.npy") as member:
                    return np.lib.format.read_array(member, allow_pickle=False)
            case {"objects": items, "shape": shape}:
                return np.array(decode(items), object).reshape(shape)
            case {"pairs": pairs}:
                return {decode(key): decode(each) for key, each in pairs}
            case {"number": text}:
                return float(text)
            case list() if not set(map(type, value)) <= {str, int}:
                return [decode(each) for each in value]
        return value

    def fields(stored: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(each) for name, each in stored.items()}

    def table(stored: dict[str, Any]) -> Table:
        cells = fields(stored["cells"])
        if any(len(each) != stored["size"] for each in cells.values()):
            raise ValueError
        return Table(stored["name"], stored["kind"], cells, stored["size"], stored["title"], decode(stored["lines"]))

    def revision(stored: dict[str, Any]) -> GivenRevision:
        kind = Likelihood if "weights" in stored["stated"] else Revision
        baseline = stored["baseline"] and Baseline(**fields(stored["baseline"]))
        return GivenRevision(tuple(stored["names"]), kind(**fields(stored["stated"])), baseline)

    batches = tuple(
        Dataset(
            tuple(map(table, each["tables"])),
            fields(each["constants"]),
            tuple(map(revision, each["revisions"])),
            (),
            each["identity"],
        )
        for each in manifest["batches"]
    )
    schedule = Schedule(**{k: int(v) for k, v in manifest["schedule"].items()}) if "schedule" in manifest else None
    settings = manifest["method"], int(manifest["seed"]), int(manifest["ess"]), schedule
    case = Case(read_graph(manifest["model"]), batches, *settings)
    return case, decode(manifest.get("state"))
