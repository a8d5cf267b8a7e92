"""Tabulated quantiles and tail-safe densities, against arbitrary precision."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import previse as pv
from previse.engines.marginals.families import MARGINALS
from previse.engines.native import elementary
from previse.engines.native.compiler import kernel

mpmath.mp.dps = 80
FIRST = np.zeros(1, int)
SCORES = np.array([[-300, -40, -13.9, -6.3, -0.77, 0, 0.01, 2.2, 9.1, 14.2, 60, 400]], float)


def log_tail(z):
    return float(mpmath.log(mpmath.ncdf(-abs(z))))


@pytest.mark.parametrize(("mean", "sd"), [(0.7, 0.8), (1, 3), (1e-8, 1e-7), (5, 0.1)])
def test_gamma_quantiles(mean, sd):
    links = MARGINALS["gamma"](np.array([mean]), np.array([sd], float)).link_value(FIRST, SCORES)[0]
    for z, g in zip(SCORES[0], links, strict=True):
        x = mpmath.exp(g) * mean / sd**2
        tail = mpmath.gammainc((mean / sd) ** 2, *((0, x) if z < 0 else (x, mpmath.inf)), regularized=True)
        assert float(mpmath.log(tail)) == pytest.approx(log_tail(z), rel=1e-7)


@pytest.mark.parametrize(("mean", "sd"), [(0.02, 0.03), (0.1, 0.29), (0.5, 0.1), (0.999, 0.002)])
def test_beta_quantiles(mean, sd):
    marginal = MARGINALS["beta"](np.array([mean]), np.array([sd]))
    a, b = (each[0] for each in marginal.shape)
    for z, g in zip(SCORES[0], marginal.link_value(FIRST, SCORES)[0], strict=True):
        near = mpmath.betainc(*((a, b) if g < 0 else (b, a)), 0, 1 / (1 + mpmath.exp(abs(g))), regularized=True)
        assert float(mpmath.log(near if (z < 0) == (g < 0) else 1 - near)) == pytest.approx(log_tail(z), rel=1e-7)


@pytest.mark.parametrize("name", MARGINALS)
@pytest.mark.parametrize("count", [3, 4000])
def test_scores_and_quantiles_are_inverses(name, count):
    rng = np.random.default_rng(0)
    marginal = MARGINALS[name](rng.uniform(0.2, 0.3, count), rng.uniform(0.1, 0.2, count))
    elements = rng.integers(0, count, 30)
    z = np.repeat(SCORES, 30, axis=0)
    assert_allclose(marginal.link_score(elements, marginal.link_value(elements, z)), z, rtol=1e-7, atol=1e-7)


def test_a_nearly_certain_gamma():
    marginal = MARGINALS["gamma"](np.array([1.0]), np.array([1e-6]))
    assert_allclose((marginal.value(FIRST, SCORES) - 1) / 1e-6, SCORES + (SCORES**2 - 1) * 1e-6 / 3, atol=1e-5)


@kernel
def elementary_functions(x, out):
    for k in range(len(x)):
        out[0, k], out[1, k] = elementary.exp(x[k]), elementary.softplus(x[k])


def test_the_polynomial_exp_and_softplus():
    x = np.concatenate([np.linspace(-700, 700, 10_001), np.linspace(-3, 3, 1001), [-np.inf, np.inf]])
    out = np.empty((2, len(x)))
    elementary_functions(x, out)
    assert_allclose(out, [np.exp(x), np.logaddexp(0, x)], rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "y", "expected"),
    [
        ("Poisson(3.5)", 2, stats.poisson.logpmf(2, 3.5)),
        ("Poisson(0)", 0, 0),
        ("Binomial(7, 0.2)", 3, stats.binom.logpmf(3, 7, 0.2)),
        ("Binomial(7, 1)", 7, 0),
        ("NegativeBinomial(3, 1e14)", 5, stats.poisson.logpmf(5, 3)),
        ("NegativeBinomial(0, 2)", 0, 0),
        ("StudentT(1e15, 1, 2)", 4, stats.norm.logpdf(4, 1, 2)),
        ("Exponential(2, censored=True)", 5000, -10_000),
        ("Weibull(2, scale=1, event=0)", 100, -10_000),
        ("Bernoulli(expit(x + 800))", 0, -800),
        ("Bernoulli(ndtr(x - 50))", 1, log_tail(50)),
        ("Bernoulli(1 - exp(-exp(x - 100)))", 1, -100),
        ("Poisson(exp(x - 900))", 2, -1800 - np.log(2)),
    ],
)
def test_log_densities_in_the_tails(text, y, expected):
    posterior = pv.parse(f"x = Normal(0, 1e-9)\ny = {text}").update({"y": y})
    assert posterior.log_evidence == pytest.approx(expected, rel=1e-9, abs=1e-9)
