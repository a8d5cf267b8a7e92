"""The published formulae and theorems, on random graphs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import dense
from scipy import special

import previse as pv

SEEDS = range(6)


def close(posterior, expected, name="x", at=slice(None)):
    assert_allclose(posterior[name].mean, expected[0][at], rtol=1e-9, atol=1e-9)
    assert_allclose(posterior[name].var, np.diag(expected[1])[at], rtol=1e-9, atol=1e-9)
    assert_allclose(posterior[name].cov(), expected[1][at][:, at], rtol=1e-9, atol=1e-9)


def specified(mean, variance):
    model = pv.Model()
    model.add("x", pv.Beliefs(mean, cov=variance))
    return model


def moments(posterior, at=slice(None)):
    return posterior["x"].mean[at], posterior["x"].cov()[at][:, at]


def revision(at, mean, variance):
    return pv.Revision(mean=mean, cov=variance, labels=list(at))


def random_revision(rng, old, at, shrink=0.6):
    root = np.linalg.cholesky(old[1][np.ix_(at, at)])
    variance = root @ (shrink * np.eye(len(at)) + 0.1 * dense.random_variance(rng, len(at))) @ root.T
    return at, old[0][at] + root @ rng.normal(size=len(at)), variance


def random_field(rng, size):
    first = rng.integers(0, size, 2 * size)
    second = (first + rng.integers(1, 12, 2 * size)) % size
    mean, model = rng.normal(size=size), pv.Model()
    model.add("x", pv.Field(first, second, sd=1.3, rho=0.9, mean=mean, over=size))
    return model, (mean, 1.3**2 * dense.field_covariance(first, second, size, 0.9))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_sparse_engine_agrees_with_the_formulae(seed):
    rng = np.random.default_rng(seed)
    model, prior = random_field(rng, 150 + 60 * seed)
    chosen = rng.permutation(len(prior[0]))
    changes = [
        random_revision(rng, prior, at, rng.uniform(0.3, 1.1)) for at in np.split(chosen[:30], [1, 3, 4, 9, 15, 16, 24])
    ]
    seen, values = chosen[30:50], rng.normal(size=20)
    posterior = model.update(
        [{"x": [revision(*each) for each in changes]}, {"x": dict(zip(seen, values, strict=True))}]
    )
    assert "junction tree" in posterior.plan
    close(
        posterior,
        dense.adjust(dense.commute(prior, [dense.revise(prior, *each) for each in changes]), seen, values),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_directed_graph_agrees_with_the_formulae(seed):
    rng, model, sizes = np.random.default_rng(seed), pv.Model(), []
    mean, variance = np.zeros(0), np.zeros((0, 0))
    for k in range(50):
        size, weights = int(rng.integers(1, 6)), []
        offset = rng.normal(size=size)
        residual = dense.random_variance(rng, size, rng.choice([size + 2, size + 2, 1]))
        arc = offset
        for parent in range(k):
            weights.append(rng.normal(size=(size, sizes[parent])) * 0.4 * (parent >= k - 4 and rng.random() < 0.5))
            arc = arc + weights[-1] @ model[f"n{parent}"] if weights[-1].any() else arc
        model.add(f"n{k}", pv.Beliefs(arc, residual_cov=residual))
        weights = np.hstack([np.zeros((size, 0)), *weights])
        cross = weights @ variance
        mean = np.concatenate([mean, offset + weights @ mean])
        variance = np.block([[variance, cross.T], [cross, cross @ weights.T + residual]])
        sizes.append(size)
    starts, nodes = np.cumsum([0, *sizes]), rng.permutation(50)[:8]
    changes = [random_revision(rng, (mean, variance), [starts[k]]) for k in nodes]
    posterior = model.update({f"n{k}": revision([0], *each[1:]) for k, each in zip(nodes, changes, strict=True)})
    # The whole variance is singular, so commute on the revised elements and carry that to the rest.
    at = starts[nodes]
    small = mean[at], variance[np.ix_(at, at)]
    joint = dense.commute(small, [dense.revise(small, [k], *each[1:]) for k, each in enumerate(changes)])
    expected = dense.revise((mean, variance), at, *joint)
    assert_allclose(np.concatenate([posterior[name].mean for name in posterior]), expected[0], rtol=1e-9, atol=1e-9)
    assert_allclose(posterior.cov(), expected[1], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("marginal", ["gamma", "beta", "logit-beta"])
def test_a_single_pass_is_the_published_update(seed, marginal):
    rng, size = np.random.default_rng(seed), 7
    variance = dense.random_variance(rng, size) + np.eye(size)
    a, b = rng.uniform(2, 6, size), rng.uniform(3, 9, size)
    unit, exposure = rng.integers(0, size - 1, 15), rng.integers(1, 3, 15)
    count = rng.binomial(exposure, 0.4)

    def conditioned(y, n):
        if marginal == "gamma":
            return (a + y) / (b + n), (a + y) / (b + n) ** 2
        s, f = a + y, b + n - y
        if marginal == "beta":
            return s / (s + f), s * f / (s + f) ** 2 / (s + f + 1)
        return special.digamma(s) - special.digamma(f), special.polygamma(1, s) + special.polygamma(1, f)

    mean, own = conditioned(0, 0)
    scale = np.sqrt(own / np.diag(variance))
    prior = mean, variance * np.outer(scale, scale)
    model = pv.Model()
    x = model.add("x", pv.Beliefs(mean, cov=prior[1], marginal=marginal))[model.data("unit")]
    n = model.data("n")
    model.add(
        "y",
        pv.Poisson(x * n) if marginal == "gamma" else pv.Binomial(n, x if marginal == "beta" else pv.expit(x)),
    )
    after = conditioned(np.bincount(unit, count, size), np.bincount(unit, exposure, size))
    expected = dense.commute(
        prior, [dense.revise(prior, [k], after[0][[k]], np.diag(after[1][[k]])) for k in set(unit)]
    )
    close(model.update({"unit": unit, "n": exposure, "y": count}, "single-pass"), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_single_pass_on_linear_combinations(seed):
    rng = np.random.default_rng(seed)
    model, prior = random_field(rng, 130)
    (i, j), y = rng.permutation(130)[:12].reshape(2, 6), rng.poisson(2, 6)
    model.add("y", pv.Poisson(pv.exp(0.5 * model["x"][i] - 0.3 * model["x"][j])))
    revised, z = [], np.linspace(-12, 12, 4001)
    for row in range(6):
        form = 0.5 * np.eye(130)[i[row]] - 0.3 * np.eye(130)[j[row]]
        centre, gain = form @ prior[0], prior[1] @ form
        eta = centre + np.sqrt(form @ gain) * z
        weights = special.softmax(y[row] * eta - np.exp(eta) - z * z / 2)
        mean, slope = weights @ eta, gain / (form @ gain)
        change = weights @ (eta - mean) ** 2 - form @ gain
        revised.append((prior[0] + slope * (mean - centre), prior[1] + change * np.outer(slope, slope)))
    close(model.update({"y": y}, "single-pass"), dense.commute(prior, revised))


@pytest.fixture(params=SEEDS)
def case(request):
    rng = np.random.default_rng(request.param)
    return rng, (rng.normal(size=9), dense.random_variance(rng, 9))


def test_consistency(case):
    """Kinematics on X is kinematics on X and Y, once Y has been revised."""
    rng, prior = case
    model = specified(*prior)
    first = model.update({"x": revision(*random_revision(rng, prior, [0, 1], 1.7))})
    close(model.update({"x": revision(range(5), *moments(first, slice(5)))}), moments(first))


def test_successive_revision(case):
    rng, prior = case
    model = specified(*prior)
    first = moments(model.update({"x": revision(*random_revision(rng, prior, [0, 1]))}))
    second = specified(*first).update({"x": revision(*random_revision(rng, first, [2, 3, 4], 1.4))})
    close(model.update({"x": revision(range(5), *moments(second, slice(5)))}), moments(second))


def test_commutativity(case):
    """The joint update is reached in either order, and by the precision formula on any collection."""
    rng, prior = case
    model, x, y = specified(*prior), [0, 1], [2, 3, 4]
    changes = [revision(*random_revision(rng, prior, at)) for at in (x, y)]
    both = moments(model.update({"x": changes}))
    close(model.update({"x": changes[::-1]}), both)
    alone = [moments(model.update({"x": each})) for each in changes]
    for start, at in zip(alone, (y, x), strict=True):
        close(specified(*start).update({"x": revision(at, both[0][at], both[1][np.ix_(at, at)])}), both)
    for at in (x, y, x + y, list(range(9))):
        small, *each = ((mean[at], variance[np.ix_(at, at)]) for mean, variance in (prior, *alone))
        assert_allclose(dense.commute(small, each)[1], both[1][np.ix_(at, at)], atol=1e-9)
        assert_allclose(dense.commute(small, each)[0], both[0][at], atol=1e-9)


@pytest.mark.parametrize(("scale", "exists"), [(1.9, True), (2.1, False)])
def test_a_commutative_solution_exists_exactly_when_the_precision_is_positive(case, scale, exists):
    _, prior = case
    data = {"x": [revision([0], [0.0], scale * prior[1][:1, :1])] * 2}
    if exists:
        assert specified(*prior).update(data)["x"].var[0] == pytest.approx(prior[1][0, 0] / (2 / scale - 1))
    else:
        with pytest.raises(pv.IncoherentError, match="no commutative solution"):
            specified(*prior).update(data)


@pytest.fixture
def chain(case):
    """Three sets of three, of which the middle separates the ends."""
    rng, _ = case
    precision = np.linalg.inv(dense.random_variance(rng, 9))
    precision[:3, 6:] = precision[6:, :3] = 0
    precision += np.eye(9) * (0.3 - min(np.linalg.eigvalsh(precision).min(), 0))
    return rng, (rng.normal(size=9), np.linalg.inv(precision))


def test_a_revision_passes_through_a_separator(chain):
    rng, prior = chain
    whole = specified(*prior).update({"x": revision(*random_revision(rng, prior, [0, 1, 2]))})
    local = specified(prior[0][3:], prior[1][3:, 3:]).update({"x": revision(range(3), *moments(whole, slice(3, 6)))})
    close(local, moments(whole), at=slice(3, 9))


def test_a_revision_keeps_a_separation(chain):
    rng, prior = chain
    variance = specified(*prior).update({"x": revision(*random_revision(rng, prior, [0], 1.5))})["x"].cov()
    partial = variance[1:3, 6:] - variance[1:3, 3:6] @ np.linalg.solve(variance[3:6, 3:6], variance[3:6, 6:])
    assert_allclose(partial, 0, atol=1e-9)


def test_revisions_commute_on_their_separator(chain):
    rng, prior = chain
    model, middle = specified(*prior), slice(3, 6)
    changes = [revision(*random_revision(rng, prior, at)) for at in ([0, 1, 2], [6, 7, 8])]
    arrived = [revision(range(3), *moments(model.update({"x": each}), middle)) for each in changes]
    local = specified(prior[0][middle], prior[1][middle, middle]).update({"x": arrived})
    close(local, moments(model.update({"x": changes})), at=middle)


@pytest.mark.parametrize("seed", SEEDS)
def test_singular_priors_and_revisions(seed):
    rng = np.random.default_rng(seed)
    prior = rng.normal(size=7), dense.random_variance(rng, 7, rank=4)
    at = [5, 0, 1, 2, 6]
    root = prior[1][at] @ rng.normal(size=(7, 3))
    change = at, prior[0][at] + root[:, 0], root[:, 1:] @ root[:, 1:].T
    close(specified(*prior).update({"x": revision(*change)}), dense.revise(prior, *change))
    with pytest.raises(pv.IncoherentError, match="cannot move what is certain"):
        specified(*prior).update({"x": revision(at, change[1] + 0.01, change[2])})


@pytest.mark.parametrize("order", [["b", "c"], ["c", "b"]])
def test_one_revision_by_label(order):
    model = pv.parse('x = Beliefs([1, 2, 3], cov=[[1, 0.5, 0.2], [0.5, 1, 0.5], [0.2, 0.5, 1]], over=["a", "b", "c"])')
    mean, variance = {"b": 2.2, "c": 2.8}, {"b": 0.5, "c": 0.6}
    change = pv.Revision({k: mean[k] for k in order}, cov=[[variance[order[0]], 0.1], [0.1, variance[order[1]]]])
    posterior = model.update({"x": change})
    assert posterior["x"]["a"].mean == pytest.approx(1.12)
    assert_allclose(posterior["x"].cov()[0], [0.884, 0.260, 0.013], atol=5e-4)
    assert posterior.log_evidence == pytest.approx(0, abs=1e-12)


def test_revisions_of_several_nodes_of_a_total_and_of_a_flat_node():
    model = pv.parse("a = Beliefs(0, 1)\nb = Beliefs(0, 2)\ntotal = a + b\nf = Flat()\ng = Normal(f, 1)")
    joint = model.update({("b", "a"): pv.Revision([1, 2], cov=[[1, 0.5], [0.5, 3]])})
    assert (joint["a"].mean, joint["a"].var, joint["a"].cov("b")) == pytest.approx((2, 3, 0.5))
    summed = model.update({"total": pv.Revision(5, 0)})
    assert (summed["a"].mean, summed["a"].var, summed["total"].sd) == pytest.approx((1, 0.8, 0))
    flat = model.update({"g": pv.Revision(3, 2)})
    assert (flat["f"].mean, flat["f"].var, flat["g"].var) == pytest.approx((3, 3, 2))
    pair = model.update({("f", "g"): pv.Revision([1, 2], var=[3, 4])})
    assert (pair["f"].mean, pair["g"].var, pair["f"].cov("g")) == pytest.approx((1, 4, 0))


def test_a_revision_may_move_only_the_mean():
    posterior = pv.parse("x = Beliefs(0, 1, corr=0.5, over=2)").update({"x": pv.Revision({0: 2}, 1)})
    assert_allclose([posterior["x"].mean, posterior["x"].var], [[2, 1], [1, 1]])
