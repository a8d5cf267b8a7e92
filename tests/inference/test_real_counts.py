"""Real counts with fixed hyperparameters, against an independent sampler."""

import numpy as np
import pandas as pd
import pytest
from oracles import dense, hamiltonian
from scipy import special

import previse as pv


def assert_matches(quantity, draws):
    """To 0.05 sd and 5%, plus five Monte Carlo errors of the reference, from the spread of its chains."""
    chains, sd = draws.shape[1], draws.std(axis=(0, 1))
    mean_error = draws.mean(axis=0).std(axis=0) / np.sqrt(chains)
    sd_error = ((draws - draws.mean(axis=(0, 1))) ** 2).mean(axis=0).std(axis=0) / np.sqrt(chains) / (2 * sd)
    np.testing.assert_array_less(abs(quantity.mean - draws.mean(axis=(0, 1))), 0.05 * sd + 5 * mean_error)
    np.testing.assert_array_less(abs(quantity.sd - sd), 0.05 * sd + 5 * sd_error)


def test_rat_tumours(real_data):
    path = real_data / "counts/rat_tumours.csv"
    y, n = pd.read_csv(path).to_numpy().T
    model = pv.parse("mu = Normal(-2, 1)\nx = Normal(mu, 0.7, over=rows)\np = expit(x)\ntumours = Binomial(rats, p)")

    def log_likelihood(x):
        p = special.expit(x)
        return y * x - n * np.logaddexp(0, x), y - n * p, -n * p * (1 - p)

    draws = hamiltonian.sample(
        -2, np.linalg.cholesky(1 + 0.49 * np.eye(len(y))), log_likelihood, np.random.default_rng(0)
    )
    assert_matches(model.update(path)["p"], special.expit(draws))


@pytest.mark.parametrize(
    ("table", "edges", "count", "exposure", "level", "sd", "chains"),
    [
        ("scotland_lip", "scotland_lip_edges", "observed", "expected", 0, 0.5, 400),
        ("scotland_lip", "scotland_lip_edges_islands", "observed", "expected", 0, 0.5, 400),
        ("nc_sids", "nc_sids_edges_cc89", "SID74", "BIR74", -6, 0.4, 400),
        ("nyc_traffic", "nyc_traffic_edges", "events", "exposure", -6.6, 0.87, 24),
    ],
)
def test_maps(real_data, table, edges, count, exposure, level, sd, chains):
    paths = [real_data / f"counts/{name}.csv" for name in (table, edges)]
    areas, links = map(pd.read_csv, paths)
    model = pv.parse(f"""
        level = Normal({level}, 1)
        spatial = Field(i, j, sd={sd}, scaled=True, over=id)
        local = Normal(0, {sd / 2}, over=id)
        log_risk = level + spatial + local
        {count} = Poisson({exposure} * exp(log_risk))
    """)
    y, offset, size = areas[count].to_numpy(), areas[exposure].to_numpy(), len(areas)
    covariance = 1 + sd**2 * (dense.field_covariance(links.i - 1, links.j - 1, size, scaled=True) + np.eye(size) / 4)

    def log_likelihood(x):
        expected = offset * np.exp(x)
        return y * x - expected, y - expected, -expected

    posterior = model.update(paths)
    assert "iterated" in posterior.plan
    assert_matches(
        posterior["log_risk"],
        hamiltonian.sample(level, np.linalg.cholesky(covariance), log_likelihood, np.random.default_rng(0), chains),
    )
