"""A linear chain with readings as one dense Gaussian, and a hidden Markov model by listing its paths."""

from itertools import product

import numpy as np
from scipy import linalg, stats


def dense_chain(transitions, noises, inputs, start_mean, start_cov, loading, reading_cov, y, upto=None):
    """The states' means and variances by time, and the log evidence, from the readings before `upto`."""
    length, size = len(y), len(start_mean)
    steps = np.eye(length * size)
    for t in range(1, length):
        steps[t * size : (t + 1) * size, (t - 1) * size : t * size] = -transitions[t]
    spread = np.linalg.inv(steps)
    mean = spread @ np.concatenate([start_mean, *inputs[1:]])
    cov = spread @ linalg.block_diag(start_cov, *noises[1:]) @ spread.T
    seen = (~np.isnan(y) & (np.arange(length) < (length if upto is None else upto))[:, None]).ravel()
    rows = np.kron(np.eye(length), loading)[seen]
    total, evidence = rows @ cov @ rows.T + np.kron(np.eye(length), reading_cov)[np.ix_(seen, seen)], 0.0
    if seen.any():
        gain = np.linalg.solve(total, rows @ cov).T
        evidence = stats.multivariate_normal(rows @ mean, total).logpdf(y.ravel()[seen])
        mean, cov = mean + gain @ (y.ravel()[seen] - rows @ mean), cov - gain @ rows @ cov
    return mean.reshape(length, size), np.diag(cov).reshape(length, size), evidence


def listed_paths(start, transition, weights):
    """The smoothed chances, the best path and the log evidence."""
    paths = np.array(list(product(range(len(start)), repeat=len(weights))))
    joint = start[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    joint = joint * weights[np.arange(len(weights)), paths].prod(axis=1)
    chances = np.einsum("p,pts->ts", joint, np.eye(len(start))[paths]) / joint.sum()
    return chances, paths[joint.argmax()], np.log(joint.sum())
