"""A part that is known through draws."""

from __future__ import annotations

import numpy as np
from scipy import special

from previse.engines.arrays import Array, Rows
from previse.engines.beliefs.part import Part
from previse.engines.gaussian.block import Gaussian
from previse.engines.kinematics.iteration import State
from previse.engines.kinematics.sampling import Sample


class SampledPart(Part):
    def __init__(self, variables: Array, sample: Sample, reference: Gaussian, state: State | None) -> None:
        self.variables, self._sample, self._reference = variables, sample, reference
        self.error, self.state = sample.log_normaliser_se, state

    @property
    def log_normaliser(self) -> float:
        return self._sample.log_normaliser

    @property
    def stored_draws(self) -> int:
        return int(self._sample.draws.shape[2])

    def flat_loadings(self, forms: Rows) -> Rows | None:
        return self._reference.flat_loadings(forms) if self._reference.flat.shape[0] else None

    def noise_size(self, wanted: Array) -> int:
        return 1

    def draw(self, wanted: Array, noise: Array, batch: int | None) -> Array:
        draws = self._sample.draws
        if batch is not None:
            return draws[wanted, batch][:, np.arange(noise.shape[1]) % self.stored_draws]
        picks = np.minimum((special.ndtr(noise[0]) * draws[0].size).astype(int), draws[0].size - 1)
        return draws.reshape(len(draws), -1)[np.ix_(wanted, picks)]
