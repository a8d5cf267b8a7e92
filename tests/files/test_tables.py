"""Tables as people save them."""

import pytest
from numpy.testing import assert_allclose

import previse as pv
from previse.files.text import replacing

MODEL = pv.parse('rate = Beliefs(1, 1, marginal="gamma", over=pump)\nfailures = Poisson(rate * run_time)')
CLEAN = "pump,failures,run_time\nA,1,0.5\nGenève,3,1.25\n"


def update(tmp_path, content, model=MODEL):
    path = tmp_path / "tests.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return model.update(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        "Pump tests, 2026\n\n" + CLEAN + ",,\n\n",
        CLEAN.replace("\nG", "\n\nG").replace("pump,failures,run_time", "Pump,FAILURES,Run time"),
        CLEAN.replace("\n", ",\n"),
        'pump,note,failures,run_time\n"A","worn, ""badly""\nnow",1.0,5e-1\nGenève,,3,1.25',
    ],
)
def test_the_same_table_saved_in_many_ways(tmp_path, content):
    rate = update(tmp_path, content)["rate"]
    assert rate.labels == ["A", "Genève"]
    assert_allclose(rate.mean, [2 / 1.5, 4 / 2.25])


@pytest.mark.parametrize("labels", [["007", "7", "NA"], ["1.10", "1.1", "1"], [3, 1, 2]])
def test_labels_stay_as_typed(tmp_path, labels):
    assert (
        update(tmp_path, "pump,failures,run_time\n" + "".join(f"{each},0,1\n" for each in labels))["rate"].labels
        == labels
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "B,2\n", "line 4 of tests.csv has 2 cells"),
        (CLEAN + "B,2,1,5\n", "line 4 of tests.csv has 4 cells"),
        (CLEAN + "\nB,two,1\n", "line 5 of tests.csv: 'two' in column 'failures'"),
        (CLEAN + 'B,2,"1,250"\n', "line 4.*thousands"),
        (CLEAN + 'B,2,"1\nC,1,1\n', "line 4.*quote"),
        (CLEAN.encode("cp1252"), "line 3.*--encoding"),
        (CLEAN.encode("utf-16"), "utf-16"),
        ("pump,failures,failures,run_time\nA,1,2,3\n", "two columns named 'failures'"),
        ("pump,failures,run_time\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_faults_name_their_line(tmp_path, content, message):
    with pytest.raises(pv.DataError, match=message):
        update(tmp_path, content)


def test_a_named_encoding(tmp_path):
    (tmp_path / "old.csv").write_bytes(CLEAN.encode("cp1252"))
    assert MODEL.update(pv.read_table(tmp_path / "old.csv", "cp1252"))["rate"].labels == ["A", "Genève"]


def test_a_column_fixes_a_node_with_children_only_if_asked(tmp_path):
    content, text = "x,y\n1,2\n", "x = Normal(0, 1, over=rows{})\ny = Normal(x, 1)"
    with pytest.raises(pv.DataError, match="observed='x'"):
        update(tmp_path, content, pv.parse(text.format("")))
    assert update(tmp_path, content, pv.parse(text.format(", observed='x'")))["x"].sd == 0


def test_an_interrupted_write_loses_nothing(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
