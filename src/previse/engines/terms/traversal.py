"""Passes over a term: picking elements, replacing parts and evaluating."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from previse.engines.arrays import Array, take_rows, widen
from previse.engines.terms.algebra import apply, reduce
from previse.engines.terms.term import Coordinate, Curve, Linear, Quantity, Reduction, Term

Recurse = Callable[[Any], Any]


class Pass:
    """A recursive function of quantities that visits a term shared by several branches only once."""

    def __init__(self, on_term: Callable[[Any, Recurse], Any], on_constant: Recurse = lambda same: same) -> None:
        self._on_term, self._on_constant = on_term, on_constant
        self._done: dict[int, tuple[Term, Any]] = {}

    def __call__(self, quantity: Any) -> Any:
        if not isinstance(quantity, Term):
            return self._on_constant(quantity)
        if id(quantity) not in self._done:
            self._done[id(quantity)] = quantity, self._on_term(quantity, self)
        return self._done[id(quantity)][1]


def taker(index: Array) -> Recurse:
    """A function that picks these elements of any quantity."""

    def pick(term: Term, again: Recurse) -> Term:
        if isinstance(term, Linear):
            return Linear(term.offset[index], take_rows(term.forms, index))
        if isinstance(term, Coordinate):
            return Coordinate(term.offset[index], term.scale[index], term.slot[index])
        if isinstance(term, Reduction):
            return Reduction(term.kind, take_rows(term.groups, index), term.inner)
        assert isinstance(term, Curve)
        return Curve(term.operation, tuple(again(each) for each in term.arguments))

    return Pass(pick, lambda constant: constant[index] if np.ndim(constant) else constant)


def take(quantity: Quantity, index: Array | None) -> Any:
    """The elements at `index`; all of them if it is None."""
    return quantity if index is None else taker(index)(quantity)


def rewriter(replace: Callable[[Any, Recurse], Any]) -> Recurse:
    """A function that rebuilds quantities, using what `replace` gives for a term unless that is None."""

    def rebuild(term: Term, again: Recurse) -> Any:
        replaced = replace(term, again)
        if replaced is not None:
            return replaced
        if isinstance(term, Curve):
            return apply(term.operation, *(again(each) for each in term.arguments))
        return reduce(term.kind, term.groups, again(term.inner)) if isinstance(term, Reduction) else term

    return Pass(rebuild)


def evaluate(quantity: Quantity, leaf: Callable[[Any], Array], rows: Array | slice = slice(None)) -> Array:
    """Values by element and point, given the leaves' values. A term with reductions takes all its rows."""

    def compute(term: Term, again: Recurse) -> Any:
        if isinstance(term, Curve):
            return term.operation.function(*(again(each) for each in term.arguments))
        return reduce(term.kind, term.groups, again(term.inner)) if isinstance(term, Reduction) else leaf(term)

    with np.errstate(all="ignore"):
        return Pass(compute, lambda constant: constant[rows, None] if np.ndim(constant) else constant)(quantity)


def evaluate_at(quantity: Quantity, latents: Array) -> Array:
    """Values by element and draw, given the latent variables by variable and draw."""
    return evaluate(quantity, lambda leaf: leaf.offset[:, None] + widen(leaf.forms, len(latents)) @ latents)


def touches(quantity: Quantity, leaf: Callable[[Linear], Array], constant: Recurse = lambda _: False) -> Any:
    """Which elements depend on a leaf's or a constant's element that is marked."""

    def spread(term: Term, again: Recurse) -> Array:
        if isinstance(term, Linear):
            return leaf(term)
        if isinstance(term, Reduction):
            return abs(term.groups) @ again(term.inner) > 0
        return np.logical_or.reduce([np.broadcast_to(again(child), term.size) for child in term.children])

    return Pass(spread, constant)(quantity)
