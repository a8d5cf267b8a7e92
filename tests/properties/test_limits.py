"""Past a limit, the refusal comes before the work; and a full disk loses nothing."""

import errno
import os

import numpy as np
import pytest

import previse as pv

WALK, Y = "s = HalfNormal(1)\nx = RandomWalk(s)\ny = Normal(x, 1)", {"y": np.sin(np.arange(20))}
TOO_LARGE = {
    "state": lambda: pv.parse("x = Seasonal(1000000000, 1)\ny = Normal(x, 1)").update(Y),
    "times": lambda: pv.parse("x = RandomWalk(1, over=10000000000)").update(),
    "forecast": lambda: pv.parse(WALK).update(Y).forecast(10**9),
    "draws": lambda: pv.parse(WALK).update(Y).draws(10**10),
    "bins": lambda: pv.parse(WALK).update(Y).density("x[0]", "x[1]", bins=10**6),
    "ess": lambda: pv.parse(WALK).update(Y, "mcmc", ess=10**11),
    "grid": lambda: pv.parse("x = Uniform(0, 1, over=9)\ny = Normal(sum(x), 1)").update({"y": 1}, "grid"),
    "jumps": lambda: pv.metropolis(lambda x: -(x[0] ** 2), [0.0], jumps=10**12),
    "chains": lambda: pv.metropolis(lambda x: -(x[0] ** 2), [0.0], chains=10**9),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_too_large(name):
    with pytest.raises(pv.TooLargeError):
        TOO_LARGE[name]()


@pytest.mark.parametrize("count", [0, -1, 10**9])
def test_a_count_of_states_is_never_taken_for_a_label(count):
    with pytest.raises(pv.ModelError, match="count of states"):
        pv.parse(f"x = MarkovChain({count}, [[1]])")


@pytest.mark.parametrize(("verb", "name"), [("save", "kept.previse"), ("report", "kept.html"), ("draw", "kept.svg")])
def test_a_full_disk(tmp_path, monkeypatch, verb, name):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    posterior = pv.parse("x = Normal(0, 1)\ny = Normal(x, 1)").update({"y": 1})
    (tmp_path / name).write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(pv.PreviseError, match="No space"):
        getattr(posterior, verb)(tmp_path / name)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [(name, "earlier")]
