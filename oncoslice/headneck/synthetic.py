"""A synthetic PET/CT of ellipsoids, from the top of the head to the thighs, for the demo and tests."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.io.write import write_image
from oncoslice.imaging.suv.conversion import SuvConversion

Vector3 = tuple[float, float, float]


@dataclass(frozen=True)
class Ellipsoid:
    """An axis-aligned structure with a uniform CT value and SUV."""

    center: Vector3
    """In LPS, with the top of the head at S = 0."""
    radii: Vector3
    hounsfield: float
    suv: float


BRAIN = Ellipsoid((0, 0, -78), (64, 80, 62), 35, 8.0)
BLADDER = Ellipsoid((0, -20, -800), (35, 30, 28), 10, 20.0)
PRIMARY = Ellipsoid((14, -30, -178), (15, 13, 17), 60, 11.0)
NODE = Ellipsoid((-38, 4, -206), (8, 9, 11), 55, 7.0)
BODY = (
    Ellipsoid((0, 10, -600), (170, 110, 345), -100, 0.35),
    Ellipsoid((0, 10, -600), (158, 98, 335), 45, 0.8),
    Ellipsoid((0, 10, -335), (195, 70, 60), 45, 0.7),
    Ellipsoid((0, 0, -215), (66, 68, 110), -100, 0.35),
    Ellipsoid((0, -5, -108), (80, 100, 108), -100, 0.35),
    Ellipsoid((0, -5, -108), (76, 96, 104), 45, 0.9),
    Ellipsoid((0, 0, -215), (59, 61, 110), 45, 0.9),
    Ellipsoid((0, 0, -78), (71, 87, 69), 900, 0.5),
    BRAIN,
    Ellipsoid((0, 28, -480), (16, 15, 330), 450, 1.4),
    Ellipsoid((-4, -22, -235), (9, 8, 75), -1000, 0.2),
    Ellipsoid((75, 10, -440), (50, 62, 95), -820, 0.4),
    Ellipsoid((-75, 10, -440), (50, 62, 95), -820, 0.4),
    Ellipsoid((22, -25, -485), (42, 38, 42), 45, 3.5),
    Ellipsoid((-55, 0, -590), (82, 70, 62), 60, 2.3),
    BLADDER,
)


def render_ellipsoids(
    ellipsoids: tuple[Ellipsoid, ...], grid: Grid, quantity: str, background: float
) -> np.ndarray:
    """Rasterize ellipsoids.

    Args:
        ellipsoids: The structures. Later ones cover earlier ones.
        grid: A grid whose axes are L, P and S.
        quantity: The attribute to render, "suv" or "hounsfield".
        background: The value outside all ellipsoids.

    Returns:
        A float32 array in (z, y, x) order.
    """
    volume = np.full(grid.size[::-1], background, np.float32)
    positions = [grid.affine[a, 3] + grid.spacing[a] * np.arange(grid.size[a]) for a in range(3)]
    for ellipsoid in ellipsoids:
        squared_offsets = [
            ((positions[a] - ellipsoid.center[a]) / ellipsoid.radii[a]) ** 2 for a in (2, 1, 0)
        ]
        index_ranges = [np.flatnonzero(offsets <= 1) for offsets in squared_offsets]
        if all(indices.size for indices in index_ranges):
            slices = tuple(slice(indices[0], indices[-1] + 1) for indices in index_ranges)
            inside = sum(np.ix_(*map(np.take, squared_offsets, index_ranges))) <= 1
            volume[slices][inside] = getattr(ellipsoid, quantity)
    return volume


def generate_patient(
    lesions: tuple[Ellipsoid, ...] = (PRIMARY, NODE),
    extent: tuple[float, float] = (-900, 15),
    ct_spacing: Vector3 = (2.0, 2.0, 3.0),
    seed: int = 0,
) -> dict[str, sitk.Image]:
    """Generate a synthetic PET/CT.

    Args:
        lesions: The structures to add to the body.
        extent: The range of the scans along S, in millimeters.
        ct_spacing: The CT's voxel spacing.
        seed: The seed of the noise.

    Returns:
        The "ct", and the "pet" in SUVbw with a resolution of 7 mm, on different grids.
    """
    rng, ellipsoids = np.random.default_rng(seed), (*BODY, *lesions)
    corners = np.array([(-210, -130, extent[0]), (210, 135, extent[1])])
    pet_grid, ct_grid = Grid.from_points(corners, (4.0, 4.0, 3.3)), Grid.from_points(corners, ct_spacing)
    suv = render_ellipsoids(ellipsoids, pet_grid, "suv", 0)
    suv += 0.45 * np.sqrt(suv) * rng.standard_normal(suv.shape, np.float32)
    suv = ndimage.gaussian_filter(suv, 3.0 / pet_grid.spacing[::-1]).clip(min=0)
    hounsfield = render_ellipsoids(ellipsoids, ct_grid, "hounsfield", -1000).astype(np.int16)
    body = hounsfield > -1000
    hounsfield[body] += rng.integers(-15, 16, np.count_nonzero(body), np.int16)
    return {"ct": from_array(hounsfield, ct_grid), "pet": from_array(suv, pet_grid)}


def create_demo_request(directory: Path) -> HeadNeckRequest:
    """Write a synthetic PET/CT, and create its request.

    Args:
        directory: Output directory for the NRRD files.

    Returns:
        A request with a point in each lesion.
    """
    files = {name: directory / f"synthetic_{name}.nrrd" for name in ("pet", "ct")}
    for name, image in generate_patient().items():
        write_image(image, files[name], SuvConversion("generated in SUVbw").fields if name == "pet" else None)
    return HeadNeckRequest(files["pet"], files["ct"], (PRIMARY.center, NODE.center))
