"""Bayes linear adjustment and kinematics of one mean vector and one variance matrix."""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas

from previse.engines.arrays import Array, Rows
from previse.engines.gaussian.block import Parameters, Potential, analyse, solve
from previse.engines.gaussian.kinematics import kinematic_rows, require_reachable
from previse.engines.gaussian.roots import factor
from previse.engines.native.compiler import kernel


def submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    """A view if both are runs, which they mostly are; otherwise a copy."""
    return matrix[_as_run(rows)][:, _as_run(columns)]


def _as_run(index: Array) -> Array | slice:
    return slice(index[0], index[-1] + 1) if len(index) and (np.diff(index) == 1).all() else index


def _cells(rows: Array, columns: Array) -> tuple:
    runs = _as_run(rows), _as_run(columns)
    return runs if any(isinstance(each, slice) for each in runs) else np.ix_(rows, columns)


def revise(mean: Array, variance: Array, at: Array, new_mean: Array, new_variance: Array | None) -> tuple[Array, Array]:
    """Kinematics on the elements `at`. With no new variance they are observed, and this is adjustment."""
    rest, prior = np.delete(np.arange(len(mean)), at), factor(submatrix(variance, at, at))
    new_root = np.zeros((len(at), 0)) if new_variance is None else factor(new_variance).root
    moves = np.column_stack([new_mean - mean[at], new_root])
    if len(prior.free) < len(at):
        require_reachable(prior.root, prior.whitener, moves, abs(mean[at]) + abs(new_mean))
    result, revised = mean.copy(), np.zeros(variance.shape)
    result[at] = new_mean
    carried, remaining = np.zeros((len(rest), moves.shape[1])), submatrix(variance, rest, rest).T
    if len(rest) and len(prior.free):
        # All in SciPy's BLAS: NumPy has its own, and their idle threads would compete.
        loadings = prior.whiten(submatrix(variance, rest, at).T)
        carried = blas.dgemm(1.0, loadings, prior.whiten(moves), trans_a=True)
        remaining = blas.dsyrk(-1.0, loadings, 1.0, remaining, trans=True)
    # What is left only by rounding has been resolved entirely.
    uncertain = np.diag(remaining) > 64 * np.finfo(float).eps * np.diag(variance)[rest]
    _spread_out(np.require(remaining.T, requirements=["C", "W"]), uncertain, rest, revised)
    result[rest] += carried[:, 0]
    if new_variance is not None:
        cross = carried[:, 1:] @ new_root.T
        revised[_cells(rest, rest)] += carried[:, 1:] @ carried[:, 1:].T
        revised[_cells(rest, at)], revised[_cells(at, rest)], revised[_cells(at, at)] = cross, cross.T, new_variance
    return result, revised


@kernel
def _spread_out(lower: Array, kept: Array, places: Array, out: Array) -> None:
    """Put a symmetric matrix, given by its lower triangle, at these places; in tiles that fit the cache."""
    for first in range(0, len(places), 32):
        for i in range(first, len(places)):
            for j in range(first, first + 32 if first + 32 <= i else i + 1):
                if kept[i] and kept[j]:
                    out[places[i], places[j]] = out[places[j], places[i]] = lower[i, j]


def commute(mean: Array, variance: Array, revisions: list[tuple[Array, Array, Array]]) -> tuple[Array, Array] | None:
    """The prior plus every revision's increment, or None if there is no commutative solution.

    It is solved as a block over the whitened prior of the revised elements, and carried from those to the rest.
    """
    union = np.unique(np.concatenate([at for at, _, _ in revisions]))
    root = factor(submatrix(variance, union, union)).root
    rank = root.shape[1]
    rows, numbers = [np.eye(rank)], [Parameters(np.ones(rank), np.zeros(rank), np.zeros(rank))]
    exact, targets = [], []
    for at, new_mean, new_variance in revisions:
        ratio = kinematic_rows(mean[at], submatrix(variance, at, at), np.zeros((len(at), 0)), new_mean, new_variance)
        loadings, shift = root[np.searchsorted(union, at)], new_mean - mean[at]
        rows.append(ratio.forms @ loadings)
        numbers.append(Parameters(ratio.weights, ratio.forms @ shift, ratio.slopes))
        exact.append(ratio.exact @ loadings)
        targets.append(ratio.exact @ shift)
    constraints = Rows(np.vstack(exact))
    potential = Potential(Rows(np.vstack(rows)), Parameters.join(numbers), constraints, np.concatenate(targets), False)
    gaussian = solve(analyse(potential))
    if gaussian is None or gaussian.flat.shape[0]:
        return None
    joint = gaussian.covariance(Rows(root))
    fixed = np.diag(joint) <= 1e-26 * np.diag(variance)[union]
    joint[fixed] = joint[:, fixed] = 0.0
    return revise(mean, variance, union, mean[union] + root @ gaussian.mean, joint)


def canonical(variance: Array, part: Array) -> tuple[Array, Array]:
    """The eigenvalues of Var⁺·part, falling, and their directions as rows, each with unit variance."""
    whitener = factor(variance).whitener
    shares, vectors = np.linalg.eigh(whitener @ part @ whitener.T)
    directions = vectors.T[::-1] @ whitener
    leading = np.take_along_axis(directions, abs(directions).argmax(axis=1)[:, None], 1) if directions.size else 1.0
    return shares[::-1], directions * np.sign(leading)
