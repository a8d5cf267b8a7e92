"""A partial table of correlations, and what its unlisted pairs are taken to be."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array, distinct
from previse.engines.gaussian.completion import complete
from previse.errors import IncoherentError, ModelError, TooLargeError, listing
from previse.inference.binding.indexing import find_labels
from previse.inference.binding.values import Value, at_element, size_of
from previse.inference.building.coherence import coherent_root
from previse.inference.building.site import MOST_DENSE, Site
from previse.inference.data.tables import refuse_each
from previse.language.distributions import Pairs
from previse.language.distributions.base import Domain

CORRELATION = Domain("in [-1, 1]", -1.0, 1.0)
#: Elements and listed pairs, together, that a maximum-entropy completion takes.
_MOST_COMPLETED = 5000


def read_pairs(site: Site, pairs: Pairs) -> tuple[Array, Array | None]:
    """The correlation matrix over the node's last axis and, if the rest are to be completed, which were listed."""
    evaluator = site.evaluator
    if not site.axes:
        raise ModelError("Pairs names labels, but the node has none. Give it a plate with over=.")
    plate = site.axes[-1]
    if plate.size > MOST_DENSE:
        raise TooLargeError(f"Pairs takes up to {MOST_DENSE:,} labels, not {plate.size:,}. Use arcs or a Field.")
    labels = [evaluator.label(pairs.first), evaluator.label(pairs.second)]
    value = evaluator.constant(pairs.value, "value")
    site.require(value, CORRELATION, "the correlation", IncoherentError)
    ends = [Value(each.axes, find_labels(plate, each, site.node.name)) for each in labels]
    axes = evaluator.align([*ends, value])
    i, j, stated = (np.broadcast_to(each.on(axes), size_of(axes)) for each in (*ends, value))
    refuse_each(
        np.isnan(stated),
        lambda k: f"{at_element(axes, k)}the correlation is missing. Fill it in, or remove the row.",
    )
    first, pair = distinct(np.minimum(i, j) * plate.size + np.maximum(i, j))
    refuse_each(
        (stated != stated[first[pair]]) | ((i == j) & (stated != 1)),
        lambda k: (
            f"{at_element(axes, k)}the correlation of {site.label(i[k])} and {site.label(j[k])} is {stated[k]:g} "
            f"here, but also {1 if i[k] == j[k] else stated[first[pair[k]]]:g}. State it once."
        ),
        IncoherentError,
    )
    matrix, listed = np.eye(plate.size), np.eye(plate.size, dtype=bool)
    matrix[i, j] = matrix[j, i] = stated
    listed[i, j] = listed[j, i] = True
    unlisted = np.argwhere(np.triu(~listed))
    if not len(unlisted):
        return matrix, None
    if pairs.others is None:
        raise ModelError(
            f"{len(unlisted):,} pairs have no correlation, such as {' and '.join(map(site.label, unlisted[0]))}. "
            'Say what they are with others=, a number or "max-entropy".'
        )
    if isinstance(pairs.others, str):
        return matrix, listed
    others = evaluator.constant(pairs.others, "others")
    site.require(others, CORRELATION, "others", IncoherentError)
    matrix[~listed] = others.on(())
    site.program.notes.append(f"{site.node.name}: the {len(unlisted):,} unlisted correlations are {others.flat[0]:g}.")
    return matrix, None


def maximum_entropy(site: Site, matrix: Array, listed: Array) -> Array:
    """The completion in which each unlisted pair is uncorrelated given all the other elements."""
    size = int(np.triu(listed).sum())
    if size > _MOST_COMPLETED:
        raise TooLargeError(
            f'"max-entropy" takes up to {_MOST_COMPLETED:,} labels and pairs, not {size:,}. Give others= a number.'
        )
    completed, members = complete(matrix, listed)
    if completed is not None:
        return completed
    if listed[np.ix_(members, members)].all():
        coherent_root(matrix[np.ix_(members, members)], lambda k: site.label(members[k]))
    i, j = np.nonzero(np.triu(listed[np.ix_(members, members)], 1))
    statements = [f"{site.label(members[a])} with {site.label(members[b])}" for a, b in zip(i, j, strict=True)]
    raise IncoherentError(
        f"the correlations of {listing(statements)} cannot all hold, or hold only with no freedom left, "
        "whatever the unlisted ones are. Move one of them towards 0."
    )
