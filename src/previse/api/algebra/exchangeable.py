"""Second-order exchangeable samples, which teach through their means alone; and learning a variance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from previse.api.algebra.moments import Moments
from previse.api.arguments import numbers, whole_number
from previse.engines.arrays import Array
from previse.engines.gaussian import dense
from previse.errors import DataError, IncoherentError, ModelError


class Exchangeable:
    """Units that are each a population mean, with these moments, plus an uncorrelated residual."""

    def __init__(self, mean: Any, cov: Any, residual_cov: Any, labels: Any = None) -> None:
        self.population = Moments(mean, cov, labels)
        self.residual_cov = Moments(np.zeros(len(self.population.mean)), residual_cov, self.population.labels).cov

    def _summarise(self, sample: Any, n: int | None) -> tuple[Array, int]:
        labels = self.population.labels
        if hasattr(sample, "columns") or isinstance(sample, dict):
            absent = [each for each in labels if each not in sample]
            if absent:
                raise DataError(f"the sample has no column {absent[0]!r}. It needs one for each label.")
            sample = np.transpose([sample[each] for each in labels])
        values = numbers(sample, "the sample")
        values = values.reshape(-1, 1) if len(labels) == 1 and values.ndim < 2 else np.atleast_2d(values)
        if values.shape[1:] != (len(labels),) or not len(values) or (n is not None and len(values) > 1):
            raise DataError(f"give a row of {len(labels)} values for each unit, or the sample's mean with n=.")
        return values.mean(axis=0), len(values) if n is None else whole_number(n, "n")

    def _with_sample_mean(self, count: int) -> Moments:
        mean, cov = self.population.mean, self.population.cov
        joint = np.block([[cov, cov], [cov, cov + self.residual_cov / count]])
        return Moments.trusted(np.tile(mean, 2), joint, np.arange(2 * len(mean)))

    def adjust(self, sample: Any, n: int | None = None) -> Moments:
        """The population mean, given a row for each unit; or given the sample's mean and its size `n`."""
        (mean, count), size = self._summarise(sample, n), len(self.population.mean)
        adjusted = self._with_sample_mean(count).adjust(dict(enumerate(mean, size)))[range(size)]
        return Moments.trusted(adjusted.mean, adjusted.cov, self.population.labels)

    def predict(self, sample: Any, n: int | None = None) -> Moments:
        """One more unit."""
        adjusted = self.adjust(sample, n)
        return Moments.trusted(adjusted.mean, adjusted.cov + self.residual_cov, adjusted.labels)

    def total(self, sample: Any, units: int, n: int | None = None) -> Moments:
        """The total over a finite population of `units`, which includes the sample."""
        (mean, count), adjusted = self._summarise(sample, n), self.adjust(sample, n)
        unseen = whole_number(units, "units") - count
        if unseen < 0:
            raise DataError(f"the sample of {count} is larger than the population of {units}. Correct one of them.")
        cov = unseen**2 * adjusted.cov + unseen * self.residual_cov
        return Moments.trusted(count * mean + unseen * adjusted.mean, cov, adjusted.labels)

    def canonical_resolutions(self, n: int = 1) -> Array:
        """Of the population mean, by a sample of n: nλ/(1 + (n − 1)λ), where λ is that by one unit."""
        size, n = len(self.population.mean), whole_number(n, "n")
        single = self._with_sample_mean(1).adjustment(range(size, 2 * size)).canonical_resolutions
        return n * single / (1 + (n - 1) * single)

    def sample_size(self, resolution: float, of: Any = None) -> int:
        """The fewest units that resolve this share of the variance of every combination of the means.

        With `of`, only of the means with those labels.
        """
        if not 0 < resolution < 1:
            raise ModelError(f"resolution lies between 0 and 1, not {resolution!r}.")
        least = self.canonical_resolutions().min(initial=1.0)
        enough = max(1, math.ceil(resolution / (1 - resolution) * (1 - least) / least * (1 - 1e-12)))
        if of is None:
            return enough
        at, size, too_few = self.population.places(of), len(self.population.mean), 0
        while enough - too_few > 1:
            middle = (enough + too_few) // 2
            shares = self._with_sample_mean(middle).adjustment(range(size, 2 * size), at).resolutions
            too_few, enough = (middle, enough) if (shares < resolution * (1 - 1e-12)).any() else (too_few, middle)
        return enough


def learn_variance(
    mean: float, var: float, sample: Any = None, *, sample_variance: float | None = None, n: int | None = None,
    kurtosis: float = 3.0,
) -> Moments:  # fmt: skip
    """A population variance with this prior mean and variance, adjusted by a sample or by its variance and size.

    `kurtosis` is that of a unit about the population mean: 3 for a normal.
    """
    if (sample is None) == (sample_variance is None) or (sample is None) == (n is None):
        raise ModelError("give either a sample, or sample_variance= and n=.")
    if sample is not None:
        values = numbers(sample, "the sample").ravel()
        n, sample_variance = len(values), float(values.var(ddof=1)) if len(values) > 1 else 0.0
    assert sample_variance is not None
    if not (mean > 0 and var >= 0 and kurtosis >= 1 and sample_variance >= 0):
        raise IncoherentError("a variance needs a mean above 0, variances of 0 or more, and a kurtosis of 1 or more.")
    count, second = whole_number(n, "n"), var + mean**2
    if count < 2:
        raise DataError("a sample variance needs two or more units.")
    noise = second * (kurtosis - 1) / count + 2 * second / (count * (count - 1))
    joint = np.array([[var, var], [var, var + noise]])
    adjusted = dense.revise(np.full(2, float(mean)), joint, np.array([1]), np.array([sample_variance]), None)
    return Moments.trusted(adjusted[0][:1], adjusted[1][:1, :1], ["variance"])
