"""Plain records of beliefs, for which no joint distribution is kept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from previse.api.arguments import tail_chances


@dataclass(frozen=True, eq=False)
class Chances:
    """A discrete node's states, and their probabilities along the last axis."""

    name: str
    states: list[Any]
    probs: np.ndarray
    labels: Any = None


@dataclass(frozen=True, eq=False)
class Track:
    """Means and variances. What is not yet determined has no mean, and an infinite variance."""

    labels: Any
    mean: Any
    var: Any

    @property
    def sd(self) -> Any:
        return np.sqrt(self.var)

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """That of a normal with these moments."""
        reach = special.ndtri(tail_chances(level)[1]) * self.sd
        return self.mean - reach, self.mean + reach
