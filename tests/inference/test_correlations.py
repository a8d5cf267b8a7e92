"""With no data, what was stated comes back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import copula
from scipy import stats

import previse as pv

MATRIX = np.array([[1, 0.5, -0.2], [0.5, 1, 0.1], [-0.2, 0.1, 1]])


def prior(**keywords):
    model = pv.Model()
    model.add("x", pv.Beliefs(**keywords))
    return model.update()


@pytest.mark.parametrize("marginal", ["normal", "gamma", "lognormal", "beta", "log-gamma", "logit-beta"])
def test_a_matrix_comes_back(marginal):
    mean, sd = np.array([0.1, 0.3, 0.5]), np.array([0.12, 0.2, 0.1])
    x = prior(mean=mean, sd=sd, corr=MATRIX, marginal=marginal)["x"]
    assert_allclose(x.mean, mean, rtol=1e-7)
    assert_allclose(x.cov(), MATRIX * np.outer(sd, sd), rtol=1e-7)


def test_draws_have_the_stated_correlations():
    x = prior(mean=1, sd=[0.5, 1, 1.2], corr=MATRIX, marginal="gamma").draws(200_000, rng=0)["x"]
    assert_allclose(np.corrcoef(x.T), MATRIX, atol=0.012)
    assert stats.kstest(x[:, 2], copula.gamma(1, 1.2).cdf).pvalue > 0.001


@pytest.mark.parametrize("marginal", [stats.weibull_min(1.5, scale=[1, 2, 3]), stats.t(7), stats.Uniform(a=1, b=2)])
def test_a_scipy_marginal_brings_its_own_moments(marginal):
    x = prior(marginal=marginal, corr=MATRIX)["x"]
    assert_allclose(x.mean, marginal.mean(), atol=1e-7)
    assert_allclose(x.corr(), MATRIX, atol=1e-6)


@pytest.mark.parametrize("corr", [0.4, -0.2, 0.0])
def test_one_number_is_exact_for_two_elements_or_equal_shapes(corr):
    assert prior(mean=1, sd=[0.3, 1.5], corr=corr, marginal="gamma")["x"].corr()[0, 1] == pytest.approx(corr, abs=1e-7)
    assert_allclose(
        prior(mean=[1, 2, 3], sd=[1, 2, 3], corr=corr, marginal="gamma")["x"].corr(),
        np.where(np.eye(3), 1, corr),
        atol=1e-7,
    )


def test_one_number_is_the_average_for_unlike_shapes():
    posterior = prior(mean=1, sd=np.linspace(0.3, 1.5, 50), corr=0.5, marginal="gamma")
    achieved = posterior["x"].corr()[np.triu_indices(50, 1)]
    assert achieved.mean() == pytest.approx(0.5, abs=1e-7)
    assert f"from {achieved.min():.3g} to {achieved.max():.3g}" in posterior.plan
    with pytest.raises(pv.IncoherentError, match=r"too far from 0\.6"):
        prior(mean=1, sd=[0.1, 0.1, 0.1, 0.1, 5], corr=0.6, marginal="gamma")


def test_an_indefinite_score_matrix_points_to_the_single_pass():
    model = pv.parse('x = Beliefs(1, 1, corr=-0.45, marginal="gamma", over=3)')
    with pytest.raises(pv.IncoherentError, match="single-pass"):
        model.update()
    assert model.update(method="single-pass")["x"].corr()[0, 1] == pytest.approx(-0.45)


def test_perfect_correlation_and_fixed_elements():
    model = pv.parse('x = Beliefs([2, 2, 0, 3], [1, 1, 0, 0], corr=1, marginal="gamma")\ny = Poisson(x)')
    for method in ("auto", "single-pass"):
        posterior = model.update({"y": [1, 5, 0, 2]}, method)
        assert_allclose([posterior["x"].mean, posterior["x"].var], [[2.5, 2.5, 0, 3], [0.625, 0.625, 0, 0]], rtol=1e-6)
    with pytest.raises(pv.ImpossibleEvidenceError):
        model.update({"y": [1, 5, 1, 2]})


def test_totals_between_unlike_marginals():
    model = pv.parse("""
        a = Beliefs(1, 1, marginal="gamma")
        b = Beliefs(0, 2, corr_with={a: 0.5})
        c = Beliefs(0.2, 0.1, marginal="beta", cov_with={a: 0.03}, corr_with={b: -0.2})
    """)
    for method in ("auto", "single-pass"):
        assert_allclose(
            model.update(method=method).cov(), [[1, 1, 0.03], [1, 4, -0.04], [0.03, -0.04, 0.01]], rtol=1e-7
        )


def test_an_arc_from_a_non_normal_node():
    model = pv.parse('a = Beliefs(2, 1, marginal="gamma")\nb = Beliefs(3 * a, residual_sd=4)')
    assert_allclose(model.update().cov(), [[1, 3], [3, 25]], rtol=1e-7)
    assert model.update({"b": 11}, "single-pass")["a"].mean == pytest.approx(2.6)
    grid = copula.Grid([copula.gamma(2, 1)], 0, lambda a: stats.norm.logpdf(11, 3 * a, 4))
    assert model.update({"b": 11})["a"].mean == pytest.approx(grid.marginals()[0, 0])


@pytest.mark.parametrize(("others", "taken"), [(0.1, 0.1), ("max-entropy", 0.3)])
def test_pairs(others, taken):
    posterior = prior(mean=0, sd=1, corr=pv.Pairs(["a", "c"], ["b", "b"], [0.6, 0.5], others=others), over=list("abc"))
    assert_allclose(posterior["x"].cov(), [[1, 0.6, taken], [0.6, 1, 0.5], [taken, 0.5, 1]])
    assert "unlisted correlations" in posterior.plan and f"{taken}" in posterior.plan


def test_maximum_entropy_on_a_cycle():
    ring = pv.Pairs(range(6), [1, 2, 3, 4, 5, 0], 0.8, others="max-entropy")
    precision = np.linalg.inv(prior(mean=0, sd=1, corr=ring, over=6)["x"].cov())
    assert_allclose(precision[0, 2:5], 0, atol=1e-8)
    with pytest.raises(pv.IncoherentError, match=r"x\[0\] with x\[1\].*cannot all hold"):
        prior(
            mean=0,
            sd=1,
            corr=pv.Pairs(range(4), [1, 2, 3, 0], [0.9, 0.9, 0.9, -0.9], others="max-entropy"),
            over=9,
        )


def test_a_conflict_is_narrowed_to_its_members():
    matrix = np.eye(30)
    matrix[[3, 3, 11], [11, 20, 20]] = matrix[[11, 20, 20], [3, 3, 11]] = [0.9, 0.9, -0.9]
    with pytest.raises(pv.IncoherentError, match=r"among x\[3\], x\[11\], x\[20\] cannot"):
        prior(mean=0, sd=1, corr=matrix)
