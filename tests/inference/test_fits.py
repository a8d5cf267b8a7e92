"""Priors of every kind, nonlinear models, and Python functions."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import previse as pv

MRI = """
M0 = Uniform(0, 300)
T1 = Uniform(0.1, 5)
T2 = Uniform(0.01, 0.5)
sd = Uniform(0.1, 30)
y = Normal(M0 * exp(-TE / T2) * (1 - exp(-TR / T1)), sd)
"""
DESIGN = {"TR": np.repeat([1, 1.6, 2.3, 4], 5), "TE": np.tile([0.03, 0.047, 0.065, 0.082, 0.1], 4)}
SIGNAL = 100 * np.exp(-DESIGN["TE"] / 0.08) * (1 - np.exp(-DESIGN["TR"] / 1.3))
VOXELS = SIGNAL + 5 * np.random.default_rng(0).normal(size=(40, 20))
FAMILIES = {
    "Gamma(3, rate=2)": stats.gamma(3, scale=0.5),
    "Beta(2, 3)": stats.beta(2, 3),
    "LogNormal(0.1, 0.5)": stats.lognorm(0.5, scale=np.exp(0.1)),
    "Uniform(-1, 2)": stats.uniform(-1, 3),
    "LogUniform(0.1, 9)": stats.loguniform(0.1, 9),
    "HalfNormal(2)": stats.halfnorm(scale=2),
    "HalfCauchy(2)": stats.halfcauchy(scale=2),
    "StudentT(4, 1, 2)": stats.t(4, 1, 2),
    "Rician(1, 0.5)": stats.rice(2, scale=0.5),
    "Exponential(2)": stats.expon(scale=0.5),
    "Weibull(2, scale=3)": stats.weibull_min(2, scale=3),
    "Normal(1, 2, lower=0.5)": stats.truncnorm(-0.25, np.inf, 1, 2),
    "Exponential(1, upper=2)": stats.truncexpon(2),
}


@pytest.mark.parametrize("text", FAMILIES)
def test_each_family_as_a_likelihood_and_as_a_prior(text):
    family, model = FAMILIES[text], pv.parse(f"x = {text}\ny = Normal(x, 0.7)")
    assert_allclose(pv.parse(f"x = {text}").update({"x": [0.6, 0.9]}).log_evidence, family.logpdf([0.6, 0.9]).sum())
    ends = np.clip(family.support(), -9, 9)
    mass, first = (
        integrate.quad(lambda x, k=k: x**k * family.pdf(x) * stats.norm.pdf(1, x, 0.7), *ends)[0] for k in (0, 1)
    )
    posterior = model.update({"y": 1})
    assert_allclose([posterior.log_evidence, posterior["x"].mean], [np.log(mass), first / mass], atol=1e-4)
    below = integrate.quad(lambda x: family.pdf(x) * stats.norm.pdf(1, x, 0.7), ends[0], posterior["x"].quantile(0.1))[
        0
    ]
    assert_allclose(below / mass, 0.1, atol=1e-4)
    assert stats.kstest(model.simulate(n=500, rng=0)["x"], family.cdf).pvalue > 0.001


def test_known_answers():
    assert_allclose(
        pv.parse("t = Gamma(2, rate=1, censored=True)").update({"t": 800}).log_evidence, -793.314139, atol=1e-6
    )
    assert_allclose(pv.parse("y = Rician(100, 1)").update({"y": 60}).log_evidence, -801.174331, atol=1e-6)
    for prior in ("Uniform(0, 1)", "Beta(1, 1)"):
        assert_allclose(
            pv.parse(f"p = {prior}\nk = Binomial(10, p)").update({"k": 3}).log_evidence, -np.log(11), atol=1e-7
        )
    assert "2.000e-05" in str(pv.parse("x = Normal(2e-5, 1e-6)").update())


def test_conjugate_pairs_are_in_closed_form():
    rates = pv.parse("r = Gamma(2, rate=3, over=unit)\nk = Poisson(r[unit] * t)\ntotal = sum(r)")
    found = rates.update({"unit": list("aba"), "k": [1, 4, 0], "t": [2, 1, 0.5]})
    assert "closed form" in found.plan and found.plan.exact
    assert_allclose([*found["r"].mean, *found["r"].var], [3 / 5.5, 1.5, 3 / 5.5**2, 6 / 16], rtol=1e-14)
    assert_allclose(found["total"].mean, 3 / 5.5 + 1.5, rtol=1e-5)
    assert_allclose(found.summary().loc["r[a]", "prior_mean"], 2 / 3)
    assert_allclose(
        found.log_evidence,
        rates.update({"unit": list("aba"), "k": [1, 4, 0], "t": [2, 1, 0.5]}, "grid").log_evidence,
        atol=1e-5,
    )
    shares = pv.parse("p = Dirichlet([1, 2, 3])\nk = Multinomial(6, p)").update({"k": [3, 0, 3]})
    assert_allclose(
        [*shares["p"].mean, shares.log_evidence],
        [1 / 3, 1 / 6, 1 / 2, stats.dirichlet_multinomial.logpmf([3, 0, 3], [1, 2, 3], 6)],
    )


def test_the_four_methods_agree_as_far_as_each_should():
    found = {
        each: pv.parse(MRI).update(DESIGN | {"y": VOXELS[0]}, each)
        for each in ("grid", "auto", "laplace", "variational")
    }
    exact, drawn = found["grid"], found["auto"]
    for name in ("M0", "T1", "T2", "sd"):
        assert abs(drawn[name].mean - exact[name].mean) < 4 * drawn[name].mcse and drawn[name].ess > 1500
        assert abs(drawn[name].sd - exact[name].sd) < 4 * drawn[name].sd_mcse
        assert all(abs(each[name].mean - exact[name].mean) < 0.7 * exact[name].sd for each in found.values())
    assert abs(drawn.log_evidence - exact.log_evidence) < 4 * drawn.log_evidence_se
    assert exact.log_evidence - 0.3 < found["variational"].log_evidence < exact.log_evidence
    assert [each.plan.exact for each in found.values()] == [True, False, False, False]
    joint, given = exact.density("T1", "T2"), exact.density("T1", given={"M0": 100})
    assert_allclose(joint.values.sum() * np.prod([each[1] - each[0] for each in joint.axes]), 1, atol=0.01)
    assert given.values.max() > exact.density("T1").values.max()
    assert drawn.to_datatree()["posterior"]["T1"].dims == ("chain", "draw")
    assert abs(drawn.predict({"TR": [1.0], "TE": [0.03]}).mean[0] - SIGNAL[0]) < 6


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_every_mode_is_weighed(method):
    posterior = pv.parse("x = Uniform(-5, 5)\ny = Normal(x**2, 0.1)\nw = Normal(x, 3)").update({"y": 9, "w": 1}, method)
    assert_allclose(posterior["x"].chance(above=0), special.expit(2 / 3), atol=0.03 if method == "mcmc" else 1e-3)


def test_each_voxel_has_a_status_whatever_the_chunks():
    model = pv.parse("S0 = Uniform(0, 500)\nT2 = Uniform(0.005, 0.5)\ny = Normal(S0 * B1 * exp(-TE / T2), 2)")
    y = np.array(
        [[80, 40, 20], [0, 0, 0], [np.nan] * 3, [80, np.nan, 20], [80, np.inf, 20], [600, 500, 400], [80, 40, 20]]
    )
    cases, shared = {"y": y, "B1": [1, 1, 1, 1, 1, 1, 0.5]}, {"TE": [0.02, 0.04, 0.06]}
    found = model.update_each(cases, shared)
    assert [each.split(":")[0] for each in found.status] == [
        "ok",
        "no data",
        "no data",
        "ok",
        "failed",
        "pressed against a bound",
        "ok",
    ]
    assert np.isnan(found["T2"].mean[[1, 2, 4]]).all()
    for k in (0, 3, 6):
        alone = found.case(k)
        assert abs(found["S0"].mean[k] - alone["S0"].mean) < 4 * found["S0"].mcse[k]
        assert abs(found.log_evidence[k] - alone.log_evidence) < 4 * found.log_evidence_se[k]
        assert_allclose(np.array(found["T2"].interval())[:, k], alone["T2"].interval(), rtol=0.02)
    for method in ("auto", "laplace", "variational"):
        whole, apart = (model.update_each(cases, shared, method, chunk=size) for size in (7, 2))
        np.testing.assert_array_equal(whole["T2"].mean, apart["T2"].mean)
        assert_allclose(whole["T2"].mean[0], 0.02 / np.log(2), rtol=0.02)


def test_the_wrong_units_press_on_a_bound():
    model = pv.parse("S0 = Uniform(0, 500)\nT2 = Uniform(0.005, 2)\ny = Normal(S0 * exp(-TE / T2), 2)")
    assert "Pressed against a bound" in model.update({"y": [80, 40, 20], "TE": [2, 4, 6]}).plan
    assert (
        "Pressed against a bound"
        in pv.parse(MRI.replace(" * (1 - exp(-TR / T1))", "")).update({"y": [80, 40, 20], "TE": [20, 40, 60]}).plan
    )


def test_a_linear_model_is_exact_in_every_case():
    model, x = pv.parse("b = Normal(0, 3, over=2)\ny = Normal(b[0] + b[1] * x, 0.5)"), np.arange(20.0)
    found = model.update_each({"y": VOXELS}, {"x": x})
    assert_allclose([found["b"].mean[7], found["b"].sd[7]], [found.case(7)["b"].mean, found.case(7)["b"].sd], rtol=1e-6)


@pytest.mark.parametrize("noise", ["Uniform(0.1, 3)", "Uniform(20, 60)"])
def test_intervals_cover_voxels_drawn_from_the_prior(noise):
    model = pv.parse(MRI.replace("Uniform(0.1, 30)", noise))
    truth = model.simulate(DESIGN, n=800, rng=2)
    found = model.update_each({"y": truth["y"]}, DESIGN, ess=400)
    assert not np.isnan(found["T1"].mean).any()
    for name in ("M0", "T1", "T2", "sd"):
        low, high = found[name].interval(0.9)
        assert 0.86 < np.mean((low < truth[name]) & (truth[name] < high)) < 0.94


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cluster_gives_the_same_results_though_a_worker_dies():
    import threading

    from distributed import Client

    model, y = pv.parse(MRI), np.tile(VOXELS, (5, 1))
    wanted = model.update_each({"y": y}, DESIGN, ess=400)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, silence_logs=60) as client:
        submit, counts, workers = client.submit, [], list(client.cluster.workers.values())

        def counting(*arguments, **options):
            counts.append(None)
            if len(counts) == 12:
                threading.Thread(target=workers[0].process.process._process.kill).start()
            return submit(*arguments, **options)

        client.submit = counting
        found = model.update_each({"y": y}, DESIGN, ess=400, client=client, chunk=5)
    assert len(counts) == 40
    np.testing.assert_array_equal(found["T2"].mean, wanted["T2"].mean)


TIMES = np.linspace(1, 10, 100)
DECAY = np.exp(-TIMES) + 2 + 0.02 * np.random.default_rng(0).normal(size=100)


def test_a_function_is_fitted_whether_or_not_it_can_be_traced():
    traced = pv.fit(lambda x: np.exp(-x[0] * TIMES) + x[1], DECAY, [0.5, 1], lower=0, upper=[5, np.inf])
    plain = pv.fit(lambda x: [math.exp(-x[0] * t) + x[1] for t in TIMES], DECAY, [0.5, 1], lower=0, upper=[5, np.inf])
    walked = pv.fit(
        lambda x: np.exp(-x[0] * TIMES) + x[1], DECAY, [0.5, 1], burn_in=200, jumps=1500, thin=3, adapt_every=20
    )
    assert_allclose([plain["x"].mean, plain["x"].sd], [traced["x"].mean, traced["x"].sd], rtol=1e-3)
    assert (abs(walked["x"].mean - traced["x"].mean) < 4 * walked["x"].mcse).all() and "2,000 draws" in walked.plan


def test_a_straight_line_has_students_t():
    posterior = pv.fit(lambda x: x[0] + x[1] * TIMES[:9], DECAY[:9], [0, 0])
    line = stats.linregress(TIMES[:9], DECAY[:9])
    assert_allclose(
        [end[1] for end in posterior["x"].interval(0.9)], stats.t(7, line.slope, line.stderr).interval(0.9), rtol=2e-3
    )


def test_any_log_density_is_sampled():
    posterior = pv.metropolis(
        lambda x: -0.5 * (x[0] ** 2 + 4 * (x[1] - 0.5 * x[0] ** 2) ** 2) if x[0] < 99 else -np.inf, [1, 1]
    )
    assert (abs(posterior["x"].mean - [0, 0.5]) < 4 * posterior["x"].mcse).all()
    assert abs(posterior.log_evidence - np.log(np.pi)) < 4 * posterior.log_evidence_se
    with pytest.raises(pv.ConvergenceError, match="flat prior"):
        pv.metropolis(lambda x: -((x[0] - x[1]) ** 2), [0, 0], ess=200)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pv.fit(lambda x: x[0] * TIMES, DECAY[:5], [1]), "must agree"),
        (lambda: pv.fit(lambda x: x[0] * TIMES, DECAY, [1], lower=2), "between lower and upper"),
        (lambda: pv.fit(lambda x: x[0] * TIMES, DECAY, [1], burnin=5), "burn_in"),
        (lambda: pv.metropolis(lambda x: x, [1, 2]), "one finite number"),
        (lambda: pv.parse("x = Uniform(2, 1)").update(), "lower must be below"),
        (lambda: pv.parse("x = Uniform(0, 1, over=6)\ny = Normal(x, 1)").update({"y": [0] * 6}, "grid"), "at most 5"),
    ],
)
def test_faults_are_named(call, message):
    with pytest.raises(pv.PreviseError, match=message):
        call()


def rational(b, x, degree):
    return sum(b[k] * x**k for k in range(degree + 1)) / (1 + sum(b[degree + k] * x**k for k in range(1, degree + 1)))


def wave(first, second, period, x):
    return first * np.cos(2 * np.pi * x / period) + second * np.sin(2 * np.pi * x / period)


NIST = {
    "BoxBOD": lambda b, x: b[0] * (1 - np.exp(-b[1] * x)),
    "Misra1a": lambda b, x: b[0] * (1 - np.exp(-b[1] * x)),
    "Chwirut2": lambda b, x: np.exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": lambda b, x: b[0] + wave(b[1], b[2], 12, x) + wave(b[4], b[5], b[3], x) + wave(b[7], b[8], b[6], x),
    "Eckerle4": lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": lambda b, x: (
        b[0] * np.exp(-b[1] * x) + sum(b[k] * np.exp(-(((x - b[k + 1]) / b[k + 2]) ** 2)) for k in (2, 5))
    ),
    "Hahn1": lambda b, x: rational(b, x, 3),
    "Thurber": lambda b, x: rational(b, x, 3),
    "Kirby2": lambda b, x: rational(b, x, 2),
    "Lanczos3": lambda b, x: sum(b[k] * np.exp(-b[k + 1] * x) for k in (0, 2, 4)),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH17": lambda b, x: b[0] + b[1] * np.exp(-x * b[3]) + b[2] * np.exp(-x * b[4]),
    "Rat42": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)),
}


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", NIST)
def test_certified_values(name, start, real_data):
    text = (real_data / f"nist/{name}.dat").read_text()
    table = np.array([line.split() for line in re.findall(r"^\s*b\d+ =(.*)$", text, re.M)], float)
    y, x = np.loadtxt(text.splitlines()[60:]).T
    posterior = pv.fit(lambda b: NIST[name](b, x), y, table[:, start], method="laplace")
    assert_allclose(posterior["x"].mode, table[:, 2], rtol=1e-6)


def require_reference(found, folder, name):
    """Each is a quantity, in the order of the reference's rows."""
    reference = pd.read_csv(next(folder.glob(f"{name}-*.csv")))
    mean, sd, error = (
        np.concatenate([np.ravel(getattr(each, key)) for each in found]) for key in ("mean", "sd", "mcse")
    )
    assert (abs(mean - reference["mean"]) < 4 * np.hypot(error, reference["sd"] / 100)).all()
    assert_allclose(sd, reference["sd"], rtol=0.08)


