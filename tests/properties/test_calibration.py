"""A quick, seeded part of `benchmarks/calibration.py`."""

import numpy as np
import pytest
from oracles.calibration import BLOCKS, ranks, squared_errors, trial
from scipy import stats

import previse as pv


def run(seed, **chosen):
    case = trial(seed, **chosen)
    posterior = pv.parse(case.text).update(case.data)
    return ranks(case, posterior, np.random.default_rng([seed, 1])), squared_errors(case, posterior)


def test_ranks_are_uniform_and_sds_are_honest():
    found, errors = zip(*(run(seed, spread="known") for seed in range(80)), strict=True)
    for name in ("read", "unread", "gap"):
        assert stats.kstest([each[name] for each in found], "uniform").pvalue > 0.003
    assert abs(np.mean(errors) - 1) < 3 * stats.sem(errors)


@pytest.mark.parametrize("block", BLOCKS)
def test_counts_under_a_switch_with_an_unknown_spread(block):
    found, error = run(0, block=block, spread="unknown", shift="switch", source="count")
    assert all(0.002 < each < 0.998 for each in found.values()) and error < 5
