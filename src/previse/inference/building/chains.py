"""Build linear chains. Each has a variable for every time, copy and part of its state."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array, distinct_tuples, unit_rows
from previse.engines.chains.dynamics import Dynamics, stationary_cov, through_gaps
from previse.engines.gaussian.roots import factor
from previse.engines.terms.algebra import reduce
from previse.engines.terms.term import Linear
from previse.errors import IncoherentError, ModelError, TooLargeError
from previse.inference.binding.axes import Axis
from previse.inference.binding.values import Value, size_of
from previse.inference.building.chain_prior import ChainPrior
from previse.inference.building.exact import observe_exactly
from previse.inference.building.program import Variable
from previse.inference.building.site import Site
from previse.inference.data.labels import Labels
from previse.language.distributions import AR, LinearChain, RandomWalk, Seasonal, Trend
from previse.language.distributions.base import NOT_NEGATIVE, REAL
from previse.language.distributions.chains import GaussianChain
from previse.language.distributions.discrete import MOST_STATES


@dataclass(frozen=True)
class _Step:
    """One step's matrices, by time and copy. Either of those axes may have a length of one."""

    transition: Array
    noise: Array
    inputs: Array | None = None
    #: The plate of the state's parts, if all are reported and not only the first.
    parts: Axis | None = None


def build_chain(site: Site) -> Variable:
    stated: GaussianChain = site.node.definition
    site.axes = site.over or ()
    step = _STEPS[type(stated)](site, stated)
    length, size, on_grid = site.axes[0].size, step.transition.shape[-1], not isinstance(stated, RandomWalk)
    origin = site.program.origins.get(site.node.name)
    gaps = site.timeline.gaps(stated.step, on_grid, origin)
    copies = range(size_of(site.axes[1:]))
    start = _start(site, stated, size)
    own = [_Step(*(_of_copy(each, k) for each in (step.transition, step.noise, step.inputs))) for k in copies]
    dynamics = [_dynamics(each, gaps, length, on_grid, *start) for each in own]
    count, before = size_of((*site.axes, Axis("position", size))), site.program.states_before.get(site.node.name)
    last = site.timeline.last(stated.step, on_grid, origin)
    prior = ChainPrior(site.node.name, site.timeline, dynamics, site.assembly.width, last)
    prior = prior if before is None else prior.departures()
    site.assembly.width += count
    site.assembly.chains.append(prior)
    site.assembly.may_be_flat |= any(np.isinf(each.start_cov).any() for each in prior.copies)
    if step.parts is not None:
        site.axes = (*site.axes, step.parts)

    def part(first: int) -> Any:
        places = np.arange(first, count, 1 if step.parts else size, dtype=np.int32)
        own = Linear(np.zeros(len(places)), unit_rows(places + prior.first, site.assembly.width))
        return own if before is None else own + reduce("sum", prior.carried()[places], before)

    if isinstance(stated, Trend):
        node = replace(site.node, name=f"{site.node.name}.slope")
        site.program.parts[site.node.name] = [Variable(node, site.axes, part(1))]
    term = part(0)
    return Variable(site.node, site.axes, term, observe_exactly(site, term))


def _of_copy(array: Array | None, copy: int) -> Any:
    return None if array is None else array[:, min(copy, array.shape[1] - 1)]


