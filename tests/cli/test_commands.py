import csv
import json
import shutil

import pytest

from previse.cli.app import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, root):
    shutil.copytree(root / "examples/pumps", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, *capsys.readouterr()

    return run


def test_json_and_csv_hold_the_same_full_precision(run, tmp_path):
    code, out, _ = run("update pumps.pv pumps.csv --json --out out.csv")
    result, rows = json.loads(out), list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert code == 0 and result["log_evidence"] == pytest.approx(-33.2366, abs=1e-4)
    assert result["nodes"]["rate"]["labels"] == list(range(1, 11))
    assert [float(row["mean"]) for row in rows] == result["nodes"]["rate"]["mean"]


def test_a_refusal_exits_with_2_and_writes_nothing(run, tmp_path):
    (tmp_path / "bad.csv").write_text("pump,failures,time\n1,-1,2\n")
    code, out, err = run("update pumps.pv bad.csv --out out.csv")
    assert (code, out) == (2, "") and "line 2 of bad.csv" in err and "Traceback" not in err
    assert not (tmp_path / "out.csv").exists()
    assert run("update missing.pv")[0] == run("update pumps.pv pumps.csv --out pumps.csv")[0] == 2


def test_check_lists_all_the_problems(run, tmp_path):
    (tmp_path / "bad.pv").write_text(
        'a = Beliefs(1, sdd=2)\nr = Beliefs(-1, 1, marginal="gamma")\nfailures = Poisson(r * time)\n'
    )
    (tmp_path / "bad.csv").write_text("failures,time\n-1,2\n1,2\n0.5,x\n")
    code, _, err = run("check bad.pv bad.csv")
    assert code == 2
    for expected in (
        "a (line 1)",
        "r (line 2)",
        "line 2 of bad.csv",
        "line 4 of bad.csv: the observed",
        "line 4 of bad.csv: 'x'",
    ):
        assert expected in err
    assert run("check pumps.pv pumps.csv")[:2] == (0, "No problems found.\n")
    assert run("check pumps.pv")[0] == 0


def test_a_simulated_table_can_be_updated_with(run):
    assert run("simulate pumps.pv pumps.csv --seed 1 --out fake.csv")[0] == 0
    assert run("update pumps.pv fake.csv")[1].startswith("Observed: failures (10 of 10).\nUnused columns: true_rate.")
    assert run("simulate pumps.pv pumps.csv --seed 1 -n 3") == run("simulate pumps.pv pumps.csv --seed 1 -n 3")
    assert len(json.loads(run("simulate pumps.pv pumps.csv -n 3 --json")[1])["nodes"]["rate"]["draws"]) == 3


def test_labels_are_not_written_as_formulae(run, tmp_path):
    (tmp_path / "odd.csv").write_text("pump,failures,time\n=1+1,1,2\n")
    run("update pumps.pv odd.csv --out out.csv")
    assert "rate,'=1+1," in (tmp_path / "out.csv").read_text()


def test_carrying_on_from_a_saved_posterior(run, tmp_path):
    (tmp_path / "more.csv").write_text("pump,failures,time\n7,0,4\n11,2,3\n")
    (tmp_path / "all.csv").write_text((tmp_path / "pumps.csv").read_text() + "7,0,4\n11,2,3\n")
    assert run("update pumps.pv pumps.csv --save state")[0] == run("update state more.csv --save state")[0] == 0
    assert run("update state --json") == run("update pumps.pv all.csv --json")
    assert "Observed: failures (10 of 12)" in run("update state --retract more.csv")[1]
    assert run("update state --method single-pass")[0] == run("update pumps.pv pumps.csv --save pumps.pv")[0] == 2


def test_rank_and_diagnose(run, tmp_path):
    (tmp_path / "tests.csv").write_text("Pump;time;Cost\n1;2;1\n9;2;1,5\n")
    ranked = json.loads(run("rank pumps.pv pumps.csv --target sum(rate) --candidates tests.csv --budget 2 --json")[1])
    assert [(row["pump"], row["cost"], row["chosen"]) for row in ranked] == [(9, 1.5, 1), (1, 1, 0)]
    assert "most moved rate[7]" in run("diagnose pumps.pv pumps.csv --target rate[7] --out sources.csv")[1]
    assert len((tmp_path / "sources.csv").read_text().splitlines()) == 11


def test_findings_on_a_network(run, tmp_path):
    (tmp_path / "net.pv").write_text(
        'x = Discrete(["no", "yes"], [0.9, 0.1])\ny = Discrete([10, 20], [[0.8, 0.2], [0.2, 0.8]], given=[x])'
    )
    code, out, _ = run("update net.pv --see y=20 --json --out out.csv --save net.previse")
    assert code == 0 and json.loads(out)["nodes"]["x"]["probs"] == pytest.approx([9 / 13, 4 / 13])
    assert (tmp_path / "out.csv").read_text().startswith("node,state,prior,probability\nx,no,0.")
    assert "y = 20, x = 'no'" in run("update net.previse --see x=no")[1]
    assert run("simulate net.pv -n 3")[1].count("\n") == 4
    assert json.loads(run("rank net.pv --target x --json")[1])[0]["node"] == "y"
    assert run("check net.pv")[0] == 0
    for line in ("update net.pv --see y", "update net.pv --see y=30", "diagnose net.pv", "update pumps.pv --see a=b"):
        assert run(line)[0] == 2


def test_an_example_is_copied_out_and_replaces_nothing(run, tmp_path):
    assert "sensor-log" in run("example")[1]
    assert run("example fusion")[0] == 0
    (tmp_path / "fusion/three.pv").write_text("mine")
    assert run("example fusion")[0] == 2 and (tmp_path / "fusion/three.pv").read_text() == "mine"
    assert "'fusion'" in run("example fusoin")[2]
