"""How often the default method is wrong on deliberately harsh models, against a brute-force grid."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import stats

import previse as pv

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from oracles import copula


def harsh_case(rng):
    """Three skewed, highly correlated quantities with zeros, censoring or outliers, and perhaps one untested."""
    kind, size = rng.choice(["poisson", "binomial", "lifetime", "log rate", "student"]), np.exp(rng.uniform(-1, 3, 3))
    y = rng.choice([0, 0, 1, 3], 3).astype(float)
    marginal, node, log_likelihood = {
        "poisson": (
            ("gamma", 1, rng.uniform(0.4, 2.5)),
            "Poisson(x * t)",
            lambda x, y, t: stats.poisson.logpmf(y, x * t),
        ),
        "binomial": (
            ("beta", 0.05, rng.uniform(0.03, 0.12)),
            "Binomial(ceil(9 * t), x)",
            lambda x, y, t: stats.binom.logpmf(y, np.ceil(9 * t), x),
        ),
        "lifetime": (
            ("lognormal", 1, rng.uniform(0.4, 1.5)),
            "Exponential(x * t, censored=1)",
            lambda x, y, t: -x * t * y,
        ),
        "log rate": (
            ("normal", 0, rng.uniform(0.5, 3)),
            "Poisson(t * exp(x))",
            lambda x, y, t: stats.poisson.logpmf(y, t * np.exp(x)),
        ),
        "student": (("normal", 0, 1), "StudentT(3, x, 0.3)", lambda x, y, t: stats.t.logpdf(y, 3, x, 0.3)),
    }[kind]
    y[2] = np.nan if rng.random() < 0.6 else y[2]
    loadings = np.sqrt(rng.uniform(0.3, 0.93, 3))
    corr = np.where(np.eye(3), 1, np.outer(loadings, loadings))
    model = pv.parse(
        f"x = Beliefs({marginal[1]}, {marginal[2]}, corr={corr.tolist()}, marginal={marginal[0]!r})\ny = {node}"
    )
    grid = copula.Grid(
        [copula.MARGINALS[marginal[0]](*marginal[1:])] * 3,
        corr,
        lambda *x: sum(log_likelihood(x[k], y[k], size[k]) for k in range(3) if not np.isnan(y[k])),
        101,
        6.5,
    )
    return model, {"y": y, "t": size}, grid


def miss(posterior, grid):
    """The worst error beyond four Monte Carlo errors, as a multiple of 0.02 sd, 3% or 0.05 in log evidence."""
    x, (mean, sd) = posterior["x"], grid.marginals()
    return max(
        ((abs(x.mean - mean) - 4 * x.mcse) / (0.02 * sd)).max(),
        ((abs(x.sd - sd) - 4 * x.sd_mcse) / (0.03 * sd)).max(),
        (abs(posterior.log_evidence - grid.log_evidence) - 4 * posterior.log_evidence_se) / 0.05,
    )


def main(count):
    tally = Counter()
    for seed in range(count):
        model, data, grid = harsh_case(np.random.default_rng(seed))
        posterior = model.update(data)
        try:
            iteration_wrong = miss(model.update(data, "iterated"), grid) > 1
        except pv.ConvergenceError:
            iteration_wrong = True
        tally["unchecked iteration is wrong"] += iteration_wrong
        tally["the default samples"] += "sampling" in posterior.plan
        tally["the default is wrong"] += miss(posterior, grid) > 1
        if miss(posterior, grid) > 1:
            print(f"seed {seed}: {miss(posterior, grid):.2f} times the tolerance\n{model}{posterior.plan}", flush=True)
    print(f"Of {count} cases:", ", ".join(f"{name} in {number}" for name, number in tally.items()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
