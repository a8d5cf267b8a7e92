"""Discrete networks beside pyAgrum: loading, all marginals with a tenth of the leaves seen, and tables of cases."""

import gzip
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyagrum
from timing import Timing, measure, report

import previse as pv

NETWORKS = Path(os.environ["PREVISE_DATA"]) / "networks"


def unpacked(name, folder):
    path = Path(folder) / f"{name}.bif"
    path.write_bytes(gzip.decompress((NETWORKS / f"{name}.bif.gz").read_bytes()))
    return path


def leaf_cases(model, count, share):
    leaves = [name for name, children in model.graph.children.items() if not children]
    chosen = np.random.default_rng(0).choice(leaves, max(1, round(share * len(leaves))), replace=False)
    drawn = model.simulate(n=count, rng=1)
    return {str(name): drawn[name] for name in chosen}


def row(cases, k):
    return {name: states[k] for name, states in cases.items()}


def ours(model, findings):
    posterior = model.update(findings)
    return {name: posterior[name].probs for name in posterior}


def theirs(engine, findings):
    engine.setEvidence({name: str(state) for name, state in findings.items()})
    engine.makeInference()
    return {name: engine.posterior(name).toarray() for name in engine.BN().names()}


def first_query(path, findings):
    """Each is on a network just loaded, so planning is counted."""
    seconds = []
    for _ in range(4):
        model, start = pv.load(path), time.perf_counter()
        result = ours(model, findings)
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:]), result)


def queries(path):
    model, network = pv.load(path), pyagrum.loadBN(str(path))
    cases = leaf_cases(model, 8, 0.1)
    first, peer = (
        first_query(path, row(cases, 0)),
        measure(lambda: theirs(pyagrum.LazyPropagation(network), row(cases, 0)), 3),
    )
    assert all(np.allclose(first.result[name], peer.result[name], atol=1e-5) for name in peer.result)
    report(f"{path.stem}, first query", first, "pyAgrum", peer, "2×")
    engine = pyagrum.LazyPropagation(network)
    later = measure(lambda: [ours(model, row(cases, k)) for k in range(8)], 2)
    report(
        f"{path.stem}, 8 later queries",
        later,
        "pyAgrum",
        measure(lambda: [theirs(engine, row(cases, k)) for k in range(8)], 1),
        "5×",
    )


def table_of_cases(path):
    model, network = pv.load(path), pyagrum.loadBN(str(path))
    cases, engine = leaf_cases(model, 1000, 1), pyagrum.LazyPropagation(network)
    peer = measure(lambda: [theirs(engine, row(cases, k)) for k in range(1000)], 1)
    report(f"{path.stem}, 1,000 cases", measure(lambda: model.update_each(cases)), "pyAgrum", peer, "100×")


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("munin1", "link"):
            path = unpacked(name, folder)
            timing = first_query(path, row(leaf_cases(pv.load(path), 1, 0.1), 0))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(f"| {name}, first query; peak {peak:.2g} GB | {timing.first:.3g} | {timing.warm:.3g} | | | | |")
        for name in ("andes", "pigs", "diabetes", "munin"):
            queries(unpacked(name, folder))
        for name in ("alarm", "hepar2"):
            table_of_cases(unpacked(name, folder))
        path = unpacked("munin", folder)
        report(
            "munin, loading",
            measure(lambda: pv.load(path), 2),
            "pyAgrum",
            measure(lambda: pyagrum.loadBN(str(path)), 2),
            "0.33×",
        )


if __name__ == "__main__":
    main()
