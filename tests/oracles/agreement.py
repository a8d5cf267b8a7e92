"""The accuracy that the default method promises."""

import numpy as np
from scipy import stats


def assert_agrees(quantity, mean, sd, on_means=0.02, on_sds=0.03, rounding=0.0):
    """Within a share of an sd, plus its own Monte Carlo error and any rounding of the figures.

    The errors come from 16 batches, so the multiple is the t quantile that fails an honest answer once in 500.
    """
    multiple = stats.t.isf(0.0005 / np.size(quantity.mean), 15)
    mean, sd = np.asarray(mean), np.asarray(sd)
    np.testing.assert_array_less(abs(quantity.mean - mean), on_means * sd + multiple * quantity.mcse + rounding)
    np.testing.assert_array_less(abs(quantity.sd - sd), on_sds * sd + multiple * quantity.sd_mcse + rounding)


def assert_evidence(posterior, expected, within=0.05):
    assert abs(posterior.log_evidence - expected) < within + 3 * posterior.log_evidence_se
