"""Many cases of one small model. It is traced once, with whatever varies by case as inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from previse.engines.arrays import Array, starts_of, unit_rows
from previse.engines.densities.density import Density
from previse.engines.densities.modes import Peaks, find_modes
from previse.engines.densities.random import Streams
from previse.engines.densities.sampling import sample
from previse.engines.densities.variational import variational
from previse.engines.terms.algebra import apply
from previse.engines.terms.term import Linear, Term
from previse.errors import ModelError
from previse.inference.binding.values import Value, size_of
from previse.inference.building.program import Likelihood, Program, Variable, scatter_name
from previse.inference.integration.fitted import EDGE, is_pressed
from previse.inference.integration.methods import even_normals
from previse.inference.integration.routing import Router
from previse.inference.integration.target import Target, as_density, as_function
from previse.language.distributions.cut import as_outcome
from previse.language.expressions import col

FINE, NO_DATA, NOT_CONVERGED, PRESSED, BAD_VALUE, BAD_INPUT, IMPOSSIBLE = range(7)
#: The rows of a batch's results.
MEAN, VARIANCE, MCSE, LOWER, UPPER = range(5)


@dataclass(frozen=True)
class Answers:
    status: Array
    #: The log evidence and its error, by case; and the results by row, case and element.
    evidence: Array
    results: Array


def _reported(program: Program) -> list[Variable]:
    """A direction is followed through its products, which do not change sign."""
    variables = program.variables
    own = (variables.get(scatter_name(name), each) for name, each in variables.items() if not name.startswith("_"))
    return [each for each in own if isinstance(each.content, Term)]


class Batch:
    """`router` holds a typical case, whose data `varying` are the inputs, end to end."""

    def __init__(self, router: Router, varying: list[str], chances: Array) -> None:
        graph, self._settings, self._chances = router.graph, router.settings, chances
        typical = router.build(free=True)
        given = {name: typical.evaluator.number(col(name)) for name in varying}
        self.size, starts = typical.assembly.width, starts_of([each.size for each in given.values()])
        self._count = int(starts[-1])
        self._places = dict(zip(varying, map(np.arange, starts, starts[1:]), strict=False))
        self._centre, self._is_input = np.zeros(self._count), np.zeros(self._count, bool)
        for name in set(varying) - graph.observations:
            self._centre[self._places[name]], self._is_input[self._places[name]] = given[name].flat, True
        inputs = {name: self._term(self._places[name]) for name in varying if name not in graph.observations}
        self.program: Program = router.build(free=True, like=typical, inputs=inputs) if inputs else typical
        self.program.assembly.width += self._count
        self._target = Target.of(self.program)
        self._read = [self._columns(each, given) for each in self.program.likelihoods]
        read = np.concatenate([np.flatnonzero(self._is_input), *(each for each in self._read if each is not None)])
        if self._target.reduced.substitution.basis is not None or len(np.unique(read)) < self._count or not self.size:
            raise ModelError("its cases cannot be traced together.")
        self.reported: list[Variable] = _reported(self.program)
        self._outputs = as_function(
            [each.content for each in self.reported] or [self._term(np.zeros(1, int))], self.size, self._count
        )
        self._complete = self._density(False)

    def _term(self, places: Array) -> Linear:
        return Linear(self._centre[places], unit_rows(self.size + places, self.size + self._count))

    def _columns(self, likelihood: Likelihood, given: dict[str, Any]) -> Array | None:
        """Where each row's value lies among the inputs, if it varies."""
        names = self.program.evaluator.graph.observed_by(likelihood.node) & given.keys()
        if not names:
            return None
        bound, name = likelihood.node.definition.observed, min(names)
        if (
            likelihood.values is None
            or name in self.program.evaluator.graph.inputs_of(likelihood.node)
            or getattr(bound, "kind", "data") != "data"
            or isinstance(bound, list)
        ):
            raise ModelError("its cases cannot be traced together.")
        places = Value(given[name].axes, self._places[name]).on(likelihood.axes)
        return np.broadcast_to(places, size_of(likelihood.axes))[likelihood.elements].astype(np.int64)

    def _density(self, has_gaps: bool) -> Callable[[Array], Density]:
        logs = []
        for likelihood, places in zip(self.program.likelihoods, self._read, strict=True):
            y: Any = likelihood.values if places is None else self._term(places)
            logs.append(likelihood.log_density(**likelihood.arguments, **({} if places is None else {"y": y})))
            if has_gaps and places is not None:
                logs[-1] = apply("where", apply("less", y, np.inf), logs[-1], 0.0)
        return as_density(self._target.terms(logs), self.size, self._count)

    @cached_property
    def _with_gaps(self) -> Callable[[Array], Density]:
        return self._density(True)

    def _screen(self, inputs: Array) -> Array:
        status, observed, is_continuous = np.full(len(inputs), FINE, np.uint8), inputs[:, ~self._is_input], True
        for likelihood, places in zip(self.program.likelihoods, self._read, strict=True):
            if places is not None:
                outcome = as_outcome(likelihood.node.definition)
                known = {k: v for k, v in likelihood.arguments.items() if not isinstance(v, Term)}
                faults = [outcome.support.excludes(inputs[:, places])]
                faults += (
                    [each for each, _ in outcome.conflicts(inputs[:, places], **known)]
                    if known.keys() & {"n", "lower", "upper"}
                    else []
                )
                status[np.any(faults, axis=(0, 2))] = BAD_VALUE
                is_continuous = is_continuous and not outcome.support.whole
        status[~np.isfinite(inputs[:, self._is_input]).all(axis=1)] = BAD_INPUT
        # A scan holds zeros where nothing was measured.
        blank = np.isnan(observed) | ((observed == 0) & (is_continuous and observed.shape[1] > 1))
        status[blank.all(axis=1) & bool(observed.size)] = NO_DATA
        return status

    def run(self, inputs: Array, numbers: Array) -> Answers:
        """`numbers` key the cases' random streams."""
        width = max(1, sum(each.content.size for each in self.reported))
        found = Answers(
            self._screen(inputs), np.full((2, len(inputs)), np.nan), np.full((5, len(inputs), width), np.nan)
        )
        gaps, usable, inputs = np.isnan(inputs).any(axis=1), found.status == FINE, inputs - self._centre
        with np.errstate(all="ignore"):
            for at, has_gaps in ((np.flatnonzero(usable & ~gaps), False), (np.flatnonzero(usable & gaps), True)):
                if len(at):
                    density = (self._with_gaps if has_gaps else self._complete)(inputs[at])
                    self._fill(found, at, density, inputs[at], Streams.of(self._settings.seed, numbers[at]))
        return found

    def _fill(self, found: Answers, at: Array, density: Density, inputs: Array, streams: Streams) -> None:
        is_gaussian = self._settings.method in ("laplace", "variational")
        peaks = find_modes(density, streams, *((32, 1) if is_gaussian else (96, 3)))
        found.status[at] = np.where(np.isfinite(peaks.height[:, 0]), NOT_CONVERGED, IMPOSSIBLE)
        pieces = (
            self._gaussian(density, peaks[:, 0], inputs)
            if is_gaussian
            else self._sampled(density, peaks, inputs, streams)
        )
        for cases, evidence, moments, quantiles in pieces:
            found.evidence[:, at[cases]], found.results[:, at[cases]] = evidence, [*moments, *quantiles[:2]]
            found.status[at[cases]] = np.where(self._pressed(np.sqrt(moments[1]), *quantiles[2:]), PRESSED, FINE)

    def _pressed(self, sd: Array, low: Array, high: Array) -> Array:
        pressed, start, bounds = np.zeros(len(sd), bool), 0, {each.name: each for each in self.program.bounded}
        for each in self.reported:
            at, start = slice(start, start + each.content.size), start + each.content.size
            if each.node.name in bounds:
                pressed |= is_pressed(bounds[each.node.name], sd[:, at], low[:, at], high[:, at]).any(axis=1)
        return pressed

    @property
    def _all_chances(self) -> Array:
        return np.array([*self._chances, EDGE, 1 - EDGE])

    def _sampled(self, density: Density, peaks: Peaks, inputs: Array, streams: Streams) -> Iterator[tuple[Any, ...]]:
        for each in sample(
            density, peaks, streams.branch(0), self._settings.ess, lambda at, points: self._outputs(points, inputs[at])
        ):
            if each.converged:
                # Successive steps often repeat, so every other one says nearly as much.
                ordered = each.watched.reshape(*each.watched.shape[:2], -1, each.chains)[:, :, ::2].reshape(
                    *each.watched.shape[:2], -1
                )
                ordered.sort(axis=2)
                quantiles = ordered[:, :, (self._all_chances * ordered.shape[2]).astype(int)].transpose(2, 0, 1)
                own = each.mixing
                yield (
                    each.cases,
                    [each.log_evidence, each.error],
                    [own.mean, own.variance, np.sqrt(own.variance / own.ess)],
                    quantiles,
                )

    def _gaussian(self, density: Density, peaks: Peaks, inputs: Array) -> Iterator[tuple[Any, ...]]:
        """A quantile is taken along the direction in which its quantity changes most."""
        peaks = variational(density, peaks) if self._settings.method == "variational" else peaks
        cases, noise = np.flatnonzero(peaks.settled), even_normals(self.size, max(64, 4 * self.size))
        best, inputs = peaks[cases], inputs[cases]
        if not len(cases):
            return
        values = self._outputs(best.centre[:, :, None] + best.root @ noise, inputs)
        mean = values.mean(axis=2)
        values -= mean[..., None]
        slopes = values @ noise.T
        slopes /= np.sqrt((slopes**2).sum(axis=2, keepdims=True)) + 1e-300
        scores, own = special.ndtri(self._all_chances), np.arange(mean.shape[1])
        points = best.centre[:, :, None] + ((best.root @ slopes.mT)[..., None] * scores).reshape(
            len(cases), self.size, -1
        )
        quantiles = (
            self._outputs(points, inputs).reshape(len(cases), len(own), len(own), 4)[:, own, own].transpose(2, 0, 1)
        )
        variance = np.einsum("cen,cen->ce", values, values) / noise.shape[1]
        yield cases, [best.log_mass, np.zeros(len(cases))], [mean, variance, np.zeros(mean.shape)], quantiles
