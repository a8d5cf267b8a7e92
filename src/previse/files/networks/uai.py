"""The UAI competition's format. Variable k is named xk, and its states are 0, 1, ..."""

from __future__ import annotations

import math

import numpy as np

from previse.engines.arrays import Array
from previse.errors import DataError, ModelError, TooLargeError
from previse.files.networks.families import Families, decode, read_numbers
from previse.language.distributions import Factor
from previse.language.graph import Node

_MOST_STATES = 10_000_000


class _Numbers:
    def __init__(self, text: str) -> None:
        self._numbers, self._place = read_numbers(text), 0

    def take(self, count: int) -> Array:
        self._place += count
        if self._place > len(self._numbers):
            raise ModelError("it ends before its last table does. Check that it is whole.")
        return self._numbers[self._place - count : self._place]

    def counts(self, count: int) -> list[int]:
        values = self.take(count)
        if not ((values >= 0) & (values < 2**31) & (values == np.floor(values))).all():
            raise ModelError("a size or a variable's number is not a whole number. Correct it.")
        return values.astype(int).tolist()

    def listed(self) -> list[int]:
        return self.counts(*self.counts(1))


def read(content: bytes) -> list[Node]:
    kind, text = (*decode(content).split(maxsplit=1), "", "")[:2]
    if kind not in ("BAYES", "MARKOV"):
        raise ModelError("a UAI file begins with BAYES or MARKOV. Check that this is one.")
    numbers, families, factors = _Numbers(text), Families(), []
    sizes = numbers.listed()
    if sum(sizes) > _MOST_STATES:
        raise TooLargeError(f"its variables have more than {_MOST_STATES:,} states in all, which is the limit.")
    for k, size in enumerate(sizes):
        families.declare(f"x{k}", list(map(str, range(size))), whole=True)
        if kind == "MARKOV":
            families.define(f"x{k}", [], np.full(size, 1 / max(size, 1)))
    for k, scope in enumerate([[f"x{each}" for each in numbers.listed()] for _ in range(*numbers.counts(1))]):
        table, shape = numbers.take(*numbers.counts(1)), families.shape(scope)
        if not scope or table.size != math.prod(shape):
            raise ModelError(f"table {k} has {table.size:,} numbers, which does not fit its variables. Correct it.")
        if kind == "BAYES":
            families.define(scope[-1], scope[:-1], table)
        else:
            factors.append(Node(f"_factor{k}", Factor(scope, table.reshape(shape))))
    return families.nodes() + factors


def read_evidence(text: str) -> dict[str, int]:
    """A count, and then that many pairs of variable and state."""
    words = text.split()
    if (
        not all(each.isdecimal() and len(each) < 10 for each in words)
        or not words
        or len(words) != 1 + 2 * int(words[0])
    ):
        raise DataError(
            "a UAI evidence file holds a count, and then that many pairs of variable and state. Correct it."
        )
    return {f"x{int(variable)}": int(state) for variable, state in zip(words[1::2], words[2::2], strict=True)}
