"""Every kind of source and of derived quantity, against a brute-force grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import copula
from oracles.agreement import assert_agrees, assert_evidence
from scipy import special, stats

import previse as pv

Y, T, EVENT = np.array([3.0, 0.0, 1.0]), np.array([1.5, 0.4, 2.0]), np.array([1, 0, 1])


def lifetime(family):
    return lambda x, k: family(x).logpdf(T[k]) if EVENT[k] else family(x).logsf(T[k])


# The marginal, the data node, its values and row k's log likelihood.
SOURCES = {
    "poisson": (("gamma", 1, 0.9), "Poisson(x * t)", Y, lambda x, k: stats.poisson.logpmf(Y[k], x * T[k])),
    "log link": (
        ("normal", 0, 1.2),
        "Poisson(t * exp(x))",
        Y,
        lambda x, k: stats.poisson.logpmf(Y[k], np.exp(x) * T[k]),
    ),
    "background": (
        ("lognormal", 1, 1),
        "Poisson(x * t + 0.2)",
        Y,
        lambda x, k: stats.poisson.logpmf(Y[k], x * T[k] + 0.2),
    ),
    "binomial": (("beta", 0.2, 0.2), "Binomial(6, x)", Y, lambda x, k: stats.binom.logpmf(Y[k], 6, x)),
    "logit": (
        ("normal", -1, 1.5),
        "Binomial(6, expit(x + t))",
        Y,
        lambda x, k: stats.binom.logpmf(Y[k], 6, special.expit(x + T[k])),
    ),
    "probit": (
        ("normal", 0, 1),
        "Bernoulli(ndtr(x))",
        EVENT,
        lambda x, k: stats.bernoulli.logpmf(EVENT[k], stats.norm.cdf(x)),
    ),
    "demand": (
        ("gamma", 1, 0.5),
        "Bernoulli(1 - exp(-x * t))",
        EVENT,
        lambda x, k: stats.bernoulli.logpmf(EVENT[k], -np.expm1(-x * T[k])),
    ),
    "overdispersed": (
        ("gamma", 2, 1.5),
        "NegativeBinomial(x, 3)",
        Y,
        lambda x, k: stats.nbinom.logpmf(Y[k], 3, 3 / (3 + x)),
    ),
    "exponential": (("gamma", 1, 0.8), "Exponential(x, event=event)", T, lifetime(lambda x: stats.expon(scale=1 / x))),
    "weibull": (
        ("lognormal", 2, 1),
        "Weibull(1.7, scale=x, censored=1 - event)",
        T,
        lifetime(lambda x: stats.weibull_min(1.7, scale=x)),
    ),
    "shape": (
        ("gamma", 2, 0.5),
        "Weibull(x, scale=1.2, event=event)",
        T,
        lifetime(lambda x: stats.weibull_min(x, scale=1.2)),
    ),
    "student": (("normal", 0, 1), "StudentT(3, x, 0.4)", Y, lambda x, k: stats.t.logpdf(Y[k], 3, x, 0.4)),
    "reading": (("gamma", 1, 0.8), "Normal(x, 0.5)", T, lambda x, k: stats.norm.logpdf(T[k], x, 0.5)),
    "spread": (("lognormal", 1, 0.5), "Normal(1, x)", Y, lambda x, k: stats.norm.logpdf(Y[k], 1, x)),
    "square": (("normal", 0.2, 1), "Normal(x**2, 0.3)", T, lambda x, k: stats.norm.logpdf(T[k], x**2, 0.3)),
}


def beliefs(marginal, corr, over):
    return f"x = Beliefs({marginal[1]}, {marginal[2]}, corr={corr}, marginal={marginal[0]!r}, over={over})\n"


def marginals(marginal, count):
    return [copula.MARGINALS[marginal[0]](*marginal[1:])] * count


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("method", ["auto", "single-pass"])
def test_rows_on_one_node_are_one_exact_source(name, method):
    marginal, node, y, log_likelihood = SOURCES[name]
    model = pv.parse(f"x = Beliefs({marginal[1]}, {marginal[2]}, marginal={marginal[0]!r})\ny = {node}")
    posterior = model.update({"y": y, "t": T, "event": EVENT}, method)
    grid = copula.Grid(marginals(marginal, 1), 0, lambda x: sum(log_likelihood(x, k) for k in range(3)))
    assert_allclose([posterior["x"].mean, posterior["x"].sd], grid.marginals().ravel(), rtol=1e-5)
    assert posterior.log_evidence == pytest.approx(grid.log_evidence, abs=1e-5)
    if method == "auto":
        assert_allclose(posterior["x"].interval(0.9), grid.quantile(0, [0.05, 0.95]), rtol=1e-4)


@pytest.mark.parametrize("name", SOURCES)
def test_a_common_factor_is_exact(name):
    marginal, node, y, log_likelihood = SOURCES[name]
    posterior = pv.parse(beliefs(marginal, 0.6, 2) + f"y = {node}").update({"y": y[:2], "t": T[:2], "event": EVENT[:2]})
    grid = copula.Grid(marginals(marginal, 2), 0.6, lambda a, b: log_likelihood(a, 0) + log_likelihood(b, 1), 501)
    assert posterior.plan.exact
    assert_agrees(posterior["x"], *grid.marginals(), 1e-4, 1e-4)
    assert_allclose(posterior["x"].cov(), grid.covariance(), rtol=1e-3)
    assert_allclose(posterior["x"][1].interval(0.8), grid.quantile(1, [0.1, 0.9]), rtol=3e-3, atol=1e-3)
    assert_evidence(posterior, grid.log_evidence, 1e-4)


@pytest.mark.parametrize("name", SOURCES)
def test_a_matrix_of_correlations(name):
    marginal, node, y, log_likelihood = SOURCES[name]
    corr = [[1, 0.6, 0.2], [0.6, 1, 0.45], [0.2, 0.45, 1]]
    posterior = pv.parse(beliefs(marginal, corr, 3) + f"y = {node}").update({"y": y, "t": T, "event": EVENT})
    grid = copula.Grid(marginals(marginal, 3), corr, lambda *x: sum(log_likelihood(x[k], k) for k in range(3)), 81, 6)
    assert_agrees(posterior["x"], *grid.marginals())
    assert_evidence(posterior, grid.log_evidence)


@pytest.mark.parametrize("seed", range(12))
def test_harsh_cases_are_right_by_default(seed):
    rng = np.random.default_rng(seed)
    sd, corr = rng.uniform(0.8, 2.5), np.where(np.eye(3), 1, rng.uniform(0.5, 0.92)).tolist()
    y, time = [0, rng.choice([0, 1, 4]), None], np.exp(rng.uniform(-1, 3, 3))
    posterior = pv.parse(beliefs(("gamma", 1, sd), corr, 3) + "y = Poisson(x * t)").update({"y": y, "t": time})
    grid = copula.Grid(
        marginals(("gamma", 1, sd), 3),
        corr,
        lambda a, b, _: stats.poisson.logpmf(y[1], b * time[1]) - a * time[0],
        101,
        6.5,
    )
    assert_agrees(posterior["x"], *grid.marginals())
    assert_evidence(posterior, grid.log_evidence)


@pytest.mark.parametrize("method", ["auto", "single-pass"])
@pytest.mark.parametrize("size", [2, 3])
def test_a_source_on_several_elements_jointly(method, size):
    posterior = pv.parse(beliefs(("gamma", 1, 0.6), 0, size) + "y = Poisson(2 * sum(x))").update({"y": 9}, method)
    grid = copula.Grid(marginals(("gamma", 1, 0.6), size), 0, lambda *x: stats.poisson.logpmf(9, 2 * sum(x)), 81)
    assert_agrees(posterior["x"], *grid.marginals(), *([1e-4, 1e-4] if method == "single-pass" else []))
    assert_evidence(posterior, grid.log_evidence)


def test_a_source_on_many_elements_is_sampled():
    posterior = pv.parse(beliefs(("gamma", 1, 0.5), 0, 8) + "total = sum(x)\ny = Poisson(total)").update({"y": 20})
    # Independent gammas with one rate sum to a gamma.
    assert_agrees(posterior["total"], 52 / 5, np.sqrt(52) / 5)
    assert_evidence(posterior, stats.nbinom.logpmf(20, 32, 0.8))
    assert "sampling" in posterior.plan and posterior["total"].mcse > 0 and posterior.log_evidence_se > 0


def test_a_regression_with_flat_priors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = rng.poisson(np.exp(0.5 + 0.4 * x))
    posterior = pv.parse("a = Flat()\nb = Flat()\ny = Poisson(exp(a + b * x))").update({"x": x, "y": y})
    a, b = np.meshgrid(np.linspace(-0.5, 1.5, 201), np.linspace(-0.6, 1.4, 201))
    logs = stats.poisson.logpmf(y, np.exp(a[..., None] + b[..., None] * x)).sum(axis=-1)
    for name, values in (("a", a), ("b", b)):
        mean = (special.softmax(logs) * values).sum()
        assert_agrees(posterior[name], mean, np.sqrt((special.softmax(logs) * (values - mean) ** 2).sum()))
    assert_evidence(posterior, special.logsumexp(logs) + 2 * np.log(0.01))


@pytest.mark.parametrize("method", ["auto", "single-pass"])
def test_a_flat_log_rate(method):
    model = pv.parse("x = Flat()\ny = Poisson(2 * exp(x))")
    posterior = model.update({"y": 3}, method)
    assert (posterior["x"].mean, posterior["x"].var) == pytest.approx(
        (special.digamma(3) - np.log(2), special.zeta(2, 3))
    )
    assert posterior.log_evidence == pytest.approx(-np.log(3))
    with pytest.raises(pv.UnidentifiedError, match="proper prior"):
        model.update({"y": 0}, method)


def test_two_nodes_of_data_on_one_rate_are_one_source():
    model = pv.parse('x = Beliefs(2, 1, marginal="gamma")\ny = Poisson(3 * x)\nlife = Exponential(x)')
    posterior = model.update({"y": 4, "life": [0.5, 1.5]}, "single-pass")
    assert (posterior["x"].mean, posterior["x"].var) == pytest.approx((10 / 7, 10 / 49), rel=1e-12)
    assert "1 source " in posterior.plan


@pytest.mark.parametrize(("count", "time"), [(10**5, 1.0), (0, 1e12), (10**9, 1e9), (3, 1e-12)])
def test_data_far_from_the_prior(count, time):
    posterior = pv.parse('x = Beliefs(2, 1, marginal="gamma")\ny = Poisson(x * t)').update({"y": count, "t": time})
    assert (posterior["x"].mean, posterior["x"].sd) == pytest.approx(
        np.array([4 + count, np.sqrt(4 + count)]) / (2 + time), rel=1e-5
    )


def test_sharp_modes_are_all_found():
    posterior = pv.parse("x = Normal(0.1, 1)\ny = Normal(x**2, 0.001)").update({"y": 2})
    assert posterior["x"].mean == pytest.approx(np.sqrt(2) * np.tanh(0.1 * np.sqrt(2)), rel=1e-4)


DERIVED = {
    "x[0] + 2 * x[1]": lambda a, b: a + 2 * b,
    "x[0] * x[1]": lambda a, b: a * b,
    "x[0] / x[1]": lambda a, b: a / b,
    "x[0] + x[0] ** 2 - x[1]": lambda a, b: a + a**2 - b,
    "exp(-x[1])": lambda a, b: np.exp(-b),
    "1 - prod(exp(-x))": lambda a, b: 1 - np.exp(-a - b),
    "max(x)": np.maximum,
    "x[0] > x[1] + 0.013": lambda a, b: a > b + 0.013,
}


@pytest.mark.parametrize("corr", [0.5, [[1, 0.5], [0.5, 1]]])
@pytest.mark.parametrize("y", [[None, None], [4, None]])
def test_derived_quantities_and_predictions(y, corr):
    text = (
        beliefs(("gamma", 2, 0.8), corr, 2)
        + "y = Poisson(x)\n"
        + "\n".join(f"d{k} = {each}" for k, each in enumerate(DERIVED))
    )
    posterior = pv.parse(text).update({"y": y})
    grid = copula.Grid(
        marginals(("gamma", 2, 0.8), 2), 0.5, lambda a, b: 0 if y[0] is None else stats.poisson.logpmf(4, a)
    )
    for k, function in enumerate(DERIVED.values()):
        assert_agrees(posterior[f"d{k}"], *grid.moments(function), *[1e-5 if k < 5 else 0.01] * 2)
    mean, sd = grid.moments(lambda a, b: b)
    assert_agrees(posterior["y"][1], mean, np.sqrt(mean + sd**2), 1e-5, 1e-5)
    assert posterior["y"][1].cov(posterior["x"][1]) == pytest.approx(sd**2, rel=1e-4)
    draws = posterior.draws(20_000, rng=0)
    assert_allclose(np.cov(draws["x"].T), grid.covariance(), atol=0.04)
    assert posterior["d0"].interval(0.8) == pytest.approx(np.quantile(draws["d0"], [0.1, 0.9]), rel=0.02)


def test_an_exact_value_of_a_non_normal_quantity():
    model, marginal = pv.parse(beliefs(("gamma", 2, 1), 0.6, 2)), copula.gamma(2, 1)
    posterior, rho = model.update({"x": {0: 4.0}}), copula.score_correlation(marginal, marginal, 0.6)
    z = np.linspace(-8, 8, 2001)
    given = copula.at_score(marginal, rho * stats.norm.ppf(marginal.cdf(4)) + np.sqrt(1 - rho**2) * z)
    assert_allclose(posterior["x"].mean, [4, special.softmax(-z * z / 2) @ given], rtol=1e-7)
    assert posterior.log_evidence == pytest.approx(marginal.logpdf(4))
    assert_allclose(model.update({"x": {0: 4.0}}, "single-pass")["x"].mean, [4, 3.2])


@pytest.mark.parametrize("marginal", [("gamma", 2, 1), ("lognormal", 2, 1), ("beta", 0.4, 0.2)])
@pytest.mark.parametrize("stretch", [0.5, 1.3])
def test_a_revision_of_a_non_normal_quantity_is_a_ratio(marginal, stretch):
    mean, sd = 1.2 * marginal[1], stretch * marginal[2]
    posterior = pv.parse(beliefs(marginal, 0.6, 2)).update({"x": pv.Revision({0: mean}, sd=sd)})
    old, new = marginals(marginal, 2), copula.MARGINALS[marginal[0]](mean, sd)
    grid = copula.Grid(old, 0.6, lambda a, b: new.logpdf(a) - old[0].logpdf(a))
    assert_agrees(posterior["x"], *grid.marginals(), 1e-3, 1e-3)
    assert (posterior["x"][0].mean, posterior["x"][0].sd) == pytest.approx((mean, sd), rel=1e-6)


@pytest.mark.parametrize("corr", [0, 0.3])
def test_a_joint_revision_of_non_normal_quantities_comes_back(corr):
    posterior = pv.parse(beliefs(("gamma", 2, 1), 0.6, 3)).update(
        {"x": pv.Revision({0: 3, 1: 1.5}, sd=[0.8, 0.6], corr=corr)}
    )
    assert_agrees(posterior["x"][[0, 1]], [3, 1.5], [0.8, 0.6])
    assert posterior["x"].corr()[0, 1] == pytest.approx(corr, abs=0.02)


def test_scipy_distributions_and_log_densities_as_data():
    def laplace(y, x):
        return -abs(y - x) / 0.5

    grid = copula.Grid([stats.weibull_min(2)], 0, lambda x: laplace(0.3, x) + laplace(1.9, x))
    for kind in ("function", "scipy", "explicit"):
        model = pv.Model()
        x = model.add("x", pv.Beliefs(marginal=stats.weibull_min(2)))
        model.add(
            "y",
            {"function": laplace, "scipy": stats.laplace(x, 0.5), "explicit": pv.LogDensity(laplace, [x])}[kind],
        )
        posterior = model.update({"y": [0.3, 1.9]})
        assert_agrees(posterior["x"], *grid.marginals().ravel(), 1e-3, 1e-3)
        assert_evidence(posterior, grid.log_evidence, 1e-3)


def test_an_unobserved_count_with_children():
    model = pv.parse("n = Poisson(6)\nfound = Binomial(n, 0.5)")
    posterior = model.update({"found": 4})
    assert (posterior["n"].mean, posterior["n"].var) == pytest.approx((7, 3), rel=1e-4)


def test_many_small_independent_parts():
    rng = np.random.default_rng(0)
    y = rng.poisson(0.5, (40, 2))
    posterior = pv.parse(
        'x = Beliefs([1, 1], 2, corr=[[1, 0.9], [0.9, 1]], marginal="gamma", over=40)\ny = Poisson(x)'
    ).update({"y": y})
    for row in (0, 17, 39):
        grid = copula.Grid(
            marginals(("gamma", 1, 2), 2),
            0.9,
            lambda a, b, row=row: stats.poisson.logpmf(y[row, 0], a) + stats.poisson.logpmf(y[row, 1], b),
        )
        assert_agrees(posterior["x"][row], *grid.marginals())


def test_a_large_common_factor_agrees_with_iteration():
    rng, size = np.random.default_rng(0), 20_000
    time = rng.uniform(0.5, 3, size)
    data = {"t": time, "y": rng.poisson(rng.gamma(2, 0.5, size) * time)}
    model = pv.parse(beliefs(("gamma", 0.7, 0.8), 0.3, "rows") + "y = Poisson(x * t)\ntotal = sum(x)")
    posterior, iterated = model.update(data), model.update(data, "iterated")
    assert_agrees(posterior["x"], iterated["x"].mean, iterated["x"].sd, 1e-3, 1e-3)
    assert_evidence(posterior, iterated.log_evidence, 0.01)
    assert posterior["total"].mean == pytest.approx(posterior["x"].mean.sum())
    prior = posterior.summary().loc["total"]
    assert (prior.prior_mean, prior.prior_sd) == pytest.approx(
        (0.7 * size, 0.8 * np.sqrt(size + 0.3 * size * (size - 1)))
    )


@pytest.mark.parametrize("mean", ["(a + b * x) ** 2", "(a + c) * (b + c * x)"])
def test_mirrored_modes_are_both_weighed(mean):
    x, rng = np.linspace(0, 1, 6), np.random.default_rng(0)
    model = pv.parse(f"a = Normal(0.3, 1)\nb = Normal(0.2, 1)\nc = Normal(0.1, 1)\ny = Normal({mean}, 0.4)")
    curve = (lambda a, b, c: (a + b * x) ** 2) if "**" in mean else (lambda a, b, c: (a + c) * (b + c * x))
    y, draws = curve(1.3, 0.8, 0.6), rng.normal([0.3, 0.2, 0.1], 1, (2_000_000, 3))
    weights = special.softmax(-0.5 * (((y - curve(*draws.T[:, :, None])) / 0.4) ** 2).sum(axis=1))
    centre = weights @ draws[:, 0]
    assert_agrees(model.update({"x": x, "y": y})["a"], centre, np.sqrt(weights @ (draws[:, 0] - centre) ** 2))


def test_two_camps_under_flat_priors():
    x, y = np.tile([-1.0, 0, 1], 2), np.array([-3, -3, -3, 3.2, 3, 2.9])
    posterior = pv.parse("a = Flat()\nb = Flat()\ny = StudentT(4, a + b * x, 0.3)").update({"x": x, "y": y})
    a, b = np.meshgrid(*[np.linspace(-12, 12, 801)] * 2)
    weights = special.softmax(stats.t.logpdf(y, 4, a[..., None] + b[..., None] * x, 0.3).sum(axis=-1))
    centre = (weights * a).sum()
    assert_agrees(posterior["a"], centre, np.sqrt((weights * (a - centre) ** 2).sum()))


def test_a_long_series_with_outliers_needs_no_sampling():
    rng, size = np.random.default_rng(0), 2000
    level = np.cumsum(rng.normal(0, 0.3, size))
    data = [{"i": np.arange(size - 1), "j": np.arange(1, size)}, {"y": level + 0.5 * rng.standard_t(4, size)}]
    posterior = pv.parse("b = Flat()\nu = Field(i, j, sd=0.3, over=rows)\nx = b + u\ny = StudentT(4, x, 0.5)").update(
        data
    )
    assert "iterated" in posterior.plan
    assert np.std((posterior["x"].mean - level) / posterior["x"].sd) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", [8, 9, 11, 16, 21])
def test_regressions_whose_readings_fall_into_two_camps(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(6, 16)
    x, other = rng.normal(size=size), rng.random(size) < rng.uniform(0.2, 0.5)
    y = np.where(other, rng.normal(0, 3) + rng.normal(0, 2) * x, 0.5 * x) + rng.normal(0, 0.2, size)
    prior, precision = ("Flat()", 0) if seed % 2 else ("Normal(0, 5)", 1 / 25)
    posterior = pv.parse(f"a = {prior}\nb = {prior}\ny = StudentT(4, a + b * x, 0.3)").update({"x": x, "y": y})
    a, b = np.meshgrid(*[np.linspace(-14, 14, 701)] * 2)
    logs = sum(stats.t.logpdf(y[k], 4, a + b * x[k], 0.3) for k in range(size)) - 0.5 * precision * (a * a + b * b)
    centre = (special.softmax(logs) * a).sum()
    assert_agrees(posterior["a"], centre, np.sqrt((special.softmax(logs) * (a - centre) ** 2).sum()))


@pytest.mark.parametrize("size", [2, 6])
def test_a_revision_of_a_total_of_gammas_comes_back(size):
    model = pv.parse(beliefs(("gamma", 2, 1), 0.5, size) + "total = sum(x)\ny = Poisson(x[0])")
    revision = {"total": pv.Revision(2.4 * size, sd=0.4 * size)}
    posterior = model.update(revision)
    assert_agrees(posterior["total"], 2.4 * size, 0.4 * size)
    assert_agrees(posterior["x"], 2.4, posterior["x"].sd)
    assert model.update(revision | {"y": 0})["total"].mean < posterior["total"].mean
