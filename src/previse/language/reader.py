"""Read a model file. It is parsed with `ast` and translated; nothing in it is ever executed."""

from __future__ import annotations

import ast
import textwrap
import warnings
from typing import Any

from previse.errors import ModelError, PreviseError, TooLargeError, collecting, raise_all, suggestion
from previse.language import distributions
from previse.language.distributions.base import Distribution
from previse.language.distributions.custom import Potential
from previse.language.expressions import MOST_NESTING, Expression, call, col, freeze, normalise, too_nested
from previse.language.functions import FUNCTION_NAMES, call_function
from previse.language.graph import UNREADABLE, Graph, Node, require_new
from previse.language.statements import Statement

MOST_CHARACTERS = 20_000_000

#: A potential is how a saved result of `metropolis` holds its log density.
_STATEMENTS = {name: getattr(distributions, name) for name in distributions.__all__} | {"Potential": Potential}

OPERATORS: dict[type, tuple[str, str]] = {
    ast.Mult: ("multiply", "*"),
    ast.Div: ("divide", "/"),
    ast.Pow: ("power", "**"),
    ast.MatMult: ("matmul", "@"),
    ast.BitAnd: ("logical_and", "&"),
    ast.BitOr: ("logical_or", "|"),
    ast.Lt: ("less", "<"),
    ast.LtE: ("less_equal", "<="),
    ast.Gt: ("greater", ">"),
    ast.GtE: ("greater_equal", ">="),
    ast.Eq: ("equal", "=="),
    ast.NotEq: ("not_equal", "!="),
}
_REMEDIES: dict[type, str] = {
    ast.BitXor: "^ is not a power here. Write ** for a power.",
    ast.And: "write & for and, with brackets around each comparison.",
    ast.Or: "write | for or, with brackets around each comparison.",
    ast.Not: "write ~ for not.",
    ast.IfExp: "write where(condition, a, b) for a choice.",
    ast.ListComp: "a model file has no loops. Use over= for one element for each label.",
}


def read_nodes(text: str, errors: list[PreviseError]) -> list[Node]:
    """Faults are added to `errors`, and a line that has one makes a node defined as UNREADABLE."""
    statements = _parse(text)
    defined = {name for line in statements if (name := _defined_by(line))}
    nodes: dict[str, Node] = {}
    for line in statements:
        if isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant) and isinstance(line.value.value, str):
            continue
        if (name := _defined_by(line)) is None:
            errors.append(ModelError(f"line {line.lineno}: each line of a model is `name = expression`."))
            continue
        node = None
        with collecting(errors, f"{name} (line {line.lineno})"):
            node = Node(name, freeze(_Translator(defined).definition(line.value)), line.lineno)
        with collecting(errors):
            if node is not None:
                require_new(node, nodes)
                nodes[name] = node
    if not defined and not errors:
        errors.append(ModelError("the model defines nothing. Write a line such as `rate = Beliefs(mean=1, sd=0.5)`."))
    return [*nodes.values(), *(Node(name, UNREADABLE) for name in sorted(defined - set(nodes) - {"rows"}))]


def read_graph(text: str) -> Graph:
    errors: list[PreviseError] = []
    nodes = read_nodes(text, errors)
    raise_all(errors)
    return Graph(nodes)


def read_expression(text: str, defined: set[str]) -> Any:
    """One expression, in which the `defined` names are nodes."""
    lines = _parse(text.strip())
    if len(lines) != 1 or not isinstance(lines[0], ast.Expr):
        raise ModelError("give one expression, such as sum(rate).")
    return freeze(_Translator(defined).value(lines[0].value))


def _defined_by(line: Any) -> str | None:
    if not isinstance(line, ast.Assign) or len(line.targets) != 1:
        return None
    return line.targets[0].id if isinstance(line.targets[0], ast.Name) else _quoted_name(line.targets[0])


def _quoted_name(tree: Any) -> str | None:
    """`nodes["any name"]` reaches a node whose name Python would not allow, as in other programs' networks."""
    match tree:
        case ast.Subscript(value=ast.Name(id="nodes"), slice=ast.Constant(value=str() as name)):
            return normalise(name)
    return None


