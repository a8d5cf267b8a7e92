"""Discrete networks by listing every joint state."""

import numpy as np

import previse as pv


def random_network(rng, size=8, most_states=4):
    """A model with zeros in its tables, and its whole joint distribution."""
    model, joint = pv.Model(), np.ones(())
    for k in range(size):
        parents = rng.permutation(k)[: rng.integers(0, 4)].tolist()
        states = int(rng.integers(1 if k == 5 else 2, most_states + 1))
        table = rng.random([*(joint.shape[each] for each in parents), states])
        table *= (rng.random(table.shape) < 0.7) | (table == table.max(axis=-1, keepdims=True))
        table /= table.sum(axis=-1, keepdims=True)
        given = [model[f"n{each}"] for each in parents] or None
        model.add(f"n{k}", pv.Discrete(list(range(states)), table.tolist(), given=given))
        joint = np.einsum(joint, range(k), table, [*parents, k], range(k + 1))
    return model, joint


def weighted(joint, axis, weights):
    return joint * np.reshape(weights, [-1 if k == axis else 1 for k in range(joint.ndim)])


def marginal(joint, *axes):
    return np.einsum(joint, range(joint.ndim), axes) / joint.sum()
