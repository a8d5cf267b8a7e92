"""Nodes with one state for each time."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

from previse.errors import ModelError
from previse.language.distributions.base import Distribution
from previse.language.distributions.discrete import Tabulated
from previse.language.expressions import col, rows


class Chain(Distribution):
    """`over` holds the times, and is the rows if left out. `each` makes independent copies.

    `step` is the time that one step takes: a number, or for dates text such as "1h" or "1 month". `dates` is the
    format of dates that are not written year first, such as "%d/%m/%Y".
    """

    _: KW_ONLY
    step: Any = None
    each: Any = None
    dates: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.over, tuple):
            raise ModelError("a chain's over= holds its times alone. For copies, use each=.")
        if isinstance(self.each, str):
            object.__setattr__(self, "each", col(self.each))
        if not isinstance(self.dates, str | None):
            raise ModelError('dates= is a format, such as "%d/%m/%Y".')

    @property
    def times(self) -> Any:
        return rows if self.over is None else self.over


class GaussianChain(Chain):
    """The start is the state at the first time. Left out, it is flat; `start_cov="stationary"` solves for it."""

    _: KW_ONLY
    start_mean: Any = None
    start_sd: Any = None
    start_cov: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_one("start_sd", "start_cov", optional=self.start_mean is None)
        if isinstance(self.start_cov, str) and self.start_cov != "stationary":
            raise ModelError(f'start_cov= is a covariance or "stationary", not {self.start_cov!r}.')


class RandomWalk(GaussianChain):
    """Over a time Δt it moves with variance sd²·Δt/step."""

    sd: Any


class Trend(GaussianChain):
    """A level that moves by a slope, each with noise of its own. Its value is the level."""

    level_sd: Any
    slope_sd: Any


class Seasonal(GaussianChain):
    """Effects that sum, over any `period` steps, to noise of this sd."""

    period: Any
    sd: Any


class AR(GaussianChain):
    """Its value is the coefficients times its latest values, the last first, plus noise. It starts stationary."""

    coefficients: Any
    sd: Any


class LinearChain(GaussianChain):
    """state = transition @ the state before + inputs + noise of the covariance `noise`. `states` names its parts."""

    transition: Any
    noise: Any
    _: KW_ONLY
    states: Any = None
    inputs: Any = None


class MarkovChain(Chain, Tabulated):
    """`transition` is nested by the state before, and then by state. Left out, `start` is stationary."""

    states: Any
    transition: Any
    start: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_states()
