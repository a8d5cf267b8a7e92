"""From terms to scalar values. Equal values are made once, so a design's repeats cost nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows, distinct_tuples, entry_rows
from previse.engines.tapes import machine as m
from previse.engines.terms.algebra import JOINED_BY, NEUTRAL
from previse.engines.terms.term import Curve, Linear, Reduction, Term, is_call
from previse.engines.terms.traversal import Pass

MOST_VALUES = 3_000_000


class NotCompilable(Exception):
    """The term holds a function that only Python can run, or is too long."""


@dataclass(frozen=True)
class Wire:
    """offset + scale·value, by element. A value of −1 is none, so that the element is a constant."""

    value: Array
    scale: Array
    offset: Array

    @staticmethod
    def of(value: Array) -> Wire:
        return Wire(value, np.ones(len(value)), np.zeros(len(value)))

    @staticmethod
    def constant(numbers: Any, size: int) -> Wire:
        return Wire(np.full(size, -1), np.zeros(size), np.zeros(size) + numbers)

    def __getitem__(self, at: Any) -> Wire:
        return Wire(self.value[at], self.scale[at], self.offset[at])

    def affine(self, scale: Any, offset: Any = 0.0) -> Wire:
        value = np.where(np.equal(scale, 0), -1, self.value)
        return Wire(
            value,
            np.where(value < 0, 0.0, self.scale * scale),
            np.where(self.offset == 0, 0.0, self.offset * scale) + offset,
        )

    def unless(self, chosen: Array, other: Wire) -> Wire:
        return Wire(*(np.where(chosen, b, a) for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


class Tracer:
    """The first `width` variables are the tape's own, and the rest are inputs."""

    def __init__(self, width: int) -> None:
        self.width, self.count = width, 0
        self.records: list[Array] = []
        self._known: dict[tuple[float, ...], int] = {}
        self._trace = Pass(self._term)

    def trace(self, quantity: Any, size: int | None = None) -> Wire:
        if isinstance(quantity, Term):
            return self._trace(quantity)
        return Wire.constant(quantity, np.size(quantity) if size is None else size)

    def emit(self, code: int, a: Any = -1, b: Any = -1, c: Any = -1, p: Any = 0.0, q: Any = 0.0) -> Array:
        rows = np.empty((max(map(np.size, (a, p))), 6))
        rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3], rows[:, 4], rows[:, 5] = code, a, b, c, p, q
        if len(rows) > 256:
            first, places = distinct_tuples(*rows.T[1:])
            if len(first) <= 256:
                return self.emit(code, *rows[first, 1:].T)[places]
            values, new = self.count + places, rows[first]
        else:
            known, fresh = self._known, list[tuple[float, ...]]()
            for key in map(tuple, rows.tolist()):
                if key not in known:
                    known[key] = self.count + len(fresh)
                    fresh.append(key)
            values = np.array([known[key] for key in map(tuple, rows.tolist())], np.int64)
            new = np.reshape(fresh, (-1, 6))
        self.records.append(new)
        self.count += len(new)
        if self.count > MOST_VALUES:
            raise NotCompilable
        return values

    def plain(self, wire: Wire) -> Array:
        """Each element as a value of its own."""
        values, fixed = wire.value.copy(), wire.value < 0
        if (moved := ~fixed & ((wire.scale != 1) | (wire.offset != 0))).any():
            values[moved] = self.emit(m.AFFINE, values[moved], p=wire.scale[moved], q=wire.offset[moved])
        if fixed.any():
            if np.isnan(wire.offset[fixed]).any():
                raise NotCompilable
            values[fixed] = self.emit(m.CONSTANT, p=wire.offset[fixed])
        return values

    def call(self, code: int, *wires: Wire) -> Wire:
        return Wire.of(self.emit(code, *map(self.plain, wires)))

    def add(self, x: Wire, y: Wire) -> Wire:
        value, scale = np.maximum(x.value, y.value), x.scale + y.scale
        if (both := (x.value >= 0) & (y.value >= 0) & (x.value != y.value)).any():
            value[both] = self.emit(m.PLUS, x.value[both], y.value[both], p=y.scale[both] / x.scale[both])
            scale[both] = x.scale[both]
        return Wire(np.where(scale == 0, -1, value), scale, x.offset + y.offset)

    def multiply(self, x: Wire, y: Wire, code: int = m.TIMES) -> Wire:
        result = x.affine(y.offset).unless(x.value < 0, y.affine(x.offset))
        if code == m.TIMES_OR_ZERO:
            result.offset[(x.value < 0) & (x.offset == 0)] = 0.0
        if (both := (x.value >= 0) & ((y.value >= 0) | ~np.isfinite(y.offset))).any():
            (a, s), (b, t) = self._factored(x[both]), self._factored(y[both])
            result.value[both], result.scale[both], result.offset[both] = self.emit(code, a, b), s * t, 0.0
        return result

    def _factored(self, wire: Wire) -> tuple[Array, Array]:
        """Values, and the factors that can wait."""
        outside = np.where((wire.offset == 0) & (wire.value >= 0), wire.scale, 1.0)
        return self.plain(Wire(wire.value, wire.scale / outside, wire.offset)), outside

    def inverse(self, x: Wire) -> Wire:
        if (x.value < 0).all():
            return Wire.constant(1 / x.offset, len(x.value))
        value, outside = self._factored(x)
        return Wire.of(self.emit(m.INVERSE, value)).affine(1 / outside)

    def where(self, test: Wire, x: Wire, y: Wire) -> Wire:
        return y.unless(test.offset != 0, x) if (test.value < 0).all() else self.call(m.WHERE, x, y, test)

    def fold(self, join: Callable[[Wire, Wire], Wire], items: Wire, rows: Array, count: int, neutral: float) -> Wire:
        """Each row's items joined in pairs, round by round. `rows` rises."""
        while len(
            pairs := np.flatnonzero(
                (rows[:-1] == rows[1:]) & ((np.arange(len(rows)) - np.searchsorted(rows, rows))[:-1] % 2 == 0)
            )
        ):
            joined, kept = join(items[pairs], items[pairs + 1]), np.ones(len(rows), bool)
            kept[pairs + 1] = False
            items = items[np.arange(len(rows))]
            items.value[pairs], items.scale[pairs], items.offset[pairs] = joined.value, joined.scale, joined.offset
            items, rows = items[kept], rows[kept]
        result = Wire.constant(neutral, count)
        result.value[rows], result.scale[rows], result.offset[rows] = items.value, items.scale, items.offset
        return result

    def total(self, items: Wire, rows: Array, count: int) -> Wire:
        """Equal values in a row are added once."""
        if len(rows) == count and (rows == np.arange(count)).all():
            return items
        live = np.flatnonzero(items.value >= 0)
        keys, place = np.unique(rows[live] * (self.count + 1) + items.value[live], return_inverse=True)
        merged = Wire.of(keys % (self.count + 1)).affine(np.bincount(place, items.scale[live], len(keys)))
        return self.fold(self.add, merged, keys // (self.count + 1), count, 0.0).affine(
            1.0, np.bincount(rows, items.offset, count)
        )

    def sum_of(self, quantities: list[Any]) -> Wire:
        """Of all their elements. Sums are taken apart first, so that what many rows share is added once."""
        pieces, waiting = [], [(each, 1.0) for each in quantities]
        while waiting:
            quantity, weight = waiting.pop()
            if is_call(quantity, "add") or is_call(quantity, "subtract"):
                sign = 1.0 if is_call(quantity, "add") else -1.0
                both = (each if isinstance(each, Term) else np.full(quantity.size, each) for each in quantity.arguments)
                waiting += zip(both, (weight, sign * weight), strict=True)
            elif is_call(quantity, "multiply") and isinstance(quantity.arguments[0], float):
                waiting.append((quantity.arguments[1], weight * quantity.arguments[0]))
            elif is_call(quantity, "square") and is_call(quantity.arguments[0], "divide"):
                pieces.append(self._squared_ratios(*quantity.arguments[0].arguments).affine(weight))
            else:
                pieces.append(self.trace(quantity).affine(weight))
        items = Wire(*(np.concatenate(each) for each in zip(*(vars(piece).values() for piece in pieces), strict=True)))
        return self.total(items, np.zeros(len(items.value), np.int64), 1)

    def _squared_ratios(self, above: Any, below: Any) -> Wire:
        """To be summed. A divisor that all the elements share, such as one sd, is taken out of the sum."""
        size = (above if isinstance(above, Term) else below).size
        x, y = (self.trace(each, size) for each in (above, below))
        if size > 1 and all((each == each[0]).all() for each in vars(y).values()) and (y.value >= 0).all():
            squares = self.total(self.multiply(x, x), np.zeros(size, np.int64), 1)
            inverse = self.inverse(y[:1])
            return self.multiply(self.multiply(squares, inverse), inverse)
        ratios = self.multiply(x, self.inverse(y))
        return self.multiply(ratios, ratios)

    def _term(self, term: Any, again: Any) -> Wire:
        if isinstance(term, Linear):
            columns = term.forms.indices.astype(np.int64)
            own, values = columns < self.width, np.zeros(len(columns), np.int64)
            for code, at, first in ((m.VARIABLE, own, 0), (m.INPUT, ~own, self.width)):
                if at.any():
                    values[at] = self.emit(code, p=columns[at] - first)
            return self.total(Wire.of(values).affine(term.forms.data), entry_rows(term.forms), term.size).affine(
                1.0, term.offset
            )
        if isinstance(term, Reduction):
            return self._reduction(term.kind, term.groups, again(term.inner))
        assert isinstance(term, Curve)
        if term.operation.name not in _RULES:
            raise NotCompilable
        wires = [again(each) if isinstance(each, Term) else Wire.constant(each, term.size) for each in term.arguments]
        return _RULES[term.operation.name](self, *wires)

    def _reduction(self, kind: str, groups: Rows, inner: Wire) -> Wire:
        items, rows = inner[groups.indices], entry_rows(groups)
        if kind == "sum":
            return self.total(items.affine(groups.data), rows, groups.shape[0])
        rule = _RULES[JOINED_BY[kind]]
        return self.fold(lambda x, y: rule(self, x, y), items, rows, groups.shape[0], NEUTRAL[kind])


