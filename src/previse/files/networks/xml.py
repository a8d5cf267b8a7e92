"""XMLBIF, and GeNIe's XDSL."""

from __future__ import annotations

from typing import Any
from xml.etree import ElementTree

import numpy as np

from previse.errors import ModelError, located
from previse.files.networks.families import (
    WHOLE_STATES,
    Families,
    families_of,
    has_whole_states,
    influence_diagram,
    read_numbers,
)
from previse.language.graph import Graph, Node


def _parse(content: bytes) -> Any:
    from defusedxml.ElementTree import fromstring

    try:
        root = fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ModelError(f"it is not plain, well-formed XML ({error}). Check that place.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _texts(element: Any, *tags: str) -> list[str]:
    return [(child.text or "").strip() for child in element if child.tag in tags]


def read_xmlbif(content: bytes) -> list[Node]:
    root, families = _parse(content), Families()
    for variable in root.iter("variable"):
        name, kind = "".join(_texts(variable, "name")), variable.get("TYPE", variable.get("type", "nature"))
        if kind in ("decision", "utility"):
            raise influence_diagram(name, kind)
        families.declare(name, _texts(variable, "outcome", "value"), WHOLE_STATES in _texts(variable, "property"))
    for table in [*root.iter("definition"), *root.iter("probability")]:
        name = "".join(_texts(table, "for"))
        with located(name):
            families.define(name, _texts(table, "given"), read_numbers(" ".join(_texts(table, "table"))))
    return families.nodes()


def read_xdsl(content: bytes) -> list[Node]:
    families, nodes = Families(), list(next(_parse(content).iter("nodes"), ()))
    for node in nodes:
        name = node.get("id", "")
        if node.tag in ("decision", "utility", "mau"):
            raise influence_diagram(name, node.tag)
        if node.tag not in ("cpt", "deterministic"):
            raise ModelError(
                f"{name} is a {node.tag} node. Only tables and deterministic nodes are read; convert it to one."
            )
        states = [state.get("id", "") for state in node.findall("state")]
        families.declare(name, states)
        with located(name):
            if node.tag == "cpt":
                numbers = read_numbers(" ".join(_texts(node, "probabilities")))
            else:
                numbers = np.array(
                    [[each == state for state in states] for each in " ".join(_texts(node, "resultingstates")).split()],
                    float,
                )
            families.define(name, " ".join(_texts(node, "parents")).split(), numbers)
    return families.nodes()


def write_xmlbif(graph: Graph) -> str:
    root = ElementTree.Element("BIF", VERSION="0.3")
    network, families = ElementTree.SubElement(root, "NETWORK"), list(families_of(graph))

    def add(parent: Any, tag: str, texts: list[Any]) -> None:
        for text in map(str, texts):
            if not text.isprintable() or text != text.strip():
                raise ModelError(f"XMLBIF cannot hold the name {text!r}. Save it as a model file.")
            ElementTree.SubElement(parent, tag).text = text

    add(network, "NAME", ["unknown"])
    for name, states, _, _ in families:
        variable = ElementTree.SubElement(network, "VARIABLE", TYPE="nature")
        add(variable, "NAME", [name])
        add(variable, "OUTCOME", states)
        add(variable, "PROPERTY", [WHOLE_STATES] * has_whole_states(states))
    for name, _, parents, table in families:
        definition = ElementTree.SubElement(network, "DEFINITION")
        add(definition, "FOR", [name])
        add(definition, "GIVEN", parents)
        add(definition, "TABLE", [" ".join(map(repr, table.ravel().tolist()))])
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
