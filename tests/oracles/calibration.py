"""Random models from across the language. Where the truth is drawn from the prior, its posterior rank is uniform."""

from dataclasses import dataclass

import numpy as np

import previse as pv

SIZE = 6
BLOCKS = {
    "beliefs": "x = Beliefs(0, spread, corr=0.4, over=unit)",
    "gamma": 'x = Beliefs(1, 0.7, corr=0.4, marginal="gamma", over=unit)',
    "hierarchy": "centre = Normal(0, 0.7)\nx = Normal(centre, spread, over=unit)",
    "field": "x = Field([0, 1, 2, 3, 4], [1, 2, 3, 4, 5], sd=spread, rho=0.7, over=unit)",
    "walk": "x = RandomWalk(spread / 2, start_mean=0, start_sd=1, over=unit)",
    "autoregression": "x = AR([0.6], spread, over=unit)",
    "markov": "state = MarkovChain([0, 1], [[0.8, 0.2], [0.3, 0.7]], over=unit)\nx = Switch(state, {0: 0, 1: spread})",
    "bounded": "x = Uniform(-1, 1, over=unit)",
}
SPREADS = {"known": "spread = 0.8", "unknown": "spread = Uniform(0.3, 1.3)"}
SHIFTS = {
    "none": "_shift = 0",
    "switch": 'mode = Discrete(["low", "high"], [0.6, 0.4])\n_shift = Switch(mode, {"low": 0, "high": 1})',
}
SOURCES = {
    "normal": "Normal(_eta, 0.6)",
    "count": "Poisson(exp(_eta / 2) * 3)",
    "trials": "Binomial(8, expit(_eta))",
    "heavy": "StudentT(4, _eta, 0.5)",
    "lifetime": "Weibull(1.5, scale=exp(_eta / 2))",
    "dispersed": "NegativeBinomial(exp(_eta / 2) * 3, 4)",
}
PARTS = (BLOCKS, SPREADS, SHIFTS, SOURCES)


@dataclass(frozen=True)
class Trial:
    parts: tuple
    text: str
    data: dict
    truth: dict


def trial(seed, **chosen):
    """One unit in six is never read."""
    rng = np.random.default_rng(seed)
    names = ("block", "spread", "shift", "source")
    parts = tuple(chosen.get(name, str(rng.choice(list(each)))) for name, each in zip(names, PARTS, strict=True))
    block, spread, shift, source = (each[name] for each, name in zip(PARTS, parts, strict=True))
    lines = [block, spread if "spread" in block else "", shift, "_eta = x[unit] + _shift", f"y = {source}"]
    text, inputs = "\n".join(lines), {"unit": np.arange(SIZE)}
    truth = pv.parse(text).simulate(inputs, rng=rng)
    return Trial(parts, text, inputs | {"y": np.where(np.arange(SIZE) == 3, np.nan, truth["y"])}, truth)


def ranks(case, posterior, rng):
    """Where the truth lies among draws of a read unit, the unread one, their gap and the unknowns. Ties are split."""
    draws, truth = posterior.draws(500, rng=rng), case.truth
    pairs = {
        "read": (draws["x"][:, 0], truth["x"][0]),
        "unread": (draws["x"][:, 3], truth["x"][3]),
        "gap": (draws["x"][:, 1] - draws["x"][:, 2], truth["x"][1] - truth["x"][2]),
    }
    if "Uniform(0.3" in case.text:
        pairs["spread"] = draws["spread"], truth["spread"]
    if "mode" in truth:
        pairs["switch"] = draws["mode"] == "high", truth["mode"] == "high"
    return {
        name: (np.sum(found < value) + rng.random() * (np.sum(found == value) + 1)) / (len(found) + 1)
        for name, (found, value) in pairs.items()
    }


def squared_errors(case, posterior):
    """These have a mean of 1, if the reported means and sds are right."""
    return np.mean(((posterior["x"].mean - case.truth["x"]) / posterior["x"].sd) ** 2)
