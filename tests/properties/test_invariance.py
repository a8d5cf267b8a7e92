"""What should not matter does not: units, offsets, order, the type of labels, threads, saving and batches."""

import os
import subprocess
import sys

import numpy as np
import pytest
from oracles.calibration import trial

import previse as pv

#: In each, `x` and `y` are measured in `unit` from `zero`.
MEASURED = {
    "beliefs": "x = Beliefs(zero, unit, corr=0.5, over=rows)\ny = Normal(x, unit / 2)",
    "heavy tails": "x = Beliefs(zero, unit, corr=0.5, over=rows)\ny = StudentT(5, x, unit)",
    "walk": "x = RandomWalk(unit / 3)\ny = Normal(x, unit)",
    "unknown drift": "s = HalfNormal(unit)\nx = RandomWalk(s)\ny = Normal(x, unit)",
    "bounded": "x = Uniform(zero - 5 * unit, zero + 5 * unit)\ns = HalfNormal(unit)\ny = Normal(x, s)",
    "markov": "s = MarkovChain([0, 1], [[0.8, 0.2], [0.3, 0.7]])\nx = zero + unit * Switch(s, {0: 0, 1: 1})\n"
    "y = Normal(x, unit)",
}
MIXED = [
    ("beliefs", "known", "none", "count"),
    ("gamma", "known", "switch", "trials"),
    ("hierarchy", "unknown", "none", "normal"),
    ("field", "known", "switch", "count"),
    ("walk", "unknown", "none", "normal"),
    ("markov", "known", "none", "heavy"),
]


def mixed(parts):
    return trial(0, **dict(zip(("block", "spread", "shift", "source"), parts, strict=True)))


def assert_same(found, expected, order=slice(None), zero=0.0, unit=1.0):
    """To a thousandth of an sd, beyond any Monte Carlo error."""
    slack = 1e-3 * expected.sd + 5 * expected.mcse
    assert np.all(abs((np.atleast_1d(found.mean)[order] - zero) / unit - expected.mean) <= slack)
    assert np.all(abs(np.atleast_1d(found.sd)[order] / unit - expected.sd) <= slack)


@pytest.mark.parametrize("name", MEASURED)
@pytest.mark.parametrize(("zero", "unit"), [(0, 1e-8), (0, 1e8), (1e6, 1)])
def test_units_and_offsets(name, zero, unit):
    model, y = pv.parse(MEASURED[name]), np.array([0.3, -0.8, 1.1, 0.4, 1.9])
    found = model.update({"y": zero + unit * y, "zero": zero, "unit": unit})
    assert_same(found["x"], model.update({"y": y, "zero": 0, "unit": 1})["x"], zero=zero, unit=unit)


@pytest.mark.parametrize("parts", MIXED, ids="-".join)
def test_the_order_of_rows_and_lines(parts):
    case, order = mixed(parts), np.random.default_rng(0).permutation(6)
    expected = pv.parse(case.text).update(case.data)
    found = pv.parse("\n".join(case.text.split("\n")[::-1])).update({k: each[order] for k, each in case.data.items()})
    assert_same(found["x"], expected["x"], np.argsort(found["x"].labels))
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-3 + 5 * expected.log_evidence_se)


@pytest.mark.parametrize("parts", MIXED, ids="-".join)
def test_saving_batches_and_labels_as_text(parts, tmp_path):
    case = mixed(parts)
    model = pv.parse(case.text)
    expected = model.update(case.data)["x"]
    assert_same(model.update(case.data | {"unit": list("012345")})["x"], expected)
    model.update(case.data | {"y": np.where(np.arange(6) < 2, case.data["y"], np.nan)}).save(tmp_path / "first.previse")
    rest = {name: each[2:] for name, each in case.data.items()}
    assert_same(pv.Posterior.load(tmp_path / "first.previse").update(rest)["x"], expected)


def test_threads_in_processes_that_share_the_kernel_cache():
    code = """
import numpy as np, previse as pv
y = np.random.default_rng(0).normal(3, 1, (300, 5))
found = pv.parse("x = Uniform(0, 9)\\ns = HalfNormal(2)\\ny = Normal(sqrt(x), s)").update_each({"y": y}, method="mcmc")
print(found["x"].mean.tolist())
"""
    runs = [
        subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PREVISE_THREADS": n}, stdout=subprocess.PIPE)
        for n in "13"
    ]
    one, three = (each.communicate()[0] for each in runs)
    assert one == three and one.count(b",") == 299
