"""A graph drawn by Graphviz. Users' names go only into escaped labels."""

from __future__ import annotations

import html
from dataclasses import dataclass

from previse.errors import ModelError, extra
from previse.views.tables import printable

MOST_NODES = 120
#: The shape for each level of specification.
SHAPES = {
    "moments only": 'shape=box, style="rounded,filled"',
    "full distribution": 'shape=ellipse, style="filled"',
    "discrete": 'shape=hexagon, style="filled"',
    "derived": 'shape=box, style="dashed,filled"',
}
KEY = "Rounded: moments only. Oval: full distribution. Hexagon: discrete. Dashed: derived. Grey: observed. Blue: moved."


@dataclass(frozen=True)
class Drawn:
    name: str
    level: str
    kind: str
    parents: list[str]
    plate: str = ""
    observed: str = ""
    #: How far its beliefs moved, as words and on a scale of about 0 to 2.
    moved: tuple[str, float] = ("", 0.0)


def _label(first: str, *smaller: str) -> str:
    def safe(text: str) -> str:
        # Graphviz expands backslashes even in HTML labels.
        return html.escape(printable(text if len(text) <= 130 else f"{text[:129]}…")).replace("\\", "\\\\")

    return (
        "<"
        + "<br/>".join([safe(first), *(f'<font point-size="9">{safe(each)}</font>' for each in smaller if each)])
        + " >"
    )


def _kept(nodes: list[Drawn]) -> list[Drawn]:
    """Of a large graph: the nodes that moved most, or were observed, each with its parents."""
    names: set[str] = set()
    for node in sorted(nodes, key=lambda each: -each.moved[1] - 0.5 * bool(each.observed)):
        if len(more := names | {node.name, *node.parents[:8]}) <= MOST_NODES:
            names = more
    return [node for node in nodes if node.name in names]


def as_dot(nodes: list[Drawn]) -> str:
    shown = _kept(nodes) if len(nodes) > MOST_NODES else nodes
    number, plates = {node.name: k for k, node in enumerate(shown)}, dict[str, list[str]]()
    for k, node in enumerate(shown):
        fill = "#d4d8dc" if node.observed else f"0.59 {0.45 * min(node.moved[1], 2) / 2:.3f} 1"
        label = _label(node.name, node.kind, node.observed, node.moved[0])
        plates.setdefault(node.plate, []).append(f'n{k} [label={label}, {SHAPES[node.level]}, fillcolor="{fill}"];')
    lines = plates.pop("", [])
    for k, (plate, members) in enumerate(plates.items()):
        lines += [
            f'subgraph cluster{k} {{ label={_label(plate)}; labeljust=r; color="#9aa3ad"; fontsize=10;',
            *members,
            "}",
        ]
    lines += [
        f"n{number[parent]} -> n{k};" for k, node in enumerate(shown) for parent in node.parents if parent in number
    ]
    rest = f"{len(nodes) - len(shown):,} more nodes are not shown." if len(shown) < len(nodes) else ""
    first, second = KEY[: KEY.index("Dashed")], KEY[KEY.index("Dashed") :]
    head = f"fontname=Helvetica; labelloc=b; fontsize=9; label={_label(rest or ' ', first, second)};"
    head += " node [fontname=Helvetica, fontsize=12];"
    return "\n".join(["digraph model {", head, *lines, "}\n"])


@dataclass(frozen=True)
class Drawing:
    """It shows itself in a notebook."""

    dot: str

    def rendered(self, kind: str = "svg") -> bytes:
        if kind not in ("svg", "png", "pdf", "dot"):
            raise ModelError(f"a drawing is saved as .svg, .png, .pdf or .dot, not as {kind!r}.")
        if kind == "dot":
            return self.dot.encode()
        return extra("pygraphviz", "plot").AGraph(string=self.dot).draw(format=kind, prog="dot")

    def _repr_svg_(self) -> str:
        return self.rendered().decode()

    def __repr__(self) -> str:
        return "<a drawing of the graph>"
