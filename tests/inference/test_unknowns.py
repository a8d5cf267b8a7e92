"""Unknown spreads, correlations and tables; evidence; and the choice between models."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import previse as pv

RNG = np.random.default_rng(0)


def weighed(grid, logs, values):
    weights = np.exp(logs - np.max(logs))
    return weights @ values / weights.sum(), np.max(logs) + np.log(weights.sum() * (grid[1] - grid[0]))


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("x = Beliefs(mean=0, sd=1, corr=u, over=rows)\ny = Normal(x, 0.3)", {"y": [1.0, 1.2, 0.7, None]}),
        ("x = Field([0, 1, 2], [1, 2, 3], sd=1, rho=u)\ny = Poisson(exp(x))", {"y": [4, 3, 0, 1]}),
        ("x = AR([u], 1)\ny = Normal(x, 0.5)", {"y": [1.0, 1.5, None, 2.0, 1.1, 0.2]}),
        ("x = Beliefs(mean=2, sd=0.5 + u, marginal='gamma', over=3)\ny = Poisson(x)", {"y": [0, 7, 2]}),
    ],
)
def test_an_unknown_equals_a_sum_over_its_values(text, data):
    grid = (np.arange(40) + 0.5) / 40
    fixed = [pv.parse(text).update(data | {"u": u}) for u in grid]
    logs = stats.beta(2, 3).logpdf(grid) + [each.log_evidence for each in fixed]
    mean, evidence = weighed(grid, logs, np.array([[u, *each["x"].mean] for u, each in zip(grid, fixed, strict=True)]))
    square = weighed(grid, logs, np.array([each["x"].var + each["x"].mean ** 2 for each in fixed]))[0]
    posterior = pv.parse("u = Beta(2, 3)\n" + text).update(data)
    assert_allclose([posterior["u"].mean, *posterior["x"].mean, posterior.log_evidence], [*mean, evidence], atol=4e-3)
    assert_allclose(posterior["x"].sd, np.sqrt(square - mean[1:] ** 2), rtol=5e-3)
    draws, (low, high) = posterior.draws(4000, rng=0), posterior["u"].interval(0.8)
    assert_allclose(
        [np.mean(draws["u"] < low), np.mean(draws["u"] > high), draws["u"].std()],
        [0.1, 0.1, posterior["u"].sd],
        atol=0.015,
    )
    assert_allclose(posterior.evaluate("x.at[0] + u").mean, mean[0] + mean[1], atol=5e-3)
    assert "at " in posterior.plan and "u" in str(posterior) and not pv.parse("u = Beta(2, 3)\n" + text).check(data)


def test_a_forecast_carries_the_unknown_noise():
    model = pv.parse("q = HalfNormal(1)\nx = RandomWalk(q)\ny = Normal(x, 1)")
    posterior = model.update({"y": RNG.normal(size=30).cumsum()})
    assert_allclose(np.diff(posterior.forecast(2)["x"].var), posterior["q"].var + posterior["q"].mean ** 2, rtol=2e-3)
    assert_allclose(posterior["x"].filtered.mean[-1], posterior["x"].mean[-1])
    proper = pv.parse(str(model).replace("RandomWalk(q)", "RandomWalk(q, start_sd=1)"))
    assert proper.simulate({"y": np.zeros(5)}, rng=0)["y"].shape == (5,)


def test_a_state_that_is_never_visited_is_kept_and_flagged():
    posterior = pv.parse("""
    A = Dirichlet([1, 1, 1], over=3)
    mu = Normal([0, 5, 1000], 1)
    z = MarkovChain(3, A, start=[1 / 3, 1 / 3, 1 / 3])
    y = Normal(mu[z], 1)
    """).update({"y": [0, 0, 5, 5]})
    assert_allclose(posterior["A"].mean, [[0.4, 0.4, 0.2], [0.25, 0.5, 0.25], [1 / 3] * 3], atol=0.025)
    assert abs(posterior["mu"].mean[2] - 1000) < 0.1 and "z is hardly ever 2" in posterior.plan
    assert posterior["z"].path.tolist() == [0, 0, 1, 1]


def test_tables_are_learnt_from_cases_with_gaps():
    model = pv.parse("""
    p = Dirichlet([1, 1])
    q = Dirichlet([1, 1], over=2)
    a = Discrete(["no", "yes"], p)
    b = Discrete(["no", "yes"], q, given=[a])
    """)
    whole = {"a": ["no", "yes", "yes", "yes"], "b": ["no", "yes", "yes", "no"]}
    complete = model.update(whole)
    assert "closed form" in complete.plan
    assert_allclose(complete["q"].mean, [[2 / 3, 1 / 3], [0.4, 0.6]])
    filled = [model.update({"a": [*whole["a"], a], "b": [*whole["b"], "yes"]}) for a in ("no", "yes")]
    gappy = model.update({"a": [*whole["a"], None], "b": [*whole["b"], "yes"]})
    weights = np.exp([e.log_evidence for e in filled])
    assert_allclose(gappy.log_evidence, np.log(weights.sum()), atol=1e-4)
    assert_allclose(gappy["a"].probs[-1], weights / weights.sum(), atol=1e-4)
    assert_allclose(
        gappy["q"].mean, np.tensordot(weights / weights.sum(), [each["q"].mean for each in filled], 1), atol=1e-4
    )


def test_ordered_values_have_a_proper_prior():
    for means in ([0, 0, 0], [0, 1, 0.5]):
        posterior = pv.parse(f"x = Normal({means}, 1, ordered=True)\ny = Normal(0 * x[0], 1)").update({"y": 0})
        draws = np.random.default_rng(0).normal(means, 1, (400_000, 3))
        assert_allclose(posterior["x"].mean, draws[(np.diff(draws) > 0).all(axis=1)].mean(axis=0), atol=0.01)
        assert_allclose(posterior.log_evidence, stats.norm.logpdf(0), atol=1e-3)


def test_every_route_to_the_evidence_agrees_and_its_error_is_honest():
    model = pv.parse("tau = HalfNormal(2)\nmu = Normal(0, 3)\nx = Normal(mu, tau, over=rows)\ny = Normal(x, 1)")
    data = {"y": RNG.normal(0, 1.5, 14)}
    exact = model.update(data).log_evidence
    drawn = [model.update(data, "mcmc", rng=seed, ess=500) for seed in range(6)]
    small = pv.parse("tau = HalfNormal(2)\nmu = Normal(0, 3)\ny = Normal(mu, sqrt(1 + tau**2))")
    drawn += [small.update(data, "mcmc", rng=seed, ess=500) for seed in range(30)]
    scores = np.array([(each.log_evidence - exact) / each.log_evidence_se for each in drawn])
    assert abs(small.update(data).log_evidence - exact) < 2e-3 and 0.6 < np.sqrt(np.mean(scores**2)) < 1.5


def test_comparison():
    wide, narrow = (
        pv.parse(f"a = Normal(0, {sd})\ny = Normal(a, 1)\ntwice = 2 * a").update({"y": 2}) for sd in (3, 0.5)
    )
    table = pv.compare({"wide": wide, "narrow": narrow}, prior={"wide": 1, "narrow": 3})
    evidence = stats.norm.pdf(2, 0, np.sqrt([10, 1.25]))
    chances = evidence * [1, 3] / (evidence @ [1, 3])
    assert_allclose(
        table[["log_evidence", "bayes_factor", "probability"]].T, [np.log(evidence), evidence / evidence.max(), chances]
    )
    assert_allclose(table.loc["wide", "complexity"], 0.5 * (np.log(10) + (0.9 + 1.8**2) / 9 - 1))
    averaged = pv.average({"wide": wide, "narrow": narrow}, [1, 3])["twice"]
    assert_allclose(
        [averaged.mean, averaged.chance(below=averaged.quantile(0.2))], [chances @ [3.6, 0.8], 0.2], atol=1e-4
    )
    coins = {
        prior: pv.parse(f"p = {prior}\nk = Binomial(10, p)").update({"k": 3})
        for prior in ("Uniform(0, 1)", "Beta(1, 1)")
    }
    same = pv.compare(coins)
    assert_allclose([same.bayes_factor, same.fit / same.fit.iloc[0]], 1, rtol=1e-4)
    with pytest.raises(pv.DataError, match="different data"):
        pv.compare({"one": wide, "other": pv.parse("y = Normal(0, 1)").update({"y": 3})})
    flat = pv.parse("a = Flat()\ny = Normal(a, 1)").update({"y": 2})
    with pytest.raises(pv.ModelError, match="flat prior of a"):
        pv.compare({"one": wide, "other": flat})
    assert pv.compare({"one": flat, "other": flat}).probability.tolist() == [0.5, 0.5]


def test_models_are_compared_case_by_case():
    x, y = np.arange(6.0), np.array([[1.0] * 6, np.arange(6.0), [np.nan] * 6])
    texts = {"level": "y = Normal(a, 0.3)", "line": "b = Normal(0, 3)\ny = Normal(a + b * x, 0.3)"}
    chances = pv.compare(
        {name: pv.parse(f"a = Normal(0, 3)\n{each}").update_each({"y": y}, {"x": x}) for name, each in texts.items()}
    )
    assert chances["level"][0] > 0.9 and chances["line"][1] > 0.999 and np.isnan(chances["line"][2])


def test_radiata_pine(real_data):
    for column, wanted in (("x", -310.128286), ("z", -301.704602)):
        model = pv.parse(f"""
        tau = Gamma(3, rate=180000)
        a = Normal(3000, 1 / sqrt(0.06 * tau))
        b = Normal(185, 1 / sqrt(6 * tau))
        y = Normal(a + b * ({column} - mean({column})), 1 / sqrt(tau))
        """)
        assert_allclose(model.update(real_data / "evidence/radiata_pine.csv").log_evidence, wanted, atol=1e-4, rtol=0)


REFERENCES = {
    "eight_schools": (
        "mu = Normal(0, 5)\ntau = HalfCauchy(5)\ntheta = Normal(mu, tau, over=rows)\ny = Normal(theta, sigma)",
        "theta mu tau",
    ),
    "hmm_example": (
        "mu = Normal([3, 10], 1, lower=0, ordered=True)\nA = Dirichlet([1, 1], over=2)\n"
        "z = MarkovChain(2, A, start=[0.5, 0.5])\ny = Normal(mu[z], 1)",
        "A mu",
    ),
    "low_dim_gauss_mix": (
        "mu = Normal(0, 2, over=2, ordered=True)\nsigma = HalfNormal(2, over=2)\nw = Beta(5, 5)\n"
        "z = Discrete([0, 1], [w, 1 - w], over=rows)\ny = Normal(mu[z], sigma[z])",
        "mu sigma w",
    ),
}


def require_close(posterior, names, mean, sd, error):
    found = [
        np.concatenate([np.ravel(getattr(posterior[name], key)) for name in names.split()])
        for key in ("mean", "sd", "mcse")
    ]
    assert (abs(found[0] - mean) < 4 * np.hypot(found[2], error * np.array(sd))).all()
    assert_allclose(found[1], sd, rtol=0.06)


@pytest.mark.parametrize("name", REFERENCES)
def test_posteriordb(name, real_data):
    data, (text, names) = json.loads((real_data / f"posteriordb/{name}.data.json").read_text()), REFERENCES[name]
    reference = pd.read_csv(next((real_data / "posteriordb").glob(f"{name}-*.csv")))
    posterior = pv.parse(text).update({key: data[key] for key in ("y", "sigma") if key in data})
    require_close(posterior, names, reference["mean"], reference["sd"], 0.01)


def test_published_counts(real_data):
    folder = real_data / "counts"
    pumps = pv.parse(
        "a = Exponential(1)\nb = Gamma(0.1, rate=1)\nr = Gamma(a, rate=b, over=rows)\nfailures = Poisson(r * time)"
    )
    require_close(pumps.update(folder / "pumps.csv"), "a b", [0.706, 0.949], [0.272, 0.549], 0.03)
    surgical = pv.parse("""
    mu = Normal(0, 1000)
    _precision = Gamma(0.001, rate=0.001)
    sigma = 1 / sqrt(_precision)
    b = Normal(mu, sigma, over=hospital)
    deaths = Binomial(operations, expit(b))
    """)
    require_close(surgical.update(folder / "surgical.csv"), "mu sigma", [-2.558, 0.4077], [0.1535, 0.1611], 0.02)
    scotland = pv.parse("""
    b = Normal(0, 5, over=2)
    sigma = HalfNormal(5)
    rho = Beta(0.5, 0.5)
    phi = Field(i, j, sd=1, scaled=True, over=id)
    theta = Normal(0, 1, over=id)
    observed = Poisson(expected * exp(b[0] + b[1] * aff / 10 + sigma * (sqrt(1 - rho) * theta + sqrt(rho) * phi)))
    """).update([folder / "scotland_lip.csv", folder / "scotland_lip_edges.csv"])
    require_close(scotland, "b sigma rho", [-0.217, 0.365, 0.514, 0.878], [0.129, 0.134, 0.0885, 0.144], 0.03)
