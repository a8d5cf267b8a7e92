"""What observing a discrete node, or a count, would tell about a discrete target."""

from __future__ import annotations

import numpy as np

from previse.analysis.planned import Planned
from previse.engines.arrays import Array
from previse.engines.discrete.propagation import propagate
from previse.errors import ModelError, TooLargeError
from previse.inference.discrete.propagated import Entered
from previse.inference.discrete.tables import States

MOST_COUNTED = 1000


def worth_of_seeing(entered: Entered, target: States, candidates: list[States]) -> tuple[Array, Array]:
    """The expected reduction in the variance of the target's indicators, and the mutual information in bits.

    One propagation for each state of the target serves every candidate.
    """
    possible = np.flatnonzero(entered.probs(target))
    chances, fixed = entered.probs(target)[possible, None], np.tile(entered.fixed, (len(possible), 1))
    fixed[:, target.variable] = possible
    reduction, bits = _by_outcome(chances, propagate(entered.plan, entered.values, fixed).answers)
    places = [entered.place(each) for each in candidates]
    return np.array([reduction[at].sum() for at in places]), np.array([bits[at].sum() for at in places])


def worth_of_counting(planned: list[Planned], together: Array) -> tuple[Array, Array]:
    """The same for tests, summed over every count. `together` is by the target's state and the partition's."""
    if not planned[0].prediction.distribution.support.whole:
        raise ModelError(f"for a discrete target, a test gives a count, and {planned[0].variable.node.name} does not.")
    together = together[together.any(axis=1)]
    chances = together.sum(axis=1, keepdims=True)
    total, left = np.zeros((2, len(planned[0].elements))), np.ones((len(together), len(planned[0].elements)))
    for count in range(MOST_COUNTED):
        tails = [each.solution.chance_between(each.variable, each.elements, count, np.inf)[0] for each in planned]
        above = together / chances @ tails
        total, left = total + _by_outcome(chances, np.maximum(left - above, 0)), above
        if left.max() < 1e-10:
            return total[0], total[1]
    raise TooLargeError(f"a test may give a count past {MOST_COUNTED:,}, which is the limit. Rank shorter tests.")


def _by_outcome(chances: Array, given: Array) -> tuple[Array, Array]:
    """Each outcome's share of the two measures, from its chance in each of the target's states."""
    overall = (chances * given).sum(axis=0)
    ratio = np.divide(given, overall, out=np.ones_like(given), where=overall > 0)
    reduction = (overall * (chances * (ratio - 1)) ** 2).sum(axis=0)
    return reduction, (chances * given * np.log2(np.where(ratio > 0, ratio, 1))).sum(axis=0)
