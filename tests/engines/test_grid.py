"""Grids of costly densities, against skewed distributions whose moments are known."""

import numpy as np
import pytest
from scipy import special

from previse.engines.densities.density import Density
from previse.engines.densities.grid import lay_grid
from previse.engines.densities.modes import Peaks


@pytest.mark.parametrize("seed", range(12))
def test_a_grid_from_a_misleading_mode_is_laid_again_to_fit(seed):
    """Sheared logs of gamma variables have one long tail and one wall each, as the logs of small sds have."""
    rng, size = np.random.default_rng(seed), 2 + seed % 2
    shapes, shear = rng.uniform(0.5, 2, size), np.eye(size) + np.tril(rng.normal(0, 0.3, (size, size)), -1)

    def function(points, _):
        logs = np.linalg.solve(shear, points[0]).T
        return (shapes * logs - np.exp(logs) - special.gammaln(shapes)).sum(axis=1)[None]

    too_wide = 3 * shear / np.sqrt(shapes)
    peaks = Peaks((shear @ np.log(shapes))[None, None], too_wide[None, None], np.zeros((1, 1)), np.ones((1, 1), bool))
    with np.errstate(over="ignore"):
        grid = lay_grid(Density(function, size, np.zeros((1, 0)), is_costly=True), peaks, 10_000)
    points, sd = grid.place(grid.cells)[0], np.sqrt(shear**2 @ special.polygamma(1, shapes))
    mean = points @ grid.weights

    assert grid.skews.any()
    assert grid.log_evidence == pytest.approx(0, abs=0.01)
    assert (mean - shear @ special.digamma(shapes)) / sd == pytest.approx(0, abs=0.01)
    assert np.sqrt((points - mean[:, None]) ** 2 @ grid.weights) == pytest.approx(sd, rel=0.02)
