"""Cases of one small model, such as the voxels of a scan, fitted in batches."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from previse.api.arguments import tail_chances
from previse.api.each.cases import Cases
from previse.api.each.results import FAILED, NO_DATA, NOT_CONVERGED, OK, PRESSED, Kept, Posteriors
from previse.api.each.work import in_order
from previse.api.quantity import labels_of
from previse.engines.terms.algebra import is_linear as is_straight
from previse.engines.threads import serial_blas
from previse.errors import PreviseError
from previse.inference.binding.values import shape_of
from previse.inference.building.program import scatter_name
from previse.inference.case import Case
from previse.inference.integration import batches
from previse.inference.integration.batches import Answers, Batch
from previse.inference.integration.conjugate import may_be_conjugate
from previse.inference.integration.unknowns import unknowns_of
from previse.results.estimates import principal_axes

_STATUS = np.array(
    [
        OK, NO_DATA, NOT_CONVERGED, PRESSED, f"{FAILED}: a value lies outside its distribution's range",
        f"{FAILED}: an input is missing", f"{FAILED}: no value of the nodes gives its data any chance",
    ],
    object,
)  # fmt: skip


@dataclass(frozen=True)
class _Job:
    """What a worker needs to trace the model for itself, once."""

    case: Case = field(compare=False)
    names: list[str] = field(compare=False)
    level: float
    token: str = field(default_factory=secrets.token_hex)


@lru_cache(maxsize=2)
def _batch(job: _Job) -> Batch:
    with np.errstate(all="ignore"):
        return Batch(job.case.router(), job.names, tail_chances(job.level))


def _run(job: _Job, inputs: np.ndarray, numbers: np.ndarray) -> Answers:
    return _batch(job).run(inputs, numbers)


def _typical(values: np.ndarray) -> np.ndarray:
    """The first case that has all its values and is not blank."""
    for start in range(0, len(values), 4096):
        some = values[start : start + 4096].reshape(-1, values[0].size)
        if (whole := (np.isfinite(some) & (some >= 0)).all(axis=1) & some.any(axis=1)).any():
            return values[start + whole.argmax()].astype(float)
    return np.ones(values.shape[1:])


def _prepared(cases: Cases) -> tuple[_Job, list[np.ndarray], bool] | None:
    """The job, the arrays that vary, and whether Laplace's method is exact for it."""
    base, table, graph = cases.base, cases.table, cases.base.graph
    found, names = unknowns_of(graph), cases.names
    if (
        graph.tabulated
        or graph.chains
        or found.structural
        or cases.groups is not None
        or graph.label_columns & set(names)
    ):
        return None
    if base.method not in ("auto", "laplace", "variational", "mcmc") or (
        base.method == "auto" and may_be_conjugate(graph, found.priors)
    ):
        return None
    try:
        raw = [table.cells[name] for name in names]
        arrays = [
            e if isinstance(e, np.ndarray) and e.dtype.kind in "iuf" else table.column(n).numbers
            for n, e in zip(names, raw, strict=True)
        ]
        case = cases.with_values({name: _typical(each) for name, each in zip(names, arrays, strict=True)})
        plain = None if found.priors or base.method != "auto" else case.build()
        if plain is not None and (plain.marginals or plain.assembly.width > 200):
            return None
        is_linear = (
            plain is not None
            and not plain.likelihoods
            and all(is_straight(e.content) for e in plain.variables.values())
        )
        job = _Job(replace(case, method="laplace" if is_linear else case.method, seed=base.seed), names, cases.level)
        _batch(job)
    except PreviseError:
        return None
    return job, arrays, is_linear


def as_fits(cases: Cases) -> Posteriors | None:
    prepared = _prepared(cases) if cases.names else None
    if prepared is None:
        return None
    job, arrays, is_linear = prepared
    batch, count, sampled = _batch(job), len(cases), job.case.method in ("auto", "mcmc")
    width = max(1, sum(each.content.size for each in batch.reported))
    size = cases.chunk or (
        1
        if batch.size > 12
        else max(1, 10**6 // (job.case.ess * (width + batch.size)))
        if sampled
        else max(1, min(2048, 2**17 // width**2))
    )
    spans = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    tasks = (
        (job, np.hstack([e[at].reshape(at.stop - at.start, -1) for e in arrays], dtype=float), cases.numbers[at])
        for at in spans
    )
    whole = Answers(np.empty(count, np.uint8), np.empty((2, count)), np.empty((5, count, width)))
    with serial_blas():
        for at, own in zip(spans, in_order(_run, tasks, len(spans), cases.client), strict=True):
            whole.status[at], whole.evidence[:, at] = own.status, own.evidence
            whole.results[:, at] = own.results
    kept, start = {name: Kept(labels_of(each.axes)) for name, each in batch.program.variables.items()}, 0
    for each in batch.reported:
        rows = whole.results[:, :, start : (start := start + each.content.size)].reshape(5, count, *shape_of(each.axes))
        values = {"mean": rows[batches.MEAN], "var": rows[batches.VARIANCE], "mcse": rows[batches.MCSE]}
        kept[each.node.name] = Kept(
            labels_of(each.axes),
            None,
            values | {("interval", job.level): rows[batches.LOWER :].swapaxes(0, 1)},
            is_linear,
        )
    for name in [each for each in kept if scatter_name(each) in kept and kept[scatter_name(each)].values]:
        scatter = kept[scatter_name(name)].values["mean"]
        mean, variance = (each.reshape(scatter.shape[:-1]) for each in principal_axes(scatter))
        kept[name] = Kept(kept[name].labels, None, {"mean": mean, "var": variance}, is_normal=True)
    plans = {
        "laplace": "Laplace's method, approximate and unchecked.",
        "variational": "Variational Bayes, approximate and unchecked.",
    }
    sampling = (
        f"Sampling (adaptive Metropolis-Hastings), approximate, to at least {job.case.ess:,} effective draws a case."
    )
    found = Posteriors(
        cases,
        kept,
        _STATUS[whole.status],
        whole.evidence[0],
        "Bayes linear adjustment, exact." if is_linear else plans.get(job.case.method, sampling),
    )
    found.log_evidence_se = whole.evidence[1]
    return found
