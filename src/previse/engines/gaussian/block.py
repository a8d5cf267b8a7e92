"""The second-order block: a Gaussian potential over latent variables u, given as weighted rows.

    log potential = Σ slope·r − ½ Σ weight·r²,   r = rows·u − centre,   subject to constraints·u = target.

A prior, a noisy reading and a source's increment are all rows. Weights may be zero or negative, and a
variable that no row reaches is flat. `analyse` does the symbolic work once; `solve` takes any numbers.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from previse.engines.arrays import LOG_2PI, Array, Rows, no_rows, row_lengths, stack_rows, unit_rows
from previse.engines.gaussian.border import Projected, solve_border
from previse.engines.gaussian.dense_cholesky import DensePattern, times
from previse.engines.gaussian.sparse_cholesky import SparsePattern
from previse.engines.memo import remembered
from previse.errors import TooLargeError

#: A pivot this small beside its diagonal has lost too many digits. The second serves if too many are.
_WEAK_PIVOTS = (1e-6, 1e-10)
#: Numbers in the dense matrices of the border.
MOST_BORDER = 60_000_000


class Cholesky(Protocol):
    """LL′ = the precision of all but the variables left out, which are held at zero."""

    scale: Array  # Σ |weight|·value² for each variable
    left_out: Array
    negative_pivots: int

    @property
    def log_determinant(self) -> float: ...
    def whiten(self, vectors: Array) -> Array: ...
    def colour(self, noise: Array) -> Array: ...
    def variances(self, forms: Rows) -> Array: ...


class Pattern(Protocol):
    rows: Rows

    def describe(self) -> str: ...
    def factorise(self, weights: Array, pinned: Array, tolerance: float) -> Cholesky: ...


@dataclass(frozen=True)
class Parameters:
    """The numbers of some rows. Those of a source are its increment."""

    weights: Array
    centres: Array
    slopes: Array

    @staticmethod
    def join(parts: list[Parameters]) -> Parameters:
        if len(parts) == 1:
            return parts[0]
        fields = ("weights", "centres", "slopes")
        return Parameters(*(np.concatenate([np.zeros(0)] + [getattr(p, name) for p in parts]) for name in fields))

    def take(self, index: Array | slice) -> Parameters:
        return Parameters(self.weights[index], self.centres[index], self.slopes[index])

    def pull(self, values: Array | float) -> Array:
        """The derivative of the log potential in each row's value."""
        return self.slopes - self.weights * (values - self.centres)

    def log_potential(self, values: Array | float) -> float:
        residuals = values - self.centres
        return float(np.sum(residuals * (self.slopes - 0.5 * self.weights * residuals)))


@dataclass(frozen=True)
class Potential:
    """Rows with their numbers, and exact constraints."""

    rows: Rows
    parameters: Parameters
    constraints: Rows
    targets: Array
    #: Whether the prior leaves any direction flat. If not, nothing is ever taken to be.
    may_be_flat: bool

    @property
    def size(self) -> int:
        return int(self.rows.shape[1])


@dataclass(frozen=True)
class BlockPlan:
    potential: Potential
    pattern: Pattern
    #: One variable of each constraint, left to the border, so that an intrinsic field has a factor.
    anchors: Array


def analyse(potential: Potential, source_rows: Rows | None = None) -> BlockPlan:
    """Plan for a potential and for increments along `source_rows`."""
    rows = stack_rows([potential.rows] + ([] if source_rows is None else [source_rows]), potential.size)
    count, size = rows.shape
    lengths = row_lengths(rows)
    joining = lengths[lengths > 1].astype(float)
    pattern: Pattern
    if (size <= 100 and count * size <= 200_000) or 30 * (joining**2).sum() > max(len(joining), size) * size**2:
        pattern = DensePattern(rows)
    else:
        pattern = remembered(f"pattern {size}", [rows.indptr, rows.indices, rows.data], lambda: SparsePattern(rows))
    return BlockPlan(potential, pattern, np.unique(potential.constraints.indices[potential.constraints.indptr[:-1]]))


def solve(plan: BlockPlan, increments: Parameters | None = None) -> Gaussian | None:
    """The Gaussian that the potential and the increments make, or None if they make none."""
    potential, rows = plan.potential, plan.pattern.rows
    parameters = Parameters.join([potential.parameters] + ([] if increments is None else [increments]))
    cholesky, border, unreached = _factorise(plan, parameters.weights)
    if cholesky.negative_pivots > len(potential.targets):
        return None
    if len(unreached) and (rows.T @ parameters.slopes)[unreached].any():
        return None
    mean = _inverse_times(cholesky, rows.T @ parameters.pull(0.0))
    if (mean * mean * cholesky.scale).max(initial=0.0) > 1e6:
        # Far from zero, in sds: solve again from the residuals, which are small.
        mean += _inverse_times(cholesky, rows.T @ parameters.pull(rows @ mean))
    flat = unit_rows(unreached, potential.size)
    nothing = np.zeros((potential.size, 0))
    if not len(border):
        return Gaussian(plan, parameters, cholesky, mean, nothing, nothing, flat, 0.0)

    held = _constrained_directions(cholesky, potential.constraints)
    directions = np.hstack([cholesky.colour(held), _border_directions(cholesky, rows, parameters.weights, border)])
    constraints = potential.constraints
    solution = solve_border(
        Projected(times(rows, directions), times(abs(rows), abs(directions))),
        parameters.weights,
        parameters.pull(rows @ mean),
        Projected(constraints @ directions, abs(constraints) @ abs(directions)),
        Projected(potential.targets - constraints @ mean, abs(potential.targets) + abs(constraints) @ abs(mean)),
        potential.may_be_flat,
    )
    if solution is None:
        return None
    if solution.flat.size:
        free = (directions @ solution.flat).T
        size = abs(free) * np.sqrt(np.where(cholesky.scale > 0, cholesky.scale, 1.0))
        flat = sparse.vstack([flat, Rows(free * (size > 1e-9 * size.max(axis=1, keepdims=True)))], "csr")
    mean = mean + directions @ solution.step
    log_volume = solution.log_volume - 0.5 * held.shape[1] * LOG_2PI
    return Gaussian(plan, parameters, cholesky, mean, held, directions @ solution.root, flat, log_volume)


