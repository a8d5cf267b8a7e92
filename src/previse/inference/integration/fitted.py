"""A solution whose beliefs are a cloud of points."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.beliefs.cloud import CloudBelief
from previse.engines.densities.modes import climb, sharpened
from previse.engines.terms.term import Term
from previse.engines.terms.traversal import evaluate_at
from previse.errors import ConvergenceError, listing
from previse.inference.building.program import Bounded, scatter_name
from previse.inference.building.site import label_of
from previse.inference.integration.methods import Integral
from previse.inference.integration.target import Target
from previse.inference.solution import Solution
from previse.results.estimates import Estimates, principal_axes
from previse.results.plan import Plan

#: The chance beyond the quantiles by which `is_pressed` judges.
EDGE = 0.05


def is_pressed(bounded: Bounded, sd: Array, low: Array, high: Array) -> Array:
    """Whether a density rises into a bound: its outer quantile all but touches it, and the data have narrowed it."""
    touches = (low - bounded.lower < 0.1 * sd) | (bounded.upper - high < 0.1 * sd)
    return touches & ~(sd > 0.12 * (bounded.upper - bounded.lower))


class Fitted(Solution):
    belief: CloudBelief

    def __init__(self, target: Target, integral: Integral) -> None:
        super().__init__(target.program, target.ledger, target.reduced, [])
        self.target, self.integral, finer = target, integral, integral.finer
        self.belief = CloudBelief(integral.cloud, finer and (lambda: finer()[0]))

    @property
    def log_evidence(self) -> float:
        return self.integral.log_evidence

    @property
    def log_evidence_se(self) -> float:
        return self.integral.error

    def estimates(self, name: str) -> Estimates:
        if scatter_name(name) not in self.program.variables:
            return super().estimates(name)
        mean, variance = principal_axes(super().estimates(scatter_name(name)).mean)
        return Estimates(mean, variance, np.zeros(len(mean), bool)).frozen()

    def quantiles(self, name: str, elements: Array, chances: Array) -> Array:
        if scatter_name(name) not in self.program.variables:
            return super().quantiles(name, elements, chances)
        points = self.belief.fine.points
        values = evaluate_at(self.moments_of(self.program.variables[name].content), points).reshape(
            -1, 3, points.shape[1]
        )
        values *= np.sign((values * self.estimates(name).mean.reshape(-1, 3, 1)).sum(axis=1, keepdims=True))
        weights = self.belief.fine.masses
        return np.quantile(
            values.reshape(-1, points.shape[1])[elements], chances, 1, method="inverted_cdf", weights=weights
        ).T

    @cached_property
    def plan(self) -> Plan:
        program = self.target.program
        nodes = tuple(
            name
            for name, e in program.variables.items()
            if isinstance(e.content, Term) and not e.node.is_derived and name in program.evaluator.graph.nodes
        )
        pressed = []
        for each in program.bounded:
            variable = program.variables[each.name]
            if variable.observed is None:
                term = self.moments_of(variable.content)
                ends = self.belief.quantiles(term, np.array([EDGE, 1 - EDGE]))
                at = np.flatnonzero(is_pressed(each, np.sqrt(self.belief.moments(term).variance), *ends.T))
                pressed += [label_of(each.name, variable.axes, int(k)) for k in at]
        notes = [f"Pressed against a bound: {listing(pressed)}. Check the bounds and the units."] * bool(pressed)
        return Plan.of([replace(self.integral.step, nodes=nodes)], [*dict.fromkeys(program.notes), *notes])

    @cached_property
    def _peak(self) -> Array:
        density, first = self.target.density(jacobians=False), self.integral.peaks[:, 0]
        with np.errstate(all="ignore"):
            found = climb(density, first.centre, 1e-6, 1000, first.root)
            if not found.settled[0]:
                raise ConvergenceError(
                    "the posterior has no smooth peak within its bounds. Ask for the mean, or a quantile."
                )
            return sharpened(density, found).centre.T

    def mode(self, content: Any) -> Array:
        """A quantity where the joint density of the nodes, as they were stated, is greatest."""
        return np.ravel(evaluate_at(self.moments_of(content), self._peak))
