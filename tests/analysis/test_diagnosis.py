"""Leaving a source out, from its increment, against updating again without it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import previse as pv

Y, TIME = [5, 1, 0, 14, 3, 2], [9.0, 2, 3, 12, 4, 1]
BANDED = (0.5 ** abs(np.subtract.outer(range(6), range(6)))).tolist()


def refits(model, data, method="auto"):
    return [
        model.update(data | {"y": [None if j == k else each for j, each in enumerate(data["y"])]}, method)
        for k in range(len(data["y"]))
    ]


@pytest.mark.parametrize(
    ("beliefs", "reading", "method", "tolerance"),
    [
        ('Beliefs(0.7, 0.8, corr=0.4, marginal="gamma", over=6)', "Poisson(x * t)", "auto", 1e-5),
        ('Beliefs(0.7, 0.8, corr=0.4, marginal="gamma", over=6)', "Poisson(x * t)", "single-pass", 1e-7),
        (f'Beliefs(0.7, 0.6, corr={BANDED}, marginal="gamma")', "Poisson(x * t)", "auto", 0.02),
        (f"Beliefs(0, 1, corr={BANDED})", "Poisson(exp(x) * t)", "auto", 0.02),
        ("Beliefs(3, 5, corr=0.6, over=6)", "StudentT(4, x, t)", "auto", 1e-4),
        (f"Beliefs(3, 5, corr={BANDED})", "Normal(x, t)", "auto", 1e-9),
    ],
)
def test_leave_one_out_agrees_with_refitting(beliefs, reading, method, tolerance):
    model, data = pv.parse(f"x = {beliefs}\ny = {reading}\ntotal = sum(x)"), {"y": Y, "t": TIME}
    posterior, others = model.update(data, method), refits(model, data, method)
    diagnosis = posterior.diagnose()
    sources, sd = diagnosis.sources.sort_values("label"), np.array([each["x"].sd[k] for k, each in enumerate(others)])
    assert_allclose(sources.loo_mean / sd, [each["x"].mean[k] / sd[k] for k, each in enumerate(others)], atol=tolerance)
    assert_allclose(sources.loo_sd, sd, rtol=tolerance)
    if method == "auto":
        assert_allclose(
            sources.log_predictive, [posterior.log_evidence - each.log_evidence for each in others], atol=tolerance
        )
    shifts = np.array([posterior["total"].mean - each["total"].mean for each in others])
    exact = tolerance < 1e-6
    assert_allclose(
        diagnosis.influence("total").sort_values("label")["shift"],
        shifts,
        atol=1e-6 if exact else 0.15 * abs(shifts).max(),
    )


def test_a_source_that_dominates_the_factor_is_refitted():
    model = pv.parse('x = Beliefs(1, 1, corr=[[1, 0.9], [0.9, 1]], marginal="gamma")\ny = Poisson(x * t)')
    data = {"y": [300, 900], "t": 100}
    sources = model.update(data).diagnose().sources.sort_values("label")
    assert_allclose(sources.loo_mean, [each["x"].mean[k] for k, each in enumerate(refits(model, data))], rtol=1e-5)


def test_gaussian_sources_have_the_same_residuals_by_any_route():
    data, frames = {"y": [1.0, 7, -1, 0.5]}, []
    for reading in (
        "Normal(x, 1)",
        "StudentT(1e12, x, 1)",
        "Normal(x, cov=[[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])",
    ):
        diagnosis = pv.parse(f"x = Beliefs(0, 1, corr=0.5, over=4)\ny = {reading}").update(data).diagnose()
        frames.append(diagnosis.sources.join(diagnosis.influence("x[0]")["shift"]).sort_values("label"))
    assert_allclose(frames[0].surprise, np.array(data["y"]) / np.sqrt(2))
    for frame in frames[1:]:
        columns = ["surprise", "conflict", "log_predictive", "shift"]
        assert_allclose(frame[columns], frames[0][columns], atol=2e-3)


def test_surprise_and_conflict_are_told_apart():
    model = pv.parse('rate = Beliefs(1, 0.5, corr=0.9, marginal="gamma", over=pump)\nfailures = Poisson(rate * 20)')
    diagnosis = model.update({"pump": list("abcdefgh"), "failures": [100] * 7 + [20]}).diagnose()
    sources = diagnosis.sources.set_index("on_label")
    assert abs(sources.surprise["h"]) < 1 and sources.conflict["h"] < -4
    assert sources.surprise["a"] > 3 and abs(sources.conflict["a"]) < 2
    assert "failures on rate[h]" in str(diagnosis)
    refused = model.update({"pump": list("ab"), "failures": [4000, 4000]}).diagnose()
    assert "no commutative solution" in str(refused) and refused.beliefs.single_pass_gap.isna().all()


def test_how_far_beliefs_moved(root):
    model, table = pv.load(root / "examples/pumps/pumps.pv"), pd.read_csv(root / "examples/pumps/pumps.csv")
    for method in ("auto", "single-pass"):
        assert model.update(table, method).diagnose().beliefs.single_pass_gap.iloc[9] == pytest.approx(
            (1.8108 - 1.8769) / 0.3938, abs=1e-3
        )
    last = model.update(table).diagnose().beliefs.iloc[9]
    assert (last.change, last.resolution) == pytest.approx(((1.8769 - 0.7) / 0.8, 1 - (0.3938 / 0.8) ** 2), abs=1e-3)


def test_revisions_are_sources_too():
    model = pv.parse("x = Beliefs(0, 1, corr=0.8, over=2)")
    diagnosis = model.update({"x": [pv.Revision({0: 2}, 0.1), pv.Revision({1: -2}, 0.1)]}).diagnose()
    assert_allclose(diagnosis.sources.surprise, [2, -2])
    assert_allclose(diagnosis.sources.conflict, np.array([3.6, -3.6]) / np.sqrt(0.424))
    assert diagnosis.influence("x[0]").source.iloc[0] == "revision 1"


def test_other_models_are_diagnosed():
    for text, data in (
        ('x = Beliefs(1, 0.5, marginal="gamma", over=2)\ny = Poisson(sum(x))', {"y": 3}),
        ("a = Flat()\nb = Flat()\ny = Poisson(exp(a + b * x))", {"x": [0, 1, 2, 3], "y": [5, 9, 12, 30]}),
        ('x = Beliefs(1, 0.5, corr=0.5, marginal="gamma", over=3)', {"x": [2, 3, None]}),
    ):
        assert np.isfinite(pv.parse(text).update(data).diagnose().sources.conflict).all()
    assert pv.parse("x = Normal(0, 1)").update().diagnose().sources.empty
