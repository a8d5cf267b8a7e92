"""Revised beliefs about a graph with both discrete and numerical nodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from previse.analysis.by_state import ProductMixture, StateMixture, only_moments
from previse.analysis.planned import as_rows, outcome_node, plan_rows
from previse.api.arguments import tail_chances
from previse.api.chains import quantity_of
from previse.api.decisions import rank_for_states
from previse.api.network import NetworkPosterior
from previse.api.plain import plain_estimates
from previse.api.posterior import Posterior
from previse.api.quantity import Quantity
from previse.engines.arrays import Array
from previse.errors import ModelError, listing, suggestion
from previse.inference.binding.values import size_of
from previse.inference.case import Case
from previse.inference.conditional.blocks import blocks_of
from previse.inference.conditional.by_state import solve_by_state
from previse.inference.data.dataset import Dataset
from previse.inference.discrete.entry import enter
from previse.inference.discrete.propagated import Attached, Entered
from previse.inference.discrete.tables import States, Tables
from previse.inference.simulation import shaped_draws
from previse.inference.solution import Solution, UnknownName
from previse.inference.summary import count_observed, summarise
from previse.language.expressions import Expression, name_of
from previse.language.structure import Structure
from previse.results.estimates import Section, Summary
from previse.results.plan import Plan, Step
from previse.views import tables

if TYPE_CHECKING:
    import pandas


class ConditionalPosterior(NetworkPosterior):
    """A discrete node has `.states` and `.probs`. Any other has the moments of a mixture over those states."""

    def __init__(self, case: Case, observing: bool = True) -> None:
        self._case = case
        alone, self._findings = enter(case if observing else replace(case, batches=()))
        alone.require_possible()
        self._solved = [solve_by_state(case, each, alone, observing) for each in blocks_of(case.graph, alone.tables)]
        self._require_apart(alone)
        self._entered = Entered(alone.tables, alone.findings, self._attached(alone.tables))
        self._marginals = self._entered.marginals
        self._mixtures = [
            (ProductMixture if each.products else StateMixture)(each, self._entered) for each in self._solved
        ]
        self._homes = {name: each for each in self._mixtures for name in each.program.variables}

    def _require_apart(self, alone: Entered) -> None:
        """Each product construction starts from its partition's prior, so no other part may inform that."""
        weighing = [each for each in self._solved if np.ptp(each.log_evidence[each.log_evidence > -np.inf]) > 1e-12]
        seen = [each.node.name for each in alone.findings if each.state is not None]
        for one in (each for each in self._solved if each.products):
            for other in (each for each in weighing if each is not one):
                names = [[node.name for node in each.block.partition] for each in (one, other)]
                if not Structure(self._case.graph).separated(names[0], names[1], seen):
                    raise ModelError(
                        f"a single pass cannot weigh {listing(names[0])} by two parts of the model that nothing else "
                        "joins. State their quantities in one node, or use the default method."
                    )

    def _attached(self, tables: Tables) -> list[Attached]:
        return [each.attached(tables) for each in self._solved if each.block.partition]

    def __getitem__(self, name: str | Expression) -> Any:
        text = name_of(name)
        if text not in self._homes and text not in self._entered.tables.nodes:
            raise UnknownName(f"there is no node {text!r}. {suggestion(text, list(self))}")
        return quantity_of(self._homes[text], text) if text in self._homes else super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        known = self._homes.keys() | self._entered.tables.nodes.keys()
        return (name for name in self._case.graph.nodes if name in known and not name.startswith("_"))

    @property
    def plan(self) -> Plan:
        steps, notes = list(super().plan.steps), list(super().plan.notes)
        for solved, mixture in zip(self._solved, self._mixtures, strict=True):
            names = listing([each.name for each in solved.block.partition])
            if solved.products:
                detail = f"on the indicators of {names} and their products with each node"
                nodes = tuple(name for name, each in mixture.program.variables.items() if each.observed is None)
                steps.append(Step("a single pass of Bayes linear kinematics", False, detail, nodes))
                continue
            plans = [each.plan for each in mixture.parts]
            within = f"within each state of {names}; in one, " * bool(names)
            steps += {
                (s.nodes, s.method): replace(s, detail=within + s.detail) for p in plans for s in p.steps
            }.values()
            notes += [note for each in plans for note in each.notes]
        return Plan.of(steps, list(dict.fromkeys(notes)))

    @property
    def log_evidence(self) -> float:
        apart = sum(each.parts[0].log_evidence for each in self._mixtures if not each.variables)
        return self._entered.log_total - self._entered.log_normaliser + apart

    @property
    def log_evidence_se(self) -> float:
        errors = [each.weights * [part.log_evidence_se for part in each.parts] for each in self._mixtures]
        return float(np.linalg.norm(np.concatenate(errors)))

    def cov(self, *nodes: str | Quantity) -> np.ndarray:
        """The joint covariance matrix of some numerical nodes, end to end."""
        picked = [
            self[each] if isinstance(each, str) else each for each in nodes or [n for n in self if n in self._homes]
        ]
        if not all(isinstance(each, Quantity) for each in picked):
            raise ModelError("a covariance is between numerical nodes. For discrete ones, ask for joint.")
        home = np.repeat([self._mixtures.index(self._homes[q.name]) for q in picked], [len(q.elements) for q in picked])
        picks = {
            k: [(q.name, q.elements) for q in picked if self._homes[q.name] is self._mixtures[k]] for k in set(home)
        }
        result = np.zeros((len(home), len(home)))
        for k, own in picks.items():
            result[np.ix_(home == k, home == k)] = self._mixtures[k].covariance(own)
        for j, k in combinations(picks, 2):
            one, other = self._mixtures[j], self._mixtures[k]
            between = one.gaps(picks[j]).T @ self._joint_states(one, other) @ other.gaps(picks[k])
            result[np.ix_(home == j, home == k)], result[np.ix_(home == k, home == j)] = between, between.T
        return result

    def _joint_states(self, one: StateMixture, other: StateMixture) -> Array:
        if not (one.variables and other.variables):
            return np.outer(one.weights, other.weights)
        union = list(dict.fromkeys(one.variables + other.variables))
        joint = self._entered.joint(union)
        states, result = np.argwhere(joint > 0), np.zeros((len(one.states), len(other.states)))
        places = tuple(_part_of(each, states[:, [union.index(v) for v in each.variables]]) for each in (one, other))
        np.add.at(result, places, joint[joint > 0])
        return result

    def _with_chains(self) -> Solution:
        found = [each for each in self._mixtures if each.program.evaluator.graph.chains]
        if len(found) != 1:
            raise ModelError(
                "beside discrete nodes, a forecast needs one connected set of chains. Forecast each apart."
            )
        self._require_distributions()
        return found[0]

    def _require_distributions(self) -> None:
        if any(each.products for each in self._solved):
            raise only_moments()

    def _rank_tests(self, goal: States, candidates: Any, cost: Any, node: str | None) -> pandas.DataFrame:
        self._require_distributions()
        graph, rows = self._case.graph, self._load(candidates, cost) or Dataset()
        name = outcome_node(graph, node, rows).name
        mixture = next(each for each in self._mixtures if name in each.cases[0].graph.nodes)
        union = list(dict.fromkeys([goal.variable, *mixture.variables]))
        joint = self._entered.joint(union)
        states, together = np.argwhere(joint > 0), np.zeros((len(goal.states), len(mixture.states)))
        places = _part_of(mixture, states[:, [union.index(each) for each in mixture.variables]])
        np.add.at(together, (states[:, 0], places), joint[joint > 0])
        planned = [plan_rows(case, part, rows, name) for case, part in zip(mixture.cases, mixture.parts, strict=True)]
        return rank_for_states(planned, as_rows(rows), together, cost)

    def _draws(self, states: Array, rng: np.random.Generator) -> dict[str, Array]:
        self._require_distributions()
        drawn = super()._draws(states, rng)
        for mixture in self._mixtures:
            variables, place = mixture.program.variables, _part_of(mixture, states[:, mixture.variables])
            names = [name for name in variables if not name.startswith("_")]
            found = zip(names, mixture.draw_within(place, names, rng), strict=True)
            drawn |= {name: shaped_draws(variables[name], each) for name, each in found}
        return {name: drawn[name] for name in self}

    def _simulated_rows(self, draws: dict[str, Any]) -> Iterator[list[Any]]:
        if any(size_of(each.program.variables[name].axes) > 1 for name, each in self._homes.items() if name in draws):
            raise ModelError("draws of discrete nodes beside plates do not fit one table. Ask for --json.")
        return super()._simulated_rows({name: each.ravel() for name, each in draws.items()})

    def _plain_draws(self, name: str, drawn: np.ndarray) -> dict[str, Any]:
        return (Posterior if name in self._homes else NetworkPosterior)._plain_draws(self, name, drawn)

    @cached_property
    def _prior_mixtures(self) -> list[StateMixture]:
        return ConditionalPosterior(self._case, observing=False)._mixtures

    def _prior_mixture(self, block: int) -> StateMixture:
        return self._prior_mixtures[block]

    def _summary(self, level: float | None = None, most: int | None = None) -> Summary:
        chances = None if level is None else tail_chances(level)
        parts = [
            summarise(each, partial(self._prior_mixture, k), chances, most) for k, each in enumerate(self._mixtures)
        ]
        sections = {section.node: section for part in parts for section in part.sections}
        observed = {name: count for part in parts for name, count in part.observed.items()}
        return Summary(observed, [], self._findings.unused, [sections[name] for name in self if name in sections])

    def _rows(self, level: float | None = None) -> Iterator[list[Any]]:
        """A state's row is that of its indicator, whose mean is its probability."""
        header, *rows = tables.summary_rows(self._summary(level))
        yield header
        for name, state, before, now in list(super()._rows())[1:]:
            known = {"node": name, "label": state, "prior_mean": before, "prior_sd": (before * (1 - before)) ** 0.5}
            known |= {"mean": now, "sd": (now * (1 - now)) ** 0.5}
            yield [known.get(column) for column in header]
        yield from rows

    def _cells(self, level: float | None, most: int | None) -> list[tuple[list[str], list[list[str]], int]]:
        return [*super()._cells(None, most), (*tables.summary_cells(self._summary(level, most)), 1)]

    def _sections(self) -> list[Section]:
        return self._summary().sections

    def _prior_of(self, name: str) -> Solution | None:
        return self._prior_mixtures[self._mixtures.index(self._homes[name])]

    def _observed(self) -> dict[str, int]:
        seen = {name: n for each in self._mixtures for name, (n, _) in count_observed(each.program).items() if n}
        return super()._observed() | seen

    def _plain(self, name: str) -> dict[str, Any] | None:
        return plain_estimates(self._homes[name], name) if name in self._homes else super()._plain(name)


def _part_of(mixture: StateMixture, states: Array) -> Array:
    places = {state: k for k, state in enumerate(mixture.states)}
    return np.array([places[tuple(row)] for row in states.tolist()], int)
