"""An updated model: answers about its quantities by name."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from previse.engines.arrays import Array
from previse.engines.beliefs.belief import Belief
from previse.engines.marginals.marginal import straightener
from previse.engines.terms.algebra import apply, concatenate, is_linear
from previse.engines.terms.term import Linear, Term, is_call, linear_leaves
from previse.engines.terms.traversal import Recurse, take, taker
from previse.errors import (
    ModelError,
    PreviseError,
    TooLargeError,
    UnidentifiedError,
    listing,
    located,
    suggestion,
)
from previse.inference.binding.values import size_of
from previse.inference.building.assembly import Ledger, Reduced
from previse.inference.building.program import Prediction, Program, Variable
from previse.inference.building.site import is_missing, label_of
from previse.inference.methods.exact import Solved
from previse.language.distributions import Beliefs, Bernoulli
from previse.language.expressions import normalise
from previse.results.estimates import Estimates
from previse.results.plan import Plan, Step

#: The side of the largest covariance matrix that is formed, and the most numbers that draws may hold.
MOST_COVARIED, MOST_DRAWN = 20_000, 500_000_000


class UnknownName(ModelError, KeyError):
    __str__ = ModelError.__str__


class Solution:
    """`refit`, after a single pass, makes the function that gives marginals their revised moments."""

    def __init__(
        self, program: Program, ledger: Ledger, reduced: Reduced, solved: list[Solved],
        refit: Callable[[], Recurse] | None = None, single_pass_sources: Sequence[Any] = (),
    ) -> None:  # fmt: skip
        self.program, self.reduced, self.single_pass_sources = program, reduced, single_pass_sources
        self._ledger, self.solved, self._refit = ledger, solved, refit
        self.belief = Belief([part for part, _ in solved], reduced.potential.size)
        self._estimates: dict[str, Estimates] = {}

    def about(self, variable: Variable) -> Solution:
        """The same beliefs, with this as the only quantity to report."""
        other = copy.copy(self)
        other.program, other._estimates = replace(self.program, variables={variable.node.name: variable}), {}
        return other

    def mapped(self, change: Callable[[Solution], Solution]) -> Solution:
        """With each plain solution within this one changed."""
        return change(self)

    def is_normal(self, name: str) -> bool:
        program, content = self.program, self.program.variables[name].content
        return is_linear(content) and not isinstance(content, Prediction) and not (program.likelihoods or program.free)

    def covariance_with(self, target: Any, quantities: Any) -> Array:
        """Of one quantity with each of some others."""
        return self.belief.covariance_with(self.moments_of(target), [self.moments_of(quantities)])

    @property
    def has_constraints(self) -> bool:
        return bool(self._ledger.constraints)

    def known_name(self, name: Any) -> str:
        if not isinstance(name, str) or normalise(name) not in self.program.variables:
            raise UnknownName(f"there is no node {name!r}. {suggestion(str(name), self.program.variables)}")
        return normalise(name)

    def distribution_of(self, quantity: Any) -> Any:
        """A quantity as a term whose whole distribution the belief has."""
        return self.reduced.rewriter()(quantity if self._refit is None else self._refit()(quantity))

    def moments_of(self, quantity: Any) -> Any:
        """The same for its first two moments, which after a single pass need no marginal if it is linear."""
        if self._refit is not None and is_linear(straight := straightener()(quantity)):
            return self.reduced.rewriter()(straight)
        return self.distribution_of(quantity)

    def estimate(self, quantity: Any, size: int) -> Estimates:
        if isinstance(quantity, Prediction):
            return self._predict(quantity, size)
        result = Estimates.blank(size)
        if not isinstance(quantity, Term):
            result.mean[:], result.variance[:] = quantity, np.where(np.isnan(quantity), np.nan, 0.0)
            return result
        term = self.moments_of(quantity)
        result.unidentified[:] = self.belief.unidentified(term)
        answerable = ~(result.unidentified | is_missing(term))
        if not answerable.any():
            return result
        at = slice(None) if answerable.all() else np.flatnonzero(answerable)
        found = self.belief.moments(term if isinstance(at, slice) else take(term, at))
        result.mean[at], result.variance[at] = found.mean, found.variance
        if found.errors is None:
            return result
        errors = np.zeros((2, size))
        errors[:, at] = found.errors
        return replace(result, errors=errors)

    def _predict(self, prediction: Prediction, size: int) -> Estimates:
        """The variance of the conditional mean, plus the mean conditional variance."""
        if isinstance(prediction.distribution, Bernoulli):
            found = self.estimate(prediction.parameters["p"], size)
            return replace(found, variance=found.mean * (1 - found.mean))
        with np.errstate(all="ignore"):
            moments = prediction.distribution.moments(**prediction.parameters)
        if moments is None:
            return Estimates.blank(size)
        mean = self.estimate(moments[0], size)
        within = mean if moments[1] is moments[0] else self.estimate(moments[1], size)
        return replace(mean, variance=mean.variance + within.mean, unidentified=mean.unidentified | within.unidentified)

    def estimates(self, name: str) -> Estimates:
        """Elements that have no answer are NaN."""
        if name not in self._estimates:
            variable = self.program.variables[name]
            size = size_of(variable.axes)
            with located(name):
                if variable.observed is None:
                    found = self.estimate(variable.content, size)
                else:
                    unseen = variable.unseen
                    found = self.estimate(pick(variable.content, unseen), len(unseen)).among(variable.observed)
            self._estimates[name] = found.frozen()
        return self._estimates[name]

    def require_answer(self, name: str, elements: Array | slice = slice(None)) -> Estimates:
        """The estimates, having refused if any of these elements is undetermined or has no moments."""
        found, variable = self.estimates(name), self.program.variables[name]
        everyone = np.arange(len(found.mean))[elements]
        if found.unidentified[elements].any():
            raise self._unidentified(variable, everyone[found.unidentified[elements]])
        absent = everyone[np.isnan(found.mean[elements])]
        if len(absent) and isinstance(variable.content, Term):
            absent = absent[~is_missing(take(variable.content, absent))]
            if len(absent):
                raise ModelError(
                    f"{label_of(name, variable.axes, absent[0])} has no finite mean and variance: it is undefined, or "
                    "infinite, at values that its nodes can take. "
                    "Ask for an interval, or give them a marginal such as gamma."
                )
        return found

    def _unidentified(self, variable: Variable, elements: Array) -> PreviseError:
        names = listing([label_of(variable.node.name, variable.axes, k) for k in elements[:9]], 8)
        content = pick(variable.content, elements[:1])
        leaves = linear_leaves(
            *map(self.moments_of, content.parameters.values() if isinstance(content, Prediction) else [content])
        )
        direction = min(moves.indices.min() for leaf in leaves if (moves := self.belief.flat_loadings(leaf.forms)).nnz)
        moving: list[tuple[str, float]] = []
        for other in self.program.variables.values():
            if isinstance(other.content, Linear) and not other.node.is_derived:
                column = self.belief.flat_loadings(self.moments_of(other.content).forms)[:, [direction]].tocoo()
                moving += [
                    (label_of(other.node.name, other.axes, k), x)
                    for k, x in zip(column.row[:9], column.data, strict=False)
                ]
        free = (
            f"({listing([name for name, _ in moving])}) can move along "
            f"({listing([f'{x / moving[0][1]:.4g}' for _, x in moving])})"
        )
        return UnidentifiedError(
            f"{names}: not determined by the prior or the data{f', since {free} unseen' if moving else ''}. "
            "Give one of the flat nodes a prior, add data, or ask about a combination that is determined."
        )

    def covariance(self, picks: list[tuple[str, Array]]) -> Array:
        """Between some elements of some nodes, end to end."""
        size = sum(len(elements) for _, elements in picks)
        if size > MOST_COVARIED:
            raise TooLargeError(
                f"a covariance matrix takes at most {MOST_COVARIED:,} elements, not {size:,}. Pick some labels."
            )
        joints = [id(joint) for name, at in picks if (joint := self.program.variables[name].joint) for _ in at[:2]]
        if len(set(joints)) < len(joints):
            raise ModelError(
                "these quantities are related through discrete outcomes. Take their covariance from draws."
            )
        variance = np.concatenate([self.require_answer(name, elements).variance[elements] for name, elements in picks])
        contents = [pick(self.program.variables[name].content, elements) for name, elements in picks]
        means = [
            each.distribution.moments(**each.parameters) if isinstance(each, Prediction) else (each,)
            for each in contents
        ]
        joined = concatenate(
            [
                each[0] if each and isinstance(each[0], Term) else np.zeros(len(elements))
                for each, (_, elements) in zip(means, picks, strict=True)
            ]
        )
        covariance, varying = np.zeros((size, size)), np.flatnonzero(variance > 0)
        if isinstance(joined, Term) and len(varying):
            covariance[np.ix_(varying, varying)] = self.belief.covariance(self.moments_of(take(joined, varying)))
        # An element's covariance with itself includes any noise of its own.
        codes = {name: k for k, (name, _) in enumerate(picks)}
        identity = np.concatenate([elements * len(picks) + codes[name] for name, elements in picks])
        return np.where(identity[:, None] == identity, variance, covariance)

    def quantiles(self, name: str, elements: Array, chances: Array) -> Array:
        """By element and chance."""
        variable = self.program.variables[name]
        result = np.full((len(elements), len(chances)), np.nan)
        if variable.observed is not None:
            result[:] = variable.observed[elements, None]
        content, at = pick(variable.content, elements), np.isnan(result[:, 0])
        for each in content.parameters.values() if isinstance(content, Prediction) else [content]:
            if isinstance(each, Term) and (lost := self.belief.unidentified(self.moments_of(each)) & at).any():
                raise self._unidentified(variable, elements[lost])
            at &= ~is_missing(each)
        content = pick(content, np.flatnonzero(at))
        with located(name):
            if isinstance(content, Prediction) and at.any():
                size = int(at.sum())
                result[at] = drawn_quantiles(lambda *how: self.draw([content], [size], *how)[0], size, chances)
            elif at.any():
                result[at] = (
                    self.belief.quantiles(self.distribution_of(content), chances)
                    if isinstance(content, Term)
                    else np.reshape(content, (-1, 1))
                )
        return result

    def chance_between(self, variable: Variable, elements: Array, above: Any, below: Any) -> tuple[Array, Array]:
        """The chance that each element lies strictly between two thresholds; and which are unidentified."""
        content, size = pick(variable.content, elements), len(elements)
        above, below = (np.broadcast_to(each, size).astype(float) for each in (above, below))
        if isinstance(content, Prediction):
            outcome = content.distribution
            top = np.ceil(below) - 1 if outcome.support.whole else below
            with np.errstate(all="ignore"):
                ends = [
                    outcome.chance_above(each, **content.parameters) if np.isfinite(each).any() else each[0] < 0
                    for each in (above, top)
                ]
            inside = (ends[0] * 1.0 - ends[1]) * (top > above)
        else:
            inside = apply("logical_and", apply("greater", content, above), apply("less", content, below))
        found = self.estimate(inside if isinstance(inside, Term) else np.broadcast_to(inside, size), size)
        if variable.observed is None:
            return found.mean, found.unidentified
        seen = variable.observed[elements]
        return np.where(np.isnan(seen), found.mean, (seen > above) & (seen < below)), found.unidentified & np.isnan(
            seen
        )

    def draw(self, contents: list[Any], sizes: list[int], count: int, rng: np.random.Generator) -> list[Array]:
        """Joint draws, each by element and draw."""
        require_room(max(sum(sizes), self.belief.width), count)
        groups = [list(each.parameters.values()) if isinstance(each, Prediction) else [each] for each in contents]
        drawn = iter(self.belief.draw([self.distribution_of(each) for group in groups for each in group], count, rng))
        results = []
        for content, group, size in zip(contents, groups, sizes, strict=True):
            values = [np.broadcast_to(next(drawn), (size, count)) for _ in group]
            results.append(
                _draw_outcome(content, values, rng) if isinstance(content, Prediction) else np.array(values[0])
            )
        return results

    def draw_nodes(self, names: list[str], count: int, rng: np.random.Generator) -> list[Array]:
        variables = [self.program.variables[name] for name in names]
        for variable in variables:
            content = variable.content
            for each in content.parameters.values() if isinstance(content, Prediction) else [content]:
                if isinstance(each, Term) and (lost := self.belief.unidentified(self.moments_of(each))).any():
                    raise self._unidentified(variable, np.flatnonzero(lost))
        alone = [each for each in variables if each.joint is None]
        joints = list({id(each.joint): each.joint for each in variables if each.joint is not None}.values())
        terms = [joint.terms for joint in joints]
        contents = [*(each.content for each in alone), *(term for own in terms for term in own)]
        sizes = [size_of(each.axes) for each in alone] + [
            each.size if isinstance(each, Term | np.ndarray) else 1 for each in contents[len(alone) :]
        ]
        require_room(sum(size_of(each.axes) for each in variables), count)
        found = iter(self.draw(contents, sizes, count, rng))
        by_name = {each.node.name: next(found) for each in alone}
        for joint, own in zip(joints, terms, strict=True):
            with np.errstate(all="ignore"):
                by_name |= joint.draw([next(found) for _ in own], count, rng)
        drawn = [by_name[each.node.name] for each in variables]
        return [
            values
            if each.observed is None
            else np.where(np.isnan(each.observed[:, None]), values, each.observed[:, None])
            for each, values in zip(variables, drawn, strict=True)
        ]

    @cached_property
    def log_evidence(self) -> float:
        total = sum(part.log_normaliser for part in self.belief.parts)
        if total == np.inf:
            raise UnidentifiedError(
                "there is no evidence, because some flat node is not determined by the data. Give it a prior."
            )
        total += sum(each.log_evidence() for each in self.program.hidden_chains)
        return float(total + self._ledger.log_factor() + self.reduced.substitution.log_jacobian)

    @property
    def log_evidence_se(self) -> float:
        return float(np.sqrt(sum(part.error**2 for part in self.belief.parts)))

    @cached_property
    def plan(self) -> Plan:
        uncertain = {name: each for name, each in self.program.variables.items() if isinstance(each.content, Term)}
        nodes: list[list[str]] = [[] for _ in self.solved]
        for name, variable in uncertain.items():
            if not variable.node.is_derived:
                for k in self.belief.parts_under(self.reduced.rewriter()(variable.content)):
                    nodes[k].append(name)
        steps = [replace(step, nodes=tuple(at)) for (_, step), at in zip(self.solved, nodes, strict=True) if at]
        steps += [each.step for each in self.program.hidden_chains]
        drawn = tuple(name for name, each in uncertain.items() if self._needs_draws(each))
        if drawn:
            steps.append(Step("quasi-random draws", False, "with a Monte Carlo error", drawn))
        notes = list(dict.fromkeys(self.program.notes))
        if any(isinstance(each.node.definition, Beliefs) for each in uncertain.values()):
            notes.append("Intervals, draws and evidence use the marginals and a Gaussian copula.")
        return Plan.of(steps, notes)

    def _needs_draws(self, variable: Variable) -> bool:
        """Whether a quantity is drawn although none of its nodes is."""
        if variable.node.name.startswith("_") or is_call(variable.content, "marginal"):
            return False
        term = self.moments_of(variable.content)
        if isinstance(term, Linear) or self.belief.is_sampled(term):
            return False
        return self.estimates(variable.node.name).errors is not None


def require_room(size: int, count: int) -> None:
    if size * count > MOST_DRAWN:
        raise TooLargeError(f"{count:,} draws would hold more than {MOST_DRAWN:,} numbers. Ask for fewer at a time.")


def drawn_quantiles(draw: Callable[[int, np.random.Generator], Array], size: int, chances: Array) -> Array:
    """By element and chance, from as many draws of `size` elements as fit comfortably in memory."""
    draws = draw(int(np.clip(2**24 // size, 1000, 40_000)), np.random.default_rng(0))
    return np.quantile(draws, chances, axis=1, method="inverted_cdf").T


def pick(content: Any, elements: Array) -> Any:
    """Some elements of a quantity or a prediction."""
    if isinstance(content, Prediction):
        choose = taker(elements)
        return Prediction(content.distribution, {name: choose(each) for name, each in content.parameters.items()})
    return take(content, elements)


def _draw_outcome(prediction: Prediction, parameters: list[Array], rng: np.random.Generator) -> Array:
    usable = np.logical_and.reduce([np.isfinite(each) for each in parameters])
    for name, each in zip(prediction.parameters, parameters, strict=True):
        domain = prediction.distribution.domains.get(name)
        usable &= True if domain is None else ~domain.excludes(each)
    named = {name: each[usable] for name, each in zip(prediction.parameters, parameters, strict=True)}
    result = np.full(usable.shape, np.nan)
    try:
        with np.errstate(all="ignore"):
            result[usable] = prediction.distribution.draw(rng, **named)
    except ValueError as error:
        raise ModelError(
            f"its parameters take values that cannot be drawn from ({error}). Narrow their priors."
        ) from None
    return result
