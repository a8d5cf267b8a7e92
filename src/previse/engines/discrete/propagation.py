"""Messages between discrete cliques.

A clique's table is never built. Its states are walked depth first, each table joining the product as soon as its
variables are set, so a zero cuts off everything beneath it. The last few variables are taken as one block.
If a product nears underflow, the case is done in logs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from previse.engines.arrays import Array
from previse.engines.discrete.network import Layout, Plan, Visits
from previse.engines.native.compiler import helper, kernel, subroutine
from previse.engines.threads import chunks, in_parallel

#: The arithmetic: sums of products; the same in logs; and maxima of sums of logs.
PLAIN, LOGS, BEST = range(3)
_TINY = 1e-150
#: The most joint states of a clique's last members that are taken at once.
BLOCK = 128
_at = np.uint64


class _Work(NamedTuple):
    store: Array
    state: Array
    product: Array  # by member: of all that comes before it
    total: Array  # by member: over its states so far
    read_at: Array
    write_at: Array
    offsets: Array
    masses: Array  # by live state of the block
    live: Array


@helper
def _plus(mode: int, a: float, b: float) -> float:
    if mode == PLAIN:
        return a + b
    high, low = (a, b) if a > b else (b, a)
    return high if mode == BEST or low == -np.inf else high + np.log1p(np.exp(low - high))


@helper
def _place(layout: Layout, visits: Visits, visit: int, state: Array) -> int:
    table, place = _at(visits.table[_at(visit)]), visits.place[_at(visit)]
    for entry in range(layout.scope_start[table], layout.scope_start[table + _at(1)]):
        place += layout.stride[_at(entry)] * state[_at(layout.scope[_at(entry)])]
    return place


@helper
def _locate(layout: Layout, visits: Visits, member: int, state: Array, out: Array) -> None:
    for visit in range(visits.start[_at(member)], visits.start[_at(member + 1)]):
        out[_at(visit)] = _place(layout, visits, visit, state)


@helper
def _deposit(mode: int, writes: Visits, member: int, state: int, mass: float, work: _Work) -> None:
    work.total[_at(member)] = _plus(mode, work.total[_at(member)], mass)
    for visit in range(writes.start[_at(member)], writes.start[_at(member + 1)]):
        place = _at(work.write_at[_at(visit)] + state * writes.step[_at(visit)])
        work.store[place] = _plus(mode, work.store[place], mass)


@helper
def _list_offsets(layout: Layout, visits: Visits, split: int, end: int, fixed: Array, offsets: Array, row: int) -> int:
    """From `row` on, for each table that the block visits, where each of the block's states lies in it."""
    for visit in range(visits.start[_at(split)], visits.start[_at(end)]):
        table, size = _at(visits.table[_at(visit)]), 1
        offsets[_at(row)] = 0
        for member in range(end - 1, split - 1, -1):
            variable, stride = layout.members[_at(member)], 0
            if fixed[_at(variable)] < 0:
                for entry in range(layout.scope_start[table], layout.scope_start[table + _at(1)]):
                    stride += layout.stride[_at(entry)] * (layout.scope[_at(entry)] == variable)
                for state in range(1, layout.states[_at(variable)]):
                    for k in range(row, row + size):
                        offsets[_at(k + state * size)] = offsets[_at(k)] + state * stride
                size *= layout.states[_at(variable)]
        row += size
    return row


@helper
def _block(
    layout: Layout, reads: Visits, writes: Visits, split: int, end: int, size: int, mode: int, mass: float, work: _Work
) -> float:
    """The last members' states all at once, table by table. Those whose product is zero drop out as they go."""
    store, offsets, masses, live = work.store, work.offsets, work.masses, work.live
    count, row, total = size, 0, 0.0 if mode == PLAIN else -np.inf
    for k in range(size):
        masses[_at(k)], live[_at(k)] = mass, k
    for visit in range(reads.start[_at(split)], reads.start[_at(end)]):
        base, kept, unsafe = _place(layout, reads, visit, work.state), 0, False
        for k in range(count):
            state = live[_at(k)]
            value = store[_at(base + offsets[_at(row + state)])]
            product = masses[_at(k)] * value if mode == PLAIN else masses[_at(k)] + value
            masses[_at(kept)], live[_at(kept)] = product, state
            kept += value != total
            unsafe |= (value != total) & ((product < _TINY) | (product > 1 / _TINY))
        if unsafe and mode == PLAIN:
            return np.nan
        if not kept:
            return total
        count, row = kept, row + size
    for visit in range(writes.start[_at(split)], writes.start[_at(end)]):
        base = _place(layout, writes, visit, work.state)
        for k in range(count):
            place = _at(base + offsets[_at(row + live[_at(k)])])
            store[place] = _plus(mode, store[place], masses[_at(k)])
        row += size
    for k in range(count):
        total = _plus(mode, total, masses[_at(k)])
    return total


