import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles.state_space import dense_chain

import previse as pv

LEVEL = "x = RandomWalk(1, over=time)\ny = Normal(x, 1)\n"


def by_both_engines(posterior, name):
    kernel, solution = posterior[name], posterior._solution
    assert "Kalman" in posterior.plan
    found = solution._general().estimates(name)
    assert_allclose(kernel.mean.ravel(), found.mean, rtol=1e-7, atol=1e-7)
    assert_allclose(kernel.var.ravel(), found.variance, rtol=1e-6, atol=1e-9)
    assert_allclose(posterior.log_evidence, solution._general().log_evidence, rtol=1e-8)


def test_known_answers():
    far = pv.parse(LEVEL).update({"time": [0, 1], "y": [1e9, 1e9 + 3]})
    assert_allclose([*(far["x"].mean - 1e9), *far["x"].var], [1, 2, 2 / 3, 2 / 3], atol=1e-6)
    wide = pv.parse("x = RandomWalk(0, start_cov=1e16)\ny = Normal(x, 1)").update({"y": [3, 5]})
    assert_allclose([wide["x"].mean, wide["x"].var, wide["x"].filtered.var], [[4, 4], [0.5, 0.5], [1, 0.5]])
    growing = pv.parse("x = LinearChain(a, 1, start_cov=1)\ny = Normal(x, 1)").update(
        {"a": [0, 2, 3], "y": [None, None, 47]}
    )
    assert_allclose([growing["x"].mean, 47 * growing["x"].var], [[6, 15, 46], [11, 10, 46]])
    assert_allclose(growing["y"].innovations, [np.nan, np.nan, 47**0.5])


def test_fusion():
    posterior = pv.parse("U = Flat()\nV = Flat()\ny = Normal([U, U + V, V], precision=b)").update(
        {"y": [1, 5, 1], "b": [2, 3, 4]}
    )
    assert_allclose([posterior["U"].mean, posterior["U"].var], [(2 + 4 * 12 / 7) / (2 + 12 / 7), 1 / (2 + 12 / 7)])
    free = pv.parse("U = Flat()\nV = Flat()\nX = Flat()\ngap = U - V\ny = Normal([U + X, V + X], 1)").update(
        {"y": [3, 1]}
    )
    assert_allclose([free["gap"].mean, free["gap"].var], [2, 2])
    with pytest.raises(pv.UnidentifiedError, match=r"\(1, 1, -1\)"):
        _ = free["U"].mean
    two = pv.parse("x = Normal(0, 1)\ny = Normal([x, x + 10], cov=[[1, 0.5], [0.5, 1]])").update({"y": [2, None]})
    assert_allclose([two["x"].mean, two["x"].var, two.log_evidence], [1, 0.5, -2.265512], atol=1e-6)


def test_the_filter_follows_its_closed_form():
    y, b, b0 = np.random.default_rng(0).normal(size=30), 4.0, 9.0
    x = pv.parse("x = RandomWalk(1 / 3)\ny = Normal(x, 1 / 2)").update({"y": y})["x"]
    a, precision = y[0], b
    for t in range(1, 30):
        precision = b + b0 * precision / (b0 + precision)
        a += b / precision * (y[t] - a)
        assert_allclose([x.filtered.mean[t], x.filtered.var[t]], [a, 1 / precision])
    assert np.isnan(x.predicted.mean[0]) and x.predicted.var[0] == np.inf


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_against_a_dense_gaussian(seed):
    rng, length = np.random.default_rng(seed), 9
    size, outputs = [2, 2, 6, 5][seed % 4], 1 + seed % 3
    transitions = rng.normal(size=(length if seed % 2 else 1, size, size)) / size**0.5 + np.zeros((length, 1, 1))
    roots = [
        rng.normal(size=(n, rank))
        for n, rank in ((size, size - (seed > 5)), (size, size - seed % 2), (outputs, outputs))
    ]
    noise, start_cov, reading_cov = (each @ each.T for each in roots)
    reading_cov = reading_cov * (seed not in (3, 7))
    inputs, start, loading = rng.normal(size=(length, size)), rng.normal(size=size), rng.normal(size=(outputs, size))
    y = np.where(rng.random((length, outputs)) < 0.25, np.nan, rng.normal(size=(length, outputs)))
    model = pv.Model()
    chain = pv.LinearChain(pv.col("A"), noise, inputs=pv.col("u"), start_mean=start, start_cov=start_cov, over=pv.rows)
    x = model.add("x", chain)
    model.add("y", pv.Normal(loading @ x, cov=reading_cov))
    model.add("total", x @ np.ones(size))
    posterior = model.update({"A": transitions, "u": inputs, "y": y})
    given = (transitions, [noise] * length, inputs, start, start_cov, loading, reading_cov, y)
    mean, var, evidence = dense_chain(*given)
    assert_allclose([posterior["x"].mean, posterior["x"].var], [mean, var], rtol=1e-6, atol=1e-7)
    assert_allclose(posterior.log_evidence, evidence, rtol=1e-7)
    for stage, t in (("filtered", 5), ("predicted", 4)):
        found, wanted = getattr(posterior["x"], stage), dense_chain(*given, upto=t)
        assert_allclose([found.mean[4], found.var[4]], [wanted[0][4], wanted[1][4]], rtol=1e-6, atol=1e-7)
    for name in ("x", "y", "total"):
        by_both_engines(posterior, name)


