"""Choose the quickest way that gives every case the answer that it would have alone."""

from __future__ import annotations

from previse.api.each.cases import Cases
from previse.api.each.fits import as_fits
from previse.api.each.in_turn import in_turn
from previse.api.each.networks import as_network
from previse.api.each.results import Posteriors
from previse.api.each.series import as_series


def update_each(cases: Cases) -> Posteriors:
    for way in (as_network, as_series, as_fits):
        if (found := way(cases)) is not None:
            return found
    return in_turn(cases)
