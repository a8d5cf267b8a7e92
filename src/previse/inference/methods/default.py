"""The default update. Each independent part of the block gets the cheapest method that is right for it.

A part with no source is Gaussian. One that hangs on a common factor is integrated over it. The rest are
iterated and checked, and sampled if the check fails.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from previse.engines.arrays import Array, Rows, row_lengths
from previse.engines.beliefs.atoms import Atoms, as_atoms, join_atoms
from previse.engines.beliefs.factor_part import FactorPart
from previse.engines.beliefs.gaussian_part import GaussianPart
from previse.engines.beliefs.sampled_part import SampledPart
from previse.engines.gaussian.block import BlockPlan, Gaussian, analyse, solve
from previse.engines.kinematics import accuracy
from previse.engines.kinematics.common_factor import integrate_factor
from previse.engines.kinematics.components import Components, Piece, renumber
from previse.engines.kinematics.increments import Increment, Projection
from previse.engines.kinematics.iteration import Iteration, State
from previse.engines.kinematics.neighbours import Neighbour, iterate_from
from previse.engines.kinematics.rivals import covering, find_rival, spanning
from previse.engines.kinematics.sampling import sample
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.star import make_star
from previse.engines.kinematics.tilting import SourceFailure
from previse.engines.terms.coordinates import identify
from previse.engines.terms.term import Curve, Linear, Term, walk
from previse.errors import ConvergenceError
from previse.inference.building.assembly import Reduced
from previse.inference.building.program import Program
from previse.inference.methods.exact import Solved, gaussian_part, no_commutative_solution
from previse.results.plan import Step

#: Up to this many common factors are integrated one by one. More are iterated together first.
_FEW_FACTORS = 16


@dataclass(frozen=True)
class _Attempt:
    plan: BlockPlan
    projection: Projection
    #: None if iteration could not start, or met a source that quadrature cannot take.
    iteration: Iteration | None

    @cached_property
    def rival(self) -> State | None:
        return find_rival(self.plan, self.iteration.state) if self.iteration else None


class Planner:
    def __init__(
        self, program: Program, reduced: Reduced, groups: list[Sources], rng: np.random.Generator, ess: int
    ) -> None:
        self._program, self._reduced, self._rng, self._ess = program, reduced, rng, ess
        self.components = Components(reduced.potential, groups)

    def solve(self, method: str, wide_sums: bool) -> Iterator[Solved]:
        """`wide_sums` says that sums of very many non-normal quantities will be asked for."""
        parts = self.components
        labels = np.flatnonzero(parts.size)
        quiet, sourced = labels[parts.sources[labels] == 0], labels[parts.sources[labels] > 0]
        for label in quiet[parts.size[quiet] > 4000] if wide_sums else ():
            for solved in self._by_factor(label):
                quiet = quiet[quiet != label]
                yield solved
        if len(quiet):
            piece = parts.piece(quiet)
            yield gaussian_part(self._program, piece.variables, piece.potential)
        if method == "auto":
            stars = sourced[self._hubs[sourced] >= 0] if self._may_have_stars(sourced) else sourced[:0]
            for label in stars if len(stars) <= _FEW_FACTORS else ():
                for solved in self._by_factor(label):
                    sourced = sourced[sourced != label]
                    yield solved
            yield from self._checked(sourced)
        elif len(sourced):
            piece = parts.piece(sourced)
            attempt = self._attempt(piece)
            yield (self._sampled(piece, attempt, "as asked") if method == "mcmc" else self._unchecked(piece, attempt))

    def _may_have_stars(self, labels: Array) -> bool:
        return bool((self.components.size[labels] > 1).any())

    @cached_property
    def _hubs(self) -> Array:
        return self.components.hubs()

    def _by_factor(self, label: int) -> Iterator[Solved]:
        """The part integrated over its common factor, if it has one that quadrature can take."""
        if self._hubs[label] < 0:
            return
        piece = self.components.piece(np.array([label]))
        star = make_star(piece.potential, piece.groups, int(np.searchsorted(piece.variables, self._hubs[label])))
        try:
            rule = None if star is None else integrate_factor(star)
        except ConvergenceError:
            return
        except SourceFailure as failure:
            if failure.impossible:
                raise
            return
        if star is not None and rule is not None:
            detail = f"{_count(piece)} conditioned at {len(rule.points)} values of the factor"
            yield (
                FactorPart(piece.variables, star, rule),
                Step("quadrature over one common factor", True, detail),
            )

    def _attempt(self, piece: Piece) -> _Attempt:
        projection = Projection(piece.groups, piece.potential)
        plan = analyse(piece.potential, projection.rows)
        try:
            return _Attempt(plan, projection, iterate_from(self._program.nearby, plan, projection))
        except SourceFailure as failure:
            if failure.impossible or failure.improper:
                raise
            return _Attempt(plan, projection, None)

    def _unchecked(self, piece: Piece, attempt: _Attempt) -> Solved:
        if attempt.iteration is None or not attempt.iteration.converged:
            raise ConvergenceError("iteration did not settle. Use the default method, which samples when that happens.")
        return self._iterated(piece, attempt, attempt.iteration, "unchecked")

    def _iterated(
        self, piece: Piece, attempt: _Attempt, iteration: Iteration, verdict: str, is_safe: bool = False
    ) -> Solved:
        if self._program.given and (own := Neighbour.of(iteration, is_safe)):
            self._program.iterated.append(own)
        part = GaussianPart(piece.variables, iteration.state.gaussian, iteration.state)
        detail = f"{_count(piece)}, {iteration.sweeps} sweeps of {attempt.plan.pattern.describe()}; {verdict}"
        return part, Step("iterated kinematics on normal scores", False, detail)

    def _is_vouched_for(self, iteration: Iteration) -> bool:
        own = Neighbour.of(iteration) if self._program.nearby else None
        return own is not None and any(each.vouches_for(own) for _, each in self._program.nearby)

    def _checked(self, labels: Array) -> Iterator[Solved]:
        if not len(labels):
            return
        piece, linked = self.components.piece(labels), labels[self.components.size[labels] > 1]
        attempt = self._attempt(piece)
        iteration, failed, reason = attempt.iteration, labels[:0], "iteration did not settle"
        if iteration is not None and iteration.converged:
            if not len(linked):
                part = GaussianPart(piece.variables, iteration.state.gaussian, iteration.state)
                yield part, Step("quadrature", True, f"{_count(piece)}, each on a node of its own")
                return
            if self._is_vouched_for(iteration):
                yield self._iterated(piece, attempt, iteration, "checked at a value close by")
                return
            check = accuracy.check(attempt.plan, iteration.state, self._nodes_in(piece))
            worst = check.moves.max(initial=0.0)
            wrong = check.forms[np.flatnonzero(check.moves > accuracy.LIMIT)]
            failed = np.unique(self.components.label[piece.variables[wrong.indices]])
            reason = "iteration failed its accuracy check" if len(failed) else "there may be more than one mode"
            if not len(failed) and attempt.rival is None:
                scope = (
                    "every node" if len(check.moves) == check.out_of else f"the {len(check.moves)} nodes most at risk"
                )
                verdict = f"checked at {scope}, all within {max(0.002, np.ceil(1000 * worst) / 1000):g} sd"
                yield self._iterated(piece, attempt, iteration, verdict, worst < accuracy.LIMIT / 2)
                return
        if len(labels) == 1:
            yield from list(self._by_factor(labels[0])) or [self._sampled(piece, attempt, f"because {reason}")]
            return
        # Narrow the trouble down, so that only the parts that need it are sampled.
        rest = np.setdiff1d(labels, failed)
        for some in [*failed[:, None], *np.array_split(rest, 1 if 0 < len(failed) < 8 else 2)]:
            yield from self._checked(some)

    def _sampled(self, piece: Piece, attempt: _Attempt, reason: str) -> Solved:
        increments, gaussian, is_guess = self._sampling_start(piece, attempt)
        projection = attempt.projection
        try:
            draws = sample(gaussian, projection, projection.parameters(increments), self._ess, self._rng)
        except ConvergenceError as error:
            raise ConvergenceError(
                f'sampling was needed, {reason}, but {error} Lower ess=, or use method="iterated" for an '
                "unchecked answer."
            ) from None
        # Draws that the data have not pulled in from a deliberately wide start may have no limit at all.
        if (
            is_guess
            and ((projection.rows @ draws.draws[:, 0]).var(axis=1) > 0.5 * gaussian.variances(projection.rows)).any()
        ):
            raise _perhaps_improper()
        detail = f"{reason}; {draws.draws[0].size:,} draws, about {draws.effective_size:,.0f} of them effective"
        part = SampledPart(piece.variables, draws, gaussian, attempt.iteration.state if attempt.iteration else None)
        return part, Step("sampling (tempered Hamiltonian Monte Carlo)", False, detail)

    def _sampling_start(self, piece: Piece, attempt: _Attempt) -> tuple[list[Increment], Gaussian, bool]:
        """The Gaussian to temper from, its increments, and whether it is only a guess at where a flat prior leads.

        That is the iterated answer if there is one mode, and otherwise something that covers them all.
        """
        plan, projection, iteration = attempt.plan, attempt.projection, attempt.iteration
        zero = [Increment.zero(group.count, group.dimension) for group in piece.groups]
        prior = solve(plan, projection.parameters(zero))
        proper = prior is not None and not prior.flat_loadings(projection.rows).nnz
        one_mode, settled = all(group.has_one_peak for group in piece.groups), bool(iteration and iteration.converged)
        if prior is not None and proper and not (settled and (one_mode or len(piece.variables) > 256)):
            return zero, prior, False
        if iteration is None or (one_mode and not settled):
            raise no_commutative_solution(self._program.revised) if prior is None else _perhaps_improper()
        if not one_mode and (not settled or len(piece.variables) <= 256):
            increments = covering(iteration.state)
        elif attempt.rival is not None:
            increments = spanning(iteration.state, attempt.rival)
        else:
            return iteration.state.increments, iteration.state.gaussian, False
        gaussian = solve(plan, projection.parameters(increments))
        if gaussian is None:
            raise no_commutative_solution(self._program.revised)
        return increments, gaussian, not settled

    @cached_property
    def _nodes(self) -> list[Atoms]:
        """All that is reported and is a smooth function of one form."""
        express, width, found = self._reduced.rewriter(), self._reduced.potential.size, []
        for variable in self._program.variables.values():
            term = express(variable.content) if isinstance(variable.content, Term) else None
            if isinstance(term, Linear):
                found.append(
                    Atoms(term.forms, identify(term.forms)[0])
                    if not variable.node.is_derived
                    else as_atoms(term, width)
                )
            elif term is not None and not any(isinstance(each, Curve) and each.operation.jumps for each in walk(term)):
                found.append(as_atoms(term, width))
        return [each for each in found if each is not None]

    def _nodes_in(self, piece: Piece) -> Atoms:
        """Those of them that lie within the piece, and its sources' own forms."""
        found = []
        for atoms in self._nodes:
            forms: Rows = renumber(atoms.forms, piece.variables)
            inside = np.flatnonzero((row_lengths(forms) == row_lengths(atoms.forms)) & (row_lengths(forms) > 0))
            found.append(atoms.with_forms(forms).take(inside))
        for group in piece.groups:
            own = Atoms(group.forms, group.keys.ravel())
            unreported = np.logical_and.reduce([np.ones(own.count, bool), *(each.find(own.keys) < 0 for each in found)])
            found.append(own.take(np.flatnonzero(unreported)))
        return join_atoms([each for each in found if each.count], len(piece.variables))


def _perhaps_improper() -> ConvergenceError:
    return ConvergenceError(
        "iteration did not settle, and a flat node may have no proper posterior, as when a covariate "
        "separates failures from successes. Give the flat nodes a proper prior."
    )


def _count(piece: Piece) -> str:
    count = sum(group.count for group in piece.groups)
    return f"{count:,} source{'s' * (count != 1)}"
