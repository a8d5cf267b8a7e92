"""Plates, alignment and observation."""

import numpy as np
import pandas as pd
import polars
import pytest
from numpy.testing import assert_allclose

import previse as pv

TABLE = {"unit": ["b", "a", "b", "c"], "site": [7, 7, 7, 9], "y": [1.0, 2, 3, None], "m": [5.0, 6, 5, 8]}


def mean(text, data=None, name="x"):
    return pv.parse(text).update(data)[name].mean


@pytest.mark.parametrize(
    "form",
    [dict, pd.DataFrame, polars.DataFrame, lambda t: pd.DataFrame(t).convert_dtypes().set_index("unit")],
)
@pytest.mark.parametrize("reading", ["x", "x[unit]"])
def test_a_plate_over_a_column(form, reading):
    posterior = pv.parse(f"x = Beliefs(m, 1, over=unit)\ny = Normal({reading}, 1)").update(form(TABLE))
    assert posterior["x"].labels == ["b", "a", "c"]
    assert_allclose(posterior["x"].mean, [3, 4, 8])
    assert_allclose(posterior["y"].var, [0, 0, 0, 2])


def test_a_parameter_must_be_constant_within_a_label():
    with pytest.raises(pv.DataError, match=r"row 3 of the data.*unit 'b'.*row 1"):
        mean("x = Beliefs(y, 1, over=unit)", TABLE)


def test_groups_within_groups():
    text = "s = Normal(0, 1, over=site)\nx = Normal(s, 1, over=unit)\ny = Normal(x, 1)\ntotal = sum(x, by=site)"
    prior = pv.parse(text).update({key: TABLE[key] for key in ("unit", "site")})
    assert_allclose(prior["x"].cov(), [[2, 1, 0], [1, 2, 0], [0, 0, 2]], atol=1e-12)
    assert_allclose(prior["total"].var, [6, 2])


def test_two_columns_with_the_same_labels_are_different_plates():
    text = "a = Beliefs({1: 10, 2: 20}, 0, over=home)\nb = Beliefs({1: 1, 2: 2}, 0, over=away)\nx = a + b"
    assert_allclose(mean(text, {"home": [1, 2, 1], "away": [2, 1, 1]}), [12, 21, 11])


def test_crossed_plates():
    text = """
        a = Beliefs({"a": 1, "b": 2, "c": 3}, 0, over=unit)
        s = Beliefs([10, 20], 0, over=site)
        x = Normal(a + s, 1, over=(unit, site))
        by_row = x[unit, site]
        across = sum(x, over=site)
        y = Normal(x, 1)
    """
    posterior = pv.parse(text).update(TABLE | {"y": [None] * 3 + [25]})
    assert posterior["x"].labels == (["b", "a", "c"], [7, 9])
    assert_allclose(posterior["x"].mean, [[12, 22], [11, 21], [13, 24]])
    assert_allclose(posterior["by_row"].mean, [12, 11, 12, 24])
    assert_allclose(posterior["across"].mean, [34, 32, 37])
    with pytest.raises(pv.ModelError, match="several plates"):
        mean("x = Flat(over=(2, 3))\nt = sum(x)")


def test_nothing_is_crossed_by_accident():
    with pytest.raises(pv.ModelError, match="cannot be matched"):
        mean("a = Normal(0, 1, over=2)\nb = Normal(0, 1, over=3)\nx = a + b")
    assert_allclose(mean("a = Normal([1, 2], 1)\nx = outer(a, [1, 2, 3])"), [[1, 2, 3], [2, 4, 6]])


def test_by_label_and_by_position():
    text = "v = Beliefs([5, 6, 7], 1, over=[2, 0, 1])\n"
    assert (mean(text + "x = v[0]"), mean(text + "x = v.at[0]"), mean(text + "x = v.at[-1]")) == (6, 5, 7)
    assert_allclose(mean(text + "x = v * {0: 1, 1: 10, 2: 100}"), [500, 6, 70])
    assert_allclose(mean(text + "x = v * w", {"w": [1, 10, 100]}), [5, 60, 700])
    assert_allclose(mean(text + "x = cumsum(v)"), [5, 11, 18])
    with pytest.raises(pv.DataError, match="with an index"):
        mean(text + "x = v * w", pd.DataFrame({"w": [1, 10, 100]}))


