"""Draw random models, simulate from them, update, and see where the truth falls."""

import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

import previse as pv

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from oracles.calibration import ranks, squared_errors, trial


def main(count):
    found, errors, refused = defaultdict(list), [], Counter()
    for seed in range(count):
        start = time.perf_counter()
        try:
            case = trial(seed)
            posterior = pv.parse(case.text).update(case.data)
            for name, rank in ranks(case, posterior, np.random.default_rng([seed, 1])).items():
                found[name].append(rank)
            errors.append(squared_errors(case, posterior))
        except pv.PreviseError as error:
            refused[str(error)] += 1
        if (seconds := time.perf_counter() - start) > 5:
            print(f"Seed {seed} took {seconds:.0f} s: {case.parts}", flush=True)
    for name, values in found.items():
        covered = np.mean(abs(np.array(values) - 0.5) < 0.45)
        print(f"| {name} | {len(values)} | {covered:.1%} | {stats.kstest(values, 'uniform').pvalue:.2f} |")
    print(f"Mean squared standardised error: {np.mean(errors):.3f} ± {stats.sem(errors):.3f}")
    print(f"Refused: {refused.total()} of {count}", *(f"{n}: {why}" for why, n in refused.most_common()), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
