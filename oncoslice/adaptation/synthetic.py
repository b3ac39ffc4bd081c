"""A small synthetic study: heads whose fluid is dark in one modality and bright in the other."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.adaptation.request import AdaptRequest
from oncoslice.core.output_directory import OutputDirectory
from oncoslice.imaging.io.write import write_image
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation

SIZE, SPACING_MM, PATIENT_COUNT, STEPS = 32, 5.0, 4, 170
CONTRASTS = {"flair": (0.5, 0.12, 0.95), "t2": (0.35, 1.0, 0.7)}
"""The intensities of tissue, fluid and lesion."""


def generate_head(seed: int, modality: str) -> tuple[sitk.Image, sitk.Image]:
    """Generate a head with one lesion.

    Args:
        seed: Determines the anatomy and the noise.
        modality: A key of `CONTRASTS`.

    Returns:
        The scan and the lesion mask.
    """
    rng = np.random.default_rng(seed)
    points = np.moveaxis(np.indices((SIZE,) * 3), 0, -1) / (SIZE - 1) * 2 - 1
    texture = ndimage.gaussian_filter(rng.normal(size=points.shape[:3]), 1.5) * 12

    def draw_ellipsoid(center: object, radii: object) -> np.ndarray:
        return np.linalg.norm((points - np.array(center)) / np.array(radii), axis=-1) < 1

    head = draw_ellipsoid(0, (0.9, 0.98, 0.88))
    fluid = np.any([draw_ellipsoid((0, 0, x), (0.2, 0.42, 0.11)) for x in (-0.14, 0.14)], axis=0)
    center = (*rng.uniform(-0.3, 0.3, 2), rng.choice((-0.5, 0.5)))
    radii = rng.uniform(0.26, 0.36, 3) * (1 + 0.1 * texture[..., None])
    lesion = draw_ellipsoid(center, radii) & head & ~fluid
    values = np.take(CONTRASTS[modality], fluid + 2 * lesion) + 0.03 * texture
    scan = 400 * head * (ndimage.gaussian_filter(values, 0.5) + rng.normal(0, 0.015, head.shape))
    images = sitk.GetImageFromArray(scan.astype(np.int16)), sitk.GetImageFromArray(lesion.astype(np.uint8))
    for image in images:
        image.SetSpacing((SPACING_MM,) * 3)
    return images


def write_study(directory: Path, patient_count: int = PATIENT_COUNT) -> None:
    """Write synthetic labeled FLAIRs and unlabeled T2s.

    Args:
        directory: Output directory. The FLAIRs are written to `source` in it, and the T2s to `target`.
        patient_count: Number of patients in each domain.
    """
    for index in range(patient_count):
        scan, lesion = generate_head(index, "flair")
        write_image(scan, directory / f"source/s{index}/s{index}_flair.nii.gz")
        write_image(lesion, directory / f"source/s{index}/s{index}_seg.nii.gz")
        write_image(generate_head(100 + index, "t2")[0], directory / f"target/t{index}/t{index}_t2.nii.gz")


def generate_sample(directory: Path) -> dict[str, sitk.Image | Segmentation]:
    """Write the synthetic study, and generate a separate test patient.

    Args:
        directory: Output directory for the study.

    Returns:
        The test patient's T2 as "image", and its segmentation as "reference".
    """
    with OutputDirectory(directory, "demo data").write_files() as staging:
        write_study(staging)
    scan, lesion = generate_head(200, "t2")
    return {"image": scan, "reference": Segmentation(lesion, (Segment.from_value(1, "lesion"),))}


def create_demo_request(directory: Path) -> AdaptRequest:
    """Write the synthetic study, and create a request to adapt from FLAIR to T2.

    Args:
        directory: Output directory for the study.

    Returns:
        The request for a model in the sibling directory `synthetic-t2`.
    """
    write_study(directory)
    source, target, output = directory / "source", directory / "target", directory.parent / "synthetic-t2"
    return AdaptRequest(
        source, "flair", target, "t2", output, {"lesion": (1,)}, size="small", steps=STEPS, rounds=1
    )
