"""Exact constraints by substitution: each removes one variable, and leaves the rest as sparse as it can."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import (
    Array,
    Rows,
    entry_rows,
    make_rows,
    row_lengths,
    scramble,
    take_rows,
    unit_rows,
)
from previse.engines.gaussian.block import MOST_BORDER, Parameters, Potential
from previse.errors import ImpossibleEvidenceError

#: Substituting a longer constraint makes a large clique, so a few such are left to the block's border.
_LONGEST = 64
_CANCELLED = 1e-11


class Contradiction(ImpossibleEvidenceError):
    """The constraint with this index cannot hold together with the others."""

    def __init__(self, index: int) -> None:
        super().__init__("the exact observations contradict each other.")
        self.index = index


@dataclass(frozen=True)
class Substitution:
    """u = offset + basis·v, where v = u[kept] holds the variables that remain. No basis means u = v."""

    offset: Array
    basis: Rows | None
    kept: Array
    log_jacobian: float

    def apply(self, forms: Rows) -> tuple[Array | float, Rows]:
        """Forms in u as constants plus forms in v."""
        return (0.0, forms) if self.basis is None else (forms @ self.offset, _product(forms, self.basis))


def substitute(potential: Potential, magnitudes: Array) -> tuple[Potential, Substitution]:
    """The potential over fewer variables. `magnitudes` are those of the terms that made each target."""
    constraints, targets, names = potential.constraints, potential.targets, np.arange(len(magnitudes))
    offset, basis, kept, log_jacobian = np.zeros(potential.size), None, np.arange(potential.size), 0.0
    while len(targets):
        lengths = row_lengths(constraints)
        broken = (lengths == 0) & (abs(targets) > _CANCELLED * magnitudes)
        if broken.any():
            raise Contradiction(int(names[broken][0]))
        live = np.flatnonzero(lengths)
        constraints = constraints[live]
        targets = targets[live]
        magnitudes = magnitudes[live]
        names = names[live]
        allowed = min(64, MOST_BORDER // (4 * max(sum(potential.rows.shape), 1)))
        longest = np.sort(lengths)[-allowed - 1] if len(lengths) > allowed else 0
        due = np.flatnonzero(lengths[live] <= max(_LONGEST, longest))
        if not len(due):
            break
        chosen, pivots = _independent_pivots(take_rows(constraints, due), magnitudes[due] == 0)
        shift, step, pivot_values = _solve_for(take_rows(constraints, due[chosen]), targets[due[chosen]], pivots)
        log_jacobian -= float(np.log(abs(pivot_values)).sum())
        offset += shift if basis is None else basis @ shift
        basis, kept = step if basis is None else _product(basis, step), np.delete(kept, pivots)
        targets, magnitudes = targets - constraints @ shift, magnitudes + abs(constraints) @ abs(shift)
        constraints = _product(constraints, step)
    substitution = Substitution(offset, basis, kept, log_jacobian)
    moved, rows = substitution.apply(potential.rows)
    old = potential.parameters
    parameters = old if basis is None else Parameters(old.weights, old.centres - moved, old.slopes)
    return Potential(rows, parameters, constraints, targets, potential.may_be_flat), substitution


def _product(left: Rows, right: Rows) -> Rows:
    """left·right, without the entries that are zero but for rounding."""
    product = left @ right
    if row_lengths(left).max(initial=0) > 1:
        product = Rows(product.multiply(abs(product) > _CANCELLED * (abs(left) @ abs(right))))
    product.sort_indices()
    return make_rows(product.data, product.indices, product.indptr, product.shape[1])


def _independent_pivots(constraints: Rows, structural: Array) -> tuple[Array, Array]:
    """Some constraints, each with a variable to solve for that none of the others involves."""
    count, width = constraints.shape
    row, column, starts = entry_rows(constraints), constraints.indices, constraints.indptr[:-1]
    relative = abs(constraints.data) / np.maximum.reduceat(abs(constraints.data), starts)[row]
    uses = np.bincount(column, minlength=width)[column]
    stable = (relative >= 0.1) | ((uses == 1) & (relative >= 1e-4))
    pivots = column[np.lexsort((-relative, uses, ~stable, row))[starts]]
    # The model's own go first, so that a contradiction is laid at an observation; then short ones. Scrambled
    # ties let a chain of constraints shrink geometrically.
    priority = np.empty(count, np.int64)
    priority[np.lexsort((scramble(np.arange(count)), -row_lengths(constraints), structural))] = np.arange(count)
    best_user, best_solver = np.full(width, -1), np.full(width, -1)
    np.maximum.at(best_user, column, priority[row])
    np.maximum.at(best_solver, pivots, priority)
    chosen = (best_user[pivots] == priority) & (np.maximum.reduceat(best_solver[column], starts) == priority)
    return np.flatnonzero(chosen), pivots[chosen]


def _solve_for(constraints: Rows, targets: Array, pivots: Array) -> tuple[Array, Rows, Array]:
    """The shift and basis that solve each constraint for its pivot, and the pivots' coefficients."""
    width, row = constraints.shape[1], entry_rows(constraints)
    is_pivot = constraints.indices == pivots[row]
    coefficients = constraints.data[is_pivot]
    shift, kept = np.zeros(width), np.ones(width, bool)
    shift[pivots], kept[pivots] = targets / coefficients, False
    renumbered, row = np.cumsum(kept) - 1, row[~is_pivot]
    entries = (pivots[row], renumbered[constraints.indices[~is_pivot]])
    solved = Rows((-constraints.data[~is_pivot] / coefficients[row], entries), shape=(width, int(kept.sum())))
    return shift, Rows(solved + unit_rows(np.flatnonzero(kept), width).T), coefficients
