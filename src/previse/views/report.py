"""One page that holds everything: no script, and nothing fetched."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from importlib import resources

from previse.errors import extra
from previse.views.tables import printable


@dataclass(frozen=True)
class Grid:
    """A table's cells. A row of one cell is a remark."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1


@dataclass(frozen=True)
class Picture:
    caption: str
    svg: bytes

    @property
    def source(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@dataclass(frozen=True)
class Chapter:
    title: str
    #: Paragraphs, tables and pictures.
    parts: list[str | Grid | Picture]
    code: str = ""


def page(title: str, opening: str, chapters: list[Chapter]) -> str:
    environment = extra("jinja2", "plot").Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    template = environment.from_string((resources.files("previse.views") / "report.html").read_text("utf-8"))
    return template.render(title=title, opening=opening, chapters=chapters)
