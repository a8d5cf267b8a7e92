"""What an update did, and whether its evidence hangs together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from previse.analysis.sources.likelihoods import LikelihoodSources
from previse.analysis.sources.readings import second_order_sources
from previse.analysis.sources.table import COLUMNS
from previse.api.frames import summary_frame
from previse.api.targets import single_target
from previse.errors import PreviseError
from previse.inference.case import Case
from previse.inference.solution import Solution
from previse.results.estimates import Section, Summary
from previse.views import tables

if TYPE_CHECKING:
    import pandas

#: A source this many sds out is pointed out.
NOTABLE = 3.0


class Diagnosis:
    """`beliefs` and `sources` are data frames; printing shows the rows of each that most need a look."""

    def __init__(self, case: Case, solution: Solution, summary: Summary) -> None:
        import pandas

        self._solution, self.notes = solution, []
        with np.errstate(all="ignore"):
            other = self._other_method(case)
            sections = [self._movement(section, other, case.method == "single-pass") for section in summary.sections]
            self._blocks = [*LikelihoodSources(solution).rows(), *second_order_sources(case, solution)]
        self.beliefs = summary_frame(replace(summary, sections=sections))
        frames = [pandas.DataFrame(block.columns, range(block.size)) for block in self._blocks]
        self.sources = pandas.concat(frames, ignore_index=True) if frames else pandas.DataFrame(columns=COLUMNS)
        if any(part.stored_draws for part in solution.belief.parts):
            self.notes.append(
                "Some nodes were sampled. Their sources are left out by the iterated increments, so only roughly."
            )

    def _other_method(self, case: Case) -> Solution | None:
        """The single pass, or for a single pass the default."""
        program = self._solution.program
        if not (program.likelihoods or program.marginals):
            return self._solution
        method = "auto" if case.method == "single-pass" else "single-pass"
        try:
            if any(each.baseline for each in case.dataset.revisions):
                raise PreviseError(
                    "a revision that was fitted to one method's beliefs has no counterpart under another."
                )
            return replace(case, method=method).solve()
        except PreviseError as error:
            self.notes.append(f"There is no {method} answer to compare with: {error}")
            return None

    def _movement(self, section: Section, other: Solution | None, is_single_pass: bool) -> Section:
        columns = section.columns
        shift, resolved = columns["mean"] - columns["prior_mean"], columns["prior_sd"] ** 2 - columns["sd"] ** 2
        found = None if other is None else other.estimates(section.node)
        mean, sd = (
            (np.nan, np.nan)
            if found is None
            else (found.mean[section.elements], np.sqrt(found.variance[section.elements]))
        )
        gap = (columns["mean"] - mean) / sd if is_single_pass else (mean - columns["mean"]) / columns["sd"]
        more = {
            "change": shift / columns["prior_sd"],
            "resolution": resolved / columns["prior_sd"] ** 2,
            "single_pass_gap": gap,
        }
        return replace(section, columns=columns | more)

    def influence(self, target: Any) -> pandas.DataFrame:
        """How far each source moved one quantity's mean, given all the others, largest first."""
        term: Callable[[Solution], Any] = lambda solution: single_target(solution, target)  # noqa: E731
        sd = np.sqrt(self._solution.estimate(term(self._solution), 1).variance[0])
        with np.errstate(all="ignore"):
            shift = np.concatenate([np.zeros(0), *(block.influence(term) for block in self._blocks)])
            frame = self.sources[list(COLUMNS[:4])].assign(shift=shift, shift_in_sds=shift / sd)
        return frame.iloc[np.argsort(-abs(shift), kind="stable")]

    @cached_property
    def _parts(self) -> list[tuple[str, list[str], list[list[str]]]]:
        beliefs, sources = self.beliefs, self.sources
        parts = []
        if len(beliefs):
            shown = beliefs.iloc[np.argsort(-abs(beliefs["change"].to_numpy()), kind="stable")[:10]]
            names = ["prior_mean", "mean", "sd", "change", "resolution", "single_pass_gap"]
            parts.append(
                (
                    "The beliefs that moved most (change in prior sds; gap in revised sds)",
                    *tables.frame_cells(shown[names], list(shown.index)),
                )
            )
        if len(sources):
            worst = np.fmax(abs(sources["conflict"].to_numpy(float)), abs(sources["surprise"].to_numpy(float)))
            shown = sources.iloc[np.argsort(-worst, kind="stable")[:10]]
            title = (
                "The sources furthest, in sds, from the prior (surprise) and from the rest (conflict); "
                f"{(worst > NOTABLE).sum():,} of {len(worst):,} beyond {NOTABLE:g}"
            )
            parts.append(
                (
                    title,
                    *tables.frame_cells(
                        shown[["surprise", "conflict", "mean", "loo_mean", "loo_sd"]], source_names(shown)
                    ),
                )
            )
        return parts

    def __repr__(self) -> str:
        parts = [f"{title}:\n{tables.text_table(header, rows)}" for title, header, rows in self._parts]
        return "\n\n".join([*parts, *map(tables.printable, self.notes)]) or "Nothing is uncertain."

    def _repr_html_(self) -> str:
        parts = (tables.html_lines([title]) + tables.html_table(header, rows) for title, header, rows in self._parts)
        return "".join(parts) + tables.html_lines(self.notes)


def source_names(frame: pandas.DataFrame) -> list[str]:
    rows = zip(*(frame[name].tolist() for name in COLUMNS[:4]), strict=True)
    return [
        f"{source} on {tables.element_name(on, on_label)}"
        if isinstance(on, str)
        else tables.element_name(source, label)
        for source, label, on, on_label in rows
    ]
