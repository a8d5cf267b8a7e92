"""Distributions that only Python can state: any of SciPy's, and any log density."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.terms.algebra import apply
from previse.engines.terms.operations import Operation
from previse.errors import ModelError
from previse.language.distributions.base import POSITIVE, REAL, Domain, Outcome


class _OnlyObserved(Outcome):
    def scipy(self, **parameters: Any) -> tuple[Any, tuple[Any, ...]]:
        raise ModelError("a log density can be observed, but not drawn from or predicted. Use a SciPy distribution.")


class LogDensity(_OnlyObserved):
    """Data with the log density `function(value, *arguments)`, which works elementwise on NumPy arrays."""

    function: Callable[..., Any]
    arguments: Any = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise ModelError("LogDensity takes a Python function, so a model file cannot use it.")
        if not isinstance(self.arguments, tuple | list):
            object.__setattr__(self, "arguments", (self.arguments,))

    @property
    def parameters(self) -> dict[str, Any]:
        return {f"argument {k}": each for k, each in enumerate(self.arguments, 1)}

    def log_density(self, y: Array, **parameters: Any) -> Any:
        def elementwise(*arrays: Array) -> Array:
            arrays = tuple(np.broadcast_arrays(*arrays))
            try:
                return np.broadcast_to(np.asarray(self.function(*arrays), float), arrays[0].shape)
            except (TypeError, ValueError):
                # A function written with `math` or `if` takes only one number at a time.
                return np.vectorize(self.function, otypes=[float])(*arrays)

        return apply(Operation("custom", elementwise), y, *parameters.values())


class Potential(_OnlyObserved):
    """Multiplies the joint density by exp(`log`), whatever is observed of it."""

    log: Any

    def log_density(self, y: Array, log: Any) -> Any:
        return log


class SciPy(Outcome):
    """A frozen `scipy.stats` distribution, whose parameters may be nodes and columns."""

    kind: Any
    arguments: dict[str, Any]

    @property
    def parameters(self) -> dict[str, Any]:
        return self.arguments

    @property
    def domains(self) -> dict[str, Domain]:  # type: ignore[override]
        return {"scale": POSITIVE}

    @property
    def support(self) -> Domain:  # type: ignore[override]
        return Domain("a whole number", whole=True) if hasattr(self.kind, "logpmf") else REAL

    def log_density(self, y: Array, **parameters: Any) -> Any:
        function = self.kind.logpmf if hasattr(self.kind, "logpmf") else self.kind.logpdf
        return apply(Operation("custom", function), y, *parameters.values())

    def ends(self, **parameters: Any) -> tuple[Any, Any]:
        ends = (Operation("custom", lambda *given, k=k: self.kind.support(*given)[k]) for k in (0, 1))
        lower, upper = (apply(end, *parameters.values()) for end in ends)
        return lower if np.isfinite(self.kind.a) else -np.inf, upper if np.isfinite(self.kind.b) else np.inf

    def moments(self, **parameters: Any) -> tuple[Any, Any]:
        mean, variance = (apply(Operation("custom", f), *parameters.values()) for f in (self.kind.mean, self.kind.var))
        return mean, variance

    def scipy(self, **parameters: Any) -> tuple[Any, tuple[Any, ...]]:
        return self.kind, tuple(parameters.values())


def is_scipy(candidate: Any) -> bool:
    return type(candidate).__module__.startswith("scipy.stats") or hasattr(candidate, "kwds")


def unfreeze(frozen: Any) -> tuple[Any, dict[str, Any]]:
    """A SciPy distribution's family, and all its parameters in positional order."""
    if hasattr(frozen, "icdf"):
        return _as_family(frozen), {"loc": 0.0, "scale": 1.0}
    if not hasattr(frozen, "dist"):
        raise ModelError("a SciPy distribution must be univariate and have its parameters, as in stats.gamma(2).")
    family = frozen.dist
    defaults = {"loc": 0.0} | ({} if hasattr(family, "logpmf") else {"scale": 1.0})
    names = [*(family.shapes or "").replace(",", " ").split(), *defaults]
    given = defaults | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    return family, {name: given[name] for name in names}


def _as_family(variable: Any) -> Any:
    """One of SciPy's newer random variables, as a family of the older kind with no shapes."""
    from scipy import stats

    methods = {
        "pdf": "pdf",
        "logpdf": "logpdf",
        "cdf": "cdf",
        "logcdf": "logcdf",
        "sf": "ccdf",
        "logsf": "logccdf",
    }
    methods |= {"ppf": "icdf", "isf": "iccdf"}
    members: dict[str, Any] = {
        f"_{old}": staticmethod(partial(_forward, variable, new)) for old, new in methods.items()
    }
    members["_stats"] = lambda _: (variable.mean(), variable.variance(), None, None)
    lower, upper = variable.support()
    return type("Fixed", (stats.rv_continuous,), members)(a=float(lower), b=float(upper))


def _forward(variable: Any, method: str, x: Array) -> Array:
    return getattr(variable, method)(x)


def argument_names(function: Callable[..., Any]) -> list[str]:
    """The parameters of a log density, after its value, that have no default."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [each.name for each in parameters if each.default is each.empty]
