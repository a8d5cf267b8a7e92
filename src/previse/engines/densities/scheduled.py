"""A random walk of a set length, for those who must follow a stated schedule."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from previse.engines.densities.bridge import bridge
from previse.engines.densities.chains import Chains
from previse.engines.densities.density import Density
from previse.engines.densities.mixing import mixing
from previse.engines.densities.modes import Peaks
from previse.engines.densities.proposals import Proposal
from previse.engines.densities.random import Streams
from previse.engines.densities.sampling import Draws


@dataclass(frozen=True)
class Schedule:
    """A random walk of a set length, whose steps are tuned every `adapt_every` jumps of the burn-in."""

    burn_in: int = 1000
    jumps: int = 5000
    thin: int = 10
    adapt_every: int = 20
    chains: int = 4


def walk_to_schedule(density: Density, peaks: Peaks, streams: Streams, schedule: Schedule) -> Draws:
    """For one case. A jump is as many steps as there are variables."""
    proposal = Proposal.around(peaks, 1, streams)
    points = peaks.centre[:, 0, :, None] + peaks.root[:, 0] @ streams.normal(density.dimension, schedule.chains)
    points = np.ascontiguousarray(np.where(np.isfinite(density(points))[:, None], points, peaks.centre[:, 0, :, None]))
    chains = Chains(density, proposal, streams, points, density(points), peaks.root[:, 0])
    step = 2.0
    rates = []
    kept = []
    for jump in range(1 - schedule.burn_in, schedule.jumps + 1):
        rates += [chains.walk(step).mean() for _ in range(density.dimension)]
        if jump <= 0 and jump % schedule.adapt_every == 0:
            step, rates = step * np.exp(np.mean(rates) - 0.3), []
        if jump > 0 and jump % schedule.thin == 0:
            kept.append((chains.points.copy(), chains.logs.copy()))
    draws, logs = (np.concatenate(each, axis=-1) for each in zip(*kept, strict=True))
    tried = proposal.draw(logs.shape[1], streams)
    evidence = bridge(logs - proposal.log_density(draws), density(tried) - proposal.log_density(tried), schedule.chains)
    return Draws(
        np.zeros(1, int), draws, draws, schedule.chains, mixing(draws, schedule.chains), *evidence, "random walks"
    )
