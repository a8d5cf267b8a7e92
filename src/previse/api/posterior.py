"""Revised beliefs about every quantity in a model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from previse.analysis.forecasting import forecast
from previse.analysis.planned import Planned, as_rows, for_planned_rows
from previse.analysis.prediction import clean_runs, survival
from previse.api import decisions, exports, graphs
from previse.api.algebra.moments import Moments
from previse.api.arguments import generator, numbers, tail_chances, thresholds, whole_number
from previse.api.chains import quantity_of
from previse.api.diagnosis import Diagnosis
from previse.api.frames import summary_frame
from previse.api.plain import as_plain, plain_estimates
from previse.api.quantity import Quantity
from previse.api.targets import as_variable, outer_variable, single_target
from previse.errors import ModelError, UnidentifiedError
from previse.files.inputs import load_data
from previse.files.saved import load_case, save_case
from previse.inference.binding.values import labels_at, size_of
from previse.inference.building.misspellings import require_evidence
from previse.inference.building.program import Variable
from previse.inference.carrying_on import rebase
from previse.inference.case import Case, pool_cases
from previse.inference.conditional.blocks import numerical_nodes
from previse.inference.data.dataset import Dataset
from previse.inference.data.retraction import retract
from previse.inference.integration.collapsed import Collapsed
from previse.inference.integration.unknowns import unknowns_of
from previse.inference.methods.kalman import KalmanSolution
from previse.inference.simulation import shaped_draws, simulated_rows
from previse.inference.solution import Solution, require_room
from previse.inference.summary import count_observed, heading, summarise
from previse.language.distributions.lifetimes import Lifetime
from previse.language.expressions import Expression
from previse.results.estimates import Section, Summary
from previse.results.plan import Plan
from previse.views import tables
from previse.views.drawing import Drawing

if TYPE_CHECKING:
    import pandas


#: The rows of each node that are printed.
SHOWN = 40


class Posterior:
    """`posterior[name]` is what is believed about a node or a derived quantity. No question changes it."""

    def __new__(cls, case: Case, *arguments: Any, **options: Any) -> Posterior:
        if not case.graph.has_discrete:
            return super().__new__(cls)
        from previse.api.conditional import ConditionalPosterior
        from previse.api.network import NetworkPosterior

        return super().__new__(ConditionalPosterior if numerical_nodes(case.graph) else NetworkPosterior)

    def __init__(self, case: Case, observing: bool = True) -> None:
        self._case, self._solution = case, case.solve() if observing else case.solve_prior()
        self._quantities: dict[str, Quantity] = {}

    def __getitem__(self, name: str | Expression) -> Quantity:
        name = self._solution.known_name(name.name if isinstance(name, Expression) and name.kind == "node" else name)
        return self._quantities.setdefault(name, quantity_of(self._solution, name))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies, as for another process, are solved again from the case."""
        return Posterior, (self._case,)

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
        count = 1 if n is None else whole_number(n, "n")
        require_room(sum(size_of(variables[name].axes) for name in names), count)
        drawn = self._solution.draw_nodes(names, count, generator(rng))
        shaped = {name: shaped_draws(variables[name], each) for name, each in zip(names, drawn, strict=True)}
        return (
            shaped
            if n is not None
            else {name: each[0] if each.ndim > 1 else each.tolist()[0] for name, each in shaped.items()}
        )

    def to_datatree(self, n: int = 1000, rng: Any = None) -> Any:
        """An xarray DataTree that ArviZ reads: the sampler's own chains, or else four sets of `n` draws."""
        return exports.to_datatree(self, whole_number(n, "n"), generator(rng, 0))

    def density(self, *targets: str, given: Any = None, bins: int | None = None) -> exports.Surface:
        """The marginal density of one quantity, or the joint density of two, `given` values of any other nodes."""
        return exports.density_of(self if given is None else self.update(given), targets, bins)

    def plot(self, *nodes: str, kind: str = "beliefs") -> Any:
        """A Matplotlib figure of some nodes, or all. Other kinds are "joint", "trace", "fit" and "innovations"."""
        from previse.api.pictures import plot_posterior

        return plot_posterior(self, nodes, kind)

    def draw(self, path: str | os.PathLike[str] | None = None) -> Drawing:
        """The graph, with what was observed and how far beliefs moved. A path ends in .svg, .png, .pdf or .dot."""
        return graphs.draw(self._case.graph, self, path)

    def report(self, path: str | os.PathLike[str], title: str = "Revised beliefs", ranked: Any = None) -> None:
        """Write one self-contained HTML page, with any table of tests from `rank`."""
        from previse.api.reporting import write_report

        write_report(self, Path(path), title, ranked)

    def _prior_of(self, name: str) -> Solution | None:
        return self._prior

    def _sections(self) -> list[Section]:
        return self._summary().sections

    @property
    def _has_sources(self) -> bool:
        """Whether it was solved source by source, as a diagnosis needs."""
        return not (self._case.graph.has_discrete or self._case.graph.chains) and type(self._solution) is Solution

    def _cells(self, level: float | None, most: int | None) -> list[tuple[list[str], list[list[str]], int]]:
        """Each table's header and rows, and how many of its columns are text."""
        return [(*tables.summary_cells(self._summary(level, most)), 1)]

    def _simulated_rows(self, draws: dict[str, Any]) -> Iterator[list[Any]]:
        return simulated_rows(self._case.graph, self._solution.program, draws)

    def _plain_draws(self, name: str, drawn: np.ndarray) -> dict[str, Any]:
        return {"labels": self[name].labels, "draws": drawn.tolist() if drawn.dtype == object else as_plain(drawn)}

    def _rows(self, level: float | None = None) -> Iterator[list[Any]]:
        return tables.summary_rows(self._summary(level))

    @cached_property
    def _prior(self) -> Solution | None:
        """None for chains, and where it would take an integration of its own."""
        found = unknowns_of(self._case.graph)
        return (
            None
            if self._case.graph.chains or found.structural or found.of_markov_chains or found.needs_free
            else self._case.solve_prior()
        )

    @cached_property
    def _on_scores(self) -> Solution:
        """For the questions that go by sources and their increments."""
        plain = type(self._solution) in (Solution, KalmanSolution)
        return self._solution if plain else self._case.solve(self._case.build())

    def _summary(self, level: float | None = None, most: int | None = None) -> Summary:
        return summarise(self._solution, lambda: self._prior, None if level is None else tail_chances(level), most)

    def summary(self, level: float | None = None) -> pandas.DataFrame:
        """A row for each element that was not observed: prior beside revised, with an interval if `level` is given."""
        return summary_frame(self._summary(level))

    def evaluate(self, expression: str | Expression) -> Quantity:
        """Any quantity made of the model's nodes, such as "sum(rate)" or "k_of_n(2, exp(-rate * 100))"."""
        solution = self._solution
        if isinstance(solution, Collapsed) and (own := outer_variable(solution, expression)) is not None:
            return self._quantity(solution.outer, own)
        about = solution.mapped(lambda each: each.about(as_variable(each, expression)))
        return quantity_of(about, next(iter(about.program.variables)))

    @staticmethod
    def _quantity(solution: Solution, variable: Variable) -> Quantity:
        return Quantity(solution.about(variable), variable.node.name)

    def moments(self, *nodes: str) -> Moments:
        """Some nodes' means and covariances, for the second-order algebra. One vector node keeps its own labels."""
        picked = [self[each] for each in nodes or self]
        labels = [
            (q.name, label)
            for q in picked
            for label in labels_at(self._solution.program.variables[q.name].axes, q.elements)
        ]
        own = len(picked) == 1 and len(picked[0].shape) == 1
        names = [label if own else tables.element_name(name, label) for name, label in labels]
        return Moments.trusted(np.concatenate([np.ravel(each.mean) for each in picked]), self.cov(*picked), names)

    def _load(self, data: Any, *columns: Any) -> Dataset | None:
        return (
            None
            if data is None
            else load_data(data, self._case.graph, [each for each in columns if isinstance(each, str)])
        )

    def update(self, more: Any) -> Posterior:
        """The posterior after more data, which equals that from all the data in one batch.

        A table's rows join the table that they continue. A revision is relative to this posterior.
        """
        batch = load_data(more, self._case.graph)
        require_evidence(self._case.graph, batch)
        return Posterior(self._case.extended(rebase(self._case, self._solution, batch)))

    def retract(self, rows: Any) -> Posterior:
        """The posterior without some observations or revisions. A retracted row stays, as a prediction.

        A row that gives its outcome takes back one such row; one that does not takes back all that match it.
        """
        graph = self._case.graph
        return Posterior(replace(self._case, batches=retract(graph, self._case.batches, load_data(rows, graph))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, the data that it used and the settings, whole or not at all."""
        save_case(Path(path), self._case)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Posterior:
        """A saved posterior, ready to carry on from. It is solved again as it is read."""
        return Posterior(load_case(Path(path)))

    def diagnose(self) -> Diagnosis:
        """How far beliefs moved, which evidence is surprising or in conflict, and how far off a single pass is."""
        prior = cache(lambda: self._prior or self._case.solve_prior())
        return Diagnosis(self._case, self._on_scores, summarise(self._solution, prior, None, None))

    def predict(self, rows: Any = None, node: str | None = None) -> Quantity:
        """The outcomes of planned rows, which give a data node's inputs; by default, of those left unobserved."""
        about = for_planned_rows(self._case, self._solution, self._load(rows), node, Planned.as_variable)
        return Quantity(about, next(iter(about.program.variables)))

    def _with_chains(self) -> Solution:
        return self._solution

    def forecast(self, ahead: Any) -> Forecast:
        """The chains and all that depends on them: some steps ahead, or at a table's later times and inputs."""
        later = (
            whole_number(ahead, "a number of steps")
            if np.isscalar(ahead) and not isinstance(ahead, str)
            else as_rows(self._load(ahead) or Dataset())
        )
        return Forecast(self._with_chains().mapped(lambda each: forecast(each, later)))

    def survival(self, times: Any, rows: Any = None, node: str | None = None) -> Quantity:
        """The chance of outliving each time, by planned row and time. Its mean is the predicted survival curve."""
        ages = np.atleast_1d(numbers(times, "times"))
        about = for_planned_rows(
            self._case, self._solution, self._load(rows), node, lambda each: survival(each, ages), Lifetime
        )
        return Quantity(about, "survival")

    def rank(
        self, target: Any, candidates: Any = None, *, cost: Any = None, budget: float | None = None,
        duration: Any = None, node: str | None = None,
    ) -> pandas.DataFrame:  # fmt: skip
        """Candidate tests, best first, by the expected reduction in the target's variance for each unit of cost.

        Candidates are planned rows, as in `predict`. `cost` and a lifetime test's `duration` are each a column's
        name or numbers. With a `budget`, the column `chosen` numbers the tests to run, in order.
        """
        rows = self._load(candidates, cost, duration)
        return decisions.rank(self._case, self._on_scores, target, rows, node, cost, duration, budget)

    def clean_runs(
        self, target: Any, test: Any, *, below: float | None = None, above: float | None = None,
        chance: float | None = None, node: str | None = None,
    ) -> int | None:  # fmt: skip
        """How many runs of a test, all with no failure, would bring the target below or above a threshold.

        With `chance`, it must lie there with that probability; otherwise its mean must. None if no number would do.
        """
        low, high = thresholds(above, below)
        if chance is not None and not 0 < chance < 1:
            raise ModelError(f"chance lies between 0 and 1, not {chance!r}.")

        def reached(solution: Solution) -> bool:
            single_target(solution, target)
            quantity = self._quantity(solution, as_variable(solution, target))
            return bool(
                low < quantity.mean < high if chance is None else quantity.chance(above=above, below=below) >= chance
            )

        return clean_runs(self._case, self._on_scores, load_data(test, self._case.graph), node, reached)

    def vary(
        self, name: str, values: Iterable[Any], target: Any = None, level: float | None = None
    ) -> pandas.DataFrame:
        """The results, or one target, at each value of an input: a constant, or a parameter such as "rate.corr"."""
        return decisions.vary(self._case, name, values, target, None if level is None else tail_chances(level))

    def _opening_lines(self) -> list[str]:
        return tables.preamble(heading(self._solution.program))

    def _closing_lines(self) -> list[str]:
        program = self._solution.program
        if not any(each.observed is not None for each in program.variables.values()):
            return self.plan.splitlines()
        return self._evidence_lines()

    def _evidence_lines(self) -> list[str]:
        try:
            error = f" ± {self.log_evidence_se:.2g}" if self.log_evidence_se else ""
            return [f"Log evidence: {self.log_evidence:.4f}{error}", *self.plan.splitlines()]
        except UnidentifiedError:
            return ["A dash marks what the prior and the data do not determine.", *self.plan.splitlines()]

    def to_text(self, level: float | None = None, most: int | None = SHOWN) -> str:
        """What was observed, the table of `summary` with up to `most` rows of each node, and the plan."""
        shown = [tables.text_table(*each).split("\n") for each in self._cells(level, most) if each[1]]
        return tables.paragraphs(self._opening_lines(), *shown, self._closing_lines())

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        shown = "".join(tables.html_table(header, rows) for header, rows, _ in self._cells(None, SHOWN))
        return tables.html_lines(self._opening_lines()) + shown + tables.html_lines(self._closing_lines())

    def _plain(self, name: str) -> dict[str, Any] | None:
        return plain_estimates(self._solution, name)

    def _observed(self) -> dict[str, int]:
        return {name: seen for name, (seen, _) in count_observed(self._solution.program).items()}

    def _unused(self) -> list[str]:
        return self._solution.program.unused

    def to_dict(self) -> dict[str, Any]:
        """Plain lists and numbers at full precision, with None where there is no answer, ready for JSON."""
        nodes = {name: plain for name in self if (plain := self._plain(name))}
        try:
            evidence = self.log_evidence
        except UnidentifiedError:
            evidence = None
        return {
            "nodes": nodes,
            "log_evidence": evidence,
            "log_evidence_se": self.log_evidence_se,
            "plan": str(self.plan),
            "observed": self._observed(),
            "unused": self._unused(),
        }


class Forecast(Posterior):
    """Beliefs at later times. It has the results of a posterior, but no data of its own."""

    def __new__(cls, solution: Solution) -> Forecast:
        return object.__new__(cls)

    def __init__(self, solution: Solution) -> None:
        self._solution, self._quantities = solution, {}

    @property
    def _case(self) -> Case:  # type: ignore[override]
        raise ModelError("a forecast has no data of its own. Ask that of the posterior that it came from.")

    def _summary(self, level: float | None = None, most: int | None = None) -> Summary:
        return summarise(self._solution, None, None if level is None else tail_chances(level), most)

    def _prior_of(self, name: str) -> None:
        return None

    def _opening_lines(self) -> list[str]:
        return ["Forecast."]


def pool(posteriors: Iterable[Posterior]) -> Posterior:
    """One posterior from all the evidence of several that were made apart, from one model."""
    given = list(posteriors)
    if not given or not all(isinstance(each, Posterior) for each in given):
        raise ModelError("pool takes a list of posteriors. For Moments, use combine.")
    return Posterior(pool_cases([each._case for each in given]))
