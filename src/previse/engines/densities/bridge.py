"""The evidence by bridge sampling, between draws of a density and draws of its proposal."""

from __future__ import annotations

import numpy as np

from previse.engines.arrays import Array
from previse.engines.native.compiler import kernel
from previse.engines.native.elementary import exp


def bridge(of_draws: Array, of_proposals: Array, chains: int) -> tuple[Array, Array]:
    """The log evidence and its error, from the log ratios of density to proposal at draws of each.

    Z = E_q[w/(w + Z)] / E_p[1/(w + Z)], repeated from a first guess. The chains are independent batches.
    """
    level = of_draws[:, -50 * chains :].mean(axis=1, keepdims=True)
    sums = np.empty((2, len(level), chains))
    going = np.ones(len(level), bool)
    for _ in range(100):
        _bridge_sums(of_proposals, of_draws, level[:, 0], going, sums)
        change = np.log(sums[0].sum(axis=1) / sums[1].sum(axis=1))
        level[going, 0] += np.clip(change[going], -20, 20)
        if not (going := going & (abs(change) > 0.5)).any():
            break
    relative = sums[0] / sums[0].mean(axis=1, keepdims=True) - sums[1] / sums[1].mean(axis=1, keepdims=True)
    return level[:, 0], relative.std(axis=1, ddof=1) / np.sqrt(chains)


@kernel
def _bridge_sums(of_proposals: Array, of_draws: Array, levels: Array, going: Array, sums: Array) -> None:
    chains = sums.shape[2]
    for case in range(len(levels)):
        for side in range(2 * going[case]):
            own, ratios, sign = sums[side, case], of_draws[case] if side else of_proposals[case], 2.0 * side - 1
            for c in range(chains):
                own[c] = 0.0
            for start in range(0, len(ratios), chains):
                row, level = ratios[start : start + chains], levels[case]
                for c in range(chains):
                    own[c] += 1 / (1 + exp(sign * (row[c] - level)))
