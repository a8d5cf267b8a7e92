"""The Met Office's historic station files, whose columns are set apart by spaces under a row of units."""

from __future__ import annotations

_HEADER = ["yyyy", "mm", "tmax", "tmin", "af", "rain", "sun"]


def as_station_table(lines: list[str]) -> list[str] | None:
    """The same lines as CSV, or None if they are not such a file.

    `---` is missing. The marks on estimated values (*) and on other instruments (#, $) are dropped, and whatever
    follows the last column is the column `note`.
    """
    start = next((k for k, line in enumerate(lines[:20]) if line.split() == _HEADER), None)
    if start is None or "degC" not in "".join(lines[start + 1 : start + 2]):
        return None
    table = ["\n"] * start + [",".join([*_HEADER, "note"]) + "\n", "\n"]
    for cells in (line.replace(",", " ").split() for line in lines[start + 2 :]):
        values = ["" if each == "---" else each.rstrip("*#$") for each in cells[: len(_HEADER)]]
        closed = " ".join(cells).casefold() == "site closed"
        table.append("\n" if closed or not cells else ",".join([*values, " ".join(cells[len(_HEADER) :])]) + "\n")
    return table