def test_kidiq(real_data):
    data = json.loads((real_data / "posteriordb/kidiq.data.json").read_text())
    model = pv.parse(
        "beta = Flat(over=2)\nsigma = HalfCauchy(2.5)\nkid_score = Normal(beta[0] + beta[1] * mom_iq, sigma)"
    )
    found = model.update({name: data[name] for name in ("kid_score", "mom_iq")})
    require_reference([found["beta"], found["sigma"]], real_data / "posteriordb", "kidiq")


def test_lynx_and_hares(real_data):
    data = json.loads((real_data / "posteriordb/hudson_lynx_hare.data.json").read_text())
    counts = np.log([data["y_init"], *data["y"]])

    def log_density(x):
        a, b, c, d = x[:4].astype(float)
        rates = lambda z, _: (a - b * math.exp(z[1]), d * math.exp(z[0]) - c)  # noqa: E731
        path, logs = integrate.odeint(rates, np.log(x[4:6]), [0, *data["ts"]], rtol=1e-6, mxstep=300), np.log(x[4:])
        prior = np.sum(((x[:4] - [1, 0.05, 1, 0.05]) / [0.5, 0.05, 0.5, 0.05]) ** 2) + np.sum(
            (logs - [np.log(10), np.log(10), -1, -1]) ** 2
        )
        return -0.5 * (prior + np.sum(((counts - path) / x[6:]) ** 2)) - logs.sum() - len(counts) * logs[2:].sum()

    found = pv.metropolis(log_density, [0.6, 0.03, 0.8, 0.03, 30, 5, 0.3, 0.3], lower=0, ess=1000)
    require_reference([found["x"]], real_data / "posteriordb", "hudson_lynx_hare")


