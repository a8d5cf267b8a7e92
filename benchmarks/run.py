"""Every timing, each workload in a process of its own so that its first call is a first call."""

import subprocess
import sys
from pathlib import Path

WORKLOADS = [
    ["poisson_field.py"],
    ["gaussian_fields.py", "small"],
    ["gaussian_fields.py", "large"],
    ["gaussian_fields.py", "tree"],
    ["million_rates.py"],
    ["start_up.py"],
    ["analysis.py"],
    ["discrete_networks.py"],
    ["discrete_networks.py", "large"],
    ["linear_chains.py"],
    ["markov_chains.py"],
    ["unknown_spreads.py"],
    *(["relaxometry.py", each] for each in ("many_voxels", "one_voxel", "maps", "evidence")),
]

if __name__ == "__main__":
    for script, *arguments in WORKLOADS:
        subprocess.run([sys.executable, Path(__file__).parent / script, *arguments], check=True)
