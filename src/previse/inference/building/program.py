"""A model bound to its data: every quantity as a term in the block's variables, and the likelihoods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from previse.engines.arrays import Array
from previse.engines.kinematics.neighbours import Neighbour
from previse.engines.marginals.marginal import Marginal
from previse.engines.terms.algebra import apply
from previse.engines.terms.coordinates import blank
from previse.engines.terms.term import Linear, Term
from previse.inference.binding.evaluation import Evaluator
from previse.inference.binding.values import Axes, describe_element, size_of
from previse.inference.building.assembly import Assembly, Namer
from previse.language.distributions.base import Outcome
from previse.language.graph import Node


@dataclass(frozen=True)
class Prediction:
    """A childless node with a full distribution. It needs no variable of its own."""

    distribution: Outcome
    parameters: dict[str, Any]


class Joint(Protocol):
    """Nodes whose elements are not independent given their parameters, and so are drawn together."""

    @property
    def terms(self) -> list[Any]: ...

    def draw(self, values: list[Any], count: int, rng: np.random.Generator) -> dict[str, Array]:
        """By name, element and draw, from draws of the terms."""


class Deferred(Prediction):
    """A prediction whose parameters are worked out only if they are asked for."""

    def __init__(self, distribution: Outcome, make: Callable[[], dict[str, Any]]) -> None:
        self.__dict__.update(distribution=distribution, _make=make)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            return self.__dict__["_make"]()


@dataclass(frozen=True)
class Variable:
    """A node or derived quantity. `observed` has NaN for each element that was not."""

    node: Node
    axes: Axes
    content: Any
    observed: Array | None = None
    #: What a new value would be drawn from, for a childless node with a full distribution.
    prediction: Prediction | None = None
    #: The prior means and sds, where they were stated outright.
    stated: tuple[Any, Any] | None = None
    joint: Joint | None = None
    #: For a discrete node. They are its last axis, whose elements are their indicators.
    states: list[Any] | None = None

    @property
    def unseen(self) -> Array:
        """The elements that were not observed."""
        return np.arange(size_of(self.axes)) if self.observed is None else np.flatnonzero(np.isnan(self.observed))

    @property
    def is_all_seen(self) -> bool:
        return self.observed is not None and not np.isnan(self.observed).any()

    @property
    def plates(self) -> Axes:
        return self.axes if self.states is None else self.axes[:-1]


@dataclass(frozen=True)
class Likelihood:
    """Rows of evidence that are not Gaussian in the block's variables."""

    node: Node
    axes: Axes
    #: The node's element behind each row.
    elements: Array
    arguments: dict[str, Any]
    #: Takes the arguments by name, in whatever form the method has put them.
    log_density: Callable[..., Any]
    #: For a revision, which is a source only in form: what names its rows.
    revising: Namer | None = None
    #: What was observed. `log_density` takes other values as the keyword `y`.
    values: Array | None = None
    #: For a network whose nodes were all observed: each uncertain chance, and how often it came about.
    tallies: Callable[[], list[tuple[Any, Array]]] | None = None

    @property
    def size(self) -> int:
        return len(self.elements)

    @property
    def namer(self) -> Namer:
        return self.revising or namer_of(self.node, self.axes, self.elements)

    def only(self, kept: Array) -> Likelihood:
        """With the other rows made to depend on nothing, and to count for nothing."""
        arguments = {
            name: blank(each, kept) if isinstance(each, Term) else each for name, each in self.arguments.items()
        }

        def log_density(**given: Any) -> Any:
            return apply("where", kept * 1.0, self.log_density(**given), 0.0)

        return self if kept.all() else replace(self, arguments=arguments, log_density=log_density)


@dataclass(frozen=True)
class Readings:
    """Observed values of quantities in the block: `values` = `term` + noise of this sd, which may be zero."""

    node: Node
    axes: Axes
    elements: Array
    term: Any
    values: Array
    sd: Any


@dataclass(frozen=True)
class Bounded:
    """The ends that were stated for a node, by element."""

    name: str
    lower: Array
    upper: Array


@dataclass
class Program:
    #: Whether non-normal quantities stay on the scale on which they were stated, as a single pass has them.
    stated_scale: bool
    evaluator: Evaluator
    #: Whether exact observations are only listed in `readings`, and not imposed.
    loose: bool = False
    #: Whether Gaussian readings are kept as likelihoods, like any others.
    all_sources: bool = False
    #: Whether a factorial model is approximated even where it could be exact.
    variational: bool = False
    #: Whether nodes with a full distribution are functions of unbounded flat variables, with their log densities in
    #: `priors`, and not quantiles of normal scores.
    free: bool = False
    priors: list[Any] = field(default_factory=list)
    log_jacobians: list[Any] = field(default_factory=list)
    bounded: list[Bounded] = field(default_factory=list)
    #: Nodes held at these values, while the rest are updated.
    given: dict[str, tuple[Axes, Array]] = field(default_factory=dict)
    #: Conjugate nodes: None to stand as plain variables, or their parameters after the data.
    conjugate: dict[str, Any] = field(default_factory=dict)
    #: Whether nothing but the evidence will be asked for.
    evidence_only: bool = False
    #: Iterated answers at nearby values of the unknowns, with weights that carry them to these; and this one's own.
    nearby: list[tuple[float, Neighbour]] = field(default_factory=list)
    iterated: list[Neighbour] = field(default_factory=list)
    assembly: Assembly = field(default_factory=Assembly)
    variables: dict[str, Variable] = field(default_factory=dict)
    likelihoods: list[Likelihood] = field(default_factory=list)
    readings: list[Readings] = field(default_factory=list)
    #: Each non-normal node with its scores.
    marginals: list[tuple[Variable, Marginal, Linear]] = field(default_factory=list)
    #: For each later batch, the nodes that it read afresh.
    later: list[dict[str, Variable]] = field(default_factory=list)
    #: For chains that go on from earlier ones: the last time of each.
    origins: dict[str, Any] = field(default_factory=dict)
    #: The same for Markov chains: by the first of each group, each copy's distribution then.
    chances_before: dict[str, Array] = field(default_factory=dict)
    #: For a forecast of a linear chain: its whole state at the origin.
    states_before: dict[str, Any] = field(default_factory=dict)
    #: The plates of each chain's copies.
    copies: dict[str, Axes] = field(default_factory=dict)
    #: What is reported beside a node, such as a trend's slope.
    parts: dict[str, list[Variable]] = field(default_factory=dict)
    #: Markov chains with their data, and how each group of them was solved.
    hidden_chains: list[Any] = field(default_factory=list)
    revised: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    #: What a reader of the results should know about how the model was taken.
    notes: list[str] = field(default_factory=list)

    @property
    def has_stand_ins(self) -> bool:
        return any(each is None for each in self.conjugate.values())

    def put_in_order(self) -> None:
        """That in which the model was written."""
        names = filter(self.variables.__contains__, self.evaluator.graph.nodes)
        ordered = [each for name in names for each in (self.variables[name], *self.parts.get(name, ()))]
        self.variables = {each.node.name: each for each in ordered}


def scatter_name(name: str) -> str:
    """Of the products v·v′ that go with a direction."""
    return f"_{name}.scatter"


def namer_of(node: Node, axes: Axes, elements: Array | None = None) -> Namer:
    def name(k: int) -> str:
        return f"{node.name} ({describe_element(axes, k if elements is None else elements[k])})" if axes else node.name

    return name
