"""One vocabulary: reading model files, writing them back, and building the same in Python."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import previse as pv

EVERYTHING = """
k = [1, -2.5, 1e-30, 1e999, None]
x = Beliefs(mean={"a": 1, "b": 2}, sd=0.5, corr=Pairs(["a"], ["b"], [0.3], others="max-entropy"), marginal="gamma")
y = Beliefs(mean=0, var=2, corr_with={x: [0.1, 0.2]})
u = Field(edges.i, edges.j, sd=1, rho=1, scaled=True, over=(year, col("area code", table="the sites")))
f = Flat(over=sites.rows)
_a = -(y + 1) ** 2 - (2 - y) / (3 * y) + (-2) ** y ** -1 + (y ** 2) ** 3 - (y - (y + 1))
_b = ((y > 1) & ~(y <= 2) | (kind == 'it\\'s "é"')) * (y != 3)
_c = sum(exp(x)[unit], by=site) + max(y, 1) + x.at[-1] + sum(x.at[1:], over=2) + (m @ x)[0] + [1, y][0]
z = Weibull(2, scale=exp(y), censored=col("class"), observed=col("z"))
w = StudentT(4, y, col("y"))
"""


def test_a_model_reads_back_the_same():
    model = pv.parse(EVERYTHING)
    assert pv.parse(str(model)) == model
    assert "-(y + 1) ** 2 - (2 - y) / (3 * y) + (-2) ** y ** -1 + (y ** 2) ** 3 - (y - (y + 1))" in str(model)
    assert 'StudentT(4, loc=y, scale=col("y"))' in str(model)


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions_keep_their_values_through_a_file(seed):
    rng, model = np.random.default_rng(seed), pv.Model()

    def grow(depth):
        if not depth:
            number = float(rng.choice([-2.5, 0.1, 3]))
            return (number, number) if rng.random() < 0.5 else (model.data("v"), 1.7)
        (a, x), (b, y) = grow(depth - 1), grow(rng.integers(depth))
        operation = rng.choice([
            lambda p, q: p + q, lambda p, q: p - q, lambda p, q: p * q, lambda p, q: p / (abs(q) + 1),
            lambda p, q: -p, lambda p, q: (abs(p) + 0.5) ** np.tanh(q), lambda p, q: (p < q) * 1.0, np.maximum,
        ])  # fmt: skip
        return operation(a, b), operation(x, y)

    expression, value = grow(5)
    model.add("e", expression + model.data("v"))
    assert pv.parse(str(model)).update({"v": 1.7})["e"].mean == pytest.approx(value + 1.7, rel=1e-12)


def test_python_builds_what_the_file_says(root):
    model = pv.Model()
    pump, hours = model.data("pump"), model.data("time")
    rate = model.add("rate", pv.Beliefs(mean=0.7, sd=0.8, corr=0.3, marginal="gamma", over=pump))
    model.add("failures", pv.Poisson(rate[pump] * hours))
    assert model == pv.load(root / "examples/pumps/pumps.pv")


def test_arrays_are_copied_and_written_at_full_precision():
    mean, model = np.array([0.1, 1 / 3]), pv.Model()
    x = model.add("x", pv.Beliefs(mean, pd.Series({"a": 1.0, "b": 2.0})))
    model.add("y", np.array([[1.0, 2]]) @ np.exp(x) + np.sum(x) * np.float32(2))
    mean[0] = 99
    assert pv.parse(str(model)).update()["x"].mean.tolist() == [0.1, 1 / 3]


@pytest.mark.parametrize("definition", [lambda y: -y * y, stats.norm(0, 1), pv.Beliefs(marginal=stats.gamma(2))])
def test_a_model_that_holds_python_refuses_to_be_saved(definition):
    model = pv.Model()
    model.add("y", definition)
    with pytest.raises(pv.ModelError, match="Python object"):
        str(model)
    assert repr(model).startswith("y = ")


def test_a_file_is_never_executed(tmp_path):
    marker = tmp_path / "ran"
    for text in (
        f"x = open({str(marker)!r}, 'w')",
        f"x = __import__('os').mkdir({str(marker)!r})",
        "import os",
    ):
        with pytest.raises(pv.ModelError, match="line 1"):
            pv.parse(text)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = Beliefs(mean=1, sdd=2)", r"x \(line 1\).*no keyword 'sdd'.*'sd'"),
        ("x = Belief(1, 2)", "Did you mean 'Beliefs'"),
        ('x = Beliefs(1, 2, marginal="gama")', "Did you mean 'gamma'"),
        ("x = Beliefs(1, 2, var=4)", "sd= and var="),
        ("x = Poisson()", "missing.*rate"),
        ("x = Flat()\nx = Flat()", r"line 2.*twice, first on line 1"),
        ("a = Normal(b, 1)\nb = Normal(a, 1)", "cycle: (a -> b -> a|b -> a -> b)"),
        ("x = 2 ^ 3", r"Write \*\*"),
        ("x = a and b", "write &"),
        ("x = np.exp(1)", r"Write exp\("),
        ("x = 1 + Normal(0, 1)", "line and a name of its own"),
        ("x = Flat(\ny = 2", "line 1"),
        ("x, y = 1, 2", "name = expression"),
        ("x = {1: 2, 1: 3}", "twice"),
        ("x = Flat(over='pump')", "col"),
        ("", "defines nothing"),
    ],
)
def test_faults_in_a_file(text, message):
    with pytest.raises(pv.ModelError, match=message):
        pv.parse(text)


def test_every_faulty_line_is_reported():
    with pytest.raises(pv.ModelError) as caught:
        pv.parse("a = Nope(1)\nb = Flat()\nc = Flat(ovr=2)")
    assert [str(each)[:10] for each in caught.value.problems] == ["a (line 1)", "c (line 3)"]


def test_faults_in_python():
    model = pv.Model()
    x = model.add("x", pv.Flat())
    for attempt in (
        lambda: pv.Beliefs(mean=1, sdd=2),
        lambda: model.add("x", pv.Flat()),
        lambda: model.add("rows", pv.Flat()),
        lambda: pv.Model().add("y", x + 1),
        lambda: x ^ 2,
        lambda: max(x, 1),
        lambda: sum(x),
        lambda: np.cbrt(x),
    ):
        with pytest.raises(pv.ModelError):
            attempt()
    assert str(model) == "x = Flat()\n"


@pytest.mark.parametrize(
    "text",
    [
        "-" * 10_000 + "1",
        "+".join(["a"] * 50_000),
        "(" * 500 + "1" + ")" * 500,
        "exp(" * 100 + "1" + ")" * 100,
        "[" * 40 + "]" * 40,
    ],
    ids=["signs", "sum", "brackets", "calls", "lists"],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(pv.TooLargeError):
        pv.parse(f"x = {text}")


def test_a_long_sum_is_fine():
    assert pv.parse("a = Normal(1, 1)\nx = " + " + ".join(["a"] * 500)).update()["x"].sd == pytest.approx(500)


def test_names_are_functions_only_when_called_and_match_after_nfkc():
    model = pv.parse("exp = Normal(sum, 1)\nµ = exp(0) * exp\ny = Normal(µ, 1, observed=ﬁt)")
    assert model.update({"sum": 1, "fit": 3})["µ"].mean == pytest.approx(2)


def test_lines_may_come_in_any_order():
    assert list(pv.parse("y = Normal(x, 1)\n_h = 2 * x\nx = Normal(0, 1)").update({"y": 2})) == ["y", "x"]


SOUND = [
    """r = Beliefs(mean=[1, 2], sd=0.5, corr=Pairs(["a"], ["b"], 0.3), marginal="gamma", over=unit)
y = Poisson(r[unit] * t + 0.1)
total = sum(r * {"a": 1, "b": 2}) / r.at[0]""",
    """b = Flat()
u = Field([0, 1], [1, 2], sd=1, rho=0.5, over=rows)
v = Beliefs(mean=2 * u + b, residual_sd=t)
y = Normal(v, cov=[[1, 0, 0], [0, 1, 0], [0, 0, 1]])""",
    """p = Beliefs(quantiles={0.1: 0.1, 0.9: 0.4}, corr=Groups({unit: 0.2}), marginal="beta", over=rows)
q = Beliefs(0, var=2, corr_with={p: [0.1, 0, 0]})
y = Binomial(5, where(t > 1, p, expit(q)))
s = k_of_n(2, p)""",
    """h = Normal([0, 1], precision=2)
w = Weibull(2, scale=exp(h @ [1, 2]), until=t, observed=t)
y = PiecewiseExponential(exp(h), [1], event=t > 1)""",
]
TOKENS = [
    "0",
    "1",
    "-1",
    "2.5",
    "1e999",
    "None",
    "True",
    "'a'",
    "[]",
    "[1,2]",
    "[[1]]",
    "{}",
    "{1:2}",
    "(1,2)",
    "rows",
    "unit",
    "t",
    "y",
    "r",
    "b",
    "p",
    "h",
    "sum(t)",
    "t[0]",
    "t.x",
]


def mutant(rng):
    """A sound model with one or two of its values replaced."""
    text = SOUND[rng.integers(len(SOUND))]
    for _ in range(rng.integers(1, 3)):
        spots = list(re.finditer(r'"\w+"|\[[^\[\]]*\]|\{[^{}]*\}|(?<![\w.])[\d.]+|\b[a-z]+\b(?!\(| ?=)', text))
        spot = spots[rng.integers(len(spots))]
        text = text[: spot.start()] + rng.choice(TOKENS) + text[spot.end() :]
    return text


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_model_gives_an_answer_or_a_refusal(seed):
    rng, refused = np.random.default_rng(seed), 0
    for _ in range(100):
        try:
            text = str(pv.parse(mutant(rng)).update({"unit": list("aba"), "t": [1, 2, 3], "y": [0, 2, 1]}, "iterated"))
            assert text.startswith("Observed")
        except pv.PreviseError:
            refused += 1
    assert 0 < refused < 100