def _factorise(plan: BlockPlan, weights: Array) -> tuple[Cholesky, Array, Array]:
    """The factor, the variables that it leaves to the border, and those that nothing reaches."""
    for tolerance in _WEAK_PIVOTS:
        cholesky = plan.pattern.factorise(weights, plan.anchors, tolerance)
        out = cholesky.left_out
        if not len(out):
            return cholesky, out, out
        reached = (cholesky.scale[out] > 0) | np.isin(out, plan.potential.constraints.indices)
        improper = cholesky.negative_pivots > len(plan.potential.targets)
        if improper or (reached.sum() + len(plan.anchors)) * sum(plan.pattern.rows.shape) <= MOST_BORDER:
            return cholesky, out[reached], out[~reached]
    raise TooLargeError(
        f"{reached.sum():,} directions are constrained, undetermined or fixed to within rounding, which is "
        "too many for a block of this size. Write sd=0 for what is exact, and give flat nodes a prior."
    )


def _inverse_times(cholesky: Cholesky, vectors: Array) -> Array:
    return cholesky.colour(cholesky.whiten(vectors))


def _constrained_directions(cholesky: Cholesky, constraints: Rows) -> Array:
    """An orthonormal basis for the part of the factor's noise that the constraints involve."""
    if not constraints.shape[0]:
        return np.zeros((constraints.shape[1], 0))
    loadings = cholesky.whiten(constraints.toarray().T)
    norms = np.linalg.norm(loadings, axis=0)
    basis, singular, _ = np.linalg.svd(loadings[:, norms > 0] / norms[norms > 0], full_matrices=False)
    return basis[:, singular > 1e-12]


def _border_directions(cholesky: Cholesky, rows: Rows, weights: Array, border: Array) -> Array:
    """How all the variables follow a move of each one on the border. The second pass mends the first."""
    directions = unit_rows(border, rows.shape[1]).toarray().T
    for _ in range(2 * (len(cholesky.left_out) < rows.shape[1])):
        directions = directions - _inverse_times(cholesky, rows.T @ (weights[:, None] * (rows @ directions)))
    return directions


@dataclass(frozen=True)
class Gaussian:
    """u = mean + L′⁻¹(I − held·held′)·noise + root·more noise, plus anything along the rows of `flat`."""

    plan: BlockPlan
    parameters: Parameters
    cholesky: Cholesky
    mean: Array
    held: Array
    root: Array
    flat: Rows
    _log_volume: float

    @cached_property
    def log_normaliser(self) -> float:
        """The log of the potential's integral, which is infinite if any direction is flat."""
        if self.flat.shape[0]:
            return np.inf
        kept = len(self.mean) - len(self.cholesky.left_out)
        peak = self.parameters.log_potential(self.plan.pattern.rows @ self.mean)
        return peak + 0.5 * (kept * LOG_2PI - self.cholesky.log_determinant) + self._log_volume

    def flat_loadings(self, forms: Rows) -> Rows:
        """How each form moves along each flat direction. A form with no entry here is identified."""
        if not self.flat.shape[0]:
            return no_rows(forms.shape[0], 0)
        moves = forms @ self.flat.T
        return Rows(moves.multiply(abs(moves) > 1e-8 * (abs(forms) @ abs(self.flat.T))))

    def variances(self, forms: Rows) -> Array:
        variances = self.cholesky.variances(forms)
        if self.held.size:
            remaining = variances - ((forms @ self._held_directions) ** 2).sum(axis=1)
            variances = np.where(remaining > 1e-13 * variances, remaining, 0.0)
        return variances + (times(forms, self.root) ** 2).sum(axis=1) if self.root.size else variances

    def covariance_times(self, vectors: Array) -> Array:
        """Var(u)·vectors."""
        return self.colour(self.loadings(vectors))

    def covariance(self, forms: Rows, others: Rows | None = None) -> Array:
        if others is None and forms.shape[0] * forms.shape[1] <= MOST_BORDER:
            loadings = self.loadings(forms.toarray().T)
            return loadings.T @ loadings
        others = forms if others is None else others
        width = max(1, 2**23 // max(forms.shape[1], 1))
        blocks = [others[at : at + width].toarray().T for at in range(0, others.shape[0], width)]
        return np.hstack([np.zeros((forms.shape[0], 0))] + [forms @ self.covariance_times(b) for b in blocks])

    @property
    def noise_size(self) -> int:
        return len(self.mean) + self.root.shape[1]

    def colour(self, noise: Array) -> Array:
        """Standard normal noise, a column for each draw, as departures from the mean."""
        size = len(self.mean)
        departures = self.cholesky.colour(self._release(noise[:size]))
        return departures + self.root @ noise[size:] if self.root.size else departures

    def loadings(self, vectors: Array) -> Array:
        """The transpose of `colour`."""
        inner = self._release(self.cholesky.whiten(vectors))
        return np.concatenate([inner, self.root.T @ vectors]) if self.root.size else inner

    def _release(self, noise: Array) -> Array:
        return noise - self.held @ (self.held.T @ noise) if self.held.size else noise

    @cached_property
    def _held_directions(self) -> Array:
        return self.cholesky.colour(self.held)
