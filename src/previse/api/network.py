"""Revised beliefs about a network of discrete nodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from previse.analysis.information import worth_of_seeing
from previse.api.arguments import generator, whole_number
from previse.api.posterior import Posterior
from previse.api.tracks import Chances
from previse.errors import DataError, ModelError, listing
from previse.files.inputs import load_data
from previse.inference.case import Case
from previse.inference.discrete.entry import enter
from previse.inference.discrete.findings import as_likelihoods
from previse.inference.discrete.propagated import Attached, Entered
from previse.inference.discrete.tables import States, Tables, build_tables
from previse.language.expressions import Expression, name_of
from previse.results.estimates import Section
from previse.results.plan import Plan, Step
from previse.views import tables

if TYPE_CHECKING:
    import pandas

_COLUMNS = ["node", "state", "prior", "probability"]


class NetworkAnswers:
    """Looks up the chances of a network's nodes by name."""

    _entered: Entered
    _marginals: np.ndarray

    def _node(self, name: str | Expression) -> States:
        return self._entered.tables.node(name_of(name))

    def __getitem__(self, name: str | Expression) -> Any:
        node = self._node(name)
        return Chances(node.name, list(node.states), self._marginals[..., self._entered.place(node)])

    @property
    def _reported(self) -> list[States]:
        return [node for name, node in self._entered.tables.nodes.items() if not name.startswith("_")]

    def __iter__(self) -> Iterator[str]:
        return (node.name for node in self._reported)


