"""Whether stated correlations can hold together and, if not, a small set that cannot and what would mend it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from previse.engines.arrays import Array
from previse.engines.gaussian.roots import Root, factor
from previse.errors import IncoherentError, listing
from previse.inference.building.assembly import Namer
from previse.inference.data.tables import refuse_each

_ROUNDING = 1e-9


def as_correlation(covariance: Array, namer: Namer) -> tuple[Array, Array]:
    """The sds and the correlations. An element with no variance must have no covariance either."""
    variance = np.diag(covariance)
    refuse_each(
        variance < 0,
        lambda k: f"{namer(k)} has the variance {variance[k]:g}. It must be 0 or more.",
        IncoherentError,
    )
    sd = np.sqrt(variance)
    refuse_each(
        (sd == 0) & covariance.any(axis=1),
        lambda k: f"{namer(k)} has no variance, so its covariances must be 0.",
        IncoherentError,
    )
    unit = np.where(sd > 0, sd, 1.0)
    correlation = covariance / unit / unit[:, None]
    np.fill_diagonal(correlation, 1.0)
    return sd, correlation


def require_correlations(matrix: Array, namer: Namer) -> Array:
    """The matrix, if it is symmetric with a unit diagonal and entries in [−1, 1], all to within rounding."""
    side = len(matrix)

    def pair(k: int) -> str:
        return f"the correlation of {namer(k // side)} and {namer(k % side)}"

    diagonal = np.diag(matrix)
    refuse_each(
        abs(diagonal - 1) > _ROUNDING,
        lambda k: f"the correlation of {namer(k)} with itself is {diagonal[k]:g}. Put 1 on the diagonal, or use cov=.",
        IncoherentError,
    )
    refuse_each(
        np.triu(abs(matrix - matrix.T) > _ROUNDING),
        lambda k: (
            f"{pair(k)} is {matrix.flat[k]:g} one way and {matrix.T.flat[k]:g} the other. Make the matrix symmetric."
        ),
        IncoherentError,
    )
    refuse_each(
        np.triu(abs(matrix) > 1 + _ROUNDING),
        lambda k: f"{pair(k)} would be {matrix.flat[k]:.4g}. It must lie in [-1, 1].",
        IncoherentError,
    )
    return 0.5 * (matrix + matrix.T)


def coherent_root(correlation: Array, namer: Namer, explain: Callable[[str], str] | None = None) -> Root:
    root = factor(correlation)
    if root.coherent:
        return root
    members = _small_conflict(correlation)
    names = listing([namer(k) for k in members])
    if explain is not None:
        raise IncoherentError(explain(names))
    block = correlation[np.ix_(members, members)]
    pairs = [(i, j) for j in range(len(members)) for i in range(j)]
    ranges = {pair: _allowed(block, *pair) for pair in pairs[-200:]}
    nearest = sorted(ranges, key=lambda pair: abs(np.clip(block[pair], *ranges[pair]) - block[pair]))[:3]
    mends = [
        f"that of {namer(members[i])} and {namer(members[j])} ({block[i, j]:.4g}) must lie in "
        f"[{ranges[i, j][0]:.4g}, {ranges[i, j][1]:.4g}]"
        for i, j in sorted(nearest, key=lambda pair: pair[::-1], reverse=True)
    ]
    raise IncoherentError(f"the correlations among {names} cannot all hold. Given the others, {'; or '.join(mends)}.")


def _small_conflict(correlation: Array) -> Array:
    """Elements whose correlations conflict, none of which can be left out."""

    def conflicts(members: Array) -> bool:
        return not factor(correlation[np.ix_(members, members)]).coherent

    order = np.argsort(-abs(np.linalg.eigh(correlation)[1][:, 0]), kind="stable")
    low, high = 2, len(order)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if conflicts(order[:middle]) else (middle + 1, high)
    members = order[:high]
    for element in order[:high][::-1] if high <= 200 else ():
        if conflicts(members[members != element]):
            members = members[members != element]
    return np.sort(members)


def _allowed(block: Array, i: int, j: int) -> tuple[float, float]:
    """The range in which the partial correlation of a pair, given the rest, lies in [−1, 1]."""
    rest = np.delete(np.arange(len(block)), [i, j])
    x, y = factor(block[np.ix_(rest, rest)]).whiten(block[rest][:, [i, j]]).T
    slack = np.sqrt(max(1 - x @ x, 0.0) * max(1 - y @ y, 0.0))
    return round(float(x @ y - slack), 10) + 0.0, round(float(x @ y + slack), 10) + 0.0
