"""Known answers for correlated rates and chances, by the default method and by a single pass."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles.agreement import assert_agrees, assert_evidence

import previse as pv


def rates(count, mean, sd, corr, marginal="gamma"):
    model = pv.Model()
    rate = model.add("rate", pv.Beliefs(mean=mean, sd=sd, corr=corr, marginal=marginal, over=count))
    model.add("failures", pv.Poisson(rate * model.data("time")))
    return model


def as_matrix(count, corr):
    return np.where(np.eye(count), 1.0, corr)


def assert_digits(quantity, mean, sd=None, digits=4):
    assert_allclose(quantity.mean, mean, atol=0.5001 * 10.0**-digits, rtol=0)
    if sd is not None:
        assert_allclose(quantity.sd, sd, atol=0.5001 * 10.0**-digits, rtol=0)


PUMP_MEANS = [0.0630, 0.1168, 0.0934, 0.1176, 0.5715, 0.6028, 0.7173, 0.7173, 1.2975, 1.8769]
PUMP_SDS = [0.0256, 0.0821, 0.0380, 0.0304, 0.2890, 0.1351, 0.5203, 0.5203, 0.5921, 0.3938]


def test_pumps(root):
    posterior = pv.load(root / "examples/pumps/pumps.pv").update(root / "examples/pumps/pumps.csv")
    assert_digits(posterior["rate"], PUMP_MEANS, PUMP_SDS)
    assert posterior.log_evidence == pytest.approx(-33.2366, abs=5e-5)
    assert posterior.plan.exact


@pytest.mark.parametrize("method", ["auto", "iterated", "mcmc"])
def test_pumps_with_a_matrix(root, method):
    model = pv.Model()
    rate = model.add("rate", pv.Beliefs(0.7, 0.8, corr=as_matrix(10, 0.3), marginal="gamma", over=model.data("pump")))
    model.add("failures", pv.Poisson(rate * model.data("time")))
    posterior = model.update(root / "examples/pumps/pumps.csv", method)
    assert_agrees(posterior["rate"], PUMP_MEANS, PUMP_SDS)
    assert_evidence(posterior, -33.2366)
    assert ("unchecked" in posterior.plan) == (method == "iterated")


def test_pumps_in_a_single_pass(root):
    posterior = pv.load(root / "examples/pumps/pumps.pv").update(root / "examples/pumps/pumps.csv", "single-pass")
    means = [0.0606, 0.1066, 0.0904, 0.1164, 0.5868, 0.6065, 0.7499, 0.7499, 1.2470, 1.8108]
    sds = [0.0252, 0.0790, 0.0375, 0.0302, 0.3002, 0.1363, 0.5721, 0.5721, 0.6208, 0.3969]
    assert_digits(posterior["rate"], means, sds)


@pytest.mark.parametrize("matrix", [False, True])
@pytest.mark.parametrize(
    ("beliefs", "failures", "time", "mean", "sd"),
    [
        ((2, 2, 1, 0.6), [0, None], 1, [1.3333, 1.5789], [0.6667, 0.8161]),
        ((2, 2, 1, 0.6), [19, 19], 1, 9.6091, 1.7696),
        ((2, 2, 1, 0.6), [200, 200], 1, 90.415, 5.533),
        ((200, 0.5, 0.5, 0.6), [0] * 200, 1, 0.0094, 0.0187),
    ],
)
def test_gamma_rates(beliefs, failures, time, mean, sd, matrix):
    count, *moments, corr = beliefs
    posterior = rates(count, *moments, as_matrix(count, corr) if matrix else corr).update(
        {"failures": failures, "time": time}
    )
    assert_agrees(posterior["rate"], mean, sd, rounding=5e-5)


@pytest.mark.parametrize(
    ("beliefs", "failures", "mean", "sd"),
    [
        ((2, 2, 1, 0.6), [0, None], [1.3333, 1.6], [0.6667, 0.8944]),
        ((2, 2, 1, 0.6), [19, 19], 138, 5.5616),
        ((200, 0.5, 0.5, 0.6), [0] * 200, 0.2020, 0.2595),
    ],
)
def test_gamma_rates_in_a_single_pass(beliefs, failures, mean, sd):
    assert_digits(rates(*beliefs).update({"failures": failures, "time": 1}, "single-pass")["rate"], mean, sd)


@pytest.mark.parametrize("count", [21, 200])
def test_a_single_pass_refuses_where_there_is_no_commutative_solution(count):
    with pytest.raises(pv.IncoherentError, match=r"no commutative solution.*failures \(.*0\), failures \(.*1\)"):
        rates(2, 2, 1, 0.6).update({"failures": [count, count], "time": 1}, "single-pass")


def test_the_default_answers_there():
    assert_digits(rates(2, 2, 1, 0.6).update({"failures": [21, 21], "time": 1})["rate"], 10.50, digits=2)


def test_a_single_pass_refuses_a_mean_outside_its_range():
    with pytest.raises(pv.IncoherentError, match=r"failures.*mean -.*above 0"):
        rates(2, 1, 0.9, -0.5).update({"failures": [30, None], "time": 1}, "single-pass")


@pytest.mark.parametrize("corr", [0.7, as_matrix(4, 0.7).tolist()])
def test_beta_chances(corr):
    model = pv.parse(f'p = Beliefs(mean=0.02, sd=0.03, corr={corr}, marginal="beta", over=4)\ny = Binomial(n, p)')
    data = {"y": [0, 0, 1, 0], "n": [50, 200, 30, 0]}
    assert_agrees(
        model.update(data)["p"],
        [0.0055, 0.0029, 0.0123, 0.0081],
        [0.0070, 0.0034, 0.0116, 0.0112],
        rounding=5e-5,
    )
    assert_digits(model.update(data, "single-pass")["p"], [0.0055, 0.0019, 0.0141, 0.0088])


@pytest.mark.parametrize("corr", [0.9, as_matrix(2, 0.9)])
def test_a_skewed_neighbour(corr):
    model, data = rates(2, 1, 3, corr), {"failures": [0, None], "time": 10}
    assert_agrees(model.update(data)["rate"][1], 0.03207, 0.1389, 0.001, 0.001)
    assert_digits(model.update(data, "iterated")["rate"][1], 0.0725, 0.4028)


def test_the_check_catches_a_skewed_neighbour_where_there_is_no_common_factor():
    posterior = rates(3, 1, 3, as_matrix(3, 0.9)).update({"failures": [0, None, None], "time": 10})
    assert "accuracy check" in posterior.plan
    assert_agrees(posterior["rate"][[1, 2]], 0.03207, 0.1389)
    assert_evidence(posterior, -np.log(91) / 9)


def test_thousands_of_clean_runs():
    posterior = rates(5001, 0.5, 1.5, 0.95).update({"failures": [0] * 5000 + [None], "time": 1})
    assert_agrees(posterior["rate"][5000], 2.658e-5, 1.847e-4, 0.001, 0.001)


@pytest.mark.parametrize("corr", [0.95, as_matrix(6, 0.95).tolist()])
def test_readings_in_two_camps(corr):
    model = pv.parse(f"x = Beliefs(mean=0, sd=1, corr={corr}, over=6)\ny = StudentT(4, x, 0.1)")
    assert_agrees(model.update({"y": [2, 2, 2, -1.9, -1.9, -1.9]})["x"][0], -0.042, 1.841)


@pytest.mark.parametrize(("counts", "means"), [([7, None], [1.645989, 1.587593]), ([7, 0], [1.504055, 1.035654])])
def test_log_gamma_guide_relationship(counts, means):
    model = pv.parse('x = Beliefs([1, 1.2], cov=[[0.5, 0.3], [0.3, 0.4]], marginal="log-gamma")\ny = Poisson(exp(x))')
    assert_digits(model.update({"y": counts}, "single-pass")["x"], means, digits=6)


def test_many_log_rates_with_no_failures():
    text = "x = Beliefs(mean=-1, var=1, corr=0.7, marginal={!r}, over=200)\ny = Poisson(exp(x))"
    data = {"y": [0] * 200}
    assert_digits(pv.parse(text.format("log-gamma")).update(data, "single-pass")["x"], -46.3, digits=1)
    for method in ("auto", "iterated"):
        assert_digits(pv.parse(text.format("normal")).update(data, method)["x"], -4.06, digits=2)


def test_impossible_correlations_are_refused_with_their_range():
    with pytest.raises(pv.IncoherentError, match=r"x\[1\] and x\[2\] \(-0.9\) must lie in \[0.62, 1\]"):
        pv.parse("x = Beliefs(0, 1, corr=[[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]])").update()


@pytest.mark.parametrize("sd", [0.3, 0.31])
def test_impossible_chances_are_refused_with_their_range(sd):
    with pytest.raises(pv.IncoherentError, match=r"\[0, 0.3\)"):
        pv.parse(f'p = Beliefs(0.1, {sd}, marginal="beta")').update()
