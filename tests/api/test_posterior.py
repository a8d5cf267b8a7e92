import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import previse as pv


@pytest.fixture(scope="module")
def pumps(root):
    return pv.load(root / "examples/pumps/pumps.pv"), pd.read_csv(root / "examples/pumps/pumps.csv")


def test_summary(pumps):
    posterior = pumps[0].update(pumps[1])
    summary = posterior.summary(0.9)
    assert list(summary) == ["node", "label", "prior_mean", "prior_sd", "mean", "sd", "lower", "upper"]
    assert summary.label.tolist() == list(range(1, 11))
    assert_allclose(summary[["lower", "upper"]].T, posterior["rate"].interval(0.9))
    assert summary.loc["rate[3]", "mean"] == posterior["rate"][3].mean


def test_no_query_changes_a_posterior(pumps):
    frame = pumps[1].copy()
    posterior = pumps[0].update(frame)
    frame.loc[0, "time"] = 1e9
    with pytest.raises(ValueError, match="read-only"):
        posterior["rate"].mean[0] = 0
    posterior["rate"].cov()[0, 0] = 0
    assert posterior["rate"].cov()[0, 0] == pytest.approx(0.0256**2, rel=0.01)


def test_the_order_of_rows_does_not_matter(pumps):
    model, frame = pumps
    forwards, backwards = model.update(frame), model.update(frame[::-1])
    assert_allclose(backwards["rate"][forwards["rate"].labels].mean, forwards["rate"].mean, rtol=1e-8)


def test_an_unknown_name(pumps):
    with pytest.raises(pv.ModelError, match="Did you mean 'rate'"):
        pumps[0].update(pumps[1])["rates"]


def test_small_numbers_keep_their_digits():
    assert "2.000e-05  1.000e-06" in str(pv.parse("x = Beliefs(2e-5, 1e-6)").update())


def test_labels_stay_text():
    posterior = pv.parse("x = Beliefs(0, 1, over=name)").update({"name": ["<script>$a$", "\x1b[2J"]})
    assert "<script>" not in posterior._repr_html_() + posterior["x"]._repr_html_()
    assert "\x1b" not in str(posterior) + str(posterior["x"])


def test_large_results_are_cut_short():
    assert "and 960 more of x" in str(pv.parse("x = Beliefs(0, 1, over=1000)").update())


def test_a_quantity_with_no_moments_is_refused_and_the_rest_answers():
    posterior = pv.parse("x = Normal(1, 1)\ny = log(x)").update()
    with pytest.raises(pv.ModelError, match="no finite mean"):
        _ = posterior["y"].mean
    assert posterior["x"].mean == 1


def test_intervals_after_a_single_pass_use_the_refitted_marginal():
    posterior = pv.parse('x = Beliefs(2, 1, marginal="gamma")\ny = Poisson(x)').update({"y": 0}, "single-pass")
    assert posterior["x"].interval(0.9) == pytest.approx((0.455440, 2.584552), abs=1e-6)


def test_simulate(pumps):
    model, frame = pumps
    draws = model.simulate(frame, n=20_000, rng=1)
    assert draws["rate"].shape == draws["failures"].shape == (20_000, 10)
    assert_allclose(draws["failures"].mean(axis=0), 0.7 * frame.time, rtol=0.05)
    assert np.corrcoef(draws["rate"].T)[0, 1] == pytest.approx(0.3, abs=0.03)
    assert (
        model.simulate(frame[["pump", "time"]], rng=1)["failures"] == model.simulate(frame, rng=1)["failures"]
    ).all()
    with pytest.raises(pv.UnidentifiedError):
        pv.parse("x = Flat()").simulate()


@pytest.mark.parametrize(
    "node",
    [
        "Binomial(9, x / (1 + x))",
        "Bernoulli(exp(-x))",
        "NegativeBinomial(x, 2)",
        "Exponential(x)",
        "Weibull(2, scale=x)",
        "StudentT(9, x, 2)",
        "Normal(x, x)",
    ],
)
def test_predictions_agree_with_simulation(node):
    model = pv.parse(f'x = Beliefs(2, 0.5, marginal="gamma")\ny = {node}')
    draws, y = model.simulate(n=100_000, rng=0)["y"], model.update()["y"]
    assert y.mean == pytest.approx(draws.mean(), abs=4 * y.sd / np.sqrt(100_000))
    assert y.sd == pytest.approx(draws.std(), rel=0.02)


def test_results_do_not_depend_on_threads(monkeypatch):
    script = """if True:
        import numpy as np, previse as pv
        k = np.arange(4900)
        data = {"i": np.r_[k[1:], k[70:]], "j": np.r_[k[:-1], k[:-70]], "y": k % 5}
        field = pv.parse("x = Field(i, j, sd=0.5, rho=0.9, over=rows)\\ny = Poisson(exp(x))")
        print(field.update(data)["x"].sd.tobytes().hex())
        model = pv.parse('x = Beliefs(1, 1, corr=0.5, marginal="gamma", over=3)\\ny = Poisson(x)')
        print(model.update({"y": [1, 2, 3]}, "mcmc")["x"].mean.tobytes().hex())
    """
    outputs = set()
    for threads in ("1", "3"):
        monkeypatch.setenv("PREVISE_THREADS", threads)
        outputs.add(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert len(outputs) == 1


def test_importing_loads_nothing_heavy():
    script = "import sys, previse, previse.cli.app; assert not {'numpy', 'numba', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
