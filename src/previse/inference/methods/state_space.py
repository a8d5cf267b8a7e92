"""A program as one linear chain with readings, where it is that. Other nodes join the state, and never change."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from previse.engines.arrays import LOG_2PI, Array, stack_rows, starts_of
from previse.engines.chains.dynamics import Dynamics, side_by_side, unchanging
from previse.engines.chains.layout import Outputs, State, System
from previse.engines.chains.linear import Placing, Readout, Want, make_system, run_series, start_of
from previse.engines.terms.term import Linear
from previse.inference.building.program import Program

#: The most parts of a state, and the most of them that may be other nodes.
MOST_PARTS, MOST_STATIC = 2000, 200


@dataclass(frozen=True)
class StateSpace:
    program: Program
    dynamics: Dynamics
    readout: Readout
    placing: Placing
    #: The rows of the other nodes' prior come first, and then each of the program's readings.
    values: Array
    prior_rows: int
    log_factor: float

    @cached_property
    def system(self) -> System:
        return make_system(self.dynamics, self.program.assembly.chains[0].length, self.placing.slot, self.readout)

    @cached_property
    def start(self) -> State:
        return start_of(self.dynamics, self.system)

    @property
    def settled_parts(self) -> list[slice]:
        """Those of each chain that starts from its stationary distribution."""
        copies = [each for chain in self.program.assembly.chains for each in chain.copies]
        starts = starts_of([each.size for each in copies])
        return [slice(*starts[k : k + 2]) for k, each in enumerate(copies) if each.is_settled]

    def run(self, want: Want) -> tuple[Outputs, State, Array]:
        return run_series(self.system, self.values[None], self.start, want)

    @cached_property
    def spans(self) -> list[slice]:
        ends = np.cumsum([self.prior_rows, *(len(each.values) for each in self.program.readings)]).tolist()
        return list(map(slice, ends, ends[1:]))


def as_state_space(program: Program, with_prior: bool = True) -> StateSpace | None:
    assembly, chains = program.assembly, program.assembly.chains
    if program.likelihoods or program.marginals or program.revised or len({id(each.timeline) for each in chains}) > 1:
        return None
    length, moving = chains[0].length, sum(each.width for each in chains)
    static = assembly.width - length * moving - sum(map(len, assembly.noises))
    if static > MOST_STATIC or moving + static > MOST_PARTS:
        return None
    placing, prior = _placing(program, static), assembly.prior
    own = [
        (Linear(-each.centres, rows), 1 / each.weights) for rows, each in zip(prior.rows, prior.parameters, strict=True)
    ]
    own += [(residual, np.zeros(residual.size)) for residual, _, _ in prior.constraints]
    if any((placing.time[term.forms.indices] != -1).any() or not ((v >= 0) & (v < np.inf)).all() for term, v in own):
        return None
    own = own * with_prior
    log_factor = sum(0.5 * float((np.log(v[v > 0]) + LOG_2PI).sum()) for _, v in own) + prior.log_factor() * with_prior
    terms, variances = [term for term, _ in own], [v for _, v in own]
    values = [np.zeros(term.size) for term in terms]
    for each in program.readings:
        terms.append(each.term)
        variances.append(
            np.square(each.sd) if len(program.readings) + len(own) == 1 else np.full(each.term.size, np.square(each.sd))
        )
        values.append(each.values if np.all(each.sd < np.inf) else np.where(each.sd < np.inf, each.values, np.nan))
    parts = [dynamics for each in chains for dynamics in each.copies] + ([unchanging(static)] if static else [])
    dynamics, forms = side_by_side(parts, length), stack_rows([each.forms for each in terms], assembly.width)
    times, rows = placing.times(forms), sum(term.size for term, _ in own)
    if times is None:
        return None
    if static or times.min(initial=0) < 0:
        stated = [chains[0].timeline.of_elements(each.axes)[each.elements] for each in program.readings]
        times = np.where(times < 0, _joined([np.zeros(rows), *stated]), times).astype(np.int32)
    readout = Readout(times, forms, forms.data, _joined([each.offset for each in terms]), _joined(variances))
    return StateSpace(program, dynamics, readout, placing, _joined(values), rows, log_factor)


def _joined(pieces: list[Array]) -> Array:
    return np.atleast_1d(pieces[0]) if len(pieces) == 1 else np.concatenate([np.zeros(0), *pieces])


def _placing(program: Program, static: int) -> Placing:
    assembly, used = program.assembly, 0
    time, slot = np.full(assembly.width, -1, np.int32), np.zeros(assembly.width, np.int32)
    for chain in assembly.chains:
        time[chain.first : chain.end].reshape(chain.length, -1)[:] = np.arange(chain.length, dtype=np.int32)[:, None]
        slot[chain.first : chain.end].reshape(chain.length, -1)[:] = np.arange(used, used + chain.width, dtype=np.int32)
        used += chain.width
    for run in assembly.noises:
        time[run.start : run.stop] = -2
    if static:
        slot[time == -1] = np.arange(used, used + static)
    return Placing(time, slot)
