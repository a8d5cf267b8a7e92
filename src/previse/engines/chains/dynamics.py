"""A linear chain's steps, xₜ = A·xₜ₋₁ + u + noise, and its start."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from previse.engines.arrays import Array, distinct_tuples


@dataclass(frozen=True)
class Dynamics:
    """Steps of a few kinds. `which` gives the kind of the step into each time, and is None if there is one.

    The arrays of real numbers may have a first axis for cases.
    """

    transitions: Array
    noises: Array
    which: Array | None
    #: By time and state.
    drift: Array | None
    start_mean: Array
    #: An infinite variance is flat.
    start_cov: Array
    #: Whether the start is no wider than the noise soon makes it.
    is_settled: bool = False

    @property
    def size(self) -> int:
        return int(self.start_mean.shape[-1])

    def kinds(self, length: int) -> Array:
        return np.zeros(length, np.int32) if self.which is None else self.which


def through_gaps(transitions: Array, noises: Array, gaps: Array) -> tuple[Array, Array, Array]:
    """For n steps: Aⁿ, Σ Aⁱ·Q·Aⁱ′ and Σ Aⁱ, by doubling."""
    identity = np.broadcast_to(np.eye(transitions.shape[-1]), transitions.shape)
    if (gaps == 1).all():
        return transitions, noises, identity
    total, double = (identity, np.zeros(noises.shape), np.zeros(noises.shape)), (transitions, noises, identity)
    left = gaps.astype(np.int64)

    def then(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        step = second[0]
        return step @ first[0], step @ first[1] @ step.mT + second[1], step @ first[2] + second[2]

    while left.any():
        odd, longer = (left % 2 == 1)[:, None, None], then(total, double)
        total = tuple(np.where(odd, new, old) for new, old in zip(longer, total, strict=True))  # type: ignore[assignment]
        double, left = then(double, double), left // 2
    return total[0], (total[1] + total[1].mT) / 2, total[2]


def stationary_cov(transitions: Array, noises: Array) -> Array:
    """For each of some steps: the V for which V = A·V·A′ + Q, or NaN if the chain does not settle to one."""
    is_stable, size = abs(np.linalg.eigvals(transitions)).max(axis=-1) < 1 - 1e-12, transitions.shape[-1]
    transitions, noises = np.broadcast_arrays(transitions * is_stable[..., None, None], noises)
    if size < 10:
        both = np.einsum("...ij,...kl->...ikjl", transitions, transitions).reshape(-1, size**2, size**2)
        cov = np.linalg.solve(np.eye(size**2) - both, noises.reshape(-1, size**2, 1)).reshape(noises.shape)
    else:
        cov = np.vectorize(linalg.solve_discrete_lyapunov, signature="(n,n),(n,n)->(n,n)")(transitions, noises)
    return np.where(is_stable[..., None, None], (cov + cov.mT) / 2, np.nan)


def side_by_side(parts: list[Dynamics], length: int) -> Dynamics:
    """Independent chains as one."""
    if len(parts) == 1:
        return parts[0]
    varying = [each.which.astype(np.int64) for each in parts if each.which is not None]
    first, which = distinct_tuples(*varying) if varying else (np.zeros(1, np.int64), None)
    ends = np.cumsum([each.size for each in parts])
    transitions, noises = np.zeros((2, len(first), ends[-1], ends[-1]))
    drift = np.zeros((length, ends[-1])) if any(each.drift is not None for each in parts) else None
    for each, end in zip(parts, ends, strict=True):
        at, kinds = slice(end - each.size, end), 0 if each.which is None else each.which[first]
        transitions[:, at, at], noises[:, at, at] = each.transitions[kinds], each.noises[kinds]
        if drift is not None and each.drift is not None:
            drift[:, at] = each.drift
    means, cov = np.concatenate([each.start_mean for each in parts]), linalg.block_diag(*(e.start_cov for e in parts))
    return Dynamics(transitions, noises, which, drift, means, cov, all(each.is_settled for each in parts))


def unchanging(size: int) -> Dynamics:
    """Flat quantities that stay as they are."""
    return Dynamics(np.eye(size)[None], np.zeros((1, size, size)), None, None, np.zeros(size), np.diag([np.inf] * size))
