"""Cases of a discrete network, propagated together."""

from __future__ import annotations

import numpy as np

from previse.api.each.cases import Cases
from previse.api.each.results import OK, Kept, Posteriors
from previse.engines.discrete.propagation import propagate
from previse.errors import PreviseError, collecting, raise_all
from previse.inference.conditional.blocks import numerical_nodes
from previse.inference.discrete.entry import enter
from previse.inference.discrete.findings import observers, state_codes, unused_columns


def as_network(cases: Cases) -> Posteriors | None:
    graph, table = cases.base.graph, cases.table
    if not graph.has_discrete or numerical_nodes(graph) or cases.groups is not None:
        return None
    entered = enter(cases.base)[0]
    nodes = observers(graph, entered.tables)
    unused_columns(graph, nodes, list(table.cells), table.title)
    fixed, clashing = np.tile(entered.fixed, (table.size, 1)), np.zeros(table.size, bool)
    errors: list[PreviseError] = []
    for name in filter(nodes.__contains__, table.cells):
        with collecting(errors):
            codes, states = state_codes(nodes[name], table.column(name)), fixed[:, nodes[name].variable]
            clashing |= (codes >= 0) & (states >= 0) & (codes != states)
            np.maximum(states, codes, out=states)
    raise_all(errors)
    plan = entered.network.plan(fixed.min(axis=0) >= 0, table.size)
    found = propagate(plan, entered.values, fixed)
    found.log_totals[clashing], found.answers[clashing] = -np.inf, np.nan
    kept = {
        name: Kept(None, list(node.states), {"probs": found.answers[:, entered.place(node)]})
        for name, node in entered.tables.nodes.items()
    }
    status = np.where(found.log_totals > -np.inf, OK, "impossible findings")
    return Posteriors(
        cases, kept, status, found.log_totals - entered.log_normaliser, f"Propagation, exact ({plan.describe()})."
    )
