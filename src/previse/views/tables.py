"""Tables for a terminal and for a notebook. Users' text stays text in both."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence
from typing import Any

from previse.errors import listing
from previse.results.estimates import Summary


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that it cannot drive a terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def figure(value: float, sd: float = math.inf) -> str:
    """Four significant digits, or as many more as show two digits of the sd."""
    if not math.isfinite(value):
        return "-" if math.isnan(value) else str(value)
    if 0 < sd < math.inf and abs(value) < 1e-12 * sd:
        return "0"
    digits = 4 + (
        max(0, math.floor(math.log10(abs(value))) - math.floor(math.log10(sd)) - 2)
        if value and 0 < sd < math.inf
        else 0
    )
    if 1e4 <= abs(value) < 1e12:
        digits = max(digits, math.floor(math.log10(abs(value))) + 1)
    return f"{value:.10g}" if sd == 0 or not value else f"{value:#.{min(digits, 16)}g}".rstrip(".")


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Text columns come first and are flush left. A row of one cell is a remark."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[k]) for row in cells if len(row) == len(header)) for k in range(len(header))]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if k < text_columns else cell.rjust(width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=False))
        ).rstrip()
        for row in cells
    )


def paragraphs(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(map(printable, lines)) for lines in parts)


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        span = f' colspan="{len(header)}"' if len(row) < len(header) else ""
        return "<tr>" + "".join(f"<{tag}{span}>{_escape(cell)}</{tag}>" for cell in row) + "</tr>"

    return (
        f"<table><thead>{line(header, 'th')}</thead><tbody>{''.join(line(row, 'td') for row in rows)}</tbody></table>"
    )


def _escape(text: str) -> str:
    # Notebooks typeset what lies between dollar signs, unless an element separates them.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def html_code(text: str) -> str:
    return "<pre>" + "\n".join(map(_escape, text.splitlines())) + "</pre>"


def html_lines(lines: Sequence[str]) -> str:
    return f"<p>{'<br>'.join(map(_escape, lines))}</p>"


def element_name(node: str, label: Any) -> str:
    return node if label is None else f"{node}[{', '.join(map(str, label)) if isinstance(label, tuple) else label}]"


def preamble(summary: Summary) -> list[str]:
    """What was observed, and what went unused."""
    observed = [f"{name} ({seen:,} of {total:,})" for name, (seen, total) in summary.observed.items()]
    lines = [f"Observed: {listing(observed, 12) or 'nothing'}."]
    if summary.revised:
        lines.append(f"Revised: {listing(summary.revised, 12)}.")
    lines.append(f"Unused columns: {listing(summary.unused, 12) or 'none'}.")
    return lines


def summary_cells(summary: Summary) -> tuple[list[str], list[list[str]]]:
    names, rows = summary.column_names, []
    for section in summary.sections:
        columns = {name: each.tolist() for name, each in section.columns.items()}
        labels = section.joined_labels
        for k, label in enumerate(labels):
            row = {name: each[k] for name, each in columns.items()}
            scales = {
                "prior_mean": row.get("prior_sd"),
                "mean": row["sd"],
                "lower": row["sd"],
                "upper": row["sd"],
            }
            cells = [
                figure(row[name], math.inf if scales.get(name) is None else scales[name]) if name in row else ""
                for name in names
            ]
            rows.append([element_name(section.node, label), *cells])
        if len(labels) < section.total:
            rows.append([f"... and {section.total - len(labels):,} more of {section.node}"])
    return ["", *(name.replace("_", " ") for name in names)], rows


def summary_rows(summary: Summary) -> Iterator[list[Any]]:
    """At full precision, under a header."""
    names = summary.column_names
    yield ["node", "label", *names]
    for section in summary.sections:
        labels = [", ".join(map(str, each)) if isinstance(each, tuple) else each for each in section.joined_labels]
        columns = [
            section.columns[name].tolist() if name in section.columns else [None] * len(labels) for name in names
        ]
        yield from ([section.node, *row] for row in zip(labels, *columns, strict=True))


def frame_cells(frame: Any, names: Sequence[Any]) -> tuple[list[str], list[list[str]]]:
    """A data frame's cells under these names for its rows."""
    rows = zip(names, *(frame.iloc[:, k].tolist() for k in range(frame.shape[1])), strict=True)
    cells = [
        [figure(each) if isinstance(each, float) else "" if each is None else str(each) for each in row] for row in rows
    ]
    return ["", *(str(name).replace("_", " ") for name in frame.columns)], cells
