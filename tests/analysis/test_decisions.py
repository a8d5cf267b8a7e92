"""Ranking against brute force, and predictions against closed forms."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import previse as pv

THREE = pv.parse("""
    rate = Beliefs(2, [1, 1, 1.2], corr=Pairs(["A"], ["B"], 0.6, others=0), marginal="gamma", over=["A", "B", "C"])
    total = sum(rate)
    failures = Poisson(rate[unit] * hours)
""")
ONE = pv.parse('rate = Beliefs(2, 1, marginal="gamma")\nfailures = Poisson(rate * hours)')


@pytest.mark.parametrize("method", ["single-pass", "auto"])
def test_the_correlated_rate_is_the_better_test(method):
    ranked = THREE.update(method=method).rank("total", {"unit": ["C", "A"], "hours": 1})
    assert ranked.unit.tolist() == ["A", "C"]
    assert_allclose(ranked.reduction, [0.8533, 0.6028], atol=5e-5 if method == "single-pass" else 5e-3)


def explained(target, outcome):
    """Var E(target | outcome) in a simulation, with outcomes in up to 60 classes."""
    classes = np.searchsorted(
        np.unique(np.quantile(outcome, stats.norm.cdf(np.linspace(-3.5, 3.5, 60)))), outcome, "right"
    )
    counts = np.bincount(classes)
    return (np.bincount(classes, target - target.mean()) ** 2 / np.maximum(counts, 1)).sum() / len(target)


@pytest.mark.parametrize(
    ("beliefs", "reading", "simulate", "past"),
    [
        (
            '1, [0.5, 1, 1.2, 0.8], marginal="gamma"',
            "Poisson(x[unit] * size)",
            lambda rng, x, size: rng.poisson(x * size),
            [0, 3],
        ),
        (
            "0, [0.5, 1, 1.2, 0.8]",
            "Poisson(exp(x[unit]) * size)",
            lambda rng, x, size: rng.poisson(np.exp(x) * size),
            [None, None],
        ),
        ('0.1, 0.1, marginal="beta"', "Binomial(size, x[unit])", lambda rng, x, size: rng.binomial(size, x), [0, 1]),
        (
            '1, 0.7, marginal="gamma"',
            "Normal(x[unit], 1 / size)",
            lambda rng, x, size: rng.normal(x, 1 / size),
            [0.4, 2],
        ),
        (
            '1, 0.8, marginal="gamma"',
            "Exponential(x[unit])",
            lambda rng, x, size: np.minimum(rng.exponential(1 / x), size / 4),
            [1, 2],
        ),
    ],
)
def test_the_ranking_agrees_with_simulation(beliefs, reading, simulate, past):
    model = pv.parse(f"x = Beliefs({beliefs}, corr=0.4, over=4)\ny = {reading}\ntotal = x @ [1, 2, 1, 0.5]")
    posterior = model.update({"unit": [0, 1], "size": [2, 2], "y": past})
    candidates = pd.DataFrame({"unit": [0, 1, 2, 3, 2, 3], "size": [1, 1, 1, 4, 10, 40], "cost": [1, 2, 1, 3, 4, 5]})
    ranked = posterior.rank("total", candidates, duration=candidates["size"] / 4 if "Exp" in reading else None)
    draws, rng = posterior.draws(300_000, rng=0), np.random.default_rng(1)
    brute = np.array(
        [explained(draws["total"], simulate(rng, draws["x"][:, row.unit], row.size)) for row in candidates.itertuples()]
    )
    assert_allclose(ranked.sort_index().reduction, brute, rtol=0.05)
    assert ranked.index[0] == np.argmax(brute / candidates.cost)


def test_a_set_within_a_budget_allows_for_overlap():
    corr = [[1, 0.95, 0, 0], [0.95, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    model = pv.parse(f"x = Beliefs(0, [1, 1, 1, 0.5], corr={corr})\ny = Normal(x[unit], 0.2)")
    candidates = pd.DataFrame({"unit": range(4), "price": [1, 1.1, 1, 1]})
    ranked = model.update().rank("sum(x)", candidates, cost="price", budget=2.5)

    def left(units):
        return model.update({"unit": list(units), "y": [0] * len(units)}).evaluate("sum(x)").var

    assert ranked.unit.tolist() == [0, 1, 2, 3] and ranked.chosen.tolist() == [1, 0, 2, 0]
    assert (
        ranked.variance_left.min()
        == pytest.approx(left([0, 2]))
        == pytest.approx(min(map(left, combinations(range(4), 2))))
    )


def test_rows_with_no_outcome_are_the_default_candidates():
    data = {"unit": ["A", "C", "B"], "hours": [1, 2, 2], "failures": [3, None, None]}
    explicit = THREE.update({key: each[:1] for key, each in data.items()}).rank(
        "total", {"unit": ["C", "B"], "hours": 2}
    )
    assert_allclose(THREE.update(data).rank("total").reduction, explicit.reduction)
    priced = (
        THREE.update(data | {"cost": [None, 1, 50]}).update({"unit": ["A"], "hours": [1], "cost": [500]}).rank("total")
    )
    assert (priced.unit.tolist(), priced.cost.tolist()) == (["C", "B", "A"], [1, 50, 500])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "rate"}, "one quantity"),
        ({"target": "totl"}, "Did you mean 'total'"),
        ({"cost": "price"}, "no column 'price'"),
        ({"cost": [1, 0]}, "row 2.*above 0"),
        ({"candidates": {"unit": ["A"], "hours": [1], "costs": [5]}}, "cost='costs'"),
        ({"candidates": {"unit": ["A", "Z"], "hours": 1}}, "no label 'Z'"),
        ({"candidates": {"unit": ["A", "B"], "hours": [1, None]}}, "row 2.*hours"),
        ({"candidates": {"unit": ["A", "B"], "hour": [1, 1]}}, "hour"),
    ],
)
def test_faults_in_ranking(arguments, message):
    with pytest.raises(pv.PreviseError, match=message):
        THREE.update().rank(**{"target": "total", "candidates": {"unit": ["A", "B"], "hours": 1}} | arguments)


def test_clean_runs():
    posterior = ONE.update({"failures": 1, "hours": 1})
    needed = next(k for k in range(10_000) if stats.gamma(5, scale=1 / (3 + 0.1 * k)).cdf(0.5) >= 0.9)
    assert posterior.clean_runs("rate", {"hours": 0.1}, below=0.5, chance=0.9) == needed
    assert posterior.clean_runs("rate", {"hours": 0.4}, below=0.5) == 18
    assert posterior.clean_runs("rate", {"hours": 1}, below=5) == 0
    assert THREE.update().clean_runs("total", {"unit": "A", "hours": 1}, below=1) is None


def test_future_counts_and_thresholds():
    posterior = ONE.update({"failures": [1, 2], "hours": [1, 1]})
    future, exact = posterior.predict({"hours": [1, 10]}), stats.nbinom(7, 4 / (4 + np.array([1, 10])))
    assert_allclose(
        [future.mean, future.var, future.chance(above=2), future.chance(below=3)],
        [*exact.stats(), exact.sf(2), exact.cdf(2)],
        rtol=1e-6,
    )
    assert_allclose(future.interval(0.8), exact.interval(0.8), atol=1)
    rate = stats.gamma(7, scale=1 / 4)
    assert posterior["rate"].chance(above=1, below=2) == pytest.approx(rate.cdf(2) - rate.cdf(1), rel=1e-6)
    assert posterior["rate"].chance(above=9) == pytest.approx(rate.sf(9), rel=1e-3)


def test_survival_curves():
    posterior = pv.parse('rate = Beliefs(2, 1, marginal="gamma")\nlife = Exponential(rate * load)').update(
        {"life": [1], "load": [1]}
    )
    curve, times = posterior.survival([0, 0.5, 2], {"load": [1, 3]}), np.outer([1, 3], [0, 0.5, 2])
    assert_allclose(curve.mean, (3 / (3 + times)) ** 5, rtol=1e-6)
    assert_allclose(curve.interval(0.9)[0], np.exp(-times * stats.gamma(5, scale=1 / 3).ppf(0.95)), rtol=1e-4)


def test_systems():
    posterior = pv.parse('works = Beliefs([0.9, 0.8, 0.7], 0.1, marginal="beta")').update()
    for text, expected in (
        ("series(works)", 0.504),
        ("parallel(works)", 0.994),
        ("k_of_n(2, works)", 0.902),
        ("series([works[0], parallel(works[[1, 2]])])", 0.846),
    ):
        assert posterior.evaluate(text).mean == pytest.approx(expected, abs=1e-4)
    assert list(posterior) == ["works"]


def test_varying_an_input():
    model = pv.parse("spread = 1\nx = Beliefs(0, spread, corr=0.5, over=3)\ny = Normal(x[0], noise)")
    posterior = model.update({"y": 2, "noise": 1})
    assert_allclose(posterior.vary("x.corr", [0, 0.8], "x[1]")["mean"], [0, 0.8])
    assert_allclose(posterior.vary("spread", [1, 3], "x[0]")["mean"], [1, 1.8])
    assert_allclose(posterior.vary("noise", [1, 3], "x[0]").log_evidence, stats.norm.logpdf(2, 0, np.sqrt([2, 10])))
    assert "must lie in" in posterior.vary("x.corr", [0.1, -0.9]).problem.iloc[-1]
    with pytest.raises(pv.ModelError, match=r"x\.corr"):
        posterior.vary("x.cor", [0])


def test_planned_rows_are_new_even_if_their_inputs_are_not():
    posterior = pv.parse("b = Flat()\ny = Normal(b * x, 1)").update({"x": [1, 2], "y": [1, 2]})
    assert_allclose(posterior.predict({"x": [1, 2]}).var, [1.2, 1.8])


def test_costs_by_label_and_a_quantity_as_the_target():
    prior = pv.parse('r = Beliefs(2, 1, marginal="gamma", over=["A", "B"])\ny = Poisson(r)').update()
    assert prior.rank(prior.evaluate("sum(r)"), cost={"B": 2, "A": 5}).label.tolist() == ["B", "A"]
    assert_allclose(prior.rank(prior["r"]["A"]).reduction, [1 / 3, 0], atol=1e-3)
