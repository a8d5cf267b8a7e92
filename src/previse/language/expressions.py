"""Expressions: what a model says, before any data give it a shape."""

from __future__ import annotations

import numbers
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

import numpy as np

from previse.engines.terms.operations import OPERATIONS, UFUNC_NAMES
from previse.errors import ModelError, TooLargeError

MOST_NESTING, MOST_PARTS = 60, 1_000_000

Kind = Literal["node", "data", "rows", "call", "chain", "index", "at"]


def _operator(name: str, reflected: bool = False) -> Any:
    return lambda self, other: call(name, other, self) if reflected else call(name, self, other)


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """A node, a column, or a function of other expressions and of plain numbers, lists and dicts.

    A `chain` is a run of additions and subtractions, kept flat; its name holds their signs.
    """

    kind: Kind
    name: str = ""
    arguments: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    depth: int = field(init=False)
    parts: int = field(init=False)

    def __post_init__(self) -> None:
        inner = list(expressions_in((self.arguments, self.options)))
        object.__setattr__(self, "depth", 1 + max((each.depth for each in inner), default=0))
        object.__setattr__(self, "parts", 1 + sum(each.parts for each in inner))
        if self.depth > MOST_NESTING or self.parts > MOST_PARTS:
            raise too_nested()

    __hash__ = object.__hash__
    # pandas leaves arithmetic to an operand with a higher priority.
    __pandas_priority__ = 5000
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", True)
    __lt__, __le__, __eq__ = _operator("less"), _operator("less_equal"), _operator("equal")
    __gt__, __ge__, __ne__ = _operator("greater"), _operator("greater_equal"), _operator("not_equal")

    def __neg__(self) -> Expression:
        return call("negative", self)

    def __pos__(self) -> Expression:
        return self

    def __abs__(self) -> Expression:
        return call("abs", self)

    def __invert__(self) -> Expression:
        return call("logical_not", self)

    def __xor__(self, other: object) -> NoReturn:
        raise ModelError("^ is not a power here. Write ** for a power.")

    __rxor__ = __xor__

    def __bool__(self) -> NoReturn:
        raise ModelError(f"{self} has no truth value before an update. Use & | ~ and where(), not and, or and if.")

    def __iter__(self) -> NoReturn:
        raise ModelError(f"{self} has no length before it meets the data. Use pv.sum, pv.prod, pv.min or pv.max.")

    def __float__(self) -> NoReturn:
        raise ModelError(f"{self} is not a number. Use pv.exp and its kin, or NumPy's functions, not those of math.")

    def __getitem__(self, labels: Any) -> Expression:
        return Expression("index", "", (self, *freeze(labels if isinstance(labels, tuple) else (labels,))))

    @property
    def at(self) -> _Positions:
        """`x.at[k]` picks by position, where `x[k]` picks by label."""
        return _Positions(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Expression:
        name = UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or options or name not in (*OPERATIONS, "matmul"):
            raise ModelError(f"numpy.{ufunc.__name__} cannot be used on nodes. Use the functions in previse.")
        return call(name, *inputs)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Expression:
        from previse.language.functions import call_function

        return call_function({"dot": "matmul"}.get(function.__name__, function.__name__), arguments, options)

    def __repr__(self) -> str:
        from previse.language.writer import write_value

        return write_value(self, brief=True)


@dataclass(frozen=True)
class _Positions:
    whole: Expression

    def __getitem__(self, positions: Any) -> Expression:
        return Expression("at", "", (self.whole, *freeze(positions if isinstance(positions, tuple) else (positions,))))


def too_nested() -> TooLargeError:
    return TooLargeError(
        f"the expression is nested more than {MOST_NESTING} deep, or is too long. Name some of its parts, "
        "or use sum([...]) or prod([...])."
    )


def call(name: str, *arguments: Any, **options: Any) -> Expression:
    arguments = freeze(arguments)
    if name in ("add", "subtract"):
        left, right, sign = arguments[0], arguments[1], "+" if name == "add" else "-"
        if isinstance(left, Expression) and left.kind == "chain":
            return Expression("chain", left.name + sign, (*left.arguments, right))
        return Expression("chain", sign, (left, right))
    return Expression("call", name, arguments, freeze(options))


def normalise(name: str) -> str:
    """Names match as Python's own do."""
    return unicodedata.normalize("NFKC", name)


def col(name: str, table: str | None = None) -> Expression:
    """A data column by any name, such as "class" or "hours run", and from one table if several have it."""
    if not isinstance(name, str) or not isinstance(table, str | None):
        raise ModelError('col takes the names of a column and its table as text: col("hours run", table="tests").')
    return Expression("data", normalise(name), options={} if table is None else {"table": normalise(table)})


def freeze(value: Any, depth: int = 0) -> Any:
    """A private copy in the forms that a model file can hold. What it cannot hold is kept as it is."""
    if depth > 32:
        raise TooLargeError("lists and dicts are nested more than 32 deep. Use a table.")
    if value is None or type(value) in (float, int, str, bool) or isinstance(value, Expression):
        return value
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame):
        by_position = isinstance(value.index, pandas.RangeIndex) or not value.index.is_unique
        value = value.to_numpy() if by_position else value.to_dict() if value.ndim == 1 else value.to_dict("index")
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, Mapping):
        return {freeze(key, depth + 1): freeze(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(freeze(each, depth + 1) for each in value)
    if isinstance(value, range) or hasattr(value, "__array__"):
        array = np.array(value)
        if array.dtype.kind not in "biuf" or not array.ndim:
            return freeze(array.tolist(), depth)
        array.flags.writeable = False
        return array
    return value.copy() if hasattr(value, "tocsr") else value


def name_of(node: Any) -> str:
    """For a node that may be given as itself or as text."""
    return node.name if isinstance(node, Expression) else normalise(str(node))


def expressions_in(value: Any) -> Iterator[Expression]:
    """The outermost expressions within lists, dicts and statements."""
    if isinstance(value, Expression):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            if type(each) not in (float, int, str):
                yield from expressions_in(each)
    elif isinstance(value, Mapping):
        yield from expressions_in([*value, *value.values()])
    elif hasattr(value, "stated"):
        yield from expressions_in(value.stated)


def names_in(value: Any) -> Iterator[Expression]:
    """Every node and column that a value mentions."""
    for expression in expressions_in(value):
        if expression.kind in ("node", "data"):
            yield expression
        else:
            yield from names_in((expression.arguments, expression.options))


#: As `over=rows`: one element for each row of the data.
rows = Expression("rows")
