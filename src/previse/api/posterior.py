"""Revised beliefs about every quantity in a model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from previse.api.arguments import generator, tail_chances, whole_number
from previse.api.quantity import Quantity
from previse.errors import UnidentifiedError
from previse.inference.binding.values import shape_of
from previse.inference.data.dataset import Dataset
from previse.inference.methods.update import update
from previse.inference.simulation import simulated_rows
from previse.inference.solution import Solution
from previse.inference.summary import summarise
from previse.language.expressions import Expression
from previse.language.graph import Graph
from previse.results.estimates import Summary
from previse.results.plan import Plan
from previse.views import tables

if TYPE_CHECKING:
    import pandas

#: The rows of each node that are printed.
SHOWN = 40


class Posterior:
    """`posterior[name]` is what is believed about a node or a derived quantity. No question changes it."""

    def __init__(self, graph: Graph, dataset: Dataset, method: str, solution: Solution) -> None:
        self._graph, self._dataset, self._method, self._solution = graph, dataset, method, solution
        self._quantities: dict[str, Quantity] = {}

    def __getitem__(self, name: str | Expression) -> Quantity:
        name = self._solution.known_name(name.name if isinstance(name, Expression) and name.kind == "node" else name)
        return self._quantities.setdefault(name, Quantity(self._solution, name))

    def __iter__(self) -> Iterator[str]:
        """The names that are reported: all but those that start with an underscore."""
        return (name for name in self._solution.program.variables if not name.startswith("_"))

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    @property
    def plan(self) -> Plan:
        """How each part was computed, and whether exactly."""
        return self._solution.plan

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of what was observed. A flat prior has a density of one."""
        return self._solution.log_evidence

    @property
    def log_evidence_se(self) -> float:
        """Its Monte Carlo standard error: zero unless something was sampled."""
        return self._solution.log_evidence_se

    def cov(self, *nodes: str | Quantity) -> np.ndarray:
        """The joint covariance matrix of some nodes, or of elements picked from them, end to end."""
        picked = [each if isinstance(each, Quantity) else self[each] for each in nodes or self]
        return self._solution.covariance([(each.name, each.elements) for each in picked])

    def draws(self, n: int | None = None, rng: Any = None) -> dict[str, Any]:
        """Joint draws of every quantity, with a leading axis of length `n` if that is given."""
        names, variables = list(self), self._solution.program.variables
        drawn = self._solution.draw_nodes(names, 1 if n is None else whole_number(n, "n"), generator(rng))
        shaped = {
            name: each.T.reshape(-1, *shape_of(variables[name].axes)) for name, each in zip(names, drawn, strict=True)
        }
        return (
            shaped
            if n is not None
            else {name: each[0] if each.ndim > 1 else float(each[0]) for name, each in shaped.items()}
        )

    def _simulated_rows(self, draws: dict[str, Any]) -> Iterator[list[Any]]:
        return simulated_rows(self._graph, self._solution.program, draws)

    @cached_property
    def _prior(self) -> Solution:
        method = "single-pass" if self._method == "single-pass" else "auto"
        return update(self._graph, self._dataset, method, generator(0), 1, observing=False)

    def _summary(self, level: float | None = None, most: int | None = None) -> Summary:
        return summarise(self._solution, lambda: self._prior, None if level is None else tail_chances(level), most)

    def summary(self, level: float | None = None) -> pandas.DataFrame:
        """A row for each element that was not observed: prior beside revised, with an interval if `level` is given."""
        import pandas

        summary, frames = self._summary(level), []
        for section in summary.sections:
            labels = section.joined_labels
            index = [tables.element_name(section.node, label) for label in labels]
            frames.append(
                pandas.DataFrame(
                    {"node": section.node, "label": pandas.Series(labels, index, object)} | section.columns,
                    index,
                )
            )
        return pandas.concat(frames) if frames else pandas.DataFrame(columns=["node", "label", *summary.column_names])

    def _closing_lines(self) -> list[str]:
        program = self._solution.program
        if not any(each.observed is not None for each in program.variables.values()):
            return self.plan.splitlines()
        try:
            error = f" ± {self.log_evidence_se:.2g}" if self.log_evidence_se else ""
            return [f"Log evidence: {self.log_evidence:.4f}{error}", *self.plan.splitlines()]
        except UnidentifiedError:
            return ["A dash marks what the prior and the data do not determine.", *self.plan.splitlines()]

    def to_text(self, level: float | None = None, most: int | None = SHOWN) -> str:
        """What was observed, the table of `summary` with up to `most` rows of each node, and the plan."""
        summary = self._summary(level, most)
        parts = (
            tables.preamble(summary),
            tables.text_table(*tables.summary_cells(summary)).split("\n"),
            self._closing_lines(),
        )
        return "\n\n".join("\n".join(map(tables.printable, lines)) for lines in parts)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        summary = self._summary(most=SHOWN)
        table = tables.html_table(*tables.summary_cells(summary))
        return tables.html_lines(tables.preamble(summary)) + table + tables.html_lines(self._closing_lines())

    def to_dict(self) -> dict[str, Any]:
        """Plain lists and numbers at full precision, with None where there is no answer, ready for JSON."""
        nodes = {}
        for name in self:
            variable = self._solution.program.variables[name]
            if variable.observed is None or np.isnan(variable.observed).any():
                found = self._solution.estimates(name)
                columns = {"mean": found.mean, "sd": np.sqrt(found.variance)}
                columns |= {} if found.errors is None else {"mcse": found.errors[0], "sd_mcse": found.errors[1]}
                shape = shape_of(variable.axes)
                nodes[name] = {"labels": self[name].labels} | {
                    key: as_plain(each.reshape(shape)) for key, each in columns.items()
                }
        try:
            evidence = self.log_evidence
        except UnidentifiedError:
            evidence = None
        summary = summarise(self._solution, None, None, 0)
        return {
            "nodes": nodes,
            "log_evidence": evidence,
            "log_evidence_se": self.log_evidence_se,
            "plan": str(self.plan),
            "observed": {name: seen for name, (seen, _) in summary.observed.items()},
            "unused": summary.unused,
        }


def as_plain(values: Any) -> Any:
    finite = np.isfinite(values)
    return np.asarray(values).tolist() if finite.all() else np.where(finite, values, np.array(None)).tolist()
