"""The independent parts of a block, and those among them that hang on one common factor."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from previse.engines.arrays import Array, Rows, entry_rows, make_rows, row_lengths, stack_rows, starts_of, take_rows
from previse.engines.gaussian.block import Potential
from previse.engines.kinematics.sources import Sources
from previse.engines.native.compiler import helper, kernel


@dataclass(frozen=True)
class Piece:
    """Some independent parts of a block, with their variables renumbered."""

    variables: Array
    potential: Potential
    groups: list[Sources]


def renumber(forms: Rows, variables: Array) -> Rows:
    """The forms in these ascending variables alone."""
    if len(variables) == forms.shape[1]:
        return forms
    if not len(variables):
        return make_rows(forms.data[:0], forms.indices[:0], np.zeros_like(forms.indptr), 0)
    place = np.minimum(np.searchsorted(variables, forms.indices), len(variables) - 1)
    inside = variables[place] == forms.indices
    starts = starts_of(inside)[forms.indptr]
    return make_rows(forms.data[inside], place[inside], starts, len(variables))


class Components:
    """Each variable's part is named by the lowest variable in it."""

    def __init__(self, potential: Potential, groups: list[Sources]) -> None:
        self._potential, self._groups = potential, groups
        joint = [
            make_rows(g.forms.data, g.forms.indices, g.forms.indptr[:: g.dimension], potential.size) for g in groups
        ]
        self._links = [potential.rows, potential.constraints, *joint]
        self.label = np.arange(potential.size, dtype=np.int32)
        for rows in self._links:
            _unite(rows.indptr.astype(np.int32), rows.indices.astype(np.int32, copy=False), self.label)
        self.size = np.bincount(self.label, minlength=potential.size)
        self._owners = [self.owner(rows) for rows in self._links]
        self.sources = np.bincount(np.concatenate([self.label[:0], *self._owners[2:]]), minlength=potential.size)

    def owner(self, rows: Rows) -> Array:
        """The part of each row's first variable, or −1."""
        filled = row_lengths(rows) > 0
        owner = np.full(len(filled), -1)
        owner[filled] = self.label[rows.indices[rows.indptr[:-1][filled]]]
        return owner

    @property
    def log_constant(self) -> float:
        """The log potential of the rows that have no variable, and so belong to no part."""
        return self._potential.parameters.take(np.flatnonzero(self._owners[0] < 0)).log_potential(0.0)

    def piece(self, labels: Array) -> Piece:
        chosen = np.zeros(len(self.label) + 1, bool)
        chosen[labels] = True
        variables, potential = np.flatnonzero(chosen[self.label]), self._potential
        if len(variables) == potential.size and (self._owners[0] >= 0).all():
            return Piece(variables, potential, self._groups)
        rows, constraints, *sources = (np.flatnonzero(chosen[owner]) for owner in self._owners)
        part = Potential(
            renumber(take_rows(potential.rows, rows), variables),
            potential.parameters.take(rows),
            renumber(take_rows(potential.constraints, constraints), variables),
            potential.targets[constraints],
            potential.may_be_flat,
        )
        taken = [group.take(at) for group, at in zip(self._groups, sources, strict=True) if len(at)]
        return Piece(variables, part, [replace(group, forms=renumber(group.forms, variables)) for group in taken])

    def hubs(self) -> Array:
        """By label: the variable given which the part's others are independent, with a source each at most; or −1."""
        size, rows = len(self.label), stack_rows([self._links[0], *self._links[2:]], len(self.label))
        lengths = row_lengths(rows)
        pairs = np.flatnonzero(lengths == 2)
        degree = np.bincount(rows.indices[np.concatenate([rows.indptr[pairs], rows.indptr[pairs] + 1])], minlength=size)
        links = np.bincount(self.label, degree, size) // 2
        hub = np.full(size, -1)
        central = np.flatnonzero((degree == links[self.label]) & (degree > 0))[::-1]
        hub[self.label[central]] = central
        hub[self.label[rows.indices[rows.indptr[:-1][lengths > 2]]]] = -1
        hub[self._owners[1]] = -1
        uses = np.zeros(size, np.int64)
        for group, owner in zip(self._groups, self._owners[2:], strict=True):
            if group.dimension > 1:
                hub[owner] = -1
                continue
            columns = group.forms.indices
            uses += np.bincount(columns[columns != hub[owner[entry_rows(group.forms)]]], minlength=size)
        hub[self.label[uses > 1]] = -1
        return hub


@helper
def _root(label: Array, node: int) -> int:
    while label[node] != node:
        label[node] = label[label[node]]
        node = label[node]
    return node


@kernel
def _unite(starts: Array, columns: Array, label: Array) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row] + 1, starts[row + 1]):
            one, other = _root(label, columns[entry - 1]), _root(label, columns[entry])
            label[one if one > other else other] = other if one > other else one
    for node in range(len(label)):
        label[node] = label[label[node]]
