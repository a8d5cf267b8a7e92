"""Results as data frames. pandas is imported only when one is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from previse.results.estimates import Summary
from previse.views.tables import element_name

if TYPE_CHECKING:
    import pandas


def summary_frame(summary: Summary) -> pandas.DataFrame:
    import pandas

    frames = []
    for section in summary.sections:
        labels, node = section.joined_labels, section.node
        names = (
            [f"{node}[{each}]" for each in labels]
            if len(section.labels) == 1
            else [element_name(node, each) for each in labels]
        )
        index = pandas.Index(names)
        frames.append(
            pandas.DataFrame({"node": node, "label": pandas.Series(labels, index, object)} | section.columns, index)
        )
    return pandas.concat(frames) if frames else pandas.DataFrame(columns=["node", "label", *summary.column_names])
