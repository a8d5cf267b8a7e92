"""NIfTI images with their BIDS sidecars, in; and maps in the same geometry, out."""

from __future__ import annotations

import gzip
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from previse.errors import DataError, extra
from previse.files.text import read_text, replacing

#: What models usually call the fields of a sidecar. Times there are in seconds, and angles in degrees.
_FIELDS = {
    "te": ["EchoTime"],
    "tr": ["RepetitionTimeExcitation", "RepetitionTime"],
    "ti": ["InversionTime"],
    "fa": ["FlipAngle"],
}


def is_image(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


@dataclass(frozen=True)
class Image:
    path: Path
    nifti: Any

    @staticmethod
    def open(path: Path) -> Image:
        nibabel = extra("nibabel", "mri")
        try:
            image = Image(path, nibabel.load(path, keep_file_open=True))
        except (
            OSError,
            EOFError,
            zlib.error,
            nibabel.filebasedimages.ImageFileError,
            nibabel.spatialimages.HeaderDataError,
        ):
            raise DataError(
                f"{path} cannot be read as a NIfTI image. Check the path, and that the file is whole."
            ) from None
        if image.nifti.get_data_dtype().kind not in "iuf" or len(image.nifti.shape) > 4:
            raise DataError(f"{path.name} is not a real image of up to four dimensions. Save its magnitude so.")
        return image

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.nifti.shape, 1, 1)[:3]

    @property
    def volumes(self) -> int:
        return (*self.nifti.shape, 1, 1, 1)[3]

    def require_like(self, other: Image) -> None:
        if self.shape != other.shape or not np.allclose(self.nifti.affine, other.nifti.affine, atol=1e-3):
            raise DataError(
                f"{self.path.name} does not lie on the grid of {other.path.name}. Resample it to that grid."
            )

    def voxels(self, at: np.ndarray | slice = slice(None)) -> np.ndarray:
        """By voxel and volume, scaled as its header says. It is read a volume at a time."""
        source = self.nifti.dataobj
        try:
            volumes = (source[..., k] for k in range(self.volumes)) if len(source.shape) == 4 else [np.asarray(source)]
            return np.column_stack([each.ravel()[at] for each in volumes])
        except (OSError, EOFError, ValueError, zlib.error):
            raise DataError(f"{self.path} is cut short or damaged. Copy it again.") from None

    def beside(self, ending: str) -> Path:
        return self.path.with_name(self.path.name[: self.path.name.lower().rindex(".nii")] + ending)

    def field(self, name: str) -> np.ndarray | None:
        """From the sidecar, for each volume."""
        path = self.beside(".json")
        try:
            fields = json.loads(read_text(path)) if path.exists() else {}
            found = next((fields[key] for key in (name, *_FIELDS.get(name.lower(), ())) if key in fields), None)
            return None if found is None else np.full(self.volumes, found, float)
        except (ValueError, TypeError):
            raise DataError(
                f"{path.name} does not give {name} as a number, or one for each volume. Correct it."
            ) from None

    def write(self, path: Path, values: np.ndarray) -> None:
        """Values by voxel, and perhaps by volume. Only the geometry is kept from the header."""
        own, source = values.reshape(*self.shape, *values.shape[1:]), self.nifti.header
        image = type(self.nifti)(own, None, dtype=own.dtype)
        image.header.set_zooms(((*source.get_zooms(), 1, 1)[:3]) + (1,) * (own.ndim - 3))
        image.header.set_xyzt_units(source.get_xyzt_units()[0])
        image.set_qform(*source.get_qform(coded=True))
        image.set_sform(*source.get_sform(coded=True))
        with replacing(path, binary=True) as file:
            file.write(gzip.compress(image.to_bytes(), 1, mtime=0))


def read_numbers(path: Path) -> np.ndarray:
    """Rows of numbers set apart by spaces or commas, as in bval and bvec files."""
    try:
        return np.squeeze(
            [
                [float(e) for e in line.replace(",", " ").split()]
                for line in read_text(path).splitlines()
                if line.strip()
            ]
        )
    except ValueError:
        raise DataError(f"{path.name} is not rows of plain numbers, all of one length. Correct it.") from None


def read_directions(path: Path) -> np.ndarray:
    """By volume. FSL writes three rows, and others three columns."""
    vectors = read_numbers(path)
    if vectors.ndim != 2 or 3 not in vectors.shape:
        raise DataError(f"{path.name} needs three numbers for each volume. Correct it.")
    return vectors.T if vectors.shape[0] == 3 else vectors
