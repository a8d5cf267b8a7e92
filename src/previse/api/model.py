"""A model, and the ways to make one."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from previse.api import graphs
from previse.api.arguments import seed_from, tail_chances, whole_number
from previse.api.posterior import Posterior
from previse.errors import ModelError, PreviseError, collecting, located, suggestion
from previse.files.inputs import load_data
from previse.files.networks import READERS, read_network, write_network
from previse.files.saved import is_saved
from previse.files.text import ending, read_text, replacing
from previse.inference.carrying_on import with_prior_baselines
from previse.inference.case import Case
from previse.inference.methods.update import require_method
from previse.language.distributions.base import Distribution
from previse.language.distributions.custom import LogDensity, SciPy, argument_names, is_scipy, unfreeze
from previse.language.expressions import Expression, col, freeze, normalise
from previse.language.graph import Graph, Node, require_new, require_parents
from previse.language.reader import read_graph, read_nodes
from previse.language.structure import Structure
from previse.language.writer import write_nodes
from previse.views.drawing import Drawing
from previse.views.tables import html_code

if TYPE_CHECKING:
    from previse.api.each.results import Posteriors
    from previse.api.streaming import Filter


class Model:
    """A graph of beliefs and of the ways in which data arise. `str(model)` is its model file."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._graph: Graph | None = None

    def data(self, name: str, table: str | None = None) -> Expression:
        """A column or constant that `update` will be given."""
        return col(name, table)

    def add(self, name: str, definition: Any, *, over: Any = None, observed: Any = None) -> Expression:
        """Add a node or a derived quantity, and return it for use in later definitions.

        The definition may also be a frozen SciPy distribution, or a function `log_density(value, ...)` whose
        other parameters are named after nodes and columns. `over` and `observed` are for those.
        """
        if not isinstance(name, str):
            raise ModelError(f"a node's name comes first, as text, but here it is {type(name).__name__}.")
        with located(name):
            node = Node(normalise(name), self._as_definition(definition, over, observed))
        require_new(node, self._nodes)
        require_parents(node, self._nodes)
        self._nodes[node.name], self._graph = node, None
        return self[node.name]

    def _as_definition(self, definition: Any, over: Any, observed: Any) -> Any:
        options = {name: each for name, each in (("over", over), ("observed", observed)) if each is not None}
        if is_scipy(definition):
            return SciPy(*unfreeze(definition), **options)
        if isinstance(definition, type):
            raise ModelError(f"{definition.__name__} needs its parameters, as in {definition.__name__}(...).")
        if callable(definition):
            names = argument_names(definition)
            return LogDensity(
                definition, [self[each] if each in self._nodes else col(each) for each in names], **options
            )
        if isinstance(definition, Distribution):
            # A node named as text in cov_with or corr_with is the node itself.
            for keyword in ("cov_with", "corr_with"):
                if links := getattr(definition, keyword, None):
                    options[keyword] = {self[key] if isinstance(key, str) else key: each for key, each in links.items()}
            return replace(definition, **options) if options else definition
        if options:
            raise ModelError("a derived quantity takes its shape from its parts, so it has no over= or observed=.")
        return freeze(definition)

    def __getitem__(self, name: str) -> Expression:
        """A node, for use in further definitions."""
        if normalise(name) not in self._nodes:
            raise ModelError(f"there is no node {name!r}. {suggestion(name, self._nodes)}")
        return Expression("node", normalise(name))

    def __contains__(self, name: str) -> bool:
        return normalise(name) in self._nodes

    @property
    def graph(self) -> Graph:
        if self._graph is None:
            self._graph = Graph(self._nodes.values())
        return self._graph

    def update(self, data: Any = None, method: str = "auto", rng: Any = None, *, ess: int = 2000) -> Posterior:
        """Revise every belief by the data. With no data, this is the prior.

        `method` is "auto", "single-pass", "iterated", "grid", "laplace", "variational" or "mcmc".
        Any sampling runs to `ess` effective draws, from the seed or generator `rng`, or from a fixed seed.
        """
        seed = seed_from(rng)
        case = Case(self.graph, (load_data(data, self.graph),), method, seed, whole_number(ess, "ess"))
        return Posterior(case if self.graph.has_discrete else with_prior_baselines(case))

    def update_each(
        self, cases: Any, shared: Any = None, method: str = "auto", rng: Any = None, *, by: str | None = None,
        ess: int = 2000, level: float = 0.9, client: Any = None, chunk: int | None = None,
    ) -> Posteriors:  # fmt: skip
        """One independent update for each case. `shared` holds for them all.

        `cases` is a mapping whose values have a leading axis of cases, or a table with a row for each. With `by`,
        a case is all the rows that have one label in that column. Intervals are kept at `level`. With a Dask
        `client`, the work runs on its cluster, `chunk` cases at a time; the results depend on neither.
        """
        from previse.api.each.cases import read_cases
        from previse.api.each.dispatch import update_each

        seed = seed_from(rng)
        base = Case(
            self.graph, (load_data(shared, self.graph),), require_method(method), seed, whole_number(ess, "ess")
        )
        tail_chances(level)
        options = {"level": level, "client": client, "chunk": chunk and whole_number(chunk, "chunk")}
        return update_each(replace(read_cases(base, cases, by), **options))

    def filter(self, shared: Any = None) -> Filter:
        """A streaming filter for the model's chains. `shared` holds the inputs that are not columns of its rows."""
        from previse.api.streaming import Filter

        return Filter(Case(self.graph, (load_data(shared, self.graph),)))

    def factorisation(self) -> str:
        """The joint distribution as a product, such as "p(a) p(b | a)"."""
        return Structure(self.graph).factorisation()

    def separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Whether two nodes, or lists of them, are d-separated by those given."""
        return Structure(self.graph).separated(first, second, given)

    def markov_blanket(self, name: str) -> list[str]:
        """The nodes that, once known, leave this one independent of all the rest."""
        return Structure(self.graph).markov_blanket(name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all: as BIF or XMLBIF if the name ends so, and else as a model file."""
        if ending(Path(path)) in READERS:
            write_network(Path(path), self.graph)
            return
        text = str(self)
        with replacing(Path(path), binary=True) as file:
            file.write(text.encode())

    def draw(self, path: str | os.PathLike[str] | None = None) -> Drawing:
        """The graph, with each node's level of specification and its plate. A path ends in .svg, .png, .pdf or .dot."""
        return graphs.draw(self.graph, None, path)

    def check(self, data: Any = None, method: str = "auto") -> list[PreviseError]:
        """Every fault in the model and the data that can be found without updating."""
        return _faults(self.graph, data, method)

    def simulate(self, data: Any = None, n: int | None = None, rng: Any = None) -> dict[str, Any]:
        """Draws of every node from the model, with a leading axis of length `n` if that is given.

        The data supply inputs and shapes. Observed values are not conditioned on.
        """
        return self._prior(data).draws(n, rng=rng)

    def _prior(self, data: Any) -> Posterior:
        case = Case(self.graph, (load_data(data, self.graph),))
        return Posterior(case, observing=False)

    def __str__(self) -> str:
        return write_nodes(self._nodes.values())

    def __repr__(self) -> str:
        lines = write_nodes(self._nodes.values(), brief=True).splitlines()
        return "\n".join(lines[:40] + [f"# and {len(lines) - 40:,} more"] * (len(lines) > 40)) or "# An empty model"

    def _repr_html_(self) -> str:
        return html_code(repr(self))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Model) and str(self) == str(other))

    __hash__ = None  # type: ignore[assignment]


