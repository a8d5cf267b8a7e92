"""Give a node's scores their correlations: through hidden factors, or as a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from previse.engines.arrays import Array, Rows
from previse.engines.gaussian.roots import Root
from previse.engines.marginals import hermite
from previse.engines.marginals.marginal import Marginal
from previse.engines.terms.algebra import reduce
from previse.engines.terms.term import Linear
from previse.engines.terms.traversal import take
from previse.inference.building.assembly import Ledger
from previse.inference.building.coherence import coherent_root
from previse.inference.building.groups import Levels
from previse.inference.building.pairs import maximum_entropy
from previse.inference.building.scores import (
    Expansions,
    achieved_range,
    common_loadings,
    explain_indefinite,
    solve_pairs,
)
from previse.inference.building.site import Site


def impose_root(ledger: Ledger, scores: Linear, root: Root) -> None:
    """Each run of scores, as long as the root is high, has the variance root·root′."""
    side, whitener = len(root.root), root.whitener
    copies = scores.size // side

    def through(matrix: Array) -> Any:
        return reduce("sum", Rows(sparse.kron(sparse.eye_array(copies), Rows(matrix), "csr")), scores)

    ledger.normal(through(whitener), 1.0)
    ledger.log_factors.append(-copies * float(np.log(np.diag(root.root[root.free])).sum()))
    following = np.delete(np.arange(side), root.free)
    if len(following):
        weights = -root.root[following] @ whitener
        weights[abs(weights) < 1e-14 * (abs(root.root[following]) @ abs(whitener))] = 0.0
        weights[np.arange(len(following)), following] = 1.0
        ledger.constrain(through(weights))


def impose_levels(site: Site, scores: Linear, levels: Levels, marginal: Marginal | None, free: Array) -> None:
    """Each group has a hidden factor, which adds to its members' correlations what the outer ones do not give."""
    ledger, explained = site.assembly.prior, np.zeros(scores.size)
    loadings: list[Array] = []
    if len(free) < 2 or not any(levels.correlations):
        ledger.normal(scores, 1.0)
        return
    expansions = Expansions.of(marginal, free)
    for group, corr in zip(levels.groups, levels.correlations, strict=True):
        added = np.zeros(scores.size)
        by_shape = common_loadings(expansions, corr) ** 2 if corr else np.zeros(len(expansions.series))
        loadings.append(np.sqrt(np.maximum(by_shape - sum(each**2 for each in loadings), 0.0)))
        added[free] = loadings[-1][expansions.code]
        if not added.any():
            continue
        low, high = achieved_range(expansions, np.column_stack(loadings), corr)
        if high - low > 1e-6:
            site.program.notes.append(
                f"{site.node.name}: the correlation {corr:g} is met on average, from {low:.3g} to {high:.3g}."
            )
        factors = site.assembly.latents(int(group.max()) + 1)
        ledger.normal(factors, 1.0)
        scores, explained = scores - added * take(factors, group), explained + added**2
    ledger.normal(scores, np.sqrt(np.where(explained < 1 - 1e-15, 1 - explained, 0.0)))


def score_matrices(
    site: Site, stated: Array, listed: Array | None, marginal: Marginal | None
) -> list[tuple[Array, Array, Root]]:
    """For each set of copies whose marginals are alike: their elements, score correlations and root."""
    side = len(stated)
    root = coherent_root(stated, site.label) if listed is None else None
    everyone = Expansions.of(marginal, np.arange(site.size))
    kinds, kind = (
        np.unique(everyone.code.reshape(-1, side), axis=0, return_inverse=True)
        if marginal
        else ([everyone.code[:side]], np.zeros(site.size // side))
    )
    found = []
    for k, code in enumerate(kinds):
        elements = (np.flatnonzero(np.ravel(kind) == k)[:, None] * side + np.arange(side)).ravel()

        def namer(element: int, elements: Array = elements) -> str:
            return site.label(elements[element])

        own = Expansions(everyone.series, code)
        scores = solve_pairs(own, own, stated, (namer, namer))
        if listed is not None:
            scores = maximum_entropy(site, scores, listed)
            taken = hermite.correlation(own.series[code, None], own.series[code], scores)[~listed]
            site.program.notes.append(
                f"{site.node.name}: the {len(taken) // 2:,} unlisted correlations run from {taken.min():.3g} to "
                f"{taken.max():.3g}, by maximum entropy."
            )
        found.append(
            (
                elements,
                scores,
                root if root and scores is stated else coherent_root(scores, namer, explain_indefinite),
            )
        )
    return found