def _dynamics(step: _Step, gaps: Array | float, length: int, on_grid: bool, mean: Array, cov: Array | None) -> Dynamics:
    transitions, noises = np.broadcast_arrays(step.transition, step.noise)
    settled = cov is None
    cov = stationary_cov(transitions[0], noises[0]) if cov is None else cov
    if settled and np.isnan(cov).any():
        raise IncoherentError("it has no stationary distribution to start from. Give it start_cov=, or start_sd=.")
    which, gaps = None, np.atleast_1d(gaps)
    if len(transitions) > 1 or (len(gaps) > 1 and not on_grid):
        which, gaps = np.arange(length), np.broadcast_to(gaps, length)
    elif len(gaps) > 1:
        first, which = distinct_tuples(gaps)
        gaps = gaps[first]
    transitions, noises = (np.broadcast_to(each, (len(gaps), *each.shape[1:])) for each in (transitions, noises))
    if not on_grid:
        return Dynamics(transitions, noises * gaps[:, None, None], which, None, mean, cov, settled)
    transitions, noises, sums = through_gaps(transitions, noises, gaps)
    if not np.isfinite(noises).all():
        raise ModelError(f"it grows without limit over a gap of {gaps.max():,.0f} steps. Check the times and step=.")
    drift = None if step.inputs is None else np.broadcast_to(step.inputs, (length, len(mean)))
    if drift is not None and (gaps != 1).any():
        drift = (sums[0 if which is None else which] @ drift[:, :, None])[:, :, 0]
    return Dynamics(transitions, noises, which, drift, mean, cov, settled)


def _by_time(site: Site, stated: Any, name: str, shape: tuple[int, ...] = (), domain: Any = REAL) -> Array:
    """A known parameter by time and copy, and then along its own axes."""
    value = stated if isinstance(stated, Value) else site.evaluator.constant(stated, name)
    site.require(value, domain, name, IncoherentError)
    count = len(value.axes) - len(shape)
    if count < 0 or tuple(axis.size for axis in value.axes[count:]) != shape:
        raise ModelError(f"{name} must have the shape {shape}, or that for each time. Correct it.")
    plates, own = site.axes, value.axes[count:]
    site.axes = (*plates, *own) if count else own
    laid_out, site.axes = np.broadcast_to(site.lay_out(value, name), site.size), plates
    whole = laid_out.reshape(plates[0].size if count else 1, -1, *shape)
    return whole[:1] if (whole == whole[:1]).all() else whole


def _variance(site: Site, name: str) -> Array:
    return _by_time(site, getattr(site.node.definition, name), name, (), NOT_NEGATIVE)[:, :, None, None] ** 2


def _random_walk(site: Site, stated: RandomWalk) -> _Step:
    return _Step(np.ones((1, 1, 1, 1)), _variance(site, "sd"))


def _trend(site: Site, stated: Trend) -> _Step:
    noise = _variance(site, "level_sd") * np.diag([1.0, 0.0]) + _variance(site, "slope_sd") * np.diag([0.0, 1.0])
    return _Step(np.array([[[[1.0, 1.0], [0.0, 1.0]]]]), noise)


def _companion(site: Site, coefficients: Array) -> _Step:
    """The state is the latest values, the last first."""
    size = coefficients.shape[-1]
    transition = np.tile(np.eye(size, k=-1), (*coefficients.shape[:2], 1, 1))
    transition[:, :, 0] = coefficients
    return _Step(transition, _variance(site, "sd") * np.diag(np.arange(size) == 0))


def _require_size(size: float) -> int:
    if size > MOST_STATES:
        raise TooLargeError(f"a chain's state has at most {MOST_STATES:,} parts, not {size:,.0f}.")
    return int(size)


def _seasonal(site: Site, stated: Seasonal) -> _Step:
    period = site.evaluator.constant(stated.period, "period")
    if period.axes or not (period.flat[0] >= 2 and period.flat[0] % 1 == 0):
        raise ModelError("period is a whole number of steps, 2 or more.")
    return _companion(site, -np.ones((1, 1, _require_size(period.flat[0] - 1))))


def _autoregression(site: Site, stated: AR) -> _Step:
    value = site.evaluator.constant(stated.coefficients, "coefficients")
    value = value if value.axes else Value((Axis("position", 1),), value.flat)
    return _companion(site, _by_time(site, value, "coefficients", (_require_size(value.axes[-1].size),)))


