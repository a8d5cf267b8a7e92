"""Which of a model's nodes must be integrated over, going by its graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from previse.language.distributions import Beliefs, Direction, Field, Flat, Multinomial, Normal, PiecewiseExponential
from previse.language.distributions.base import Outcome
from previse.language.distributions.chains import GaussianChain
from previse.language.graph import Graph, Node, reach


@dataclass(frozen=True)
class Unknowns:
    #: Nodes that others depend on, whose priors are not Gaussian.
    priors: set[str]
    #: Nodes behind what a block takes as known, such as a correlation or a chain's noise.
    structural: set[str]
    #: Nodes behind a Markov chain and what hangs on it.
    of_markov_chains: set[str]
    #: Single nodes with full distributions, behind the sd of a normal.
    scales: set[str]
    #: Whether some node has no form in normal scores.
    needs_free: bool


def _known_to_it(stated: Any) -> Any:
    """The parameters that a node's block needs as numbers."""
    parameters = {} if not isinstance(stated, Beliefs | Field | Normal | GaussianChain) else stated.parameters
    linear = ("mean",) if getattr(stated, "is_normal", True) else ()
    free = (*linear, "cov_with", "corr_with", *(("sd", "lower", "upper") if isinstance(stated, Normal) else ()))
    own = [each for name, each in parameters.items() if name not in free]
    own += [list(links.values()) for key in ("cov_with", "corr_with") if (links := parameters.get(key))]
    return [
        *own,
        stated.n if isinstance(stated, Multinomial) else stated.cuts if isinstance(stated, PiecewiseExponential) else 0,
    ]


def _is_prior(graph: Graph, node: Node) -> bool:
    stated = node.definition
    if isinstance(stated, Flat):
        return bool(stated.parameters)
    if isinstance(stated, Direction):
        return True
    if not isinstance(stated, Outcome) or (isinstance(stated, Normal) and not (stated.is_cut or stated.ordered)):
        return False
    return bool(graph.children[node.name] or getattr(stated, "ordered", None))


_FOUND: WeakKeyDictionary[Graph, Unknowns] = WeakKeyDictionary()


def unknowns_of(graph: Graph) -> Unknowns:
    if graph not in _FOUND:
        nodes = [node for node in graph.nodes.values() if not node.is_derived]
        priors = {node.name for node in nodes if _is_prior(graph, node)}
        links = {name: [*graph.nodes[name].parents, *graph.children[name]] for name in graph.mixed}
        hidden = reach(graph.chains & graph.tabulated, links, graph.nodes.keys() - graph.mixed)

        def behind(values: list[Any]) -> set[str]:
            return set(graph.nodes_behind(values)) - graph.tabulated

        scales = behind([node.definition.sd for node in nodes if isinstance(node.definition, Normal)])
        _FOUND[graph] = Unknowns(
            priors,
            behind([_known_to_it(node.definition) for node in nodes]),
            behind([graph.nodes[name].definition for name in hidden]),
            {
                name
                for name in scales
                if isinstance(own := graph.nodes[name].definition, Outcome | Flat) and own.over is None
            },
            any(
                isinstance(each, Flat | Direction) or getattr(each, "ordered", None)
                for each in (graph.nodes[n].definition for n in priors)
            ),
        )
    return _FOUND[graph]


def with_ancestors(graph: Graph, names: set[str]) -> set[str]:
    return reach(names, {name: node.parents for name, node in graph.nodes.items()})
