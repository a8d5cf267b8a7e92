"""The functions of the language, by name. `pv.exp` and its kin come from here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from previse.engines.terms.operations import FUNCTIONS
from previse.errors import ModelError, suggestion
from previse.language.expressions import Expression, call

#: These take `over=`, the plate to work along. Reductions also take `by=`, a column whose labels group rows.
REDUCTIONS = ("sum", "prod", "min", "max", "mean", "series", "parallel")
ALONG_A_PLATE = ("softmax", "cumsum", "k_of_n")
_ARITY = {name: operation.arity for name, operation in FUNCTIONS.items()} | {"outer": 2, "matmul": 2}
_ARITY |= dict.fromkeys(REDUCTIONS + ALONG_A_PLATE, 1) | {"k_of_n": 2, "Switch": 2}
FUNCTION_NAMES = tuple(_ARITY)


def call_function(name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> Expression:
    if name not in _ARITY:
        raise ModelError(f"there is no function {name!r}. {suggestion(name, _ARITY)}")
    if name in ("min", "max") and len(arguments) > 1 and not options:
        result = arguments[0]
        for each in arguments[1:]:
            result = call(f"{name}imum", result, each)
        return result
    allowed = ["over", "by"] if name in REDUCTIONS else ["over"] * (name in ALONG_A_PLATE)
    for keyword in options:
        if keyword not in allowed:
            raise ModelError(f"{name} has no keyword {keyword!r}. {suggestion(keyword, allowed) or 'It takes none.'}")
    if len(arguments) != _ARITY[name]:
        remedy = f" Write {name}([a, b, ...]) for several quantities." if name in REDUCTIONS else ""
        raise ModelError(f"{name} takes {_ARITY[name]} argument(s), not {len(arguments)}.{remedy}")
    if name == "Switch":
        _require_switch(*arguments)
    return call(name, *arguments, **options)


def _require_switch(on: Any, values: Any) -> None:
    nodes = on if isinstance(on, list | tuple) else [on]
    nodes = [each.arguments[0] if getattr(each, "kind", "") in ("index", "at") else each for each in nodes]
    named = nodes and all(isinstance(each, Expression) and each.kind == "node" for each in nodes)
    if not named or not isinstance(values, Mapping) or any(hasattr(each, "observed") for each in values.values()):
        raise ModelError(
            "Switch takes a discrete node, or a tuple of them, and a parameter's value by state: Switch(z, "
            "{0: 1.5, 1: 2})."
        )


def function(name: str) -> Callable[..., Expression]:
    def named(*arguments: Any, **options: Any) -> Expression:
        return call_function(name, arguments, options)

    named.__name__ = named.__qualname__ = name
    named.__doc__ = f"`{name}` of nodes, columns or numbers, as an expression in a model."
    return named
