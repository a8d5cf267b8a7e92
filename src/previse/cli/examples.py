"""The worked problems, which a wheel carries beside the package."""

from __future__ import annotations

from pathlib import Path

from previse.errors import DataError, suggestion
from previse.files.text import make_folder, replacing


def examples() -> dict[str, Path]:
    beside = Path(__file__).parents[2]
    folder = beside / "previse_examples" if (beside / "previse_examples").is_dir() else beside.parent / "examples"
    return {each.parent.name: each.parent for each in sorted(folder.glob("*/README.md"))}


def describe() -> str:
    titles = {
        name: (folder / "README.md").read_text("utf-8").partition("\n")[0].lstrip("# ")
        for name, folder in examples().items()
    }
    return "\n".join(f"{name:20}{title}" for name, title in titles.items())


def copy_out(name: str, target: Path) -> list[str]:
    """Nothing that is already there is replaced."""
    if name not in examples():
        raise DataError(f"there is no example {name!r}. {suggestion(name, examples())}")
    files = sorted(each for each in examples()[name].iterdir() if each.is_file())
    if taken := [each.name for each in files if (target / each.name).exists()]:
        raise DataError(f"{target / taken[0]} is already there. Name another folder.")
    make_folder(target)
    for each in files:
        with replacing(target / each.name, binary=True) as file:
            file.write(each.read_bytes())
    return [each.name for each in files]
