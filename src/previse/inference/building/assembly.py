"""The second-order block as it is put together: latent variables, and rows from the prior and from evidence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from previse.engines.arrays import LOG_2PI, Array, Rows, make_rows, stack_rows, starts_of, unit_rows, widen
from previse.engines.gaussian.block import Gaussian, Parameters, Potential, analyse, solve
from previse.engines.gaussian.substitution import Contradiction, Substitution, substitute
from previse.engines.terms.term import Linear
from previse.engines.terms.traversal import Recurse, rewriter, take
from previse.errors import ImpossibleEvidenceError, IncoherentError
from previse.inference.building.chain_prior import ChainPrior

#: Names an element in a message.
Namer = Callable[[int], str]


def unnamed(_: int) -> str:
    return "a constraint of the model"


@dataclass
class Ledger:
    """Factors of a density over the latent variables."""

    rows: list[Rows] = field(default_factory=list)
    parameters: list[Parameters] = field(default_factory=list)
    constraints: list[tuple[Linear, Array, Namer]] = field(default_factory=list)
    #: Logs of constant factors. Costly ones are functions, called only if the evidence is asked for.
    log_factors: list[float | Callable[[], float]] = field(default_factory=list)

    def add(self, residual: Linear, weights: Any, slopes: Any = 0.0) -> None:
        """exp(slope·residual − ½·weight·residual²)."""
        self.rows.append(residual.forms)
        full = (np.broadcast_to(np.asarray(each, float), residual.size) for each in (weights, -residual.offset, slopes))
        self.parameters.append(Parameters(*full))

    def constrain(self, residual: Linear, magnitudes: Any = 0.0, namer: Namer = unnamed) -> None:
        """A delta function. `magnitudes` are those of numbers that cancelled in the residual's offset."""
        if residual.size:
            self.constraints.append((residual, abs(residual.offset) + magnitudes, namer))

    def normal(self, residual: Linear, sd: Any, magnitudes: Any = 0.0, namer: Namer = unnamed) -> None:
        """Each element of the residual is normal about zero. An sd of zero is exact and an infinite one is flat."""
        if not np.ndim(sd) and 0 < sd < np.inf:
            self.add(residual, 1 / (sd * sd))
            self.log_factors.append(-residual.size * (float(np.log(sd)) + 0.5 * LOG_2PI))
            return
        sd = np.broadcast_to(sd, residual.size)
        noisy = (sd > 0) & (sd < np.inf)
        if not noisy.all():
            exact = np.flatnonzero(sd == 0)
            self.constrain(take(residual, exact), take(magnitudes, exact), lambda k: namer(exact[k]))
            residual, sd = take(residual, np.flatnonzero(noisy)), sd[noisy]
        self.add(residual, 1 / (sd * sd))
        self.log_factors.append(lambda: -float(np.log(sd).sum()) - 0.5 * len(sd) * LOG_2PI)

    def log_factor(self) -> float:
        return float(sum(each() if callable(each) else each for each in self.log_factors))

    def plus(self, other: Ledger) -> Ledger:
        return Ledger(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Reduced:
    """A block once its short constraints are substituted, and the way from the original variables to its own."""

    potential: Potential
    substitution: Substitution
    original_width: int

    def linear(self, term: Linear) -> Linear:
        shift, forms = self.substitution.apply(widen(term.forms, self.original_width))
        return Linear(term.offset if self.substitution.basis is None else term.offset + shift, forms)

    def in_original_variables(self, forms: Rows) -> Rows:
        """Substitution keeps some variables as they were, so a form in those is one in the originals."""
        return make_rows(forms.data, self.substitution.kept[forms.indices], forms.indptr, self.original_width)

    def rewriter(self) -> Recurse:
        return rewriter(lambda term, _: self.linear(term) if isinstance(term, Linear) else None)


class Assembly:
    def __init__(self) -> None:
        self.width, self.may_be_flat = 0, False
        self.prior, self.evidence = Ledger(), Ledger()
        self.chains: list[ChainPrior] = []
        #: Runs of standard normal variables, each the noise of a predicted reading. They are not in `prior`.
        self.noises: list[range] = []
        self._solved_prior: tuple[int, Reduced, Gaussian] | None = None

    def latents(self, size: int, present: Array | None = None) -> Linear:
        """New variables, for all the elements or for those that are marked."""
        first = self.width
        if present is None or present.all():
            self.width += size
            return Linear(np.zeros(size), unit_rows(np.arange(first, self.width, dtype=np.int32), self.width))
        starts = starts_of(present)
        self.width += int(starts[-1])
        return Linear(np.zeros(size), make_rows(np.ones(starts[-1]), np.arange(first, self.width), starts, self.width))

    def whole_prior(self) -> Ledger:
        rest = Ledger()
        for run in self.noises:
            rest.normal(Linear(np.zeros(len(run)), unit_rows(np.arange(run.start, run.stop), run.stop)), 1.0)
        for chain in self.chains:
            for residual, sd in chain.residuals():
                rest.normal(residual, sd)
        return self.prior.plus(rest)

    def reduce(self, ledger: Ledger) -> Reduced:
        residuals = [residual for residual, _, _ in ledger.constraints]
        potential = Potential(
            stack_rows(ledger.rows, self.width),
            Parameters.join(ledger.parameters),
            stack_rows([each.forms for each in residuals], self.width),
            -np.concatenate([np.zeros(0), *(each.offset for each in residuals)]),
            self.may_be_flat,
        )
        try:
            magnitudes = np.concatenate([np.zeros(0), *(each for _, each, _ in ledger.constraints)])
            return Reduced(*substitute(potential, magnitudes), self.width)
        except Contradiction as error:
            starts = starts_of([each.size for each in residuals])
            block = int(np.searchsorted(starts, error.index, side="right")) - 1
            raise ImpossibleEvidenceError(
                f"{ledger.constraints[block][2](error.index - starts[block])} contradicts the model or another "
                "exact observation, which already fixes it at another value. Correct it, or give it some noise."
            ) from None

    def solved_prior(self) -> tuple[Reduced, Gaussian]:
        """The prior of all that has been built so far."""
        stamp = self.width + len(self.prior.rows)
        if self._solved_prior is None or self._solved_prior[0] != stamp:
            reduced = self.reduce(self.whole_prior())
            gaussian = solve(analyse(reduced.potential))
            if gaussian is None:
                raise IncoherentError("the prior's precision is not positive semi-definite. Correct precision=.")
            self._solved_prior = stamp, reduced, gaussian
        return self._solved_prior[1:]

    def prior_moments(self, term: Linear) -> tuple[Array, Array, Array]:
        """The mean, the covariance, and the directions (columns) along which the prior is flat."""
        reduced, gaussian = self.solved_prior()
        term = reduced.linear(term)
        flat = gaussian.flat_loadings(term.forms)
        covariance = gaussian.covariance(term.forms)
        fixed = gaussian.variances(term.forms) == 0 if gaussian.held.size else np.zeros(term.size, bool)
        covariance[fixed] = covariance[:, fixed] = 0.0
        return (
            term.offset + term.forms @ gaussian.mean,
            covariance,
            flat[:, np.unique(flat.indices)].toarray(),
        )
