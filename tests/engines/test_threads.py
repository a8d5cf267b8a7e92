import os
import subprocess
import sys
import time

import pytest

from previse.engines.threads import in_parallel


def test_results_keep_their_order_when_calls_are_nested():
    assert in_parallel(lambda k: in_parallel(lambda j: k * j, range(5)), range(40)) == [
        [k * j for j in range(5)] for k in range(40)
    ]


def test_the_earliest_error_is_raised_whichever_comes_first():
    def work(number):
        time.sleep(0.02 * (number == 0))
        raise IndexError(number)

    with pytest.raises(IndexError, match="0"):
        in_parallel(work, range(6))


def test_two_processes_compile_into_one_empty_cache_and_a_third_reads_it(tmp_path):
    code = (
        "import numpy as np; from previse.engines.densities.mixing import _measure, mixing;"
        "print(mixing(np.arange(64.0), 2).mean, len(_measure.stats.cache_hits))"
    )

    def start():
        environment = os.environ | {"PREVISE_CACHE": str(tmp_path)}
        return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, text=True)

    assert [each.communicate()[0].split()[0] for each in [start(), start()]] == ["31.5"] * 2
    assert start().communicate()[0].split() == ["31.5", "1"]
