import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles.enumeration import marginal, random_network, weighted

import previse as pv

PAIR = """
x = Discrete(["no", "yes"], [0.9, 0.1])
y = Discrete(["no", "yes"], {"yes": {"yes": 0.8, "no": 0.2}, "no": [0.8, 0.2]}, given=[x])
"""
EITHER = """
a = Discrete(["no", "yes"], [0.5, 0.5])
b = Discrete(["no", "yes"], [0.5, 0.5])
c = NoisyOr({a: 1, b: 1})
d = Discrete(["no", "yes"], [0.5, 0.5])
"""


def test_a_likelihood_is_not_a_revision():
    model = pv.parse(PAIR)
    seen = model.update({"x": pv.Likelihood({"no": 0.3, "yes": 0.7})})
    assert_allclose([seen["x"].probs[1], seen["y"].probs[1]], [7 / 34, 11 / 34])
    revised = model.update({"x": pv.Revision(probs={"no": 0.3, "yes": 0.7})})
    assert_allclose([revised["x"].probs[1], revised["y"].probs[1]], [0.7, 0.62])


def test_a_later_revision_is_relative_to_the_posterior():
    revision = {"x": pv.Revision(probs={"no": 0.3, "yes": 0.7})}
    assert_allclose(pv.parse(PAIR).update({"y": "yes"}).update(revision)["x"].probs, [0.3, 0.7])
    assert_allclose(pv.parse(PAIR).update({"y": "yes"} | revision)["x"].probs, np.array([0.06, 0.56]) / 0.62)


def test_copies_are_not_taken_for_independent():
    model = pv.parse("""
r = Discrete([0, 1], [0.7, 0.3])
a = Discrete([0, 1], [[1, 0], [0, 1]], given=[r])
b = Discrete([0, 1], [[1, 0], [0, 1]], given=[r])
c = Discrete([0, 1], [[[1, 0], [1, 0]], [[1, 0], [0, 1]]], given=[a, b])
""")
    assert_allclose(model.update()["c"].probs, [0.7, 0.3])


def test_impossible_findings_are_named_and_no_others():
    with pytest.raises(pv.ImpossibleEvidenceError, match="a = 'no', b = 'no', c = 'yes' cannot"):
        pv.parse(EITHER).update({"a": "no", "d": "yes", "b": "no", "c": "yes"})
    with pytest.raises(pv.ImpossibleEvidenceError, match="a = 'no', a = 'yes'"):
        pv.parse(EITHER).update({"a": "no"}).update({"a": "yes"})


