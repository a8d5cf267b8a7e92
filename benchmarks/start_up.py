"""Waiting: importing the package, and the README's example with an empty kernel cache and with a full one."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import measure, report

EXAMPLE = Path(__file__).parent.parent / "examples" / "pumps"


def python(*arguments, **environment):
    settings = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | environment
    return lambda: subprocess.run([sys.executable, *arguments], env=settings, check=True, capture_output=True)


def main():
    report(
        "`import previse`",
        measure(python("-c", "import previse")),
        "importing NumPy",
        measure(python("-c", "import numpy")),
        "0.5×",
    )
    with tempfile.TemporaryDirectory() as cache:
        example = measure(
            python("-m", "previse", "update", EXAMPLE / "pumps.pv", EXAMPLE / "pumps.csv", PREVISE_CACHE=cache),
            9,
        )
    report(
        "The README's example",
        example,
        "importing statsmodels",
        measure(python("-c", "import statsmodels.api"), 9),
        "1×",
    )


if __name__ == "__main__":
    main()
