"""Diagnosing and ranking as multiples of an update, and a dense adjustment beside the bare LAPACK calls."""

import numpy as np
from graphs import lattice
from scipy.linalg import blas, lapack
from timing import measure, report

import previse as pv

RATES = pv.parse("""
    rate = Beliefs(mean=0.7, sd=0.8, corr=0.3, marginal="gamma", over=unit)
    failures = Poisson(rate * time)
""")
FIELD = pv.parse("""
    rate = Field(i, j, sd=0.7, rho=0.95, over=unit)
    failures = Poisson(exp(rate) * time)
""")


def counts(model, side):
    rng = np.random.default_rng(0)
    rows = {"unit": np.arange(side**2), "time": rng.lognormal(0.5, 0.7, side**2)}
    edges = [dict(zip("ij", lattice(side), strict=True))] if model is FIELD else []
    return [rows | {"failures": model.simulate([rows, *edges], rng=rng)["failures"]}, *edges]


def update(model, data):
    posterior = model.update(data)
    return posterior, posterior["rate"].sd


def beside_an_update(name, model, side, question, target):
    data = counts(model, side)
    updating = measure(lambda: update(model, data), 3)
    asking = measure(lambda: question(updating.result[0], data[0]), 3)
    report(name, asking, "one update", updating, f"{1 / target:.2g}×")


def dense_adjustment(size=2000):
    rng, half = np.random.default_rng(0), size // 2
    root = rng.normal(size=(size, size + 50))
    mean, cov, seen = rng.normal(size=size), root @ root.T / size, rng.normal(size=half)
    prior, values = pv.Moments(mean, cov), dict(enumerate(seen.tolist(), half))

    def bare():
        lower = lapack.dpotrf(cov[half:, half:].T, lower=True, clean=False)[0]
        loadings = blas.dtrsm(1.0, lower, cov[:half, half:].T, lower=True)
        surprise = blas.dtrsv(lower, seen - mean[half:], lower=True)
        return blas.dgemv(1.0, loadings, surprise, 1.0, mean[:half], trans=True), blas.dsyrk(
            -1.0, loadings, 1.0, cov[:half, :half].T, trans=True
        )

    ours, theirs = measure(lambda: prior.adjust(values), 15), measure(bare, 15)
    np.testing.assert_allclose(np.triu(ours.result.cov[:half, :half]), np.triu(theirs.result[1]), atol=1e-9)
    np.testing.assert_allclose(ours.result.mean[:half], theirs.result[0], atol=1e-9)
    report("Adjusting 2,000 dense quantities by half of them", ours, "bare LAPACK", theirs, "0.67×")


def main():
    def diagnose(posterior, _):
        # A posterior keeps its prior once that is solved, so each timing gets one that has not.
        return pv.Posterior(posterior._case, posterior._solution).diagnose()

    def rank(posterior, rows):
        return posterior.rank("sum(rate)", {"unit": rows["unit"], "time": rows["time"][::-1], "cost": rows["time"]})

    for kind, model in (("gamma rates", RATES), ("a Poisson field", FIELD)):
        beside_an_update(f"Diagnosing 10⁵ sources: {kind}", model, 316, diagnose, 3)
        beside_an_update(f"Ranking 10⁴ tests: {kind}", model, 100, rank, 10)
    dense_adjustment()


if __name__ == "__main__":
    main()
