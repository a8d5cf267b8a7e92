"""Continuous distributions other than the Gaussian and lifetimes."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.language.distributions.base import POSITIVE, REAL, Outcome


class StudentT(Outcome):
    """A heavy-tailed reading, which lets an outlier be outvoted."""

    df: Any
    loc: Any = 0.0
    scale: Any = 1.0

    domains = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}  # noqa: RUF012

    def log_density(self, y: Array, df: Any, loc: Any, scale: Any) -> Any:
        constant = apply("log_rising", df / 2, 0.5) - 0.5 * apply("log", np.pi * df) - apply("log", scale)
        return constant - 0.5 * (df + 1) * apply("log1p", apply("square", (y - loc) / scale) / df)

    def moments(self, df: Any, loc: Any, scale: Any) -> tuple[Any, Any]:
        return loc + apply("where", df > 1, 0.0, np.nan), scale**2.0 * apply("where", df > 2, df / (df - 2), np.inf)

    def scipy(self, df: Any, loc: Any, scale: Any) -> tuple[str, tuple[Any, ...]]:
        return "t", (df, loc, scale)
