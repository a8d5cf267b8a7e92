"""Poisson counts on a 100 × 100 field: all means and sds, beside NUTS run to 400 effective draws of each."""

import jax.numpy as jnp
import numpy as np
from graphs import lattice
from nuts import sampler, summarise
from timing import measure, report

import previse as pv

SIDE, SD, RHO, EXPOSURE = 100, 0.7, 0.95, 3.0
MODEL = pv.parse(f"x = Field(i, j, sd={SD}, rho={RHO}, over=rows)\ny = Poisson({EXPOSURE} * exp(x))")


def main():
    edges = dict(zip("ij", lattice(SIDE), strict=True))
    y = MODEL.simulate([edges, {"y": np.zeros(SIDE**2)}], rng=1)["y"]

    def ours():
        x = MODEL.update([edges, {"y": y}])["x"]
        return x.mean, x.sd

    def potential(x):
        x = x.reshape(SIDE, SIDE)
        roughness = (jnp.diff(x, axis=0) ** 2).sum() + (jnp.diff(x, axis=1) ** 2).sum()
        prior = (RHO * roughness + (1 - RHO) * (x**2).sum()) / (2 * SD**2)
        return prior - (y.reshape(x.shape) * x - EXPOSURE * jnp.exp(x)).sum()

    mine = measure(ours, 20)
    # The shortest run, with a short warm-up from a good start, that leaves no node under 400 effective draws.
    for draws in range(200, 2000, 50):
        run = sampler(potential, jnp.log((y + 2) / (EXPOSURE + 2)), 150, draws)
        mean, sd, mean_error, sd_error, ess = summarise(run())
        if abs(ess).min() >= 400:
            break
    for answer, reference, error in zip(mine.result, (mean, sd), (mean_error, sd_error), strict=True):
        assert np.sqrt(np.mean(((answer - reference) / error) ** 2)) < 1.25
    report(
        "Poisson counts on a 100×100 field",
        mine,
        f"NumPyro NUTS, 2 × (150 + {draws})",
        measure(run, 3),
        "50×",
    )


if __name__ == "__main__":
    main()
