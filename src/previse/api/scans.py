"""A scan bound to a model: which node it observes, what its volumes share, and what varies by voxel."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from previse.analysis.planned import outcome_node
from previse.errors import DataError, suggestion
from previse.files.images import Image, is_image, read_directions, read_numbers
from previse.files.inputs import load_data
from previse.inference.data.dataset import Dataset
from previse.language.graph import Graph


@dataclass(frozen=True)
class Scan:
    grid: Image
    #: The voxels that are fitted, by their flat place in the image.
    voxels: np.ndarray
    cases: dict[str, np.ndarray]
    shared: Dataset
    observed: str


def read_scan(
    graph: Graph, paths: list[Path], tables: list[Any], mask: Path | None, inputs: dict[str, str], node: str | None
) -> Scan:
    """An input is an image, a file of numbers, or numbers set apart by commas."""
    images = [Image.open(path) for path in paths]
    if not images:
        raise DataError("give the scan as one NIfTI file of volumes, or a file for each volume.")
    wanted = {each.name for each in graph.columns}
    for name in inputs.keys() - wanted:
        raise DataError(f"the model does not use {name!r}. {suggestion(name, wanted)}")
    maps = {name: Image.open(Path(each)) for name, each in inputs.items() if is_image(Path(each))}
    masks = [] if mask is None else [Image.open(mask)]
    for each in (*images[1:], *maps.values(), *masks):
        each.require_like(images[0])
    voxels = (
        np.flatnonzero(np.nan_to_num(masks[0].voxels()).any(axis=1)) if masks else np.arange(np.prod(images[0].shape))
    )
    if not len(voxels):
        raise DataError(f"{mask} marks no voxel. Check it.")
    given = {name: _numbers(each) for name, each in inputs.items() if name not in maps}
    given |= {"bvec": read_directions(Path(inputs["bvec"]))} if "bvec" in given else {}
    known = given.keys() | maps.keys() | load_data(tables, graph).names | graph.observations
    given |= _from_beside(images, wanted - known)
    if {"bval", "bvec"} <= given.keys() and len(given["bval"]) == len(given["bvec"]):
        # A volume with no weighting has no direction, which some converters write as NaN.
        given["bvec"] = np.where(np.isnan(given["bvec"]) & (given["bval"] == 0)[:, None], 0.0, given["bvec"])
    observed = min(graph.observed_by(outcome_node(graph, node, None)))
    cases = {
        observed: np.hstack([each.voxels(voxels) for each in images]) if len(images) > 1 else images[0].voxels(voxels)
    }
    cases |= {
        name: each.voxels(voxels) if each.volumes > 1 else each.voxels(voxels)[:, 0] for name, each in maps.items()
    }
    for name, each in given.items():
        if (
            np.ndim(each)
            and len(each) != cases[observed].shape[1]
            and name in graph.inputs_of(outcome_node(graph, node, None))
        ):
            raise DataError(
                f"{name} has {len(each)} values, but the scan has {cases[observed].shape[1]} volumes. Make them agree."
            )
    return Scan(images[0], voxels, cases, load_data([*tables, given], graph), observed)


def _numbers(text: str) -> Any:
    try:
        return np.squeeze([float(each) for each in text.split(",")])[()]
    except ValueError:
        return read_numbers(Path(text))[()]


def _from_beside(images: list[Image], names: set[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in sorted(names):
        if name in ("bval", "bvec") and all(each.beside(f".{name}").exists() for each in images):
            paths = [each.beside(f".{name}") for each in images]
            found[name] = np.concatenate(
                [np.ravel(read_numbers(e)) if name == "bval" else read_directions(e) for e in paths]
            )
        elif len(fields := [own for own in (each.field(name) for each in images) if own is not None]) == len(images):
            found[name] = np.concatenate(fields)
        else:
            raise DataError(
                f"the model needs {name}, and no table or sidecar has it. Give it, as in --input {name}=1,2,3."
            )
    return found
