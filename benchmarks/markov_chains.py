"""Smoothing and the most probable path beside hmmlearn and dynamax."""

import jax
import numpy as np
from dynamax.hidden_markov_model import inference as dynamax
from hmmlearn.hmm import GaussianHMM
from timing import measure, report

import previse as pv

jax.config.update("jax_enable_x64", True)


def compare(count, length):
    rng = np.random.default_rng(0)
    transition, means = 0.8 * np.eye(count) + 0.2 * rng.dirichlet(np.ones(count), count), np.arange(count) * 1.5
    y, start = np.repeat(rng.choice(means, length // 10), 10) + rng.normal(size=length), np.full(count, 1 / count)
    model = pv.Model()
    z = model.add("z", pv.MarkovChain(count, transition, start=start))
    model.add("y", pv.Normal(model.add("_means", means)[z], 1))
    peer = GaussianHMM(count, "diag", implementation="scaling")
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = start, transition, means[:, None], np.ones((count, 1))

    def by_dynamax(function):
        compiled = jax.jit(lambda y: function(start, transition, jax.scipy.stats.norm.logpdf(y[:, None], means)))
        return lambda: jax.block_until_ready(compiled(y))

    def smoothed(*given):
        return dynamax.hmm_smoother(*given).smoothed_probs

    for name, attribute, by_hmmlearn, function, target in (
        ("Smoothing", "probs", peer.predict_proba, smoothed, "3×"),
        ("Viterbi", "path", peer.predict, dynamax.hmm_posterior_mode, "2×"),
    ):
        timing = measure(lambda attribute=attribute: getattr(model.update({"y": y})["z"], attribute))
        peers = {
            "hmmlearn": measure(lambda run=by_hmmlearn: run(y[:, None]), 3),
            "dynamax": measure(by_dynamax(function), 3),
        }
        best = min(peers, key=lambda each: peers[each].warm)
        np.testing.assert_allclose(timing.result, peers[best].result, atol=1e-8)
        report(f"{name}, {count} states × {length:,}", timing, best, peers[best], target)


if __name__ == "__main__":
    compare(4, 10**6)
    compare(32, 10**5)
