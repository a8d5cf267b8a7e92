"""Draws in other forms: a tree that ArviZ reads, and densities on a grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from previse.api.arguments import whole_number
from previse.engines.terms.term import Term
from previse.engines.terms.traversal import evaluate_at
from previse.errors import ModelError, extra
from previse.inference.integration.fitted import Fitted

if TYPE_CHECKING:
    from previse.api.posterior import Posterior


def own_chains(posterior: Posterior) -> dict[str, np.ndarray] | None:
    """The sampler's draws by chain, if they hold every node."""
    solution = None if posterior._case.graph.has_discrete else posterior._solution
    if not isinstance(solution, Fitted) or not (cloud := solution.belief.cloud).chains:
        return None
    contents = {name: solution.program.variables[name].content for name in posterior}
    return {
        name: evaluate_at(solution.moments_of(each), cloud.points)
        .T.reshape(-1, cloud.chains, *posterior[name].shape)
        .swapaxes(0, 1)
        for name, each in contents.items()
        if isinstance(each, Term)
    }


def to_datatree(posterior: Posterior, count: int, rng: np.random.Generator) -> Any:
    xarray = extra("xarray", "arviz")
    drawn = own_chains(posterior) or {
        name: e.reshape(4, count, *e.shape[1:]) for name, e in posterior.draws(4 * count, rng).items()
    }
    groups: dict[str, dict[str, Any]] = {"posterior": {}, "observed_data": {}}
    for name in posterior:
        quantity = posterior[name]
        lists = (
            []
            if quantity.labels is None
            else quantity.labels
            if isinstance(quantity.labels, tuple)
            else [quantity.labels]
        )
        coords = {f"{name}_dim_{k}": each for k, each in enumerate(lists)}
        observed = None if hasattr(quantity, "states") else quantity.variable.observed
        if observed is not None:
            groups["observed_data"][name] = xarray.DataArray(observed.reshape(quantity.shape), coords, list(coords))
        if name in drawn and (observed is None or np.isnan(observed).any()):
            leading = dict(zip(("chain", "draw"), map(np.arange, drawn[name].shape), strict=False))
            groups["posterior"][name] = xarray.DataArray(drawn[name], leading | coords, [*leading, *coords])
    return xarray.DataTree.from_dict({group: xarray.Dataset(each) for group, each in groups.items() if each})


class Surface(NamedTuple):
    """A density at the centres of cells: one axis of `values` for each array of `axes`."""

    axes: tuple[np.ndarray, ...]
    values: np.ndarray


def density_of(posterior: Posterior, targets: tuple[str, ...], bins: int | None) -> Surface:
    if len(targets) not in (1, 2):
        raise ModelError('density takes one or two quantities, as in density("T1", "T2").')
    bins = (80, 40)[len(targets) - 1] if bins is None else whole_number(bins, "bins")
    pair = posterior.evaluate(f"[{', '.join(targets)}]")
    if pair.shape != (len(targets),):
        raise ModelError(f'each must be one quantity, such as "{targets[0]}[label]".')
    values = pair._solution.draw_nodes([pair.name], 100_000, np.random.default_rng(0))[0]
    ends = np.quantile(values, [0.0005, 0.9995], axis=1).T
    counts, edges = np.histogramdd(values.T, bins, ends.tolist())
    volume = np.prod([each[1] - each[0] for each in edges])
    return Surface(tuple((each[1:] + each[:-1]) / 2 for each in edges), counts / values.shape[1] / volume)