def _like(wire: Wire, number: float) -> Wire:
    return Wire.constant(number, len(wire.value))


def _power(t: Tracer, x: Wire, y: Wire) -> Wire:
    power = y.offset[0]
    if (y.value >= 0).any() or (y.offset != power).any() or power not in (-2, -1, 0.5, 1, 2, 3, 4):
        return t.call(m.POWER, x, y)
    if power < 0:
        return t.inverse(_power(t, x, y.affine(-1.0)))
    return t.call(m.SQRT, x) if power == 0.5 else x if power == 1 else t.multiply(_power(t, x, y.affine(1.0, -1.0)), x)


def _rule(name: str, *arguments: Any) -> Wire:
    return _RULES[name](*arguments)


def _differs(t: Tracer, x: Wire, y: Wire) -> Wire:
    return t.add(t.call(m.LESS, x, y), t.call(m.LESS, y, x))


def _primitive(code: int) -> Callable[..., Wire]:
    return lambda t, *wires: t.call(code, *wires)


_RULES: dict[str, Callable[..., Wire]] = {
    name: _primitive(code)
    for name, code in {
        "exp": m.EXP, "expm1": m.EXPM1, "log": m.LOG, "log1p": m.LOG1P, "sqrt": m.SQRT, "floor": m.FLOOR,
        "sin": m.SIN, "cos": m.COS, "tanh": m.TANH, "arctan2": m.ATAN2, "expit": m.EXPIT, "softplus": m.SOFTPLUS,
        "logaddexp": m.LOGADDEXP, "gammaln": m.LGAMMA, "log_i0e": m.LOG_I0E, "less": m.LESS,
    }.items()
} | {
    "add": Tracer.add,
    "multiply": Tracer.multiply,
    "where": Tracer.where,
    "power": _power,
    "not_equal": _differs,
    "negative": lambda t, x: x.affine(-1.0),
    "subtract": lambda t, x, y: t.add(x, y.affine(-1.0)),
    "divide": lambda t, x, y: t.multiply(x, t.inverse(y)),
    "square": lambda t, x: t.multiply(x, x),
    "times": lambda t, x, y: t.multiply(x, y, m.TIMES_OR_ZERO),
    "greater": lambda t, x, y: t.call(m.LESS, y, x),
    "less_equal": lambda t, x, y: t.call(m.LESS, y, x).affine(-1.0, 1.0),
    "greater_equal": lambda t, x, y: t.call(m.LESS, x, y).affine(-1.0, 1.0),
    "equal": lambda t, x, y: _differs(t, x, y).affine(-1.0, 1.0),
    "logical_not": lambda t, x: t.where(x, _like(x, 0), _like(x, 1)),
    "logical_and": lambda t, x, y: t.where(x, _differs(t, y, _like(y, 0)), _like(x, 0)),
    "logical_or": lambda t, x, y: t.where(x, _like(x, 1), _differs(t, y, _like(y, 0))),
    "minimum": lambda t, x, y: t.where(t.call(m.LESS, y, x), y, x),
    "maximum": lambda t, x, y: t.where(t.call(m.LESS, x, y), y, x),
    "clip": lambda t, x, low, high: _rule("minimum", t, _rule("maximum", t, x, low), high),
    "abs": lambda t, x: _rule("maximum", t, x, x.affine(-1.0)),
    "ceil": lambda t, x: t.call(m.FLOOR, x.affine(-1.0)).affine(-1.0),
    "log2": lambda t, x: t.call(m.LOG, x).affine(1 / math.log(2)),
    "log10": lambda t, x: t.call(m.LOG, x).affine(1 / math.log(10)),
    "logit": lambda t, x: _rule("subtract", t, t.call(m.LOG, x), t.call(m.LOG1P, x.affine(-1.0))),
    "log1mexp": lambda t, x: t.call(m.LOG, t.call(m.EXPM1, x).affine(-1.0)),
    "log_rising": lambda t, x, n: _rule("subtract", t, t.call(m.LGAMMA, t.add(x, n)), t.call(m.LGAMMA, x)),
    "tan": lambda t, x: _rule("divide", t, t.call(m.SIN, x), t.call(m.COS, x)),
    "sinh": lambda t, x: _rule("subtract", t, t.call(m.EXPM1, x), t.call(m.EXPM1, x.affine(-1.0))).affine(0.5),
    "cosh": lambda t, x: t.add(t.call(m.EXP, x), t.call(m.EXP, x.affine(-1.0))).affine(0.5),
    "arctan": lambda t, x: t.call(m.ATAN2, x, _like(x, 1)),
    "hypot": lambda t, x, y: t.call(m.SQRT, t.add(t.multiply(x, x), t.multiply(y, y))),
    "erf": lambda t, x: t.call(m.ERFC, x).affine(-1.0, 1.0),
    "ndtr": lambda t, x: t.call(m.ERFC, x.affine(-(0.5**0.5))).affine(0.5),
}  # fmt: skip
