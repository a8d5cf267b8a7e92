"""Models weighed by their evidence, and results averaged over them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from previse.analysis.comparison import expected_log_likelihood, improper_priors, observed_values
from previse.api.arguments import numbers
from previse.api.each.results import Posteriors
from previse.api.posterior import Posterior
from previse.api.quantity import Quantity
from previse.api.tracks import Chances
from previse.errors import DataError, ModelError, listing, located
from previse.inference.building.program import Program
from previse.inference.mixture import Mixture

if TYPE_CHECKING:
    import pandas


def _programs(posterior: Posterior) -> list[Program]:
    if not posterior._case.graph.has_discrete:
        return [posterior._solution.program]
    return [each.program for each in getattr(posterior, "_mixtures", ())]


def improper_in(posterior: Posterior) -> dict[str, Any]:
    return {name: each for program in _programs(posterior) for name, each in improper_priors(program).items()}


def _data_of(posterior: Posterior) -> tuple[bytes, list[str]]:
    """Names and order may differ between models. The values may not."""
    values = [each for program in _programs(posterior) for each in observed_values(program)]
    findings = [f"{each} {each.weights}" for each in getattr(getattr(posterior, "_findings", None), "found", ())]
    revisions = [repr(each.revision.stated) for each in posterior._case.dataset.revisions]
    return (np.sort(np.concatenate([np.zeros(0), *values])) + 0.0).tobytes(), sorted(findings + revisions)


def require_shared(improper: Mapping[str, dict[str, Any]]) -> None:
    (first, own), *others = improper.items()
    for name, theirs in others:
        if differing := sorted(node for node in own.keys() | theirs.keys() if own.get(node) != theirs.get(node)):
            raise ModelError(
                f"{first} and {name} do not share the flat prior of {listing(differing)}, so their Bayes factor is "
                "arbitrary. Give it a proper prior."
            )


def _require_comparable(posteriors: Mapping[str, Posterior]) -> None:
    (first, own), *others = ((name, _data_of(each)) for name, each in posteriors.items())
    for name, theirs in others:
        if own != theirs:
            raise DataError(
                f"{first} and {name} saw different data, so their evidence cannot be compared. Update them alike."
            )
    require_shared({name: improper_in(each) for name, each in posteriors.items()})


def log_prior(names: list[str], prior: Any) -> np.ndarray:
    if isinstance(prior, Mapping) and set(prior) != set(names):
        raise ModelError(f"prior needs a weight for each of {listing(names)}, and no other.")
    weights = (
        np.ones(len(names))
        if prior is None
        else numbers([prior[n] for n in names] if isinstance(prior, Mapping) else prior, "prior")
    )
    if weights.shape != (len(names),) or (weights < 0).any() or not weights.any():
        raise ModelError(f"prior needs a weight, 0 or more, for each of the {len(names)} models.")
    return np.log(weights, out=np.full(len(names), -np.inf), where=weights > 0)


def _checked(posteriors: Any) -> dict[str, Any]:
    kinds = {isinstance(each, Posteriors) for each in posteriors.values()} if isinstance(posteriors, Mapping) else set()
    if len(kinds) != 1 or not all(isinstance(each, Posterior | Posteriors) for each in posteriors.values()):
        raise ModelError('give a dict from names to posteriors, as in {"line": first, "curve": second}.')
    return dict(posteriors)


def _evidences(posteriors: dict[str, Posterior]) -> np.ndarray:
    _require_comparable(posteriors)
    found = []
    for name, each in posteriors.items():
        with located(name):
            found.append(each.log_evidence)
    return np.array(found)


def compare(posteriors: Mapping[str, Any], prior: Any = None) -> pandas.DataFrame:
    """A row for each model. Bayes factors are against the model with the most evidence.

    The log evidence is `fit`, the expected log likelihood, less `complexity`, how far beliefs moved from the prior.
    For results of `update_each`, it is a row for each case, with each model's probability.
    """
    import pandas

    given = _checked(posteriors)
    if isinstance(next(iter(given.values())), Posteriors):
        return pandas.DataFrame(_by_case(given, prior), next(iter(given.values())).labels, list(given))
    logs = _evidences(given)
    fits = np.array(
        [np.nan if e._case.graph.has_discrete else expected_log_likelihood(e._solution) for e in given.values()]
    )
    columns = {"log_evidence": logs, "se": [each.log_evidence_se for each in given.values()]}
    columns |= {"bayes_factor": np.exp(logs - logs.max()), "probability": softmax(logs + log_prior(list(given), prior))}
    return pandas.DataFrame(columns | {"fit": fits, "complexity": fits - logs}, pandas.Index(list(given), name="model"))


def _by_case(given: dict[str, Posteriors], prior: Any) -> np.ndarray:
    (first, own), *others = given.items()
    for name, theirs in others:
        if own._cases.digest != theirs._cases.digest:
            raise DataError(f"{first} and {name} saw different cases, so they cannot be compared. Update them alike.")
    logs = np.array([each.log_evidence for each in given.values()]).T
    if len(answered := np.flatnonzero(~np.isnan(logs).any(axis=1))):
        _require_comparable({name: each.case(int(answered[0])) for name, each in given.items()})
    return softmax(logs + log_prior(list(given), prior), axis=1)


class Averaged:
    """`averaged[name]` is a quantity that every model has, as a mixture over the models."""

    def __init__(self, posteriors: dict[str, Posterior], weights: np.ndarray) -> None:
        self._posteriors, self.probabilities = posteriors, dict(zip(posteriors, weights.tolist(), strict=True))

    def _mixed(self, found: list[Any]) -> Any:
        weights = np.array(list(self.probabilities.values()))
        if any(
            repr(each.labels) != repr(found[0].labels) or getattr(each, "states", 0) != getattr(found[0], "states", 0)
            for each in found
        ):
            raise ModelError(f"{found[0].name} differs between the models in its labels. Average one that they share.")
        if hasattr(found[0], "states"):
            return Chances(
                found[0].name,
                found[0].states,
                np.tensordot(weights, [each.probs for each in found], 1),
                found[0].labels,
            )
        if len({each.name for each in found}) > 1:
            raise ModelError("the models' data nodes differ in name. Give them one name.")
        return Quantity(Mixture([each._solution for each in found], weights), found[0].name)

    def __getitem__(self, name: str) -> Any:
        for model, each in self._posteriors.items():
            with located(model):
                each[name]
        return self._mixed([each[name] for each in self._posteriors.values()])

    def predict(self, rows: Any = None, node: str | None = None) -> Quantity:
        return self._mixed([each.predict(rows, node) for each in self._posteriors.values()])


def average(posteriors: Mapping[str, Posterior], prior: Any = None) -> Averaged:
    given = _checked(posteriors)
    if isinstance(next(iter(given.values())), Posteriors):
        raise ModelError("average takes single posteriors. For many cases, weigh their results by pv.compare.")
    return Averaged(given, softmax(_evidences(given) + log_prior(list(given), prior)))
