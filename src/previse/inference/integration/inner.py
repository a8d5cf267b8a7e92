"""The rest of a model as a function of a few outer unknowns."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from previse.engines.arrays import Array, starts_of
from previse.engines.densities.density import Density
from previse.engines.kinematics.neighbours import Neighbour
from previse.engines.memo import Store, remembering
from previse.engines.terms.traversal import evaluate_at
from previse.engines.threads import chunks, in_parallel
from previse.errors import ImpossibleEvidenceError, IncoherentError, PreviseError
from previse.inference.binding.values import size_of
from previse.inference.building.program import Program
from previse.inference.integration.conjugate import ClosedForm
from previse.inference.integration.target import Target
from previse.inference.integration.traced import TracedChain, is_smooth_in
from previse.inference.methods.kalman import KalmanSolution, kernel_space, part_of_state
from previse.inference.methods.state_space import StateSpace
from previse.inference.solution import Solution
from previse.results.estimates import Estimates

#: Solutions that are kept whole, and iterated answers that are kept for their neighbours to start from.
_MOST_KEPT, _MOST_NEIGHBOURS = 300, 48


class Inner:
    """`build` and `solve` take the options of the rest's program."""

    def __init__(
        self, target: Target, names: set[str], build: Callable[..., Program], solve: Callable[..., Solution]
    ) -> None:
        self.target, self.names, self._build, self._solve = target, names, build, solve
        self.refusal: PreviseError | None = None
        self.traced: TracedChain | None = None
        self._kept: dict[bytes, Solution] = {}
        self._plans: Store = []
        self._rough: dict[bytes, float] = {}
        self._iterated: list[tuple[Array, list[Neighbour]]] = []
        self._is_heavy = sum(table.size for table in target.program.evaluator.reader.dataset.tables) > 10_000

    @cached_property
    def _terms(self) -> dict[str, Any]:
        express, variables = self.target.reduced.rewriter(), self.target.program.variables
        return {name: express(variables[name].content) for name in sorted(self.names)}

    def _values(self, points: Array) -> Array:
        """By point: the elements of the unknown nodes, end to end."""
        sizes = (size_of(self.target.program.variables[name].axes) for name in self._terms)
        values = (evaluate_at(term, points) for term in self._terms.values())
        return np.vstack([np.broadcast_to(e, (n, points.shape[1])) for e, n in zip(values, sizes, strict=True)]).T

    def _holding(self, values: Array) -> dict[str, Any]:
        axes = [self.target.program.variables[name].axes for name in self._terms]
        own = np.split(values, starts_of(list(map(size_of, axes)))[1:-1])
        return {"given": dict(zip(self._terms, zip(axes, own, strict=True), strict=True)), "like": self.target.program}

    def options(self, point: Array) -> dict[str, Any]:
        """Those that build the rest at this point."""
        return self._holding(self._values(point[:, None])[0])

    def _space(self, values: Array) -> StateSpace | None:
        try:
            program = self._build(**self._holding(values))
        except PreviseError:
            return None
        return None if program.hidden_chains else kernel_space(program)

    def trace(self) -> None:
        """Take the rest as a traced chain from now on, if it is one."""
        graph = self.target.program.evaluator.graph
        if graph.chains and is_smooth_in(graph, self.names):
            centre = self._values(np.linspace(0.2, 0.4, self.target.size)[:, None])[0]
            self.traced = TracedChain.of(self._space, centre)

    def confirm(self, points: Array) -> bool:
        """Whether any traced chain is the model itself at the outermost of these points. If not, it is dropped."""
        outermost = self._values(points[:, np.union1d(points.argmin(axis=1), points.argmax(axis=1))])
        if self.traced is None or all(self.traced.agrees(self._space, each) for each in outermost):
            return True
        self.traced = None
        return False

    def smoothed(self, name: str, points: Array) -> list[Estimates] | None:
        """A traced chain's node at each point, with no need to build the model there."""
        part = self.traced and part_of_state(self.traced.space, name)
        if not (self.traced and part) or self.traced.space.program.variables[name].observed is not None:
            return None
        with np.errstate(all="ignore"):
            found = self.traced.smoothed(self._values(points), part)
        if found is None:
            return None
        nothing = np.zeros(found.shape[2], bool)
        return [Estimates(mean, variance, nothing) for mean, variance in zip(*found, strict=True)]

    def _nearby(self, point: Array) -> list[tuple[float, Neighbour]]:
        """The nearest first. Weights extend the line or plane through the nearest few, where that is a short way."""
        if not self._iterated:
            return []
        gaps = np.array([each for each, _ in self._iterated]) - point
        order, weights = np.argsort((gaps**2).sum(axis=1), kind="stable"), np.zeros(len(gaps))
        near = order[: len(point) + 1]
        others = np.linalg.lstsq((gaps[near[1:]] - gaps[near[0]]).T, -gaps[near[0]])[0]
        weights[near[1:]] = others if abs(others).sum() < 20 else 0.0
        weights[near[0]] = 1 - weights.sum()
        return [(weights[k], each) for k in order for each in self._iterated[k][1]]

    def at(self, point: Array, **options: Any) -> Solution:
        if point.tobytes() in self._kept:
            return self._kept[point.tobytes()]
        with remembering(self._plans):
            solution = self._solve(**self.options(point), nearby=self._nearby(point), **options)
        is_kalman = isinstance(solution, KalmanSolution)
        heavy_width = 50_000 if is_kalman else 3000
        self._is_heavy = not isinstance(solution, ClosedForm) and solution.program.assembly.width > heavy_width
        if not (is_kalman or options.get("rough")) and len(self._kept) < _MOST_KEPT:
            self._kept[point.tobytes()] = solution
        return solution

    def each(self, work: Callable[[Any], Any], tasks: list[Any]) -> list[Any]:
        """Threads gain nothing on small jobs, which hold Python's lock."""
        return in_parallel(work, tasks) if self._is_heavy else list(map(work, tasks))

    def _solved(self, rough: bool, point: Array) -> tuple[float, list[Neighbour]]:
        iterated: list[Neighbour] = []
        if rough and point.tobytes() in self._rough:
            return self._rough[point.tobytes()], []
        try:
            with remembering(self._plans):
                log_evidence = self.at(point, evidence_only=True, rough=rough, iterated=iterated).log_evidence
        except (ImpossibleEvidenceError, IncoherentError) as error:
            self.refusal = error
            return -np.inf, []
        if rough:
            self._rough[point.tobytes()] = log_evidence
        return log_evidence, iterated

    def _log_evidence(self, points: Array, rough: bool) -> Array:
        """Neighbours come from earlier calls alone, so results do not depend on which thread finishes first."""
        logs = self.traced.log_evidence(self._values(points)) if self.traced else np.full(points.shape[1], np.nan)
        for some in chunks(len(left := np.flatnonzero(np.isnan(logs))), _MOST_NEIGHBOURS):
            own = list(points.T[left[some]])
            logs[left[some]], iterated = zip(*self.each(partial(self._solved, rough), own), strict=True)
            self._iterated += [(point, each) for point, each in zip(own, iterated, strict=True) if each]
            del self._iterated[:-_MOST_NEIGHBOURS]
        return logs

    @cached_property
    def _prior(self) -> Density:
        return self.target.density()

    def density(self, rough: bool = False) -> Density:
        """A `rough` one, which is only for finding the mode, leaves out the check on iteration."""

        def function(points: Array, _: Array) -> Array:
            flat = np.hstack(list(points))
            logs = self._prior(flat[None])[0]
            usable = np.isfinite(logs) & (abs(flat) < 150).all(axis=0)
            logs[~usable] = -np.inf
            logs[usable] += self._log_evidence(flat[:, usable], rough)
            return logs.reshape(len(points), -1)

        return Density(function, self._prior.dimension, self._prior.inputs, is_costly=True)
