"""Brain extraction for any MRI sequence. Skull-stripped scans skip the network."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.imaging.checks import sample_voxels
from oncoslice.imaging.connected_components import fill_holes, label_components
from oncoslice.imaging.geometry import Grid, from_array, get_bounding_box, resample
from oncoslice.imaging.registration.pyramid import downsample
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.predictor import segment_images
from oncoslice.models.store import BUNDLED_DIRECTORY, open_model

MAX_BRAIN_ML, MIN_BRAIN_ML = 2100.0, 150.0
LARGE_BRAIN_ML = 1800.0
"""A larger prediction may include a background of noise."""
MIN_HEAD_FOV_ML, MAX_FOV_MM = 1200.0, 700.0


@dataclass(frozen=True)
class BrainMask:
    """The brain of a scan."""

    mask: sitk.Image
    """On the scan's grid, cropped to the brain with a margin."""
    extracted: bool
    """False if the scan was already skull-stripped."""


def extract_brain(image: sitk.Image, name: str, options: InferenceOptions) -> BrainMask:
    """Find the brain in an MRI of the head.

    Args:
        image: The scan, with or without the skull.
        name: The name of the scan in error messages.
        options: The device and precision.

    Returns:
        The predicted brain, or the foreground of a skull-stripped scan.

    Raises:
        InputError: If the scan is too large for a head, or shows no brain.
    """
    grid = Grid.from_image(image)
    voxel_ml = grid.spacing.prod() / 1000
    if (extent := (grid.spacing * grid.size).max()) > MAX_FOV_MM:
        raise InputError(f"{name} spans {extent:.0f} mm, too much for a head. Check its voxel spacing.")
    tissue = sitk.GetArrayViewFromImage(image) != get_background_value(image)
    tissue_ml = np.count_nonzero(tissue) * voxel_ml
    is_truncated = max(tissue.take(end, axis).mean() for axis in range(3) for end in (0, -1)) > 0.15
    has_small_fov = tissue.size * voxel_ml < MIN_HEAD_FOV_ML
    if tissue_ml > MAX_BRAIN_ML or is_truncated:
        predicted = _predict_brain(image, options)
        if get_volume_ml(predicted) > LARGE_BRAIN_ML:
            denoised = remove_noise_background(image)
            predicted = predicted if denoised is None else _predict_brain(denoised, options)
        brain_ml = get_volume_ml(predicted)
        if MIN_BRAIN_ML < brain_ml < 0.85 * tissue_ml:
            brain = sitk.GetArrayFromImage(resample(predicted, image, labels=True))
            return BrainMask(_crop_mask(brain > 0, grid), extracted=True)
        if brain_ml <= MIN_BRAIN_ML and not has_small_fov:
            raise InputError(f"No brain was found in {name}. Check that it is an MRI of the head.")
    return BrainMask(_crop_mask(tissue, grid), extracted=False)


def get_background_value(image: sitk.Image) -> float:
    """Return the background intensity of a scan.

    Args:
        image: A 3D scan.

    Returns:
        The median corner value. It is 0 after skull-stripping, unless normalized since.
    """
    array = sitk.GetArrayViewFromImage(image)
    corners = array[np.ix_((0, -1), (0, -1), (0, -1))]
    return float(np.sort(corners, axis=None)[3])


def get_volume_ml(mask: sitk.Image) -> float:
    """Return the volume of the non-zero voxels of `mask`.

    Args:
        mask: A 3D mask with spacing in mm.

    Returns:
        The volume in mL.
    """
    return float(np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * np.prod(mask.GetSpacing()) / 1000)


def remove_noise_background(image: sitk.Image) -> sitk.Image | None:
    """Zero air and bone if they are full-range noise, as in MP2RAGE.

    Args:
        image: A head MRI.

    Returns:
        The masked image, with its 1st and 99th percentiles scaled to 0 and 1, or `None` if it has no such
        noise.
    """
    low, high = np.percentile(sample_voxels(image), (1, 99)).tolist()
    scaled = (sitk.Cast(image, sitk.sitkFloat32) - low) / ((high - low) or 1.0)
    is_tissue = sitk.BoxMean(sitk.Abs(scaled - sitk.BoxMean(scaled, (1, 1, 1))), (2, 2, 2)) < 0.08
    return sitk.Mask(scaled, is_tissue) if sample_voxels(is_tissue).mean() < 0.85 else None


def _predict_brain(image: sitk.Image, options: InferenceOptions) -> sitk.Image:
    model = open_model(str(BUNDLED_DIRECTORY / "brain-extraction"))
    prediction = segment_images(model, {"image": downsample(image, 1.0)}, replace(options, quality="best"))
    labels = prediction.segmentation.labels
    components, sizes = label_components(sitk.GetArrayViewFromImage(labels), fully_connected=False)
    return from_array((components == sizes.argmax()) & (components > 0), labels)


def _crop_mask(mask: np.ndarray, grid: Grid) -> sitk.Image:
    box = get_bounding_box(mask, margin=4)
    assert box is not None
    return from_array(fill_holes(mask[box]), grid.crop(box))
