"""More data, retraction, saving and pooling all equal one batch."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import previse as pv

RATES = pv.parse('rate = Beliefs(0.7, 0.8, corr=0.3, marginal="gamma", over=pump)\nfailures = Poisson(rate * time)')
ROWS = pd.DataFrame({"pump": list("abcabd"), "failures": [5, 1, 0, 2, 1, 7], "time": [9.0, 2, 3, 4, 2, 5]})


def assert_same(one, other, name="rate"):
    assert one[name].labels == other[name].labels
    assert_allclose(one[name].mean, other[name].mean, rtol=1e-9)
    assert_allclose(one[name].cov(), other[name].cov(), rtol=1e-8, atol=1e-12)
    assert one.log_evidence == pytest.approx(other.log_evidence)


@pytest.mark.parametrize("method", ["auto", "single-pass"])
def test_more_rows_in_any_form(method, tmp_path):
    ROWS[:2].to_csv(tmp_path / "monday.csv", index=False)
    first = RATES.update(tmp_path / "monday.csv", method)
    last = first.update(ROWS[2:4]).update(ROWS[4:5].to_dict("list")).update({"pump": "d", "failures": 7, "time": 5})
    assert_same(last, RATES.update(ROWS, method))
    assert first["rate"].labels == ["a", "b"] and str(last).startswith("Observed: failures (6 of 6)")


def test_a_constant_may_differ_between_batches():
    first = RATES.update({"pump": ["a", "b"], "failures": [5, 1], "time": 2})
    later = first.update({"pump": ["a"], "failures": [3], "time": 7})
    assert_same(later, RATES.update({"pump": list("aba"), "failures": [5, 1, 3], "time": [2, 2, 7]}))


def test_the_same_reading_twice():
    posterior = (
        pv.parse("a = Normal(0, 1)\nb = Normal(0, 1)\ns = a + b\ny = Normal(s, 1)").update({"y": 3}).update({"y": 3})
    )
    assert (posterior["s"].mean, posterior["s"].var, posterior["a"].cov("b")) == pytest.approx((2.4, 0.4, -0.4))
    assert posterior.retract({"y": 3})["s"].mean == pytest.approx(2)


@pytest.mark.parametrize("more", [{"y": [1, 4], "t": [2, 3]}, {"y": {0: 1, 1: 4}, "t": [2, 3]}])
def test_vectors_by_position_are_read_afresh(more):
    model = pv.parse('rate = Beliefs(2, 1, corr=0.6, marginal="gamma", over=2)\n_m = rate * t\ny = Poisson(_m)')
    later, whole = model.update({"y": [0, None], "t": [1, 1]}).update(more), model.update({"y": [1, 4], "t": [3, 3]})
    assert_allclose(later["rate"].cov(), whole["rate"].cov(), rtol=1e-7)


@pytest.mark.parametrize(
    "node",
    [
        "Normal([x, x], cov=[[1, 0.5], [0.5, 1]])",
        "Normal([x, x], 1)",
        "Beliefs(0, 1, corr=0.3, cov_with={x: [0.5, 0.2]}, over=2)",
    ],
)
def test_gaps_are_filled(node):
    model = pv.parse(f"x = Normal(0, 1)\ny = {node}")
    later = model.update({"y": [2, None]}).update({"y": [None, 1]})
    assert_same(later, model.update({"y": [2, 1]}), "x")
    assert later["y"].mean.tolist() == [2, 1]


def test_from_the_beliefs_alone_to_the_first_tests(tmp_path):
    model = pv.parse(
        'rate = Beliefs(m, 1, marginal="gamma", corr=0.3, over=parts.pump)\nfailures = Poisson(rate[tests.pump] * time)'
    )
    parts = {"parts": {"pump": list("abcde"), "m": [1.0] * 5}}
    prior = model.update(parts)
    assert_same(prior.update(ROWS[:3]).update(ROWS[3:]), model.update([parts, {"tests": ROWS}]))
    assert_same(prior.update([parts, {"tests": ROWS}]), model.update([parts, {"tests": ROWS}]))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (ROWS.rename(columns={"failures": "fails"}), "'fails'"),
        (ROWS.drop(columns="time"), "row 1 of the data frame.*'time'"),
        (ROWS.drop(columns="pump"), "no label"),
        (ROWS.assign(failures=-1), "row 1 of the data frame"),
    ],
)
def test_faults_in_more_data(more, message):
    with pytest.raises(pv.DataError, match=message):
        RATES.update(ROWS).update(more)


def test_more_data_cannot_change_the_prior():
    with pytest.raises(pv.DataError, match="change the prior"):
        pv.parse("x = Normal(0, s)\ny = Normal(x, 1)").update({"s": 1, "y": 1}).update({"s": 2, "y": 1})


@pytest.mark.parametrize("method", ["auto", "single-pass"])
@pytest.mark.parametrize("sd", [0.1, 0.3, 0.0])
def test_a_revision_is_relative_to_the_posterior(method, sd):
    before = RATES.update(ROWS, method)
    after = before.update({"rate": pv.Revision({"b": 0.8}, sd=sd)})
    assert (after["rate"]["b"].mean, after["rate"]["b"].sd) == pytest.approx((0.8, sd), abs=1e-4)
    assert after["rate"]["c"].mean > before["rate"]["c"].mean


def test_successive_revisions_are_those_of_the_algebra():
    posterior = pv.parse("x = Beliefs(0, 1, corr=0.5, over=3)\ny = Normal(x[2], 1)").update({"y": 1})
    expected = posterior.moments("x").revise(pv.Moments({0: 2}, 3)).revise(pv.Moments({1: 0, 0: 1}, [0.5, 0.2]))
    revised = posterior.update({"x": pv.Revision({0: 2}, 3)}).update({"x": pv.Revision({1: 0, 0: 1}, [0.5, 0.2])})
    assert_allclose(revised["x"].cov(), expected.cov, atol=1e-12)
    assert_allclose(revised["x"].mean, expected.mean, atol=1e-12)


def without(*rows):
    return RATES.update(ROWS.assign(failures=ROWS.failures.mask(ROWS.index.isin(rows))))


def test_retraction():
    posterior = RATES.update(ROWS[:3]).update(ROWS[3:])
    assert_same(posterior.retract(ROWS[4:]), without(4, 5))
    assert_same(posterior.retract({"pump": "a"}), without(0, 3))
    assert_same(posterior.retract(ROWS[4:5]).retract(ROWS[4:5]), without(1, 4))
    assert_same(
        posterior.update({"rate": (change := pv.Revision({"a": 1}, 0.01))}).retract({"rate": change}), posterior
    )
    for rows in (ROWS[:1].assign(failures=6), ROWS.iloc[[0, 0]], {"pump": "z"}, {"pmp": "a"}):
        with pytest.raises(pv.DataError):
            posterior.retract(rows)


def test_pooling_counts_shared_data_once(tmp_path):
    shared = RATES.update(ROWS[:2])
    shared.update(ROWS[2:4]).save(tmp_path / "north.previse")
    assert_same(pv.pool([pv.Posterior.load(tmp_path / "north.previse"), shared.update(ROWS[4:])]), RATES.update(ROWS))
    assert_same(pv.pool([RATES.update(ROWS)] * 2), RATES.update(ROWS))
    assert_same(pv.pool([RATES.update(ROWS), RATES.update(ROWS)]), RATES.update(pd.concat([ROWS, ROWS])))
    with pytest.raises(pv.ModelError, match="one model"):
        pv.pool([shared, pv.parse("x = Flat()").update()])
    with pytest.raises(pv.DataError, match="retracted"):
        pv.pool([shared, shared.retract(ROWS[:1])])


def test_pooling_experts():
    model = pv.parse("x = Beliefs(0, 1, corr=0.5, over=2)")
    views = [pv.Revision({0: 1}, 0.5), pv.Revision({1: -1}, 0.7)]
    assert_same(pv.pool([model.update({"x": each}) for each in views]), model.update({"x": views}), "x")


def test_saving_keeps_everything_that_is_used_and_nothing_else(tmp_path):
    rows = ROWS.assign(pump=["007", 7, "é", "007", 7, 1.5], engineer="a private name")
    posterior = RATES.update(rows, "mcmc", rng=3).update({"pump": [7], "failures": [None], "time": 2.5})
    posterior.save(tmp_path / "saved")
    assert_same(pv.Posterior.load(tmp_path / "saved"), posterior)
    with zipfile.ZipFile(tmp_path / "saved") as archive:
        assert b"private" not in b"".join(map(archive.read, archive.namelist()))


def test_format_1_still_opens(root):
    saved = pv.Posterior.load(root / "tests/files/format-1.previse")
    made = RATES.update(ROWS[:3]).update([ROWS[3:], {"rate": pv.Revision({"b": 0.8}, sd=0.2)}])
    assert_allclose(saved["rate"].mean, made["rate"].mean, rtol=1e-3)


def test_files_that_cannot_be_loaded(tmp_path):
    path = tmp_path / "saved"
    RATES.update(ROWS).save(path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:200], whole[:100] + bytes(20) + whole[120:]):
        path.write_bytes(damaged)
        with pytest.raises(pv.DataError, match="damaged"):
            pv.Posterior.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "previse posterior", "version": 99}))
    with pytest.raises(pv.DataError, match="newer"):
        pv.Posterior.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    model = pv.Model()
    model.add("x", pv.Normal(0, 1))
    model.add("y", lambda y, x: -np.abs(y - x))
    (tmp_path / "saved").write_text("old")
    with pytest.raises(pv.ModelError, match="Python object"):
        model.update({"y": 1}).save(tmp_path / "saved")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
