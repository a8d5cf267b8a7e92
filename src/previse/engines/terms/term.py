"""The kinds of term. A term is a flat vector; a constant one is a plain array or number."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.terms.operations import UFUNC_NAMES, Operation
from previse.errors import TooLargeError

MOST_DEPTH = 200


class Term(np.lib.mixins.NDArrayOperatorsMixin):
    """An uncertain vector. Arithmetic and ufuncs on it build new terms, so one formula serves arrays too."""

    size: int
    depth = 0
    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        from previse.engines.terms.algebra import apply

        return apply(UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__), *inputs)

    @property
    def children(self) -> tuple[Quantity, ...]:
        return ()


Quantity: TypeAlias = Term | Array | float


@dataclass(eq=False)
class Linear(Term):
    """offset + forms·u. The forms may have fewer columns than u has variables."""

    offset: Array
    forms: Rows

    def __post_init__(self) -> None:
        self.size = self.forms.shape[0]


@dataclass(eq=False)
class Coordinate(Term):
    """offset + scale·f[slot], where f holds the few forms on which each element depends."""

    offset: Array
    scale: Array
    slot: Array

    def __post_init__(self) -> None:
        self.size = len(self.offset)


@dataclass(eq=False)
class Curve(Term):
    """An elementwise function. Constant arguments are single numbers or as long as the result."""

    operation: Operation
    arguments: tuple[Quantity, ...]

    def __post_init__(self) -> None:
        self.size = next(each.size for each in self.arguments if isinstance(each, Term))
        self.depth = _depth_above(self.arguments)

    @property
    def children(self) -> tuple[Quantity, ...]:
        return self.arguments


@dataclass(eq=False)
class Reduction(Term):
    """For each row of `groups`: the sum (weighted), prod, min or max of those elements of `inner`."""

    kind: str
    groups: Rows
    inner: Term
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = self.groups.shape[0]
        self.depth = _depth_above([self.inner])

    @property
    def children(self) -> tuple[Quantity, ...]:
        return (self.inner,)


def _depth_above(children: Any) -> int:
    depth = 1 + max(child.depth for child in children if isinstance(child, Term))
    if depth > MOST_DEPTH:
        raise TooLargeError(
            f"nonlinear steps are nested more than {MOST_DEPTH} deep. Use sum([...]) or prod([...]) for long runs."
        )
    return depth


def is_call(quantity: Quantity, name: str) -> bool:
    return isinstance(quantity, Curve) and quantity.operation.name == name


def walk(*quantities: Quantity) -> Iterator[Term]:
    """Each distinct term within the quantities, once."""
    seen, waiting = set(), list(reversed(quantities))
    while waiting:
        term = waiting.pop()
        if isinstance(term, Term) and id(term) not in seen:
            seen.add(id(term))
            yield term
            waiting.extend(reversed(term.children))


def variables_in(quantity: Quantity) -> int:
    """How many variables it takes to give the quantity a value."""
    return max((leaf.forms.shape[1] for leaf in linear_leaves(quantity)), default=0)


def linear_leaves(*quantities: Quantity) -> list[Linear]:
    return [term for term in walk(*quantities) if isinstance(term, Linear)]
