"""The Bayesian Interchange Format, as bnlearn and JavaBayes write it."""

from __future__ import annotations

import re
from itertools import product

import numpy as np

from previse.errors import ModelError, located
from previse.files.networks.families import (
    WHOLE_STATES,
    Families,
    decode,
    families_of,
    has_whole_states,
    line_at,
    read_numbers,
    without_comments,
)
from previse.language.graph import Graph, Node

_QUOTED = r'"[^"\n]*+"'
_TEXT = rf'(?:[^{{}}"]++|{_QUOTED})'
_BLOCK = re.compile(rf"\s*+(network|variable|probability)\b({_TEXT}*+)\{{((?:{_TEXT}|\{{{_TEXT}*+\}})*+)\}};?")
_TYPE = re.compile(rf"\btype\s++discrete\s*+\[\s*+(\d{{1,9}})\s*+\]\s*+\{{({_TEXT}*+)\}}")
_ENTRY = re.compile(rf'\s*+(?:\(((?:[^)"]++|{_QUOTED})*+)\)|(table|default|property)\b)((?:[^;"]++|{_QUOTED})*+);')
_WORD = re.compile(rf'{_QUOTED}|[^\s,"|()]++')


def _words(text: str) -> list[str]:
    return [each.strip('"') for each in _WORD.findall(text)]


def _states(text: str) -> list[str]:
    """Where commas separate them, states may hold spaces."""
    return [each.strip() for each in text.split(",")] if "," in text and '"' not in text else _words(text)


def read(content: bytes) -> list[Node]:
    text = decode(content)
    text = without_comments(text, r"//.*+|/\*(?s:.*?)(?:\*/|\Z)") if "//" in text or "/*" in text else text
    families, place, tables = Families(), 0, []
    while block := _BLOCK.match(text, place):
        kind, heading, body = block.groups()
        place = block.end()
        if kind == "variable":
            name, declared = heading.strip().strip('"'), _TYPE.search(body)
            if declared is None or int(declared[1]) != len(_states(declared[2])):
                raise ModelError(
                    f"line {line_at(text, block.start(1))}: {name} needs `type discrete [n] {{ ... }}` with n states."
                )
            families.declare(name, _states(declared[2]), WHOLE_STATES in body)
        elif kind == "probability":
            tables.append((_words(heading) or [""], body))
    if text[place:].strip():
        start = len(text) - len(text[place:].lstrip())
        raise ModelError(
            f"line {line_at(text, start)} does not begin a whole network, variable or probability block. "
            "Check its braces."
        )
    for (name, *parents), body in tables:
        with located(name):
            families.define(name, parents, _table(families, name, parents, body))
    return families.nodes()


def _table(families: Families, name: str, parents: list[str], body: str) -> np.ndarray:
    """Rows are placed by the states that they name. A `table` runs through the node's own states slowest."""
    *outer, width = families.shape([*parents, name])
    table, place, rows, texts = np.full((int(np.prod(outer)), width), np.nan), 0, [], []
    rank = {key: k for k, key in enumerate(product(*(map(str, families.states[each]) for each in parents)))}
    while entry := _ENTRY.match(body, place):
        given, keyword, numbers = entry.groups()
        place = entry.end()
        if given is not None:
            key = (given.strip().strip('"'),) if len(parents) == 1 else tuple(_states(given))
            if key not in rank:
                raise ModelError(f"the row ({given}) does not name a state of each of its parents. Correct it.")
            rows.append(rank[key])
            texts.append(numbers)
        elif keyword != "property":
            values = read_numbers(numbers)
            if values.size != (table.size if keyword == "table" else width):
                raise ModelError(
                    f"its {keyword} has {values.size:,} numbers, which does not fit its states. Correct it."
                )
            table[:] = values.reshape(width, -1).T
    values = read_numbers(" ".join(texts))
    if body[place:].strip() or values.size != len(rows) * width or len(set(rows)) < len(rows):
        raise ModelError(f"a row is repeated, unfinished, or does not have {width} numbers. Correct it.")
    table[rows] = values.reshape(-1, width)
    if np.isnan(table).any():
        missing = list(rank)[int(np.isnan(table).any(axis=1).argmax())]
        raise ModelError(f"it has no chances for the row ({', '.join(missing)}). Add that row.")
    return table


def _word(value: object) -> str:
    text = str(value)
    if '"' in text or "\n" in text or "\\" in text:
        raise ModelError(f"BIF cannot hold the name {text!r}. Save it as XMLBIF or as a model file.")
    return text if re.fullmatch(r"[\w.+<>=-]+", text) else f'"{text}"'


def write(graph: Graph) -> str:
    families, lines = list(families_of(graph)), ["network unknown {", "}"]
    states = {name: list(map(_word, own)) for name, own, _, _ in families}
    for name, own, _, _ in families:
        lines += [f"variable {_word(name)} {{", f"  type discrete [ {len(own)} ] {{ {', '.join(states[name])} }};"]
        lines += [f"  property {WHOLE_STATES};"] * has_whole_states(own) + ["}"]
    for name, own, parents, table in families:
        lines.append(f"probability ( {' | '.join(filter(None, [_word(name), ', '.join(map(_word, parents))]))} ) {{")
        for given, row in zip(
            product(*(states[each] for each in parents)), table.reshape(-1, len(own)).tolist(), strict=True
        ):
            start = f"({', '.join(given)})" if parents else "table"
            lines.append(f"  {start} {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join(lines) + "\n"