@subroutine
def _walk(layout: Layout, reads: Visits, writes: Visits, clique: int, fixed: Array, mode: int, work: _Work) -> float:
    """Add the clique's product into each table that it writes. Gives its total, or NaN on nearing underflow."""
    first, end = layout.member_start[clique], layout.member_start[clique + 1]
    split, size = end, 1
    while split > first:
        variable = _at(layout.members[_at(split - 1)])
        wider = size if fixed[variable] >= 0 else size * layout.states[variable]
        if wider > BLOCK and size > 1:
            break
        split, size, work.state[variable] = split - 1, wider, fixed[variable] if fixed[variable] >= 0 else 0
    row = _list_offsets(layout, reads, split, end, fixed, work.offsets, 0)
    _list_offsets(layout, writes, split, end, fixed, work.offsets, row)
    zero, mass = (0.0, 1.0) if mode == PLAIN else (-np.inf, 0.0)
    member, entering = first, True
    while member >= first:
        if member == split:
            mass = _block(layout, reads, writes, split, end, size, mode, mass, work)
            if mass != mass:
                break
            member, entering = member - 1, False
            continue
        variable = _at(layout.members[_at(member)])
        lowest = fixed[variable] if fixed[variable] >= 0 else 0
        stop = lowest + 1 if fixed[variable] >= 0 else layout.states[variable]
        if entering:
            work.state[variable] = 0
            _locate(layout, reads, member, work.state, work.read_at)
            _locate(layout, writes, member, work.state, work.write_at)
            work.product[_at(member)], work.total[_at(member)], state = mass, zero, lowest
        else:
            if mass != zero:
                _deposit(mode, writes, member, work.state[variable], mass, work)
            state = work.state[variable] + 1
        entering = False
        while state < stop and not entering:
            mass = work.product[_at(member)]
            for visit in range(reads.start[_at(member)], reads.start[_at(member + 1)]):
                value = work.store[_at(work.read_at[_at(visit)] + state * reads.step[_at(visit)])]
                mass = mass * value if mode == PLAIN else mass + value
                if value == zero:
                    break
                if mode == PLAIN and not _TINY < mass < 1 / _TINY:
                    return np.nan
            entering = mass != zero
            state += not entering
        work.state[variable] = state if entering else lowest
        mass = mass if entering else work.total[_at(member)]
        member += 1 if entering else -1
    return mass


@subroutine
def _collect(
    layout: Layout, reads: Visits, writes: Visits, fixed: Array, mode: int, values: Array, work: _Work
) -> float:
    """The log of the whole product's total, or its maximum. Each message is scaled by its own."""
    store, log_total = work.store, 0.0
    for k in range(len(values)):
        store[k] = values[k] if mode == PLAIN else np.log(values[k])
    for k in range(len(values), len(store)):
        store[k] = 0.0 if mode == PLAIN else -np.inf
    for variable in range(len(fixed)):
        work.state[variable] = fixed[variable] if fixed[variable] >= 0 else 0
    for clique in range(len(layout.parent)):
        total = _walk(layout, reads, writes, clique, fixed, mode, work)
        log_total += np.log(total) if mode == PLAIN else total
        if not log_total > -np.inf:
            break
        for k in range(layout.message_start[clique], layout.message_start[clique + 1]):
            store[_at(k)] = store[_at(k)] / total if mode == PLAIN else store[_at(k)] - total
    return log_total


@helper
def _normalise(mode: int, store: Array, start: int, stop: int) -> None:
    total = 0.0 if mode == PLAIN else -np.inf
    for k in range(start, stop):
        total = _plus(mode, total, store[_at(k)])
    for k in range(start, stop):
        store[_at(k)] = store[_at(k)] / total if mode == PLAIN else store[_at(k)] - total


@helper
def _distribute(
    layout: Layout, reads: Visits, writes: Visits, fixed: Array, mode: int, work: _Work, out: Array
) -> bool:
    """A message down is the parent's marginal, divided by the message that came up."""
    store, zero = work.store, 0.0 if mode == PLAIN else -np.inf
    for clique in range(len(layout.parent) - 1, -1, -1):
        start, stop = layout.message_start[clique], layout.message_start[clique + 1]
        if layout.parent[clique] >= 0:
            _normalise(mode, store, start + layout.down, stop + layout.down)
            for k in range(start, stop):
                up, down = store[_at(k)], store[_at(k + layout.down)]
                store[_at(k + layout.down)] = zero if up == zero else down / up if mode == PLAIN else down - up
        if np.isnan(_walk(layout, reads, writes, clique, fixed, mode, work)):
            return False
    for answer in range(len(layout.answer_start) - 1):
        _normalise(mode, store, layout.answer_start[answer], layout.answer_start[answer + 1])
    for k in range(len(out)):
        out[k] = store[layout.answer_start[0] + k] if mode == PLAIN else np.exp(store[layout.answer_start[0] + k])
    return True


