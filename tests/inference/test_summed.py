"""Networks as sources, discrete nodes with plates, and shares."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import previse as pv

SCREEN = """
p = Beliefs(mean=0.3, sd=0.15, marginal="beta")
cracked = Discrete(["no", "yes"], [1 - p, p])
damp = Discrete(["no", "yes"], [0.6, 0.4])
echo = Discrete(["no", "yes"], [[[0.95, 0.05], [0.7, 0.3]], [[0.2, 0.8], [0.1, 0.9]]], given=[cracked, damp])
stain = NoisyOr({damp: 0.8}, leak=0.1)
"""
ECHO = np.array([[0.05, 0.3], [0.8, 0.9]])
GRID = (np.arange(20_000) + 0.5) / 20_000


def joint_with_crack(echo, stain):
    """By state of the crack and value of p."""
    rest = np.array([0.6, 0.4]) * {"yes": np.array([0.1, 0.82]), "no": np.array([0.9, 0.18]), None: 1}[stain]
    return np.array([1 - GRID, GRID]) * ((ECHO if echo == "yes" else 1 - ECHO) @ rest)[:, None]


@pytest.mark.parametrize("method", ["auto", "single-pass"])
def test_a_network_with_hidden_nodes_is_a_source(method):
    rows = [("yes", "no"), ("yes", None), ("no", "yes"), ("yes", "yes")]
    data = {"echo": [each[0] for each in rows], "stain": [each[1] for each in rows]}
    posterior = pv.parse(SCREEN).update(data, method=method)
    joints = np.array([joint_with_crack(*row) for row in rows])
    weights = stats.beta(2.5, 35 / 6).pdf(GRID) * joints.sum(axis=1).prod(axis=0) / len(GRID)
    assert_allclose(posterior.log_evidence, np.log(weights.sum()), atol=1e-4)
    weights /= weights.sum()
    assert_allclose(posterior["p"].mean, weights @ GRID, atol=1e-5)
    assert_allclose(posterior["cracked"].probs[:, 1], joints[:, 1] / joints.sum(axis=1) @ weights, atol=2e-3)
    assert posterior["cracked"].states == ["no", "yes"]
    assert posterior.to_dict()["nodes"]["stain"]["probs"][0] == [1, 0]
    assert "cracked[0, yes]" in str(posterior)


def test_findings_on_one_network_reach_a_correlated_chance():
    model = pv.parse("""
    p = Beliefs(mean=0.3, sd=0.15, corr=0.5, marginal="beta", over=["a", "b"])
    cracked = Discrete(["no", "yes"], [1 - p["a"], p["a"]])
    echo = Discrete(["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], given=[cracked])
    """)
    posterior = model.update({"echo": "yes"}, method="single-pass")
    moved = 0.7 * 0.15**2 / 0.31
    assert_allclose(posterior["p"].mean, [0.3 + moved, 0.3 + moved / 2], atol=1e-6)
    assert_allclose(model.update({"echo": "yes"})["cracked"].probs[1], 0.24 / 0.31, atol=1e-5)
    soft = model.update({"cracked": pv.Likelihood({"no": 0.1, "yes": 0.8})}, method="single-pass")
    assert_allclose(soft["p"].mean, posterior["p"].mean, atol=1e-6)


MIXTURE = (
    'z = Discrete(["a", "b"], [0.25, 0.75], over=unit)\n_mean = {"a": 0, "b": 3}[z]\ny = Normal(_mean, 1, over=rows)\n'
)


@pytest.mark.parametrize("text", [MIXTURE, MIXTURE.replace("[z]", "[z[unit]]")])
def test_rows_share_their_units_hidden_state(text):
    posterior = pv.parse(text).update({"unit": ["u", "v", "u", "v"], "y": [1.0, 2.0, 0.5, None]})
    joint = [0.25, 0.75] * np.array([stats.norm.pdf(np.c_[ys], [0, 3]).prod(axis=0) for ys in ([1, 0.5], [2])])
    probs = joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(posterior["z"].probs, probs)
    assert_allclose(posterior.log_evidence, np.log(joint.sum(axis=1)).sum())
    assert_allclose([posterior["y"].mean[3], posterior["y"].var[3]], [3 * probs[1, 1], 1 + 9 * probs[1].prod()])
    draws = posterior.draws(4000, rng=0)
    assert_allclose((draws["z"] == "b").mean(axis=0), probs[:, 1], atol=0.025)
    assert_allclose(draws["y"][draws["z"][:, 1] == "a", 3].mean(), 0, atol=0.2)


def test_a_plate_of_children_under_one_class():
    model = pv.parse(
        "c = Discrete([0, 1], [0.5, 0.5])\nx = Discrete([0, 1], [[0.9, 0.1], [0.8, 0.2]], given=[c], over=rows)"
    )
    posterior = model.update({"x": [1, 0, 1, None]})
    odds = 4 * 8 / 9
    assert_allclose(posterior["c"].probs, np.array([1, odds]) / (1 + odds))
    assert_allclose(posterior["x"].probs[3, 1], (0.1 + 0.2 * odds) / (1 + odds))


def test_shares_seen_through_multinomial_counts():
    model = pv.parse(
        "x = Beliefs(mean=[0, 0.5], sd=0.7, corr=0.3)\np = softmax([x[0], x[1], 0])\nk = Multinomial(n, p)"
    )
    counts = np.array([[3, 5, 2], [0, 4, 1]])
    posterior = model.update({"k": counts, "n": counts.sum(axis=1)})
    points = np.array(list(product(np.linspace(-4, 4.5, 120), repeat=2)))
    shares = special.softmax(np.c_[points, np.zeros(len(points))], axis=1)
    weights = stats.multivariate_normal([0, 0.5], 0.49 * np.array([[1, 0.3], [0.3, 1]])).pdf(points) * (8.5 / 119) ** 2
    weights *= np.prod([stats.multinomial.pmf(row, row.sum(), shares) for row in counts], axis=0)
    assert_allclose(posterior.log_evidence, np.log(weights.sum()), atol=5e-3)
    assert_allclose(posterior["x"].mean, weights @ points / weights.sum(), atol=5e-3)
    assert (model.simulate({"n": [4, 7]}, n=5, rng=0)["k"].sum(axis=-1) == [4, 7]).all()


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        ("k = Multinomial(5, [0.5, 0.5])", {"k": [1, 2]}, "sum to 3, not 5"),
        ("k = Multinomial(3, [0.5, 0.4])", {"k": [1, 2]}, "can sum to 0.9"),
        ("k = Multinomial(3, [0.5, 0.5])", {"k": [1, None]}, "only some of its cells"),
        ("p = Beliefs(0.3, 0.1, marginal='beta')\nz = Discrete([0, 1], [p, p])", None, "can sum to"),
        ("z = Discrete([0, 1], [0.5, 0.5], over=3)\nx = Normal(z, 1)\ny = Normal(x, 1)", None, "only childless"),
        (
            "z = Discrete([0, 1], [0.5, 0.5], over=3)\nw = Discrete([0, 1], [[1, 0], [0, 1]], [z], over=4)",
            None,
            "same over",
        ),
        ("z = Discrete([0, 1], [1, 0], over=rows)", {"z": [0, 1]}, "no chance"),
        ("z = Discrete([0, 1], [0.5, 0.5], over=rows)", {"z": [0, 2]}, "no state 2"),
    ],
)
def test_faults_are_named(text, data, message):
    with pytest.raises(pv.PreviseError, match=message):
        pv.parse(text).update(data)
