"""Beliefs about any term, from the independent parts of an updated block.

Linear terms, sums of atoms and products of two atoms are answered by algebra and quadrature. Anything
else is answered from quasi-random draws, in independent batches that give its Monte Carlo error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse, special

from previse.engines.arrays import Array, Rows, entry_rows, row_lengths, starts_of, unit_rows, widen
from previse.engines.beliefs.atoms import Additive, Atoms, as_additive, as_atoms
from previse.engines.beliefs.part import Against, IntegratedPart, Part
from previse.engines.kinematics.components import renumber
from previse.engines.kinematics.sampling import ISLANDS
from previse.engines.terms.algebra import apply, concatenate
from previse.engines.terms.term import Linear, Term, is_call, linear_leaves, walk
from previse.engines.terms.traversal import evaluate, touches
from previse.errors import TooLargeError

#: Numbers that one batch of draws may hold, and the most and fewest draws in a batch.
_BATCH_NUMBERS, _MOST_DRAWS, _FEWEST_DRAWS = 2**22, 2**13, 2**6


@dataclass(frozen=True)
class Estimate:
    """Means and variances. If they came from draws, also the standard errors of the mean and of the sd."""

    mean: Array
    variance: Array
    errors: tuple[Array, Array] | None = None


class Belief:
    def __init__(self, parts: list[Part], width: int) -> None:
        self.parts, self.width = parts, width

    @cached_property
    def _part_of(self) -> Array:
        part = np.empty(self.width, np.int64)
        for k, each in enumerate(self.parts):
            part[each.variables] = k
        return part

    def _touched(self, forms: Rows) -> Iterator[tuple[Any, Rows]]:
        """Each part that the forms reach, with the forms in its own variables."""
        reached = range(1) if len(self.parts) == 1 else np.flatnonzero(np.bincount(self._part_of[forms.indices]))
        for k in reached if forms.nnz else ():
            yield self.parts[k], renumber(widen(forms, self.width), self.parts[k].variables)

    def parts_under(self, term: Term) -> Array:
        """The numbers of the parts on which a term depends."""
        columns = np.concatenate([leaf.forms.indices for leaf in linear_leaves(term)])
        return np.flatnonzero(np.bincount(self._part_of[columns]))

    def is_sampled(self, term: Term) -> bool:
        sampled = [k for k, part in enumerate(self.parts) if part.stored_draws]
        return bool(sampled) and bool(np.isin(sampled, self.parts_under(term)).any())

    def flat_loadings(self, forms: Rows) -> Rows:
        """How forms move along the directions that nothing determines."""
        found = [part.flat_loadings(renumber(widen(forms, self.width), part.variables)) for part in self._flat_parts]
        return sparse.hstack([Rows((forms.shape[0], 0)), *found], "csr")

    @cached_property
    def _flat_parts(self) -> list[Part]:
        return [part for part in self.parts if part.flat_loadings(Rows((0, len(part.variables)))) is not None]

    def unidentified(self, term: Term) -> Array:
        if not self._flat_parts:
            return np.zeros(term.size, bool)
        return touches(term, lambda leaf: row_lengths(self.flat_loadings(leaf.forms)) > 0)

    def moments(self, term: Term) -> Estimate:
        with np.errstate(all="ignore"):
            exact = None if self.is_sampled(term) else self._integrated(term) or self._product(term)
            return Estimate(*exact) if exact is not None else self._from_draws(term)

    def _integrated(self, term: Term) -> tuple[Array, Array] | None:
        if isinstance(term, Linear):
            mean, variance = term.offset + 0.0, np.zeros(term.size)
            for part, forms in self._touched(term.forms):
                more = part.linear_moments(forms)
                mean, variance = mean + more[0], variance + more[1]
            return mean, variance
        atoms = as_atoms(term, self.width)
        found = None if atoms is None else self._atom_moments(atoms)
        additive = None if found is not None else as_additive(term, self.width)
        if additive is None:
            return found
        _, mix, atoms = additive.joined(self.width)
        found, spread = self._atom_moments(atoms), self._spread(additive, "itself")
        if found is None or spread is None:
            return None
        return self.moments(additive.linear).mean + mix @ found[0], spread

    def _shared_out(self, atoms: Atoms) -> list[tuple[Any, Array, Atoms]] | None:
        """Each part with its own atoms, or None if some atom's distribution is not at hand in one part."""
        owner, rows = np.full(atoms.count, -1), entry_rows(atoms.forms)
        owner[rows] = self._part_of[atoms.forms.indices]
        if (owner[rows] != self._part_of[atoms.forms.indices]).any():
            return None
        shares = []
        for k in np.flatnonzero(np.bincount(owner + 1)[1:]):
            at, part = np.flatnonzero(owner == k), self.parts[k]
            own = atoms.take(at)
            own = own.with_forms(renumber(own.forms, part.variables))
            if not (isinstance(part, IntegratedPart) and part.takes_curves(own.forms)):
                return None
            shares.append((part, at, own))
        return shares

    def _atom_moments(self, atoms: Atoms) -> tuple[Array, Array] | None:
        shares = self._shared_out(atoms)
        if shares is None:
            return None
        mean, variance = np.zeros((2, atoms.count))
        known = np.flatnonzero(row_lengths(atoms.forms) == 0)
        if len(known):
            mean[known] = atoms.values(known, np.zeros((len(known), 1)))[:, 0]
        for part, at, own in shares:
            mean[at], variance[at] = part.moments(own)
        return mean, variance

    def _spread(self, additive: Additive, against: Against) -> Array | None:
        forms, mix, atoms = additive.joined(self.width)
        shares = self._shared_out(atoms)
        if shares is None:
            return None
        size = forms.shape[0]
        total = np.zeros((size, size) if against == "all" else size)
        curved = {id(part): (at, own) for part, at, own in shares}
        for part in {id(p): p for p in [*(p for p, _, _ in shares), *(p for p, _ in self._touched(forms))]}.values():
            none = np.zeros(0, np.int64)
            at, own = curved.get(id(part), (none, Atoms(Rows((0, len(part.variables))), none)))
            spread = part.spread(
                renumber(forms, part.variables), mix if len(at) == atoms.count else mix[:, at], own, against
            )
            if spread is None:
                return None
            total += spread
        return total

    def _product(self, term: Any) -> tuple[Array, Array] | None:
        """E(xy) and E(x²y²), each from a covariance."""
        if is_call(term, "subtract") and not isinstance(term.arguments[0], Term):
            inner = self._product(term.arguments[1])
            return None if inner is None else (term.arguments[0] - inner[0], inner[1])
        if not (is_call(term, "multiply") or is_call(term, "divide")):
            return None
        x, y = term.arguments
        y = y if is_call(term, "multiply") else 1 / y
        if not (isinstance(x, Term) and isinstance(y, Term)):
            inner, factor = self._product(x if isinstance(x, Term) else y), y if isinstance(x, Term) else x
            return None if inner is None else (factor * inner[0], factor**2 * inner[1])
        first, second = self._mean_product(x, y), self._mean_product(apply("square", x), apply("square", y))
        # The difference needs more digits than quadrature gives, when the product is nearly certain.
        if first is None or second is None or not (second - first**2 > 1e-4 * second).all():
            return None
        return first, second - first**2

    def _mean_product(self, x: Term, y: Term) -> Array | None:
        one, other = self._integrated(x), self._integrated(y)
        if one is None or other is None:
            return None
        x_sd, y_sd = (np.sqrt(np.where(each[1] > 0, each[1], 1.0)) for each in (one, other))
        both = self._integrated(x / x_sd + y / y_sd)
        if both is None:
            return None
        return one[0] * other[0] + 0.5 * (both[1] - one[1] / x_sd**2 - other[1] / y_sd**2) * x_sd * y_sd

    def covariance(self, term: Term) -> Array:
        with np.errstate(all="ignore"):
            additive = None if self.is_sampled(term) else as_additive(term, self.width)
            found = None if additive is None else self._spread(additive, "all")
            return np.atleast_2d(np.cov(self._all_draws(term), bias=True)) if found is None else 0.5 * (found + found.T)

    def covariance_with(self, target: Any, terms: list[Any]) -> Array:
        """Of one quantity with each element of some terms, in time linear in their size."""
        whole, size = [target, *terms], 1 + sum(each.size for each in terms)
        if not isinstance(target, Term):
            return np.zeros(size - 1)
        with np.errstate(all="ignore"):
            sums = [None if self.is_sampled(each) else as_additive(each, self.width) for each in whole]
            if all(sums):
                starts = starts_of([each.size for each in whole])
                placed = [
                    a.mapped(unit_rows(np.arange(*starts[k : k + 2]), size).T.tocsr()) for k, a in enumerate(sums) if a
                ]
                found = self._spread(functools.reduce(Additive.plus, placed), "first")
                if found is not None:
                    return found[1:]
            draws = self._all_draws(cast(Term, concatenate(whole)))
            draws -= draws.mean(axis=1, keepdims=True)
            return draws[1:] @ draws[0] / draws.shape[1]

    def quantiles(self, term: Term, chances: Array) -> Array:
        """By element and chance. A monotone function of one form takes its quantiles from the form's."""
        atoms = None if self.is_sampled(term) else as_atoms(term, self.width)
        shares = None if atoms is None else self._shared_out(atoms)
        if atoms is not None and shares is not None:
            probes = np.linspace(-4.5, 4.5, 0 if isinstance(term, Linear) else 13)
            scores = np.concatenate([special.ndtri(chances), -special.ndtri(chances), probes])
            places = np.zeros((term.size, len(scores)))
            with np.errstate(all="ignore"):
                for part, at, own in shares:
                    places[at] = part.quantiles(own, np.broadcast_to(scores, (len(at), len(scores))))
                values = atoms.values(np.arange(term.size), places)
                steps = np.diff(values[:, np.argsort(scores)], axis=1)
            rising, falling = (steps >= 0).all(axis=1), (steps <= 0).all(axis=1)
            if (rising | falling).all():
                return np.where(
                    np.reshape(rising, (-1, 1)), values[:, : len(chances)], values[:, len(chances) : 2 * len(chances)]
                )
        with np.errstate(invalid="ignore"):
            return np.quantile(self._all_draws(term), chances, axis=1).T

    def draw(self, terms: list[Any], count: int, rng: np.random.Generator) -> list[Array]:
        """Joint draws of quantities, each by element and draw."""
        return self._sampler(terms)[1](lambda size: rng.standard_normal((size, count)), None)

    def _sampler(
        self, terms: list[Any]
    ) -> tuple[list[Part], Callable[[Callable[[int], Array], int | None], list[Array]]]:
        """The parts that the terms reach, and a function from a source of noise and a batch to draws."""
        leaves = linear_leaves(*terms)
        wanted = np.unique(np.concatenate([np.zeros(0, np.int32), *(leaf.forms.indices for leaf in leaves)]))
        forms = {id(leaf): renumber(widen(leaf.forms, self.width), wanted) for leaf in leaves}
        owner = self._part_of[wanted]
        places = [(self.parts[k], np.flatnonzero(owner == k)) for k in np.unique(owner)]
        own = [np.searchsorted(part.variables, wanted[at]) for part, at in places]
        sizes = [part.noise_size(each) for (part, _), each in zip(places, own, strict=True)]

        def draw(normals: Callable[[int], Array], batch: int | None) -> list[Array]:
            noise = normals(sum(sizes))
            latents = np.empty((len(wanted), noise.shape[1]))
            for (part, at), each, share in zip(places, own, np.split(noise, np.cumsum(sizes)[:-1]), strict=False):
                latents[at] = part.draw(each, share, batch)
            return [evaluate(term, lambda leaf: leaf.offset[:, None] + forms[id(leaf)] @ latents) for term in terms]

        return [part for part, _ in places], draw

    def _batches(self, term: Term) -> Iterator[Array]:
        parts, draw = self._sampler([term])
        breadth = max(max(each.size for each in walk(term)), *(leaf.forms.nnz for leaf in linear_leaves(term)), 1)
        count = max([part.stored_draws for part in parts], default=0) or min(_MOST_DRAWS, _BATCH_NUMBERS // breadth)
        if count < _FEWEST_DRAWS:
            raise TooLargeError(
                f"it needs draws of {breadth:,} numbers at once, and the limit is "
                f"{_BATCH_NUMBERS // _FEWEST_DRAWS:,}. Ask about fewer elements, or about a sum."
            )
        for batch in range(ISLANDS):
            yield draw(lambda size, batch=batch: _quasi_normals(size, int(np.log2(count)), batch), batch)[0]  # type: ignore[misc]

    def _all_draws(self, term: Term) -> Array:
        return np.hstack(list(self._batches(term)))

    def _from_draws(self, term: Term) -> Estimate:
        means, variances = np.stack([(each.mean(axis=1), each.var(axis=1)) for each in self._batches(term)], axis=1)
        mean = means.mean(axis=0)
        variances = variances + (means - mean) ** 2
        variance = variances.mean(axis=0)
        errors = (each.std(axis=0, ddof=1) / np.sqrt(ISLANDS) for each in (means, variances))
        return Estimate(
            mean, variance, (next(errors), next(errors) / np.where(variance > 0, 2 * np.sqrt(variance), 1.0))
        )


def _quasi_normals(size: int, doublings: int, batch: int) -> Array:
    """A scrambled Sobol sequence in the leading dimensions, and plain random numbers in the rest."""
    from scipy.stats import qmc

    rng, leading = np.random.default_rng([batch, size]), min(size, 128)
    normals = rng.standard_normal((size, 2**doublings))
    if leading:
        normals[:leading] = special.ndtri(qmc.Sobol(leading, rng=rng).random_base2(doublings).T + 2.0**-31)
    return normals
