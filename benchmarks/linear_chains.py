"""Filter, smoother and evidence beside statsmodels and dynamax, without and with gaps."""

import jax
import numpy as np
from dynamax.linear_gaussian_ssm import inference as dynamax
from statsmodels.tsa.statespace import kalman_smoother
from timing import measure, report

import previse as pv

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)


def ours(transition, noise, loading):
    model = pv.Model()
    x = model.add("x", pv.LinearChain(transition, noise, start_cov=10.0))
    model.add("y", pv.Normal(loading @ x, 1))
    return model


def by_statsmodels(transition, noise, loading, y):
    size, outputs = len(transition), len(loading)
    smoother = kalman_smoother.KalmanSmoother(
        outputs,
        size,
        design=loading,
        obs_cov=np.eye(outputs),
        transition=transition,
        selection=np.eye(size),
        state_cov=noise,
    )
    smoother.bind(np.ascontiguousarray(y))
    smoother.initialize_known(np.zeros(size), 10 * np.eye(size))
    smoother.set_smoother_output(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)
    found = smoother.smooth()
    return found.smoothed_state.T, found.llf_obs.sum()


def by_dynamax(transition, noise, loading, gaps):
    """It has no gaps of its own, so a missing reading gets a loading of zero."""
    size, outputs = len(transition), len(loading)

    def smooth(y):
        seen = ~jax.numpy.isnan(y)
        weights = loading * seen[:, :, None] if gaps else loading
        parameters = dynamax.make_lgssm_params(
            np.zeros(size), 10 * np.eye(size), transition, noise, weights, np.eye(outputs)
        )
        found = dynamax.lgssm_smoother(parameters, jax.numpy.nan_to_num(y))
        return (
            found.smoothed_means,
            found.marginal_loglik + 0.5 * np.log(2 * np.pi) * (~seen).sum(),
            found.smoothed_covariances,
        )

    return smooth


def compare(name, transition, noise, loading, shape, targets):
    model, many = ours(transition, noise, loading), len(shape) > 1
    for gaps, target in zip((False, True), targets, strict=True):
        y = rng.normal(size=(*shape, len(loading)))
        y[rng.random(y.shape) < 0.1 * gaps] = np.nan

        def work(y=y):
            found = (model.update_each if many else model.update)({"y": y})
            return found["x"].mean, found.log_evidence, found["x"].var

        timing, peers = measure(work), {}
        if not many:
            peers["statsmodels"] = measure(lambda y=y: by_statsmodels(transition, noise, loading, y), 2)
        if many or len(transition) > 20:
            smooth = by_dynamax(transition, noise, loading, gaps)
            compiled = jax.jit(jax.vmap(smooth) if many else smooth)
            peers["dynamax"] = measure(lambda y=y, compiled=compiled: jax.block_until_ready(compiled(y)), 2)
        peer = min(peers, key=lambda each: peers[each].warm)
        for mine, theirs in zip(timing.result[:2], peers[peer].result, strict=False):
            np.testing.assert_allclose(mine, theirs, rtol=1e-5, atol=1e-5)
        report(name + ", 10% gaps" * gaps, timing, peer, peers[peer], target)


def dense(size, outputs):
    root = rng.normal(size=(size, size)) / size**0.5
    return 0.9 * np.linalg.qr(root)[0], root @ root.T + 0.1 * np.eye(size), rng.normal(size=(outputs, size))


if __name__ == "__main__":
    trend, seasonal = np.array([[1.0, 1], [0, 1]]), np.eye(13, k=-1)
    seasonal[:3], seasonal[:2, :2], seasonal[2, 2:] = 0, trend, -1
    compare("Local level, 10⁶ steps", np.eye(1), np.eye(1) / 10, np.eye(1), [10**6], ["20×"] * 2)
    compare("4 states, 2 outputs, 10⁵ steps", *dense(4, 2), [10**5], ["10×"] * 2)
    loading = np.eye(1, 13) + np.eye(1, 13, 2)
    compare("13 states, 10⁵ steps", seasonal, np.diag([0.1, 0.01, 0.05] + [0] * 10), loading, [10**5], ["4×"] * 2)
    compare("50 states, 20 outputs, 10⁴ steps", *dense(50, 20), [10**4], ["2×"] * 2)
    compare("10,000 trends of 200 steps", trend, np.diag([0.1, 0.01]), np.eye(1, 2), [10_000, 200], ["2×", "10×"])
