"""Hugin's NET language."""

from __future__ import annotations

import re

from previse.errors import ModelError, located
from previse.files.networks.families import Families, decode, influence_diagram, line_at, read_numbers, without_comments
from previse.language.graph import Node

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_BLOCK = re.compile(rf'\s*+([^{{}}"]++)\{{((?:[^{{}}"]++|{_QUOTED})*+)\}}')
_ATTRIBUTE = re.compile(rf'\s*+(\w++)\s*+=((?:[^;"]++|{_QUOTED})*+);')


def read(content: bytes) -> list[Node]:
    text, families, place = without_comments(decode(content), r"%.*+"), Families(), 0
    while block := _BLOCK.match(text, place):
        heading, attributes, at = re.findall(r"[^\s()|]+", block[1]) or [""], {}, 0
        while attribute := _ATTRIBUTE.match(block[2], at):
            attributes[attribute[1]], at = attribute[2], attribute.end()
        if heading[0] == "potential" and heading[1:]:
            with located(heading[1]):
                if "data" not in attributes:
                    raise ModelError("its potential has no data. Have Hugin generate the table, and save it again.")
                families.define(heading[1], heading[2:], read_numbers(re.sub(r"[()]", " ", attributes["data"])))
        elif kinds := {"decision", "utility"}.intersection(heading[:-1]):
            raise influence_diagram(heading[-1], kinds.pop())
        elif heading[:-1] in (["node"], ["discrete", "node"]):
            states = [each[1:-1] for each in re.findall(_QUOTED, attributes.get("states", ""))]
            # Numbered nodes may leave their states unnamed.
            values = attributes.get("state_values", "").replace("(", " ").replace(")", " ").split()
            families.declare(
                heading[-1],
                states if all(states) else values if len(values) == len(states) else list(map(str, range(len(states)))),
            )
        elif heading != ["net"]:
            raise ModelError(
                f"line {line_at(text, block.start(1))}: `{' '.join(heading)}` is not read. "
                "Only discrete chance nodes are."
            )
        place = block.end()
    if text[place:].strip():
        start = len(text) - len(text[place:].lstrip())
        raise ModelError(
            f"line {line_at(text, start)} does not begin a whole net, node or potential block. Check its braces."
        )
    return families.nodes()