def _parse(text: str) -> list[Any]:
    if len(text) > MOST_CHARACTERS:
        raise TooLargeError(f"the model is over {MOST_CHARACTERS:,} characters long. Move its numbers to a table.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.parse(textwrap.dedent(text)).body)
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise too_nested() from None
        where = f"line {error.lineno}: " if error.lineno else ""
        raise ModelError(f"{where}{error.msg}. Each line is `name = expression`, in Python's syntax.") from None
    except ValueError as error:
        raise ModelError(f"the model is not plain text ({error}). Save it as UTF-8.") from None
    except (MemoryError, RecursionError):
        raise too_nested() from None


class _Translator:
    def __init__(self, defined: set[str]) -> None:
        self._defined, self._depth = defined, 0

    def definition(self, tree: ast.expr) -> Any:
        value = self._translate(tree)
        if value is None or (isinstance(value, Statement) and not isinstance(value, Distribution)):
            raise ModelError(f"{value!r} is not a quantity. Write it where it is used.")
        return value

    def value(self, tree: ast.expr) -> Any:
        self._depth += 1
        if self._depth > MOST_NESTING + 8:
            raise too_nested()
        value = self._translate(tree)
        self._depth -= 1
        if isinstance(value, Distribution):
            raise ModelError(
                f"{type(value).__name__}(...) is inside an expression. Give it a line and a name of its own."
            )
        return value

    def _translate(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value=int() | float() | str() | None as value):
                if isinstance(value, int) and abs(value) > 1e308:
                    raise ModelError("a whole number is too large to compute with.")
                return value
            case ast.Name(id="rows"):
                return Expression("rows")
            case ast.Name(id=name):
                return Expression("node", name) if name in self._defined else col(name)
            case ast.Attribute(value=ast.Name(id=table), attr=name) if table not in self._defined:
                return Expression("rows", options={"table": table}) if name == "rows" else col(name, table)
            case ast.List(elts=items):
                return [self.value(each) for each in items]
            case ast.Tuple(elts=items):
                return tuple(self.value(each) for each in items)
            case ast.Dict(keys=keys, values=values) if None not in keys:
                return self._dict(keys, values)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Invert() as sign, operand=operand):
                value = self.value(operand)
                if isinstance(sign, ast.USub):
                    return -value if isinstance(value, int | float) else call("negative", value)
                return call("logical_not", value) if isinstance(sign, ast.Invert) else value
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._chain(tree)
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in OPERATORS:
                return call(OPERATORS[type(operator)][0], self.value(left), self.value(right))
            case ast.Compare(ops=operators) if all(type(each) in OPERATORS for each in operators):
                return self._comparison(tree)
            case ast.Subscript() if "nodes" not in self._defined and (quoted := _quoted_name(tree)):
                return Expression("node", quoted)
            case ast.Subscript(value=ast.Attribute(value=whole, attr="at"), slice=index):
                return Expression("at", "", (self.value(whole), *self._indices(index)))
            case ast.Subscript(value=whole, slice=index):
                return Expression("index", "", (self.value(whole), *self._indices(index)))
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, tree)
            case ast.Call(func=ast.Attribute(attr=name)):
                raise ModelError(f"a model file calls functions by their plain names. Write {name}(...).")
        remedy = _REMEDIES.get(type(getattr(tree, "op", tree)))
        kind = type(getattr(tree, "op", tree)).__name__
        raise ModelError(
            remedy
            or f"the {kind} at column {tree.col_offset + 1} is not part of the language. "
            "Use numbers, names, lists, dicts, + - * / ** @, comparisons and functions."
        )

    def _dict(self, keys: list[Any], values: list[ast.expr]) -> dict[Any, Any]:
        result = {}
        for key, value in zip(map(self.value, keys), values, strict=True):
            states = isinstance(key, tuple) and all(isinstance(each, str | int | float) for each in key)
            if not (states or isinstance(key, str | int | float | Expression)):
                raise ModelError("a dict's keys are labels or nodes, or in a Switch tuples of states.")
            if key in result:
                raise ModelError(f"the dict has the key {key!r} twice. Remove one.")
            result[key] = self.value(value)
        return result

    def _chain(self, tree: ast.expr) -> Expression:
        signs, operands = [], []
        while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):
            signs.append("+" if isinstance(tree.op, ast.Add) else "-")
            operands.append(tree.right)
            tree = tree.left
        return Expression("chain", "".join(reversed(signs)), tuple(map(self.value, [tree, *reversed(operands)])))

    def _comparison(self, tree: ast.Compare) -> Expression:
        sides = [self.value(each) for each in (tree.left, *tree.comparators)]
        result, *more = (call(OPERATORS[type(op)][0], *sides[k : k + 2]) for k, op in enumerate(tree.ops))
        for each in more:
            result = result & each
        return result

    def _indices(self, index: ast.expr) -> list[Any]:
        return [
            slice(*(None if end is None else self.value(end) for end in (each.lower, each.upper, each.step)))
            if isinstance(each, ast.Slice)
            else self.value(each)
            for each in (index.elts if isinstance(index, ast.Tuple) else [index])
        ]

    def _call(self, name: str, tree: ast.Call) -> Any:
        known = ["col", *_STATEMENTS, *FUNCTION_NAMES]
        if name not in known:
            raise ModelError(f"there is no distribution or function {name!r}. {suggestion(name, known)}")
        keywords = {each.arg or "**": self.value(each.value) for each in tree.keywords}
        if len(keywords) < len(tree.keywords):
            raise ModelError(f"{name} is given the same keyword twice. Remove one.")
        arguments = [self.value(each) for each in tree.args]
        if name == "col":
            if len(arguments) + len(keywords) > 2 or not arguments or set(keywords) - {"table"}:
                raise ModelError('col takes a name and perhaps a table: col("hours run", table="tests").')
            return col(*arguments, **keywords)
        if name in _STATEMENTS:
            return _STATEMENTS[name](*arguments, **keywords)
        return call_function(name, arguments, keywords)
