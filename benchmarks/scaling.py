"""Each engine at its usual size and at ten times that. Every run has a process of its own, to measure its memory."""

import resource
import subprocess
import sys
import time

import numpy as np
import relaxometry
from graphs import lattice, random_tree

import previse as pv

rng = np.random.default_rng(0)
FIELD = "x = Field(i, j, sd=s, rho=0.95, over=rows)\n"
COUNTS, NOISY = "y = Poisson(3 * exp(x))\n", "y = Normal(x, 0.7)\ns = 1"
RATES = 'x = Beliefs(mean=1, sd=0.5, corr=0.3, marginal="gamma", over=rows)\ny = Poisson(x * hours)\ntotal = sum(x)'
CHAIN = f"z = MarkovChain(4, {(0.05 + 0.8 * np.eye(4)).tolist()})\n_means = [0, 1, 2, 3]\ny = Normal(_means[z], 1)"


def moments(text, data):
    model = pv.parse(text)
    return lambda: model.update(data)["x"].sd


def field(text, size, edges=None):
    edges = lattice(round(size**0.5)) if edges is None else edges
    y = rng.poisson(3 * np.exp(0.4 * rng.normal(size=np.max(edges) + 1)))
    return moments(FIELD + text, [dict(zip("ij", edges, strict=True)), {"y": y}])


def rates(size):
    hours = rng.uniform(1, 5, size)
    return {"hours": hours, "y": rng.poisson(hours * rng.gamma(4, 0.25, size))}


def series(*shape):
    y = 0.3 * rng.normal(size=shape).cumsum(axis=-1) + rng.normal(size=shape)
    return {"y": np.where(rng.random(shape) < 0.1, np.nan, y)}


def dense_chain(size):
    model = pv.Model()
    x = model.add("x", pv.LinearChain(0.9 * np.linalg.qr(rng.normal(size=(50, 50)))[0], 1.0, start_cov=10.0))
    model.add("y", pv.Normal(rng.normal(size=(20, 50)) @ x, 1))
    data = {"y": series(20, size)["y"].T}
    return lambda: model.update(data)["x"].sd


def markov(size):
    model, data = pv.parse(CHAIN), {"y": 3 * rng.random(size)}
    return lambda: (lambda z: (z.probs, z.path))(model.update(data)["z"])


def network(size):
    """Each node has two parents among the six before it. Tables and plans are made afresh each time."""

    def work():
        model = pv.Model()
        for k in range(size):
            given = [f"n{j}" for j in rng.permutation(np.arange(max(k - 6, 0), k))[:2]]
            table = rng.dirichlet(np.ones(3), (3,) * len(given))
            model.add(f"n{k}", pv.Discrete(3, table, given=[model[each] for each in given] or None))
        posterior = model.update({f"n{k}": 0 for k in range(0, size, 10)})
        return [posterior[name].probs for name in posterior]

    return work


def each(model, *arguments):
    return lambda: model.update_each(*arguments)


def diagnosis(size):
    return pv.parse(RATES).update(rates(size)).diagnose


def ranking(size):
    data = rates(size)
    posterior = pv.parse(RATES).update(data | {"y": np.where(np.arange(size) % 2, data["y"], np.nan)})
    return lambda: posterior.rank("total")


def voxels(size, method):
    return each(relaxometry.MODEL, {"y": relaxometry.voxels(size)}, relaxometry.DESIGN, method)


LEVEL, TREND = "x = RandomWalk(a)\ny = Normal(x, b)\n", "x = Trend(0.3, 0.1)\n"
WORKLOADS = {
    "Counts on a field": (10**4, lambda n: field(COUNTS + "s = 0.7", n)),
    "The same, of unknown sd": (10**4, lambda n: field(COUNTS + "s = HalfNormal(1)", n)),
    "A Gaussian lattice": (10**6, lambda n: field(NOISY, n)),
    "A random tree": (10**6, lambda n: field(NOISY, n, random_tree(n, rng))),
    "Correlated gamma rates": (10**6, lambda n: moments(RATES, rates(n))),
    "Diagnosing sources": (10**5, diagnosis),
    "Ranking tests": (2 * 10**4, ranking),
    "Discrete nodes, building included": (10**3, network),
    "Steps of a local level": (10**6, lambda n: moments(LEVEL + "a = 0.3\nb = 1", series(n))),
    "The same, of unknown sds": (10**4, lambda n: moments(LEVEL + "a = HalfNormal(5)\nb = HalfNormal(5)", series(n))),
    "Steps of 13 states": (10**5, lambda n: moments(TREND + "s = Seasonal(12, 0.1)\ny = Normal(x + s, 1)", series(n))),
    "Steps of 50 states": (10**4, dense_chain),
    "Trends of 200 steps": (10**4, lambda n: each(pv.parse(TREND + "y = Normal(x, 1)"), series(n, 200))),
    "Steps of a Markov chain": (10**6, markov),
    "Voxels, sampled": (2000, lambda n: voxels(n, "auto")),
    "Voxels, by Laplace's method": (10**5, lambda n: voxels(n, "laplace")),
}


def seconds_and_gigabytes(name, size):
    work = WORKLOADS[name][1](size)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    if sys.argv[-1].isdigit():
        print(*seconds_and_gigabytes(sys.argv[1], int(sys.argv[2])))
        sys.exit()
    for name in sys.argv[1:] or WORKLOADS:
        size = WORKLOADS[name][0]
        runs = (subprocess.check_output([sys.executable, __file__, name, str(n)]).split() for n in (size, 10 * size))
        (usual, small), (longer, large) = (map(float, run) for run in runs)
        print(f"| {name} | {size:,} | {usual:.3g} | {longer:.3g} | {small:.2f} | {large:.2f} |", flush=True)