def test_a_matrix_by_label():
    corr = pd.DataFrame([[1, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 1]], list("cab"), list("cab"))
    model = pv.Model()
    model.add("x", pv.Beliefs(0, 1, corr=corr, over=list("abc")))
    assert_allclose(model.update()["x"].cov(), corr.loc[list("abc"), list("abc")], atol=1e-12)


def test_vectors_occupy_the_last_axis():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    text = "x = Flat(over=(3, 2))\ny = Normal(X @ x, cov=[[1, 0.5], [0.5, 2]])"
    assert_allclose(mean(text, {"X": design, "y": y}), np.linalg.lstsq(design, y)[0])
    assert mean("x = Normal([1, 2], cov=[[1, 0], [0, 1]], over=5)").shape == (5, 2)


def test_tables_by_name():
    tables = {
        "parts": {"unit": list("abc"), "m": [1, 2, 3]},
        "tests": pd.DataFrame({"unit": ["c"], "y": [5]}),
    }
    assert_allclose(mean("x = Beliefs(m, 1, over=parts.unit)\ny = Normal(x[tests.unit], 1)", tables), [1, 2, 4])
    with pytest.raises(pv.DataError, match=r"parts\.unit"):
        mean("x = Beliefs(m, 1, over=unit)", tables)


def test_rows_means_the_table_that_the_node_belongs_to():
    data = {"i": [0, 1], "j": [1, 2], "y": [1.0, 0, -1]}
    assert_allclose(mean("x = Field(i, j, sd=1, over=rows)\ny = Normal(x, 1)", data), [0.5, 0, -0.5], atol=1e-12)


def test_text_comparisons_lookups_and_named_lists():
    text = (
        'units = ["a", "b", "c"]\nv = Normal([1, 2, 3], 1, over=units)\nx = v[unit] * (unit != "b") + {7: '
        "0, 9: 10}[site]"
    )
    assert_allclose(mean(text, TABLE), [0, 1, 0, 13])
    assert_allclose(mean("x = softmax([0, log(3)])"), [0.25, 0.75])


def test_a_dict_observes_some_labels():
    posterior = pv.parse('x = Normal(0, 1, over=["a", "b"])\ny = Normal(x, 1)').update({"y": {"b": 4}})
    assert_allclose(posterior["x"].mean, [0, 2])
    assert str(posterior).startswith("Observed: y (1 of 2).")


def test_with_no_data_the_prior_leaves_out_what_needs_some():
    prior = pv.parse('rate = Beliefs(2, 1, marginal="gamma", over=2)\nfailures = Poisson(rate[pump] * time)').update()
    assert list(prior) == ["rate"] and "Left out for want of data: failures" in prior.plan


COUNTS = 'rate = Beliefs(1, 1, marginal="gamma", over=["a", "b"])\nfailures = Poisson(rate[pump] * time)'
GOOD = {"pump": ["a", "b", "a"], "time": [1, 2, 3], "failures": [0, 1, 2]}


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"failures": [0, -1, 2]}, pv.DataError, r"failures \(line 2\): row 2 .* is -1.*whole number"),
        ({"failures": [0, 1.5, 2]}, pv.DataError, "row 2 .* is 1.5"),
        ({"failures": [0, "many", 2]}, pv.DataError, "row 2 .*'many' in column 'failures'"),
        ({"failures": [0, np.inf, 2]}, pv.DataError, "row 2 .* is inf"),
        ({"failures": [0, 1]}, pv.DataError, "lengths"),
        ({"failures": 3}, pv.DataError, "a value for each element"),
        ({"pump": ["a", "B", "a"]}, pv.DataError, "row 2 .*rate has no label 'B'. Did you mean 'b'"),
        ({"pump": ["a", None, "a"]}, pv.DataError, "row 2 .*no label"),
        ({"time": [1, None, 3]}, pv.DataError, "row 2 .*missing.*'time'"),
        ({"time": [1, -2, 3]}, pv.DataError, "row 2 .*0 or more.*'time'"),
        ({"time": [1, np.inf, 3]}, pv.DataError, "row 2 .*'time'"),
        ({"time": [1, 0, 3]}, pv.ImpossibleEvidenceError, "row 2"),
        ({"time": [1, 2, 0]}, pv.ImpossibleEvidenceError, "row 3"),
        ({"rate": {"c": 1}}, pv.DataError, "no label 'c'"),
        ({"rate": {"a": -1}}, pv.DataError, "above 0"),
        ({"rates": pv.Revision(1, 1)}, pv.DataError, "Did you mean 'rate'"),
        ({"rates": {"a": 1}}, pv.DataError, "'rates' in the data is unused"),
        ({"rate": pv.Revision({"a": 1}, -1)}, pv.IncoherentError, "0 or more"),
    ],
)
def test_faults_in_data(change, kind, message):
    with pytest.raises(kind, match=message):
        pv.parse(COUNTS).update(GOOD | change)


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
@pytest.mark.parametrize("name", ["failure", "faliures", "n_failed", "count"])
def test_a_misspelt_column_never_returns_the_prior(name, form):
    data = {"pump": GOOD["pump"], "time": GOOD["time"], name: GOOD["failures"]}
    with pytest.raises(pv.DataError, match=name):
        pv.parse(COUNTS).update(form(data))


