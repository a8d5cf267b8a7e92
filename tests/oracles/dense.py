"""Goldstein and Shaw's formulae, transcribed with dense matrices. A specification is a (mean, variance) pair."""

import numpy as np


def revise(old, at, new_mean, new_variance):
    """Bayes linear kinematics on the elements `at`."""
    mean, variance = old
    weights = variance[:, at] @ np.linalg.pinv(variance[np.ix_(at, at)], 1e-11, hermitian=True)
    adjusted = variance - weights @ variance[at]
    return mean + weights @ (new_mean - mean[at]), adjusted + weights @ new_variance @ weights.T


def adjust(old, at, values):
    return revise(old, at, values, np.zeros((len(at), len(at))))


def commute(prior, revised):
    """The commutative update, from the prior and the whole specification after each source alone."""
    terms = [(1 - len(revised), prior)] + [(1, each) for each in revised]
    precision = sum(weight * np.linalg.inv(variance) for weight, (_, variance) in terms)
    information = sum(weight * np.linalg.solve(variance, mean) for weight, (mean, variance) in terms)
    assert np.linalg.eigvalsh(precision).min() > 0
    return np.linalg.solve(precision, information), np.linalg.inv(precision)


def random_variance(rng, size, rank=None):
    root = rng.normal(size=(size, rank or size + 2))
    return root @ root.T / root.shape[1]


def log_density(x, mean, variance):
    gap = x - mean
    return -0.5 * (gap @ np.linalg.solve(variance, gap) + np.linalg.slogdet(2 * np.pi * variance)[1])


def field_covariance(first, second, size, rho=1.0, scaled=False):
    laplacian = np.zeros((size, size))
    laplacian[first, second] = laplacian[second, first] = -1
    degree = -laplacian.sum(axis=1)
    laplacian += np.diag(degree)
    if rho < 1:
        return np.linalg.inv(rho * laplacian + (1 - rho) * np.eye(size))
    covariance = np.linalg.pinv(laplacian, 1e-10, hermitian=True) + np.diag(degree == 0)
    if scaled:
        from scipy.sparse.csgraph import connected_components

        part = connected_components(laplacian != 0)[1]
        scale = np.exp(np.bincount(part, np.log(np.diag(covariance))) / np.bincount(part))
        covariance = covariance / scale[part]
    return covariance
