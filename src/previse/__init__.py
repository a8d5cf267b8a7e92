"""Generalised Bayesian graphical models, joined by Bayes linear kinematics.

Names are imported when first used, so that importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from previse.errors import (
    ConvergenceError,
    DataError,
    ImpossibleEvidenceError,
    IncoherentError,
    ModelError,
    PreviseError,
    TooLargeError,
    UnidentifiedError,
)

if TYPE_CHECKING:
    from previse.api.algebra.exchangeable import Exchangeable, learn_variance
    from previse.api.algebra.moments import Moments, combine
    from previse.api.comparing import average, compare
    from previse.api.fitting import fit, metropolis
    from previse.api.model import Model, load, parse
    from previse.api.pictures import plot
    from previse.api.posterior import Posterior, pool
    from previse.api.quantity import Quantity
    from previse.api.streaming import Filter
    from previse.files.inputs import read_table
    from previse.language.distributions import *
    from previse.language.distributions.custom import LogDensity
    from previse.language.evidence import Likelihood, Revision
    from previse.language.expressions import col, rows

__version__ = "0.1.0"

_HOMES = {
    "api.algebra.exchangeable": ("Exchangeable", "learn_variance"),
    "api.algebra.moments": ("Moments", "combine"),
    "api.comparing": ("average", "compare"),
    "api.fitting": ("fit", "metropolis"),
    "api.model": ("Model", "load", "parse"),
    "api.pictures": ("plot",),
    "api.posterior": ("Posterior", "pool"),
    "api.quantity": ("Quantity",),
    "api.streaming": ("Filter",),
    "files.inputs": ("read_table",),
    "language.distributions.custom": ("LogDensity",),
    "language.evidence": ("Likelihood", "Revision"),
    "language.expressions": ("col", "rows"),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}


def _vocabulary() -> tuple[Any, Any]:
    return import_module("previse.language.distributions"), import_module("previse.language.functions")


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        found = getattr(import_module(f"previse.{_HOME_OF[name]}"), name)
    elif name.startswith("_"):
        raise AttributeError(f"module 'previse' has no attribute {name!r}")
    elif name in (vocabulary := _vocabulary())[0].__all__:
        found = getattr(vocabulary[0], name)
    elif name in vocabulary[1].FUNCTION_NAMES:
        found = vocabulary[1].function(name)
    else:
        raise AttributeError(f"module 'previse' has no attribute {name!r}")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    distributions, functions = _vocabulary()
    errors = [name for name in globals() if name.endswith("Error")]
    return sorted([*_HOME_OF, *distributions.__all__, *functions.FUNCTION_NAMES, *errors])
