"""Results with a leading axis of cases. What was not kept is worked out, case by case, when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from previse.api.each.cases import Cases
from previse.api.posterior import Posterior
from previse.api.tracks import Chances, Track
from previse.errors import ModelError, UnidentifiedError, listing, suggestion
from previse.language.expressions import Expression, name_of

OK, NO_DATA, NOT_CONVERGED, PRESSED, FAILED = "ok", "no data", "not converged", "pressed against a bound", "failed"


def stack(found: list[Any]) -> np.ndarray:
    """Cases that have no result, or a shorter one, are filled out with NaN."""
    arrays = {k: np.asarray(each) for k, each in enumerate(found) if each is not None}
    shape = np.max([each.shape for each in arrays.values()], axis=0).astype(int) if arrays else ()
    kind = object if any(each.dtype == object for each in arrays.values()) else float
    whole = np.full((len(found), *shape), np.nan, kind)
    for k, each in arrays.items():
        whole[k : k + 1][(slice(None), *(slice(size) for size in each.shape))] = each
    return whole


@dataclass
class Kept:
    """What an update left at hand for one node: arrays by attribute, or functions that make them."""

    labels: Any = None
    states: list[Any] | None = None
    values: dict[Any, Any] = field(default_factory=dict)
    is_normal: bool = False


class Results:
    """One node over all the cases, with the attributes that it has in a single posterior."""

    def __init__(self, owner: Posteriors, name: str, kept: Kept) -> None:
        self._owner, self.name, self._kept, self.labels = owner, name, kept, kept.labels

    def _get(self, key: Any, read: Callable[[Any], Any]) -> Any:
        values = self._kept.values
        if key not in values:
            values[key] = self._owner.gather(lambda posterior: read(posterior[self.name]))
        if callable(values[key]):
            values[key] = values[key]()
        return values[key]

    @property
    def mean(self) -> np.ndarray:
        return self._get("mean", lambda each: each.mean)

    @property
    def var(self) -> np.ndarray:
        return self._get("var", lambda each: each.var)

    @cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.var)

    @property
    def mcse(self) -> np.ndarray:
        return self._get("mcse", lambda each: each.mcse)

    @property
    def states(self) -> list[Any]:
        if self._kept.states is None:
            raise AttributeError(f"{self.name} is not discrete, so it has no states.")
        return self._kept.states

    @property
    def probs(self) -> np.ndarray:
        return self._get("probs", lambda each: each.probs)

    @property
    def path(self) -> np.ndarray:
        return self._get("path", lambda each: each.path)

    @property
    def innovations(self) -> np.ndarray:
        return self._get("innovations", lambda each: each.innovations)

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        if self._kept.is_normal:
            return Track(None, self.mean, self.var).interval(level)
        ends = self._get(("interval", level), lambda each: each.interval(level))
        return ends[:, 0], ends[:, 1]

    def _stage(self, stage: str) -> Any:
        if self._kept.states is not None:
            return Chances(
                self.name, self.states, self._get(stage, lambda each: getattr(each, stage).probs), self.labels
            )
        found = self._get(stage, lambda each: (getattr(each, stage).mean, getattr(each, stage).var))
        return Track(self.labels, found[:, 0], found[:, 1])

    @property
    def filtered(self) -> Any:
        return self._stage("filtered")

    @property
    def predicted(self) -> Any:
        return self._stage("predicted")


class Posteriors:
    """Where `status` is not "ok" it says why. A case with no answer has NaN, and the others are unaffected."""

    def __init__(
        self, cases: Cases, kept: dict[str, Kept], status: np.ndarray, log_evidence: np.ndarray, plan: str
    ) -> None:
        self._cases, self._kept, self.status, self.plan = cases, kept, status, plan
        self.log_evidence, self.log_evidence_se = log_evidence, np.zeros(len(status))
        #: The label of each case, if they were given `by` a column.
        self.labels = cases.labels
        #: The columns that the model does not use.
        self.unused = [name for name in cases.table.cells if name not in cases.base.graph.names]

    def __len__(self) -> int:
        return len(self.status)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._kept if not name.startswith("_"))

    def __getitem__(self, name: str | Expression) -> Results:
        text = name_of(name)
        if text not in self._kept:
            raise ModelError(f"there is no node {text!r}. {suggestion(text, self._kept)}")
        return Results(self, text, self._kept[text])

    def keeps(self, name: str) -> bool:
        """Whether a node's results are at hand, with no further updates."""
        return bool(self._kept[name].values)

    def case(self, number: int) -> Posterior:
        """The whole posterior of one case, counting from 0."""
        return Posterior(self._cases.case(range(len(self))[number]))

    def gather(self, question: Callable[[Posterior], Any]) -> np.ndarray:
        """Any answer, for each case that has one. It updates each case again."""

        def answer(k: int) -> Any:
            try:
                return question(self.case(k)) if self.status[k] in (OK, PRESSED) else None
            except UnidentifiedError:
                return None

        return stack(list(map(answer, range(len(self)))))

    def __repr__(self) -> str:
        kinds, counts = np.unique([each.partition(":")[0] for each in self.status], return_counts=True)
        tally = listing([f"{count:,} {kind}" for kind, count in zip(kinds, counts, strict=True)])
        return f"{len(self):,} cases: {tally}.\n{self.plan}"
