"""Whole posteriors with unknown spreads, beside NUTS on a field and statsmodels' point estimate on a chain."""

import jax.numpy as jnp
import numpy as np
from graphs import lattice
from nuts import sampler, summarise
from statsmodels.tsa.statespace.structural import UnobservedComponents
from timing import measure, report

import previse as pv

SIDE, RHO, EXPOSURE = 100, 0.95, 3.0


def field():
    text = f"x = Field(i, j, sd=sd, rho={RHO}, over=rows)\ny = Poisson({EXPOSURE} * exp(x))\n"
    edges = dict(zip("ij", lattice(SIDE), strict=True))
    y = pv.parse(text + "sd = 0.7").simulate([edges, {"y": np.zeros(SIDE**2)}], rng=1)["y"]
    model = pv.parse(text + "sd = HalfNormal(1)")

    def ours():
        found = model.update([edges, {"y": y}])
        return np.append(found["x"].mean, found["sd"].mean), found["x"].sd

    def potential(position):
        """Non-centred, which mixes better here."""
        z, sd = position[:-1].reshape(SIDE, SIDE), jnp.exp(position[-1] / 30)
        roughness = (jnp.diff(z, axis=0) ** 2).sum() + (jnp.diff(z, axis=1) ** 2).sum()
        prior = (RHO * roughness + (1 - RHO) * (z**2).sum() + sd**2) / 2 - jnp.log(sd)
        return prior - (y.reshape(z.shape) * sd * z - EXPOSURE * jnp.exp(sd * z)).sum()

    def reported(position):
        return jnp.append(position[:-1], 1.0) * jnp.exp(position[-1] / 30)

    mine, start = measure(ours, 3), jnp.append(jnp.log((y + 2) / (EXPOSURE + 2)) / 0.7, 30 * np.log(0.7))
    for draws in range(400, 4000, 200):
        run = sampler(potential, start, 200, draws, reported)
        mean, _, error, _, ess = summarise(run())
        if abs(ess).min() >= 400:
            break
    assert np.sqrt(np.mean(((mine.result[0] - mean) / error) ** 2)) < 1.25
    report(
        "Poisson counts on a 100×100 field of unknown sd",
        mine,
        f"NumPyro NUTS, 2 × (200 + {draws})",
        measure(run, 1),
        "20×",
    )


def level():
    rng = np.random.default_rng(0)
    y = 0.3 * rng.normal(size=10_000).cumsum() + rng.normal(size=10_000)
    model = pv.parse("noise = HalfNormal(5)\nstep = HalfNormal(5)\nx = RandomWalk(step)\ny = Normal(x, noise)")

    def ours():
        found = model.update({"y": y})
        return found["noise"].mean, found["step"].mean, found["x"].mean, found["x"].sd

    mine, theirs = measure(ours), measure(lambda: UnobservedComponents(y, "local level").fit(disp=False).params)
    np.testing.assert_allclose(mine.result[:2], np.sqrt(theirs.result), rtol=0.01)
    report("Local level, 10⁴ steps, both noise levels unknown", mine, "statsmodels' point estimate", theirs, "3×")


if __name__ == "__main__":
    level()
    field()
