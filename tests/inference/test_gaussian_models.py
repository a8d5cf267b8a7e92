"""Exact answers: flat priors, constraints, singular variances, extreme scales and fields."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import dense
from scipy import sparse

import previse as pv


def moments(quantity):
    return quantity.mean, quantity.var


def test_fusion_with_flat_priors():
    model = pv.parse("U = Flat()\nV = Flat()\ny = Normal([U, U + V, V], 1)")
    assert moments(model.update({"y": [1, 5, 1]})["U"]) == pytest.approx((2, 2 / 3))


def test_what_is_identified_answers_and_the_rest_is_named():
    model = pv.parse("U = Flat()\nV = Flat()\nX = Flat()\ny = Normal([U + X, V + X], 1)\ngap = U - V")
    posterior = model.update({"y": [3, 1]})
    assert moments(posterior["gap"]) == pytest.approx((2, 2))
    with pytest.raises(pv.UnidentifiedError, match=r"\(U, V, X\) can move along \(1, 1, -1\)"):
        _ = posterior["U"].mean
    with pytest.raises(pv.UnidentifiedError):
        _ = posterior.log_evidence
    assert np.isnan(posterior.summary().loc["U", "mean"])
    assert "do not determine" in str(posterior)


def test_an_unread_flat_element_leaves_the_others():
    posterior = pv.parse("x = Flat(over=3)\ny = Normal(x, 2)").update({"y": [1, None, 3]})
    assert moments(posterior["x"][2]) == pytest.approx((3, 4))
    with pytest.raises(pv.UnidentifiedError, match=r"x\[1\]"):
        _ = posterior["x"].sd


def test_correlated_sensors_with_a_gap():
    model = pv.parse("x = Normal(0, 1)\ny = Normal([x, x + 10], cov=[[1, 0.5], [0.5, 1]])")
    posterior = model.update({"y": [2, None]})
    assert moments(posterior["x"]) == pytest.approx((1, 0.5))
    assert posterior.log_evidence == pytest.approx(-2.265512, abs=1e-6)
    assert_allclose(posterior["y"].mean, [2, 11.5])


def test_a_chain_of_arcs():
    posterior = pv.parse("a = Normal(0, 1)\nb = Normal(2 * a, 1)\nc = Normal(3 * b, 1)\ny = Normal(c, 1)").update(
        {"y": 47}
    )
    assert_allclose([moments(posterior[name]) for name in "abc"], [(6, 11 / 47), (15, 10 / 47), (46, 46 / 47)])


def test_large_offsets():
    posterior = pv.parse("a = Flat()\nb = Normal(a, 1)\ny = Normal([a, b], 1)").update({"y": [1e9, 1e9 + 3]})
    assert (posterior["a"].mean - 1e9, posterior["b"].mean - 1e9) == pytest.approx((1, 2), abs=1e-6)
    assert posterior["a"].var == pytest.approx(2 / 3)
    assert "1000000001.00" in str(posterior)


def test_extreme_scales():
    model = pv.parse("x = Normal(0, [1e6, 1e-6])\ny = Normal(x, [1e6, 1e-6])")
    assert_allclose(model.update({"y": [2e6, 2e-6]})["x"].mean, [1e6, 1e-6], rtol=1e-12)
    assert moments(pv.parse("x = Normal(0, 1e8)\ny = Normal(x, 1)").update({"y": [3, 5]})["x"]) == pytest.approx(
        (4, 0.5)
    )


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize("sd", [1e4, 1e8, 1e11])
def test_a_vague_prior_is_neither_lost_nor_taken_for_flat(sd, copies):
    model = pv.parse(
        f"u = Normal(0, {sd}, over={copies})\nv = Normal(0, {sd}, over={copies})\ns = u + v\ny = Normal(s, 1)"
    )
    posterior = model.update({"y": [3.0] * copies})
    assert_allclose(moments(posterior["u"][0]), (1.5, sd**2 / 2), rtol=1e-7, atol=1e-12 * sd)
    assert_allclose(moments(posterior["s"][0]), (3, 1), rtol=1e-7)
    assert posterior.log_evidence == pytest.approx(
        copies * dense.log_density(np.ones(1) * 3, 0, np.eye(1) * (2 * sd**2 + 1))
    )


def test_a_tiny_residual():
    posterior = pv.parse("a = Normal(0, 1)\nb = Normal(a, 1e-10)\ny = Normal(b, 1)\ngap = b - a").update({"y": 2})
    assert moments(posterior["a"]) == pytest.approx((1, 0.5), rel=1e-9)
    assert posterior["gap"].sd == pytest.approx(1e-10, rel=1e-6)


def test_an_ill_conditioned_regression():
    year = np.arange(1990.0, 2020.0)
    y = np.random.default_rng(0).normal(size=30)
    model = pv.parse("b = Flat(over=4)\nfit = b[0] + b[1] * year + b[2] * year**2 + b[3] * year**3\ny = Normal(fit, 1)")
    basis = np.linalg.qr(np.vander(year - 2005, 4))[0]
    posterior = model.update({"year": year, "y": y})
    assert_allclose(moments(posterior["fit"]), (basis @ basis.T @ y, (basis**2).sum(axis=1)), atol=1e-5)


def test_a_column_never_broadcasts_against_a_vector():
    posterior = pv.parse("b = Flat()\ny = Normal(b * x, 1)").update({"x": [1, 2, 3], "y": [[1], [2], [3]]})
    assert moments(posterior["b"]) == pytest.approx((1, 1 / 14))


def test_exact_observations_and_their_evidence():
    model = pv.parse("x = Beliefs([1, 2, 3], [1, 2, 0], corr=0.5)\ntotal = sum(x)")
    posterior = model.update({"total": 9.5})
    assert_allclose(posterior["x"].mean, [2, 4.5, 3])
    assert posterior["total"].sd == 0
    assert posterior.log_evidence == pytest.approx(dense.log_density(np.array([9.5]), 6, np.eye(1) * 7))
    assert_allclose(model.update({"total": 9.5, "x": [2, 4.5, None]})["x"].sd, 0)
    with pytest.raises(pv.ImpossibleEvidenceError, match="contradicts"):
        model.update({"total": 9.5, "x": [2, 4, None]})
    with pytest.raises(pv.ImpossibleEvidenceError, match=r"x \(.*2\)"):
        model.update({"x": {2: 4}})


def test_many_exact_differences():
    size, steps = 3000, np.random.default_rng(0).normal(size=2999)
    model = pv.parse(f"x = Normal(0, 1, over={size})\nstep = Normal(x.at[1:] - x.at[:-1], 0)")
    path = np.concatenate([[0], np.cumsum(steps)])
    assert_allclose(
        moments(model.update({"step": steps})["x"]), (path - path.mean(), np.full(size, 1 / size)), atol=1e-9
    )


def test_zero_precision_is_no_information():
    model = pv.parse("x = Normal(5, precision=[0, 1])\ny = Normal(x, precision=[1, 0])")
    assert_allclose(moments(model.update({"y": [2, 100]})["x"]), [[2, 5], [1, 1]])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_precision_matrix(form):
    rng = np.random.default_rng(0)
    precision, y = np.linalg.inv(dense.random_variance(rng, 5)), rng.normal(size=5)
    model = pv.Model()
    model.add("y", pv.Normal(model.add("x", pv.Normal(1.0, precision=form(precision))), 1))
    posterior = model.update({"y": y})
    assert_allclose(posterior["x"].cov(), np.linalg.inv(precision + np.eye(5)), atol=1e-12)
    assert posterior.log_evidence == pytest.approx(dense.log_density(y, 1, np.linalg.inv(precision) + np.eye(5)))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_singular_precision_is_flat_along_its_null_space(form):
    model = pv.Model()
    x = model.add("x", pv.Normal(0, precision=form([[1.0, -1], [-1, 1]])))
    model.add("y", pv.Normal(x[0], 1))
    assert_allclose(moments(model.update({"y": 3})["x"]), [[3, 3], [1, 2]])


def test_totals_reproduce_the_published_glucose_adjustment():
    model = pv.parse("""
        B = Beliefs([4.16, 6.25], cov=[[1.12, 0.72], [0.72, 2.43]])
        D = Beliefs([4.16, 6.25], cov=[[1.12, 0.72], [0.72, 2.43]], cov_with={B: [[0.62, 0.30], [0.30, 0.43]]})
    """)
    assert_allclose(moments(model.update({"D": [5.4, 9.8]})["B"]), [[4.71, 6.91], [0.77, 2.32]], atol=5e-3)


def test_totals_with_several_parents_give_back_what_was_stated():
    model = pv.parse("""
        a = Beliefs([0, 1], [1, 2], corr=0.3)
        b = Beliefs(a[0] + 1, residual_sd=1)
        c = Beliefs([5, 6, 7], 3, corr=0.2, cov_with={a: [[1, 0], [0, 1], [0.5, 0.5]]}, corr_with={b: 0.1})
    """)
    prior = model.update()
    assert_allclose(prior["c"].cov("a"), [[1, 0], [0, 1], [0.5, 0.5]], atol=1e-12)
    assert_allclose(prior["c"].cov("b"), 0.3 * np.sqrt(2))
    assert_allclose(prior["c"].cov(), 9 * np.where(np.eye(3), 1, 0.2))


def random_map(rng, size):
    """A large part, a pair, a triple and two islands, with some edges given twice."""
    big = size - 7
    first = np.concatenate([np.arange(1, big), rng.integers(0, big - 9, big), [big, big + 2, big + 3]])
    second = np.concatenate(
        [
            np.arange(big - 1),
            first[big - 1 : 2 * big - 1] + rng.integers(1, 9, big),
            [big + 1, big + 3, big + 4],
        ]
    )
    return np.concatenate([first, second[:5]]), np.concatenate([second, first[:5]])


@pytest.mark.parametrize("size", [25, 90, 400])
@pytest.mark.parametrize(("rho", "scaled"), [(1, False), (1, True), (0.7, False), (0, False)])
def test_fields(size, rho, scaled):
    rng = np.random.default_rng(size)
    first, second = random_map(rng, size)
    model = pv.parse(
        f"b = Normal(1, 2)\nu = Field(i, j, sd=0.7, rho={rho}, scaled={scaled}, over={size})\neta = b + u\ny = "
        "Normal(eta, 0.5)"
    )
    y = np.where(rng.random(size) < 0.8, rng.normal(size=size), np.nan)
    posterior, seen = model.update({"i": first, "j": second, "y": y}), ~np.isnan(y)
    field = 0.49 * dense.field_covariance(first, second, size, rho, scaled)
    readings = field + 4 + 0.25 * np.eye(size)
    joint = np.repeat([0.0, 1.0], size), np.block([[field, field], [field, readings]])
    mean, variance = dense.adjust(joint, size + np.flatnonzero(seen), y[seen])
    assert_allclose(moments(posterior["u"]), (mean[:size], np.diag(variance)[:size]), atol=1e-9)
    assert_allclose(moments(posterior["y"]), (mean[size:], np.diag(variance)[size:]), atol=1e-9)
    assert_allclose(posterior["u"].cov(), variance[:size, :size], atol=1e-9)
    assert posterior.log_evidence == pytest.approx(
        dense.log_density(y[seen], 1, readings[np.ix_(seen, seen)]), abs=1e-8
    )
    assert_allclose(model.update({"i": first, "j": second})["u"].var, np.diag(field), atol=1e-9)


@pytest.mark.parametrize("size", [30, 300])
def test_an_intrinsic_field_beside_a_flat_intercept(size):
    y = np.random.default_rng(0).normal(size=size)
    edges = {"i": np.arange(size - 1), "j": np.arange(1, size)}
    model = pv.parse("b = Flat()\nu = Field(i, j, sd=0.3)\ny = Normal(b + u, 1)\ntotal = sum(u)")
    posterior = model.update(edges | {"y": y})
    assert moments(posterior["b"]) == pytest.approx((y.mean(), 1 / size))
    assert moments(posterior["total"]) == pytest.approx((0, 0), abs=1e-9)
    unread = model.update(edges)
    assert_allclose(unread["u"].var, 0.09 * np.diag(dense.field_covariance(edges["i"], edges["j"], size)))
    with pytest.raises(pv.UnidentifiedError):
        _ = unread["b"].mean


def test_confounded_flat_effects_in_a_large_block():
    rng = np.random.default_rng(0)
    group, y = np.repeat(np.arange(200), 3), rng.normal(size=600)
    model = pv.parse("b = Flat()\na = Flat(over=group)\nlevel = b + a\ny = Normal(level, 1)")
    posterior = model.update({"group": group, "y": y})
    assert_allclose(moments(posterior["level"]), (y.reshape(200, 3).mean(axis=1), np.full(200, 1 / 3)), atol=1e-9)
    with pytest.raises(pv.UnidentifiedError):
        _ = posterior["a"][5].mean


def test_draws_have_the_posterior_moments():
    first, second = random_map(np.random.default_rng(1), 300)
    posterior = pv.parse("u = Field(i, j, sd=1, over=300)\ny = Normal(u[3], 1)").update(
        {"i": first, "j": second, "y": 2}
    )
    draws = posterior.draws(4000, rng=1)["u"]
    assert_allclose(draws[:, :293].sum(axis=1), 0, atol=1e-8)
    assert (abs(draws.mean(axis=0) - posterior["u"].mean) < 5 * posterior["u"].sd / np.sqrt(4000)).all()
    assert_allclose(draws.std(axis=0), posterior["u"].sd, rtol=5 / np.sqrt(8000))
