"""How each part of an answer was computed."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from previse.errors import listing


@dataclass(frozen=True)
class Step:
    method: str
    #: Whether the only error is that of rounding and of converged quadrature.
    exact: bool
    detail: str
    nodes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{listing(self.nodes)}: {self.method}, {'exact' if self.exact else 'approximate'} ({self.detail})."


class Plan(str):
    """The text to read, with its `steps` and `notes` for programs."""

    steps: tuple[Step, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, steps: list[Step], notes: list[str]) -> Plan:
        """Steps that treat independent parts of the same nodes alike are told once."""
        counts = Counter((step.nodes, step.method) for step in steps)
        merged: dict[tuple[tuple[str, ...], str], Step] = {}
        for step in steps:
            count = counts[step.nodes, step.method]
            told = (
                step if count == 1 else replace(step, detail=f"{count:,} independent parts; the first: {step.detail}")
            )
            merged.setdefault((step.nodes, step.method), told)
        plan = cls("\n".join([*map(str, merged.values()), *notes]) or "Nothing is uncertain.")
        plan.steps, plan.notes = tuple(merged.values()), tuple(notes)
        return plan

    @property
    def exact(self) -> bool:
        return all(step.exact for step in self.steps)

    def __repr__(self) -> str:
        return str(self)
