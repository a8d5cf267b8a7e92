"""Pairwise products against the whole joint table."""

import itertools

import numpy as np
import pytest
from scipy.special import comb, logsumexp

from previse.engines.discrete import planning
from previse.engines.discrete.network import Network
from previse.engines.discrete.propagation import best_states, draw_states, propagate
from previse.errors import TooLargeError


def random_tables(rng, sizes, spread):
    """Log tables with zeros in them, on scopes in any order, and their sum over every joint state."""
    states = rng.choice(sizes, 9)
    states = states[np.cumprod(states, dtype=float) < 3e5].tolist()
    scopes = [rng.permutation(len(states))[: rng.integers(1, 4)].tolist() for _ in range(rng.integers(1, 16))]
    logs, joint = [], np.zeros(states)
    for scope in scopes:
        shape = [states[k] for k in scope]
        logs.append(np.where(rng.random(shape) < 0.1, -np.inf, -spread * rng.random(shape)))
        logs[-1].flat[0] = -1.0
        others = tuple(k for k in range(len(states)) if k not in scope)
        joint += np.expand_dims(logs[-1].transpose(np.argsort(scope)), others)
    return Network.of(states, scopes, [np.exp(each) for each in logs]), joint


def given(joint, fixed):
    kept = np.full(joint.shape, -np.inf)
    at = tuple(slice(None) if state < 0 else state for state in fixed)
    kept[at] = joint[at]
    return kept


def marginal(chances, *axes):
    return np.einsum(chances, range(chances.ndim), axes).ravel()


@pytest.fixture(params=["at once", "in turn"])
def turns(request, monkeypatch):
    if request.param == "in turn":
        monkeypatch.setattr(planning, "_CACHED", 150)
        monkeypatch.setattr(planning, "_LITTLE_MORE", 1.8)


@pytest.mark.parametrize("spread", [2, 600], ids=["plain", "in logs"])
@pytest.mark.parametrize("sizes", [(1, 2, 3), (2, 5, 9, 13), (2, 3, 150), (2, 1100)], ids=str)
def test_marginals_totals_and_best_states(sizes, spread, turns):
    rng = np.random.default_rng(spread)
    for _ in range(12):
        network, joint = random_tables(rng, sizes, spread)
        fixed = np.where(rng.random(joint.ndim) < 0.25, rng.integers(joint.shape), -1).astype(np.int32)
        pair = tuple(rng.permutation(joint.ndim)[:2].tolist())
        plan = planning.make_plan(network.states, network.scopes, (fixed >= 0) & (rng.random(len(fixed)) < 0.5), pair)
        found, logs = propagate(plan, network.values, fixed[None]), given(joint, fixed)
        assert found.log_totals[0] == pytest.approx(logsumexp(logs), abs=1e-9)
        if logs.max() == -np.inf:
            assert np.isnan(found.answers).all()
            continue
        chances = np.exp(logs - logsumexp(logs))
        expected = [*(marginal(chances, k) for k in range(joint.ndim)), marginal(chances, *pair)]
        np.testing.assert_allclose(found.answers[0], np.concatenate(expected), rtol=1e-9, atol=1e-290)
        log_product, states = best_states(plan, network.values, fixed)
        assert [log_product, logs[tuple(states)]] == pytest.approx([logs.max()] * 2, abs=1e-9)


@pytest.mark.parametrize("scale", [1, 1e-200], ids=["plain", "in logs"])
def test_draws_follow_the_joint(scale, turns):
    rng, count = np.random.default_rng(3), 20_000
    for _ in range(6):
        network, joint = random_tables(rng, (2, 3, 4), 2)
        fixed = np.array([0] + [-1] * (joint.ndim - 1), np.int32)
        plan = planning.make_plan(network.states, network.scopes, fixed >= 0)
        drawn, logs = draw_states(plan, scale * network.values, fixed, count, rng), given(joint, fixed)
        assert (logs[tuple(drawn.T)] > -np.inf).all()
        seen = np.bincount(np.ravel_multi_index(drawn.T, joint.shape), minlength=joint.size).reshape(joint.shape)
        for pair in itertools.combinations(range(joint.ndim), 2):
            expected = count * marginal(np.exp(logs - logsumexp(logs)), *pair)
            assert (abs(marginal(seen, *pair) - expected) <= 5 * np.sqrt(expected) + 1e-6).all()


def test_a_clique_too_large_to_keep_is_taken_in_turns():
    size, pull = 25, 0.03
    scopes = [list(pair) for pair in itertools.combinations(range(size), 2)]
    network = Network.of([2] * size, scopes, [np.exp(pull * np.eye(2))] * len(scopes))
    plan = network.plan(np.zeros(size, bool))
    assert plan.in_turn
    assert plan.program.table_start[-1] < plan.cost / 10
    ones = np.arange(size + 1)
    ways = np.log(comb(size, ones))
    expected = logsumexp(ways + pull * (ones * (ones - 1) + (size - ones) * (size - ones - 1)) / 2)
    found = propagate(plan, network.values, np.full((1, size), -1, np.int32))
    assert found.log_totals[0] == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(found.answers, 0.5)


def test_a_joint_too_large_to_hold_is_refused_before_it_is_made():
    network = Network.of([2] * 30, [[k] for k in range(30)], [np.ones(2)] * 30)
    with pytest.raises(TooLargeError, match=r"keep 1\.1e\+09 numbers"):
        planning.make_plan(network.states, network.scopes, np.zeros(30, bool), tuple(range(30)))
