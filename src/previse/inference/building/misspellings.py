"""Data that were surely meant for a node, and would otherwise be passed over in silence."""

from __future__ import annotations

from previse.errors import DataError, PreviseError, listing, nearest
from previse.inference.building.program import Program
from previse.inference.data.dataset import Dataset
from previse.language.graph import Graph


def misspellings(program: Program, left_out: set[str], complete: bool) -> list[PreviseError]:
    """`left_out` holds the nodes that had no inputs. If not `complete`, other faults have left columns unused."""
    graph, reader = program.evaluator.graph, program.evaluator.reader
    unused = [name for name in program.unused if name not in graph.names]
    if not unused:
        return []
    unseen = [
        node
        for node in graph.nodes.values()
        if not reader.has(node.name)
        and node.name not in program.revised
        and getattr(node.definition, "observed", None) is None
    ]
    leaves = [node for node in unseen if not node.is_derived and not graph.children[node.name]]
    loose = [name for name in unused if all(table.kind == "arrays" for table in reader.holders(name))]
    errors: list[PreviseError] = [
        DataError(
            f"{node.place}: nothing observes it, and {close!r} in the data is unused. "
            f"Rename one to match the other, or add observed={close!r}."
        )
        for node in unseen
        if (close := nearest(node.name, unused if node in leaves else loose, 0.75)) is not None
    ]
    learnt = program.revised or any(each.observed is not None for each in program.variables.values())
    readings = [node.name for node in leaves if node.parents]
    # Notes beside the beliefs are harmless, when no reading has so much as its inputs.
    stated = graph.prior_inputs - graph.label_columns
    notes = all(reader.holders(name) and all(stated & t.cells.keys() for t in reader.holders(name)) for name in unused)
    suspect = bool(readings) and not (notes and left_out.issuperset(readings))
    planned = any(reader.has(name) for node in graph.nodes.values() for name in graph.observed_by(node))
    if complete and not errors and not learnt and not planned and (suspect or not reader.has_read):
        errors.append(_nothing_observed(unused, readings or [node.name for node in unseen]))
    return errors


def require_evidence(graph: Graph, batch: Dataset) -> None:
    """A later batch must observe something, or else have no column that might have been meant to."""
    unused, seen = sorted(batch.names - graph.names - {"", "cost"}), batch.names & graph.observations
    readings = [name for node in graph.nodes.values() if graph.is_reading(node) for name in graph.observed_by(node)]
    if (
        unused
        and not batch.revisions
        and (not seen or any(nearest(name, unused, 0.75) for name in set(readings) - seen))
    ):
        raise _nothing_observed(unused, [name for name in readings if name not in seen] or sorted(graph.observations))


def _nothing_observed(unused: list[str], names: list[str]) -> DataError:
    return DataError(
        f"nothing observes {listing(names)}, and {listing(list(map(repr, unused)))} in the data went unused. Name a "
        "column after the node, or bind one with observed=. To observe nothing, leave the unused columns out."
    )
