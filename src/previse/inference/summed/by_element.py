"""A network of summed nodes for each element of a plate. With its data, each copy is one source."""

from __future__ import annotations

from collections.abc import Callable

from previse.errors import ModelError, located
from previse.inference.binding.values import Axes
from previse.inference.building.program import Variable
from previse.inference.building.site import Site
from previse.inference.summed.chances import Entries
from previse.inference.summed.group import (
    Group,
)
from previse.inference.summed.network import Network, read_tables
from previse.language.graph import Node


def build_by_element(group: Group, site_of: Callable[[Node], Site]) -> list[Variable]:
    sites = [site_of(node) for node in group.summed]
    tables = read_tables(group, sites)
    network = Network(group, _common_plate(group, sites, [entries for _, entries in tables.values()]), sites, tables)
    network.read_emissions(site_of)
    if network.findings or any(each.observed is not None for each in network.emissions):
        sites[0].program.likelihoods.append(network.likelihood())
    return network.variables()


def _common_plate(group: Group, sites: list[Site], entries: list[Entries]) -> Axes:
    """That of `over=`; or else the shape of the nodes' tables and data."""
    plated = [site for site in sites if site.over is not None]
    for site in sites if plated else ():
        inherits = site.over is None and group.tables.nodes.keys() & set(site.node.parents)
        if not inherits and repr(site.node.definition.over) != repr(plated[0].node.definition.over):
            raise ModelError(
                f"{site.node.place}: it is joined to {plated[0].node.name}, so it needs the same over=. Add that."
            )
    if plated:
        return plated[0].over or ()
    with located(sites[0].node.place):
        data = [site.data for site in sites if site.data is not None]
        return sites[0].evaluator.align([*data, *(each for table in entries for each in table.values())])