PARTS = """
trend = Trend(0.3, 0.05, over=time)
season = Seasonal(4, 0.1, over=time)
wobble = AR([0.5, -0.2], 0.4, over=time)
bias = Normal(0, 2, over=["a", "b"])
gain = Flat()
signal = trend + season + wobble
y = Normal(signal + bias[sensor] + gain * u, 0.5)
"""


def sensor_log(count=60, seed=1):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count))
    return pd.DataFrame(
        {
            "time": rng.integers(0, 50, count),
            "sensor": rng.choice(["a", "b"], count),
            "u": rng.normal(size=count),
            "y": y,
        }
    )


def test_parts_add_with_absent_repeated_and_shuffled_times():
    log = sensor_log()
    posterior = pv.parse(PARTS).update(log)
    for name in ("trend", "trend.slope", "season", "wobble", "signal", "y", "bias"):
        by_both_engines(posterior, name)
    assert posterior["trend"].labels == sorted(set(log.time))
    every = pd.concat([pd.DataFrame({"time": range(log.time.min(), 50), "sensor": "a", "u": 0.0}), log[::-1]])
    filled = pv.parse(PARTS).update(every)
    assert_allclose(filled["signal"][posterior["trend"].labels].mean, posterior["signal"].mean, atol=1e-8)
    assert_allclose(filled.log_evidence, posterior.log_evidence)
    draws = posterior.draws(3000, rng=0)["trend"]
    assert_allclose(np.cov(draws[:, [3, 4]].T), posterior["trend"].cov()[3:5, 3:5], rtol=0.12)


@pytest.mark.parametrize(
    "text",
    [
        PARTS,
        PARTS.replace(
            "Normal(signal + bias[sensor] + gain * u, 0.5)", "StudentT(30, signal + bias[sensor] + gain * u, 2)"
        ),
    ],
)
def test_a_forecast_equals_rows_with_no_outcome(text):
    log, later = sensor_log(), pd.DataFrame({"time": [52, 53, 58], "sensor": ["b", "a", "a"], "u": [1.0, 0.0, 2.0]})
    ahead, whole = pv.parse(text).update(log).forecast(later), pv.parse(text).update(pd.concat([log, later]))
    for name in ("signal", "trend.slope", "y"):
        assert_allclose([ahead[name].mean, ahead[name].sd], [whole[name].mean[-3:], whole[name].sd[-3:]], atol=2e-3)
    steps = pv.parse(text).update(log).forecast(3)
    assert steps["signal"].labels == [log.time.max() + k for k in (1, 2, 3)] and "want of inputs" in str(steps)


def test_a_stream_gives_the_same_numbers_and_resumes(tmp_path):
    log, model = sensor_log().sort_values("time", kind="stable"), pv.parse(PARTS)
    whole, stream = model.update(log), model.filter()
    for row in log[:7].to_dict("records"):
        stream.update(row)
    stream.save(tmp_path / "filter")
    resumed = pv.Filter.load(tmp_path / "filter")
    assert resumed["wobble"].mean == stream["wobble"].mean
    last, again = stream.update(log[7:]), resumed.update(log[7:])
    assert (last["trend"].mean[5:] == again["trend"].mean[5:]).all()
    assert_allclose(last["season"].var[-20:], whole["season"].filtered.var[-20:])
    assert_allclose([*resumed["bias"].mean, resumed.log_evidence], [*whole["bias"].mean, whole.log_evidence], atol=1e-9)
    with pytest.raises(pv.DataError, match="before the last time"):
        resumed.update(log[:1])
    assert resumed.log_evidence == stream.log_evidence


