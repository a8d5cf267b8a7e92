"""Results as plain lists and numbers, ready for JSON."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.api.chains import quantity_of
from previse.api.quantity import Quantity
from previse.inference.binding.values import shape_of
from previse.inference.solution import Solution


def plain_estimates(solution: Solution, name: str) -> dict[str, Any] | None:
    """None for a node that was wholly observed."""
    variable = solution.program.variables[name]
    if variable.is_all_seen:
        return None
    found, shape = solution.estimates(name), shape_of(variable.axes)
    if variable.states is not None:
        labels = quantity_of(solution, name).labels
        return {"labels": labels, "states": variable.states, "probs": as_plain(found.mean.reshape(shape))}
    columns = {"mean": found.mean, "sd": np.sqrt(found.variance)}
    columns |= {} if found.errors is None else {"mcse": found.errors[0], "sd_mcse": found.errors[1]}
    return {"labels": Quantity(solution, name).labels} | {
        key: as_plain(each.reshape(shape)) for key, each in columns.items()
    }


def as_plain(values: Any) -> Any:
    finite = np.isfinite(values)
    return np.asarray(values).tolist() if finite.all() else np.where(finite, values, np.array(None)).tolist()
