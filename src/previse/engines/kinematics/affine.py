"""Recognise the log densities that have sufficient statistics, from their terms alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from previse.engines.terms.algebra import apply
from previse.engines.terms.term import Coordinate, Quantity, Term
from previse.engines.terms.traversal import Pass, Recurse

_NO_LINK = (None, 0, 0.0, 1.0)


@dataclass(frozen=True)
class Affine:
    """constant + slope·g + weight·kind(stretch·g + shift), by row."""

    constant: Any
    slope: Any = 0.0
    #: What g is: a marginal, its elements, and its scores' offset and scale. Empty for a constant.
    link: tuple[Any, ...] = ()
    kind: str = ""
    weight: Any = 0.0
    stretch: Any = 1.0
    shift: Any = 0.0

    def times(self, factor: Any) -> Affine:
        scaled = {name: _times(factor, getattr(self, name)) for name in ("constant", "slope", "weight")}
        return replace(self, **scaled)

    def plus(self, other: Affine) -> Affine | None:
        if self.link and other.link and not _same_link(self.link, other.link):
            return None
        curved = self if self.kind else other
        weight, shift = self.weight + other.weight, curved.shift
        if self.kind and other.kind:
            if self.kind != other.kind or np.any(self.stretch != other.stretch):
                return None
            if self.kind == "exp":
                shift = np.nan_to_num(np.maximum(self.shift, other.shift), neginf=0.0)
                weight = self.weight * np.exp(self.shift - shift) + other.weight * np.exp(other.shift - shift)
            elif np.any(self.shift != other.shift):
                return None
        constant, slope = self.constant + other.constant, self.slope + other.slope
        return Affine(constant, slope, self.link or other.link, curved.kind, weight, curved.stretch, shift)

    def through(self, kind: str) -> Affine:
        if kind == "exp":
            return Affine(0.0, 0.0, self.link, kind, 1.0, self.slope, self.constant)
        # softplus(x) = x + softplus(−x), which lets successes and failures share one softplus.
        falling = self.slope < 0
        sign = np.where(falling, -1.0, 1.0)
        return Affine(
            falling * self.constant,
            falling * self.slope,
            self.link,
            kind,
            1.0,
            sign * self.slope,
            sign * self.constant,
        )


def _times(factor: Any, value: Any) -> Any:
    if np.ndim(value) == 0 and value in (0, 1):
        return factor if value else 0.0
    return apply("times", factor, value)


def _same_link(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    return one[0] is other[0] and all(a is b or np.all(a == b) for a, b in zip(one[1:], other[1:], strict=True))


def recognise(log_density: Quantity) -> Affine | None:
    with np.errstate(all="ignore"):
        return Pass(_recognise, Affine)(log_density)


def _recognise(term: Any, again: Recurse) -> Affine | None:
    if isinstance(term, Coordinate):
        return Affine(term.offset, term.scale, _NO_LINK)
    name, arguments = term.operation.name, term.arguments
    if name == "link" and isinstance(arguments[1], Coordinate):
        return Affine(0.0, 1.0, (term.operation.owner, arguments[0], arguments[1].offset, arguments[1].scale))
    parts = [again(each) for each in arguments]
    if any(part is None for part in parts):
        return None
    known = [not isinstance(each, Term) for each in arguments]
    match name:
        case "negative":
            return parts[0].times(-1.0)
        case "add" | "subtract":
            return parts[0].plus(parts[1] if name == "add" else parts[1].times(-1.0))
        case "multiply" | "times" if any(known):
            return parts[known[0]].times(arguments[known[1]])
        case "divide" if known[1]:
            return parts[0].times(1 / arguments[1])
        case "divide" if (
            known[0] and parts[1].kind == "exp" and not (np.any(parts[1].constant) or np.any(parts[1].slope))
        ):
            under = parts[1]
            return replace(under, weight=arguments[0] / under.weight, stretch=-under.stretch, shift=-under.shift)
        case "exp" | "softplus" if not parts[0].kind:
            return parts[0].through(name)
        case "expm1" if not parts[0].kind:
            return replace(parts[0].through("exp"), constant=-1.0)
    return None