class NetworkPosterior(NetworkAnswers, Posterior):
    """`posterior[name]` has `.states` and `.probs`. Every answer is exact."""

    def __init__(self, case: Case, observing: bool = True) -> None:
        self._case = case
        self._entered, self._findings = enter(case if observing else replace(case, batches=()))
        self._marginals = self._entered.marginals

    @property
    def _solution(self) -> Any:  # type: ignore[override]
        raise ModelError(
            "that question is only for models with no discrete nodes. "
            "Add what you want to know as a node, or ask for joint, most_probable, draws or rank."
        )

    @property
    def plan(self) -> Plan:
        rounded = self._entered.tables.rounded
        notes = [f"Rows that missed 1 by rounding were scaled to it, in {listing(rounded)}."] * bool(rounded)
        return Plan.of(
            [Step("propagation", True, self._entered.plan.describe(), tuple(each.name for each in self._reported))],
            notes,
        )

    @property
    def log_evidence(self) -> float:
        """The log probability of the findings, times the weights of any likelihoods."""
        return self._entered.log_total - self._entered.log_normaliser if self._findings.found else 0.0

    @property
    def log_evidence_se(self) -> float:
        return 0.0

    def joint(self, *nodes: str) -> np.ndarray:
        """The joint probabilities of some nodes, with an axis for each, in state order."""
        variables = [self._node(name).variable for name in nodes]
        if not variables or len(set(variables)) < len(variables):
            raise ModelError("joint takes the names of some nodes, each once.")
        return self._entered.joint(variables)

    def most_probable(self) -> tuple[dict[str, Any], float]:
        """The states of all nodes that are together the most probable, and the log of that probability."""
        whole = build_tables(self._case.graph, whole_gates=True)
        findings = [replace(each, node=whole.nodes[each.node.name]) for each in self._findings.found]
        log_product, chosen = Entered(whole, findings, self._attached(whole)).most_probable()
        states = {name: node.states[chosen[node.variable]] for name, node in whole.nodes.items()}
        return states, log_product - self._entered.log_total

    def _attached(self, tables: Tables) -> list[Attached]:
        return []

    def draws(self, n: int | None = None, rng: Any = None) -> dict[str, Any]:
        """Joint draws of every node's state: an array of `n` for each, if that is given."""
        random = generator(rng)
        drawn = self._draws(self._entered.draw(1 if n is None else whole_number(n, "n"), random), random)
        return drawn if n is not None else {name: each[0] for name, each in drawn.items()}

    def _draws(self, states: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {node.name: np.array(node.states, object)[states[:, node.variable]] for node in self._reported}

    def _simulated_rows(self, draws: dict[str, Any]) -> Iterator[list[Any]]:
        yield list(draws)
        yield from map(list, zip(*draws.values(), strict=True))

    def _plain_draws(self, name: str, drawn: np.ndarray) -> dict[str, Any]:
        return {"states": self[name].states, "draws": drawn.tolist()}

    def update(self, more: Any) -> Posterior:
        """The posterior after more findings. A revision is relative to this posterior."""
        batch = as_likelihoods(load_data(more, self._case.graph), self._entered.tables, self._entered.probs)
        return Posterior(self._case.extended(batch))

    def vary(self, name: str, values: Any, target: Any = None, level: float | None = None) -> pandas.DataFrame:
        raise ModelError("vary is only for models with no discrete nodes. Update the model at each value.")

    def retract(self, rows: Any) -> Posterior:
        raise ModelError("findings on a discrete network are not retracted. Update the model with those that stand.")

    def rank(
        self, target: Any, candidates: Any = None, *, cost: Any = None, budget: float | None = None,
        duration: Any = None, node: str | None = None,
    ) -> pandas.DataFrame:  # fmt: skip
        """What to observe next, best first, by the expected reduction in the target's variance for each unit of cost.

        `candidates` lists discrete nodes, with a `cost` for each, or is a table of planned tests that give counts.
        The target is a discrete node, and its variance is summed over its states.
        """
        import pandas

        if budget is not None or duration is not None:
            raise ModelError("for a discrete target, tests are ranked one at a time. Leave out budget and duration.")
        goal = self._node(target)
        if candidates is None:
            nodes = [each for each in self._reported if each is not goal and self._entered.fixed[each.variable] < 0]
        elif isinstance(candidates, list | tuple) and all(isinstance(each, str) for each in candidates):
            nodes = [self._node(each) for each in candidates]
        else:
            return self._rank_tests(goal, candidates, cost, node)
        costs = np.ones(len(nodes)) if cost is None else np.asarray(cost)
        if costs.shape != (len(nodes),) or costs.dtype.kind not in "iuf" or not (costs > 0).all():
            raise DataError(f"cost needs a positive number for each of the {len(nodes):,} candidates, in their order.")
        reduction, information = worth_of_seeing(self._entered, goal, nodes)
        columns = {"reduction": reduction, "bits": information, "cost": costs, "per_cost": reduction / costs}
        frame = pandas.DataFrame({"node": [each.name for each in nodes]} | columns)
        return frame.sort_values("per_cost", ascending=False, kind="stable", ignore_index=True)

    def _rank_tests(self, goal: States, candidates: Any, cost: Any, node: str | None) -> pandas.DataFrame:
        raise ModelError("the candidates in a discrete network are a list of nodes' names.")

    @cached_property
    def _before(self) -> Entered:
        return Entered(self._entered.tables, [])

    def _rows(self, level: float | None = None) -> Iterator[list[Any]]:
        if level is not None:
            raise ModelError("states have probabilities, not intervals. Leave the level out.")
        yield _COLUMNS
        for node in self._reported:
            if self._entered.fixed[node.variable] < 0:
                chances = zip(
                    node.states, self._before.probs(node).tolist(), self._entered.probs(node).tolist(), strict=True
                )
                yield from ([node.name, *each] for each in chances)

    def summary(self, level: float | None = None) -> pandas.DataFrame:
        """A row for each state of each node that was not observed: prior beside revised."""
        import pandas

        header, *rows = self._rows(level)
        return pandas.DataFrame(rows, columns=header).set_index(header[:2])

    def _cells(self, level: float | None, most: int | None) -> list[tuple[list[str], list[list[str]], int]]:
        header, *rows = NetworkPosterior._rows(self, level)
        limit = len(rows) if most is None else 5 * most
        cells = [
            [tables.printable(name), tables.printable(str(state)), *map(tables.figure, chances)]
            for name, state, *chances in rows[:limit]
        ]
        return [(header, cells + [[f"... and {len(rows) - limit:,} more"]] * (len(rows) > limit), 2)]

    def _observed(self) -> dict[str, int]:
        return {each.node.name: 1 for each in self._findings.found if each.state is not None}

    def _opening_lines(self) -> list[str]:
        counts = [f"{name} ({n:,})" for name, n in self._observed().items() if name not in self._entered.tables.nodes]
        seen, unused = [*map(str, self._findings.found), *counts], self._findings.unused
        return [f"Observed: {listing(seen, 12) or 'nothing'}."] + [f"Unused columns: {listing(unused)}."] * bool(unused)

    def _closing_lines(self) -> list[str]:
        if not (self._findings.found or self._observed()):
            return self.plan.splitlines()
        return self._evidence_lines()

    def _sections(self) -> list[Section]:
        return []

    def _plain(self, name: str) -> dict[str, Any] | None:
        return {"states": self[name].states, "probs": self[name].probs.tolist()}

    def _unused(self) -> list[str]:
        return self._findings.unused
