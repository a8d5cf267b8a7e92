"""Real counts with fixed hyperparameters, against a long run of NUTS. PREVISE_DATA names the data's folder."""

import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from nuts import sampler, summarise

import previse as pv

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from oracles.dense import field_covariance

COUNTS = Path(os.environ["PREVISE_DATA"]) / "counts"
EXAMPLES = Path(__file__).parent.parent / "examples"


def compare(name, quantities, draws):
    mean, sd, mean_error, sd_error, ess = summarise(draws)
    ours = np.concatenate([np.ravel([each.mean, each.sd]).reshape(2, -1) for each in quantities], axis=1)
    gaps = abs(ours - [mean, sd]) / sd
    within = (gaps <= 0.05 + 4 * np.array([mean_error, sd_error]) / sd).all()
    print(
        f"| {name} | {len(sd):,} | {gaps[0].max():.3f} | {gaps[1].max():.1%} | {abs(ess).min():,.0f} | {within} |",
        flush=True,
    )


def rats():
    y, n = pd.read_csv(COUNTS / "rat_tumours.csv").to_numpy().T
    model = pv.parse("mu = Normal(-2, 1)\nx = Normal(mu, 0.7, over=rows)\np = expit(x)\ntumours = Binomial(rats, p)")

    def potential(v):
        mu, x = v[0], v[1:]
        return 0.5 * ((mu + 2) ** 2 + ((x - mu) ** 2).sum() / 0.49) - (y * x - n * jax.nn.softplus(x)).sum()

    posterior = model.update(COUNTS / "rat_tumours.csv")
    draws = sampler(
        potential, jnp.full(len(y) + 1, -2.0), 1000, 20_000, lambda v: v.at[1:].set(jax.nn.sigmoid(v[1:]))
    )()
    compare("Rat tumours", [posterior["mu"], posterior["p"]], draws)


def areas(name, table, edges, count, exposure, level, sd, draws):
    paths = [COUNTS / f"{each}.csv" for each in (table, edges)]
    frame, links = map(pd.read_csv, paths)
    model = pv.parse(f"""
        level = Normal({level}, 1)
        spatial = Field(i, j, sd={sd}, scaled=True, over=id)
        local = Normal(0, {sd / 2}, over=id)
        log_risk = level + spatial + local
        {count} = Poisson({exposure} * exp(log_risk))
    """)
    y, offset, size = frame[count].to_numpy(), frame[exposure].to_numpy(), len(frame)
    covariance = 1 + sd**2 * (field_covariance(links.i - 1, links.j - 1, size, scaled=True) + np.eye(size) / 4)
    precision = jnp.asarray(np.linalg.inv(covariance))

    def potential(x):
        return 0.5 * (x - level) @ precision @ (x - level) - (y * x - offset * jnp.exp(x)).sum()

    compare(name, [model.update(paths)["log_risk"]], sampler(potential, jnp.log((y + 0.5) / offset), 300, draws)())


def leukaemia():
    frame = pd.read_csv(COUNTS / "leuksurv.csv")
    edges, district = np.array([0, 30, 90, 180, 365, 730, np.inf]), pd.factorize(frame.district)[0]
    exposure = np.clip(frame.time.to_numpy()[:, None] - edges[:-1], 0, np.diff(edges))
    died = ((exposure > 0) & (frame.time.to_numpy()[:, None] <= edges[1:])) * frame.cens.to_numpy()[:, None]
    age, wbc, sex, tpi = (frame[name].to_numpy()[:, None] for name in ("age", "wbc", "sex", "tpi"))
    precision = np.linalg.inv(0.9 ** abs(np.subtract.outer(range(6), range(6))))

    def potential(v):
        base, by_age, by_wbc, places = v[:6], v[6:12], v[12:18], v[20:]
        eta = base + by_age * (age - 60) / 10 + by_wbc * wbc / 100 + v[18] * sex + v[19] * tpi + places[district, None]
        chained = sum(each @ precision @ each for each in ((base + 6) / 1.5, by_age / 0.3, by_wbc / 0.3))
        prior = chained + (v[18] / 0.3) ** 2 + (v[19] / 0.1) ** 2 + ((places / 0.15) ** 2).sum()
        return 0.5 * prior - (died * eta - exposure * jnp.exp(eta)).sum()

    posterior = pv.load(EXAMPLES / "survival/leukaemia.pv").update(COUNTS / "leuksurv.csv")
    names = ["baseline", "age_effect", "wbc_effect", "sex_effect", "deprivation_effect", "district_effect"]
    compare(
        "Leukaemia", [posterior[name] for name in names], sampler(potential, jnp.zeros(44).at[:6].set(-6), 500, 6000)()
    )


def defects():
    frame = pd.read_csv(COUNTS / "defects_ant-1.7.csv")
    design = np.column_stack([frame["bug"] * 0 + 1, np.log1p(frame["loc"]) - 5, np.log1p(frame["cbo"]) - 2])
    bugs = frame["bug"].to_numpy()

    def log_rates(v):
        return design @ v[:3] + v[3:]

    def potential(v):
        prior = (((v[:3] - np.array([-1, 0.5, 0])) / np.array([1, 0.5, 0.5])) ** 2).sum() + ((v[3:] / 0.7) ** 2).sum()
        return 0.5 * prior - (bugs * log_rates(v) - jnp.exp(log_rates(v))).sum()

    posterior = pv.load(EXAMPLES / "software-defects/defects.pv").update(COUNTS / "defects_ant-1.7.csv")
    draws = sampler(potential, jnp.zeros(len(bugs) + 3), 500, 20_000, lambda v: v.at[3:].set(jnp.exp(log_rates(v))))()
    compare(
        "Ant classes", [posterior[name] for name in ("level", "size_effect", "coupling_effect", "proneness")], draws
    )


WORKLOADS = {
    "leukaemia": leukaemia,
    "defects": defects,
    "rats": rats,
    "scotland": lambda: areas(
        "Scotland, with islands", "scotland_lip", "scotland_lip_edges_islands", "observed", "expected", 0, 0.5, 20_000
    ),
    "carolina": lambda: areas(
        "North Carolina, with islands", "nc_sids", "nc_sids_edges_cc89", "SID74", "BIR74", -6, 0.4, 20_000
    ),
    "york": lambda: areas("New York", "nyc_traffic", "nyc_traffic_edges", "events", "exposure", -6.6, 0.87, 4000),
}

if __name__ == "__main__":
    print("| Data | Quantities | Worst mean, sds | Worst sd | Least ESS of NUTS | Within 0.05 sd, 5% and its error |")
    for workload in sys.argv[1:] or WORKLOADS:
        WORKLOADS[workload]()
