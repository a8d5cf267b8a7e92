"""A linear chain's prior. It becomes rows of the block only if the general engine is needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows, make_rows, starts_of
from previse.engines.chains.dynamics import Dynamics
from previse.engines.terms.term import Linear
from previse.inference.binding.timeline import Timeline
from previse.inference.building.correlated import decorrelate


@dataclass(frozen=True)
class ChainPrior:
    """Its variables run by time, then copy, then part, from `first`."""

    name: str
    timeline: Timeline
    copies: list[Dynamics]
    first: int
    #: The origin of a chain that goes on from this one.
    last: Any

    @property
    def length(self) -> int:
        return self.timeline.axis.size

    @property
    def width(self) -> int:
        """Variables at each time."""
        return len(self.copies) * self.copies[0].size

    @property
    def end(self) -> int:
        return self.first + self.length * self.width

    def departures(self) -> ChainPrior:
        """The chain as it would go on from a state of exactly zero."""
        copies = [
            replace(
                each,
                start_mean=np.zeros(each.size) if each.drift is None else each.drift[0],
                start_cov=each.noises[each.kinds(1)[0]],
            )
            for each in self.copies
        ]
        return replace(self, copies=copies)

    def carried(self) -> Rows:
        """How each variable follows the state at the origin."""
        products = [
            list(accumulate(each.transitions[each.kinds(self.length)], lambda before, step: step @ before))
            for each in self.copies
        ]
        size, values = self.copies[0].size, np.stack(products, axis=1)
        columns = np.broadcast_to(np.arange(self.width).reshape(-1, 1, size), values.shape)
        return make_rows(values.ravel(), columns.ravel(), np.arange(0, values.size + 1, size), self.width)

    def residuals(self) -> list[tuple[Linear, Array]]:
        """Terms that are independent and normal about zero, with their sds."""
        found = []
        for k, each in enumerate(self.copies):
            variables = self.first + k * each.size + np.arange(self.length)[:, None] * self.width + np.arange(each.size)
            proper = np.flatnonzero(np.diag(each.start_cov) < np.inf)
            if len(proper):
                matrix, sd = decorrelate(each.start_cov[np.ix_(proper, proper)])
                found.append((self._rows(matrix[None], variables[:1, proper], -matrix @ each.start_mean[proper]), sd))
            if self.length > 1:
                found.append(self._steps(each, variables))
        return found

    def _steps(self, each: Dynamics, variables: Array) -> tuple[Linear, Array]:
        variances, kinds = np.einsum("kii->ki", each.noises), each.kinds(self.length)[1:]
        matrices, sds = np.tile(np.eye(each.size), (len(variances), 1, 1)), np.sqrt(variances)
        for kind in np.flatnonzero(np.count_nonzero(each.noises, axis=(1, 2)) > np.count_nonzero(variances, axis=1)):
            matrices[kind], sds[kind] = decorrelate(each.noises[kind])
        both = np.concatenate([-matrices @ each.transitions, matrices], axis=2)[kinds]
        offsets = 0.0 if each.drift is None else -(matrices[kinds] @ each.drift[1:, :, None]).ravel()
        return self._rows(both, np.hstack([variables[:-1], variables[1:]]), offsets), sds[kinds].ravel()

    def _rows(self, matrices: Array, variables: Array, offsets: Any) -> Linear:
        present = matrices != 0
        starts = starts_of(present.sum(axis=2).ravel())
        columns = np.broadcast_to(variables[:, None], matrices.shape)[present]
        return Linear(np.zeros(len(starts) - 1) + offsets, make_rows(matrices[present], columns, starts, self.end))
