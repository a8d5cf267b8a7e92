"""Cases of any model, one after another."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from previse.api.each.cases import Cases
from previse.api.each.results import FAILED, NO_DATA, NOT_CONVERGED, OK, PRESSED, Kept, Posteriors, stack
from previse.api.each.work import in_order
from previse.api.posterior import Posterior
from previse.engines.threads import chunks
from previse.errors import ConvergenceError, DataError, ModelError, PreviseError, UnidentifiedError
from previse.inference.case import Case


def _moments(posterior: Posterior, name: str) -> dict[str, Any]:
    quantity: Any = posterior[name]
    if hasattr(quantity, "states"):
        return {"probs": quantity.probs}
    found = quantity.estimates
    return {"mean": found.mean.reshape(quantity.shape), "var": found.variance.reshape(quantity.shape)}


@dataclass
class _One:
    status: str = OK
    fault: PreviseError | None = None
    evidence: tuple[float, float] = (np.nan, np.nan)
    nodes: dict[str, Kept] = field(default_factory=dict)
    plan: str = ""

    @property
    def size(self) -> int:
        return sum(np.size(each) for node in self.nodes.values() for each in node.values.values())


def _one(case: Case) -> _One:
    try:
        posterior = Posterior(case)
        nodes = {
            name: Kept(posterior[name].labels, getattr(posterior[name], "states", None), _moments(posterior, name))
            for name in posterior
        }
        found = _One(
            PRESSED if "Pressed against a bound" in posterior.plan else OK, nodes=nodes, plan=str(posterior.plan)
        )
    except PreviseError as error:
        return _One(f"{NOT_CONVERGED if isinstance(error, ConvergenceError) else FAILED}: {error}", error)
    if not any(posterior._observed().values()):
        found.status = NO_DATA
    else:
        with suppress(UnidentifiedError):
            found.evidence = posterior.log_evidence, posterior.log_evidence_se
    return found


def _some(cases: Cases) -> list[_One]:
    return [_one(cases.case(k)) for k in range(len(cases))]


def in_turn(cases: Cases) -> Posteriors:
    spans = chunks(len(cases), cases.chunk or max(1, len(cases) // 200))
    pieces = in_order(_some, ((cases.part(at),) for at in spans), len(spans), cases.client, threaded=False)
    found = [each for piece in pieces for each in piece]
    # A fault in every case is one in the model, or in how the cases were given.
    if all(each.fault for each in found) and isinstance(found[0].fault, ModelError | DataError):
        raise found[0].fault
    longest = max(found, key=lambda each: each.size)
    answered = [each if each.status in (OK, PRESSED) else _One() for each in found]
    kept = {}
    for name, node in longest.nodes.items():
        own = [each.nodes[name].values if name in each.nodes else {} for each in answered]
        values = {key: stack([each.get(key) for each in own] + [node.values[key]])[:-1] for key in node.values}
        kept[name] = replace(node, values=values)
    evidence = np.array([each.evidence for each in found]).T
    result = Posteriors(cases, kept, np.array([each.status for each in found], object), evidence[0], longest.plan)
    result.log_evidence_se = evidence[1]
    return result
