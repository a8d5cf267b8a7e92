"""Networks as other programs save them. A format needs a reader in this folder, and a line here."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path

from previse.errors import ModelError, TooLargeError, located
from previse.files.networks import bif, gaussian, hugin, uai, xml
from previse.files.text import replacing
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


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_network(path: Path) -> Graph:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ModelError(
            f"{path} cannot be read: {getattr(error, 'strerror', None) or error}. Check the file."
        ) from None
    if len(content) > MOST_BYTES:
        raise TooLargeError(f"{path} holds more than {MOST_BYTES:,} bytes, which is the limit.")
    with located(path.name):
        graph = Graph(READERS[format_of(path)](content))
        if not graph.nodes:
            raise ModelError("it defines no nodes. Check that it is the kind of file that its name says.")
        if graph.has_discrete:
            tables_of(graph)
    return graph


def write_network(path: Path, graph: Graph) -> None:
    if format_of(path) not in WRITERS:
        raise ModelError(f"{format_of(path)} files are read but not written. End the name in .bif, .xmlbif or .pv.")
    content = WRITERS[format_of(path)](graph).encode()
    with replacing(path, binary=True) as file:
        file.write(gzip.compress(content) if path.suffix.lower() == ".gz" else content)
