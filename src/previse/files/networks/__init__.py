"""Networks as other programs save them. A format needs a reader in this folder, and a line here."""

from __future__ import annotations

import gzip
from collections.abc import Callable
from pathlib import Path

from previse.errors import ModelError, TooLargeError, located
from previse.files.networks import bif, gaussian, hugin, uai, xml
from previse.files.text import ending, read_bytes, replacing
from previse.inference.discrete.tables import tables_of
from previse.language.graph import Graph, Node

READERS: dict[str, Callable[[bytes], list[Node]]] = {
    ".bif": bif.read,
    ".xml": xml.read_xmlbif,
    ".xmlbif": xml.read_xmlbif,
    ".bifxml": xml.read_xmlbif,
    ".xdsl": xml.read_xdsl,
    ".net": hugin.read,
    ".uai": uai.read,
    ".json": gaussian.read,
}
WRITERS = {".bif": bif.write, ".xml": xml.write_xmlbif, ".xmlbif": xml.write_xmlbif, ".bifxml": xml.write_xmlbif}
MOST_BYTES = 2**28


def read_network(path: Path) -> Graph:
    content = read_bytes(path, ModelError, MOST_BYTES)
    if len(content) > MOST_BYTES:
        raise TooLargeError(f"{path} holds more than {MOST_BYTES:,} bytes, which is the limit.")
    with located(path.name):
        graph = Graph(READERS[ending(path)](content))
        if not graph.nodes:
            raise ModelError("it defines no nodes. Check that it is the kind of file that its name says.")
        if graph.has_discrete:
            tables_of(graph)
    return graph


def write_network(path: Path, graph: Graph) -> None:
    if ending(path) not in WRITERS:
        raise ModelError(f"{ending(path)} files are read but not written. End the name in .bif, .xmlbif or .pv.")
    content = WRITERS[ending(path)](graph).encode()
    with replacing(path, binary=True) as file:
        file.write(gzip.compress(content) if path.suffix.lower() == ".gz" else content)
