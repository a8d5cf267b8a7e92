"""What is reused between values of the unknowns must give what solving afresh at each value gives."""

import numpy as np
import pytest

import previse as pv
from previse.engines.kinematics import accuracy
from previse.inference.integration.inner import Inner
from previse.inference.integration.traced import TracedChain

SDS = "a = HalfNormal(2)\nb = HalfNormal(2)\n"
TRACED = {
    "sds": SDS + "x = RandomWalk(a)\ny = Normal(x, b)",
    "a precision and a log": "a = Gamma(2, 1)\nb = Normal(0, 1)\nx = RandomWalk(a**-0.5)\ny = Normal(x, exp(b))",
    "a ratio and weights": SDS + "x = Trend(a * b, 0.05, start_sd=1e6)\ny = Normal(x, b * w)",
    "uneven times": SDS + "x = RandomWalk(a, over=t)\ny = Normal(x[t], b)",
    "an autoregression": "a = Uniform(-1, 1)\nb = HalfNormal(2)\nx = AR(a, b)\ny = Normal(x, 0.7)",
    "two chains": "a = Normal(0, 0.5)\nb = HalfNormal(2)\nx = RandomWalk(b)\nz = AR([a, 0.2], 1)\ny = Normal(x + z, "
    "1e-3)",
    "a gain": "a = Uniform(0.5, 2)\nb = HalfNormal(2)\nx = AR(0.8, 1)\ny = Normal(a * x + b, b)",
}
BUILT_AFRESH = {
    "a sum of variances": SDS + "x = RandomWalk(a)\ny = Normal(x, sqrt(a**2 + b**2))",
    "a kink": SDS + "x = RandomWalk(maximum(a, 1e-3))\ny = Normal(x, b)",
    "a floor that probes miss": "a = HalfNormal(1e9)\nb = HalfNormal(2)\nx = RandomWalk(hypot(a, 0.5))\ny = "
    "Normal(x, b)",
}


def series():
    rng = np.random.default_rng(0)
    y = 0.5 * rng.normal(size=40).cumsum() + rng.normal(size=40)
    y[[3, 17]] = np.nan
    return {"y": y, "w": rng.uniform(0.5, 2, 40), "t": rng.uniform(0.5, 2, 40).cumsum()}


def answers(posterior):
    found = [np.ravel([posterior[name].mean, posterior[name].sd]) for name in ("a", "b", "x", "y")]
    return np.concatenate([*found, np.ravel(posterior["x"].interval(0.9)), [posterior.log_evidence]])


@pytest.mark.parametrize("name", TRACED | BUILT_AFRESH)
def test_a_traced_chain_is_the_chain(name, monkeypatch):
    model, smoothed, original = pv.parse((TRACED | BUILT_AFRESH)[name]), [], TracedChain.smoothed
    monkeypatch.setattr(TracedChain, "smoothed", lambda *given: smoothed.append(1) or original(*given))
    found = answers(model.update(series()))
    assert bool(smoothed) == (name in TRACED)
    monkeypatch.setattr(Inner, "trace", lambda _: None)
    np.testing.assert_allclose(found, answers(model.update(series())), rtol=1e-6, atol=1e-7)


def test_iteration_from_neighbours_reaches_the_same_answer_with_fewer_checks(monkeypatch):
    rng, checks, original = np.random.default_rng(1), [], accuracy.check
    cells = np.arange(2500).reshape(50, 50)
    edges = {"i": np.append(cells[1:], cells[:, 1:]), "j": np.append(cells[:-1], cells[:, :-1])}
    model = pv.parse("a = HalfNormal(1)\nx = Field(i, j, sd=a, rho=0.9, over=rows)\ny = Poisson(10 * exp(x))")
    data = [edges, {"y": rng.poisson(10 * np.exp(0.4 * rng.normal(size=2500)))}]
    monkeypatch.setattr(accuracy, "check", lambda *given: checks.append(1) or original(*given))
    warm, fewer = model.update(data), len(checks)
    monkeypatch.setattr(Inner, "_nearby", lambda *_: [])
    cold = model.update(data)
    assert 0 < fewer < len(checks) - fewer
    assert warm.log_evidence == pytest.approx(cold.log_evidence, abs=1e-3)
    for name in "ax":
        assert np.max(abs(warm[name].mean - cold[name].mean) / cold[name].sd) < 1e-3
        np.testing.assert_allclose(warm[name].sd, cold[name].sd, rtol=1e-3)