def test_a_saved_filter_of_the_first_format_opens(root):
    stream = pv.Filter.load(root / "tests/files/format-1-filter.previse")
    assert_allclose(stream.update({"time": 1, "y": 3})["x"].mean, [2])


def test_each_series_has_its_own_answer():
    model, rng = pv.parse("x = Trend(0.3, 0.1)\ny = Normal(x, 1)\ntwice = 2 * x"), np.random.default_rng(0)
    series = [rng.normal(size=9), np.array([1, np.nan, 2, 4]), np.full(3, np.nan), np.ones(1), np.array([1, np.inf, 2])]
    found = model.update_each({"y": series})
    assert [each.split(":")[0] for each in found.status] == ["ok", "ok", "no data", "ok", "failed"]
    for k in (0, 1):
        alone, n = model.update({"y": series[k]}), len(series[k])
        assert_allclose([found["x"].sd[k, :n], found["twice"].mean[k, :n]], [alone["x"].sd, alone["twice"].mean])
        assert_allclose(found["x"].filtered.mean[k, :n], alone["x"].filtered.mean)
        assert_allclose(found.log_evidence[k], alone.log_evidence)
    assert np.isnan(found["x"].mean[1, 4:]).all() and np.isnan(found["x"].mean[[2, 4]]).all()
    table = {"site": list("abab"), "time": [0, 0, 2, 1], "y": [1, 2, 3, 5]}
    by_site = pv.parse(LEVEL).update_each(table, by="site")
    assert by_site.labels == ["a", "b"] and by_site["x"].mean.round(6).tolist() == [[1.5, 2.5], [3, 4]]


def test_copies_are_independent():
    table = {"site": list("abab"), "time": [0, 0, 1, 1], "y": [0, 2, 3, 5]}
    posterior = pv.parse("x = RandomWalk({'a': 1, 'b': 0}, over=time, each=site)\ny = Normal(x, 1)").update(table)
    assert_allclose(posterior["x"].mean, [[1, 3.5], [2, 3.5]])
    assert_allclose(posterior.forecast(2)["x"].var, [[5 / 3, 0.5], [8 / 3, 0.5]])


@pytest.mark.parametrize(
    ("times", "options", "following"),
    [
        (["2021-03-28T00:00+00:00", "2021-03-28T02:00+01:00", "2021-03-28 04:00+01:00"], 'step="1h"', "05:00:00+01:00"),
        (
            pd.to_datetime(["2021-03-27", "2021-03-28", "2021-03-30"]).tz_localize("Europe/London"),
            'step="1 day"',
            "03-31 00",
        ),
        (["2020-01-31", "2020-02-29", "2020-04-30"], 'step="1 month"', "2020-05-31"),
        (["30/01/2020", "31/01/2020", "02/02/2020"], 'step="1 day"', "2020-02-03"),
        (["01/02/2020", "02/02/2020", "04/02/2020"], 'step="1d", dates="%d/%m/%Y"', "2020-02-05"),
        (np.array(["2020-01-01", "2020-01-08", "2020-01-22"], "datetime64[D]"), 'step="1 week"', "2020-01-29"),
        ([0.1, 0.2, 0.4], "step=0.1", "0.5"),
    ],
)
def test_dates_count_in_steps(times, options, following, tmp_path):
    text = "x = AR([0.8], 1, over=time, {})\ny = Normal(x[time], 1)"
    frame = pd.DataFrame({"time": times, "y": [1, 2, 4]})
    frame.to_csv(tmp_path / "log.csv", index=False)
    counted = pv.parse(text.format("")).update({"time": [0, 1, 3], "y": [1, 2, 4]})
    for data in (frame[::-1], tmp_path / "log.csv"):
        posterior = pv.parse(text.format(options)).update(data)
        posterior.save(tmp_path / "saved")
        assert_allclose(pv.Posterior.load(tmp_path / "saved")["x"].mean, counted["x"].mean)
        assert following in str(posterior.forecast(1)["x"].labels[0])


