"""Whatever the model, a question is answered or refused with a reason."""

import numpy as np
import pytest
from oracles.calibration import trial

import previse as pv


def solved(block, spread, source, shift="none"):
    case = trial(1, block=block, spread=spread, shift=shift, source=source)
    model = pv.parse(case.text)
    return model, case.data, model.update(case.data)


@pytest.mark.parametrize(("spread", "source"), [("known", "lifetime"), ("unknown", "normal")])
def test_many_series_that_no_one_kernel_takes(spread, source):
    model, data, posterior = solved("walk", spread, source)
    found = model.update_each({"y": np.array([data["y"], data["y"][::-1]])}, {"unit": data["unit"]})
    np.testing.assert_allclose(found["x"].mean[0], posterior["x"].mean, atol=0.01)


def test_filtered_counts_under_an_unknown_spread_end_at_the_smoothed_value():
    x = solved("walk", "unknown", "count")[2]["x"]
    assert x.filtered.mean[-1] == pytest.approx(x.mean[-1], abs=0.02 * x.sd[-1])


def test_a_chain_is_diagnosed_against_its_prior():
    beliefs = solved("walk", "known", "lifetime")[2].diagnose().beliefs
    np.testing.assert_allclose(beliefs["prior_sd"][:6], np.sqrt(1 + 0.4**2 * np.arange(6)))


def test_a_forecast_under_a_switch_and_an_unknown_spread():
    posterior = solved("walk", "unknown", "lifetime", "switch")[2]
    ahead = posterior.forecast(2)
    np.testing.assert_allclose(ahead["x"].mean, posterior["x"].mean[-1], atol=0.02)
    assert (ahead["y"].sd > 0).all()


def test_what_a_markov_chain_refuses():
    model, data, posterior = solved("markov", "unknown", "normal")
    with pytest.raises(pv.ModelError, match="known parameters"):
        model.filter().update(data)
    with pytest.raises(pv.ModelError, match="Define the quantity in the model"):
        posterior.evaluate("exp(x[0])")
