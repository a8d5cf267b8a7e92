"""Building terms. What is linear stays linear, and logarithms take the form that is safe in the tails."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows, make_rows, no_rows, row_lengths, scale_rows, stack_rows, widen
from previse.engines.terms.operations import OPERATIONS, Operation
from previse.engines.terms.term import Curve, Linear, Quantity, Reduction, Term, is_call

#: For each kind of reduction: the operation that joins two members, and what joins to nothing.
JOINED_BY = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}
NEUTRAL = {"sum": 0.0, "prod": 1.0, "min": np.inf, "max": -np.inf}


def apply(operation: str | Operation, *arguments: Any) -> Any:
    """An elementwise operation on terms and constants."""
    if isinstance(operation, str):
        operation = OPERATIONS[operation]
    with np.errstate(all="ignore"):
        if not any(isinstance(each, Term) for each in arguments):
            return operation.function(*arguments)
        for rule in (_linear, _logarithm, _exponential):
            simpler = rule(operation.name, arguments)
            if simpler is not None:
                return simpler
    return Curve(operation, arguments)


def as_linear(quantity: Quantity, size: int) -> Linear:
    if isinstance(quantity, Term):
        assert isinstance(quantity, Linear)
        return quantity
    return Linear(np.broadcast_to(quantity, size), no_rows(size, 0))


def is_linear(quantity: Quantity) -> bool:
    return isinstance(quantity, Linear) or not isinstance(quantity, Term)


def _linear(name: str, arguments: tuple[Any, ...]) -> Quantity | None:
    if not all(is_linear(each) for each in arguments):
        return None
    match name, arguments:
        case ("negative", (x,)):
            return _scaled(x, -1.0)
        case ("add" | "subtract", (x, y)):
            return _sum(x, y if name == "add" else -y)
        case ("multiply", (Linear() as x, c) | (c, Linear() as x)) if not isinstance(c, Term):
            return _scaled(x, c)
        case ("divide", (x, c)) if not isinstance(c, Term):
            return _scaled(x, np.divide(1.0, c))
        case ("where", (c, x, y)) if not isinstance(c, Term) and not np.isnan(c).any():
            return _sum(_masked(x, c != 0), _masked(y, c == 0))
    return None


def _scaled(x: Linear, factor: Any) -> Linear:
    return Linear(x.offset * factor, scale_rows(x.forms, factor))


def _masked(x: Any, kept: Array) -> Quantity:
    if isinstance(x, Linear):
        return Linear(np.where(kept, x.offset, 0.0), scale_rows(x.forms, kept * 1.0))
    return np.where(kept, x, 0.0)


def _sum(x: Any, y: Any) -> Linear:
    if not isinstance(x, Linear):
        x, y = y, x
    if not isinstance(y, Linear):
        return Linear(x.offset + y, x.forms)
    width = max(x.forms.shape[1], y.forms.shape[1])
    return Linear(x.offset + y.offset, widen(x.forms, width) + widen(y.forms, width))


def _exponential(name: str, arguments: tuple[Any, ...]) -> Quantity | None:
    """Products of exponentials are one exponential, so that they depend on one linear form."""
    if name in ("multiply", "divide") and all(is_call(each, "exp") for each in arguments):
        x, y = (each.arguments[0] for each in arguments)
        return apply("exp", x + y if name == "multiply" else x - y)
    if name == "power" and is_call(arguments[0], "exp") and not isinstance(arguments[1], Term):
        return apply("exp", arguments[0].arguments[0] * arguments[1])
    if name == "power" and not isinstance(arguments[0], Term) and np.all(arguments[0] > 0):
        return apply("exp", np.log(arguments[0]) * arguments[1])
    if name == "subtract" and _is_one(arguments[0]):
        x = arguments[1]
        if is_call(x, "expit") or is_call(x, "ndtr"):
            return apply(x.operation, -x.arguments[0])
        if is_call(x, "subtract") and _is_one(x.arguments[0]):
            return x.arguments[1]
    return None


def _logarithm(name: str, arguments: tuple[Any, ...]) -> Quantity | None:
    if name == "logit" and is_call(arguments[0], "expit"):
        return arguments[0].arguments[0]
    if name != "log" or not isinstance(arguments[0], Curve):
        return None
    inner: tuple[Any, ...] = arguments[0].arguments
    match arguments[0].operation.name:
        case "exp":
            return inner[0]
        case "expit":
            return -apply("softplus", -inner[0])
        case "ndtr":
            return apply("log_ndtr", inner[0])
        case "subtract" if _is_one(inner[0]) and is_positive(inner[1]):
            return apply("log1mexp", apply("log", inner[1]))
        case "multiply" | "divide" | "add" as kind if all(is_positive(each) for each in inner):
            combine = {"multiply": "add", "divide": "subtract", "add": "logaddexp"}[kind]
            return apply(combine, *(apply("log", each) for each in inner))
    return None


def _is_one(quantity: Quantity) -> bool:
    return not isinstance(quantity, Term) and bool(np.all(quantity == 1))


def is_positive(quantity: Quantity, budget: int = 12) -> bool:
    """Whether the quantity's form shows that it is never negative."""
    if isinstance(quantity, Curve):
        operation = quantity.operation
        if operation.positive or not operation.keeps_sign or not budget:
            return operation.positive
        return all(is_positive(each, budget - 1) for each in quantity.arguments)
    if isinstance(quantity, Reduction):
        return bool((quantity.groups.data >= 0).all()) and is_positive(quantity.inner, budget)
    return not isinstance(quantity, Term) and not np.any(quantity < 0)


