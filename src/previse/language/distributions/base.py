"""What all nodes share, and what a fully specified distribution must say about itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.engines.terms.operations import Operation
from previse.errors import ModelError
from previse.language.expressions import col
from previse.language.statements import Statement


class Distribution(Statement):
    """`over` gives a node one element for each label. `observed` binds it to a column of another name."""

    _: KW_ONLY
    over: Any = None
    observed: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.observed, str):
            object.__setattr__(self, "observed", col(self.observed))
        if isinstance(self.over, str):
            raise ModelError(f"over= takes a column, not text. Write over=col({self.over!r}).")

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: value for name, value in self.stated.items() if name not in ("over", "observed")}


@dataclass(frozen=True)
class Domain:
    """The values that a parameter or an observation may take. Infinite ends are never included."""

    description: str
    lower: float = -np.inf
    upper: float = np.inf
    strict: bool = False
    whole: bool = False

    def excludes(self, x: Array) -> Array:
        """Missing values are not excluded."""
        if self.lower == -np.inf and self.upper == np.inf and not self.whole:
            return np.isinf(x)
        outside = ((x <= self.lower) if self.strict else (x < self.lower)) | (x > self.upper) | np.isinf(x)
        return outside | (x > np.floor(x)) if self.whole else outside


REAL = Domain("a finite number")
POSITIVE = Domain("above 0", 0.0, strict=True)
NOT_NEGATIVE = Domain("0 or more", 0.0)
CHANCE = Domain("between 0 and 1", 0.0, 1.0)
COUNT = Domain("a whole number, 0 or more", 0.0, whole=True)
FLAG = Domain("0 or 1 (false or true)", 0.0, 1.0, whole=True)


class Outcome(Distribution):
    """A full distribution. Its methods take the parameters by name, as arrays or as uncertain terms."""

    domains: ClassVar[dict[str, Domain]] = {}
    support: ClassVar[Domain] = REAL
    #: Parameters that describe how a value was recorded, and play no part in a prediction.
    recording: ClassVar[tuple[str, ...]] = ()
    #: Those of them that may be missing.
    optional: ClassVar[tuple[str, ...]] = ()

    def log_density(self, y: Array, *arguments: Any, **parameters: Any) -> Any:
        raise NotImplementedError

    def moments(self, *arguments: Any, **parameters: Any) -> tuple[Any, Any] | None:
        """The mean and variance given the parameters, if there are formulae for them."""
        return None

    def scipy(self, *arguments: Any, **parameters: Any) -> tuple[Any, tuple[Any, ...]]:
        """The SciPy family, or its name, and its positional parameters: the source of draws and quantiles."""
        raise NotImplementedError

    def family(self, **parameters: Any) -> tuple[Any, tuple[Any, ...]]:
        from scipy import stats

        with np.errstate(all="ignore"):
            family, arguments = self.scipy(**parameters)
        return getattr(stats, family) if isinstance(family, str) else family, arguments

    def draw(self, rng: np.random.Generator, **parameters: Array) -> Array:
        family, arguments = self.family(**parameters)
        if family.name == "binom":
            arguments = (arguments[0].astype(np.int64), *arguments[1:])
        return family.rvs(*arguments, size=len(next(iter(parameters.values()))), random_state=rng)

    def chance_above(self, threshold: Array, **parameters: Any) -> Any:
        family, arguments = self.family(**parameters)
        return apply(Operation("custom", family.sf), threshold, *arguments)

    def ends(self, **parameters: Any) -> tuple[Any, Any]:
        """The least and the greatest value."""
        return self.support.lower, self.support.upper

    def conflicts(self, y: Array, **known: Array) -> Iterator[tuple[Array, str]]:
        """Rows whose values the known parameters rule out, and why, as a format string over their names."""
        return iter(())


class Continuous(Outcome):
    """`lower` and `upper` cut the distribution off. `ordered` keeps only values that rise along the last axis."""

    _: KW_ONLY
    lower: Any = None
    upper: Any = None
    ordered: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.ordered, bool | None):
            raise ModelError("ordered= is True or False.")

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: value for name, value in super().parameters.items() if name != "ordered"}

    @property
    def is_cut(self) -> bool:
        return bool(self.present("lower", "upper"))
