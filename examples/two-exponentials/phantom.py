"""Write a made-up scan, whose left half has one pool of water and whose right half has two."""

import json
from pathlib import Path

import nibabel
import numpy as np

times = np.linspace(0.005, 0.16, 16)
share = np.repeat([0.0, 0.35], 2)[:, None, None, None] * np.ones((4, 3, 1, 1))
signal = 100 * (share * np.exp(-times / 0.012) + (1 - share) * np.exp(-times / 0.08))
noisy = signal + np.random.default_rng(0).normal(size=signal.shape)
nibabel.save(nibabel.Nifti1Image(noisy, np.diag([2, 2, 2, 1.0])), "scan.nii.gz")
Path("scan.json").write_text(json.dumps({"EchoTime": times.tolist()}))
