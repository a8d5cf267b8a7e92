import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's data sets, which are not ours to distribute."""
    folder = Path(os.environ.get("PREVISE_DATA", "no such folder"))
    if not folder.is_dir():
        if os.environ.get("CI"):
            pytest.fail("PREVISE_DATA must name the folder of real data in CI.")
        pytest.skip("PREVISE_DATA does not name a folder of real data.")
    return folder


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent
