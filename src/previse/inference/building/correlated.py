"""Readings with correlated errors, as independent ones: each less its regression on those before it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array, distinct_tuples, make_rows
from previse.engines.gaussian.roots import factor
from previse.engines.terms.algebra import concatenate, reduce
from previse.engines.terms.term import Term
from previse.errors import IncoherentError


@dataclass(frozen=True)
class Whitened:
    """values = means + independent noise of this sd, which may be zero. The change has no Jacobian."""

    elements: Array
    values: Array
    means: Any
    sd: Array


def decorrelate(cov: Array) -> tuple[Array, Array]:
    """A matrix of determinant one that makes these errors independent, and their sds then."""
    root = factor(cov)
    if not root.coherent:
        raise IncoherentError("cov is not positive semi-definite. Correct it.")
    matrix, sd = np.eye(len(cov)) - root.root @ root.whitener, np.zeros(len(cov))
    sd[root.free] = np.diag(root.root[root.free])
    matrix[root.free] = sd[root.free, None] * root.whitener
    return matrix, sd


def whitened(observed: Array, mean: Any, cov: Array) -> Whitened:
    """`cov` is that of each run of elements. Runs with the same gaps share their algebra."""
    seen = ~np.isnan(observed).reshape(-1, len(cov))
    mean = mean if isinstance(mean, Term) else np.broadcast_to(mean, len(observed))
    words = np.packbits(np.pad(seen, ((0, 0), (0, -len(cov) % 64))), axis=1).view(np.int64)
    first, kind = distinct_tuples(*words.T)
    elements, values, means, sds = [], [], [], []
    for runs, row in zip(np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))), first, strict=False):
        if len(cells := np.flatnonzero(seen[row])):
            matrix, sd = decorrelate(cov[np.ix_(cells, cells)])
            at, (i, j) = runs[:, None] * len(cov) + cells, np.nonzero(matrix)
            starts = np.concatenate([[0], np.cumsum(np.tile(np.bincount(i), len(runs)))])
            rows = make_rows(np.tile(matrix[i, j], len(runs)), at[:, j].ravel(), starts, len(observed))
            elements.append(at.ravel())
            values.append((observed[at] @ matrix.T).ravel())
            means.append(reduce("sum", rows, mean))
            sds.append(np.tile(sd, len(runs)))
    return Whitened(np.concatenate(elements), np.concatenate(values), concatenate(means), np.concatenate(sds))
