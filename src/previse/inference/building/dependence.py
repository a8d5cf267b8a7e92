"""Give a node's scores their correlations: none, one common factor, or a matrix."""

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
from previse.errors import IncoherentError, TooLargeError
from previse.inference.building.assembly import Ledger
from previse.inference.building.coherence import coherent_root
from previse.inference.building.pairs import maximum_entropy
from previse.inference.building.scores import Expansions, common_loadings, explain_indefinite, solve_pairs
from previse.inference.building.site import MOST_DENSE, Site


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


def one_number(site: Site, scores: Linear, corr: float, marginal: Marginal | None, free: Array) -> Array | None:
    """Impose one correlation between all the free scores. If it needs a matrix, return that instead."""
    count, ledger = len(free), site.assembly.prior
    if corr < 0 and count > 1:
        if corr < -1 / (count - 1) - 1e-12:
            raise IncoherentError(
                f"{count:,} quantities cannot all have the correlation {corr:g}. "
                f"It must lie in [{-1 / (count - 1):.4g}, 1]."
            )
        return equal_correlations(site, corr, free)
    if corr == 0 or count < 2:
        ledger.normal(scores, 1.0)
        return None
    loadings = np.zeros(scores.size)
    loadings[free], (low, high) = common_loadings(Expansions.of(marginal, free), corr)
    if high - low > 1e-6:
        site.program.notes.append(
            f"{site.node.name}: one common factor gives correlations from {low:.3g} to {high:.3g}."
        )
    factor = site.assembly.latents(1)
    ledger.normal(factor, 1.0)
    ledger.normal(scores - loadings * take(factor, np.zeros(scores.size, np.int32)), np.sqrt(1 - loadings**2))
    return None


def equal_correlations(site: Site, corr: float, free: Array) -> Array:
    if site.size > MOST_DENSE:
        raise TooLargeError(f"this correlation needs a full matrix, so at most {MOST_DENSE:,} elements. Use arcs.")
    matrix = np.zeros((site.size, site.size))
    matrix[np.ix_(free, free)] = corr
    np.fill_diagonal(matrix, 1.0)
    return matrix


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
