"""A childless node, or a derived quantity, as it is in each joint state of the summed nodes that it names."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from previse.engines.arrays import Array, Rows, unit_rows
from previse.engines.tapes.tape import compile_terms
from previse.engines.tapes.tracing import NotCompilable
from previse.engines.terms.algebra import reduce
from previse.engines.terms.term import Linear, Term
from previse.engines.terms.traversal import take
from previse.engines.threads import chunks, in_parallel
from previse.errors import ModelError, TooLargeError, listing
from previse.inference.binding.axes import Axis, lookup
from previse.inference.binding.values import Axes, Value, size_of
from previse.inference.building.correlated import whitened
from previse.inference.building.outcomes import doubtful_parameters
from previse.inference.building.program import Deferred, Joint, Variable
from previse.inference.building.shares import require_rows
from previse.inference.building.site import Site
from previse.inference.discrete.choosing import Chooser
from previse.inference.discrete.tables import States, Tables
from previse.inference.summed.outcomes import Certain, Mixed, draw_where_defined
from previse.language.distributions import Dirichlet, Multinomial, Normal, PiecewiseExponential
from previse.language.distributions.base import Outcome
from previse.language.distributions.cut import as_outcome
from previse.language.expressions import Expression

State = tuple[int, ...]


MOST_STATES = 4096


@dataclass(frozen=True)
class Emission:
    site: Site
    outcome: Outcome
    parents: list[States]
    by_state: dict[State, dict[str, Any]]
    observed: Array | None
    #: For each element, the element of the summed nodes that it hangs on; None if they are the same.
    owner: Array | None
    #: How many elements the summed nodes have.
    count: int

    @cached_property
    def _seen(self) -> Array:
        assert self.observed is not None
        return np.flatnonzero(~np.isnan(self.observed))

    def known_log_densities(self) -> Array | None:
        """The same by state and element, in pieces that stay in the cache; if it is a plain row for each element."""
        parameters, observed = list(self.by_state.values()), self.observed
        plain = not any(isinstance(each, Term) or name == "cov" for own in parameters for name, each in own.items())
        if observed is None or self.owner is not None or not plain:
            return None
        count = len(parameters)
        if count * len(observed) > 500_000 and not any(np.ndim(each) for own in parameters for each in own.values()):
            value = Linear(np.zeros(count), unit_rows(np.zeros(count), 1))
            stacked = {name: np.array([own[name] for own in parameters], float) for name in parameters[0]}
            with suppress(NotCompilable):
                tape = compile_terms([self.outcome.log_density(value, **stacked)], 1, 0)  # type: ignore[arg-type]
                logs = tape.values(observed[None, None], np.zeros((1, 0)))[0]
                logs[:, np.isnan(observed)] = 0.0
                return logs
        logs = np.empty((count, len(observed)))

        def fill(at: slice) -> None:
            gaps = np.flatnonzero(np.isnan(observed[at]))
            for row, own in zip(logs[:, at], parameters, strict=True):
                row[:] = self.outcome.log_density(
                    observed[at], **{k: v[at] if np.ndim(v) else v for k, v in own.items()}
                )
                row[gaps] = 0.0

        in_parallel(fill, chunks(len(observed), 32_768))
        return logs

    def log_density(self, parameters: dict[str, Any]) -> Any:
        """Of what was observed, by element of the summed nodes."""
        assert self.observed is not None
        at = self._seen
        if "cov" in parameters:
            logs, at = _correlated(self.observed, parameters)
        else:
            picked = {name: take(each, None if len(at) == self.site.size else at) for name, each in parameters.items()}
            logs = self.outcome.log_density(self.observed[at], **picked) + np.zeros(len(at))
        if self.owner is None and len(at) == self.count:
            return logs
        owners = at if self.owner is None else self.owner[at]
        return reduce("sum", Rows((np.ones(len(at)), (owners, np.arange(len(at)))), shape=(self.count, len(at))), logs)

    def own(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """The parameters of each element's own distribution."""
        if "cov" not in parameters:
            return {name: each for name, each in parameters.items() if name not in self.outcome.recording}
        sd = np.sqrt(np.diag(parameters["cov"]))
        return {"mean": parameters["mean"], "sd": np.tile(sd, self.site.size // len(sd))}

    def variable(self, weights: Callable[[], dict[State, Any]], joint: Joint) -> Variable:
        """`weights` gives the chances of its parents' joint states."""
        node, axes = self.site.node, self.site.axes
        if self.observed is not None and not np.isnan(self.observed).any():
            return Variable(node, axes, self.observed, self.observed)

        def parameters() -> dict[str, Any]:
            found = {}
            for k, (state, weight) in enumerate(weights().items()):
                found[f"{k}:"] = take(weight, self.owner)
                found |= {f"{k}:{name}": each for name, each in self.own(self.by_state[state]).items()}
            return found

        return Variable(node, axes, Deferred(Mixed(self.outcome), parameters), self.observed, joint=joint)

    def draw(self, by_state: dict[State, dict[str, Any]], states: list[Array], rng: np.random.Generator) -> Array:
        """Given each parent's states, and the parameters, by element and draw."""
        states = [each if self.owner is None else each[self.owner] for each in states]
        drawn = np.full(states[0].shape, np.nan)
        for state, parameters in by_state.items():
            chosen = np.logical_and.reduce([each == k for each, k in zip(states, state, strict=True)])
            values = {name: np.broadcast_to(each, drawn.shape).T[chosen.T] for name, each in parameters.items()}
            if "cov" in self.by_state[state]:
                cov = self.by_state[state]["cov"]
                noise = rng.multivariate_normal(np.zeros(len(cov)), cov, chosen.sum() // len(cov))
                drawn.T[chosen.T] = values["mean"] + noise.ravel()
            elif isinstance(self.outcome, Multinomial):
                n, p = (values[name].reshape(-1, self.site.axes[-1].size) for name in "np")
                drawn.T[chosen.T] = rng.multinomial(n[:, 0].astype(np.int64), p).ravel()
            else:
                drawn.T[chosen.T] = draw_where_defined(self.outcome, values, rng)
        return drawn


def _correlated(observed: Array, parameters: dict[str, Any]) -> tuple[Any, Array]:
    found = whitened(observed, parameters["mean"], parameters["cov"])
    if (found.sd == 0).any():
        raise ModelError("its covariance is singular, so states cannot be weighed by it. Observe with some error.")
    return Normal(0.0, 1.0).log_density(found.values, found.means, found.sd), found.elements


def parents_of(site: Site, tables: Tables) -> list[States]:
    behind = site.evaluator.graph.nodes_behind(site.node.definition)
    return [each for name, each in tables.nodes.items() if name in behind]


def read_emission(site: Site, tables: Tables, axes: Axes, states: list[State] | None = None) -> Emission:
    """`axes` are those of the summed nodes. `states` are the joint states wanted, if not all."""
    node, evaluator, parents = site.node, site.evaluator, parents_of(site, tables)
    outcome = _outcome_of(site, parents)
    if states is None and (count := math.prod(len(each.states) for each in parents)) > MOST_STATES:
        raise TooLargeError(f"it depends on {count:,} joint states, and the limit is {MOST_STATES:,}.")
    graph, seen = evaluator.graph, site.observing and site.data is not None
    inlined = {name: graph.nodes[name].definition for name in graph.mixed if graph.is_derived(name)}
    stated = {"value": node.definition} if node.is_derived else outcome.parameters
    stated = {name: each for name, each in stated.items() if seen or name not in outcome.recording}
    values, indexed = {}, []

    def indices(whole: Any, count: int) -> tuple[int, bool]:
        own = evaluator.number(whole).axes
        if len(own) >= len(axes) and all(map(_alike, axes, own)):
            return min(count, len(axes)), True
        return (len(axes) if count > len(own) else 0), False

    for state in states or product(*(range(len(each.states)) for each in parents)):
        chooser = Chooser(tables, {each.name: k for each, k in zip(parents, state, strict=True)}, inlined, indices)
        values[state] = {name: evaluator.number(chooser.within(each)) for name, each in stated.items()}
        indexed += chooser.indexed
        if chooser.reduced and axes:
            raise ModelError(f"{chooser.reduced[0]} cannot run along a discrete node's plate. Work it out from draws.")
    owners = _owners(site, indexed, axes)
    _settle_shape(
        site, owners, [own for each in values.values() for name, own in each.items() if name != "cov"], values
    )
    observed = site.observed(outcome.support)
    needed = True if site.data is None else False if observed is None else ~np.isnan(observed)
    by_state = {state: _laid_out(site, outcome, each, needed, observed) for state, each in values.items()}
    owner = owners.on(site.axes)
    same = owner is owners.flat and not indexed
    return Emission(
        site, outcome, parents, by_state, observed, None if same else np.full(site.size, owner), size_of(axes)
    )


def _alike(plate: Axis, other: Axis) -> bool:
    """A chain's plate is its own, with the times sorted, even where another is over the same column."""
    same_column = plate.rows is not None and plate.rows is other.rows and plate.column == other.column
    return same_column or lookup(plate, other, by_position=True) is not None


def _outcome_of(site: Site, parents: list[States]) -> Outcome:
    stated = site.node.definition
    if site.node.is_derived:
        if site.data is not None:
            raise ModelError("it depends on discrete nodes, so it cannot be observed exactly. Read it with some noise.")
        return Certain()
    plain = isinstance(stated, Outcome) and not isinstance(stated, Dirichlet | PiecewiseExponential)
    if not (plain and site.is_leaf) or getattr(stated, "precision", None) is not None:
        raise ModelError(
            f"{listing([each.name for each in parents])} has a plate or uncertain chances, so only childless data "
            "nodes can depend on it. Give each state a node of its own, and pick among those in the data node."
        )
    return as_outcome(stated)


def _owners(site: Site, indexed: list[Expression], axes: Axes) -> Value:
    """The summed nodes' own elements, or those that an index on them picks."""
    whole = Value(axes, np.arange(size_of(axes)))
    indexed = (
        [each for each in indexed if len(axes) > 1 or not site.evaluator.is_own_column(axes[0], each.arguments[1])]
        if axes
        else indexed
    )
    if len({repr(each.arguments[1:]) for each in indexed}) > 1:
        raise ModelError("it picks different elements of its discrete nodes. Give them all the same index.")
    if not indexed:
        return whole
    evaluator = site.evaluator.continued(site.evaluator.reader)
    evaluator.values[indexed[0].arguments[0].name] = whole
    return evaluator.number(indexed[0])


def _settle_shape(site: Site, owners: Value, shaping: list[Value], values: dict[State, dict[str, Value]]) -> None:
    distinct = list({each.axes: each for each in shaping}.values())
    vector = next(
        (each.axes[-1] for each in distinct if each.axes and each.axes[-1].kind in ("position", "vector")), None
    )
    is_vector = "cov" in next(iter(values.values())) or isinstance(site.node.definition, Multinomial)
    if site.over is None and site.data is None and vector is not None and is_vector:
        site.over = (*owners.axes, replace(vector, kind="vector"))
    site.shape([owners, *distinct])


def _laid_out(
    site: Site, outcome: Outcome, values: dict[str, Value], needed: Any, observed: Array | None
) -> dict[str, Any]:
    parameters = {}
    for name, value in values.items():
        if name == "cov":
            if not value.is_known:
                raise ModelError("cov must be known here. Write each component's mean in terms of the one before it.")
            parameters[name] = site.matrix(value, name)
            continue
        if name in outcome.domains:
            site.require(value, outcome.domains[name], name)
        parameters[name] = site.lay_out(value, name, False if name in outcome.optional else needed)
    doubtful_parameters(site, outcome, parameters, None)
    if observed is not None and isinstance(outcome, Multinomial):
        require_rows(site, observed, parameters["n"])
    return parameters
