"""Value candidate tests by the variance of a target that each is expected to remove.

A test informs the target through its *signal*: the mean of its outcome, or a lifetime's cumulative hazard.
The Bayes linear value is Cov(target, signal)²/Var(outcome). Where the signal is a function of one form, the
target is regressed on the signal and on that form, and what the outcome resolves of those is summed exactly.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from previse.analysis.planned import Planned
from previse.engines.arrays import Array, distinct
from previse.engines.quadrature import preposterior
from previse.engines.terms.algebra import concatenate, is_linear
from previse.engines.terms.coordinates import FormBook, at_points, locate
from previse.engines.terms.term import Linear, Term
from previse.engines.terms.traversal import take
from previse.engines.threads import chunks, in_parallel
from previse.errors import ModelError, UnidentifiedError
from previse.inference.building.program import Prediction
from previse.inference.solution import Solution
from previse.language.distributions import Normal
from previse.language.distributions.lifetimes import Lifetime

#: Up to this many candidates, choosing a set starts from their whole covariance matrix.
_FEW = 1500


@dataclass(frozen=True)
class Values:
    """By candidate. Its test counts as a reading of its signal whose noise leaves this reduction."""

    solution: Solution
    target_variance: float
    signal: Any
    signal_variance: Array
    covariance: Array
    reduction: Array


def value_tests(planned: Planned, target: Any, duration: Array | None, linear: bool) -> Values:
    solution, prediction, count = planned.solution, planned.prediction, len(planned.elements)
    whole = solution.estimate(target, 1)
    with np.errstate(all="ignore"):
        signal, noise = _signal(prediction, duration, count)
        own = solution.estimate(signal, count)
        if whole.unidentified.any() or own.unidentified.any():
            raise UnidentifiedError(
                "the target or a test rests on a flat node with no variance yet. Give that node a prior."
            )
        if not (isinstance(signal, Term) and isinstance(target, Term)):
            return Values(solution, float(whole.variance[0]), signal, own.variance, *np.zeros((2, count)))
        is_lifetime = isinstance(prediction.distribution, Lifetime)
        gaussian = isinstance(prediction.distribution, Normal) and is_linear(signal) and is_linear(target)
        summed = (
            None
            if gaussian or (linear and not is_lifetime)
            else _summed(solution, prediction, signal, duration, target, own.variance)
        )
        if summed is None and noise is None:
            raise ModelError(
                "these lifetimes depend on several quantities at once. Give each test's length with duration=."
            )
        covariance, reduction = summed or (solution.covariance_with(target, signal), np.zeros(count))
        if noise is not None:
            total = own.variance + (own if noise is signal else solution.estimate(noise, count)).mean
            reduction = np.fmax(reduction, covariance**2 / np.where(total > 0, total, np.inf))
    if not np.isfinite(reduction + own.variance + whole.variance).all():
        raise ModelError(
            "the target or a test's outcome has no finite variance, so tests cannot be valued by it. Narrow the priors."
        )
    return Values(
        solution, float(whole.variance[0]), signal, own.variance, covariance, np.minimum(reduction, whole.variance)
    )


def _signal(prediction: Prediction, duration: Array | None, count: int) -> tuple[Any, Any]:
    """The signal and, if the outcome is the signal plus noise, that noise's variance."""
    outcome, parameters = prediction.distribution, prediction.parameters
    if not isinstance(outcome, Lifetime):
        moments = outcome.moments(**parameters)
        if moments is None or duration is not None:
            raise ModelError(
                "duration= is for lifetimes."
                if moments
                else "a bare log density has no outcomes to value. Use a SciPy distribution."
            )
        return moments
    if duration is None:
        return outcome.cumulative_hazard(np.ones(count), **parameters), None
    surviving = outcome.chance_above(duration, **parameters)
    return surviving, surviving * (1 - surviving)


def _summed(
    solution: Solution, prediction: Prediction, signal: Term, duration: Array | None, target: Term, variance: Array
) -> tuple[Array, Array] | None:
    """The signals' covariances with the target, and the reductions. None if a test depends on several forms."""
    belief, book, size = solution.belief, FormBook(solution.belief.width), signal.size
    signal, *parameters = (solution.distribution_of(each) for each in (signal, *prediction.parameters.values()))
    located = locate([signal, *parameters], size, book, widest=2)
    if located is None or located.keys.shape[1] > 1:
        return None
    form = Linear(np.zeros(size), book.forms(located.keys[:, 0]))
    first_of, which = distinct(located.keys[:, 0])
    forms = take(form, first_of)
    grid = belief.quantiles(forms, special.ndtr(preposterior.SCORES))
    sd, signal_sd = np.sqrt(belief.moments(forms).variance)[which], np.sqrt(variance)
    per_sd, per_signal_sd = (1 / np.where(each > 0, each, np.inf) for each in (sd, signal_sd))

    def resolve(at: slice) -> Array:
        rows = np.arange(at.start, at.stop)
        points = grid[which[at]][None]
        own, *values = (at_points(each, rows, points) for each in located.quantities)
        named = dict(zip(prediction.parameters, values, strict=True))
        return preposterior.resolution_matrices(
            own, points[0], _chances(prediction.distribution, named, None if duration is None else duration[at])
        )

    matrices = np.nan_to_num(np.concatenate(in_parallel(resolve, chunks(size, 256))))
    with_signal, with_form = np.split(belief.covariance_with(solution.distribution_of(target), [signal, form]), 2)
    alike = 0.5 * belief.moments(signal * per_signal_sd + form * per_sd).variance - 1
    first, apart = with_signal * per_signal_sd, np.sqrt(np.where(alike**2 < 1 - 1e-3, 1 - alike**2, np.inf))
    slopes = np.column_stack([first, (with_form * per_sd - alike * first) / apart])
    return with_signal, np.einsum("ti,tij,tj->t", slopes, matrices, slopes)


