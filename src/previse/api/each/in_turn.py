"""Cases of any model, one after another."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from previse.api.each.cases import Cases
from previse.api.each.results import FAILED, NO_DATA, NOT_CONVERGED, OK, Kept, Posteriors, stack
from previse.api.posterior import Posterior
from previse.errors import ConvergenceError, DataError, ModelError, PreviseError, UnidentifiedError


def _moments(posterior: Posterior, name: str) -> dict[str, Any]:
    quantity: Any = posterior[name]
    if hasattr(quantity, "states"):
        return {"probs": quantity.probs}
    found = quantity.estimates
    return {"mean": found.mean.reshape(quantity.shape), "var": found.variance.reshape(quantity.shape)}


def in_turn(cases: Cases) -> Posteriors:
    status, evidence = np.full(len(cases), OK, object), np.full((2, len(cases)), np.nan)
    kept: dict[str, Kept] = {}
    faults, plan, longest = [], "", -1
    for k in range(len(cases)):
        try:
            posterior = Posterior(cases.case(k))
            own = {name: _moments(posterior, name) for name in posterior}
        except PreviseError as error:
            status[k] = f"{NOT_CONVERGED if isinstance(error, ConvergenceError) else FAILED}: {error}"
            faults.append(error)
            continue
        if not any(posterior._observed().values()):
            status[k] = NO_DATA
            own = {name: dict.fromkeys(each) for name, each in own.items()}
        else:
            with suppress(UnidentifiedError):
                evidence[:, k] = posterior.log_evidence, posterior.log_evidence_se
        size = sum(np.size(each) for values in own.values() for each in values.values())
        for name, values in own.items():
            node = kept.setdefault(name, Kept(states=getattr(posterior[name], "states", None)))
            node.labels = posterior[name].labels if size > longest else node.labels
            for key, each in values.items():
                node.values.setdefault(key, [None] * len(cases))[k] = each
        plan, longest = str(posterior.plan) if size > longest else plan, max(size, longest)
    # A fault in every case is one in the model, or in how the cases were given.
    if len(faults) == len(cases) and isinstance(faults[0], ModelError | DataError):
        raise faults[0]
    for node in kept.values():
        node.values = {key: stack(each) for key, each in node.values.items()}
    found = Posteriors(cases, kept, status, evidence[0], plan)
    found.log_evidence_se = evidence[1]
    return found
