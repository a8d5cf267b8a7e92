import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import previse as pv

FAULT = """
fault = Discrete(["no", "yes"], [0.7, 0.3])
alarm = Discrete(["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], given=[fault])
chance = Beliefs(
    mean=Switch(fault, {"no": 0, "yes": 0.2}), sd=Switch(fault, {"no": 0, "yes": sqrt(4 / 150)}),
    corr=0.6, marginal="beta", over=["short", "long"],
)
failures = Binomial(runs, chance[kind])
"""
SCALES = "z = Discrete([1, 3], [0.5, 0.5])\nx = Normal(0, Switch(z, {1: 1, 3: 3}))\n"


def passes(*kinds, failures=0):
    return {"kind": list(kinds), "runs": [5] * len(kinds), "failures": [failures] * len(kinds)}


def test_passes_lower_the_chance_of_a_fault_and_reach_the_rest_of_the_network():
    model = pv.parse(FAULT)
    first = model.update(passes("short"))
    assert_allclose(first["fault"].probs[1], 0.16, atol=1e-7)
    assert_allclose(first.summary().loc[("fault", "yes"), ["prior_mean", "mean"]], [0.3, 0.16], atol=1e-7)
    assert_allclose(first["alarm"].probs[1], 0.16 * 0.8 + 0.84 * 0.1, atol=1e-7)
    assert_allclose(first["chance"].mean, [0.016, 0.02202], atol=1e-5)
    for both in (model.update(passes("short", "long")), first.update(passes("long"))):
        assert_allclose(both["fault"].probs[1], 0.09696, atol=2e-5)


def test_a_failure_rules_out_the_state_with_no_fault():
    model = pv.parse(FAULT)
    posterior = model.update(passes("short", failures=1))
    assert_allclose([*posterior["fault"].probs, posterior["chance"]["short"].mean], [0, 1, 0.2], atol=1e-7)
    with pytest.raises(pv.ImpossibleEvidenceError):
        model.update(passes("short", failures=1) | {"fault": "no"})


@pytest.mark.parametrize("sd", ["Switch(z, {1: 1, 3: 3})", "z", "{1: 1, 3: 3}[z]", "where(z == 3, 3, 1)"])
def test_a_mixture_of_normals(sd):
    posterior = pv.parse(f"z = Discrete([1, 3], [0.5, 0.5])\nx = Normal(0, {sd})").update({"x": 0})
    assert_allclose(posterior["z"].probs, [0.75, 0.25])
    assert_allclose(posterior.log_evidence, np.log(stats.norm.pdf(0) * 2 / 3))


def test_intervals_and_chances_are_those_of_the_mixture():
    x = pv.parse(SCALES).update()["x"]
    end = optimize.brentq(lambda t: (stats.norm.sf(t) + stats.norm.sf(t / 3)) / 2 - 0.05, 0, 9)
    assert_allclose(x.interval(0.9), [-end, end])
    assert_allclose([x.chance(above=end), x.var], [0.05, 5])
    assert_allclose(
        pv.parse(FAULT).update()["chance"]["long"].interval(0.9), [0, stats.beta(1, 4).isf(1 / 6)], atol=1e-7
    )


@pytest.mark.parametrize("seed", range(5))
def test_conditional_gaussian_networks_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    first, second, means = rng.dirichlet([2] * 2), rng.dirichlet([2] * 3, 2), rng.normal(size=(2, 3))
    slopes, others, (y, w) = rng.normal(size=2), rng.normal(size=3), rng.normal(size=2)
    model = pv.Model()
    a = model.add("a", pv.Discrete([0, 1], first))
    b = model.add("b", pv.Discrete([0, 1, 2], second, given=[a]))
    x = model.add("x", pv.Normal(pv.Switch((a, b), dict(np.ndenumerate(means))), 1))
    model.add("y", pv.Normal(pv.Switch(a, dict(enumerate(slopes))) * x, 1))
    model.add("w", pv.Normal(model.add("v", pv.Normal(pv.Switch(b, dict(enumerate(others))), 1)), 1))
    posterior = pv.parse(str(model)).update({"y": y, "w": w})

    slope = slopes[:, None]
    joint = (
        first[:, None]
        * second
        * stats.norm.pdf(y, slope * means, np.hypot(slope, 1))
        * stats.norm.pdf(w, others, 2**0.5)
    )
    chances, within = joint / joint.sum(), 1 / (1 + slope**2)
    centres = np.array(np.broadcast_arrays(within * (means + slope * y), (others + w) / 2)).reshape(2, -1)
    expected = np.cov(centres, aweights=chances.ravel(), ddof=0) + np.diag([np.sum(chances * within), 0.5])
    assert_allclose(posterior.joint("a", "b"), chances)
    assert_allclose(posterior.log_evidence, np.log(joint.sum()))
    assert_allclose([posterior["x"].mean, posterior["v"].mean], centres @ chances.ravel())
    assert_allclose(posterior.cov("x", "v"), expected, atol=1e-12)
    assert tuple(posterior.most_probable()[0].values()) == np.unravel_index(chances.argmax(), (2, 3))
    draws = posterior.draws(20_000, rng=seed)
    assert_allclose(np.cov(draws["x"], draws["v"]), expected, atol=0.06)