def test_brain_voxels(real_data):
    table = pd.read_csv(real_data / "mri/t1_brain_data.csv")
    cases = {name: np.array([each.split() for each in table[name]], float) for name in ("FA", "TR", "s")}
    found = pv.parse("""
    s0 = Uniform(0, 50000)
    R1 = Uniform(0.01, 5)
    _E = exp(-TR * R1)
    _angle = FA * 0.017453292519943295
    s = Normal(s0 * sin(_angle) * (1 - _E) / (1 - _E * cos(_angle)), 5)
    """).update_each(cases)
    assert (found.status == "ok").all()
    assert_allclose(found["R1"].mean, table.R1, atol=0.05, rtol=0.05)


def test_directions_are_summed_up_by_their_principal_axis():
    axis = np.array([2, 3, -6]) / 7
    vectors = axis + 0.2 * np.random.default_rng(0).normal(size=(12, 3))
    vectors *= np.resize([1, -1], (12, 1)) / np.linalg.norm(vectors, axis=1, keepdims=True)
    posterior = pv.parse("a = Direction()\nv = Watson(a, 12)").update({"v": vectors})
    wanted = np.linalg.eigh(vectors.T @ vectors)[1][:, 2]
    assert_allclose(posterior["a"].mean / np.linalg.norm(posterior["a"].mean), wanted * np.sign(wanted[2]), atol=1e-3)
    assert (posterior["a"].sd < 0.1).all() and posterior["a"].interval()[0][2] > 0.7
    for concentration in (0, 3, 5e4):
        own = pv.parse(f"v = Watson([0, 0, 2], {concentration})").update({"v": [0, 0, 1]}).log_evidence
        assert_allclose(own, -np.log(4 * np.pi * special.hyp1f1(1, 1.5, -concentration)), atol=1e-5)


def test_a_set_walk_is_saved_with_its_schedule(root, tmp_path):
    made = pv.metropolis(lambda x: -0.5 * x[0] ** 2, [0.5], burn_in=20, jumps=80, thin=2, chains=3)
    made.save(tmp_path / "walk.previse")
    assert pv.Posterior.load(tmp_path / "walk.previse")["x"].mean == made["x"].mean
    with pytest.raises(pv.ModelError, match="not drawn from"):
        pv.parse("x = Normal(0, 1)\np = Potential(-x**2)").simulate()
    assert "3 chains, 120 draws" in pv.Posterior.load(root / "tests/files/format-1-walk.previse").plan
