"""What every independent part of an updated block can answer. Forms are in the part's own variables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from previse.engines.arrays import Array, Rows
from previse.engines.beliefs.atoms import Atoms
from previse.engines.kinematics.iteration import State
from previse.engines.quadrature import trapezoid
from previse.engines.quadrature.line import Integrals

#: Which covariances are wanted: of each quantity with itself, with all the others, or with the first.
Against = Literal["itself", "all", "first"]


class Part(ABC):
    #: The part's variables among the whole block's, ascending.
    variables: Array
    #: The standard error of the log normaliser.
    error = 0.0
    #: The converged iteration, if there was one.
    state: State | None = None

    @property
    @abstractmethod
    def log_normaliser(self) -> float: ...

    @abstractmethod
    def noise_size(self, wanted: Array) -> int:
        """How many standard normals one draw of these variables takes."""

    @abstractmethod
    def draw(self, wanted: Array, noise: Array, batch: int | None) -> Array:
        """The variables by draw. Draws of different numbered batches are independent."""

    def flat_loadings(self, forms: Rows) -> Rows | None:
        """How forms move along the directions that nothing determines, if there are any."""
        return None

    @property
    def stored_draws(self) -> int:
        """The size of a batch, if the part is known only through draws."""
        return 0


class IntegratedPart(Part):
    """A part whose moments come from algebra and quadrature."""

    @abstractmethod
    def linear_moments(self, forms: Rows) -> tuple[Array, Array]: ...

    @abstractmethod
    def takes_curves(self, forms: Rows) -> bool:
        """Whether the whole distribution of each of these forms is at hand."""

    @abstractmethod
    def moments(self, atoms: Atoms) -> tuple[Array, Array]:
        """Means and variances; NaN where they do not exist."""

    @abstractmethod
    def spread(self, forms: Rows, mix: Rows, atoms: Atoms, against: Against) -> Array | None:
        """Covariances of forms·u + mix·atoms. None if that would take too long."""

    @abstractmethod
    def quantiles(self, atoms: Atoms, scores: Array) -> Array:
        """The quantiles of the atoms' forms at the probabilities Φ(a row of scores each)."""


def reported(found: Integrals) -> tuple[Array, Array]:
    done = found.status == trapezoid.DONE
    return np.where(done, found.reported_mean, np.nan), np.where(done, found.reported_variance, np.nan)
