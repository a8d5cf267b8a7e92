"""Choose the quickest way that gives every case the answer that it would have alone."""

from __future__ import annotations

from typing import Any

from previse.api.each.cases import read_cases
from previse.api.each.in_turn import in_turn
from previse.api.each.networks import as_network
from previse.api.each.results import Posteriors
from previse.api.each.series import as_series
from previse.inference.case import Case


def update_each(base: Case, given: Any, by: str | None) -> Posteriors:
    cases = read_cases(base, given, by)
    for way in (as_network, as_series):
        if (found := way(cases)) is not None:
            return found
    return in_turn(cases)
