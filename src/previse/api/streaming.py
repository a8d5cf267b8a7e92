"""A filter that takes rows as they come, and keeps only its present state."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from previse.analysis.filtering import kernel_stages
from previse.analysis.forecasting import going_on
from previse.analysis.planned import as_rows
from previse.api.quantity import labels_of
from previse.api.tracks import Chances, Track
from previse.engines.arrays import entry_rows
from previse.engines.chains.layout import CONTRADICTED, State
from previse.engines.chains.linear import run_series, state_root
from previse.engines.terms.term import Linear
from previse.errors import DataError, ImpossibleEvidenceError, ModelError, listing, suggestion
from previse.files.inputs import load_data
from previse.files.saved import load_with_state, save_case
from previse.inference.binding.values import shape_of
from previse.inference.building.build import build
from previse.inference.building.program import Program
from previse.inference.case import Case
from previse.inference.data.dataset import Dataset
from previse.inference.data.labels import text_of
from previse.inference.methods.kalman import part_of_state
from previse.inference.methods.state_space import StateSpace, as_state_space

_ONLY = (
    "a filter takes linear chains on one set of times with normal readings, or Markov chains, with known parameters."
)


@dataclass(frozen=True)
class Filtered:
    """What one batch of rows showed, by node. `result[name]` is filtered."""

    filtered: dict[str, Track | Chances]
    predicted: dict[str, Track | Chances]
    innovations: dict[str, np.ndarray]

    def __getitem__(self, name: str) -> Any:
        return _known(self.filtered, name)


def _known(results: dict[str, Any], name: str) -> Any:
    if name not in results:
        raise ModelError(
            f"the filter has nothing on {name!r}. {suggestion(name, results) or 'Give it some rows first.'}"
        )
    return results[name]


class Filter:
    """`filter[name]` is the belief now. A filter changes as it is updated, but a refusal leaves it as it was."""

    def __init__(self, case: Case, state: dict[str, Any] | None = None) -> None:
        if not case.graph.chains or case.graph.has_discrete:
            raise ModelError(f"{_ONLY} For this model, use update.")
        self._case, self._state = case, state or {"log_evidence": 0.0, "options": {}, "now": {}}

    @property
    def log_evidence(self) -> float:
        """Of all the rows so far."""
        return self._state["log_evidence"]

    def __getitem__(self, name: str) -> Any:
        now = _known(self._state["now"], name)
        return Chances(name, **now) if "probs" in now else Track(**now)

    def update(self, rows: Any) -> Filtered:
        """Take in rows whose times are no earlier than the last. Single values make one row."""
        graph, shared, given = self._case.graph, self._case.batches[0], load_data(rows, self._case.graph)
        dataset = Dataset((as_rows(given), *shared.tables), shared.constants)
        program = build(graph, dataset, **self._state["options"])
        if not all(group.is_known for group in program.hidden_chains):
            raise ModelError(f"{_ONLY} For this model, use update.")
        layout = _layout(program)
        if self._state.get("layout", layout) != layout:
            changed = sorted(name for name in layout if layout[name] != self._state["layout"].get(name))
            raise DataError(
                f"these rows give {listing(changed)} other labels than before. List its labels in the model."
            )
        state, result = self._state | {"options": going_on(program), "now": {}, "layout": layout}, Filtered({}, {}, {})
        if program.assembly.width:
            self._take_linear(program, state, result)
        for group in program.hidden_chains:
            state["log_evidence"] += group.log_evidence()
            for own in (each.own for each in group.chains):
                axes = program.variables[own.name].axes
                for stage in ("predicted", "filtered"):
                    probs = group.of_chains((own.variable,), stage).reshape(shape_of(axes))
                    getattr(result, stage)[own.name] = Chances(own.name, own.states, probs, labels_of(axes[:-1]))
                state["now"][own.name] = {"states": own.states, "probs": probs[-1].copy()}
        self._state = state
        return result

    def _take_linear(self, program: Program, state: dict[str, Any], result: Filtered) -> None:
        goes_on = "kalman" in state
        space = as_state_space(program, with_prior=not goes_on) if program.assembly.chains else None
        if space is None:
            raise ModelError(f"{_ONLY} For this model, use update.")
        start = State(*state["kalman"]) if goes_on else space.start
        out, end, _ = run_series(space.system, space.values[None], start, "filtered", goes_on)
        if out.status[0] == CONTRADICTED:
            raise ImpossibleEvidenceError(
                "an exact reading contradicts what is already fixed. Correct it, or give it noise."
            )
        state |= {
            "kalman": list(end),
            "log_evidence": state["log_evidence"] + float(out.log_evidence[0] + space.log_factor),
        }
        for name, variable in program.variables.items():
            if part_of_state(space, name) is not None:
                for stage, moments in kernel_stages(space, out, name).items():
                    mean, var = (each.reshape(shape_of(variable.axes)) for each in moments)
                    getattr(result, stage)[name] = Track(labels_of(variable.axes), mean, var)
                last: Any = result.filtered[name]
                state["now"][name] = {
                    "labels": labels_of(variable.axes[1:]),
                    "mean": last.mean[-1].copy(),
                    "var": last.var[-1].copy(),
                }
            elif isinstance(variable.content, Linear) and name in state["layout"]:
                moments = _unchanging(space, end, variable.content)
                mean, var = (each.reshape(shape_of(variable.axes))[()] for each in moments)
                state["now"][name] = {"labels": labels_of(variable.axes), "mean": mean, "var": var}
        for readings, span in zip(program.readings, space.spans, strict=True):
            found = result.innovations[readings.node.name] = np.full(shape_of(readings.axes), np.nan)
            found.flat[readings.elements] = out.innovations[0, span]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and the present state, whole or not at all."""
        save_case(Path(path), self._case, self._state)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Filter:
        case, state = load_with_state(Path(path))
        if state is None:
            raise DataError(f"{path} is a saved posterior. Open it with pv.Posterior.load.")
        return Filter(case, state)


def _layout(program: Program) -> dict[str, list[list[str]]]:
    """The labels, other than times, of the nodes that make up the state."""
    graph, layout = program.evaluator.graph, {}
    for name, variable in program.variables.items():
        if name in graph.chains or (
            graph.children.get(name) and not graph.is_derived(name) and name not in graph.mixed
        ):
            axes = variable.axes[name in graph.chains :]
            if any(map(program.evaluator.is_time, axes)):
                raise ModelError(
                    f"{name} has a value at each time, so a filter cannot keep it. Make it part of a chain."
                )
            layout[name] = [list(map(text_of, axis.labels.values.tolist())) for axis in axes]
    return layout


def _unchanging(space: StateSpace, state: State, term: Linear) -> tuple[np.ndarray, np.ndarray]:
    size, live = len(state.cov), state.live[0]
    forms = np.zeros((term.size, size))
    forms[entry_rows(term.forms), space.placing.slot[term.forms.indices]] = term.forms.data
    flat = (forms @ state.columns[:live, 0][state.flat[:live]].T).any(axis=1)
    variance = ((forms @ state_root(state)) ** 2).sum(axis=1)
    return np.where(flat, np.nan, term.offset + forms @ state.mean[0, 0]), np.where(flat, np.inf, variance)
