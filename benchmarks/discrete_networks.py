"""Discrete networks beside pyAgrum: loading, all marginals with a tenth of the leaves seen, and tables of cases."""

import gzip
import os
import resource
import sys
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
    first = first_query(path, row(cases, 0))
    peer = measure(lambda: theirs(pyagrum.LazyPropagation(network), row(cases, 0)), 3)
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


def large_queries(paths):
    """pyAgrum can run out of memory on these, so the peer is pgmpy, a node at a time. It is timed once."""
    findings = [row(leaf_cases(pv.load(path), 1, 0.1), 0) for path in paths]
    timings = [first_query(*each) for each in zip(paths, findings, strict=True)]
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2g} GB")
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    for path, seen, timing in zip(paths, findings, timings, strict=True):
        engine, start = VariableElimination(BIFReader(str(path)).get_model()), time.perf_counter()
        evidence = {name: str(state) for name, state in seen.items()}
        found = {
            name: engine.query([name], evidence, show_progress=False).values
            for name in timing.result
            if name not in seen
        }
        seconds = time.perf_counter() - start
        assert all(np.allclose(timing.result[name], each, atol=1e-5) for name, each in found.items())
        report(f"{path.stem}, first query", timing, "pgmpy", Timing(seconds, seconds, found), "5×")


def main():
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:] == ["large"]:
            large_queries([unpacked(name, folder) for name in ("munin1", "link")])
            return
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
