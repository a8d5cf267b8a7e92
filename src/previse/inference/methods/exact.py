"""A block with no sources: Bayes linear adjustment and kinematics, which are exact."""

from __future__ import annotations

from previse.engines.arrays import Array
from previse.engines.beliefs.gaussian_part import GaussianPart
from previse.engines.beliefs.part import Part
from previse.engines.gaussian.block import Potential, analyse, solve
from previse.errors import IncoherentError, listing
from previse.inference.building.program import Program
from previse.results.plan import Step

Solved = tuple[Part, Step]


def no_commutative_solution(sources: list[str]) -> IncoherentError:
    if not sources:
        return IncoherentError("the prior's precision is not positive semi-definite. Correct precision=.")
    return IncoherentError(
        f"there is no commutative solution: {listing(list(dict.fromkeys(sources)))} raise variances by more, together, "
        "than the prior's precision allows. Narrow the revisions, or give them as one joint revision."
    )


def gaussian_part(program: Program, variables: Array, potential: Potential) -> Solved:
    plan = analyse(potential)
    gaussian = solve(plan)
    if gaussian is None:
        raise no_commutative_solution(program.revised)
    method = "Bayes linear kinematics" if program.revised else "Bayes linear adjustment"
    return GaussianPart(variables, gaussian), Step(method, True, plan.pattern.describe())
