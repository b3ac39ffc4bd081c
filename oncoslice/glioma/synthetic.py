"""A synthetic post-operative patient for the demo, the sample data and self-tests."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from oncoslice.glioma.compartments import CAVITY, COMPARTMENTS, ENHANCING, FLAIR
from oncoslice.glioma.request import GliomaRequest
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.imaging.io.write import write_image

GRID = Grid.from_points(np.array([(-75.0, -90, -68), (75, 90, 68)]), 1.25)
TISSUES = {  # T1ce, T1, FLAIR, T2
    "white": (440, 440, 360, 320),
    "gray": (370, 340, 440, 450),
    "fluid": (150, 130, 110, 900),
    "vessel": (950, 330, 300, 250),
    "edema": (350, 330, 720, 680),
    "enhancing": (820, 340, 640, 580),
    "necrosis": (240, 230, 560, 820),
    "blood": (640, 630, 620, 380),
    "air": (20, 20, 20, 20),
}
TUMOR = np.array([33.0, -24, 16])


def generate_patient(seed: int = 0) -> dict[str, sitk.Image]:
    """Generate skull-stripped scans after a subtotal resection, and a moved pre-op scan.

    Args:
        seed: Seed of the random number generator.

    Returns:
        The images "t1ce", "t1", "flair", "t2", "preop_t1ce" and "preop_mask", and the post-op label map
        "truth", all on `GRID`.
    """
    rng = np.random.default_rng(seed)
    x, y, z = (
        (GRID.affine[axis, 3] + GRID.spacing[axis] * np.arange(GRID.size[axis], dtype=np.float32))
        .astype(np.float32)
        .reshape([-1 if axis == other else 1 for other in (2, 1, 0)])
        for axis in range(3)
    )

    def get_radius(center: np.ndarray | tuple[float, ...], radii: tuple[float, float, float]) -> np.ndarray:
        """Return the normalized radius, which is 1 on the surface of the ellipsoid."""
        return np.asarray(
            np.sqrt(sum(((p - c) / r) ** 2 for p, c, r in zip((x, y, z), center, radii, strict=True)))
        )

    folds, coarse, fine = (_sample_field(rng, scale_mm) for scale_mm in (7.5, 12, 4))
    brain_radius = get_radius((0, 0, 0), (66, 82, 60))
    brain = brain_radius < 1
    sulci = (np.abs(folds) < 0.6 * (brain_radius - 0.68)) | ((np.abs(x) < 1) & (brain_radius > 0.45))
    veins = sulci & (np.abs(coarse) < 0.14) & (get_radius(TUMOR, (40, 46, 40)) > 1)
    plexus = np.minimum(*(get_radius((offset, 12, 2), (1.8, 14, 1.8)) for offset in (-9, 9))) < 1
    healthy = [
        ("gray", (brain_radius > 0.95) | (np.abs(folds) < 2.2 * (brain_radius - 0.55)) | (np.abs(x) < 3)),
        ("fluid", sulci),
        (
            "fluid",
            np.minimum(*(get_radius((offset, 4, 4), (6, 27, 8)) for offset in (-9, 9))) + 0.08 * coarse < 1,
        ),
        ("vessel", ((np.abs(x) < 2.5) & (brain_radius > 0.95) & (z > -10)) | veins | plexus),
    ]
    mass = get_radius(TUMOR, (18, 21, 17)) + 0.07 * coarse
    edema = (get_radius(TUMOR + np.array([-2, 8, 0]), (25, 34, 24)) + 0.12 * coarse < 1) & brain
    rim = (mass < 1) & (mass + 0.05 * fine > 0.68)
    spared = get_radius(TUMOR + np.array([-6, 18, 0]), (12, 11, 12)) < 1
    cavity = (mass < 1.12) & ~(spared & (mass > 0.68)) & brain
    before = [*healthy, ("edema", edema), ("necrosis", mass < 1), ("enhancing", rim)]
    after = [*before, ("fluid", cavity), ("air", cavity & (y < TUMOR[1] - 14))]
    after.append(("blood", cavity & (get_radius(TUMOR + np.array([9, 6, -2]), (7, 8, 8)) + 0.1 * fine < 1)))

    names = ("t1ce", "t1", "flair", "t2")
    images = {name: _render_scan(after, index, brain, fine, rng) for index, name in enumerate(names)}
    pose = sitk.Euler3DTransform((0, 0, 0), 0.06, -0.03, 0.05, (3, -2, 2))
    images["preop_t1ce"] = resample(_render_scan(before, 0, brain, fine, rng), GRID, pose)
    images["preop_mask"] = resample(from_array(rim & brain, GRID), GRID, pose, labels=True)
    truth = np.zeros(brain.shape, np.uint8)
    for key, mask in ((FLAIR, edema), (ENHANCING, (mass < 1) & brain), (CAVITY, cavity)):
        truth[mask] = COMPARTMENTS[key].value
    return images | {"truth": from_array(truth, GRID)}


def _sample_field(rng: np.random.Generator, scale_mm: float) -> np.ndarray:
    """Return smooth noise of unit variance, with features of about `scale_mm`."""
    coarse = Grid.from_points(GRID.get_corners() * 1.1, scale_mm)
    noise = from_array(rng.standard_normal(coarse.size[::-1], np.float32), coarse)
    field = sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(resample(noise, GRID), scale_mm / 4))
    return np.asarray(field / field.std())


def _render_scan(
    layers: list[tuple[str, np.ndarray]],
    sequence: int,
    brain: np.ndarray,
    texture: np.ndarray,
    rng: np.random.Generator,
) -> sitk.Image:
    values = np.full(brain.shape, TISSUES["white"][sequence], np.float32)
    for tissue, mask in layers:
        values[mask] = TISSUES[tissue][sequence]
    values = sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(from_array(values, GRID), 0.8))
    values = values * (1 + 0.04 * texture) + 12 * rng.standard_normal(brain.shape, np.float32)
    return from_array((np.maximum(values, 1) * brain).astype(np.int16), GRID)


def create_demo_request(directory: Path) -> GliomaRequest:
    """Write a synthetic patient's scans, and create their request.

    Args:
        directory: Output directory for the NIfTI files.

    Returns:
        A request with the T1ce, T1, FLAIR and pre-op T1ce.
    """
    images = generate_patient()
    files = {name: directory / f"synthetic_{name}.nii.gz" for name in ("t1ce", "t1", "flair", "preop_t1ce")}
    for name, path in files.items():
        write_image(images[name], path)
    return GliomaRequest(files["t1ce"], files["t1"], files["flair"], preop_t1ce=files["preop_t1ce"])
