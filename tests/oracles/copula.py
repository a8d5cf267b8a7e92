"""Marginals joined by a Gaussian copula, and their posteriors on a brute-force grid."""

import numpy as np
from scipy import optimize, special, stats


def gamma(mean, sd):
    return stats.gamma((mean / sd) ** 2, scale=sd**2 / mean)


def beta(mean, sd):
    total = mean * (1 - mean) / sd**2 - 1
    return stats.beta(mean * total, (1 - mean) * total)


def lognormal(mean, sd):
    variance = np.log1p((sd / mean) ** 2)
    return stats.lognorm(np.sqrt(variance), scale=mean * np.exp(-variance / 2))


MARGINALS = {"gamma": gamma, "beta": beta, "lognormal": lognormal, "normal": stats.norm}


def at_score(marginal, z):
    return np.where(z < 0, marginal.ppf(stats.norm.cdf(z)), marginal.isf(stats.norm.sf(z)))


def score_correlation(one, other, stated):
    z, weights = np.polynomial.hermite_e.hermegauss(48)
    weights = weights / weights.sum()

    def miss(rho):
        partner = at_score(other, rho * z[:, None] + np.sqrt(1 - rho**2) * z)
        product = (weights * at_score(one, z)) @ partner @ weights
        return (product - one.mean() * other.mean()) / (one.std() * other.std()) - stated

    return optimize.brentq(miss, -0.9999, 0.9999, xtol=1e-11)


class Grid:
    """The posterior of two or three quantities. `log_likelihood` takes one array for each."""

    def __init__(self, marginals, correlation, log_likelihood, points=None, span=8.0):
        size = len(marginals)
        scores = np.eye(size)
        for i, j in zip(*np.triu_indices(size, 1), strict=True):
            stated = np.broadcast_to(correlation, (size, size))[i, j]
            scores[i, j] = scores[j, i] = score_correlation(marginals[i], marginals[j], stated)
        line = np.linspace(-span, span, points or {1: 20001, 2: 801, 3: 121}[size])
        self.values = np.meshgrid(*(at_score(each, line) for each in marginals), indexing="ij")
        z = np.stack(np.meshgrid(*[line] * size, indexing="ij"), axis=-1)
        with np.errstate(all="ignore"):
            logs = stats.multivariate_normal(cov=scores).logpdf(z) + log_likelihood(*self.values)
        logs = np.where(np.isnan(logs), -np.inf, logs)
        self.log_evidence = special.logsumexp(logs) + size * np.log(line[1] - line[0])
        self.weights = special.softmax(logs)

    def moments(self, function):
        values = function(*self.values)
        mean = (self.weights * values).sum()
        return mean, np.sqrt((self.weights * (values - mean) ** 2).sum())

    def marginals(self):
        return np.array([self.moments(lambda *x, k=k: x[k]) for k in range(len(self.values))]).T

    def covariance(self):
        return np.cov([each.ravel() for each in self.values], aweights=self.weights.ravel(), bias=True)

    def quantile(self, k, chances):
        others = tuple(axis for axis in range(len(self.values)) if axis != k)
        mass = self.weights.sum(axis=others)
        return np.interp(chances, np.cumsum(mass) - mass / 2, self.values[k].max(axis=others))