def test_a_row_with_no_outcome_may_lack_its_inputs():
    posterior = pv.parse(COUNTS).update(GOOD | {"time": [1, None, 3], "failures": [0, None, 2]})
    assert_allclose(posterior["rate"].mean, [0.6, 1])
    assert_allclose(posterior["failures"].mean, [0, np.nan, 2])


@pytest.mark.parametrize(
    ("text", "data", "kind", "message"),
    [
        (
            'p = Beliefs(0.5, 0.1, marginal="beta")\ny = Binomial(n, p)',
            {"n": [3, 3], "y": [1, 4]},
            pv.DataError,
            "row 2.*4 is more than the 3 trials",
        ),
        ("r = Beliefs(1, 1)\ny = Poisson(r)", {"y": 1}, pv.ModelError, 'marginal="gamma"'),
        ('r = Beliefs(0.5, 0.4, marginal="gamma")\ny = Bernoulli(r)', {"y": 1}, pv.ModelError, 'marginal="beta"'),
        ("a = Beliefs(0, 1)\nb = Beliefs(a, sd=1)", None, pv.ModelError, "residual_sd="),
        ("a = Beliefs(0, 1)\nb = Beliefs(a * a, residual_sd=1)", None, pv.ModelError, "linear"),
        ("a = Beliefs(0, 1)\nb = Beliefs(0, 1, cov_with={a: 2})", None, pv.IncoherentError, r"\[-1, 1\]"),
        ("x = Beliefs([1, 2], [1, 2, 3])", None, pv.ModelError, "lengths"),
        ("x = Beliefs(1, -1)", None, pv.IncoherentError, "0 or more"),
        ('x = Beliefs(-1, 1, marginal="gamma")', None, pv.IncoherentError, "above 0"),
        ("x = Beliefs(0, 1, corr=-0.6, over=3)", None, pv.IncoherentError, r"\[-0.5, 1\]"),
        ("x = Beliefs(0, 1, corr=[[1, 0.5], [0.4, 1]])", None, pv.IncoherentError, "symmetric"),
        ("x = Beliefs(0, 1, corr=[[1, 0.5], [0.5, 1]], over=3)", None, pv.ModelError, "2 by 2"),
        ('x = Beliefs(1, 1, corr=-0.9, marginal="gamma", over=2)', None, pv.IncoherentError, r"\[-0.6449, 1\]"),
        ("x = Beliefs(0, 1, corr=Pairs([0], [1], [0.5]), over=3)", None, pv.ModelError, "others="),
        ('x = Beliefs({"a": 1}, 1, over=["a", "b"])', None, pv.ModelError, "no value for 'b'"),
        ("x = Field([0, 1], [1, 1], sd=1)", None, pv.DataError, "itself"),
        ("x = Flat(over=(100000, 100000))", None, pv.TooLargeError, "limit"),
        ("x = Normal(m, 1)", None, pv.DataError, "'m'"),
    ],
)
def test_faults_in_models(text, data, kind, message):
    with pytest.raises(kind, match=message):
        pv.parse(text).update(data)


def test_check_lists_everything_at_once():
    faults = pv.parse(COUNTS + "\nx = Beliefs(0, -1)").check(GOOD | {"failures": [-1, 1, 2.5], "pump": ["a", "z", "a"]})
    assert len(faults) == 4
    assert pv.parse(COUNTS).check(GOOD) == []
