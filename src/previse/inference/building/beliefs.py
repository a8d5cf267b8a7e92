"""Build `Beliefs`, `Normal` and `Flat` nodes. Each is its mean plus an sd times a score, or a marginal of one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from previse.engines.arrays import Array
from previse.engines.marginals.families import MARGINALS
from previse.engines.marginals.marginal import Marginal, straightener
from previse.engines.terms.algebra import apply, as_linear, is_linear
from previse.engines.terms.term import Linear, Term
from previse.engines.terms.traversal import take
from previse.errors import IncoherentError, ModelError
from previse.inference.binding.values import Value, known
from previse.inference.building.coherence import as_correlation, require_correlations
from previse.inference.building.dependence import impose_levels, impose_root, score_matrices
from previse.inference.building.exact import add_readings, correlated_readings, observe_exactly
from previse.inference.building.free import build_bounded_flat
from previse.inference.building.groups import Levels, read_groups
from previse.inference.building.marginals import require_moments, scipy_marginal, scipy_parameters
from previse.inference.building.outcomes import add_likelihood, build_outcome
from previse.inference.building.pairs import CORRELATION, read_pairs
from previse.inference.building.precision import build_from_precision
from previse.inference.building.program import Prediction, Variable
from previse.inference.building.site import Site, is_missing
from previse.inference.building.statements import stated_moments
from previse.inference.building.totals import impose_totals
from previse.language.distributions import Beliefs, Groups, Normal, Pairs
from previse.language.distributions.base import NOT_NEGATIVE, REAL


@dataclass(frozen=True)
class _Spread:
    """Each element's sd, and one correlation or a matrix of them, of which only some may be listed."""

    sd: Any
    correlation: float | Levels | Array = 0.0
    listed: Array | None = None

    @property
    def is_independent(self) -> bool:
        return isinstance(self.correlation, float) and self.correlation == 0


def build_flat(site: Site) -> Variable:
    if site.node.definition.parameters:
        return build_bounded_flat(site)
    site.shape([])
    site.assembly.may_be_flat = True
    return _observed(site, site.assembly.latents(site.size))


def build_normal(site: Site) -> Variable:
    normal: Normal = site.node.definition
    if normal.is_cut or normal.ordered or (site.program.free and site.is_leaf and _is_noisy(site, normal.sd)):
        return build_outcome(site)
    mean, (name,) = site.evaluator.number(normal.mean), normal.present("sd", "cov", "precision")
    if hasattr(normal.precision, "tocsr"):
        return _observed(site, build_from_precision(site, mean, normal.precision))
    stated = site.evaluator.number(normal.sd) if name == "sd" else site.evaluator.constant(getattr(normal, name), name)
    if name == "precision" and _is_matrix(site, stated):
        return _observed(site, build_from_precision(site, mean, stated))
    return _gaussian(site, mean, _spread(site, [mean], name, stated, None))


def _is_noisy(site: Site, stated: Any) -> bool:
    sd = known(0.0) if stated is None else site.evaluator.number(stated)
    return not site.is_revised and (not sd.is_known or not ((sd.flat == 0) | np.isinf(sd.flat)).any())


def build_beliefs(site: Site) -> Variable:
    beliefs: Beliefs = site.node.definition
    if beliefs.marginal_name is None:
        kind, parameters = scipy_parameters(site, beliefs.marginal)
        spread = _spread(site, list(parameters.values()), "sd", known(1.0), beliefs.corr)
        marginal = scipy_marginal(site, kind, parameters)
        return _with_marginal(site, marginal, replace(spread, sd=marginal.sd))
    if beliefs.is_by_quantiles:
        name, (mean, stated) = "sd", stated_moments(site, beliefs, beliefs.marginal_name)
    else:
        (name,) = beliefs.present("sd", "var", "cov", "residual_sd", "residual_cov")
        mean, stated = site.evaluator.number(beliefs.mean), site.evaluator.constant(getattr(beliefs, name), name)
    if not mean.is_known:
        _require_arc(beliefs, name, straightener()(mean.flat))
        mean = Value(mean.axes, straightener()(mean.flat)) if site.program.stated_scale else mean
    spread = _spread(site, [mean], name, stated, beliefs.corr)
    if beliefs.is_normal:
        return _gaussian(site, mean, spread)
    site.require(mean, REAL, "mean", IncoherentError)
    means, sds = (np.full(site.size, each) for each in (site.lay_out(mean, "mean"), spread.sd))
    family = MARGINALS[beliefs.marginal_name]
    require_moments(family, means, sds, site.label)
    return _with_marginal(site, family(means, sds), spread)


