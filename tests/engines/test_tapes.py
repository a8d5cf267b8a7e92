import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from previse.engines.arrays import unit_rows
from previse.engines.densities.random import Streams
from previse.engines.tapes.tape import compile_terms
from previse.engines.tapes.tracing import _RULES
from previse.engines.terms.operations import OPERATIONS
from previse.engines.terms.term import Curve, Linear
from previse.engines.terms.traversal import evaluate_at


@pytest.mark.parametrize("name", sorted(_RULES))
def test_each_instruction_and_its_slope_against_numpy(name):
    rng, operation = np.random.default_rng(0), OPERATIONS[name]
    scale = {"log1mexp": -1.0, "log_i0e": 60.0, "floor": 5.0, "exp": 30.0, "log": 1e-5}.get(name, 1.0)
    arguments = tuple(
        Linear(np.array([0.0, 0.01 * scale]), unit_rows(np.array([k, k]), 3, scale)) for k in range(operation.arity)
    )
    term, points = Curve(operation, arguments), rng.uniform(0.05, 0.9, (3, 150))
    assert_allclose(
        compile_terms([term], 3, 0).values(points[None], np.zeros((1, 0)))[0],
        evaluate_at(term, points),
        rtol=1e-12,
        atol=1e-14,
    )
    slopes = compile_terms([term], 3, 0, summed=True).with_gradient(points[None], np.zeros((1, 0)))[1][0]
    steps = 1e-7 * np.eye(3)[:, :, None]
    wanted = [(evaluate_at(term, points + h) - evaluate_at(term, points - h)).sum(axis=0) / 2e-7 for h in steps]
    assert_allclose(slopes, wanted, rtol=1e-5, atol=1e-6)


def test_the_ends_of_the_number_line():
    x = Linear(np.zeros(1), unit_rows(np.zeros(1), 1))
    values = np.array([[0, 5e-324, 1e-300, 1e300, np.inf, -1, np.nan]])
    for name in ("log", "log1p", "exp", "softplus", "expit"):
        found = compile_terms([Curve(OPERATIONS[name], (x,))], 1, 0).values(values[None], np.zeros((1, 0)))[0]
        assert_allclose(found, evaluate_at(Curve(OPERATIONS[name], (x,)), values), rtol=1e-14)


def test_streams_are_normal_and_keep_to_their_own_case():
    both = Streams.of(5, np.array([3, 4])).normal(200_000)
    assert stats.kstest(both[0], "norm").pvalue > 0.01 and abs(np.corrcoef(both)[0, 1]) < 0.01
    assert (Streams.of(5, np.array([4])).normal(200_000) == both[1]).all()
