"""What is believed about one node, or about some of its elements."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from previse.analysis.filtering import innovations
from previse.api.arguments import tail_chances, thresholds
from previse.engines.arrays import Array
from previse.errors import ModelError
from previse.inference.binding.indexing import find_labels, pick, plate_of
from previse.inference.binding.values import Axes, Value, shape_of, size_of
from previse.inference.building.program import Prediction
from previse.inference.data.labels import as_labels
from previse.inference.integration.fitted import Fitted
from previse.inference.mixture import parts_of
from previse.inference.solution import Solution
from previse.results.estimates import Estimates
from previse.views.tables import element_name, figure, html_table, text_table

_SHOWN = 30


class Quantity:
    """Its results are floats for one element, and otherwise read-only arrays with an axis for each plate."""

    def __init__(self, solution: Solution, name: str, picked: Value | None = None) -> None:
        self._solution, self.name, self._picked = solution, name, picked
        self.variable = solution.program.variables[name]
        self.axes = (picked or self.variable).axes

    @property
    def elements(self) -> Array:
        """Which of the node's elements these are."""
        return np.arange(size_of(self.axes)) if self._picked is None else self._picked.flat

    def _shaped(self, values: Array) -> Any:
        values = values if self._picked is None else values[self._picked.flat]
        values.flags.writeable = False
        return values.reshape(self.shape) if self.axes else float(values[0])

    @property
    def estimates(self) -> Estimates:
        """Of the whole node, with NaN where there is no answer."""
        return self._solution.estimates(self.name)

    @cached_property
    def _estimates(self) -> Any:
        return self._solution.require_answer(self.name, slice(None) if self._picked is None else self._picked.flat)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.axes)

    @property
    def labels(self) -> Any:
        """A list; with crossed plates, a tuple of one list for each; and None for a single quantity."""
        return labels_of(self.axes)

    @cached_property
    def mean(self) -> Any:
        return self._shaped(self._estimates.mean)

    @cached_property
    def var(self) -> Any:
        return self._shaped(self._estimates.variance)

    @cached_property
    def sd(self) -> Any:
        return self._shaped(np.sqrt(self._estimates.variance))

    @property
    def mcse(self) -> Any:
        """The Monte Carlo standard error of the mean: zero unless it came from draws."""
        return self._error(0)

    @property
    def sd_mcse(self) -> Any:
        """The same for the sd."""
        return self._error(1)

    def _error(self, which: int) -> Any:
        found = self._estimates
        return self._shaped(np.zeros(len(found.mean)) if found.errors is None else found.errors[which])

    @cached_property
    def innovations(self) -> Any:
        """For readings on linear chains: each one's error when predicted from all before it, in sds."""
        parts, weights = parts_of(self._solution)
        return self._shaped(innovations(parts[weights.argmax()].program, self.name))

    @property
    def mode(self) -> Any:
        """Its value where the joint density of the nodes is greatest: with flat priors, the best fit."""
        solution = self._solution
        variable = solution.program.variables.get(self.name)
        if not isinstance(solution, Fitted) or variable is None or isinstance(variable.content, Prediction):
            raise ModelError(f'{self.name} has no mode to give. Ask for one of a parameter, after method="laplace".')
        return self._shaped(solution.mode(variable.content))

    @property
    def ess(self) -> Any:
        """The effective number of draws behind the mean: infinite unless it came from draws."""
        return np.divide(
            self.var, np.square(self.mcse), out=np.full(self.shape, np.inf), where=np.greater(self.mcse, 0)
        )[()]

    def cov(self, other: Quantity | str | None = None) -> Any:
        """The covariance matrix of the elements, or of these (rows) with another node's (columns).

        Crossed plates are flattened, the last running fastest. Between two single quantities it is a float.
        """
        mine = (self.name, self.elements)
        if other is None:
            return self._solution.covariance([mine])
        other = Quantity(self._solution, self._solution.known_name(other)) if isinstance(other, str) else other
        if other._solution is not self._solution:
            raise ModelError("these nodes were not solved together. Ask one posterior for cov(first, second).")
        block = self._solution.covariance([mine, (other.name, other.elements)])[: len(mine[1]), len(mine[1]) :]
        return block if self.axes or other.axes else float(block[0, 0])

    def corr(self) -> Array:
        """The correlation matrix of the elements, with NaN for one that has no variance."""
        sd = np.ravel(self.sd)
        with np.errstate(invalid="ignore"):
            return self.cov() / np.outer(sd, sd)

    def quantile(self, chance: Any) -> Any:
        """The value below which the quantity lies with this chance. A list of chances adds a leading axis."""
        chances = np.asarray(chance, float)
        if not ((chances > 0) & (chances < 1)).all():
            raise ModelError(f"a chance lies between 0 and 1, not {chance!r}.")
        found = self._solution.quantiles(self.name, self.elements, chances.ravel()).T.reshape(
            chances.shape + self.shape
        )
        return found if found.ndim else float(found)

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval."""
        lower, upper = self.quantile(tail_chances(level))
        return (lower, upper) if self.axes else (float(lower), float(upper))

    def chance(self, *, above: Any = None, below: Any = None) -> Any:
        """The probability that the quantity is strictly above one threshold, or below another, or both."""
        try:
            low, high = (np.broadcast_to(each, self.shape).ravel() for each in thresholds(above, below))
        except ValueError:
            raise ModelError(f"a threshold is one number, or has the quantity's shape {self.shape}.") from None
        chances, unidentified = self._solution.chance_between(self.variable, self.elements, low, high)
        if unidentified.any():
            self._solution.require_answer(self.name, self.elements)
        return chances.reshape(self.shape) if self.axes else float(chances[0])

    def __getitem__(self, labels: Any) -> Quantity:
        """The elements with a label, or with a list of labels; with crossed plates, one index for each."""
        indices: list[Value | slice] = []
        wanted = labels if isinstance(labels, tuple) else (labels,)
        if len(wanted) > len(self.axes):
            raise ModelError(f"{self.name} has {len(self.axes)} plate(s), but {len(wanted)} index(es). Remove one.")
        for axis, each in zip(self.axes, wanted, strict=False):
            if isinstance(each, slice) and each == slice(None):
                indices.append(each)
                continue
            values = as_labels(np.atleast_1d(np.array(each, object)))
            indices.append(Value((plate_of(values),) * np.ndim(each), find_labels(axis, Value((), values), self.name)))
        return type(self)(self._solution, self.name, pick(Value(self.axes, self.elements), indices))

    __iter__ = None

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        found, rows, elements = self._solution.estimates(self.name), [], self.elements
        axes = self.variable.axes
        for element in elements[:_SHOWN]:
            label = tuple(
                axis.labels.values[k] for axis, k in zip(axes, np.unravel_index(element, shape_of(axes)), strict=True)
            )
            sd = float(np.sqrt(found.variance[element]))
            rows.append([element_name(self.name, label or None), figure(found.mean[element], sd), figure(sd)])
        return ["", "mean", "sd"], rows + [[f"... and {len(elements) - _SHOWN:,} more"]] * (len(elements) > _SHOWN)

    def __repr__(self) -> str:
        return text_table(*self._cells())

    def _repr_html_(self) -> str:
        return html_table(*self._cells())


class StateQuantity(Quantity):
    """A discrete node with a plate or with uncertain chances. Its elements are the indicators of its states."""

    @property
    def states(self) -> list[Any]:
        return list(self.variable.states or ())

    @property
    def probs(self) -> Array:
        """With the states along the last axis."""
        return self.mean

    @property
    def labels(self) -> Any:
        return labels_of(self.axes[:-1])


def labels_of(axes: Axes) -> Any:
    lists = tuple(axis.labels.values.tolist() for axis in axes)
    return lists[0] if len(lists) == 1 else lists or None