def _chances(outcome: Any, parameters: dict[str, Array], duration: Array | None) -> Array:
    """Proportional to each outcome's chance, by test, score and outcome."""
    spread_out = {name: each[:, :, None] for name, each in parameters.items()}
    if isinstance(outcome, Lifetime):
        middle = {name: each[:, len(preposterior.SCORES) // 2, None] for name, each in parameters.items()}
        edges = _times_at_hazards(outcome, middle, duration)
        surviving = outcome.chance_above(edges[:, None], **spread_out)
        return np.maximum(-np.diff(surviving, axis=2, prepend=1.0, append=0.0), 0.0)
    mean, variance = np.broadcast_arrays(*outcome.moments(**parameters))
    outcomes, widths = preposterior.outcome_grid(mean, np.sqrt(variance), outcome.support.lower, outcome.support.whole)
    logs = (
        outcome.log_density(outcomes[:, None], **spread_out)
        + np.log(widths * ~outcome.support.excludes(outcomes))[:, None]
    )
    return special.softmax(np.where(logs < np.inf, logs, -np.inf), axis=2)


def _times_at_hazards(outcome: Lifetime, parameters: dict[str, Array], duration: Array | None) -> Array:
    """Times at which a typical unit's cumulative hazard runs from e⁻⁸ to e⁷, stopping at the test's end."""
    wanted = np.exp(np.linspace(-8, 7, 2 * preposterior.OUTCOMES))
    low, width = np.full((len(next(iter(parameters.values()))), len(wanted)), -100.0), 200.0
    for _ in range(16):
        width /= 2
        low += width * (outcome.cumulative_hazard(np.exp(low + width), **parameters) < wanted)
    times = np.column_stack([np.exp(low), np.full(len(low), np.inf if duration is not None else 1e300)])
    return times if duration is None else np.minimum(times, duration[:, None])


def choose(values: Values, cost: Array, budget: float) -> tuple[list[int], list[float]]:
    """Tests within the budget, each taken at most once, and the target's variance after each.

    The best value for cost is taken in turn, allowing for what those before it resolve. That can be led astray
    by cheap tests, so the same is tried starting from the most informative one, and the better set is kept.
    """
    useful = (values.reduction > 0) & (cost <= budget * (1 + 1e-12))
    if not useful.any():
        return [], []
    solution, signal = values.solution, values.signal
    whole = solution.belief.covariance(solution.moments_of(concatenate([signal]))) if len(cost) <= _FEW else None
    noise = np.maximum(values.covariance**2 / np.where(useful, values.reduction, 1.0) - values.signal_variance, 0.0)

    def greedy(first: int | None) -> tuple[list[int], list[float]]:
        covariance, variance, free = values.covariance.copy(), values.signal_variance.copy(), useful.copy()
        chosen: list[int] = []
        left, loadings, spare = [values.target_variance], np.zeros((0, len(cost))), budget * (1 + 1e-12)
        while (free := free & (cost <= spare) & (variance + noise > 1e-12 * values.signal_variance)).any():
            gain = np.where(free, covariance**2 / np.where(free, variance + noise, 1.0), 0.0)
            pick = int(np.argmax(gain / cost)) if chosen or first is None else first
            if gain[pick] <= 1e-12 * values.target_variance:
                break
            column = solution.covariance_with(take(signal, np.array([pick])), signal) if whole is None else whole[pick]
            sd = np.sqrt(variance[pick] + noise[pick])
            loadings = np.vstack([loadings, (column - loadings[:, pick] @ loadings) / sd])
            covariance, variance = covariance - loadings[-1] * covariance[pick] / sd, variance - loadings[-1] ** 2
            free[pick], spare = False, spare - cost[pick]
            chosen.append(pick)
            left.append(max(left[-1] - gain[pick], 0.0))
        return chosen, left[1:]

    options = [greedy(None), greedy(int(np.argmax(values.reduction * useful)))]
    return min(options, key=lambda option: option[1][-1] if option[1] else np.inf)
