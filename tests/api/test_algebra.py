"""The second-order algebra on its own: published cases, and random ones against dense formulae."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import dense

import previse as pv

OWN, CROSS = np.array([[1.12, 0.72], [0.72, 2.43]]), np.array([[0.62, 0.30], [0.30, 0.43]])
GLUCOSE = pv.Moments([4.16, 6.25] * 2, np.block([[OWN, CROSS], [CROSS, OWN]]), labels=["G0", "G2", "D0", "D2"])
SEEN = {"D0": 5.4, "D2": 9.8}


def test_oral_glucose():
    adjusted, adjustment = GLUCOSE.adjust(SEEN), GLUCOSE.adjustment(by=["D0", "D2"])
    assert_allclose([adjusted.mean, adjusted.var], [[4.71, 6.91, 5.4, 9.8], [0.77, 2.32, 0, 0]], atol=5e-3)
    assert_allclose(adjustment.resolutions, [0.3108514, 0.0448334], atol=5e-8)
    assert_allclose(adjustment.canonical_resolutions, [0.31842089, 0.02017772], atol=5e-9)
    assert adjustment.system_resolution == pytest.approx(0.1692993, abs=5e-8)
    assert_allclose(adjustment.weights, CROSS @ np.linalg.inv(OWN))
    assert_allclose(adjustment.adjusted, adjusted.cov[:2, :2])
    directions = adjustment.canonical_directions
    assert_allclose(directions @ OWN @ directions.T, np.eye(2), atol=1e-12)
    assert_allclose(adjustment.transform @ directions.T, directions.T * adjustment.canonical_resolutions)
    observed = adjustment.observe(SEEN)
    assert_allclose(
        [observed.size, observed.size_ratio, observed.discrepancy], [0.31790126, 0.93887351, 5.22525781], atol=5e-9
    )
    assert_allclose(OWN @ observed.bearing, adjusted.mean[:2] - GLUCOSE.mean[:2])


def test_partial_adjustments_add_up():
    first, second = GLUCOSE.adjustment("D0", of=["G0", "G2"]), GLUCOSE.adjustment("D2", after="D0")
    assert_allclose(first.transform + second.transform, GLUCOSE.adjustment(["D0", "D2"]).transform)
    assert second.observe(SEEN).path_correlation == pytest.approx(-0.50506781, abs=5e-9)
    with pytest.raises(pv.DataError, match="D0, D2"):
        second.observe({"D2": 9.8})


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_one_revision_in_either_order(order):
    prior = pv.Moments([1, 2, 3], [[1, 0.5, 0.2], [0.5, 1, 0.5], [0.2, 0.5, 1]], labels="abc")
    revised = prior.revise(pv.Moments([2.2, 2.8], [[0.5, 0.1], [0.1, 0.6]], labels="bc")[np.array(["b", "c"])[order]])
    assert revised.mean[0] == pytest.approx(1.12)
    assert_allclose(revised.cov[0], [0.884, 0.260, 0.013], atol=5e-4)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rank", [None, 4])
def test_random_specifications_in_any_units(seed, rank):
    rng = np.random.default_rng(seed)
    mean, variance, units = rng.normal(size=8), dense.random_variance(rng, 8, rank), 10.0 ** rng.integers(-8, 9, 8)

    def scaled(at, mean, variance):
        return pv.Moments(mean * units[at], variance * np.outer(units[at], units[at]), at)

    def close(moments, expected):
        assert_allclose(moments.mean / units, expected[0], atol=1e-8)
        assert_allclose(moments.cov / np.outer(units, units), expected[1], atol=1e-8)

    prior, at = scaled(np.arange(8), mean, variance), rng.permutation(8)[:5]
    moves = variance[at] @ rng.normal(size=(8, 3))
    new = mean[at] + moves[:, 0], moves[:, 1:] @ moves[:, 1:].T
    close(prior.adjust(dict(zip(at, new[0] * units[at], strict=True))), dense.adjust((mean, variance), at, new[0]))
    close(prior.revise(scaled(at, *new)), dense.revise((mean, variance), at, *new))
    changes = [
        (each, mean[each] + 0.3, variance[np.ix_(each, each)] * share)
        for each, share in ((at[:2], 0.5), (at[1:3], 1.2))
    ]
    small = mean[at[:3]], variance[np.ix_(at[:3], at[:3])]
    joint = dense.commute(
        small, [dense.revise(small, own, *each[1:]) for own, each in zip(([0, 1], [1, 2]), changes, strict=True)]
    )
    close(pv.combine(prior, [scaled(*each) for each in changes]), dense.revise((mean, variance), at[:3], *joint))


def test_combining_exact_revisions_is_adjusting():
    exact = [pv.Moments({label: value}, [[0]]) for label, value in SEEN.items()]
    assert_allclose(pv.combine(GLUCOSE, exact).cov, GLUCOSE.adjust(SEEN).cov, atol=1e-12)
    assert_allclose(pv.combine(GLUCOSE, exact).mean, GLUCOSE.adjust(SEEN).mean)


def test_totals_and_refusals():
    prior = pv.Moments({"a": 1, "b": 2}, [1, 4]).extend({"total": {"a": 1, "b": 1}})
    assert_allclose(prior.adjust({"total": 8, "a": None}).mean, [2, 6, 8])
    assert prior.adjust({"a": 1, "b": 3}).var[2] == 0
    for kind, attempt in (
        (pv.ImpossibleEvidenceError, lambda: prior.adjust({"a": 1, "b": 1, "total": 3})),
        (pv.IncoherentError, lambda: prior.revise(pv.Moments([1, 2, 3], np.eye(3), prior.labels))),
        (pv.IncoherentError, lambda: pv.combine(prior, [pv.Moments({"a": 0}, 3)] * 2)),
        (pv.IncoherentError, lambda: pv.Moments([0, 0], [[1, 2], [2, 1]])),
        (pv.DataError, lambda: prior.adjust({"c": 1})),
        (pv.ModelError, lambda: pv.Moments([0, 0], np.eye(3))),
        (pv.ModelError, lambda: pv.Moments([0, 0], np.eye(2), ["a", "a"])),
    ):
        with pytest.raises(kind):
            attempt()


def test_frames_are_matched_by_label():
    frame = pd.DataFrame(GLUCOSE.cov, GLUCOSE.labels, GLUCOSE.labels).iloc[::-1, [2, 0, 3, 1]]
    assert_allclose(pv.Moments(pd.Series(GLUCOSE.mean, GLUCOSE.labels), frame).cov, GLUCOSE.cov)


def test_separation():
    chain = pv.parse("a = Normal(0, 1)\nb = Normal(a, 1)\nc = Normal(b, 1)").update().moments()
    assert chain.separates("b", "a", "c")
    assert not chain.separates("c", "a", "b") and not chain.separates([], "a", "c")


def test_comparison():
    first, second = pv.Moments([0, 0, 5], [1, 4, 0]), pv.Moments([0, 2, 5], [9, 1, 1])
    found = first.compare(second)
    assert_allclose(found.variance_ratios, [np.inf, 9, 0.25])
    assert_allclose(found.mean_differences, [0, 0, 1])
    assert found.hellinger_squared == 1
    assert first[1].compare(second).hellinger_squared == pytest.approx(1 - np.sqrt(0.8) * np.exp(-0.2))


def test_an_exchangeable_sample():
    units = pv.Exchangeable(6, 4, 1)
    assert_allclose([units.adjust([5, 6, 8]).mean, units.adjust(19 / 3, n=3).var], [[6.307692], [0.3076923]], atol=5e-7)
    total = units.total([5, 6, 8], units=5)
    assert_allclose([total.mean, total.var], [[31.61538], [3.230769]], atol=5e-6)
    assert (units.sample_size(0.8), units.sample_size(0.99)) == (1, 25)


def test_a_vector_sample_teaches_through_its_mean():
    units = pv.Exchangeable([4.16, 6.25], CROSS, OWN - CROSS, ["x", "y"])
    sample = np.array([[5.4, 9.8], [4, 7], [5, 8]])
    joint = np.tile([4.16, 6.25], 4), np.kron(np.ones((4, 4)), CROSS) + np.kron(np.diag([0, 1, 1, 1]), OWN - CROSS)
    mean, variance = dense.adjust(joint, np.arange(2, 8), sample.ravel())
    adjusted = units.adjust(pd.DataFrame(sample[:, ::-1], columns=["y", "x"]))
    assert_allclose(adjusted.mean, mean[:2])
    assert_allclose(adjusted.cov, variance[:2, :2])
    n = units.sample_size(0.9)
    assert units.canonical_resolutions(n - 1).min() < 0.9 <= units.canonical_resolutions(n).min()
    n = units.sample_size(0.9, of="x")
    assert units.adjust([0, 0], n).var[0] <= 0.062 < units.adjust([0, 0], n - 1).var[0]


def test_variance_learning_is_the_best_linear_rule():
    rng = np.random.default_rng(0)
    truth = rng.gamma(4, 0.5, 400_000)
    sample_variances = (np.sqrt(truth)[:, None] * rng.normal(size=(len(truth), 6))).var(axis=1, ddof=1)
    slope, intercept = np.polyfit(sample_variances, truth, 1)
    learnt = pv.learn_variance(2, 1, sample_variance=5, n=6)
    assert learnt.mean[0] == pytest.approx(intercept + 5 * slope, rel=0.01)
    assert learnt.var[0] == pytest.approx(np.var(truth - slope * sample_variances), rel=0.01)
    assert pv.learn_variance(2, 1, [1, 2, 3]).mean == pv.learn_variance(2, 1, sample_variance=1, n=3).mean
