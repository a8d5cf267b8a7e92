"""The chain kernels beside statsmodels and hmmlearn, on random models."""

import numpy as np
import pytest
from hmmlearn.hmm import PoissonHMM
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import previse as pv


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_chain_with_gaps(seed):
    rng, size = np.random.default_rng(seed), 7
    root, loading, y = rng.normal(size=(size, size)), rng.normal(size=(2, size)), rng.normal(size=(60, 2))
    transition, noise, y[rng.random(y.shape) < 0.2] = 0.9 * np.linalg.qr(root)[0], root @ root.T, np.nan
    peer = KalmanSmoother(
        2, size, design=loading, obs_cov=np.eye(2), transition=transition, selection=np.eye(size), state_cov=noise
    )
    peer.initialize_known(np.zeros(size), 10 * np.eye(size))
    peer.bind(y)
    expected, model = peer.smooth(), pv.Model()
    model.add("y", pv.Normal(loading @ model.add("x", pv.LinearChain(transition, noise, start_cov=10.0)), 1))
    found = model.update({"y": y})
    np.testing.assert_allclose(found["x"].mean, expected.smoothed_state.T, atol=1e-8)
    np.testing.assert_allclose(found["x"].var, np.diagonal(expected.smoothed_state_cov), atol=1e-8)
    np.testing.assert_allclose(found["x"].filtered.mean, expected.filtered_state.T, atol=1e-8)
    assert found.log_evidence == pytest.approx(expected.llf_obs.sum())


@pytest.mark.parametrize("count", [2, 5, 9])
def test_a_hidden_markov_model(count):
    rng, peer, model = np.random.default_rng(count), PoissonHMM(count, random_state=0), pv.Model()
    peer.startprob_, peer.transmat_ = rng.dirichlet(np.ones(count)), rng.dirichlet(np.ones(count), count)
    peer.lambdas_ = rng.uniform(1, 30, (count, 1))
    y = peer.sample(300)[0]
    state = model.add("state", pv.MarkovChain(count, peer.transmat_, start=peer.startprob_))
    model.add("y", pv.Poisson(model.add("_rates", peer.lambdas_[:, 0])[state]))
    found = model.update({"y": y[:, 0]})
    np.testing.assert_allclose(found["state"].probs, peer.predict_proba(y), atol=1e-9)
    np.testing.assert_array_equal(found["state"].path, peer.predict(y))
    assert found.log_evidence == pytest.approx(peer.score(y))
