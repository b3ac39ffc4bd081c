"""A small PET of three spheres on a background of SUV 1."""

import numpy as np

from oncoslice.imaging.geometry import Grid, from_array

GRID = Grid.from_axes((41, 31, 101), np.diag([2.5] * 3), (-50, -37.5, 0))
CENTERS = ((-15, 0, 40), (25, 0, 70), (0, 0, 220))
CENTERS_RAS = tuple((-left, -posterior, superior) for left, posterior, superior in CENTERS)
RADII_MM, PEAK_SUV = (18, 12, 10), 11


def create_pet(centers=CENTERS, radii=RADII_MM):
    """Each sphere's SUV falls from `PEAK_SUV` to 1 with the square of the radius."""
    points = GRID.to_points(np.moveaxis(np.indices(GRID.size[::-1])[::-1], 0, -1))
    profiles = [1 - np.square(points - c).sum(axis=-1) / r**2 for c, r in zip(centers, radii, strict=False)]
    noise = np.random.default_rng(0).normal(0, 0.01, GRID.size[::-1])
    return from_array(
        (1 + (PEAK_SUV - 1) * np.max(profiles, axis=0).clip(0) + noise).astype(np.float32), GRID
    )
