"""Adaptive Metropolis–Hastings, run until it is precise enough. All adaptation ends before any draw is kept.

Most steps are independent proposals from a fitted mixture, with random walks between them. A case that mixes badly is
tried again with a richer mixture, then an annealed one, and last with Hamiltonian moves. The evidence is by bridge
sampling, between the draws and the proposals.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import Array
from previse.engines.densities.bridge import bridge
from previse.engines.densities.chains import Chains
from previse.engines.densities.density import Density
from previse.engines.densities.mixing import Mixing, mixing
from previse.engines.densities.modes import Peaks
from previse.engines.densities.proposals import Proposal, annealed, tempered
from previse.engines.densities.random import Streams

GOOD_RHAT = 1.01


#: With no more variables than this, local moves do no better than the richest mixture.
_VERY_FEW = 6


#: Steps that are thrown away, since chains start from weighted draws and so are nearly settled.
_SETTLING = 25


#: What is watched for convergence, from some cases' numbers and their draws.
Watch = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Effort:
    components: int
    rounds: tuple[int, ...]
    #: The least share of effective proposals that is worth going on with.
    worthwhile: float
    #: Independent steps for each random walk, and the most draws for each effective one that is wanted.
    leaps: int
    patience: float
    most_variables: int

    @property
    def is_rich(self) -> bool:
        """Whether its mixture is annealed."""
        return self.components > 8 and self.patience > 0


_EFFORTS = [
    Effort(3, (256, 512, 1024), 0.3, 80, 8, 12),
    Effort(5, (512, 1024, 1024, 2048), 0.3, 25, 12, 12),
    Effort(32, (4096,) * 5, 0.01, 5, 25, 20),
]


@dataclass(frozen=True)
class Draws:
    """Of some cases. The last axis of `points` and `watched` runs by step and then by chain."""

    cases: Array
    points: Array
    watched: Array
    chains: int
    mixing: Mixing
    log_evidence: Array
    error: Array
    moves: str
    converged: bool = True


def sample(density: Density, peaks: Peaks, streams: Streams, ess: int, watch: Watch | None = None) -> Iterator[Draws]:
    """Each case that has a mode comes once, as soon as it is done."""
    waiting, watch = np.isfinite(peaks.height[:, 0]), watch or (lambda _, points: points)
    modes = np.isfinite(peaks.height).sum(axis=1)
    size = density.dimension
    for level, effort in enumerate(each for each in _EFFORTS if size <= each.most_variables):
        cases = np.flatnonzero(waiting & ((modes <= effort.components) | effort.is_rich))
        for some in np.array_split(cases, -(-len(cases) * effort.components // 128)) if len(cases) else ():
            chains, share = _adapted(density.take(some), peaks[some], streams.take(some).branch(level), effort, ess)
            is_last = effort.is_rich and size <= _VERY_FEW
            fit = np.flatnonzero(share >= effort.worthwhile * (not is_last))
            for found in _with_retries(chains.take(fit), some[fit], effort, ess, watch, 3 * effort.is_rich):
                if found.converged or is_last:
                    waiting[found.cases] = False
                    yield found
    for case in np.flatnonzero(waiting)[:, None]:
        effort = Effort(modes[case[0]], (1024,), 0, 0, 0, 0)
        chains, _ = _adapted(density.take(case), peaks[case], streams.take(case).branch(9), effort, ess)
        yield from _until_precise(chains, case, _locally(chains), ess, 60 if density.is_compiled else 400, watch)


def _with_retries(
    chains: Chains, cases: Array, effort: Effort, ess: int, watch: Watch, retries: int
) -> Iterator[Draws]:
    """A run that mixed badly becomes more warm-up: its chains stuck where the mixture was too thin."""
    for found in _until_precise(chains, cases, _leaping(effort.leaps), ess, effort.patience, watch):
        if found.converged or not retries:
            yield found
            continue
        own = chains.take(np.searchsorted(cases, found.cases))
        own.streams = own.streams.branch(50 + retries)
        points = np.ascontiguousarray(found.points[:, :, :: found.points.shape[2] // 8192 | 1])
        logs = own.density(points)
        for _ in range(6):
            weights = tempered(logs - own.proposal.log_density(points), 0)[0]
            # Most of the weight is even, so that the mixture leans to the thin places and still fits the whole.
            mixed = 0.8 / weights.shape[1] + 0.2 * np.sqrt(weights) / np.sqrt(weights).sum(axis=1, keepdims=True)
            own.proposal = own.proposal.mended(points, weights, 1).refitted(points, mixed)
        own.points = np.ascontiguousarray(found.points[:, :, -found.chains :])
        own.logs = own.density(own.points)
        yield from _with_retries(own, found.cases, effort, ess, watch, retries - 1)


def _adapted(density: Density, peaks: Peaks, streams: Streams, effort: Effort, ess: int) -> tuple[Chains, Array]:
    """Chains that start from the last round's weighted draws, and the share of those that was effective."""
    is_rich = effort.is_rich
    proposal = (
        annealed(density, peaks, streams, effort.components, 2048)
        if is_rich
        else Proposal.around(peaks, effort.components, streams)
    )
    for count in effort.rounds:
        points = proposal.draw(count, streams)
        logs = density(points)
        weights, share = tempered(logs - proposal.log_density(points), 0.08)
        proposal = proposal.mended(points, weights, 2) if is_rich else proposal
        for _ in range((effort.patience > 0) * (1 if effort.components <= 3 else 2)):
            proposal = proposal.refitted(points, weights)
    count = int(np.clip(ess // 4000 * 32, 16 if effort.patience else 32, 256))
    places = (np.arange(count) + streams.uniform(1)) / count
    chosen = np.minimum((weights.cumsum(axis=1)[:, None] < places[..., None]).sum(axis=2), weights.shape[1] - 1)
    starts = np.ascontiguousarray(np.take_along_axis(points, chosen[:, None], 2))
    return Chains(density, proposal, streams, starts, np.take_along_axis(logs, chosen, 1), proposal.main_root), share


@dataclass(frozen=True)
class _Moves:
    """`run` fills some draws of each chain, at most `steps`, from a given place on. It gives its proposals' ratios."""

    name: str
    steps: int
    run: Callable[[Chains, Array, Array, int], Array]


def _leaping(steps: int) -> _Moves:
    def run(chains: Chains, draws: Array, ratios: Array, first: int) -> Array:
        chains.walk()
        return chains.leap(min(steps, ratios.shape[1] // chains.logs.shape[1]), draws, ratios, first)

    return _Moves("fitted proposals and random walks", steps, run)


def _locally(chains: Chains) -> _Moves:
    """Warm one case's chains up on local moves: Hamiltonian ones if slopes are cheap, and else random walks."""
    glides, step = chains.density.is_compiled, 0.3

    def move(chains: Chains) -> float:
        if glides:
            return float(
                chains.glide(step, int(np.clip(np.ceil(5 * chains.streams.uniform(1)[0, 0] / step), 1, 128))).mean()
            )
        return float(np.mean([chains.walk(step).mean() for _ in range(chains.points.shape[1])]))

    for window in (20, 30, 50, 100, 40):
        stored = []
        for k in range(window):
            step *= np.exp((move(chains) - (0.85 if glides else 0.27)) * 3 / (k + 3) ** 0.6)
            stored.append(chains.points.copy())
        draws = np.concatenate(stored[window // 3 :], axis=2)
        if window != 40:
            chains.reshape(draws)
    if chains.proposal.weights.shape[1] == 2:
        chains.proposal = Proposal.guarded(np.ones((1, 1)), draws.mean(axis=2)[None], chains.root[None])
    for _ in range(5):
        chains.proposal = chains.proposal.refitted(draws, np.full(draws.shape[::2], 1 / draws.shape[2]))

    def run(chains: Chains, draws: Array, ratios: Array, first: int) -> Array:
        move(chains)
        return chains.leap(1, draws, ratios, first)

    return _Moves(f"{'Hamiltonian moves' if glides else 'random walks'} and fitted proposals", 1, run)


def _until_precise(
    chains: Chains, cases: Array, moves: _Moves, ess: int, patience: float, watch: Watch
) -> Iterator[Draws]:
    (size, count), chains = chains.points.shape[1:], chains.take(np.arange(len(cases)))
    block, kept = moves.steps * count, [np.zeros((len(cases), size, 0)), *np.zeros((2, len(cases), 0))]
    wanted, settling = max(3 * ess, 160 * count, chains.density.free_points), min(moves.steps, _SETTLING) * count
    if len(cases):
        moves.run(chains, np.empty((len(cases), size, settling)), np.empty((len(cases), settling)), 0)
    while len(cases):
        done, total = kept[1].shape[1], int(-(-wanted // block)) * block
        longer = [np.empty((*each.shape[:-1], total)) for each in kept]
        for new, old in zip(longer, kept, strict=True):
            new[..., :done] = old
        for first in range(done, total, block):
            longer[2][:, first : first + block] = moves.run(chains, longer[0], longer[1], first)
        watched = watch(cases, longer[0])
        found = mixing(watched, count)
        moved = longer[0][:, 0].min(axis=1) < longer[0][:, 0].max(axis=1)
        least = np.where(moved, np.nan_to_num(found.ess.min(axis=1)), 0.0)
        good = (least >= ess) & (found.rhat.max(axis=1) < GOOD_RHAT)
        hopeless = ~good & ((total >= patience * max(ess, 1000)) | (least * patience * 2 < total))
        for chosen, converged in ((good, True), (hopeless, False)):
            if chosen.any():
                at = slice(None) if chosen.all() else np.flatnonzero(chosen)
                own = Mixing(*(each[at] for each in vars(found).values()))
                evidence = bridge(longer[1][at], longer[2][at], count)
                yield Draws(cases[at], longer[0][at], watched[at], count, own, *evidence, moves.name, converged)
        going = np.flatnonzero(~good & ~hopeless)
        chains, cases, kept, wanted = chains.take(going), cases[going], [each[going] for each in longer], 1.6 * total
