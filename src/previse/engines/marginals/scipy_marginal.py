"""Any continuous SciPy distribution as a marginal."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array
from previse.engines.marginals.marginal import Marginal
from previse.engines.terms.algebra import apply
from previse.engines.terms.operations import Operation

#: Beyond this score a tail's probability is not a normal floating-point number.
_REACH = 37.0


def quantile_at_score(family: Any, z: Array, *parameters: Array) -> Array:
    """F⁻¹(Φ(z)) for a SciPy family with positional parameters, each tail from its own side."""
    z, *broadcast = np.broadcast_arrays(z, *parameters)
    x = np.empty(z.shape)
    for sign, inverse, log_tail in ((-1, family.ppf, family.logcdf), (1, family.isf, family.logsf)):
        side = (z > 0) == (sign > 0)
        x[side] = inverse(special.ndtr(-np.minimum(abs(z[side]), _REACH)), *(each[side] for each in broadcast))
        far = sign * z > _REACH
        if far.any():
            arguments = [each[far] for each in broadcast]
            inner = np.arcsinh(x[far])
            outer = np.arcsinh(np.clip(family.support(*arguments)[sign > 0], -1e300, 1e300))
            for _ in range(70):
                middle = 0.5 * (inner + outer)
                short = log_tail(np.sinh(middle), *arguments) > special.log_ndtr(-abs(z[far]))
                inner, outer = np.where(short, middle, inner), np.where(short, outer, middle)
            x[far] = np.sinh(inner)
    return x


class ScipyMarginal(Marginal):
    """`parameters` are the family's shapes, then its location and scale, one value an element."""

    name = "SciPy"

    def __init__(self, family: Any, parameters: list[Array]) -> None:
        self._family, self._parameters = family, parameters
        mean, variance = family.stats(*parameters, moments="mv")
        super().__init__(np.asarray(mean, float), np.sqrt(variance))
        lower, upper = family.support(*parameters)
        self.bounds = float(np.min(lower)), float(np.max(upper))

    @property
    def shape(self) -> tuple[Array, ...]:
        return (*self._parameters[:-2], np.zeros(len(self.mean)))

    def with_moments(self, mean: Array, sd: Array) -> Marginal:
        """The same shapes, shifted and stretched."""
        *shapes, location, scale = self._parameters
        stretch = np.where(sd > 0, sd / self.sd, 1.0)
        moved = ScipyMarginal(self._family, [*shapes, mean + (location - self.mean) * stretch, scale * stretch])
        Marginal.__init__(moved, mean, sd)
        return moved

    def _of(self, elements: Array) -> list[Array]:
        return [each[elements, None] for each in self._parameters]

    def _quantile(self, elements: Array, z: Array) -> Array:
        with np.errstate(all="ignore"):
            return quantile_at_score(self._family, z, *self._of(elements))

    def link_score(self, elements: Array, g: Array) -> Array:
        below, above = self._family.logcdf(g, *self._of(elements)), self._family.logsf(g, *self._of(elements))
        return np.where(below < above, 1, -1) * special.ndtri_exp(np.minimum(below, above))

    def link_log_density(self, elements: Array, g: Any) -> Any:
        return apply(Operation("logpdf", self._family.logpdf), g, *(each[elements] for each in self._parameters))
