from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles.state_space import listed_paths
from scipy import stats

import previse as pv


def hidden_markov(transition, means, start=None, **options):
    model = pv.Model()
    z = model.add("z", pv.MarkovChain(len(means), transition, start=start, **options))
    model.add("y", pv.Normal(model.add("_means", means)[z], 1))
    return model


@pytest.mark.parametrize(("count", "zeros"), [(2, False), (5, False), (2, True), (5, True)])
def test_against_every_path(count, zeros):
    rng = np.random.default_rng(count)
    transition = np.triu(rng.random((count, count)), 0 if zeros else -count)
    transition /= transition.sum(axis=1, keepdims=True)
    start = np.eye(count)[0] if zeros else rng.dirichlet(np.ones(count))
    means = rng.normal(size=count)
    y = rng.normal(size=6)
    y[2] = np.nan
    posterior = hidden_markov(transition, means, start).update({"y": y})
    weights = np.nan_to_num(stats.norm.pdf(y[:, None], means), nan=1.0)
    chances, path, evidence = listed_paths(start, transition, weights)
    z = posterior["z"]
    assert_allclose([*z.probs.ravel(), posterior.log_evidence], [*chances.ravel(), evidence], atol=1e-12)
    assert z.path.tolist() == path.tolist()
    assert_allclose(z.filtered.probs[3], listed_paths(start, transition, weights[:4])[0][3], atol=1e-12)
    assert_allclose(z.predicted.probs[4], z.filtered.probs[3] @ transition, atol=1e-12)
    assert_allclose(posterior["y"].mean[2], chances[2] @ means)
    ahead = posterior.forecast(2)
    assert_allclose(ahead["y"].mean[1], chances[-1] @ transition @ transition @ means)
    draws = posterior.draws(2000, rng=0)["z"].astype(int)
    assert_allclose(np.eye(count)[draws].mean(axis=0), chances, atol=0.04)
    assert (transition[draws[:, :-1], draws[:, 1:]] > 0).all()


def test_a_state_that_underflows_can_still_win():
    model = hidden_markov(np.eye(2), [0, 100], [0.5, 0.5])
    posterior = model.update({"y": [0, 100, 100]})
    assert posterior["z"].probs.round(12).tolist() == [[0, 1]] * 3
    assert_allclose(posterior.log_evidence, np.log(0.5) + stats.norm.logpdf([100, 0, 0]).sum())


def test_absent_steps_shared_times_streams_and_copies():
    transition = [[0.9, 0.1], [0.3, 0.7]]
    model = hidden_markov(transition, [0, 2], over=pv.col("t"))
    posterior = model.update({"t": [3, 0, 3], "y": [2.0, 0.5, 1.5]})
    weights = np.array([stats.norm.pdf(0.5, [0, 2]), [1, 1], [1, 1], stats.norm.pdf([[2], [1.5]], [0, 2]).prod(axis=0)])
    chances, _, evidence = listed_paths(np.array([0.75, 0.25]), np.array(transition), weights)
    assert_allclose(posterior["z"].probs, chances[[0, 3]])
    stream = model.filter()
    for t, y in ((0, 0.5), (3, 2.0), (3, 1.5)):
        stream.update({"t": t, "y": y})
    assert_allclose(
        [*stream["z"].probs, stream.log_evidence, posterior.log_evidence], [*chances[3], evidence, evidence]
    )
    rows = {"t": [3, 0, 3, 0], "y": [2.0, 0.5, 1.5, 0], "unit": list("aaab")}
    copies = hidden_markov(transition, [0, 2], over=pv.col("t"), each="unit").update(rows)
    assert_allclose([copies["z"].probs[:, 0], model.update_each(rows, by="unit")["z"].probs[0]], [chances[[0, 3]]] * 2)