def test_partitions_that_do_not_interact_are_not_multiplied():
    lines = [f"z{k} = Discrete([1, 3], [0.5, 0.5])\nx{k} = Normal(0, z{k})" for k in range(40)]
    posterior = pv.parse("\n".join(lines)).update({f"x{k}": 0 for k in range(39)})
    assert_allclose([posterior["z38"].probs[0], posterior["z39"].probs[0]], [0.75, 0.5])
    with pytest.raises(pv.TooLargeError, match="joint states"):
        pv.parse("\n".join([*lines, f"total = {' + '.join(f'x{k}' for k in range(40))}"])).update()


def test_every_view_and_a_saved_copy(tmp_path):
    model = pv.parse(FAULT + "apart = Normal(1, 2)\nloss = Switch(fault, {'no': 0, 'yes': 100})")
    posterior = model.update(passes("short") | {"alarm": pv.Likelihood({"no": 1, "yes": 1})})
    posterior.save(tmp_path / "saved.previse")
    assert pv.Posterior.load(tmp_path / "saved.previse").to_dict() == posterior.to_dict()
    assert_allclose([posterior["loss"].mean, posterior["apart"].sd], [16, 2], atol=1e-5)
    assert_allclose(posterior.summary(0.9).loc[[("fault", "yes"), ("chance", "short")], "prior_mean"], [0.3, 0.06])
    assert "chance[long]" in str(posterior) and "chance[long]" in posterior._repr_html_()
    drawn = model.simulate(passes("short"), n=500, rng=0)
    assert not drawn["failures"][drawn["fault"] == "no"].any() and drawn["failures"].any()


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        ("y = Normal(Switch(z, {1: [0, 0], 3: [0, 0, 0]}), 1)", None, "y differs between states"),
        ("y = Beliefs(mean=0, sd=Switch(z, {1: 0, 3: 1}))", {"y": 0}, "some states fix"),
        ("y = Beliefs(mean=0, sd=1, corr=z == 1, over=[1, 2])", {"y": [0.3, 0.3]}, "some states fix"),
        ("e = Normal(0, 1)\ny = x + (z - 1) * e", {"x": 0.3, "y": 0.3}, "some states fix"),
        ("y = Normal(x, z - 1, over=rows)", {"y": [0.3, 0.3]}, "some states fix"),
        ("y = z == 1\nw = Normal(y, z - 1)", {"w": 1}, "some states fix"),
        ("y = Normal(Switch(x, {1: 0}), 1)", None, "'x' is not a discrete node"),
        ("y = Normal(z == 2, 1)", None, "z has no state 2"),
        ("y = Normal(0, z - 2)", None, "with z = 1"),
        ("y = Discrete([0, 1], [x, 1 - x])", None, "must be between 0 and 1"),
        ("", {"x": pv.Revision(mean=1, var=1)}, "cannot take a Revision"),
        ("", {"xx": pv.Revision(mean=1, var=1)}, "no node 'xx'"),
        ("reading = Normal(x, 1, over=rows)", {"readng": [1, 2]}, "readng"),
    ],
)
def test_faults_are_named(text, data, message):
    with pytest.raises(pv.PreviseError, match=message):
        pv.parse(SCALES + text).update(data)


def test_a_switch_needs_a_discrete_node():
    with pytest.raises(pv.ModelError, match="has none"):
        pv.parse("x = Normal(0, 1)\ny = Normal(Switch(x, {0: 1}), 1)").update()


