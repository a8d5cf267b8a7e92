"""The table of sources."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.inference.solution import Solution

#: Given a way to get a target's term from a solution, how far each source moved its mean.
Influence = Callable[[Callable[[Solution], Any]], Array]


@dataclass(frozen=True)
class SourceRows:
    """Some rows of the table. Each column holds an array, or one value for all of them."""

    size: int
    influence: Influence
    source: Any
    label: Any = None
    on: Any = None
    on_label: Any = None
    surprise: Any = np.nan
    conflict: Any = np.nan
    log_predictive: Any = np.nan
    mean: Any = np.nan
    sd: Any = np.nan
    loo_mean: Any = np.nan
    loo_sd: Any = np.nan

    @property
    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS}


COLUMNS = tuple(each.name for each in fields(SourceRows))[2:]
