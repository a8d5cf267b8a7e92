"""Work that is the same at every value of some unknowns, such as a block's plan, is done once among them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from previse.engines.arrays import Array

Result = TypeVar("Result")
#: Each result, after its name and the arrays that determine it.
Store = list[tuple[str, list[Array], Any]]
_STORE: ContextVar[Store | None] = ContextVar("store", default=None)
_MOST_KEPT = 16


@contextmanager
def remembering(store: Store) -> Iterator[None]:
    token = _STORE.set(store)
    try:
        yield
    finally:
        _STORE.reset(token)


def remembered(name: str, arrays: list[Array], compute: Callable[[], Result]) -> Result:
    """`arrays` must determine the result."""
    if (store := _STORE.get()) is None:
        return compute()
    for known, given, result in store:
        if known == name and all(map(np.array_equal, given, arrays)):
            return result
    found = compute()
    if len(store) < _MOST_KEPT:
        store.append((name, [each.copy() for each in arrays], found))
    return found
