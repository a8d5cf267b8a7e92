"""The increment that revises some quantities' moments from (m₀, V₀) to (m₁, V₁): the ratio of two Gaussians.

Either variance may be singular, and the prior may be flat in some directions.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.gaussian.roots import factor
from previse.errors import IncoherentError


class Unreachable(IncoherentError):
    """The revision moves a quantity in a way that the prior holds to be impossible."""

    def __init__(self, element: int) -> None:
        super().__init__("kinematics cannot move what is certain.")
        self.element = element


@dataclass(frozen=True)
class KinematicRows:
    """With r = forms·(x − m₁): exp(log_factor + Σ slope·r − ½ Σ weight·r²), given exact·(x − m₁) = 0."""

    forms: Array
    weights: Array
    slopes: Array
    exact: Array
    log_factor: float


def kinematic_rows(mean: Array, variance: Array, flat: Array, new_mean: Array, new_variance: Array) -> KinematicRows:
    """Works in coordinates ξ = T(x − m₀), in which the prior is standard normal and then flat."""
    size = len(mean)
    anchors, following = _flat_anchors(flat, size)
    contrast = np.eye(size)
    contrast[:, anchors] -= following
    proper = factor(contrast @ variance @ contrast.T, (abs(contrast) @ np.sqrt(np.diag(variance))) ** 2)
    transform = np.vstack([proper.whitener @ contrast, np.eye(size)[anchors]])
    back, rank = np.hstack([proper.root, following]), len(proper.free)
    new_root, shift = factor(new_variance).root, new_mean - mean
    if len(transform) < size:
        require_reachable(back, transform, np.column_stack([shift, new_root]), abs(mean) + abs(new_mean))
    centre = transform @ shift
    new = factor((transform @ new_root) @ (transform @ new_root).T, ((abs(transform) @ abs(new_root)) ** 2).sum(axis=1))
    fixed = np.delete(np.arange(len(transform)), new.free)
    exact = (np.eye(len(transform)) - new.root @ new.whitener)[fixed] @ transform
    exact[abs(exact) < 1e-13 * abs(exact).max(axis=1, initial=0.0, keepdims=True)] = 0.0
    log_new = -float(np.log(np.diag(new.root[new.free])).sum()) - 0.5 * len(new.free) * LOG_2PI
    return KinematicRows(
        forms=np.vstack([new.whitener @ transform, transform[:rank]]),
        weights=np.repeat([1.0, -1.0], [len(new.free), rank]),
        slopes=np.concatenate([np.zeros(len(new.free)), centre[:rank]]),
        exact=exact,
        log_factor=log_new + 0.5 * float(centre[:rank] @ centre[:rank] + rank * LOG_2PI),
    )


def require_reachable(basis: Array, coordinates: Array, moves: Array, magnitudes: Array) -> None:
    """Each column of `moves` must lie in the span of `basis`. `magnitudes` are those of the means behind them."""
    spread = abs(basis) @ (abs(coordinates) @ magnitudes) + magnitudes
    slack = 1e-7 * (abs(basis) @ abs(coordinates @ moves)) + 1e-11 * abs(moves) + 1e-14 * spread[:, None]
    outside = np.flatnonzero((abs(moves - basis @ (coordinates @ moves)) > slack).any(axis=1))
    if len(outside):
        raise Unreachable(int(outside[0]))


def _flat_anchors(flat: Array, size: int) -> tuple[Array, Array]:
    """Quantities whose values fix every flat direction, and how all the quantities follow those."""
    if not flat.size:
        return np.zeros(0, int), np.zeros((size, 0))
    basis = linalg.orth(flat / np.linalg.norm(flat, axis=0), 1e-10)
    anchors = linalg.qr(basis.T, pivoting=True)[2][: basis.shape[1]]
    following = np.linalg.solve(basis[anchors].T, basis.T).T
    following[anchors] = np.eye(len(anchors))
    return anchors, np.where(abs(following) > 1e-13, following, 0.0)
