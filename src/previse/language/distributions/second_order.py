"""Nodes of the second-order block."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

from previse.engines.arrays import LOG_2PI, Array
from previse.engines.marginals.families import MARGINALS
from previse.engines.terms.algebra import apply
from previse.errors import ModelError, suggestion
from previse.language.distributions.base import POSITIVE, REAL, Continuous, Distribution
from previse.language.expressions import col
from previse.language.statements import Statement


class Pairs(Statement):
    """Correlations `value[k]` between the labels `first[k]` and `second[k]`.

    `others` is the correlation of every unlisted pair, or "max-entropy" for those that assume least.
    """

    first: Any
    second: Any
    value: Any
    others: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.others, str) and self.others != "max-entropy":
            raise ModelError(f'others= takes a number or "max-entropy", not {self.others!r}.')


class Groups(Statement):
    """Correlations within groups, and within groups inside those: `Groups({site: 0.3, line: 0.6}, others=0.1)`.

    Each key is a column of labels, the outermost first. A pair has the correlation of the innermost group
    that it shares, or `others` if it shares none.
    """

    within: Any
    others: Any = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.within, dict) or not self.within:
            raise ModelError("Groups takes a dict from columns to correlations, such as {site: 0.3, line: 0.6}.")
        columns = {col(key) if isinstance(key, str) else key: each for key, each in self.within.items()}
        object.__setattr__(self, "within", columns)


class Beliefs(Distribution):
    """Quantities of which only means, variances and correlations are stated.

    In place of a mean and sd there may be two `quantiles`, as in {0.05: low, 0.95: high}, or a `median` and
    an `error_factor`. `corr` is one number, a matrix, `Pairs` or `Groups`.

    An arc from other nodes is either a `mean` that is linear in them with `residual_sd` or `residual_cov`, or
    totals with `cov_with` or `corr_with`: each a dict from a node to a matrix, with a row for each element here
    and a column for each element there.
    """

    mean: Any = None
    sd: Any = None
    _: KW_ONLY
    var: Any = None
    cov: Any = None
    corr: Any = None
    marginal: Any = None
    residual_sd: Any = None
    residual_cov: Any = None
    cov_with: Any = None
    corr_with: Any = None
    quantiles: Any = None
    median: Any = None
    error_factor: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        spreads = ("sd", "var", "cov", "residual_sd", "residual_cov")
        self.require_one("cov", "residual_cov", "corr", optional=True)
        if isinstance(self.marginal, str | None):
            if self.marginal not in (None, "normal", *MARGINALS):
                raise ModelError(
                    f"there is no marginal {self.marginal!r}. {suggestion(str(self.marginal), ['normal', *MARGINALS])}"
                )
            self._require_moments(spreads)
        elif self.present("mean", *spreads) or self.is_by_quantiles:
            raise ModelError("a SciPy marginal brings its own moments. Remove the mean and the spread.")
        if self.has_residual and (self.present("cov_with", "corr_with") or not self.is_normal):
            raise ModelError(
                "a residual goes with a normal marginal and a mean in other nodes. "
                "With cov_with=, corr_with= or another marginal, state totals with sd= or cov=."
            )
        if not all(isinstance(each, dict | None) for each in (self.cov_with, self.corr_with)):
            raise ModelError("cov_with= and corr_with= take a dict, such as corr_with={other: 0.5}.")

    def _require_moments(self, spreads: tuple[str, ...]) -> None:
        if self.mean is None and not self.is_by_quantiles:
            raise ModelError("Beliefs needs mean=, or quantiles=, or median= with error_factor=.")
        self.require_one(*spreads, optional=self.mean is None)
        if self.is_by_quantiles and self.present("cov", "residual_sd", "residual_cov"):
            raise ModelError("quantiles and error factors set the spread. State the correlations with corr=.")
        chances = list(self.quantiles) if isinstance(self.quantiles, dict) else []
        if self.quantiles is not None and not (
            len(chances) == 2 and all(type(p) is float and 0 < p < 1 for p in chances)
        ):
            raise ModelError("quantiles= takes two chances and their values, as in {0.05: low, 0.95: high}.")

    @property
    def is_by_quantiles(self) -> bool:
        return bool(self.present("quantiles", "median", "error_factor"))

    @property
    def marginal_name(self) -> str | None:
        """None for a SciPy marginal. An error factor is a lognormal's unless another marginal is named."""
        if self.marginal is None:
            return "normal" if self.error_factor is None else "lognormal"
        return self.marginal if isinstance(self.marginal, str) else None

    @property
    def is_normal(self) -> bool:
        return self.marginal_name == "normal"

    @property
    def has_residual(self) -> bool:
        return bool(self.present("residual_sd", "residual_cov"))


class Normal(Continuous):
    """A Gaussian. An sd of 0 is exact, and a precision of 0 is no information."""

    mean: Any
    sd: Any = None
    _: KW_ONLY
    cov: Any = None
    precision: Any = None

    domains = {"mean": REAL, "sd": POSITIVE}  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_one("sd", "cov", "precision")
        if self.sd is None and (self.is_cut or self.ordered):
            raise ModelError("lower=, upper= and ordered= go with sd=, not with cov= or precision=.")

    def log_density(self, y: Array, mean: Any, sd: Any) -> Any:
        return -0.5 * (apply("square", (y - mean) / sd) + LOG_2PI) - apply("log", sd)

    def moments(self, mean: Any, sd: Any) -> tuple[Any, Any]:
        return mean, sd * sd

    def scipy(self, mean: Any, sd: Any) -> tuple[str, tuple[Any, ...]]:
        return "norm", (mean, sd)


class Flat(Distribution):
    """No prior information at all, exactly; or none between `lower` and `upper`. `near` is where a search starts."""

    _: KW_ONLY
    lower: Any = None
    upper: Any = None
    near: Any = None


class Field(Distribution):
    """A Gaussian field whose edges join the labels `first[k]` and `second[k]`.

    Its precision is (rho·Laplacian + (1 − rho)·I)/sd². With rho = 1, the default, each connected part sums
    to zero, islands are independent, and `scaled=True` gives each part a geometric-mean variance of sd².
    """

    first: Any
    second: Any
    sd: Any = None
    rho: Any = None
    _: KW_ONLY
    mean: Any = None
    scaled: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sd is None:
            raise ModelError("Field needs an sd. Add sd=.")
        if not isinstance(self.scaled, bool | None):
            raise ModelError("scaled= is True or False.")
