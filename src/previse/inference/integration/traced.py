"""A linear chain as a function of its unknowns, so that one kernel call takes many of their values.

Each variance is taken to be a product of powers of the unknowns, or of their exponentials, and each other number to be
linear in them. A few builds give the powers and slopes. The result is used only if further builds confirm it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.chains.dynamics import stationary_cov
from previse.engines.chains.layout import FINE, Outputs
from previse.engines.chains.linear import Want
from previse.engines.terms.operations import OPERATIONS
from previse.engines.threads import chunks
from previse.inference.methods.state_space import StateSpace
from previse.language.graph import Graph

#: Builds the chain at some values of the unknowns. It gives None if the model is no chain there.
Builder = Callable[[Array], StateSpace | None]
_OF_DYNAMICS = ("transitions", "noises", "drift", "start_mean", "start_cov")
_OF_READOUT = ("coefficients", "offsets", "variances")
_SPREADS = ("noises", "start_cov", "variances")
#: Probes move towards zero, where an autoregression stays stationary.
_PROBE, _AGREED = 0.8, 1e-10
_KINKS = ("abs", "minimum", "maximum", "min", "max", "clip", "where")


def is_smooth_in(graph: Graph, names: set[str]) -> bool:
    """Whether no function of these nodes has a jump or a kink, which probes could miss."""
    rough = {*_KINKS, *(name for name, each in OPERATIONS.items() if each.jumps)}
    return not any(each.name in rough and names.intersection(graph.nodes_behind(each)) for each in graph.calls)


def _numbers(space: StateSpace) -> dict[str, Array]:
    found = {name: getattr(space.dynamics, name) for name in _OF_DYNAMICS}
    found |= {name: getattr(space.readout, name) for name in _OF_READOUT}
    return {name: each for name, each in found.items() if each is not None}


def _is_alike(one: StateSpace, other: StateSpace | None) -> bool:
    """In all but its numbers."""

    def fixed(space: StateSpace) -> list[Array]:
        forms, which = space.readout.forms, space.dynamics.which
        shapes = [size for each in _numbers(space).values() for size in each.shape]
        own = (forms.indptr, forms.indices, space.readout.times, space.values, space.log_factor, shapes)
        return [np.asarray(each) for each in (*own, () if which is None else which)]

    return other is not None and all(
        np.array_equal(a, b, equal_nan=True) for a, b in zip(fixed(one), fixed(other), strict=True)
    )


def _log_ratio(spread: Array, before: Array) -> Array:
    return np.log(np.where(spread == before, 1.0, spread / before))


def _keeps_correlations(powers: Array) -> bool:
    """Otherwise some values would give a matrix that is no covariance."""
    own = np.einsum("...ii->...i", powers)
    return bool(np.allclose(powers, (powers != 0) * (own[..., None] + own[..., None, :]) / 2, atol=_AGREED))


@dataclass(frozen=True)
class TracedChain:
    space: StateSpace
    #: The unknowns' values in `space`, and which of them the variances take powers of.
    centre: Array
    is_power: Array
    #: For each array that varies: by unknown, its slopes, or those of its logs.
    slopes: dict[str, Array]
    #: The parts of the state of each chain whose stationary start follows its transition.
    settling: list[slice]

    @staticmethod
    def of(build: Builder, centre: Array) -> TracedChain | None:
        if (space := build(centre)) is None:
            return None
        base, is_power, found = _numbers(space), np.ones(len(centre), bool), list[dict[str, Array]]()
        for k, value in enumerate(centre):
            probes = [build(np.where(np.arange(len(centre)) == k, value * _PROBE**n, centre)) for n in (1, 2)]
            if not all(_is_alike(space, each) for each in probes):
                return None
            near, far = (_numbers(each) for each in probes if each)
            logs = [[_log_ratio(each[name], base[name]) for each in (near, far)] for name in ("noises", "variances")]
            is_power[k] = all(np.allclose(2 * one, two, _AGREED, _AGREED) for one, two in logs)
            step = value * (_PROBE - 1)
            found.append({name: (near[name] - base[name]) / step for name in base.keys() - _SPREADS})
            step = np.log(_PROBE) if is_power[k] else step
            found[k] |= {name: _log_ratio(near[name], base[name]) / step for name in _SPREADS}
        slopes = {name: np.array([each[name] for each in found]) for name in base}
        settling = [at for at in space.settled_parts if slopes["transitions"][..., at, at].any()]
        for at in settling:
            slopes["start_cov"][:, at, at] = 0.0
        if not all(_keeps_correlations(slopes[name]) for name in ("noises", "start_cov")):
            return None
        traced = TracedChain(space, centre, is_power, {name: e for name, e in slopes.items() if e.any()}, settling)
        together = centre * np.linspace(0.55, 0.7, len(centre))
        return traced if traced.agrees(build, together) else None

    def _at(self, values: Array) -> dict[str, Array]:
        """The arrays that vary, for values by case and unknown."""
        base, moves = _numbers(self.space), values - self.centre
        logs, found = np.where(self.is_power, np.log(values / self.centre), moves), {}
        for name, slopes in self.slopes.items():
            used = np.flatnonzero(slopes.reshape(len(slopes), -1).any(axis=1))
            change = np.tensordot((logs if name in _SPREADS else moves)[:, used], slopes[used], 1)
            found[name] = base[name] * np.exp(change) if name in _SPREADS else base[name] + change
        for at in self.settling:
            start = found.setdefault("start_cov", np.tile(base["start_cov"], (len(values), 1, 1)))
            steps = (np.nan_to_num((base | found)[name][..., 0, at, at]) for name in ("transitions", "noises"))
            start[:, at, at] = stationary_cov(*steps)
        return found

    def agrees(self, build: Builder, values: Array) -> bool:
        """Whether building the model at these values gives the same chain."""
        space = build(values)
        if space is None or not _is_alike(self.space, space):
            return False
        base = _numbers(self.space)
        mine = base | self._at(values[None])
        return all(
            np.allclose(mine[name], each, *((_AGREED, 0) if name in _SPREADS else (1e-13, 1e-13 * abs(base[name]))))
            for name, each in _numbers(space).items()
        )

    def _run(self, values: Array, want: Want) -> tuple[Array, Outputs]:
        """Which cases are valid models, and their results."""
        found, base, usable = self._at(values), _numbers(self.space), np.ones(len(values), bool)
        for name, each in found.items():
            usable &= (np.isfinite(each) | (each == base[name])).reshape(len(values), -1).all(axis=1)
        for name, each in found.items():
            each[~usable] = base[name]
        changed: dict[str, Any] = {
            part: replace(getattr(self.space, part), **{name: found[name] for name in found.keys() & names})
            for part, names in (("dynamics", _OF_DYNAMICS), ("readout", _OF_READOUT))
        }
        out = replace(self.space, **changed).run(want)[0]
        return usable & (out.status == FINE), out

    def _batches(self, count: int, per_case: int = 0) -> list[slice]:
        return chunks(count, max(2, 2**22 // (1 + per_case + sum(each[0].size for each in self.slopes.values()))))

    def log_evidence(self, values: Array) -> Array:
        """NaN where the model must be built after all."""
        logs = np.empty(len(values))
        for at in self._batches(len(values)):
            is_fine, out = self._run(values[at], "evidence")
            logs[at] = np.where(is_fine, out.log_evidence + self.space.log_factor, np.nan)
        return logs

    def smoothed(self, values: Array, part: tuple[slice, ...]) -> Array | None:
        """The means and then the variances of a part of the state, by case and element."""
        times, size = len(self.space.system.first) - 1, self.space.dynamics.size
        found = np.empty((2, len(values), times, len(range(size)[part[-1]])))
        for at in self._batches(len(values), times * size):
            is_fine, out = self._run(values[at], "smoothed")
            if not is_fine.all():
                return None
            found[0, at], found[1, at] = out.means[part], out.variances[part]
        return found.reshape(2, len(values), -1)
