"""Readings with correlated errors, as independent ones: each less its regression on those before it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows, distinct_tuples, members_of
from previse.engines.gaussian.roots import factor
from previse.engines.terms.algebra import reduce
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


def _patterns(observed: Array, side: int) -> Iterator[tuple[Array, Array]]:
    """Each pattern of what a run has observed, and the first element of every run that has it."""
    seen = ~np.isnan(observed).reshape(-1, side)
    words = np.packbits(np.pad(seen, ((0, 0), (0, -side % 64))), axis=1).view(np.int64)
    first, kind = distinct_tuples(*words.T)
    for runs, row in zip(members_of(kind), first, strict=True):
        yield seen[row], runs[:, None] * side


def _assemble(blocks: list[tuple[Array, Array, Array]], size: int) -> Rows:
    """Each block is a matrix, and the rows and the columns at which each of its copies stands."""
    entries = []
    for matrix, rows, columns in blocks:
        i, j = np.nonzero(matrix)
        entries.append((np.tile(matrix[i, j], len(rows)), rows[:, i].ravel(), columns[:, j].ravel()))
    values, i, j = map(np.concatenate, zip(*entries, strict=True))
    return Rows((values, (i, j)), shape=(size, size))


def whitened(observed: Array, mean: Any, cov: Array) -> Whitened:
    """`cov` is that of each run of elements."""
    blocks, sds = [], np.zeros(len(observed))
    for seen, starts in _patterns(observed, len(cov)):
        at = starts + np.flatnonzero(seen)
        matrix, sds[at] = decorrelate(cov[np.ix_(seen, seen)])
        blocks.append((matrix, at, at))
    elements = np.flatnonzero(~np.isnan(observed))
    rows = _assemble(blocks, len(observed))[elements]
    mean = mean if isinstance(mean, Term) else np.broadcast_to(mean, len(observed))
    return Whitened(elements, rows @ np.nan_to_num(observed), reduce("sum", rows, mean), sds[elements])


def in_gaps(observed: Array, cov: Array) -> tuple[Rows, Rows]:
    """The errors of missing elements: their regression on those observed, and a root of what that leaves."""
    regressions, roots = [], []
    for seen, starts in _patterns(observed, len(cov)):
        whitener, here, there = (
            factor(cov[np.ix_(seen, seen)]).whitener,
            *(starts + np.flatnonzero(each) for each in (~seen, seen)),
        )
        loadings, own = cov[np.ix_(~seen, seen)] @ whitener.T, cov[np.ix_(~seen, ~seen)]
        regressions.append((loadings @ whitener, here, there))
        roots.append((factor(own - loadings @ loadings.T, np.diag(own)).root, here, here))
    return _assemble(regressions, len(observed)), _assemble(roots, len(observed))
