"""One update for each case in a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from previse.api.network import NetworkAnswers
from previse.engines.discrete.propagation import propagate
from previse.errors import DataError, ModelError, PreviseError, collecting, raise_all
from previse.files.inputs import load_data
from previse.inference.case import Case
from previse.inference.conditional.blocks import numerical_nodes
from previse.inference.discrete.entry import enter
from previse.inference.discrete.findings import observers, state_codes, unused_columns
from previse.language.graph import Graph


class Posteriors(NetworkAnswers):
    """Every result has a leading axis of cases. Where `status` is not "ok", it says why, and the chances are NaN."""

    def __init__(self, graph: Graph, cases: Any, shared: Any) -> None:
        if not graph.has_discrete or numerical_nodes(graph):
            raise ModelError(
                "update_each takes a network of discrete nodes alone. For this model, call update on each case."
            )
        entered = self._entered = enter(Case(graph, (load_data(shared, graph),)))[0]
        given = load_data(cases, graph)
        if len(given.tables) != 1 or given.constants or given.revisions:
            raise DataError(
                "the cases must be one table, with a row for each. Give what they have in common as shared=."
            )
        table, nodes = given.tables[0], observers(graph, entered.tables)
        #: The columns that name no node.
        self.unused = unused_columns(graph, nodes, list(table.cells), table.title)
        fixed, clashing = np.tile(entered.fixed, (table.size, 1)), np.zeros(table.size, bool)
        errors: list[PreviseError] = []
        for name in filter(nodes.__contains__, table.cells):
            with collecting(errors):
                codes, states = state_codes(nodes[name], table.column(name)), fixed[:, nodes[name].variable]
                clashing |= (codes >= 0) & (states >= 0) & (codes != states)
                np.maximum(states, codes, out=states)
        raise_all(errors)
        found = propagate(entered.network.plan(fixed.min(axis=0) >= 0), entered.values, fixed)
        found.log_totals[clashing], found.answers[clashing] = -np.inf, np.nan
        self._marginals = found.answers
        self.log_evidence: np.ndarray = found.log_totals - entered.log_normaliser
        self.status: np.ndarray = np.where(found.log_totals > -np.inf, "ok", "impossible findings")

    def __repr__(self) -> str:
        return f"<{len(self.status):,} cases, of which {np.sum(self.status != 'ok'):,} failed>"
