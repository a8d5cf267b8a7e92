"""A damaged network file is read or refused, and nothing else comes of it."""

import gzip
import re

import numpy as np
import pytest

import previse as pv

SWAPS = ["", "-1", "0", "1e400", "nan", "99999999999", "(", "}", "<", '"', "null", "[]", "x", "\x00"]


@pytest.mark.parametrize(
    "name", ["asia.bif.gz", "dog-problem.xml", "chest_clinic.net", "Pinball.xdsl", "Grids_12.uai", "ecoli70.json"]
)
def test_damage(real_data, tmp_path, name):
    sound, ending = real_data / "networks" / name, name.split(".")[1]
    content = gzip.decompress(sound.read_bytes()) if sound.suffix == ".gz" else sound.read_bytes()
    tokens, rng = re.findall(r"[\w.]+|\s+|.", content.decode()), np.random.default_rng(0)
    places, refused = [k for k, each in enumerate(tokens) if each.strip()], 0
    for _ in range(250):
        damaged, path = list(tokens), tmp_path / f"damaged.{ending}"
        for place in rng.choice(places, rng.integers(1, 3)):
            damaged[place] = str(rng.choice(SWAPS)) if rng.random() < 0.6 else tokens[rng.choice(places)]
        path.write_text("".join(damaged), "utf-8")
        try:
            pv.load(path).update()
        except pv.PreviseError:
            refused += 1
    assert refused > 25
