"""What the methods ask of a log density. Points are by case, variable and point; a value of NaN counts as −∞."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from previse.engines.arrays import Array
from previse.engines.tapes.tape import Tape


@dataclass(frozen=True)
class Density:
    """Any function of points and of each case's inputs. Derivatives come from differences."""

    function: Callable[[Array, Array], Array]
    dimension: int
    inputs: Array
    #: Whether each point costs so much that methods should spare them.
    is_costly: bool = False
    #: How many points take less time than was spent on making the density, and so are always worth drawing.
    free_points: int = 0
    is_compiled: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, cases: Array) -> Self:
        return replace(self, inputs=self.inputs[cases])

    def __call__(self, points: Array) -> Array:
        logs = self.function(points, self.inputs)
        return np.fmax(logs, -np.inf, out=logs)

    def with_slopes(self, points: Array, roots: Array) -> tuple[Array, Array]:
        """The log density, and its slopes along the columns of each case's root."""
        steps = 1e-5 * np.concatenate([np.zeros((*roots.shape[:2], 1)), roots, -roots], axis=2)
        near = (points[:, :, None] + steps[..., None]).reshape(*points.shape[:2], -1)
        logs = self(near).reshape(len(points), -1, points.shape[2])
        return logs[:, 0], (logs[:, 1 : self.dimension + 1] - logs[:, self.dimension + 1 :]) / 2e-5

    def curvature(self, centres: Array, roots: Array) -> tuple[Array, Array, Array]:
        """At one point of each case: the value, the slopes and minus the Hessian, in the root's coordinates."""
        size, step = self.dimension, 0.1 if self.is_costly else 2e-3
        unit, (i, j) = np.eye(size), np.triu_indices(size, 1)
        offsets = np.hstack([np.zeros((size, 1)), unit, -unit, unit[:, i] + unit[:, j]])
        logs = self(centres[:, :, None] + step * roots @ offsets)
        rise = logs[:, 1:] - logs[:, :1]
        up, down, both = rise[:, :size], rise[:, size : 2 * size], rise[:, 2 * size :]
        bend = -(up + down)[:, :, None] * unit
        bend[:, i, j] = bend[:, j, i] = up[:, i] + up[:, j] - both
        return logs[:, 0], (up - down) / (2 * step), bend / step**2


@dataclass(frozen=True)
class Compiled(Density):
    """A tape, whose gradient is exact."""

    tape: Tape | None = None
    is_compiled: ClassVar[bool] = True

    @staticmethod
    def of(tape: Tape, dimension: int, inputs: Array) -> Compiled:
        return Compiled(lambda points, own: tape.values(points, own)[:, 0], dimension, tape.prepare(inputs), tape=tape)

    def with_slopes(self, points: Array, roots: Array) -> tuple[Array, Array]:
        assert self.tape is not None
        logs, gradients = self.tape.with_gradient(points, self.inputs)
        return np.fmax(logs, -np.inf), roots.mT @ gradients

    def curvature(self, centres: Array, roots: Array) -> tuple[Array, Array, Array]:
        points = np.empty((*centres.shape, self.dimension + 1))
        points[:, :, 0], points[:, :, 1:] = centres, centres[:, :, None] + 1e-4 * roots
        logs, slopes = self.with_slopes(points, roots)
        bend = slopes[:, :, :1] - slopes[:, :, 1:]
        return logs[:, 0], slopes[:, :, 0], (bend + bend.mT) * 0.5e4
