"""bnlearn's Gaussian networks, as JSON: each node's coefficients on its parents, and its residual variance."""

from __future__ import annotations

import json
import math
from typing import Any

from previse.errors import ModelError
from previse.files.networks.families import decode
from previse.language.distributions import Normal
from previse.language.expressions import Expression, normalise
from previse.language.graph import Node


def read(content: bytes) -> list[Node]:
    try:
        stored = json.loads(decode(content))
        return [_node(name, stored["cpds"][name]) for name in stored["nodes"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise ModelError(
            f'it is not a Gaussian network with "nodes" and their "cpds" ({error!r}). Check that part.'
        ) from None


def _node(name: str, stored: dict[str, Any]) -> Node:
    def number(value: Any) -> float:
        (only,) = value if isinstance(value, list) else [value]
        return float(only)

    coefficients = {key: number(each) for key, each in stored["coefficients"].items()}
    mean: Any = coefficients.pop("(Intercept)", 0.0)
    for parent, coefficient in coefficients.items():
        mean = mean + coefficient * Expression("node", normalise(parent))
    return Node(normalise(name), Normal(mean, math.sqrt(number(stored["variance"]))))