def _covariance(site: Site, stated: Any, name: str, size: int) -> Array:
    """A matrix; or variances, one for each part or for all."""
    value = site.evaluator.constant(stated, name)
    if [axis.size for axis in value.axes[-2:]] != [size, size]:
        shape = (size,) if value.axes and (size > 1 or value.axes[-1].size == 1) else ()
        return _by_time(site, value, name, shape, NOT_NEGATIVE).reshape(-1, 1, size if shape else 1, 1) * np.eye(size)
    matrices = _by_time(site, value, name, (size, size))
    sd = np.sqrt(abs(np.einsum("...ii->...i", matrices)))
    scaled = matrices / np.where(sd > 0, sd, 1.0)[..., None] / np.where(sd > 0, sd, 1.0)[..., None, :]
    if abs(scaled - scaled.mT).max() > 1e-9 or np.linalg.eigvalsh(scaled).min() < -1e-11:
        raise IncoherentError(f"{name} is not symmetric and positive semi-definite, as a covariance is. Correct it.")
    return (matrices + matrices.mT) / 2


def _linear(site: Site, stated: LinearChain) -> _Step:
    value = site.evaluator.constant(stated.transition, "transition")
    named = None if stated.states is None else site.evaluator.plates(stated.states)[0]
    is_matrix = len(value.axes) >= 2
    size = _require_size(value.axes[-1].size if is_matrix else named.size if named else 1)
    if named is not None and named.size != size:
        raise ModelError(f"states= names {named.size} parts, but the transition has {size}. Make them agree.")
    transition = (
        _by_time(site, value, "transition", (size, size))
        if is_matrix
        else _by_time(site, value, "transition")[:, :, None, None] * np.eye(size)
    )
    parts, inputs = named or (Axis("plate", size, Labels.counting(size)) if is_matrix else None), None
    if stated.inputs is not None:
        given = site.evaluator.constant(stated.inputs, "inputs")
        is_vector = size > 1 or (bool(given.axes) and given.axes[-1].size == 1)
        inputs = _by_time(site, given, "inputs", (size,)) if is_vector else _by_time(site, given, "inputs")[..., None]
    return _Step(transition, _covariance(site, stated.noise, "noise", size), inputs, parts)


def _start(site: Site, stated: GaussianChain, size: int) -> tuple[Array, Array | None]:
    """The mean, and the covariance, which is None if it is stationary."""

    def vector(value: Value, name: str) -> Array:
        if len(value.axes) > 1 or value.size not in (1, size) or np.isnan(value.flat).any():
            raise ModelError(f"{name} is one number, or one for each of the state's {size} parts.")
        return np.full(size, value.flat)

    given = {
        name: site.evaluator.constant(getattr(stated, name), name) for name in stated.present("start_mean", "start_sd")
    }
    mean = vector(given["start_mean"], "start_mean") if "start_mean" in given else np.zeros(size)
    if not np.isfinite(mean).all():
        raise ModelError("start_mean is infinite. Correct it.")
    if isinstance(stated.start_cov, str) or (isinstance(stated, AR) and not stated.present("start_sd", "start_cov")):
        if getattr(stated, "inputs", None) is not None and "start_mean" not in given:
            raise ModelError("with inputs=, a stationary start needs its mean. Add start_mean=.")
        return mean, None
    if stated.start_cov is None:
        spread = vector(given["start_sd"], "start_sd") if "start_sd" in given else np.full(size, np.inf)
        cov = np.diag(spread * abs(spread))
    else:
        value = site.evaluator.constant(stated.start_cov, "start_cov")
        is_matrix = [axis.size for axis in value.axes] == [size, size]
        cov = value.flat.reshape(size, size) if is_matrix else np.diag(vector(value, "start_cov"))
    proper = np.flatnonzero(np.diag(cov) != np.inf)
    own = cov[np.ix_(proper, proper)]
    if not (np.isfinite(own).all() and np.allclose(own, own.T, rtol=1e-9, atol=0) and factor(own).coherent):
        raise IncoherentError("its start's spread is negative, or is not a covariance. Correct it.")
    return mean, cov


_STEPS: dict[type, Any] = {
    RandomWalk: _random_walk,
    Trend: _trend,
    Seasonal: _seasonal,
    AR: _autoregression,
    LinearChain: _linear,
}