def _require_arc(beliefs: Beliefs, spread: str, mean: Any) -> None:
    if not beliefs.is_normal:
        raise ModelError(
            "a non-normal marginal takes a known mean. "
            "To link it to other nodes, state totals with cov_with= or corr_with=."
        )
    if not beliefs.has_residual:
        raise ModelError(
            f"the mean depends on other nodes, so {spread}= could be the total or the residual. Write residual_sd= or "
            "residual_cov= for what is left given them; or state totals, with a known mean and cov_with= or corr_with=."
        )
    if not is_linear(mean):
        raise ModelError("a Bayes linear arc's mean must be linear in the other nodes. Use Normal for any other mean.")


def _is_matrix(site: Site, stated: Value) -> bool:
    """Whether a precision is a matrix, and not one number for each cell of two plates."""
    square = len(stated.axes) == 2 and stated.axes[0].size == stated.axes[1].size
    return (
        square and all(axis.kind in ("position", "keys", "rows") for axis in stated.axes) and len(site.over or ()) < 2
    )


def _spread(site: Site, others: list[Value], name: str, stated: Value, corr: Any) -> _Spread:
    """Settles the node's shape too, since a matrix may be all that gives it one."""
    if (name.endswith("cov") and stated.axes) or (name == "var" and corr is None and _is_matrix(site, stated)):
        site.shape(others, stated)
        sd, matrix = as_correlation(site.matrix(stated, name), site.label)
        return _Spread(np.tile(sd, site.size // len(sd)), require_correlations(matrix, site.label))
    site.require(stated, NOT_NEGATIVE, name, IncoherentError)
    correlation = None if corr is None or isinstance(corr, Pairs | Groups) else site.evaluator.constant(corr, "corr")
    site.shape([*others, stated], correlation if correlation is not None and correlation.axes else None)
    laid_out = site.lay_out(stated, name, _needed(site))
    sd = laid_out if name.endswith("sd") else apply("power", laid_out, -0.5 if name == "precision" else 0.5)
    if isinstance(corr, Groups):
        return _Spread(sd, read_groups(site, corr))
    if isinstance(corr, Pairs):
        return _Spread(sd, *read_pairs(site, corr))
    if correlation is not None and correlation.axes:
        return _Spread(sd, require_correlations(site.matrix(correlation, "corr"), site.label))
    if correlation is not None:
        site.require(correlation, CORRELATION, "corr", IncoherentError)
    return _Spread(sd, 0.0 if correlation is None else float(site.lay_out(correlation, "corr")))


def _needed(site: Site) -> Any:
    """A reading that was not made may lack its inputs too."""
    if not (site.is_leaf and site.observing and site.data is not None):
        return True
    observed = site.observed(REAL)
    return False if observed is None else ~np.isnan(observed)


def _gaussian(site: Site, mean_value: Value, spread: _Spread) -> Variable:
    site.require(mean_value, REAL, "mean", IncoherentError)
    plain = spread.is_independent and not _has_totals(site)
    mean, sd = site.lay_out(mean_value, "mean", _needed(site) if plain else True), spread.sd
    revised = site.is_revised
    curved = not is_linear(mean) or isinstance(sd, Term)
    stated = (mean, sd) if mean_value.is_known and not curved and np.isfinite(sd).all() else None
    if plain and (curved or (site.is_leaf and not revised)):
        return _as_readings(site, mean, sd, stated)
    if (
        site.assembly.chains
        and site.is_leaf
        and not (revised or curved)
        and getattr(site.node.definition, "cov", None) is not None
    ):
        assert isinstance(spread.correlation, np.ndarray)
        side = len(spread.correlation)
        if not (spread.correlation - np.eye(side)).any():
            return _as_readings(site, mean, sd, stated)
        return correlated_readings(site, mean, spread.correlation * np.outer(sd[:side], sd[:side]))
    site.assembly.may_be_flat |= bool(np.isinf(sd).any())
    if curved:
        if site.observed(REAL) is not None:
            raise ModelError(
                "correlated readings need a mean that is linear in normal nodes. "
                "Give their common error a node of its own."
            )
        scores = site.assembly.latents(site.size)
        _impose(site, scores, spread, None)
        return Variable(site.node, site.axes, mean + sd * scores)
    # The variable is the quantity less its prior mean, in units of its sd, so its row has no Jacobian.
    arc, sds = as_linear(mean, site.size), np.broadcast_to(sd, site.size)
    unit = np.where((sds > 0) & (sds < np.inf), sds, 1.0)
    latents = site.assembly.latents(site.size)
    scores = latents - Linear(np.zeros(site.size), arc.forms) / unit if arc.forms.nnz else latents
    if plain:
        site.assembly.prior.normal(scores, sds / unit)
    else:
        # A fixed element keeps a spare score, so that the others' correlations need no change.
        if (sds == 0).any():
            site.assembly.prior.constrain(take(scores, np.flatnonzero(sds == 0)))
            scores = apply("where", sds == 0, site.assembly.latents(site.size, sds == 0), scores)
        _impose(site, scores, spread, None)
    return _observed(site, arc.offset + unit * latents, stated)


def _as_readings(site: Site, mean: Any, sd: Any, stated: Any) -> Variable:
    """Observed elements become evidence about the parents and need no variable. The others are mean + sd·noise."""
    observed, assembly = site.observed(REAL), site.assembly
    prediction = Prediction(Normal(0.0, 1.0), {"mean": mean, "sd": sd})
    unseen = np.ones(site.size, bool) if observed is None else np.isnan(observed)
    if observed is not None:
        at = np.flatnonzero(~unseen) if unseen.any() else None
        y, means, sds = (take(each, at) for each in (observed, mean, sd))
        if is_linear(means) and not isinstance(sds, Term) and not (site.program.all_sources and np.all(sds > 0)):
            add_readings(site, np.flatnonzero(~unseen), as_linear(means, len(y)), y, sds)
        elif not isinstance(sds, Term) and np.any(sds == 0):
            raise ModelError("an exact observation must be linear in normal nodes. Give it an sd above 0.")
        else:
            informative = unseen < (True if isinstance(sd, Term) else sd < np.inf)
            add_likelihood(site, prediction.distribution, observed, prediction.parameters, np.flatnonzero(informative))
    if not unseen.any():
        return Variable(site.node, site.axes, observed, observed, prediction)
    drawn = unseen & ~(is_missing(mean) | is_missing(sd))
    flat = drawn & (False if isinstance(sd, Term) else sd == np.inf)
    noise = assembly.latents(site.size, drawn)
    if assembly.chains and not flat.any():
        assembly.noises.append(range(assembly.width - noise.forms.nnz, assembly.width))
    else:
        assembly.prior.normal(
            take(noise, None if drawn.all() else np.flatnonzero(drawn)), np.where(flat, np.inf, 1.0)[drawn]
        )
    assembly.may_be_flat |= bool(flat.any())
    error = (sd if isinstance(sd, Term) else np.where(sd == np.inf, 1.0, sd)) * noise
    if observed is None:
        term = mean + error
    elif is_linear(error) and np.isfinite(sd).all():
        term = apply("where", unseen, mean, np.where(unseen, 0.0, observed)) + error
    else:
        term = apply("where", unseen * 1.0, mean + error, np.where(unseen, 0.0, observed))
    return Variable(site.node, site.axes, term, observed, prediction, stated)


def _has_totals(site: Site) -> bool:
    return isinstance(site.node.definition, Beliefs) and bool(
        site.node.definition.cov_with or site.node.definition.corr_with
    )


def _impose(site: Site, scores: Linear, spread: _Spread, marginal: Marginal | None) -> None:
    """Give the scores the correlations that reproduce the stated ones."""
    marginal = None if site.program.stated_scale else marginal
    sd, matrix = np.broadcast_to(spread.sd, site.size), spread.correlation
    if isinstance(matrix, float | Levels):
        free, levels = np.flatnonzero(sd > 0), Levels.one(site.size, matrix) if isinstance(matrix, float) else matrix
        if levels.has_factors and not _has_totals(site):
            impose_levels(site, scores, levels, marginal, free)
            return
        if len(levels.correlations) == 1 and levels.correlations[0] * (len(free) - 1) < -1 - 1e-12:
            raise IncoherentError(
                f"{len(free):,} quantities cannot all have the correlation {levels.correlations[0]:g}. "
                f"It must lie in [{-1 / (len(free) - 1):.4g}, 1]."
            )
        matrix = levels.matrix(free)
    blocks = score_matrices(site, matrix, spread.listed, marginal)
    if not _has_totals(site):
        for elements, _, root in blocks:
            impose_root(site.assembly.prior, take(scores, None if len(blocks) == 1 else elements), root)
        return
    own = np.zeros((site.size, site.size))
    for elements, correlation, _ in blocks:
        own[np.ix_(elements, elements)] = linalg.block_diag(*[correlation] * (len(elements) // len(correlation)))
    impose_totals(site, site.node.definition, scores, sd, own, marginal)


def _with_marginal(site: Site, marginal: Marginal, spread: _Spread) -> Variable:
    scores = site.assembly.latents(site.size)
    _impose(site, scores, spread, marginal)
    scores = scores * ~marginal.fixed if marginal.fixed.any() else scores
    variable = _observed(site, marginal.term(scores, np.arange(site.size)), (marginal.mean, marginal.sd))
    site.program.marginals.append((variable, marginal, scores))
    return variable


def _observed(site: Site, term: Term, stated: Any = None) -> Variable:
    return Variable(site.node, site.axes, term, observe_exactly(site, term), None, stated)
