"""Gaussian nodes that are stated by a precision: a matrix, or the graph of a `Field`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from previse.engines.arrays import Array, Rows, make_rows, no_rows, stack_rows, unit_rows
from previse.engines.gaussian.block import Gaussian, Parameters, Potential, analyse, solve
from previse.engines.gaussian.substitution import substitute
from previse.engines.memo import remembered
from previse.engines.terms.algebra import as_linear, is_linear, reduce
from previse.engines.terms.term import Linear
from previse.errors import IncoherentError, ModelError
from previse.inference.binding.axes import Axis
from previse.inference.binding.values import Value
from previse.inference.building.coherence import as_correlation, coherent_root, require_correlations
from previse.inference.building.site import Site


def build_from_precision(site: Site, mean: Value, precision: Any) -> Linear:
    dense = isinstance(precision, Value)
    site.shape([mean], precision if dense else Value(tuple(Axis("position", side) for side in precision.shape), None))
    if dense:
        scale, unit = as_correlation(site.matrix(precision, "precision"), site.label)
        root = coherent_root(require_correlations(unit, site.label), site.label, _indefinite).root * scale[:, None]
        rows = Rows(sparse.kron(sparse.eye_array(site.size // len(root)), Rows(root.T), "csr"))
        weights = np.ones(rows.shape[0])
        singular = not scale.all() or root.shape[1] < len(root)
    else:
        (rows, weights), singular = _sparse_rows(Rows(precision, dtype=float), site.size), True
    arc = site.lay_out(mean, "mean")
    if not is_linear(arc):
        raise ModelError(
            "with a precision matrix, the mean must be linear in normal nodes. Add the mean in a line of its own."
        )
    latents, arc = site.assembly.latents(site.size), as_linear(arc, site.size)
    residual: Any = reduce("sum", rows, latents - Linear(np.zeros(site.size), arc.forms))
    site.assembly.prior.add(residual, weights)
    site.assembly.may_be_flat |= singular
    site.assembly.prior.log_factors.append(log_normalising_factor(rows, weights, no_rows(0, site.size), singular))
    return arc.offset + latents


def _indefinite(names: str) -> str:
    return f"the precision is not positive semi-definite among {names}. Correct it."


def _sparse_rows(precision: Rows, size: int) -> tuple[Rows, Array]:
    """Q = Σ |qᵢⱼ|·(eᵢ ± eⱼ)(eᵢ ± eⱼ)′ over pairs, plus whatever is left on the diagonal."""
    if precision.shape != (size, size) or not np.isfinite(precision.data).all():
        raise ModelError(f"precision must be a {size} by {size} matrix of finite numbers.")
    if (abs(precision - precision.T) > 1e-9 * abs(precision)).nnz:
        raise IncoherentError("precision is not symmetric. Give both of its triangles.")
    upper, diagonal = sparse.triu(precision, 1), precision.diagonal()
    upper.eliminate_zeros()
    ends, weights = np.column_stack(upper.coords), abs(upper.data)
    left = diagonal - np.bincount(ends.ravel(), np.repeat(weights, 2), size)
    kept = np.flatnonzero(abs(left) > 1e-13 * abs(diagonal))
    rows = stack_rows([pair_rows(upper.row, upper.col, size, np.sign(upper.data)), unit_rows(kept, size)], size)
    return rows, np.concatenate([weights, left[kept]])


def pair_rows(first: Array, second: Array, width: int, sign: Any = -1.0) -> Rows:
    """Rows u[first] + sign·u[second]."""
    values, columns = np.ones((len(first), 2)), np.empty((len(first), 2), np.int32)
    values[:, 1], columns[:, 0], columns[:, 1] = sign, first, second
    return make_rows(values.ravel(), columns.ravel(), np.arange(0, 2 * len(first) + 1, 2, dtype=np.int32), width)


def solve_alone(rows: Rows, weights: Array, constraints: Rows, may_be_flat: bool) -> tuple[Gaussian, Any]:
    """The Gaussian of one node's own rows, with the substitution that its short constraints made."""
    zeros, targets = np.zeros(len(weights)), np.zeros(constraints.shape[0])
    potential, substitution = substitute(
        Potential(rows, Parameters(weights, zeros, zeros), constraints, targets, may_be_flat), targets
    )
    gaussian = solve(analyse(potential))
    if gaussian is None:
        raise IncoherentError("the precision is not positive semi-definite. Correct it.")
    return gaussian, substitution


def log_normalising_factor(rows: Rows, weights: Array, constraints: Rows, may_be_flat: bool) -> Callable[[], float]:
    """It costs a factorisation, so it waits until the evidence is asked for. Flat directions have a density of one."""

    def compute() -> float:
        gaussian, substitution = solve_alone(rows, weights, constraints, may_be_flat)
        if gaussian.flat.shape[0]:
            across = Rows(np.linalg.qr(gaussian.flat.toarray().T)[0].T)
            gaussian, substitution = solve_alone(rows, weights, across, False)
        return -gaussian.log_normaliser - substitution.log_jacobian

    arrays = [each for matrix in (rows, constraints) for each in (matrix.indptr, matrix.indices, matrix.data)]
    return lambda: remembered("normaliser", [weights, *arrays], compute)
