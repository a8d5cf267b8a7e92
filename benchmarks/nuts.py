"""NumPyro's NUTS on a log density, one chain on each of two cores."""

import numpy as np
import numpyro

numpyro.set_host_device_count(2)
numpyro.enable_x64()

import jax  # noqa: E402
from numpyro.diagnostics import effective_sample_size  # noqa: E402
from numpyro.infer.hmc import hmc  # noqa: E402


def sampler(potential, start, warmup, draws, report=lambda position: position, **options):
    """A function from a seed to reported draws by chain and draw. It is compiled once, on its first call."""

    def chain(key):
        initialise, step = hmc(potential, algo="NUTS")
        state = initialise(start, warmup, rng_key=key, **options)
        state = jax.lax.fori_loop(0, warmup, lambda _, each: step(each), state)
        return jax.lax.scan(lambda each, _: (new := step(each), report(new.z)), state, length=draws)[1]

    both = jax.pmap(chain)
    return lambda seed=0: np.asarray(both(jax.random.split(jax.random.key(seed), 2)))


def summarise(draws):
    """Means and sds, their Monte Carlo errors, and the effective sample sizes."""
    mean, sd = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))
    squares = (draws - mean) ** 2
    blocks = np.array_split(np.arange(draws.shape[2]), -(-draws.size // 10**7))
    ess, square_ess = (np.concatenate([effective_sample_size(x[..., at]) for at in blocks]) for x in (draws, squares))
    return (
        mean,
        sd,
        sd / np.sqrt(abs(ess)),
        squares.std(axis=(0, 1)) / np.sqrt(abs(square_ess)) / (2 * sd),
        ess,
    )
