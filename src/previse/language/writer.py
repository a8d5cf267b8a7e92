"""Write a model as the file that reads back as the same model."""

from __future__ import annotations

import json
import keyword
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from previse.errors import ModelError, located
from previse.language.expressions import Expression
from previse.language.graph import Node
from previse.language.reader import OPERATORS
from previse.language.statements import Statement

_SYMBOLS = dict(OPERATORS.values())
_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = 0, 3, 4, 5, 6, 7
_BINDING = {"|": 1, "&": 2, "*": _PRODUCT, "/": _PRODUCT, "@": _PRODUCT, "**": _POWER}


def write_nodes(nodes: Collection[Node], brief: bool = False) -> str:
    """If `brief`, long lists are cut short and Python objects are named, so the text is only for reading."""
    writer, lines = _Writer({node.name for node in nodes}, brief), []
    for node in nodes:
        with located(node.place):
            lines.append(f"{writer.write(Expression('node', node.name))} = {writer.write(node.definition)}\n")
    return "".join(lines)


def write_value(value: Any, brief: bool = False) -> str:
    return _Writer((), brief).write(value)


class _Writer:
    def __init__(self, defined: Collection[str], brief: bool) -> None:
        self._defined, self._brief = defined, brief

    def write(self, value: Any, within: int = _COMPARISON) -> str:
        text, binding = self._expression(value) if isinstance(value, Expression) else self._plain(value)
        return f"({text})" if binding < within else text

    def _plain(self, value: Any) -> tuple[str, int]:
        if value is None or isinstance(value, bool):
            return repr(value), _ATOM
        if isinstance(value, int | float):
            text = "None" if math.isnan(value) else repr(value).replace("inf", "1e999")
            return text, _SIGN if text.startswith("-") else _ATOM
        if isinstance(value, str):
            return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value), _ATOM
        if isinstance(value, slice):
            ends = (value.start, value.stop, value.step)[: 2 + (value.step is not None)]
            return ":".join("" if each is None else self.write(each) for each in ends), _ATOM
        if isinstance(value, list | np.ndarray):
            return f"[{self._items(value)}]", _ATOM
        if isinstance(value, tuple):
            return f"({self._items(value)}{',' * (len(value) == 1)})", _ATOM
        if isinstance(value, dict):
            return "{" + self._items(list(value), value) + "}", _ATOM
        if isinstance(value, Statement):
            return self._statement(value), _ATOM
        if hasattr(value, "toarray") and not self._brief and np.prod(value.shape) <= 1_000_000:
            return self._plain(value.toarray())
        if self._brief:
            return f"<{getattr(value, '__name__', type(value).__name__)}>", _ATOM
        raise ModelError(
            f"it holds a Python object ({type(value).__name__}), which a model file cannot. "
            "Keep the Python that builds it instead."
        )

    def _items(self, items: Any, values: dict[Any, Any] | None = None) -> str:
        shown = items[:6] if self._brief and len(items) > 8 else items
        texts = [
            self.write(each) + ("" if values is None else f": {self.write(values[each])}")
            for each in (shown.tolist() if isinstance(shown, np.ndarray) and shown.ndim == 1 else shown)
        ]
        return ", ".join(texts + ["..."] * (len(shown) < len(items)))

    def _statement(self, statement: Statement) -> str:
        known = type(statement).__signature__.parameters
        required = [name for name, each in known.items() if each.default is each.empty]
        stated = statement.stated
        return self._call(type(statement).__name__, [stated.pop(name, None) for name in required], stated)

    def _call(self, name: str, arguments: Any, options: Any) -> str:
        texts = [self.write(each) for each in arguments] + [
            f"{key}={self.write(each)}" for key, each in options.items()
        ]
        return f"{name}({', '.join(texts)})"

    def _is_free(self, name: str) -> bool:
        return name.isidentifier() and not keyword.iskeyword(name) and name not in ("rows", "at")

    def _expression(self, expression: Expression) -> tuple[str, int]:
        name, arguments, table = expression.name, expression.arguments, expression.options.get("table")
        match expression.kind:
            case "node":
                plain = name.isidentifier() and not keyword.iskeyword(name)
                return name if plain else f"nodes[{self.write(name)}]", _ATOM
            case "rows":
                return "rows" if table is None else f"{table}.rows", _ATOM
            case "data":
                if self._is_free(name) and self._is_free(table or name) and (table or name) not in self._defined:
                    return name if table is None else f"{table}.{name}", _ATOM
                return self._call("col", [name], expression.options), _ATOM
            case "index" | "at":
                whole = self.write(arguments[0], _ATOM) + ".at" * (expression.kind == "at")
                return f"{whole}[{', '.join(map(self.write, arguments[1:]))}]", _ATOM
            case "chain":
                rest = (f" {sign} {self.write(each, _PRODUCT)}" for sign, each in zip(name, arguments[1:], strict=True))
                return self.write(arguments[0], _SUM) + "".join(rest), _SUM
        if name in ("negative", "logical_not"):
            return ("-" if name == "negative" else "~") + self.write(arguments[0], _SIGN), _SIGN
        if name not in _SYMBOLS:
            return self._call(name, arguments, expression.options), _ATOM
        binding = _BINDING.get(_SYMBOLS[name], _COMPARISON)
        left = self.write(arguments[0], binding + (binding in (_POWER, _COMPARISON)))
        return (
            f"{left} {_SYMBOLS[name]} {self.write(arguments[1], _SIGN if binding == _POWER else binding + 1)}",
            binding,
        )