def test_symbols_as_emissions():
    model = pv.parse("""
    rain = MarkovChain(["no", "yes"], [[0.7, 0.3], [0.3, 0.7]])
    umbrella = Discrete(["no", "yes"], [[0.8, 0.2], [0.1, 0.9]], given=[rain])
    """)
    posterior = model.update({"umbrella": ["yes", "yes", None], "rain": [None, None, None]})
    assert_allclose(posterior["rain"].filtered.probs[:2, 1], [9 / 11, 0.883357], atol=1e-6)
    assert_allclose(posterior["umbrella"].probs[2, 1], posterior["rain"].probs[2] @ [0.2, 0.9])
    assert posterior["rain"].path.tolist() == ["yes"] * 3
    with pytest.raises(pv.ImpossibleEvidenceError, match="row 2"):
        pv.parse("z = MarkovChain(2, [[1, 0], [0, 1]], start=[1, 0])").update({"z": [0, 1]})


def factorial(transitions, levels, sd):
    model = pv.Model()
    chains = [model.add(f"z{k}", pv.MarkovChain(len(each), each)) for k, each in enumerate(transitions)]
    effects = [pv.Switch(z, dict(enumerate(own))) for z, own in zip(chains, levels, strict=True)]
    model.add("y", pv.Normal(model.add("total", pv.sum(effects)), sd))
    return model


def test_a_factorial_model_equals_its_flattened_form():
    rng = np.random.default_rng(0)
    transitions, levels = [rng.dirichlet(np.ones(k), k) for k in (2, 3, 2)], [rng.normal(0, 2, k) for k in (2, 3, 2)]
    y, model = rng.normal(0, 2, 40), factorial(transitions, levels, 1)
    exact = model.update({"y": y})
    flat = hidden_markov(reduce(np.kron, transitions), reduce(np.add.outer, levels).ravel()).update({"y": y})
    assert_allclose(exact["z1"].probs, flat["z"].probs.reshape(-1, 2, 3, 2).sum(axis=(1, 3)))
    assert_allclose(exact.log_evidence, flat.log_evidence)
    assert (exact["z1"].path == flat["z"].path // 2 % 3).all() and "axis at a time" in exact.plan
    bound = model.update({"y": y}, method="variational")
    assert exact.log_evidence - 10 < bound.log_evidence < exact.log_evidence and not bound.plan.exact


def test_many_chains_are_approximated_and_say_so():
    count = 14
    model = factorial([[[0.98, 0.02], [0.02, 0.98]]] * count, [[0, 1 + k] for k in range(count)], 1)
    truth = model.simulate({"y": np.zeros(150)}, rng=1)
    posterior = model.update({"y": truth["y"]})
    assert "structured variational" in posterior.plan
    assert np.sqrt(np.mean((posterior["total"].mean - truth["total"]) ** 2)) < 1.2
    assert posterior.forecast(2)["y"].mean.shape == (2,)


def test_earthquakes(real_data):
    posterior = pv.parse("""
    _rows = [[.9546243, .0244426, .02093313], [.04976679, .8993673, .05086592], [0, .196642, .80335799]]
    z = MarkovChain(3, _rows, over=year)
    count = Poisson([13.14573, 19.72101, 29.71437][z])
    """).update(real_data / "chains/earthquakes.csv")
    assert_allclose(posterior.log_evidence, -329.4603, atol=1e-4)


@pytest.mark.parametrize("gain", [("2", "2"), ("g", "g[at]")])
def test_an_index_on_what_follows_from_a_chain(gain):
    chain = "s = MarkovChain([0, 1], [[0.8, 0.2], [0.3, 0.7]], over=t)\ng = Normal({0: 1, 1: 2, 2: 3}, 0, over=t)\n"
    data = {"t": [0, 1, 2], "at": [2, 2, 0], "y": [1.9, 2.4, 0.1]}
    found = pv.parse(f"{chain}x = s * {gain[0]}\ny = Normal(x[at], 1)").update(data)
    expected = pv.parse(f"{chain}y = Normal(s[at] * {gain[1]}, 1)").update(data)
    np.testing.assert_allclose(found["s"].probs, expected["s"].probs)


def test_a_parameter_fixed_by_an_sd_of_zero_is_that_number():
    text = "s = MarkovChain([0, 1], [[0.8, 0.2], [0.3, 0.7]])\ng = {}\ny = Normal(s * g, 1)"
    found, expected = (pv.parse(text.format(each)).update({"y": [1.9, 2.4, 0.1]}) for each in ("Normal(2, 0)", 2))
    np.testing.assert_allclose(found["s"].probs, expected["s"].probs)
    assert found.log_evidence == pytest.approx(expected.log_evidence)
