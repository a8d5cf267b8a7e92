"""Means and covariances by label."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from previse.api.arguments import numbers
from previse.engines.arrays import Array
from previse.engines.gaussian import dense
from previse.engines.gaussian.kinematics import Unreachable
from previse.errors import DataError, ImpossibleEvidenceError, IncoherentError, ModelError, listing
from previse.inference.binding.indexing import find_labels, plate_of
from previse.inference.binding.values import Value
from previse.inference.building.coherence import as_correlation, coherent_root, require_correlations
from previse.inference.data.labels import as_labels
from previse.inference.methods.exact import no_commutative_solution
from previse.language.expressions import freeze
from previse.views.tables import figure, html_table, text_table

if TYPE_CHECKING:
    from previse.api.algebra.adjustment import Adjustment
    from previse.api.algebra.comparison import Comparison


class Moments:
    """A second-order specification. Its variance may be singular. No method changes it.

    Without `labels`, they are the keys of a dict or the index of a series given as `mean`, or else 0, 1, ...
    A dict or a data frame as `cov` is matched by label; a list of numbers is the variances alone.
    """

    mean: Array
    cov: Array

    def __init__(self, mean: Any, cov: Any, labels: Any = None) -> None:
        mean, cov = (each if isinstance(each, np.ndarray) else freeze(each) for each in (mean, cov))
        if labels is None:
            labels = list(mean) if isinstance(mean, dict) else range(np.size(mean))
        self._axis = plate_of(as_labels(list(labels)))
        size, mean, cov = self._axis.size, np.atleast_1d(self._in_order(mean, "mean")), self._in_order(cov, "cov")
        cov = np.diag(np.atleast_1d(cov)) if cov.ndim < 2 else cov
        if not size or mean.shape != (size,) or cov.shape != (size, size):
            raise ModelError(
                f"{size} labels need {size} means and a {size} by {size} cov, not {mean.shape} and {cov.shape}."
            )
        coherent_root(require_correlations(as_correlation(cov, self._name)[1], self._name), self._name)
        self._set(mean, 0.5 * (cov + cov.T))

    def _in_order(self, values: Any, name: str) -> Array:
        if not isinstance(values, dict):
            return numbers(values, name)
        if len(values) != self._axis.size:
            raise ModelError(f"{name} has {len(values)} labels, not {self._axis.size}. Give it one entry for each.")
        entries = list(values.values())
        return np.array([self._in_order(entries[k], name) for k in np.argsort(self.places(values))])

    def _set(self, mean: Array, cov: Array) -> None:
        self.mean, self.cov = mean, cov
        mean.flags.writeable = cov.flags.writeable = False

    @classmethod
    def trusted(cls, mean: Array, cov: Array, labels: Any) -> Moments:
        """For results that are coherent by construction, which need no checking."""
        moments = cls.__new__(cls)
        moments._axis = plate_of(as_labels(labels))
        moments._set(mean, cov)
        return moments

    def _like(self, mean: Array, cov: Array) -> Moments:
        return self.trusted(mean, cov, self._axis.labels.values)

    def _name(self, place: int) -> str:
        return repr(self.labels[place])

    @property
    def labels(self) -> list[Any]:
        return self._axis.labels.values.tolist()

    @property
    def var(self) -> Array:
        return np.diag(self.cov)

    @property
    def sd(self) -> Array:
        return np.sqrt(self.var)

    @property
    def corr(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.cov / np.outer(self.sd, self.sd)

    def places(self, labels: Any) -> Array:
        """The positions of one label, or of several that all differ."""
        several = isinstance(labels, Iterable) and not isinstance(labels, str)
        wanted = plate_of(as_labels(list(labels) if several else [labels])).labels.values
        return find_labels(self._axis, Value((), wanted), "the specification", True)

    def __getitem__(self, labels: Any) -> Moments:
        at = self.places(labels)
        return self.trusted(self.mean[at], self.cov[np.ix_(at, at)], self._axis.labels.values[at])

    __iter__ = None

    def read(self, values: Mapping[Any, float]) -> tuple[Array, Array]:
        """The positions and values of some observations, leaving out those that are missing."""
        values = freeze(values) if not isinstance(values, Mapping) else values
        if not isinstance(values, Mapping):
            raise DataError('observations are a dict from labels to values, such as {"a": 1.5}.')
        try:
            observed = np.array(list(values.values()), float).reshape(len(values))
        except (TypeError, ValueError):
            raise DataError("each observation must be one number, or None if it is missing.") from None
        if np.isinf(observed).any():
            raise DataError("an observation is infinite. Correct it.")
        return self.places(values)[~np.isnan(observed)], observed[~np.isnan(observed)]

    def adjust(self, values: Mapping[Any, float]) -> Moments:
        """Every quantity adjusted by the observed ones, which keep their places with no variance."""
        at, observed = self.read(values)
        try:
            return self._like(*dense.revise(self.mean, self.cov, at, observed, None))
        except Unreachable as error:
            raise ImpossibleEvidenceError(
                f"{self._name(at[error.element])} cannot be {observed[error.element]:g}: the specification and the "
                "other observations fix it at another value. Correct it, or give it some variance of its own."
            ) from None

    def revise(self, moments: Moments) -> Moments:
        """Bayes linear kinematics: some of the quantities take these new moments, and the rest follow."""
        return combine(self, [moments])

    def extend(self, combinations: Mapping[Any, Mapping[Any, float]]) -> Moments:
        """The specification with more quantities, each a linear combination as in {"total": {"a": 1, "b": 1}}."""
        weights = np.vstack([np.eye(len(self.mean)), np.zeros((len(combinations), len(self.mean)))])
        for row, each in zip(weights[len(self.mean) :], combinations.values(), strict=True):
            row[self.places(each)] = numbers(list(each.values()), "a combination")
        cov = weights @ self.cov @ weights.T
        certain = np.diag(cov) <= 1e-14 * (abs(weights) @ self.sd) ** 2
        cov[certain] = cov[:, certain] = 0.0
        return self.trusted(weights @ self.mean, 0.5 * (cov + cov.T), [*self.labels, *combinations])

    def adjustment(self, by: Any, of: Any = None, after: Any = ()) -> Adjustment:
        """What observing `by` would do to `of` (by default the rest), beyond what observing `after` had done."""
        from previse.api.algebra.adjustment import Adjustment

        return Adjustment(self, by, of, after)

    def compare(self, other: Moments) -> Comparison:
        """Where another specification of the same quantities differs most from this one."""
        from previse.api.algebra.comparison import compare

        return compare(self, other[self.labels])

    def separates(self, separator: Any, first: Any, second: Any, tolerance: float = 1e-8) -> bool:
        """Whether, once the separator is known, no correlation above `tolerance` is left between two sets."""
        at, one, other = self.places(separator), self.places(first), self.places(second)
        _, cov = dense.revise(self.mean, self.cov, at, self.mean[at], None)
        sd = np.sqrt(np.diag(cov))
        allowed = tolerance * np.outer(sd[one], sd[other]) + 1e-14 * np.outer(self.sd[one], self.sd[other])
        return bool((abs(cov[np.ix_(one, other)]) <= allowed).all())

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        shown = zip(self.labels[:40], self.mean, self.sd, strict=False)
        rows = [[str(label), figure(mean, sd), figure(sd)] for label, mean, sd in shown]
        return ["", "mean", "sd"], rows + [[f"... and {len(self.mean) - 40:,} more"]] * (len(self.mean) > 40)

    def __repr__(self) -> str:
        return text_table(*self._cells())

    def _repr_html_(self) -> str:
        return html_table(*self._cells())


def combine(prior: Moments, revisions: Iterable[Moments]) -> Moments:
    """The commutative update by several revisions, each of some of the prior's labels and relative to the prior."""
    given = list(revisions)
    if not all(isinstance(each, Moments) for each in (prior, *given)):
        raise ModelError("a prior and its revisions are each a Moments. For observed values, use adjust.")
    changes = [(prior.places(each.labels), each.mean, each.cov) for each in given]
    if not changes:
        return prior
    try:
        found = (
            dense.commute(prior.mean, prior.cov, changes)
            if changes[1:]
            else dense.revise(prior.mean, prior.cov, *changes[0])
        )
    except Unreachable:
        raise IncoherentError(
            "the prior fixes some combination of "
            f"{listing(list(dict.fromkeys(k for each in given for k in each.labels)))} "
            "exactly, and kinematics cannot move what is certain. Keep the revision within that constraint."
        ) from None
    if found is None:
        raise no_commutative_solution([f"the revision of {listing(each.labels, 3)}" for each in given])
    return prior._like(*found)
