"""A million equally correlated gamma rates with one count each, beside one NumPy pass of quadrature over them."""

import resource

import numpy as np
from scipy import special
from timing import measure, report

import previse as pv

SIZE, MEAN, SD = 10**6, 0.7, 0.8
MODEL = pv.parse(f"""
    rate = Beliefs(mean={MEAN}, sd={SD}, corr=0.3, marginal="gamma", over=rows)
    failures = Poisson(rate * time)
""")


def one_pass(failures, time):
    """Each unit's conditioned mean and variance on 32 points, in blocks that fit the cache."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(32)
    scores = np.linspace(-11, 11, 4097)
    table = np.log(special.gammainccinv((MEAN / SD) ** 2, special.ndtr(-np.maximum(scores, -8))) * SD**2 / MEAN)
    slopes, centres, moments = np.diff(table), np.linspace(-0.1, 0.1, SIZE), np.empty((2, SIZE))
    for start in range(0, SIZE, 1024):
        at = slice(start, start + 1024)
        place = (centres[at, None] + 0.8 * nodes + 11) * (4096 / 22)
        cell = place.astype(np.intp)
        log_rate = table[cell] + (place - cell) * slopes[cell]
        rate = np.exp(log_rate)
        logs = failures[at, None] * log_rate - time[at, None] * rate
        heights = np.exp(logs - logs.max(axis=1, keepdims=True))
        mass = heights @ weights
        moments[0, at] = (heights * rate) @ weights / mass
        moments[1, at] = (heights * rate * rate) @ weights / mass - moments[0, at] ** 2
    return moments


def main():
    rng = np.random.default_rng(0)
    time = rng.lognormal(0.5, 1, SIZE)
    failures = MODEL.simulate({"time": time}, rng=rng)["failures"]

    def ours():
        rate = MODEL.update({"time": time, "failures": failures})["rate"]
        return rate.mean, rate.sd

    mine = measure(ours, 2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    baseline = measure(lambda: one_pass(failures, time), 2)
    report(f"10⁶ correlated gamma rates, in {peak:.1f} GB", mine, "one NumPy pass", baseline, "0.1×")


if __name__ == "__main__":
    main()