def parse(text: str) -> Model:
    """The model that some text defines. The text is read and never executed."""
    return _model_of(read_graph(text))


def _model_of(graph: Graph) -> Model:
    model = Model()
    model._graph, model._nodes = graph, dict(graph.nodes)
    return model


def load(path: str | os.PathLike[str]) -> Model:
    """The model in a model file, or in a network saved by another program, going by the file's name."""
    if ending(Path(path)) in READERS:
        return _model_of(read_network(Path(path)))
    if is_saved(Path(path)):
        raise ModelError(f"{path} is not a model file. For a saved posterior, use pv.Posterior.load.")
    return parse(read_text(Path(path), kind=ModelError))


def check_file(path: Path, data: Any, method: str) -> list[PreviseError]:
    """As `Model.check`, carrying on past lines of the file that cannot be read."""
    errors: list[PreviseError] = []
    with collecting(errors):
        if ending(path) in READERS:
            return load(path).check(data, method)
        errors += _faults(Graph(read_nodes(read_text(path, kind=ModelError), errors)), data, method)
    return errors


def _faults(graph: Graph, data: Any, method: str) -> list[PreviseError]:
    errors: list[PreviseError] = []
    with collecting(errors):
        if graph.has_discrete:
            Posterior(Case(graph, (load_data(data, graph),), method))
            return errors
        Case(graph, (load_data(data, graph),), method).router().check()
    return errors
