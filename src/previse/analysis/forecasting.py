"""Chains beyond their last time, and all that depends on them there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from previse.engines.arrays import Rows, make_rows, unit_rows
from previse.engines.chains.linear import state_root
from previse.engines.gaussian.block import Potential
from previse.engines.kinematics.components import renumber
from previse.engines.terms.term import Linear, Term
from previse.engines.terms.traversal import rewriter
from previse.errors import DataError, ModelError, PreviseError, TooLargeError, listing, raise_all
from previse.inference.binding.timeline import key_of, timeline_ahead
from previse.inference.binding.values import Value
from previse.inference.building.assembly import Assembly
from previse.inference.building.build import build_nodes
from previse.inference.building.program import Program
from previse.inference.data.dataset import Dataset, Reader
from previse.inference.data.tables import Table
from previse.inference.methods.exact import Solved, gaussian_part
from previse.inference.methods.kalman import KalmanSolution
from previse.inference.solution import Solution
from previse.language.graph import reach

MOST_AHEAD = 1_000_000


def going_on(program: Program) -> dict[str, Any]:
    """The options of a program whose chains go on from the last times of this one."""
    origins = {each.name: each.last for each in program.assembly.chains}
    origins |= {each.own.name: each.last for group in program.hidden_chains for each in group.chains}
    return {
        "origins": origins,
        "chances_before": {k: v for g in program.hidden_chains for k, v in g.last_chances().items()},
    }


def forecast(solution: Solution, ahead: int | Table) -> Solution:
    """`ahead` is a number of steps, or rows with later times and their inputs."""
    old, graph = solution.program, solution.program.evaluator.graph
    if not graph.chains:
        raise ModelError("the model has no chain to forecast. For planned rows, use predict.")
    program = _program_ahead(old, ahead)
    solved, express = _present(solution, program)
    width, following = program.assembly.width, reach(graph.chains | graph.mixed, graph.children)
    program.evaluator.values = {
        name: Value(each.axes, express(each.flat))
        for name, each in old.evaluator.values.items()
        if name not in following and not graph.is_derived(name) and not graph.is_reading(graph.nodes[name])
    }
    for chain in old.assembly.chains:
        last = unit_rows(np.arange(chain.end - chain.width, chain.end), chain.end)
        program.states_before[chain.name] = express(Linear(np.zeros(chain.width), last))
    errors: list[PreviseError] = []
    with np.errstate(all="ignore"):
        supplied = _supplied(program, following)
        nodes = [node for node in graph.parents_first if node.name in supplied]
        build_nodes(program, nodes, set(), errors, observing=False)
    raise_all(errors)
    ledger = program.assembly.whole_prior()
    reduced = program.assembly.reduce(ledger)
    new, whole = np.arange(width, reduced.potential.size), reduced.potential
    own = Potential(
        renumber(whole.rows, new), whole.parameters, renumber(whole.constraints, new), whole.targets, whole.may_be_flat
    )
    return Solution(program, ledger, reduced, [*solved, gaussian_part(program, new, own)])


def _program_ahead(old: Program, ahead: int | Table) -> Program:
    evaluator, graph = old.evaluator, old.evaluator.graph
    table = ahead if isinstance(ahead, Table) else Table(None, "arrays", {}, ahead, "the forecast")
    if table.size > MOST_AHEAD:
        raise TooLargeError(f"a forecast runs at most {MOST_AHEAD:,} steps ahead, not {table.size:,}.")
    timed = {name for each in evaluator.timelines.values() if each.axis.table for name in each.axis.table.cells}
    if isinstance(ahead, Table):
        ahead = table = replace(table, cells={k: v for k, v in table.cells.items() if k not in graph.observations})
    later = evaluator.continued(Reader(Dataset((table,)), evaluator.reader, timed | graph.observations))
    later.timelines = {}
    for chain in (graph.nodes[name].definition for name in sorted(graph.chains)):
        key = key_of(evaluator, chain)
        if key not in later.timelines and not (isinstance(ahead, Table) and graph.data_in(chain.over)):
            later.timelines[key] = own = timeline_ahead(evaluator.timelines[key], chain, later.rows(table))
            if own.axis.column in timed:
                table.cells[own.axis.column] = own.axis.labels.values  # type: ignore[index]
    later.reader = Reader(Dataset((table,)), evaluator.reader, timed | graph.observations)
    approximate = any(not each.step.exact for each in old.hidden_chains)
    return Program(old.stated_scale, later, variational=approximate, copies=dict(old.copies), **going_on(old))


def _supplied(program: Program, names: set[str]) -> set[str]:
    """Those of the nodes whose inputs are known at the later times."""
    graph, reader, lacking = program.evaluator.graph, program.evaluator.reader, set[str]()
    for name in names:
        stated = graph.nodes[name].definition
        if name in graph.chains:
            used = graph.data_in([each for key, each in stated.parameters.items() if key != "each"])
            if absent := sorted(each for each in used if not reader.has(each)):
                raise DataError(
                    f"{name} needs {listing(absent)} at the later times. Give the forecast a table of them."
                )
        elif not all(map(reader.has, graph.inputs_of(graph.nodes[name]) - graph.records)):
            lacking.add(name)
    lacking = reach(lacking, graph.children)
    if shown := sorted(name for name in lacking if not name.startswith("_")):
        program.notes.append(f"Left out for want of inputs at these times: {listing(shown)}.")
    return names - lacking


def _present(solution: Solution, program: Program) -> tuple[list[Solved], Callable[[Any], Any]]:
    """The beliefs now, as the program's first variables, and the way to put a quantity in terms of those."""
    if not isinstance(solution, KalmanSolution):
        program.assembly.width = solution.belief.width
        return solution.solved, solution.distribution_of
    space = solution.space
    state = space.run("evidence")[1]
    root, size = Rows(state_root(state)), len(state.cov)
    scratch = Assembly()
    scratch.prior.normal(scratch.latents(root.shape[1]), 1.0)
    program.assembly.width = scratch.width

    def in_state(term: Term, _: Any) -> Linear | None:
        if not isinstance(term, Linear):
            return None
        forms = make_rows(term.forms.data, space.placing.slot[term.forms.indices], term.forms.indptr, size)
        return Linear(term.offset + forms @ state.mean[0, 0], forms @ root)

    part, step = gaussian_part(program, np.arange(scratch.width), scratch.reduce(scratch.prior).potential)
    return [(part, replace(step, method="Kalman filter", detail="to the last time"))], rewriter(in_state)