@pytest.mark.parametrize(
    ("chain", "times", "message"),
    [
        ("Trend(1, 1, over=time)", [0, 1.5], "1.5 steps"),
        ("RandomWalk(1, over=time)", ["2020-01-01", "2020-01-02"], "step="),
        ("RandomWalk(1, over=time, step='1h')", ["01/02/2020", "01/03/2020"], "day or the month"),
        ("RandomWalk(1, over=time, step='1h')", ["2020-01-01 10:00Z", "2020-01-02 10:00"], "no time zone"),
        ("RandomWalk(1, over=time, step='1h')", ["2020-01-01", "2020-13-02"], "row 2"),
        ("RandomWalk(1, over=time, step='1M')", ["2020-01-01", "2020-02-01"], "length of time"),
        ("RandomWalk(1, over=time)", [0, None], "missing"),
        ("RandomWalk(-1, over=time)", [0, 1], "0 or more"),
        ("AR([1.1], 1, over=time)", [0, 1], "no stationary"),
        ("LinearChain([[1, 0], [0, 1]], [[1, 2], [2, 1]], over=time)", [0, 1], "semi-definite"),
    ],
)
def test_faults_are_named(chain, times, message):
    with pytest.raises(pv.PreviseError, match=message):
        pv.parse(f"x = {chain}\ny = Normal(x, 1)").update({"time": times, "y": [1, 2]})


def test_what_is_undetermined_is_named():
    posterior = pv.parse("x = RandomWalk(1)\nbias = Flat()\nseen = x + bias\ny = Normal(seen, 1)").update({"y": [0, 3]})
    assert_allclose(posterior["seen"].mean, [1, 2])
    assert (posterior["x"].filtered.var == np.inf).all()
    with pytest.raises(pv.UnidentifiedError, match="bias"):
        _ = posterior["x"].mean


def test_a_chain_takes_counts_and_revisions():
    counts = pv.parse("x = RandomWalk(0.3, start_sd=1)\nk = Poisson(exp(x))")
    by_hand = pv.parse("e = Normal(0, [1, 0.3, 0.3, 0.3])\nx = cumsum(e)\nk = Poisson(exp(x))")
    posterior, data = counts.update({"k": [4, 6, 3, 9]}), {"k": [4, 6, None, None]}
    assert_allclose(posterior["x"].mean, by_hand.update({"k": [4, 6, 3, 9]})["x"].mean, atol=1e-3)
    assert_allclose(
        [posterior["x"].filtered.mean[1], posterior["x"].predicted.mean[2]],
        by_hand.update(data)["x"].mean[1:3],
        atol=1e-3,
    )
    revised = pv.parse("x = RandomWalk(1, start_sd=1, over=2)").update({"x": pv.Revision({1: 2}, var=1)})
    assert_allclose([*revised["x"].mean, *revised["x"].var], [1, 2, 0.75, 1])


def test_a_million_steps_stay_non_negative():
    y = np.random.default_rng(0).normal(size=1_000_000).cumsum()
    x = pv.parse("x = Trend(0, 1e-3)\ny = Normal(x, 1e-4)").update({"y": y})["x"]
    assert (x.var > 0).all() and (x.slope.var > 0).all() and (x.var <= 1e-8).all()
    assert_allclose(x.var[1000], x.var[900_000])


def test_published_values(real_data):
    folder = real_data / "chains"
    nile = pv.parse("x = RandomWalk(sqrt(1469.1), start_cov=1e7, over=year)\nflow = Normal(x, sqrt(15099))").update(
        folder / "nile.csv"
    )
    assert_allclose([nile.log_evidence, *nile["x"].mean[[0, -1]]], [-641.585578, 1111.2203, 798.3703], rtol=1e-7)
    macro = pv.parse(
        "x = LinearChain(1, 1, states=3, start_cov=1e6)\ny = Normal(x, 1, observed=[realgdp, realcons, realinv])"
    )
    found, kfas = macro.update(folder / "macro_missing_obs.csv"), pd.read_csv(folder / "macro_missing_kfas.csv")
    assert_allclose(found.log_evidence, -205310.9767, atol=1e-4)
    assert_allclose(found["x"].mean, kfas[["alphahat1", "alphahat2", "alphahat3"]], atol=1e-6)
    stata = pd.read_csv(folder / "wpi_ar3_stata.csv")
    ar = pv.parse("x = AR([0.5270715, 0.0952613, 0.2580355], sqrt(0.5307459))\ny = Normal(x, 0)").update(
        {"y": np.diff(stata.wpi)}
    )
    assert_allclose(ar.log_evidence, -136.21785, atol=1e-4)
    assert_allclose([ar["x"].filtered.mean, ar["x"].predicted.mean], [stata.sf1[1:], stata.sp1[1:]], atol=2e-5)
    assert "Kalman" in ar.plan
