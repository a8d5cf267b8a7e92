"""Time Previse beside a peer, in one run."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    first: float
    warm: float
    result: object


def measure(work, repeats=5):
    """The first call, and then the best of some more."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:]), result)


def report(workload, ours, peer, theirs, target):
    """A row of the scoreboard."""
    print(
        f"| {workload} | {ours.first:.3g} | {ours.warm:.3g} | {peer} | {theirs.warm:.3g} | "
        f"{float(f'{theirs.warm / ours.warm:.3g}'):g}× | {target} |",
        flush=True,
    )
