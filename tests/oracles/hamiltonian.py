"""Plain Hamiltonian Monte Carlo for x = mean + root·noise under a log-concave likelihood."""

import numpy as np


def sample(mean, root, log_likelihood, rng, chains=400, rounds=40):
    """`log_likelihood` gives each element's value, slope and curvature. Returns draws by round, chain and element."""
    peak = np.zeros(root.shape[1])
    for _ in range(60):
        _, slope, curvature = log_likelihood(mean + root @ peak)
        hessian = np.eye(len(peak)) - (root.T * curvature) @ root
        step = np.linalg.solve(hessian, root.T @ slope - peak)
        peak += step / max(1.0, abs(root @ step).max())
        if abs(step).max() < 1e-3:
            break
    frame = np.linalg.inv(np.linalg.cholesky(hessian))
    to_x = frame @ root.T

    def energy(position):
        noise = peak + position @ frame
        x = mean + root @ peak + position @ to_x
        value, slope, _ = log_likelihood(x)
        return 0.5 * (noise**2).sum(axis=1) - value.sum(axis=1), noise @ frame.T - slope @ to_x.T, x

    position, draws = rng.normal(size=(chains, len(peak))), []
    potential, gradient, x = energy(position)
    for _ in range(rounds + 10):
        momentum, step = rng.normal(size=position.shape), rng.uniform(0.1, 0.3)
        new, pull, before = position, gradient, potential + 0.5 * (momentum**2).sum(axis=1)
        for _ in range(8):
            momentum = momentum - 0.5 * step * pull
            new = new + step * momentum
            new_potential, pull, new_x = energy(new)
            momentum = momentum - 0.5 * step * pull
        accept = np.log(rng.random(chains)) < before - new_potential - 0.5 * (momentum**2).sum(axis=1)
        position[accept] = new[accept]
        potential[accept] = new_potential[accept]
        gradient[accept] = pull[accept]
        x = np.where(accept[:, None], new_x, x)
        draws.append(x)
    return np.array(draws[10:])
