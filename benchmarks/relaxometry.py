"""T1 and T2 from twenty MR images: sampling, maps and evidence beside BlackJAX, NumPyro, SciPy and nautilus."""

import sys
import time

import numpy as np
from timing import Timing, measure, report

import previse as pv

NAMES, LOW, HIGH = ("M0", "T1", "T2", "sd"), np.array([0, 0.1, 0.01, 0.1]), np.array([300, 5, 0.5, 30])
TR, TE = np.repeat([1, 1.6, 2.3, 4], 5), np.tile([0.03, 0.047, 0.065, 0.082, 0.1], 4)
DESIGN, TRUTH = {"TR": TR, "TE": TE}, np.array([100, 1.3, 0.08, 5])
TEXT = "".join(f"{name} = Uniform({low}, {high})\n" for name, low, high in zip(NAMES, LOW, HIGH, strict=True))
TEXT += "y = Normal(M0 * exp(-TE / T2) * (1 - exp(-TR / T1)), sd)"
MODEL = pv.parse(TEXT)


def signal(x, numpy=np):
    return x[0] * numpy.exp(-TE / x[2]) * (1 - numpy.exp(-TR / x[1]))


def voxels(count):
    return signal(TRUTH) + 5 * np.random.default_rng(0).normal(size=(count, 20))


def log_likelihood(x, y, numpy=np):
    return -0.5 * (((y - signal(x, numpy)) / x[3]) ** 2).sum() - 20 * numpy.log(x[3] * np.sqrt(2 * np.pi))


def per_million(timing, draws):
    """Seconds for a million effective draws of the worst parameter."""
    return Timing(timing.first * 1e6 / draws, timing.warm * 1e6 / draws, None)


def many_voxels():
    import blackjax
    import jax
    import jax.numpy as jnp
    from numpyro.diagnostics import effective_sample_size

    y = voxels(2000)
    ours = measure(lambda: MODEL.update_each({"y": y}, DESIGN), 2)
    effective = np.min([(ours.result[name].sd / ours.result[name].mcse) ** 2 for name in NAMES], axis=0)

    def chain(key, own):
        """A random walk whose covariance is learnt in three windows of warm-up."""

        def log_density(u):
            share = jax.nn.sigmoid(u)
            return log_likelihood(LOW + (HIGH - LOW) * share, own, jnp) + jnp.log(share * (1 - share)).sum()

        position, root = jax.scipy.special.logit((TRUTH - LOW) / (HIGH - LOW)), 0.05 * jnp.eye(4)
        for window, steps in zip(jax.random.split(key, 4), (200, 300, 500, 5000), strict=True):
            walk = blackjax.normal_random_walk(log_density, root)
            step = lambda state, key, walk=walk: ((new := walk.step(key, state)[0]), new.position)  # noqa: E731
            path = jax.lax.scan(step, walk.init(position), jax.random.split(window, steps))[1]
            position, root = path[-1], 1.19 * jnp.linalg.cholesky(jnp.cov(path.T) + 1e-8 * jnp.eye(4))
        return LOW + (HIGH - LOW) * jax.nn.sigmoid(path)

    run, keys = jax.pmap(jax.vmap(chain)), jax.random.split(jax.random.key(0), (2, 1000))
    theirs = measure(lambda: jax.block_until_ready(run(keys, y.reshape(2, 1000, 20))), 1)
    draws = np.asarray(theirs.result).reshape(2000, -1, 4)
    peers = sum(effective_sample_size(each[None]).min() for each in draws)
    assert np.median(abs(draws[:, :, 1].mean(axis=1) - ours.result["T1"].mean) / ours.result["T1"].sd) < 0.1
    name = f"2,000 voxels, sampling; the fewest effective draws in one is {effective.min():,.0f}"
    report(name, per_million(ours, effective.sum()), "BlackJAX", per_million(theirs, peers), "10×")


def one_voxel():
    import jax
    import numpyro
    from numpyro.diagnostics import effective_sample_size

    y = voxels(1)[0]

    def model():
        x = numpyro.sample("x", numpyro.distributions.Uniform(LOW, HIGH))
        numpyro.factor("y", log_likelihood(x, y, jax.numpy))

    @jax.jit
    def nuts(key):
        sampler = numpyro.infer.MCMC(
            numpyro.infer.NUTS(model, dense_mass=True), num_warmup=500, num_samples=25_000, progress_bar=False
        )
        sampler.run(key)
        return sampler.get_samples()["x"]

    theirs = measure(lambda: jax.block_until_ready(nuts(jax.random.key(0))), 2)
    peers = effective_sample_size(np.asarray(theirs.result)[None]).min()
    for ess in (2000, int(peers)):
        ours = measure(lambda ess=ess: min(p[n].ess for p in [MODEL.update(DESIGN | {"y": y}, ess=ess)] for n in NAMES))
        report(
            f"One voxel, to {ess:,} effective draws",
            per_million(ours, ours.result),
            "NumPyro NUTS",
            per_million(theirs, peers),
            "10×",
        )


def maps():
    from scipy.optimize import least_squares

    def jacobian(x):
        decay, recovery = np.exp(-TE / x[2]), np.exp(-TR / x[1])
        return np.array(
            [decay * (1 - recovery), -x[0] * decay * recovery * TR / x[1] ** 2, signal(x) * TE / x[2] ** 2]
        ).T

    y = voxels(100_000)
    theirs = measure(
        lambda: [
            least_squares(lambda x, y=each: signal(x) - y, TRUTH[:3], jacobian, method="lm").x for each in y[:2000]
        ],
        2,
    )
    for method in ("laplace", "variational"):
        ours = measure(lambda method=method: MODEL.update_each({"y": y}, DESIGN, method), 2)
        gaps = (ours.result["T1"].mean[:2000] - np.array(theirs.result)[:, 1]) / ours.result["T1"].sd[:2000]
        assert np.median(abs(gaps)) < 0.5
        report(f"10⁵ voxels, {method}", ours, "least_squares, from 2,000", Timing(0, 50 * theirs.warm, None), "25×")


def evidence():
    from nautilus import Sampler

    y, start = voxels(1)[0], time.perf_counter()
    sampler = Sampler(lambda u: LOW + (HIGH - LOW) * u, lambda x: log_likelihood(x, y), n_dim=4, n_live=500, seed=0)
    sampler.run(n_eff=400)
    seconds = time.perf_counter() - start
    ours = measure(lambda: MODEL.update(DESIGN | {"y": y}).log_evidence)
    assert abs(ours.result - sampler.log_z) < 0.15
    report("Log evidence of one voxel", ours, "nautilus, to ±0.05", Timing(0, seconds, None), "300×")


def coverage():
    for noise in ("0.1, 3", "20, 60"):
        model = pv.parse(TEXT.replace("0.1, 30.0", noise))
        truth = model.simulate(DESIGN, n=2000, rng=0)
        found = model.update_each({"y": truth["y"]}, DESIGN)
        ends = {name: found[name].interval(0.9) for name in NAMES}
        print(
            f"sd in ({noise}):",
            {name: float(np.mean((low < truth[name]) & (truth[name] < high))) for name, (low, high) in ends.items()},
        )


if __name__ == "__main__":
    if sys.argv[1] in ("many_voxels", "one_voxel"):
        import numpyro

        numpyro.set_host_device_count(2)
        numpyro.enable_x64()
    {each.__name__: each for each in (many_voxels, one_voxel, maps, evidence, coverage)}[sys.argv[1]]()