@pytest.mark.parametrize("order", ["alternating", "sorted"])
@pytest.mark.parametrize("count", [501, 3001])
def test_many_children_do_not_underflow(count, order):
    model = pv.Model()
    kind = model.add("kind", pv.Discrete([0, 1], [0.5, 0.5]))
    for k in range(count):
        first = k % 2 == 0 if order == "alternating" else k <= count // 2
        chances = (0.1, 0.2) if first else (0.2, 0.1)
        model.add(f"c{k}", pv.Discrete([False, True], [[1 - p, p] for p in chances], given=[kind]))
    posterior = model.update({f"c{k}": True for k in range(count)})
    assert_allclose(posterior["kind"].probs, [1 / 3, 2 / 3])
    assert_allclose(posterior.log_evidence, count // 2 * np.log(0.02) + np.log(0.15))


def test_the_most_probable_explanation_is_not_each_node_at_its_best():
    model = pv.parse("a = Discrete([0, 1], [0.4, 0.6])\nb = Discrete([0, 1], [[1, 0], [0.5, 0.5]], given=[a])")
    states, log_chance = model.update().most_probable()
    assert states == {"a": 0, "b": 0}
    assert_allclose(np.exp(log_chance), 0.4)


def test_a_noisy_or_of_many_causes_is_not_expanded():
    model = pv.Model()
    causes = [model.add(f"c{k}", pv.Discrete(["no", "yes"], [0.9, 0.1])) for k in range(200)]
    model.add("effect", pv.NoisyOr(dict.fromkeys(causes, 0.05), leak=0.01))
    off = 0.99 * 0.995**200
    assert_allclose(model.update()["effect"].probs, [off, 1 - off])
    assert_allclose(model.update({"effect": "no"})["c7"].probs[1], 0.095 / 0.995)


@pytest.mark.parametrize("seed", range(25))
def test_random_networks_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    model, joint = random_network(rng, most_states=5)
    states = np.unravel_index(rng.choice(joint.size, p=joint.ravel()), joint.shape)
    soft, *seen = rng.permutation(8)[: rng.integers(1, 4)]
    weights = rng.random(joint.shape[soft])
    joint = weighted(joint, soft, weights)
    for k in seen:
        joint = weighted(joint, k, np.arange(joint.shape[k]) == states[k])
    posterior = model.update(
        {f"n{k}": int(states[k]) for k in seen} | {f"n{soft}": pv.Likelihood(dict(enumerate(weights)))}
    )
    for k in range(8):
        assert_allclose(posterior[f"n{k}"].probs, marginal(joint, k), atol=1e-13)
    assert_allclose(posterior.log_evidence, np.log(joint.sum()))
    assert_allclose(posterior.joint("n6", "n0", "n3"), marginal(joint, 6, 0, 3), atol=1e-13)
    best, log_chance = posterior.most_probable()
    assert_allclose([joint[tuple(best.values())], np.exp(log_chance) * joint.sum()], joint.max())
    draws = posterior.draws(4000, rng=seed)
    drawn = np.zeros(joint.shape)
    np.add.at(drawn, tuple(each.astype(int) for each in draws.values()), 1)
    assert not drawn[joint == 0].any()
    assert_allclose(marginal(drawn, 1, 7), marginal(joint, 1, 7), atol=0.04)

    pair = marginal(joint, 0, 7)
    both, ranked = np.outer(pair.sum(1), pair.sum(0)), posterior.rank("n0", ["n7"])
    assert_allclose(ranked["bits"], np.sum(pair[pair > 0] * np.log2(pair[pair > 0] / both[pair > 0])), atol=1e-12)
    possible = pair[:, pair.sum(0) > 0]
    assert_allclose(ranked["reduction"], np.sum(possible**2 / possible.sum(0)) - np.sum(pair.sum(1) ** 2), atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_separated_nodes_are_independent(seed):
    model, joint = random_network(np.random.default_rng(seed), size=6)
    for a, b, c in itertools.permutations(range(6), 3):
        three = marginal(joint, a, b, c)
        if model.separated(f"n{a}", f"n{b}", given=f"n{c}"):
            assert_allclose(three * three.sum((0, 1)), three.sum(1)[:, None] * three.sum(0), atol=1e-14)
    blanket = model.markov_blanket("n2")
    assert model.separated("n2", {f"n{k}" for k in range(6)} - {"n2", *blanket}, blanket)


def test_questions_to_the_graph():
    model = pv.parse(EITHER)
    assert model.factorisation() == "p(a) p(b) p(c | a, b) p(d)"
    assert model.separated("a", "b") and not model.separated("a", "b", given="c")
    assert model.markov_blanket("a") == ["b", "c"]
    with pytest.raises(pv.ModelError, match="'e' is not a node"):
        model.markov_blanket("e")


def test_each_case_is_updated_alone(tmp_path):
    cases = pd.DataFrame({"id": [1, 2, 3, 4], "a": ["no", None, "no", "yes"], "c": ["yes", "yes", None, "no"]})
    cases.rename(columns=str.upper).to_csv(path := tmp_path / "cases.csv", index=False, sep=";", encoding="utf-8-sig")
    for given in (cases, path):
        each = pv.parse(EITHER).update_each(given, shared={"d": "yes"})
        assert_allclose(each["b"].probs[:, 1], [1, 2 / 3, 0.5, np.nan])
        assert_allclose(np.exp(each.log_evidence), np.array([0.25, 0.75, 0.5, 0]) / 2)
        assert each.status.tolist() == ["ok", "ok", "ok", "impossible findings"]
    assert (pv.parse(EITHER).update_each(cases, shared={"a": "no"}).status == "ok").tolist() == [True] * 3 + [False]


def test_integer_states_with_gaps_match_though_a_frame_makes_them_floats(tmp_path):
    model, cases = pv.parse("x = Discrete([10, 20], [0.25, 0.75])"), pd.DataFrame({"x": [20, None, 10]})
    cases.to_csv(tmp_path / "cases.csv")
    for given in (cases, tmp_path / "cases.csv"):
        assert_allclose(model.update_each(given)["x"].probs[:, 0], [0, 0.25, 1])


def test_saving_keeps_states_and_every_kind_of_evidence(tmp_path):
    model = pv.parse(PAIR + "z = Discrete([10, 20], [[0.5, 0.5], [0.1, 0.9]], given=[y])")
    model.save(tmp_path / "model.pv")
    assert pv.load(tmp_path / "model.pv") == model
    posterior = model.update({"x": pv.Revision(probs={"no": 0.3, "yes": 0.7}), "z": pv.Likelihood({10: 1, 20: 3})})
    posterior = posterior.update({"y": pv.Revision(probs={"no": 0.5, "yes": 0.5})}).update({"x": "yes"})
    posterior.save(tmp_path / "saved.previse")
    for copy in (pv.Posterior.load(tmp_path / "saved.previse"), pickle.loads(pickle.dumps(posterior))):
        assert copy.to_dict() == posterior.to_dict()
        assert copy["z"].states == [10, 20]


def test_pooling_joins_findings():
    model = pv.parse(EITHER)
    assert_allclose(pv.pool([model.update({"a": "no"}), model.update({"c": "yes"})])["b"].probs, [0, 1])


@pytest.mark.parametrize(
    ("more", "data", "message"),
    [
        ("", {"x": "yse"}, "x has no state 'yse'"),
        ("", {"xx": "yes"}, "no node 'xx'"),
        ("", {"x": ["yes", "no"]}, "use update_each"),
        ("", {"x": pv.Revision(mean=1, var=1)}, "x is discrete"),
        ("", {"x": pv.Revision(probs={"no": 0.5})}, "sum to 0.5"),
        ("", {"x": pv.Likelihood({"no": 1})}, "each of its states"),
        ("z = Discrete([0, 1], [0.5, 0.6])", None, r"z \(line 4\).*sum to 1"),
        ('z = Discrete([0, 1], {"no": [1, 0]}, given=[x])', None, "nothing for x = 'yes'"),
        ('z = Normal(Switch(x, {"no": 0}), 1)', None, r"z \(line 4\).*nothing for x = 'yes'"),
    ],
)
def test_faults_are_named(more, data, message):
    model = pv.parse(PAIR + more)
    with pytest.raises(pv.PreviseError, match=message):
        model.update(data)
    assert model.check(data)


@pytest.mark.parametrize("evidence", [pv.Likelihood({0: 1, 1: 2}), pv.Revision(probs={0: 1})])
def test_discrete_evidence_about_a_number_is_refused(evidence):
    with pytest.raises(pv.PreviseError, match="discrete"):
        pv.parse("x = Normal(0, 1)").update({"x": evidence})


def test_a_network_too_dense_is_refused_before_anything_is_allocated():
    model = pv.Model()
    roots = [model.add(f"r{k}", pv.Discrete([0, 1], [0.5, 0.5])) for k in range(45)]
    for k, pair in enumerate(itertools.combinations(roots, 2)):
        model.add(f"c{k}", pv.Discrete([0, 1], np.full((2, 2, 2), 0.5), given=list(pair)))
    with pytest.raises(pv.TooLargeError, match="combinations of states"):
        model.update()


def test_a_table_with_many_parents_is_saved_and_opens(tmp_path):
    model, on = pv.Model(), np.random.default_rng(0).random((2,) * 11)
    roots = [model.add(f"r{k}", pv.Discrete([0, 1], [0.5, 0.5])) for k in range(11)]
    model.add("c", pv.Discrete([0, 1], np.stack([1 - on, on], -1), given=roots))
    model.update().save(tmp_path / "saved.previse")
    assert_allclose(pv.Posterior.load(tmp_path / "saved.previse")["c"].probs[1], on.mean())


def test_a_count_of_states_means_the_same_as_in_a_chain():
    model = pv.parse("a = Discrete(2, [0.3, 0.7])\nb = Discrete(2, [[0.9, 0.1], [0.2, 0.8]], given=a)")
    found = model.update({"b": 0})["a"]
    assert found.states == [0, 1]
    assert found.probs[0] == pytest.approx(0.27 / 0.41)
