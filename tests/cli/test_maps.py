import json

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose

from previse.api import maps
from previse.cli.app import main

AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -4], [0, 0, 3, 7], [0, 0, 0, 1.0]])
DECAY = "S0 = Uniform(0, 9000)\nT2 = Uniform(0.005, 0.5)\nsmall = T2 / 40\ny = Normal(S0 * B1 * exp(-TE / T2), 10)\n"
TIMES = (0.02, 0.04, 0.06)


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(each) for each in arguments])
    return stopped.value.code


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """An int16 file for each echo, out of order. Half the signal is lost to B1."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "decay.pv").write_text(DECAY)
    for k, time in enumerate(TIMES):
        volume = np.full((3, 2, 2), round(1500 * np.exp(-time / 0.028)), np.int16)
        volume[0, 0, 0] = 0
        nibabel.save(nibabel.Nifti1Image(volume, AFFINE), f"echo{k}.nii.gz")
        (tmp_path / f"echo{k}.json").write_text(json.dumps({"EchoTime": time}))
    nibabel.save(nibabel.Nifti1Image(np.full((3, 2, 2), 0.5), AFFINE), "b1.nii")
    nibabel.save(nibabel.Nifti1Image((np.arange(12) < 11).reshape(3, 2, 2).astype(np.uint8), AFFINE), "mask.nii")
    return ["echo2.nii.gz", "echo0.nii.gz", "echo1.nii.gz", "--input", "B1=b1.nii", "--mask", "mask.nii"]


def read(path):
    return nibabel.load(f"{path}.nii.gz").get_fdata().ravel()


def test_maps_are_floats_in_the_scans_geometry(scan, capsys):
    assert run("map", "decay.pv", *scan, "--out", "maps") == 0
    assert "1 no data, 10 ok" in capsys.readouterr().out
    assert read("maps/status").tolist() == [2] + [1] * 10 + [0]
    assert_allclose(
        [read("maps/S0_mean"), read("maps/small_mean")],
        np.outer([3000, 0.0007], [np.nan, *[1] * 10, np.nan]),
        rtol=0.01,
    )
    assert (read("maps/T2_lower")[1:11] < 0.028).all() and (read("maps/T2_upper")[1:11] > 0.028).all()
    assert_allclose(nibabel.load("maps/T2_sd.nii.gz").affine, AFFINE)


def test_an_interrupted_run_resumes(scan, monkeypatch, tmp_path):
    monkeypatch.setattr(maps, "SLAB", 4)
    assert run("map", "decay.pv", *scan, "--out", "whole") == 0
    calls, update_each = [], maps.update_each

    def interrupted(cases):
        calls.append(len(cases))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return update_each(cases)

    monkeypatch.setattr(maps, "update_each", interrupted)
    assert run("map", "decay.pv", *scan, "--out", "maps") == 130 and not list(tmp_path.glob("maps/*.gz"))
    assert run("map", "decay.pv", *scan, "--out", "maps") == 0 and calls == [4, 4, 3, 3]
    np.testing.assert_array_equal(read("maps/T2_mean"), read("whole/T2_mean"))


def test_models_are_compared_in_every_voxel(scan, tmp_path, capsys):
    (tmp_path / "level.pv").write_text(DECAY.replace("-TE / T2", "0 * TE * T2"))
    assert [run("map", f"{name}.pv", *scan, "--out", name) for name in ("decay", "level")] == [0, 0]
    assert run("compare", "decay", "level", "--out", "odds") == 0
    assert "decay in 10" in capsys.readouterr().out and (read("odds/decay_probability")[1:11] > 0.99).all()
    assert run("compare", "decay", "level", "--out", "level.pv/odds") != 0
    assert "cannot be made" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--input", "TE=1,2"], "3 volumes"),
        (["--input", "te=1,2,3"], "Did you mean 'TE'"),
        (["--mask", "moved.nii"], "grid of"),
        (["decay.pv.nii"], "cannot be read"),
    ],
)
def test_faults_are_named(scan, more, message, capsys):
    nibabel.save(nibabel.Nifti1Image(np.ones((3, 2, 2)), np.eye(4)), "moved.nii")
    assert run("map", "decay.pv", *scan, *more, "--out", "maps") == 2 and message in capsys.readouterr().err
