"""A model fitted in every voxel of a scan, as a folder of maps. Finished slabs are kept, so that a run can resume."""

from __future__ import annotations

import json
import shutil
from collections import Counter
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from scipy.special import softmax

from previse.api.comparing import improper_in, log_prior, require_shared
from previse.api.each.cases import read_cases
from previse.api.each.dispatch import update_each
from previse.api.each.results import FAILED, NO_DATA, NOT_CONVERGED, OK, PRESSED, Posteriors
from previse.api.posterior import Posterior
from previse.api.scans import Scan
from previse.errors import DataError
from previse.files.images import Image
from previse.files.text import make_folder, read_text, replacing
from previse.inference.case import Case
from previse.language.writer import write_nodes
from previse.views.progress import progress

#: The values of the status map.
STATUS = ("outside the mask", OK, NO_DATA, NOT_CONVERGED, PRESSED, FAILED)
RECORD = "map.json"
#: The voxels that are sampled between one saving and the next.
SLAB = 4096


def _digest(*parts: Any) -> str:
    digest = sha256()
    for each in parts:
        digest.update(
            np.ascontiguousarray(each).data
            if isinstance(each, np.ndarray) and each.dtype != object
            else repr(np.asarray(each).tolist()).encode()
        )
    return digest.hexdigest()[:20]


def _slab(found: Posteriors, observed: str, level: float) -> dict[str, np.ndarray]:
    status = np.array([STATUS.index(each.partition(":")[0]) for each in found.status], np.uint8)
    maps = {"status": status, "log_evidence": found.log_evidence}
    for name in (each for each in found if each != observed and found.keeps(each)):
        own, stem = found[name], quote(name, safe="")
        if hasattr(own, "states"):
            maps[f"{stem}_probs"] = own.probs
        else:
            maps |= dict(
                zip(
                    (f"{stem}_{end}" for end in ("mean", "sd", "lower", "upper")),
                    (own.mean, own.sd, *own.interval(level)),
                    strict=True,
                )
            )
    return maps


def make_maps(base: Case, scan: Scan, out: Path, level: float) -> dict[str, Any]:
    """Gives the record that it writes beside the maps."""
    model = write_nodes(base.graph.nodes.values())
    size = SLAB * (16 if base.method in ("laplace", "variational") else 1)
    shared = [each for table in scan.shared.tables for each in table.cells.values()]
    settings = (model, base.method, base.seed, base.ess, level, repr(scan.shared.constants), *shared)
    store = out / f".unfinished-{_digest(scan.voxels, *scan.cases.values(), *settings)}"
    make_folder(out)
    make_folder(store)
    cases = replace(read_cases(base, scan.cases, None), level=level, keys=scan.voxels)
    starts = range(0, len(scan.voxels), size)
    with progress("Mapping", len(starts)) as advance:
        for start in starts:
            if not (path := store / f"{start}.npz").exists():
                found = update_each(cases.part(slice(start, start + size)))
                with replacing(path, binary=True) as file:
                    np.savez(file, **_slab(found, scan.observed, level), plan=found.plan)  # type: ignore[arg-type]
            advance()
    (out / RECORD).unlink(missing_ok=True)
    names, status, plan = _assemble(scan, [store / f"{start}.npz" for start in starts], out)
    fitted = np.flatnonzero(np.isin(status, [STATUS.index(OK), STATUS.index(PRESSED)]))
    one = Posterior(cases.case(int(fitted[0]))) if len(fitted) else None
    record = {
        "model": model, "method": base.method, "level": level, "plan": plan, "maps": names,
        "status": dict(enumerate(STATUS)), "voxels": dict(Counter(STATUS[each] for each in status.tolist())),
        "data": _digest(scan.voxels, scan.cases[scan.observed]), "flat": {} if one is None else improper_in(one),
    }  # fmt: skip
    with replacing(out / RECORD) as file:
        json.dump(record, file, indent=1)
    shutil.rmtree(store)
    return record


def _assemble(scan: Scan, paths: list[Path], out: Path) -> tuple[list[str], np.ndarray, str]:
    """One map at a time, to bound memory. A slab in which every voxel failed may lack some."""

    def read(name: str) -> list[Any]:
        found = []
        for path in paths:
            with np.load(path, allow_pickle=False) as slab:
                found.append(slab.files if not name else slab.get(name))
        return found

    names = [name for name in dict.fromkeys(e for own in read("") for e in own) if name != "plan"]
    status = read("status")
    for name in names:
        pieces, start = read(name), 0
        shape = next(each.shape[1:] for each in pieces if each is not None)
        # Maps are single precision, but for the evidence, whose differences matter.
        kind: Any = {"status": np.uint8, "log_evidence": np.float64}.get(name, np.float32)
        whole = np.full((np.prod(scan.grid.shape), *shape), 0 if name == "status" else np.nan, kind)
        for piece, own in zip(pieces, status, strict=True):
            if piece is not None:
                whole[scan.voxels[start : start + len(own)]] = piece
            start += len(own)
        scan.grid.write(out / f"{name}.nii.gz", whole.reshape(len(whole), -1) if len(shape) > 1 else whole)
    return names, np.concatenate(status), max(map(str, read("plan")), key=len)


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads(read_text(folder / RECORD))
        return {key: record[key] for key in ("data", "flat", "maps")}
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{folder / RECORD} is damaged. Run previse map again.") from None


def compare_maps(folders: dict[str, Path], prior: Any, out: Path) -> dict[str, int]:
    """Write each model's probability in every voxel. Gives how many voxels favour each."""
    records = {name: read_record(folder) for name, folder in folders.items()}
    if len({each["data"] for each in records.values()}) > 1:
        raise DataError(
            "these maps are of different scans or masks, so their evidence cannot be compared. Map them alike."
        )
    require_shared({name: each["flat"] for name, each in records.items()})
    images = [Image.open(folder / "log_evidence.nii.gz") for folder in folders.values()]
    chances = softmax(np.hstack([each.voxels() for each in images]) + log_prior(list(folders), prior), axis=1)
    make_folder(out)
    for name, own in zip(folders, chances.T, strict=True):
        images[0].write(out / f"{quote(name, safe='')}_probability.nii.gz", own.astype(np.float32))
    best = chances[~np.isnan(chances[:, 0])].argmax(axis=1)
    return dict(zip(folders, np.bincount(best, minlength=len(folders)).tolist(), strict=True))
