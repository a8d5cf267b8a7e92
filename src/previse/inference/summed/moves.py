"""The steps and the start of Markov chains that share their times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from previse.engines.arrays import Array, distinct_tuples
from previse.engines.chains.dynamics import through_gaps
from previse.engines.chains.hidden import Hidden, stationary, stepped
from previse.engines.terms.term import Term
from previse.errors import ModelError, located
from previse.inference.building.site import Site
from previse.inference.discrete.tables import States, Tables
from previse.inference.summed.chances import checked_chances, checked_table, read_entries


@dataclass(frozen=True)
class StatedChain:
    """Its entries by state, each one number or one for each element. They may be uncertain."""

    site: Site
    own: States
    #: The transition's entries and then any of the start, row after row; or a fixed array of them all.
    terms: list[Any] | Array
    gaps: Array | float
    last: Any

    @staticmethod
    def read(site: Site, tables: Tables) -> StatedChain:
        stated = site.node.definition
        own = tables.nodes[site.node.name]
        origin = site.program.origins.get(site.node.name)
        with located(site.node.place):
            if any(name in tables.nodes for name in site.evaluator.graph.nodes_behind(stated)):
                raise ModelError("a chain's moves cannot depend on another chain. Join their states in one chain.")
            terms: list[Any] = [
                _read(site, stated.transition, [own, own]),
                [] if stated.start is None else _read(site, stated.start, [own]),
            ]
            timeline = site.timeline
            fixed = isinstance(terms[0], np.ndarray) and (isinstance(terms[1], np.ndarray) or not terms[1])
            gaps, last = timeline.gaps(stated.step, True, origin), timeline.last(stated.step, True, origin)
        return StatedChain(site, own, np.concatenate(terms) if fixed else [*terms[0], *terms[1]], gaps, last)

    @property
    def is_known(self) -> bool:
        return isinstance(self.terms, np.ndarray) or not any(isinstance(each, Term) for each in self.terms)

    def numbers(self, copy: int, value_of: Callable[[Any], Array]) -> tuple[Array, Array]:
        """The transitions by point and time, and the start by point. Either axis may have a length of one."""
        count, copies = len(self.own.states), self.site.size // self.site.axes[0].size
        if isinstance(self.terms, np.ndarray):
            entries = self.terms[None, None]
        else:
            values = [np.atleast_2d(value_of(each)) for each in self.terms]
            entries = np.array(np.broadcast_arrays(*(e[copy::copies] if len(e) > 1 else e for e in values))).T
        matrices = entries[:, :, : count**2].reshape(len(entries), -1, count, count)
        start = entries[:, 0, count**2 :] if entries.shape[2] > count**2 else stationary(matrices[:, 0])
        if start is None:
            raise ModelError(f"{self.site.node.place}: it has more than one stationary distribution. Give it start=.")
        return matrices, start


def _read(site: Site, table: Any, levels: list[States]) -> Any:
    table, shape = site.evaluator.resolve(table), tuple(len(each.states) for each in levels)
    if isinstance(table, np.ndarray) and table.shape == shape:
        return checked_table(site, table.astype(float), levels).ravel()
    entries, plates = read_entries(site, table, levels), site.axes
    site.axes = plates if any(each.axes for each in entries.values()) else ()
    chances, site.axes = checked_chances(site, entries, levels), plates
    return list(chances.values())


def _as_column(entry: Any) -> Array:
    return np.reshape(entry, (-1, 1))


@dataclass(frozen=True)
class Moves:
    """By point, kind of step, chain, and state before and after. Known parameters make one point."""

    matrices: Array
    sizes: Array
    which: Array | None
    start: Array

    @staticmethod
    def of(chains: list[StatedChain], copy: int, value_of: Callable[[Any], Array] = _as_column) -> Moves:
        """`value_of` gives an entry by element and point."""
        numbers = [each.numbers(copy, value_of) for each in chains]
        length, sizes = chains[0].site.axes[0].size, np.array([start.shape[1] for _, start in numbers])
        varying = [each.gaps for each in chains if isinstance(each.gaps, np.ndarray)]
        if any(matrices.shape[1] > 1 for matrices, _ in numbers):
            varying.append(np.arange(length))
        first, which = distinct_tuples(*varying) if varying else (np.zeros(1, np.int64), None)
        points = max(len(matrices) for matrices, _ in numbers)
        moves, joint = np.zeros((points, len(first), len(chains), sizes.max(), sizes.max())), np.ones((points, 1))
        for k, (chain, (matrices, start)) in enumerate(zip(chains, numbers, strict=True)):
            own, gaps = matrices[:, first % matrices.shape[1]], np.broadcast_to(chain.gaps, length)[first]
            moves[:, :, k, : sizes[k], : sizes[k]] = through_gaps(own, np.zeros(own.shape), gaps)[0]
            joint = (joint[:, :, None] * start[:, None]).reshape(points, -1)
        return Moves(moves, sizes, which, joint)

    def given(self, logs: Array, before: Array | None = None) -> Hidden:
        """`before` is the distribution at the origin, if the chains go on from one."""
        first = self.matrices[0, 0 if self.which is None else self.which[0]]
        start = self.start[0] if before is None else stepped(before, first, self.sizes)
        return Hidden(self.matrices[0], self.sizes, self.which, start, logs)
