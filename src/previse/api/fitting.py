"""Any Python function as a forward model, or as a log density."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from previse.api.arguments import numbers, seed_from, whole_number
from previse.api.model import Model
from previse.api.posterior import Posterior
from previse.engines.densities.scheduled import Schedule
from previse.errors import DataError, ModelError, suggestion
from previse.files.inputs import load_data
from previse.inference.binding.evaluation import Evaluator
from previse.inference.binding.values import Value
from previse.inference.case import Case
from previse.inference.data.dataset import Dataset, Reader
from previse.language.distributions import Flat, Normal
from previse.language.distributions.custom import Potential
from previse.language.expressions import Expression, call, freeze


def fit(
    f: Callable[[Any], Any], y: Any, x0: Any, lower: Any = None, upper: Any = None, *, rng: Any = None,
    method: str = "auto", ess: int = 2000, **schedule: int,
) -> Posterior:  # fmt: skip
    """The posterior of x, and of `sd`, where y = f(x) + normal noise. x is flat between its bounds, and log sd is flat.

    Any of `burn_in`, `jumps`, `thin`, `adapt_every` and `chains` asks for a random walk of that set length.
    """
    start, low, high = _start(x0, lower, upper)
    observed, first = np.ravel(np.asarray(y, float)), np.ravel(np.asarray(f(start.copy()), float))
    seen = ~np.isnan(observed)
    if first.shape != observed.shape or np.isinf(observed).any():
        raise DataError(
            f"f(x0) has {first.size:,} values, and y has {observed.size:,}. They must agree, and be finite."
        )
    if seen.sum() <= len(start) + 2:
        raise DataError(
            f"{len(start)} parameters and the noise need at least {len(start) + 3} values of y, not {seen.sum()}."
        )
    if not np.isfinite(first[seen]).all():
        raise DataError("f(x0) is not finite. Start elsewhere.")
    function = _guarded(f, len(observed))
    best, misfit = _least_squares(lambda x: (function(x) - observed)[seen], start, low, high)
    if not misfit > 0:
        raise DataError("f fits y exactly, so the noise has no posterior. State its sd in a model.")
    model = Model()
    x = model.add("x", Flat(lower=low, upper=high, near=best))
    sd = model.add("sd", call("exp", model.add("_log_sd", Flat(near=np.log(misfit)))))
    model.add("y", Normal(model.add("_fitted", _traced(f, function, model, x, best, len(observed))), sd))
    return _updated(model, {"y": observed}, method, rng, ess, schedule)


def metropolis(
    log_density: Callable[[Any], Any], x0: Any, lower: Any = None, upper: Any = None, *, rng: Any = None,
    method: str = "mcmc", ess: int = 2000, **schedule: int,
) -> Posterior:  # fmt: skip
    """Draws of x from any log density, known up to a constant. The options are those of `fit`."""
    start, low, high = _start(x0, lower, upper)
    first = np.asarray(log_density(start.copy()), float)
    if first.size != 1 or not np.isfinite(first).all():
        raise DataError("log_density(x0) must be one finite number. Sum its terms, or start elsewhere.")
    model = Model()
    x = model.add("x", Flat(lower=low, upper=high, near=start))
    model.add("_density", Potential(_traced(log_density, _guarded(log_density, 1), model, x, start, 1)))
    return _updated(model, {"_density": 0.0}, method, rng, ess, schedule)


def _start(x0: Any, lower: Any, upper: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    start = np.ravel(numbers(x0, "x0"))
    try:
        low, high = (
            np.full(start.shape, end if e is None else np.ravel(e), float)
            for e, end in ((lower, -np.inf), (upper, np.inf))
        )
    except (TypeError, ValueError):
        raise ModelError(f"lower and upper are each one number, or {len(start)} like x0.") from None
    if not (len(start) and ((low <= start) & (start <= high) & (low < high)).all()):
        raise ModelError("x0 must lie between lower and upper. Correct one of them.")
    return start, low, high


def _guarded(f: Callable[[Any], Any], size: int) -> Callable[[np.ndarray], np.ndarray]:
    """Where the function's arithmetic fails, as far out it may, the point has no chance."""

    def function(x: np.ndarray) -> np.ndarray:
        with suppress(ArithmeticError, ValueError), warnings.catch_warnings(action="ignore"):
            return np.asarray(f(x.copy()), float).reshape(size)
        return np.full(size, np.nan)

    return function


def _least_squares(
    residuals: Callable[[np.ndarray], np.ndarray], start: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, float]:
    from scipy.optimize import least_squares

    scales = (np.where(start == 0, 1.0, abs(start)), "jac", 1.0)
    with np.errstate(all="ignore"):
        tried = [least_squares(residuals, start, bounds=(low, high), x_scale=each, max_nfev=1000) for each in scales]
    best = min(tried, key=lambda each: each.cost)
    return best.x, float(np.sqrt(np.mean(best.fun**2)))


def _traced(
    f: Callable[[Any], Any],
    function: Callable[[np.ndarray], np.ndarray],
    model: Model,
    x: Expression,
    near: np.ndarray,
    size: int,
) -> Any:
    """The function as an expression, if it runs on nodes and gives the same numbers. Else Python is called."""
    parts = [x[k] for k in range(len(near))]
    evaluator = Evaluator(model.graph, Reader(Dataset()))
    plate = evaluator.plates(len(near))
    for symbols in (np.fromiter(parts, object), x):
        # Whatever the function does with nodes that it cannot take only means that it is not traced.
        with suppress(Exception), np.errstate(all="ignore"):
            found = freeze(f(symbols))
            for point in (near, near * 1.001 + 1e-9):
                evaluator.values["x"] = Value(plate, point)
                value = evaluator.number(found)
                if len(value.axes) > 1 or not np.allclose(
                    value.flat.reshape(size), function(point), rtol=1e-9, atol=0, equal_nan=True
                ):
                    break
            else:
                return found
    return Expression("call", "python", tuple(parts), {"function": function, "size": size})


def _updated(
    model: Model, data: dict[str, Any], method: str, rng: Any, ess: int, schedule: dict[str, int]
) -> Posterior:
    for name in schedule.keys() - vars(Schedule()).keys():
        raise ModelError(f"there is no option {name!r}. {suggestion(name, vars(Schedule()))}")
    given = {name: 0 if (name, each) == ("burn_in", 0) else whole_number(each, name) for name, each in schedule.items()}
    fixed = Schedule(**given) if given else None
    if fixed is not None and (fixed.jumps < 4 * fixed.thin or fixed.chains < 2):
        raise ModelError("a set walk needs two chains or more, and jumps for four kept draws or more. Lengthen it.")
    seed = seed_from(rng)
    return Posterior(Case(model.graph, (load_data(data, model.graph),), method, seed, whole_number(ess, "ess"), fixed))
