"""Compile loops with Numba, and keep them on disk."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they need no reference counts. Sums may be reordered, so that they
# vectorise; infinities and NaNs keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "fastmath": {"contract", "reassoc", "nsz"},
}


#: An index of this type spares each access the test for counting from the end.
unsigned: Any = np.uint64


@cache
def _cache_folder(package: Path) -> str:
    """Numba notices edits to a kernel's own file only, so the folder is keyed on all that it may call."""
    sources = [path for folder in (Path(__file__).parent, package) for path in sorted(folder.glob("*.py"))]
    root = os.environ.get("PREVISE_CACHE") or platformdirs.user_cache_dir("previse")
    return os.path.join(root, hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16])


def kernel(function: Function) -> Function:
    """A compiled function that Python calls. It releases the GIL."""
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(Path(function.__code__.co_filename).parent)
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def helper(function: Function) -> Function:
    """A compiled function that only kernels call, inlined into them."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def view(function: Function) -> Function:
    """A helper that gives a part of an array. Without reference counts, Numba allows that only inline."""
    return cast(Function, numba.njit(inline="always", no_cpython_wrapper=True, **_OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """A long function that only kernels call, compiled once however many do."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def ordered_helper(function: Function) -> Function:
    """A helper whose arithmetic must happen in the order written."""
    options = _OPTIONS | {"fastmath": {"contract"}}
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **options)(function))
