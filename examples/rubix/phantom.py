"""Fit a made-up phantom of crossing fibres, from its fine scan alone and from both scans, and print the errors."""

import numpy as np

import previse as pv

rng, blocks = np.random.default_rng(0), 20


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


# In each block two bundles cross at 70°, and each fine voxel's fibres stray by about 4°.
along, across = np.linalg.qr(rng.normal(size=(blocks, 3, 2)))[0].transpose(2, 0, 1)
bundles = np.stack([along, np.cos(1.22) * along + np.sin(1.22) * across], axis=1)
fibres = unit(bundles[:, None] + 0.05 * rng.normal(size=(blocks, 4, 2, 3)))
fine_g, coarse_g = unit(rng.normal(size=(40, 3))), unit(rng.normal(size=(60, 3)))


def attenuation(gradients, b):
    return 0.35 * np.exp(-b * 1.2e-3) + np.array([0.38, 0.27]) @ np.exp(-b * 1.2e-3 * (fibres @ gradients.T) ** 2)


fine = 100 * attenuation(fine_g, 1000) + 7 * rng.normal(size=(blocks, 4, 40))
coarse = 400 * attenuation(coarse_g, 2000).mean(axis=1) + 7 * rng.normal(size=(blocks, 60))


def error(found):
    """The mean angle in degrees, with each voxel's two fibres paired in the better way."""
    axes = unit(np.stack([found[name].mean.reshape(blocks, 4, 3) for name in "uv"], axis=2))
    angles = np.degrees(np.arccos(np.minimum(abs(axes @ fibres.mT), 1)))
    return np.mean(np.minimum(angles[..., 0, 0] + angles[..., 1, 1], angles[..., 0, 1] + angles[..., 1, 0])) / 2


alone = pv.load("voxel.pv").update_each({"signal": fine.reshape(-1, 40)}, {"bval": 1000, "bvec": fine_g}, "laplace")
shared = {"fine_g": fine_g.T, "coarse_g": coarse_g.T}
fused = pv.load("block.pv").update_each({"fine": fine, "coarse": coarse}, shared, "laplace")
print(f"Fine scan alone: {error(alone):.1f}°. Both scans: {error(fused):.1f}°.")
