"""Work that is the same at every value of some unknowns, such as a block's plan, is done once among them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import blake2b
from typing import Any, TypeVar

import numpy as np

from previse.engines.arrays import Array

Result = TypeVar("Result")
_STORE: ContextVar[dict[bytes, Any] | None] = ContextVar("store", default=None)
_MOST_KEPT = 16


@contextmanager
def remembering(store: dict[bytes, Any]) -> Iterator[None]:
    token = _STORE.set(store)
    try:
        yield
    finally:
        _STORE.reset(token)


def remembered(name: str, arrays: list[Array], compute: Callable[[], Result]) -> Result:
    """`arrays` must determine the result."""
    if (store := _STORE.get()) is None:
        return compute()
    digest = blake2b(f"{name} {[each.shape for each in arrays]}".encode())
    for each in arrays:
        digest.update(np.ascontiguousarray(each).data)
    if (key := digest.digest()) in store:
        return store[key]
    found = compute()
    return store.setdefault(key, found) if len(store) < _MOST_KEPT else found
