"""Beliefs as experts state them, and lifetimes as they are recorded."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import copula
from oracles.agreement import assert_agrees, assert_evidence
from scipy import stats

import previse as pv


@pytest.mark.parametrize("marginal", ["normal", "gamma", "lognormal", "beta", "log-gamma", "logit-beta"])
def test_two_quantiles_come_back(marginal):
    low, high = [1e-6, 0.2, 0.5, 0.01], [1e-4, 0.9, 0.51, 0.5]
    x = pv.parse(f"x = Beliefs(quantiles={{0.9: {high}, 0.05: {low}}}, marginal={marginal!r})").update()["x"]
    assert_allclose(x.quantile([0.05, 0.9]), [low, high], rtol=1e-5, atol=1e-9 * ("-" in marginal))


def test_a_spreadsheet_whose_rows_are_stated_in_different_ways(tmp_path):
    path = tmp_path / "parts.csv"
    path.write_text("part,mean,sd,median,ef,low,high,note\nA,2,1,,,,,x\nB,,,1e-3,10,,,y\nC,,,,,1,4,z\n")
    model = pv.parse("""
        rate = Beliefs(mean, sd, median=median, error_factor=ef, quantiles={0.05: low, 0.95: high}, over=part)
        failures = Poisson(rate * hours)
    """)
    rate = model.update(path)["rate"]
    assert_allclose(
        [rate["A"].mean, rate["A"].sd, *rate["B"].interval(0.9), *rate["C"].interval(0.9)], [2, 1, 1e-4, 1e-2, 1, 4]
    )
    for row, message in (
        ("D,1,1,1,3,,,", "it has mean, sd, median"),
        ("D,1,,,,,,", "it has mean"),
        ("D,,,,,4,1,", "must rise"),
    ):
        (tmp_path / "bad.csv").write_text(path.read_text() + row)
        with pytest.raises(pv.PreviseError, match=f"'D'.*{message}"):
            model.update(tmp_path / "bad.csv")


PLANT = {"unit": list("abcdef"), "site": [1, 1, 1, 1, 2, 2], "line": ["x", "x", "y", "y", "x", "x"]}


@pytest.mark.parametrize("marginal", ["normal", "gamma"])
@pytest.mark.parametrize(("others", "site", "line"), [(0.1, 0.3, 0.6), (0, 0.5, 0.5), (0.2, 0.1, 0.5), (0, 0.4, 1)])
def test_groups_within_groups(marginal, others, site, line):
    model = pv.parse(
        f"x = Beliefs(1, 0.8, corr=Groups({{site: {site}, line: {line}}}, others={others}), "
        f"marginal={marginal!r}, over=unit)"
    )
    assert_allclose(pv.parse(str(model)).update(PLANT)["x"].corr()[0], [1, line, site, site, others, others], atol=1e-7)


def test_groups_that_conflict():
    with pytest.raises(pv.IncoherentError, match="must lie in"):
        pv.parse("x = Beliefs(0, 1, corr=Groups({site: 0.9, line: 0.1}), over=unit)").update(PLANT)


RECORDS = {"y": [1, 2, 0, 1.5, 3], "end": [1, 3, 0.7, None, np.inf], "start": [0, 1, 0, 1.2, 0.5]}


def recorded(survival, density):
    chances = density(1) * (survival(2) - survival(3)) * (1 - survival(0.7)) * survival(1.5) * survival(3)
    return np.log(chances / (survival(1) * survival(1.2) * survival(0.5)))


@pytest.mark.parametrize("shape", [1, 1.8])
def test_interval_censoring_and_late_entry(shape):
    node = "Exponential(1 / x" if shape == 1 else f"Weibull({shape}, scale=x"
    posterior = pv.parse(f'x = Beliefs(2, 1, marginal="gamma")\ny = {node}, until=end, entry=start)').update(RECORDS)

    def log_likelihood(x):
        return recorded(stats.weibull_min(shape, scale=x).sf, stats.weibull_min(shape, scale=x).pdf)

    grid = copula.Grid([copula.gamma(2, 1)], 0, log_likelihood, span=5.5)
    assert_agrees(posterior["x"], *grid.marginals().ravel(), 1e-4, 1e-4)
    assert_evidence(posterior, grid.log_evidence, 1e-5)


@pytest.mark.parametrize("cuts", ["[1.4]", "[0, 1.4]"])
def test_piecewise_hazards(cuts):
    model = pv.parse(
        f'x = Beliefs(1, 0.5, corr=0.5, marginal="gamma", over=2)\ny = PiecewiseExponential(x, {cuts}, '
        "until=end, entry=start)"
    )
    posterior = model.update(RECORDS)

    def survival(a, b, t):
        return np.exp(-a * min(t, 1.4) - b * max(t - 1.4, 0))

    grid = copula.Grid(
        [copula.gamma(1, 0.5)] * 2,
        0.5,
        lambda a, b: recorded(lambda t: survival(a, b, t), lambda t: a * survival(a, b, t)),
    )
    assert_agrees(posterior["x"], *grid.marginals())
    assert_evidence(posterior, grid.log_evidence)
    assert_agrees(posterior.survival([2.5], {"start": [0]})[0, 2.5], *grid.moments(lambda a, b: survival(a, b, 2.5)))


def test_piecewise_draws_and_moments_agree():
    model = pv.parse("x = Normal([0, -1, 0.5], 0.2)\ny = PiecewiseExponential(exp(x + 0.3 * age), [1, 2])")
    draws, y = model.simulate({"age": [0, 2]}, n=100_000, rng=0)["y"], model.update({"age": [0, 2]})["y"]
    assert_allclose(
        [y.mean, y.sd, y.chance(above=1.5)],
        [draws.mean(axis=0), draws.std(axis=0), (draws > 1.5).mean(axis=0)],
        rtol=0.025,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"end": [1, 1, 1, 2, 4]}, "row 2.*backwards"), ({"start": [2, 0, 0, 0, 0]}, "row 1.*entry")],
)
def test_impossible_records(change, message):
    with pytest.raises(pv.DataError, match=message):
        pv.parse('x = Beliefs(2, 1, marginal="gamma")\ny = Exponential(x, until=end, entry=start)').update(
            RECORDS | change
        )