def reduce(kind: str, groups: Rows, inner: Quantity) -> Quantity:
    """Reduce over each row's columns. Constants may have further axes after the first."""
    if isinstance(inner, Linear) and kind == "sum":
        forms = groups @ inner.forms
        forms.eliminate_zeros()
        forms.sort_indices()
        return Linear(groups @ inner.offset, make_rows(forms.data, forms.indices, forms.indptr, forms.shape[1]))
    if isinstance(inner, Term):
        return Reduction(kind, groups, inner)
    values = np.asarray(inner)
    if kind == "sum":
        return groups @ values
    result = np.full((groups.shape[0], *values.shape[1:]), NEUTRAL[kind])
    filled = row_lengths(groups) > 0
    result[filled] = getattr(np, JOINED_BY[kind]).reduceat(values[groups.indices], groups.indptr[:-1][filled])
    return result


def concatenate(pieces: list[Quantity]) -> Quantity:
    """Vectors end to end."""
    sizes = [piece.size if isinstance(piece, Term) else np.size(piece) for piece in pieces]
    if not any(isinstance(piece, Term) for piece in pieces):
        return np.concatenate([np.zeros(0)] + [np.ravel(piece) for piece in pieces])  # type: ignore[arg-type]
    if len(pieces) == 1:
        return pieces[0]
    if all(is_linear(piece) for piece in pieces):
        linear = [as_linear(piece, size) for piece, size in zip(pieces, sizes, strict=True)]
        forms = stack_rows([each.forms for each in linear], max(each.forms.shape[1] for each in linear))
        return Linear(np.concatenate([each.offset for each in linear]), forms)
    placed, before = [], 0
    for piece, size in zip(pieces, sizes, strict=True):
        starts = np.clip(np.arange(sum(sizes) + 1) - before, 0, size)
        spread = make_rows(np.ones(size), np.arange(size), starts, size)
        placed.append(reduce("sum", spread, piece if isinstance(piece, Term) else np.ravel(piece)))
        before += size
    return fold("add", placed)


def fold(name: str, operands: list[Any]) -> Any:
    """An associative operation over many operands, as a shallow tree."""
    if len(operands) == 1:
        return operands[0]
    middle = len(operands) // 2
    return apply(name, fold(name, operands[:middle]), fold(name, operands[middle:]))
