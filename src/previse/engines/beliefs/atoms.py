"""Atoms: quantities that are each a function of one linear form. Sums of them have moments by quadrature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from previse.engines.arrays import Array, Rows, scale_rows, stack_rows, starts_of, take_rows, unit_rows, widen
from previse.engines.terms.algebra import as_linear, is_linear
from previse.engines.terms.coordinates import FormBook, at_points, locate
from previse.engines.terms.term import Curve, Linear, Quantity, Reduction, Term
from previse.engines.terms.traversal import Pass, Recurse


@dataclass(frozen=True)
class Atoms:
    """`curve(atoms' numbers, rows of their forms' values)`. With no curve they are the forms themselves."""

    forms: Rows
    keys: Array
    curve: Callable[[Array, Array], Array] | None = None

    @property
    def count(self) -> int:
        return len(self.keys)

    def values(self, index: Array, points: Array) -> Array:
        return points if self.curve is None else self.curve(index, points)

    def take(self, index: Array) -> Atoms:
        if len(index) == self.count and (index == np.arange(self.count)).all():
            return self
        curve = None if self.curve is None else lambda rows, points: self.values(index[rows], points)
        return Atoms(take_rows(self.forms, index), self.keys[index], curve)

    def with_forms(self, forms: Rows) -> Atoms:
        return replace(self, forms=forms)

    def find(self, keys: Array) -> Array:
        """An atom with each key, or −1."""
        if not self.count:
            return np.full(len(keys), -1)
        if np.array_equal(keys, self.keys):
            return np.arange(self.count)
        found = self._by_key[np.minimum(np.searchsorted(self.keys[self._by_key], keys), self.count - 1)]
        return np.where(self.keys[found] == keys, found, -1)

    @cached_property
    def _by_key(self) -> Array:
        return np.argsort(self.keys, kind="stable")


def join_atoms(parts: list[Atoms], width: int) -> Atoms:
    if len(parts) == 1:
        return parts[0]
    starts = starts_of([part.count for part in parts])

    def curve(index: Array, points: Array) -> Array:
        values, owner = np.empty(points.shape), np.searchsorted(starts, index, side="right") - 1
        for k in np.unique(owner):
            values[owner == k] = parts[k].values(index[owner == k] - starts[k], points[owner == k])
        return values

    keys = np.concatenate([np.zeros(0, np.int64), *(part.keys for part in parts)])
    return Atoms(stack_rows([part.forms for part in parts], width), keys, curve)


def as_atoms(term: Term, width: int) -> Atoms | None:
    """The term's elements as atoms, if none depends on more than one form."""
    book = FormBook(width)
    located = locate([term], term.size, book, widest=2)
    if located is None or located.keys.shape[1] > 1:
        return None
    keys, (quantity,) = located.keys[:, 0], located.quantities
    return Atoms(book.forms(keys), keys, lambda index, points: at_points(quantity, index, points[None]))


@dataclass(frozen=True)
class Additive:
    """linear + Σ mix·atoms."""

    linear: Linear
    mixes: tuple[tuple[Rows, Atoms], ...] = ()

    def mapped(self, matrix: Rows) -> Additive:
        linear = Linear(matrix @ self.linear.offset, matrix @ self.linear.forms)
        return Additive(linear, tuple((matrix @ mix, atoms) for mix, atoms in self.mixes))

    def scaled(self, factor: Any) -> Additive:
        return Additive(self.linear * factor, tuple((scale_rows(mix, factor), atoms) for mix, atoms in self.mixes))

    def plus(self, other: Additive) -> Additive:
        merged: dict[int, tuple[Rows, Atoms]] = {}
        for mix, atoms in self.mixes + other.mixes:
            merged[id(atoms)] = mix + merged[id(atoms)][0] if id(atoms) in merged else mix, atoms
        return Additive(self.linear + other.linear, tuple(merged.values()))

    def joined(self, width: int) -> tuple[Rows, Rows, Atoms]:
        """The linear forms, one mixing matrix, and the atoms that it uses."""
        mix = sparse.hstack([Rows((self.linear.size, 0)), *(mix for mix, _ in self.mixes)], "csr")
        used = np.flatnonzero(np.bincount(mix.indices, minlength=mix.shape[1]))
        atoms = join_atoms([atoms for _, atoms in self.mixes], width).take(used)
        return widen(self.linear.forms, width), mix[:, used] if len(used) < mix.shape[1] else mix, atoms


def as_additive(term: Term, width: int) -> Additive | None:
    def split(each: Term, again: Recurse) -> Additive | None:
        if isinstance(each, Linear):
            return Additive(each)
        atoms = None if isinstance(each, Reduction) and each.kind == "sum" else as_atoms(each, width)
        if atoms is not None:
            return Additive(as_linear(0.0, each.size), ((unit_rows(np.arange(each.size), each.size), atoms),))
        if isinstance(each, Reduction):
            inner = again(each.inner) if each.kind == "sum" else None
            return None if inner is None else inner.mapped(each.groups)
        assert isinstance(each, Curve)
        weights = _weights(each)
        total = Additive(as_linear(0.0, each.size))
        for argument, weight in weights:
            part = Additive(as_linear(argument, each.size)) if is_linear(argument) else again(argument)
            if part is None:
                return None
            total = total.plus(part.scaled(weight))
        return total if weights else None

    return Pass(split)(term)


def _weights(curve: Curve) -> list[tuple[Quantity, Any]]:
    """The curve as a weighted sum of its arguments, if it is one."""
    arguments: tuple[Any, ...] = curve.arguments
    known = [not isinstance(each, Term) for each in arguments]
    match curve.operation.name:
        case "negative":
            return [(arguments[0], -1.0)]
        case "add" | "subtract" as name:
            return [(arguments[0], 1.0), (arguments[1], 1.0 if name == "add" else -1.0)]
        case "multiply" if any(known):
            return [(arguments[known[0]], arguments[known[1]])]
        case "divide" if known[1]:
            return [(arguments[0], 1 / arguments[1])]
    return []
