"""From a case to its network with the evidence entered."""

from __future__ import annotations

from functools import cache

from previse.errors import ModelError
from previse.inference.case import Case
from previse.inference.conditional.blocks import numerical_nodes
from previse.inference.discrete.findings import Findings, read_findings
from previse.inference.discrete.propagated import Entered
from previse.inference.discrete.tables import tables_of
from previse.inference.methods.update import require_method


def enter(case: Case) -> tuple[Entered, Findings]:
    if require_method(case.method) not in ("auto", "single-pass") and not numerical_nodes(case.graph):
        raise ModelError(f"a discrete network is solved exactly, not by {case.method!r}. Leave the method out.")
    tables = tables_of(case.graph)
    prior = cache(lambda: Entered(tables, []))
    findings = read_findings(case.graph, tables, case.batches, lambda node: prior().probs(node))
    return Entered(tables, findings.found), findings
