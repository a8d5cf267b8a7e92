"""A definition as it reads when some discrete nodes are in given states."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from previse.errors import ModelError, listing
from previse.inference.discrete.tables import Tables, by_state, describe_state
from previse.language.distributions.discrete import Discrete, Factor, NoisyOr
from previse.language.expressions import Expression, names_in
from previse.language.functions import REDUCTIONS
from previse.language.statements import Statement


class Chooser:
    """Puts each discrete node's state in its place, and each Switch's value in its.

    `inlined` holds derived quantities that depend on the states. An index on a discrete node is dropped, and noted.
    So is one on what follows from such a node: `indices` says how many leading indices are for the nodes' plates, and
    whether the value within a state still has those plates.
    """

    def __init__(
        self,
        tables: Tables,
        chosen: dict[str, int],
        inlined: Mapping[str, Any] | None = None,
        indices: Callable[[Any, int], tuple[int, bool]] | None = None,
    ) -> None:
        self._tables, self._chosen, self._inlined, self._indices = tables, chosen, inlined or {}, indices
        self.indexed: list[Expression] = []
        #: The reductions that met a discrete node other than in a list.
        self.reduced: list[str] = []

    def within(self, value: Any) -> Any:
        if isinstance(value, Expression):
            return self._expression(value)
        if next(names_in(value), None) is None:
            return value
        if isinstance(value, Discrete):
            value = self._given_the_rest(value)
        elif isinstance(value, NoisyOr | Factor) and any(each.name in self._chosen for each in names_in(value)):
            raise ModelError("its parents must all have its plate. Write it as a Discrete node, with a table.")
        if isinstance(value, Statement):
            if any(
                each.name in self._chosen
                for each in names_in([getattr(value, key, None) for key in ("over", "observed")])
            ):
                raise ModelError("over= and observed= must be the same in every state. Switch only its parameters.")
            return replace(value, **self.within(value.stated))
        if isinstance(value, dict):
            return {self.within(key): self.within(each) for key, each in value.items()}
        return type(value)(map(self.within, value))

    def _given_the_rest(self, node: Discrete) -> Discrete:
        """The node with only the parents whose states are not chosen."""

        def pick(table: Any, parents: list[str]) -> Any:
            if not self._chosen.keys() & set(parents):
                return table
            if isinstance(table, Expression):
                places = [self._chosen.get(name, slice(None)) for name in parents]
                return Expression("at", "", (table, *places))
            if parents[0] in self._chosen:
                return pick(by_state(table, self._tables.nodes[parents[0]])[self._chosen[parents[0]]], parents[1:])
            if isinstance(table, dict):
                return {state: pick(each, parents[1:]) for state, each in table.items()}
            return [pick(each, parents[1:]) for each in table]

        names = [each.name for each in node.given or []]
        return replace(node, probs=pick(node.probs, names), given=[n for n in names if n not in self._chosen] or None)

    def _node_in(self, value: Any) -> Any:
        if isinstance(value, Expression) and value.kind in ("index", "at") and self._is_discrete(value.arguments[0]):
            self.indexed.append(value)
            return value.arguments[0]
        return value

    def _is_discrete(self, value: Any) -> bool:
        return isinstance(value, Expression) and value.kind == "node" and value.name in self._chosen

    def _follows_states(self, value: Any) -> bool:
        behind = {each.name for each in names_in(value) if each.kind == "node"}
        return bool(behind & {*self._chosen, *self._inlined})

    def _expression(self, value: Expression) -> Any:
        value = self._node_in(value)
        if value.kind == "node" and value.name in self._inlined:
            return self.within(self._inlined[value.name])
        if self._is_discrete(value):
            return self._tables.nodes[value.name].states[self._chosen[value.name]]
        if self._indices and value.kind in ("index", "at") and self._follows_states(value.arguments[0]):
            whole, *wanted = self.within(value.arguments)
            count, kept = self._indices(whole, len(wanted))
            if count:
                self.indexed.append(replace(value, arguments=(Expression("node", min(self._chosen)), *wanted[:count])))
            wanted = wanted if kept else wanted[count:]
            return replace(value, arguments=(whole, *wanted)) if wanted else whole
        if (
            value.kind == "call"
            and value.name == "Switch"
            and any(n.name in self._chosen for n in names_in(value.arguments[0]))
        ):
            return self.within(self._switch(*value.arguments))
        if (
            value.kind == "call"
            and value.name in (*REDUCTIONS, "cumsum")
            and isinstance(value.arguments[0], Expression)
        ):
            self.reduced += [value.name] * self._follows_states(value.arguments)
        if value.kind == "call" and value.name in ("equal", "not_equal"):
            for node, state in (value.arguments, value.arguments[::-1]):
                if self._is_discrete(node := self._node_in(node)) and isinstance(state, str | int | float):
                    same = self._tables.nodes[node.name].find(state, ModelError) == self._chosen[node.name]
                    return float(same == (value.name == "equal"))
        return replace(value, arguments=self.within(value.arguments), options=self.within(dict(value.options)))

    def _switch(self, on: Any, values: dict[Any, Any]) -> Any:
        several = isinstance(on, list | tuple)
        if not all(self._is_discrete(self._node_in(each)) for each in (on if several else [on])):
            raise ModelError("its Switch mixes nodes with a plate and without one. Put one Switch inside another.")
        nodes = [self._tables.node(self._node_in(each).name) for each in (on if several else [on])]
        covered = {}
        for key, value in values.items():
            states = key if several else (key,)
            if not isinstance(states, tuple) or len(states) != len(nodes):
                raise ModelError(
                    f"each key of its Switch needs a state for each of {listing([n.name for n in nodes])}, "
                    f"unlike {key!r}."
                )
            covered[tuple(node.find(each, ModelError) for node, each in zip(nodes, states, strict=True))] = value
        for state in product(*(range(len(node.states)) for node in nodes)):
            if state not in covered:
                raise ModelError(f"its Switch has nothing for {describe_state(nodes, state)}. Cover every state.")
        return covered[tuple(self._chosen[node.name] for node in nodes)]
