"""A Bayes linear adjustment, before and after its data are seen.

With R the resolved variance and ⁺ a generalised inverse, the resolution transform is T = Var⁺R. A change δ in
the mean has the bearing Var⁺δ and the size δ′Var⁺δ, whose expectation is tr T.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from previse.api.algebra.moments import Moments
from previse.engines.arrays import Array
from previse.engines.gaussian import dense
from previse.engines.gaussian.roots import factor
from previse.errors import DataError, ModelError, listing
from previse.views.tables import figure, text_table


def _share(part: Any, whole: Any) -> Any:
    return np.divide(part, np.where(np.asarray(whole) > 0, whole, np.nan))


@dataclass(frozen=True)
class Observed:
    """An adjustment once its data are known. For a partial one, each figure is of the extra part."""

    adjusted: Moments
    change: Array
    #: Each change in units of the sd that it was expected to have.
    standardised_change: Array
    bearing: Array
    size: float
    size_ratio: float
    #: How far the data lay from their expectation, and that over its own expectation, their rank.
    discrepancy: float
    discrepancy_ratio: float
    #: The prior correlation of this bearing with that of the earlier data: near −1 they conflict. NaN if none.
    path_correlation: float


class Adjustment:
    """The adjustment of the quantities `of` by `by`; partial if there are earlier data, `after`."""

    def __init__(self, prior: Moments, by: Any, of: Any, after: Any) -> None:
        self._prior, self._by, self._after = prior, prior.places(by), prior.places(after)
        if np.intersect1d(self._by, self._after).size:
            raise ModelError("a label is in both by and after. Give it in one.")
        rest = np.delete(np.arange(len(prior.mean)), np.concatenate([self._by, self._after]))
        self._of = rest if of is None else prior.places(of)
        if not len(self._of):
            raise ModelError("nothing is left to adjust. Name the quantities with of=.")
        self.by, self.of = ([labels[k] for k in at] for labels in [prior.labels] for at in (self._by, self._of))
        _, self._before = dense.revise(prior.mean, prior.cov, self._after, prior.mean[self._after], None)
        self._data = factor(dense.submatrix(self._before, self._by, self._by), prior.var[self._by])
        self._loadings = self._data.whiten(dense.submatrix(self._before, self._by, self._of))
        self._variance = dense.submatrix(prior.cov, self._of, self._of)

    @cached_property
    def weights(self) -> Array:
        """A row for each quantity, a column for each datum: the change in mean for a unit of surprise."""
        return self._loadings.T @ self._data.whitener

    @cached_property
    def resolved(self) -> Array:
        """The variance that the data would remove."""
        return self._loadings.T @ self._loadings

    @cached_property
    def adjusted(self) -> Array:
        """The variance that would be left."""
        mean = self._prior.mean
        return dense.revise(mean, self._before, self._by, mean[self._by], None)[1][np.ix_(self._of, self._of)]

    @property
    def resolutions(self) -> Array:
        """The share of each quantity's original variance that is resolved."""
        return _share(np.diag(self.resolved), np.diag(self._variance))

    @cached_property
    def _whitener(self) -> Array:
        return factor(self._variance).whitener

    @property
    def transform(self) -> Array:
        return self._whitener.T @ (self._whitener @ self.resolved)

    @cached_property
    def _canonical(self) -> tuple[Array, Array]:
        return dense.canonical(self._variance, self.resolved)

    @property
    def canonical_resolutions(self) -> Array:
        """The transform's eigenvalues, largest first. They lie in [0, 1] but for rounding."""
        return np.clip(self._canonical[0], 0.0, 1.0)

    @property
    def canonical_directions(self) -> Array:
        """A row of coefficients for each: uncorrelated combinations with a prior variance of one."""
        return self._canonical[1]

    @property
    def expected_size(self) -> float:
        return float(((self._whitener @ self._loadings.T) ** 2).sum())

    @property
    def system_resolution(self) -> float:
        return float(_share(self.expected_size, len(self._whitener)))

    def observe(self, values: Mapping[Any, float]) -> Observed:
        """`values` holds those of `by` and of `after`."""
        prior, (at, observed) = self._prior, self._prior.read(values)
        expected = np.concatenate([self._after, self._by])
        if set(at) != set(expected):
            raise DataError(
                f"give a value for each of {listing([prior.labels[k] for k in expected])}, and for no other."
            )
        by_place = dict(zip(at, observed, strict=True))
        earlier, whole = prior.adjust({prior.labels[k]: by_place[k] for k in self._after}), prior.adjust(values)
        surprise = self._data.whiten(np.array([by_place[k] for k in self._by]) - earlier.mean[self._by])
        change = self._loadings.T @ surprise
        white, previous = self._whitener @ change, self._whitener @ (earlier.mean - prior.mean)[self._of]
        return Observed(
            adjusted=whole[self.of],
            change=change,
            standardised_change=_share(change, np.sqrt(np.diag(self.resolved))),
            bearing=self._whitener.T @ white,
            size=float(white @ white),
            size_ratio=float(_share(white @ white, self.expected_size)),
            discrepancy=float(surprise @ surprise),
            discrepancy_ratio=float(_share(surprise @ surprise, len(surprise))),
            path_correlation=float(_share(white @ previous, np.linalg.norm(white) * np.linalg.norm(previous))),
        )

    def __repr__(self) -> str:
        columns = np.sqrt(np.diag(self._variance)), np.sqrt(np.diag(self.adjusted)), self.resolutions
        rows = [[str(label), *map(figure, row)] for label, *row in zip(self.of[:40], *columns, strict=False)]
        table = text_table(["", "prior sd", "adjusted sd", "resolution"], rows)
        return f"{table}\nSystem resolution: {figure(self.system_resolution)}"
