"""From a program's likelihoods to the engines' sources, and from the engines' failures back to names."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from previse.engines.kinematics.sources import Observations, Sources, gather_sources
from previse.engines.kinematics.tilting import SourceFailure
from previse.engines.marginals.marginal import link_opener
from previse.engines.terms.coordinates import FormBook, at_points, locate
from previse.errors import (
    ConvergenceError,
    ImpossibleEvidenceError,
    IncoherentError,
    PreviseError,
    TooLargeError,
    UnidentifiedError,
    listing,
)
from previse.inference.building.assembly import Reduced
from previse.inference.building.program import Likelihood, Program
from previse.inference.data.tables import refuse_each

#: The most second-order quantities that one row of data may depend on, other than through a linear form.
MOST_COORDINATES = 64


@dataclass(frozen=True)
class BoundSources:
    groups: list[Sources]
    #: The log likelihood of the rows that depend on nothing uncertain.
    log_constant: float
    program: Program
    observed: list[Observations]

    def explain(self, failure: SourceFailure) -> PreviseError:
        likelihood = self.program.likelihoods[failure.origin]
        names = listing([likelihood.namer(row) for row in failure.rows[:9]], 8)
        if failure.impossible:
            names = listing(self._hopeless_rows()) or names
            return ImpossibleEvidenceError(
                f"{names}: no value of the nodes gives these data any chance. Check them against the model."
            )
        if failure.improper and any(each.revising for each in self.program.likelihoods):
            return IncoherentError(
                f"the revisions of {names} raise its variance so far that no belief is left. Narrow them."
            )
        if failure.improper:
            return UnidentifiedError(
                f"{names}: these data leave a flat node with no finite mean and variance. Give the node a proper prior."
            )
        return ConvergenceError(
            f"{names}: quadrature could not condition this source on its data. Use the default method."
        )

    def _hopeless_rows(self) -> list[str]:
        """The rows that have no chance on their own, anywhere that the nodes are tried."""
        names = []
        for likelihood, each in zip(self.program.likelihoods, self.observed, strict=True):
            points = np.broadcast_to(np.linspace(-6, 6, 7), (*each.keys.shape[::-1], 7))
            logs = at_points(each.log_density, np.arange(likelihood.size), points)
            names += [likelihood.namer(row) for row in np.flatnonzero((logs == -np.inf).all(axis=1))[:9]]
        return names


def bind_sources(program: Program, reduced: Reduced) -> BoundSources:
    book, express, open_links = FormBook(reduced.potential.size), reduced.rewriter(), link_opener()
    observed, log_constant = [], 0.0
    for likelihood in program.likelihoods:
        arguments = [open_links(express(each)) for each in likelihood.arguments.values()]
        located = locate(arguments, likelihood.size, book, MOST_COORDINATES)
        if located is None or located.keys.shape[1] > MOST_COORDINATES:
            raise TooLargeError(
                f"{likelihood.node.place}: a row depends nonlinearly on more than {MOST_COORDINATES} quantities. "
                "Combine them linearly in normal nodes, as on a log scale."
            )
        log_density = likelihood.log_density(**dict(zip(likelihood.arguments, located.quantities, strict=True)))
        observed.append(Observations(log_density, located.keys))
        log_constant += _certain_rows(likelihood, observed[-1], located.dimensions)
    return BoundSources(gather_sources(observed, book), log_constant, program, observed)


def _certain_rows(likelihood: Likelihood, observed: Observations, dimensions: np.ndarray) -> float:
    rows = np.flatnonzero(dimensions == 0)
    if not len(rows):
        return 0.0
    logs = at_points(observed.log_density, rows, np.zeros((1, len(rows), 1)))[:, 0]
    refuse_each(
        ~(logs > -np.inf),
        lambda k: (
            f"{likelihood.namer(rows[k])} has no chance under the model, whose parameters are fixed there. "
            "Check the row."
        ),
        ImpossibleEvidenceError,
    )
    return float(logs.sum())
