"""Vectors taken apart along their last axis, and put together again."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.terms.algebra import concatenate
from previse.engines.terms.term import Term
from previse.engines.terms.traversal import take


def cells(quantity: Any, size: int, width: int) -> list[Any]:
    """One vector for each place along the last axis."""
    whole = quantity if isinstance(quantity, Term) else np.broadcast_to(quantity, size)
    return [take(whole, np.arange(k, size, width)) for k in range(width)]


def side_by_side(columns: list[Any], height: int) -> Any:
    """The reverse of `cells`."""
    if not any(isinstance(each, Term) for each in columns):
        return np.column_stack([np.broadcast_to(each, height) for each in columns]).ravel()
    joined = concatenate([each if isinstance(each, Term) else np.broadcast_to(each, height) for each in columns])
    return take(joined, np.arange(height * len(columns)).reshape(-1, height).T.ravel())
