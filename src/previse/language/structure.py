"""What the arrows alone say: the factorisation, d-separation and Markov blankets."""

from __future__ import annotations

from collections.abc import Iterable

from previse.errors import ModelError, suggestion
from previse.language.distributions import Factor
from previse.language.graph import Graph, reach


class Structure:
    """Derived quantities are looked through. A factor acts as an observed child of its nodes."""

    def __init__(self, graph: Graph) -> None:
        proper = {name: node.definition for name, node in graph.nodes.items() if not node.is_derived}
        self._parents = {name: graph.nodes_behind(definition) for name, definition in proper.items()}
        self._factors = {name for name, definition in proper.items() if isinstance(definition, Factor)}
        for name, definition in proper.items():
            if getattr(definition, "cov_with", None) or getattr(definition, "corr_with", None):
                raise ModelError(
                    f"{name} states a covariance with another node, which is not an arrow. "
                    "Ask for posterior.cov instead."
                )

    def factorisation(self) -> str:
        return " ".join(
            f"{name}({', '.join(parents)})"
            if name in self._factors
            else f"p({name}{' | ' * bool(parents)}{', '.join(parents)})"
            for name, parents in self._parents.items()
        )

    def markov_blanket(self, name: str) -> list[str]:
        near = self._neighbours(self._parents)[self._known(name).pop()] - self._factors - {name}
        return [each for each in self._parents if each in near]

    def separated(self, first: str | Iterable[str], second: str | Iterable[str], given: str | Iterable[str]) -> bool:
        """Whether the given nodes cut the moral graph of everything named and its ancestors."""
        start, goal, blocked = self._known(first), self._known(second), self._known(given) | self._factors
        neighbours = self._neighbours(reach(start | goal | blocked, self._parents))
        return not reach(start - blocked, neighbours, blocked) & goal

    def _neighbours(self, names: Iterable[str]) -> dict[str, set[str]]:
        neighbours: dict[str, set[str]] = {name: set() for name in names}
        for name in neighbours:
            family = [name, *self._parents[name]]
            for member in family:
                neighbours[member].update(family)
        return neighbours

    def _known(self, names: str | Iterable[str]) -> set[str]:
        found = {names} if isinstance(names, str) else set(names)
        for name in found - self._parents.keys():
            raise ModelError(f"{name!r} is not a node with a distribution. {suggestion(str(name), self._parents)}")
        return found
