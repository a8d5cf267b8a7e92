"""Workbooks, JSON, Parquet and packed text give what the plain table gives."""

import datetime
import gzip
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import previse as pv

MODEL = pv.parse('rate = Beliefs(1, 0.8, corr=0.3, marginal="gamma", over=pump)\nfailures = Poisson(rate[pump] * time)')
TABLE = {"pump": ["007", "NA", "Genève"], "time": [1.5, 2.25, 3.0], "failures": [1, None, 4]}
ROWS = [list(TABLE), *map(list, zip(*TABLE.values(), strict=True))]
RECORDS = [dict(zip(TABLE, row, strict=True)) for row in ROWS[1:]]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


WRITERS = {
    "plain.xlsx": lambda path: workbook(path, data=ROWS),
    "titled.xlsx": lambda path: workbook(
        path, notes=[["Read me"]], data=[["Pump log"], [], [" Pump", "TIME ", "Failures"], ROWS[1], [], *ROWS[2:]]
    ),
    "records.json": lambda path: path.write_text(json.dumps(RECORDS)),
    "columns.json": lambda path: path.write_text(json.dumps(TABLE, ensure_ascii=False), "utf-8-sig"),
    "lines.jsonl": lambda path: path.write_text("".join(json.dumps(each) + "\n" for each in RECORDS)),
    "table.parquet": lambda path: pd.DataFrame(TABLE).to_parquet(path),
    "packed.csv.gz": lambda path: path.write_bytes(gzip.compress(pd.DataFrame(TABLE).to_csv(index=False).encode())),
    "CAPITALS.XLSX": lambda path: workbook(path, data=ROWS),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same(tmp_path, name):
    WRITERS[name](tmp_path / name)
    found = MODEL.update(tmp_path / name)["rate"]
    assert found.labels == TABLE["pump"]
    np.testing.assert_array_equal(found.mean, MODEL.update(TABLE)["rate"].mean)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(pv.DataError, match=name):
        MODEL.update(path)


def test_a_workbooks_faults_name_their_place(tmp_path):
    with pytest.raises(pv.DataError, match=r"4 of bad\.xlsx"):
        MODEL.update(workbook(tmp_path / "bad.xlsx", data=[["Title"], *ROWS[:2], ["b", 1, -1]]))
    with pytest.raises(pv.DataError, match=r"C2 .* formula"):
        MODEL.update(workbook(tmp_path / "unworked.xlsx", data=[ROWS[0], ["a", 1, "=1+1"], ROWS[1]]))
    with pytest.raises(pv.DataError, match="no sheet 'other'"):
        MODEL.update(pv.read_table(workbook(tmp_path / "one.xlsx", data=ROWS), sheet="other"))


def test_a_workbooks_dates_are_times(tmp_path):
    days = [datetime.datetime(2020, 1, 2), datetime.datetime(2020, 1, 2, 12), datetime.datetime(2020, 2, 1)]
    path = workbook(tmp_path / "log.xlsx", data=[["t", "y"], *zip(days, [1, 2, 4], strict=True)])
    text = "x = RandomWalk(1, over=t, step={})\ny = Normal(x[t], 1)"
    expected = pv.parse(text.format(1)).update({"t": [0, 0.5, 30], "y": [1, 2, 4]})
    np.testing.assert_allclose(pv.parse(text.format('"1 day"')).update(path)["x"].mean, expected["x"].mean)


def test_a_station_file(tmp_path):
    (tmp_path / "station.txt").write_text(
        "Somewhere\nLocation: 1E 2N\n   yyyy  mm   tmax    tmin      af    rain     sun\n"
        "              degC    degC    days      mm   hours\n"
        "   2000   1    8.5*    2.0       4    60.0     ---\n"
        "   2000   2    ---     1.0       6    40.0    70.0#  Provisional\n"
        "   2000   3   10.5     3.0       2    50.0    90.0\n"
    )
    assert pv.parse("x = Flat()\ntmax = Normal(x, 1)").update(tmp_path / "station.txt")["x"].mean == pytest.approx(9.5)
