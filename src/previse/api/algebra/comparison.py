"""Compare two second-order specifications of the same quantities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from previse.api.algebra.moments import Moments
from previse.engines.arrays import Array
from previse.engines.gaussian import dense
from previse.engines.gaussian.kinematics import Unreachable, require_reachable
from previse.engines.gaussian.roots import factor

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Comparison:
    """Combinations that are uncorrelated under both specifications, by falling ratio of variances."""

    labels: list[object]
    #: A row of coefficients for each, with a variance of one under the first, or else under the second.
    directions: Array
    #: The second's variance over the first's: infinite where only the first is certain.
    variance_ratios: Array
    #: The second's mean less the first's, along each direction.
    mean_differences: Array
    #: The squared Hellinger distance between Gaussians with these moments: 0 if equal, 1 if they rule each other out.
    hellinger_squared: float


def compare(first: Moments, second: Moments) -> Comparison:
    both, gap = first.cov + second.cov, second.mean - first.mean
    share, directions = dense.canonical(both, second.cov)
    share = np.where(share < _ROUNDING, 0.0, np.where(share > 1 - _ROUNDING, 1.0, share))
    overlap = np.prod((4 * share * (1 - share)) ** 0.25) * np.exp(-0.25 * ((directions @ gap) ** 2).sum())
    try:
        root = factor(both)
        require_reachable(root.root, root.whitener, gap[:, None], abs(first.mean) + abs(second.mean))
    except Unreachable:
        overlap = 0.0
    directions = directions / np.sqrt(np.where(share < 1, 1 - share, 1.0))[:, None]
    with np.errstate(divide="ignore"):
        return Comparison(first.labels, directions, share / (1 - share), directions @ gap, float(1 - overlap))