@pytest.mark.parametrize("target", ["fault", "alarm"])
def test_a_test_is_worth_what_its_outcomes_would_show(target):
    now = pv.parse(FAULT).update(passes("short"))
    ranked = now.rank(target, {"kind": ["short", "long"], "runs": [3, 2]})
    for row in ranked.itertuples():
        outcomes = [
            now.update({"kind": [row.kind], "runs": [row.runs], "failures": [k]}) for k in range(int(row.runs) + 1)
        ]
        shifts = [
            np.exp(each.log_evidence - now.log_evidence) * (each[target].probs - now[target].probs) ** 2
            for each in outcomes
        ]
        assert_allclose(row.reduction, np.sum(shifts), rtol=1e-3)


def test_a_posterior_stored_in_the_first_format_opens(root):
    stored = pv.Posterior.load(root / "tests/files/format-1-discrete.previse")
    assert_allclose(stored["fault"].probs[1], 0.16 * 2.6 / (0.16 * 2.6 + 0.84 * 1.2), atol=1e-6)


def test_notes_are_harmless_when_only_another_part_is_observed():
    model = pv.parse(SCALES + "first = Normal(0 * t, z)\nsecond = Normal(x * t, 1)")
    assert_allclose(model.update({"t": [1], "first": [0], "note": ["ok"]})["z"].probs, [0.75, 0.25])


def test_an_observed_truth_about_states_is_a_finding():
    assert_allclose(pv.parse(SCALES + "wide = z > 2").update({"wide": 1})["z"].probs, [0, 1])


@pytest.mark.parametrize("ask", [lambda p: p.vary("x.sd", [1]), lambda p: p.diagnose(), lambda p: p.evaluate("x")])
def test_questions_that_need_a_single_state_are_refused(ask):
    with pytest.raises(pv.ModelError, match="no discrete nodes"):
        ask(pv.parse(SCALES).update())


def test_the_product_construction():
    model = pv.parse(FAULT)
    first = model.update(passes("short"), method="single-pass")
    assert_allclose([first["fault"].probs[1], *first["chance"].mean], [0.16, 0.016, 0.0224], atol=1e-9)
    assert_allclose(first["chance"]["short"].var, 0.16 * stats.beta(1, 9).moment(2) - 0.016**2)
    assert_allclose(first["alarm"].probs[1], 0.16 * 0.8 + 0.84 * 0.1)
    both = model.update(passes("short", "long"), method="single-pass")
    assert_allclose(both["fault"].probs[1], 0.104425, atol=5e-7)
    assert "products" in str(both) and not both.plan.exact
    assert_allclose(model.update(passes("short", failures=1), method="single-pass")["fault"].probs, [0, 1], atol=1e-9)
    with pytest.raises(pv.ModelError, match="only each part's means"):
        both["chance"].interval()


def test_rows_on_one_quantity_are_one_source_of_the_product_construction():
    model = pv.parse(SCALES + "y = Normal(x + z, 1, over=rows)")
    exact, single = (model.update({"y": [0.5, 2.0]}, method=each) for each in ("auto", "single-pass"))
    assert_allclose(
        [*single["z"].probs, single["x"].mean, single["x"].sd],
        [*exact["z"].probs, exact["x"].mean, exact["x"].sd],
        rtol=1e-5,
    )


def test_the_product_construction_refuses_a_probability_out_of_range():
    model = pv.parse("""
    z = Discrete([0, 1], [0.5, 0.5])
    p = Beliefs(mean=Switch(z, {0: 0.1, 1: 0.5}), sd=Switch(z, {0: 0.1, 1: 0.2}), corr=0.7, marginal="beta", over=5)
    k = Binomial(10, p)
    """)
    outcomes = set()
    for seed in range(12):
        try:
            probs = model.update({"k": np.random.default_rng(seed).integers(0, 8, 5)}, method="single-pass")["z"].probs
            outcomes.add(bool(0 <= probs[0] <= 1))
        except pv.IncoherentError as error:
            outcomes.add("probability" if "the probability" in str(error) else True)
    assert outcomes == {True, "probability"}


@pytest.mark.parametrize("sd", [0.5, 3])
def test_intervals_of_a_mixture_of_gammas(sd):
    text = f"s = Discrete([0, 1], [0.3, 0.7])\nx = Beliefs(Switch(s, {{0: 1, 1: 4}}), {sd}, marginal='gamma')"
    for chance in (0.001, 0.05, 0.5, 0.95):
        found = pv.parse(text).update()["x"].quantile(chance)
        below = [stats.gamma.cdf(found, (mean / sd) ** 2, scale=sd**2 / mean) for mean in (1, 4)]
        assert np.dot([0.3, 0.7], below) == pytest.approx(chance, rel=1e-3)
