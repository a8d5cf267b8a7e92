"""The scoreboard. It runs every workload, or those of the scripts that are named, and rewrites their rows in the docs.

Each has a process of its own, so that its first call is a first call.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
WORKLOADS = [
    "poisson_field",
    "unknown_spreads",
    *(f"gaussian_fields {each}" for each in ("small", "large", "tree")),
    "million_rates",
    "analysis",
    "discrete_networks",
    "discrete_networks large",
    "linear_chains",
    "markov_chains",
    *(f"relaxometry {each}" for each in ("many_voxels", "one_voxel", "maps", "evidence")),
    "start_up",
]


def rows_of(workload):
    script, *arguments = workload.split()
    lines = subprocess.check_output([sys.executable, HERE / f"{script}.py", *arguments], text=True).splitlines()
    print(*lines, sep="\n", flush=True)
    for row in (line for line in lines if line.startswith("| ")):
        ratio, target = map(float, re.search(r"(\S+)× \| (\S+)× \|$", row).groups())
        yield f"{row} {'met' if ratio >= target else '**missed**'} <!-- {workload} --> |\n"


def rewrite(workload, rows):
    before, table, after = re.match(
        r"(.*?\| Target \| \|\n[-|]+\n)((?:\|[^\n]*\n)*)(.*)", PAGE.read_text("utf-8"), re.S
    ).groups()
    kept = [row for row in table.splitlines(True) if f"<!-- {workload} -->" not in row]
    ordered = sorted([*kept, *rows], key=lambda row: WORKLOADS.index(re.search("<!-- (.*) -->", row)[1]))
    PAGE.write_text(before + "".join(ordered) + after, "utf-8")


if __name__ == "__main__":
    for workload in WORKLOADS:
        if not sys.argv[1:] or {workload, workload.split()[0]} & set(sys.argv[1:]):
            rewrite(workload, list(rows_of(workload)))
