"""Checks on the options that several verbs share."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.errors import ModelError, TooLargeError

_MOST = {"ess": 10**6, "burn_in": 10**7, "jumps": 10**7, "chains": 1000, "bins": 2000}


def generator(rng: Any, default: int | None = None) -> np.random.Generator:
    try:
        return np.random.default_rng(default if rng is None else rng)
    except (TypeError, ValueError):
        raise ModelError(f"rng is a whole number, 0 or more, or a NumPy generator, not {rng!r}.") from None


def seed_from(rng: Any) -> int:
    """A fixed one, unless the user gave a seed or a generator."""
    return int(generator(rng, 0).integers(2**63))


def whole_number(value: Any, name: str) -> int:
    if not isinstance(value, int | float | np.number) or not (1 <= value < np.inf and value == int(value)):
        raise ModelError(f"{name} is a whole number, 1 or more, not {value!r}.")
    if value > _MOST.get(name, np.inf):
        raise TooLargeError(f"{name} is at most {_MOST[name]:,}, not {value:,}. Ask for fewer.")
    return int(value)


def tail_chances(level: Any) -> np.ndarray:
    """The chances below each end of a central interval."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ModelError(f"level lies between 0 and 1, as in 0.9 for 90%, not {level!r}.")
    return np.array([1 - level, 1 + level]) / 2


def numbers(values: Any, name: str) -> np.ndarray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be numbers, in a list or a matrix of even shape.") from None
    if not np.isfinite(array).all():
        raise ModelError(f"{name} has an entry that is missing or infinite. Fill it in.")
    return array


def thresholds(above: Any, below: Any) -> tuple[Any, Any]:
    if above is None and below is None:
        raise ModelError("give a threshold, as above= or below=.")
    return -np.inf if above is None else numbers(above, "above"), np.inf if below is None else numbers(below, "below")
