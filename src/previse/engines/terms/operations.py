"""The elementwise functions. A new one needs one line here to be usable everywhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    function: Callable[..., Any]
    arity: int = 1
    #: Whether the result is never negative, or is not whenever the arguments are not.
    positive: bool = False
    keeps_sign: bool = False
    jumps: bool = False
    #: What made the operation, where others need to know: a marginal, for one.
    owner: Any = None


def _indicator(name: str, test: Callable[..., Any], arity: int = 2) -> Operation:
    """A test as 0 or 1. A missing argument gives a missing result."""

    def function(*arguments: Array) -> Array:
        return np.where(np.isnan(sum(abs(each) for each in arguments)), np.nan, test(*arguments))

    return Operation(name, function, arity, positive=True, jumps=True)


def _where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, chosen, otherwise))


def _times(count: Array, logarithm: Array) -> Array:
    """A product in which zero times anything is zero."""
    return np.where(count == 0, 0.0, count * logarithm)


def _log1mexp(x: Array) -> Array:
    """log(1 − eˣ)."""
    return np.where(x > -0.693, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def _log_rising(x: Array, count: Array) -> Array:
    """log Γ(x + count)/Γ(x), without the cancellation that a large x would bring."""
    return np.where(count == 0, 0.0, special.gammaln(count) - special.betaln(x, count))


def _log_gamma_above(shape: Array, x: Array) -> Array:
    """The log of the regularised upper incomplete gamma function; by its continued fraction where that underflows."""
    above = special.gammaincc(shape, x)
    near = np.where(above > 0.5, np.log1p(-special.gammainc(shape, x)), np.log(above))
    if not np.any(above < 1e-290):
        return near
    fraction = np.zeros(())
    for k in range(40, 0, -1):
        fraction = k * (k - shape) / (x + 2 * k + 1 - shape - fraction)
    far = shape * np.log(x) - x - special.gammaln(shape) - np.log(x + 1 - shape - fraction)
    return np.where((above < 1e-290) & (x < np.inf), far, near)


_PUBLIC = [
    Operation("exp", np.exp, positive=True),
    Operation("expm1", np.expm1, keeps_sign=True),
    Operation("log", np.log),
    Operation("log1p", np.log1p, keeps_sign=True),
    Operation("log2", np.log2),
    Operation("log10", np.log10),
    Operation("sqrt", np.sqrt, keeps_sign=True),
    Operation("square", np.square, positive=True),
    Operation("abs", np.abs, positive=True),
    Operation("sign", np.sign, jumps=True),
    Operation("floor", np.floor, jumps=True),
    Operation("ceil", np.ceil, jumps=True),
    *(Operation(name, getattr(np, name)) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
    *(Operation(name, getattr(np, name)) for name in ("arcsin", "arccos", "arctan", "arcsinh", "arctanh")),
    Operation("expit", special.expit, positive=True),
    Operation("logit", special.logit),
    Operation("softplus", lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-abs(x))), positive=True),
    Operation("erf", special.erf),
    Operation("ndtr", special.ndtr, positive=True),
    Operation("ndtri", special.ndtri),
    Operation("gammaln", special.gammaln),
    Operation("arctan2", np.arctan2, 2),
    Operation("hypot", np.hypot, 2, positive=True),
    Operation("logaddexp", np.logaddexp, 2),
    Operation("minimum", np.minimum, 2, keeps_sign=True),
    Operation("maximum", np.maximum, 2, keeps_sign=True),
    Operation("clip", np.clip, 3, keeps_sign=True),
    Operation("where", _where, 3, keeps_sign=True),
]
_OPERATORS = [
    Operation("add", np.add, 2, keeps_sign=True),
    Operation("subtract", np.subtract, 2),
    Operation("multiply", np.multiply, 2, keeps_sign=True),
    Operation("divide", np.divide, 2, keeps_sign=True),
    Operation("power", np.power, 2, keeps_sign=True),
    Operation("negative", np.negative),
    *(_indicator(name, getattr(np, name)) for name in ("less", "less_equal", "greater", "greater_equal")),
    *(_indicator(name, getattr(np, name)) for name in ("equal", "not_equal", "logical_and", "logical_or")),
    _indicator("logical_not", np.logical_not, 1),
]
_INNER = [
    Operation("times", _times, 2),
    Operation("log1mexp", _log1mexp),
    Operation("log_ndtr", special.log_ndtr),
    Operation("log_rising", _log_rising, 2),
    Operation("log_gamma_above", _log_gamma_above, 2),
    Operation("log_i0e", lambda x: np.log(special.i0e(x))),
]

#: The functions that a model may call by name.
FUNCTIONS = {operation.name: operation for operation in _PUBLIC}
OPERATIONS = FUNCTIONS | {operation.name: operation for operation in _OPERATORS + _INNER}

#: NumPy's names for the operations that go by another here.
UFUNC_NAMES = {
    "absolute": "abs",
    "fabs": "abs",
    "true_divide": "divide",
    "float_power": "power",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "invert": "logical_not",
}
