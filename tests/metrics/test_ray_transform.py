"""The transform of points on rays, against the direct sum."""

import numpy as np
import pytest

from fgsweep.metrics.bins import ComovingBox
from fgsweep.metrics.ray_transform import RayTransform


def compute_direct_sum(masses, directions, distances_mpc, box):
    factors = []
    for axis in range(3):
        harmonics = np.arange(box.shape[axis] // 2 + 1)[:, None]
        phases = harmonics * box.fundamental_k[axis] * np.outer(directions[:, axis], distances_mpc).ravel()
        factors.append(np.vstack([np.where(harmonics, np.sqrt(2) * np.cos(phases), 1), np.sqrt(2) * np.sin(phases)]))
    x, y, z = factors
    return np.array([(x * row) @ y.T for row in z * masses.ravel()])


@pytest.mark.parametrize(
    ("half_angle_deg", "distances_mpc", "shape"),
    [
        pytest.param(5, np.linspace(1500, 1300, 20), (21, 17, 15), id="narrow"),
        pytest.param(15, np.linspace(2000, 700, 60), (15, 13, 161), id="several segments"),
        pytest.param(180, np.linspace(900, 600, 10), (17, 19, 21), id="all sky"),
        pytest.param(30, np.linspace(400, 0, 30), (15, 15, 21), id="to the observer"),
        pytest.param(10, np.array([3000, 1000]), (21, 21, 3), id="two distant shells"),
        pytest.param(0.01, np.array([1000, 999.99]), (3, 3, 3), id="tiny"),
    ],
)
@pytest.mark.parametrize("ray_count", [1, 100])
def test_modes_match_direct_sum(rng, half_angle_deg, distances_mpc, shape, ray_count):
    cosines = rng.uniform(np.cos(np.radians(half_angle_deg)), 1, 100)
    transverse = np.sqrt(1 - cosines**2) * np.exp(2j * np.pi * rng.random(100))
    directions = np.column_stack([transverse.real, transverse.imag, cosines])
    box = ComovingBox(shape, tuple(1.1 * np.ptp(directions[:, None] * distances_mpc[:, None], axis=(0, 1))))
    directions = directions[:ray_count]
    masses = rng.normal(size=(ray_count, len(distances_mpc))).astype(np.float32)
    actual = RayTransform(directions, distances_mpc, box, np.abs(directions) @ box.max_k).compute_modes(masses)
    expected = compute_direct_sum(masses, directions, distances_mpc, box)
    assert np.linalg.norm(actual - expected) < 1.5e-3 * np.linalg.norm(expected)
