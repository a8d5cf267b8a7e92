import gzip
import json

import numpy as np
import pyagrum
import pytest
from numpy.testing import assert_allclose

import previse as pv

BIF = """network tiny { }
variable rain { type discrete [ 2 ] { yes, no }; }
variable wet-grass { type discrete [ 2 ] { yes, no }; }
probability ( rain ) { table 0.2, 0.8; }
probability ( wet-grass | rain ) {
  (no) 0.1, 0.9; // not in the order declared
  (yes) 0.7, 0.3;
}
"""


def leaf_findings(model):
    drawn = model.simulate(rng=0)
    return {name: drawn[name] for name in [name for name, below in model.graph.children.items() if not below][::4]}


@pytest.mark.parametrize(
    "name",
    [
        f"{each}.bif.gz"
        for each in ["alarm", "andes", "asia", "diabetes", "hepar2", "munin", "pigs", "water", "win95pts"]
    ]
    + ["alarm.bifxml", "dog-problem.xml"],
)
def test_public_networks_agree_with_pyagrum(real_data, tmp_path, name):
    path, plain = real_data / "networks" / name, tmp_path / name.removesuffix(".gz").replace(".xml", ".bifxml")
    plain.write_bytes(gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes())
    model, network = pv.load(path), pyagrum.loadBN(str(plain))
    findings, engine = leaf_findings(model), pyagrum.LazyPropagation(network)
    engine.setEvidence({node: str(state) for node, state in findings.items()})
    posterior = model.update(findings)
    # pyAgrum reads single precision, and does not rescale rounded rows.
    for node in posterior:
        assert_allclose(posterior[node].probs, engine.posterior(node).tolist(), atol=1e-5)


@pytest.mark.parametrize("name", ["child.bif.gz", "chest_clinic.net", "hugin_experience.net", "dog-problem.xml"])
@pytest.mark.parametrize("ending", ["bif", "xmlbif.gz", "pv"])
def test_what_is_written_reads_back(real_data, tmp_path, name, ending):
    model = pv.load(real_data / "networks" / name)
    model.save(tmp_path / f"copy.{ending}")
    findings = leaf_findings(model)
    before, after = model.update(findings), pv.load(tmp_path / f"copy.{ending}").update(findings)
    assert list(before) == list(after)
    for node in before:
        assert before[node].states == after[node].states
        assert_allclose(before[node].probs, after[node].probs, atol=1e-14)


def test_hugin_and_bif_give_the_same_chest_clinic(real_data):
    chances = [
        sorted(
            float(each["probs"][0])
            for each in pv.load(real_data / "networks" / name).update().to_dict()["nodes"].values()
        )
        for name in ("chest_clinic.net", "asia.bif.gz")
    ]
    assert_allclose(*chances)


@pytest.mark.parametrize(
    ("name", "reason"), [("Pinball.xdsl", "influence diagram"), ("hugin_unnormalised.net", "sum to 1")]
)
def test_refusals_give_their_reason(real_data, name, reason):
    with pytest.raises(pv.PreviseError, match=reason):
        pv.load(real_data / "networks" / name)


@pytest.mark.parametrize("name", ["ecoli70.json", "arth150.json"])
def test_gaussian_networks_have_the_moments_of_their_regressions(real_data, name):
    stated = json.loads((real_data / "networks" / name).read_text())
    names, size = stated["nodes"], len(stated["nodes"])
    slopes, intercepts, variances = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    for k, node in enumerate(names):
        terms, variances[k] = stated["cpds"][node]["coefficients"], stated["cpds"][node]["variance"][0]
        intercepts[k] = terms["(Intercept)"][0]
        for parent in stated["cpds"][node]["parents"]:
            slopes[k, names.index(parent)] = terms[parent][0]
    effects, prior = np.linalg.inv(np.eye(size) - slopes), pv.load(real_data / "networks" / name).update()
    assert_allclose([prior[node].mean for node in names], effects @ intercepts, atol=1e-8)
    assert_allclose([prior[node].var for node in names], effects**2 @ variances)


@pytest.mark.parametrize("name", ["Grids_12.uai", "Promedus_24.uai"])
def test_markov_networks_agree_with_elimination(real_data, name):
    path = real_data / "networks" / name
    words = iter(path.read_text().split()[1:])
    sizes = [int(next(words)) for _ in range(int(next(words)))]
    scopes = [[int(next(words)) for _ in range(int(next(words)))] for _ in range(int(next(words)))]
    factors = [
        (s, np.reshape([float(next(words)) for _ in range(int(next(words)))], [sizes[k] for k in s])) for s in scopes
    ]
    seen = [int(each) for each in path.with_suffix(".uai.evid").read_text().split()]
    seen = seen[1 + (len(seen) % 2 == 0) :]
    factors += [([k], np.arange(sizes[k]) == state) for k, state in zip(seen[::2], seen[1::2], strict=True)]
    left = set(range(1, len(sizes)))
    while left:
        near = {k: sorted({j for scope, _ in factors if k in scope for j in scope}) for k in left}
        gone = min(left, key=lambda k: len(near[k]))
        union, product = near[gone], np.ones([sizes[k] for k in near[gone]])
        for scope, table in (each for each in factors if gone in each[0]):
            product = np.einsum(product, range(len(union)), table, [union.index(k) for k in scope], range(len(union)))
        summed = ([k for k in union if k != gone], product.sum(union.index(gone)) / product.max())
        factors, left = [each for each in factors if gone not in each[0]] + [summed], left - {gone}
    first = np.prod([np.broadcast_to(table, sizes[0]) for _, table in factors], axis=0)
    posterior = pv.load(path).update(path.with_suffix(".uai.evid"))
    assert_allclose(posterior[next(iter(posterior))].probs, first / first.sum(), atol=1e-10)


@pytest.mark.parametrize("content", [BIF.encode(), BIF.replace("\n", "\r\n").encode("utf-8-sig")])
def test_rows_are_read_by_name(tmp_path, content):
    (tmp_path / "tiny.BIF").write_bytes(content)
    assert_allclose(pv.load(tmp_path / "tiny.BIF").update()["wet-grass"].probs, [0.22, 0.78])


def test_xdsl_tables_go_by_parent_and_then_state(tmp_path):
    (tmp_path / "tiny.xdsl").write_text(
        '<smile><nodes><cpt id="a"><state id="y"/><state id="n"/><probabilities>0.2 0.8</probabilities></cpt>'
        '<cpt id="b"><state id="y"/><state id="n"/><parents>a</parents><probabilities>0.7 0.3 0.1 0.9</probabilities>'
        "</cpt></nodes></smile>"
    )
    assert_allclose(pv.load(tmp_path / "tiny.xdsl").update()["b"].probs, [0.22, 0.78])


@pytest.mark.parametrize("ending", ["bif", "xml", "xdsl", "net", "uai", "json", "bif.gz"])
@pytest.mark.parametrize("content", [b"", b"\xff\x00 nonsense", b"[1]", BIF[:190].encode()])
def test_damaged_files_are_refused(tmp_path, ending, content):
    (tmp_path / f"bad.{ending}").write_bytes(content)
    with pytest.raises(pv.PreviseError, match=r"bad\."):
        pv.load(tmp_path / f"bad.{ending}")
