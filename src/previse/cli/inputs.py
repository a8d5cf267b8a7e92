"""From a command's paths to the posterior that it works on."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from previse.api.model import load
from previse.api.posterior import Posterior
from previse.errors import DataError, ModelError
from previse.files.networks import READERS
from previse.files.saved import is_saved
from previse.files.text import ending
from previse.language.graph import Graph


def protect_inputs(out: Path | None, inputs: list[Path]) -> None:
    for path in inputs if out is not None else ():
        if out is not None and (
            out.samefile(path) if out.exists() and path.exists() else out.resolve() == path.resolve()
        ):
            raise DataError(f"{out} is named twice, and writing would replace it. Choose another name.")


def posterior_from(path: Path, tables: list[Any], see: list[str], **options: Any) -> Posterior:
    given = {name: each for name, each in options.items() if each is not None}
    if not is_saved(path):
        model = load(path)
        return model.update(tables + _findings(see, model.graph), **given)
    if given:
        raise ModelError("a saved posterior keeps its own method, seed and ess. Leave those options out.")
    saved = Posterior.load(path)
    return saved.update(tables + _findings(see, saved._case.graph)) if tables or see else saved


def _findings(see: list[str], graph: Graph) -> list[dict[str, str]]:
    found = []
    for each in see:
        name, equals, state = each.partition("=")
        if not equals or not graph.tabulated:
            raise DataError(f"--see {each} is not a discrete node and its state. Write it as in --see smoker=yes.")
        found.append({name.strip(): state.strip()})
    return found


def is_model(path: Path) -> bool:
    return path.suffix == ".pv" or path.is_dir() or ending(path) in READERS.keys() - {".json"} or is_saved(path)


def named(paths: list[Path]) -> dict[str, Path]:
    """By their stems, or in full if those clash."""
    if len(set(paths)) < max(2, len(paths)):
        raise ModelError("give two or more different models to compare. A model file's name ends in .pv.")
    stems = {path.stem: path for path in paths}
    return stems if len(stems) == len(paths) else {str(path): path for path in paths}