@kernel
def _propagate(
    layout: Layout, visits: tuple[Visits, ...], values: Array, slots: Array, varying: Array,
    fixed: Array, work: _Work, log_totals: Array, answers: Array,
) -> None:  # fmt: skip
    for case in range(len(fixed)):
        for k in range(len(slots)):
            values[slots[k]] = varying[case, k]
        for mode in range(PLAIN, LOGS + 1):
            total = log_totals[case] = _collect(layout, visits[0], visits[1], fixed[case], mode, values, work)
            if total == -np.inf or (total == total and not answers.shape[1]):
                break
            if total == total and _distribute(layout, visits[2], visits[3], fixed[case], mode, work, answers[case]):
                break


@kernel
def _choose(
    layout: Layout, visits: tuple[Visits, ...], values: Array, fixed: Array, mode: int,
    work: _Work, uniforms: Array, masses: Array, chosen: Array,
) -> float:  # fmt: skip
    """From the root down, each variable in turn takes its best state, or a random one, given those before it."""
    log_total = _collect(layout, visits[0], visits[1], fixed, mode, values, work)
    for draw in range(len(chosen) if log_total > -np.inf else 0):
        states = chosen[draw]
        for variable in range(len(fixed)):
            states[variable] = fixed[variable]
        for clique in range(len(layout.parent) - 1, -1, -1):
            for variable in layout.members[layout.member_start[clique] : layout.member_start[clique + 1]]:
                if states[variable] >= 0:
                    continue
                total, pick, so_far = -np.inf, 0, 0.0
                for state in range(layout.states[variable]):
                    states[variable] = state
                    masses[state] = _walk(layout, visits[0], visits[2], clique, states, mode, work)
                    total, pick = _plus(mode, total, masses[state]), state if masses[state] > masses[pick] else pick
                for state in range(layout.states[variable] if mode == LOGS else 0):
                    so_far += np.exp(masses[state] - total)
                    if so_far > uniforms[draw, variable]:
                        pick = state
                        break
                states[variable] = pick
    return log_total


def _workspace(plan: Plan) -> _Work:
    layout, visits = plan.layout, max(len(each.table) for each in plan.visits)
    members, block = len(layout.members), max(BLOCK, int(layout.states.max()))
    return _Work(
        np.empty(layout.answer_start[-1]), np.empty(len(layout.states), np.int32), np.empty(members), np.empty(members),
        np.empty(visits, np.int64), np.empty(visits, np.int64),
        np.empty(plan.most_visits * block, np.int64), np.empty(block), np.empty(block, np.int64),
    )  # fmt: skip


@dataclass(frozen=True)
class Propagated:
    """By case: the log total of the product, and the answers end to end, which are NaN if that total is zero."""

    log_totals: Array
    answers: Array


def propagate(
    plan: Plan, values: Array, fixed: Array, answers: bool = True, varying: tuple[Array, Array] | None = None
) -> Propagated:
    """`fixed` has each case's observed states, with −1 for the rest.

    `varying` gives some places their values by case.
    """
    count, starts = len(fixed), plan.layout.answer_start
    slots, numbers = varying or (np.zeros(0, np.int64), np.zeros((count, 0)))
    result = Propagated(np.empty(count), np.full((count, (starts[-1] - starts[0]) * answers), np.nan))

    def run(at: slice) -> None:
        outputs = result.log_totals[at], result.answers[at]
        _propagate(plan.layout, plan.visits, values.copy(), slots, numbers[at], fixed[at], _workspace(plan), *outputs)

    together = count if starts[-1] > 5e7 or count * plan.cost < 1e5 else min(-(-count // 2), 4096)
    in_parallel(run, chunks(count, together))
    return result


def choose_states(plan: Plan, values: Array, fixed: Array, uniforms: Array | None) -> tuple[float, Array]:
    """A draw for each row of uniform numbers; or, with none, the most probable states and their log product."""
    mode, uniforms = (BEST, np.zeros((1, 0))) if uniforms is None else (LOGS, uniforms)
    chosen, reads = np.empty((len(uniforms), len(fixed)), np.int32), plan.visits[0]
    visits = (*plan.visits[:2], reads._replace(start=np.zeros_like(reads.start)))
    masses = np.empty(plan.layout.states.max())
    return _choose(plan.layout, visits, values, fixed, mode, _workspace(plan), uniforms, masses, chosen), chosen
