"""The gamma and the beta on unbounded scales, where both are log-concave: exact quantiles at any score."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.terms.algebra import apply

#: SciPy's functions serve out to this score, and the tail integral below serves beyond.
REACH = 14.0
#: Below e to this power, a tail is its leading term to within rounding.
_LEADING = -40.0
_LAGUERRE = np.polynomial.laguerre.laggauss(8)
#: Above this shape SciPy's incomplete gamma loses its lower tail, and an asymptotic series is exact.
_LARGE_SHAPE = 1e5


class Shape(ABC):
    """A standardised family. Each method takes values and then the shape parameters, all broadcast."""

    @abstractmethod
    def log_density(self, g: Any, *shape: Array) -> Any: ...

    @abstractmethod
    def slope(self, g: Array, *shape: Array) -> Array: ...

    @abstractmethod
    def near_quantile(self, z: Array, *shape: Array) -> Array: ...

    @abstractmethod
    def tails(self, g: Array, *shape: Array) -> tuple[Array, Array]: ...

    def finest(self, *shape: Array) -> float:
        """The scale, in scores, of the sharpest bend in any of the quantile functions."""
        return 1.0

    def far_score(self, g: Array, *shape: Array) -> Array:
        """Far out, the density falls almost exponentially, which suits Gauss-Laguerre quadrature."""
        nodes, weights = _LAGUERRE
        slope, here = self.slope(g, *shape), self.log_density(g, *shape)
        further = self.log_density(g - nodes[:, None] / slope, *shape)
        # The factor is near 1. Where rounding has swamped it, it no longer matters beside the density.
        factor = np.log(weights @ np.exp(np.minimum(further - here + nodes[:, None], 0.0)))
        log_tail = here - np.log(abs(slope)) + np.where(here > -1e12, factor, 0.0)
        return np.sign(slope) * special.ndtri_exp(log_tail)

    def far_quantile(self, z: Array, *shape: Array) -> Array:
        """Newton's method on the log of the score, which approaches from within."""
        g = self.near_quantile(np.copysign(REACH, z), *shape)
        for _ in range(100):
            score = self.far_score(g, *shape)
            # dz/dg is the ratio of the two tails' hazards, and the normal's is about |z| + 1/|z|.
            miss = np.log(z / score)
            g = g + miss * score * (abs(score) + 1 / abs(score)) / abs(self.slope(g, *shape))
            if not (abs(miss) > 1e-11).any():
                break
        return g

    def score(self, g: Array, *shape: Array) -> Array:
        with np.errstate(all="ignore"):
            below, above = self.tails(g, *shape)
            z = np.where(below < above, special.ndtri(below), -special.ndtri(above))
            far = (abs(z) > REACH) & np.isfinite(g)
            if far.any():
                z[far] = self.far_score(g[far], *(np.broadcast_to(each, g.shape)[far] for each in shape))
        return z


class LogGamma(Shape):
    """g = log(x/a), where x is Gamma(a, 1)."""

    def log_density(self, g: Any, *shape: Array) -> Any:
        (a,) = shape
        stirling = 0.5 * (np.log(a) - LOG_2PI) - 1 / (12 * a)
        constant = np.where(a > 3000, stirling, a * np.log(a) - a - special.gammaln(a))
        return constant + a * (g - apply("expm1", g))

    def slope(self, g: Array, *shape: Array) -> Array:
        return -shape[0] * np.expm1(g)

    def near_quantile(self, z: Array, *shape: Array) -> Array:
        z, a = np.broadcast_arrays(z, shape[0])
        log_x = (special.log_ndtr(z) + special.gammaln(a + 1)) / a
        g = log_x - np.log(a)
        for side, inverse in ((z <= 0, special.gammaincinv), (z > 0, special.gammainccinv)):
            at = side & (log_x > _LEADING) & (a <= _LARGE_SHAPE)
            g[at] = np.log(inverse(a[at], special.ndtr(-abs(z[at]))) / a[at])
        at = a > _LARGE_SHAPE
        eta = z[at] / np.sqrt(a[at])
        eta += _skew_shift(eta, a[at])
        g[at] = np.log1p(eta * np.polyval([1 / 17010, 1 / 4320, -1 / 270, 1 / 36, 1 / 3, 1], eta))
        return g

    def tails(self, g: Array, *shape: Array) -> tuple[Array, Array]:
        (a,) = shape
        log_x = g + np.log(a)
        leading, tiny, x = a * log_x - special.gammaln(a + 1), log_x < _LEADING, a * np.exp(g)
        eta = np.sign(g) * np.sqrt(2 * (np.expm1(g) - g))
        z, large = np.sqrt(a) * (eta - _skew_shift(eta + 1 / (3 * a), a)), a > _LARGE_SHAPE
        return (
            np.select([large, tiny], [special.ndtr(z), np.exp(leading)], special.gammainc(a, x)),
            np.select([large, tiny], [special.ndtr(-z), -np.expm1(leading)], special.gammaincc(a, x)),
        )


def _skew_shift(eta: Array, a: Array) -> Array:
    """For large a, the signed root η of 2(eᵍ − 1 − g) is z/√a plus this."""
    eta = np.clip(eta, -1.0, 1.0)
    return (np.polyval([-7 / 6480, 1 / 1620, 1 / 36, -1 / 3], eta) - 7 / (405 * a)) / a


class LogitBeta(Shape):
    """g = logit(x), where x is Beta(a, b)."""

    def log_density(self, g: Any, *shape: Array) -> Any:
        a, b = shape
        return -special.betaln(a, b) - a * apply("softplus", -g) - b * apply("softplus", g)

    def slope(self, g: Array, *shape: Array) -> Array:
        a, b = shape
        return a * special.expit(-g) - b * special.expit(g)

    def finest(self, *shape: Array) -> float:
        return float(min(1.0, 0.5 * np.maximum(*shape).min()))

    def near_quantile(self, z: Array, *shape: Array) -> Array:
        z, a, b = np.broadcast_arrays(z, *shape)
        # Mirror the problem so that x is below a half, where it keeps its digits.
        side = np.where(z <= self.score(np.zeros(np.shape(shape[0])), *shape), 1.0, -1.0)
        z, a, b = side * z, np.where(side > 0, a, b), np.where(side > 0, b, a)
        g = (special.log_ndtr(z) + np.log(a) + special.betaln(a, b)) / a
        wanted = g + np.log1p(b) > _LEADING
        for half, inverse in ((z <= 0, special.betaincinv), (z > 0, special.betainccinv)):
            at = half & wanted
            g[at] = special.logit(inverse(a[at], b[at], special.ndtr(-abs(z[at]))))
        return side * g

    def tails(self, g: Array, *shape: Array) -> tuple[Array, Array]:
        left = g <= 0
        a, b, g = np.where(left, shape[0], shape[1]), np.where(left, shape[1], shape[0]), -abs(g)
        leading, tiny = a * g - np.log(a) - special.betaln(a, b), g + np.log1p(b) < _LEADING
        near = np.where(tiny, np.exp(leading), special.betainc(a, b, special.expit(g)))
        far = np.where(tiny, -np.expm1(leading), special.betaincc(a, b, special.expit(g)))
        return np.where(left, near, far), np.where(left, far, near)
