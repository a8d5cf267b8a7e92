"""The steps and the start of Markov chains that share their times."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from previse.engines.arrays import Array, distinct_tuples
from previse.engines.chains.dynamics import through_gaps
from previse.engines.chains.hidden import Hidden, stationary, stepped
from previse.errors import ModelError, located
from previse.inference.building.site import Site
from previse.inference.discrete.tables import States, Tables
from previse.inference.summed.chances import checked_chances, read_entries


@dataclass(frozen=True)
class StatedChain:
    """Its entries by state, each one number or one for each element. They may be uncertain."""

    site: Site
    own: States
    transition: dict[tuple[int, ...], Any]
    start: dict[tuple[int, ...], Any] | None
    gaps: Array | float
    last: Any

    @staticmethod
    def read(site: Site, tables: Tables) -> StatedChain:
        stated, own, origin = (
            site.node.definition,
            tables.nodes[site.node.name],
            site.program.origins.get(site.node.name),
        )
        with located(site.node.place):
            if any(name in tables.nodes for name in site.evaluator.graph.nodes_behind(stated)):
                raise ModelError("a chain's moves cannot depend on another chain. Join their states in one chain.")
            plates, found = site.axes, []
            for table, levels in ((stated.transition, [own, own]), (stated.start, [own])):
                entries = None if table is None else read_entries(site, table, levels)
                site.axes = plates if entries and any(each.axes for each in entries.values()) else ()
                found.append(entries and checked_chances(site, entries, levels))
            site.axes, timeline = plates, site.timeline
            gaps, last = timeline.gaps(stated.step, True, origin), timeline.last(stated.step, True, origin)
        return StatedChain(site, own, found[0] or {}, found[1] or None, gaps, last)

    @property
    def terms(self) -> list[Any]:
        return [*self.transition.values(), *(self.start or {}).values()]

    def numbers(self, values: list[Any], copy: int) -> tuple[Array, Array]:
        """The transitions by time, or one for all, and the start, from values of the terms."""
        count, copies = len(self.own.states), self.site.size // self.site.axes[0].size
        own = [each[copy::copies] if np.size(each) > 1 else np.ravel(each) for each in values]
        matrices = np.stack(np.broadcast_arrays(*own[: count**2]), axis=1).reshape(-1, count, count)
        start = np.array([each[0] for each in own[count**2 :]]) if self.start else stationary(matrices[0])
        if start is None:
            raise ModelError(f"{self.site.node.place}: it has more than one stationary distribution. Give it start=.")
        return matrices, start


@dataclass(frozen=True)
class Moves:
    """By kind of step, chain, and state before and after."""

    matrices: Array
    sizes: Array
    which: Array | None
    start: Array

    @staticmethod
    def of(chains: list[StatedChain], copy: int, values: list[list[Any]] | None = None) -> Moves:
        numbers = [
            each.numbers(own, copy) for each, own in zip(chains, values or [e.terms for e in chains], strict=True)
        ]
        length, sizes = chains[0].site.axes[0].size, np.array([len(start) for _, start in numbers])
        varying = [each.gaps for each in chains if isinstance(each.gaps, np.ndarray)]
        varying += [np.arange(length)] * any(len(matrices) > 1 for matrices, _ in numbers)
        first, which = distinct_tuples(*varying) if varying else (np.zeros(1, np.int64), None)
        moves = np.zeros((len(first), len(chains), sizes.max(), sizes.max()))
        for k, (chain, (matrices, start)) in enumerate(zip(chains, numbers, strict=True)):
            own, gaps = matrices[first % len(matrices)], np.broadcast_to(chain.gaps, length)[first]
            moves[:, k, : len(start), : len(start)] = through_gaps(own, np.zeros(own.shape), gaps)[0]
        return Moves(moves, sizes, which, reduce(np.multiply.outer, [start for _, start in numbers]).ravel())

    def given(self, logs: Array, before: Array | None = None) -> Hidden:
        """`before` is the distribution at the origin, if the chains go on from one."""
        first = self.matrices[0 if self.which is None else self.which[0]]
        start = self.start if before is None else stepped(before, first, self.sizes)
        return Hidden(self.matrices, self.sizes, self.which, start, logs)
