"""Everything that determines a posterior. Carrying on means solving a longer case, so it equals one batch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from previse.engines.densities.scheduled import Schedule
from previse.errors import DataError, ModelError, listing
from previse.inference.building.program import Program
from previse.inference.data.dataset import Dataset
from previse.inference.data.merging import merge, same_values
from previse.inference.integration.methods import Settings
from previse.inference.integration.routing import FOR_DENSITIES, Router
from previse.inference.integration.unknowns import unknowns_of
from previse.inference.methods.update import require_method
from previse.inference.solution import Solution
from previse.language.graph import Graph
from previse.language.writer import write_nodes


@dataclass(frozen=True)
class Case:
    graph: Graph
    batches: tuple[Dataset, ...]
    method: str = "auto"
    seed: int = 0
    ess: int = 2000
    schedule: Schedule | None = None

    @cached_property
    def dataset(self) -> Dataset:
        return merge(self.graph, self.batches)

    def router(self, observing: bool = True) -> Router:
        return Router(
            self.graph,
            self.dataset,
            Settings(require_method(self.method), self.seed, self.ess, self.schedule),
            observing,
        )

    def build(self, observing: bool = True, **options: Any) -> Program:
        """On normal scores."""
        if unknown := sorted(unknowns_of(self.graph).structural | unknowns_of(self.graph).of_markov_chains):
            raise ModelError(f"that question needs {listing(unknown)} to be known. Put its estimate in the model.")
        return self.router(observing).build(**options)

    def solve(self, program: Program | None = None) -> Solution:
        """A program that is given is solved on normal scores."""
        return self.router().solve() if program is None else self.router().on_scores(program)

    def solve_prior(self) -> Solution:
        return (replace(self, method="auto") if self.method in FOR_DENSITIES else self).router(observing=False).solve()

    def extended(self, batch: Dataset) -> Case:
        return replace(self, batches=(*self.batches, batch))


def pool_cases(cases: list[Case]) -> Case:
    """One case with every batch of the others. A batch that several share is counted once."""
    first = cases[0]
    batches: dict[str, Dataset] = {}
    for case in cases:
        if case.method != first.method or not _same_model(case.graph, first.graph):
            raise ModelError(
                "posteriors can be pooled only if they come from one model by one method. Update them alike."
            )
        for batch in case.batches:
            if not _same_batch(batches.setdefault(batch.identity, batch), batch, first.graph):
                raise DataError(
                    "the posteriors share some data, but only one has retracted rows of it. Retract them after pooling."
                )
    return replace(first, batches=tuple(batches.values()), ess=max(case.ess for case in cases))


def _same_model(one: Graph, other: Graph) -> bool:
    return one is other or write_nodes(one.nodes.values()) == write_nodes(other.nodes.values())


def _same_batch(one: Dataset, other: Dataset, graph: Graph) -> bool:
    def observed(batch: Dataset) -> list[object]:
        columns = [
            table.column(name).numbers for table in batch.tables for name in table.cells if name in graph.observations
        ]
        return [len(batch.revisions), *(np.isnan(each).sum() for each in columns), *batch.constants.values()]

    mine, theirs = observed(one), observed(other)
    return one is other or (len(mine) == len(theirs) and all(map(same_values, mine, theirs)))
