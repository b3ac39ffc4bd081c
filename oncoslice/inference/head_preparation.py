"""Skull-stripping and registration of the inputs of any brain MRI model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.imaging.checks import has_hounsfield_values, sample_voxels
from oncoslice.imaging.geometry import Grid, get_foreground_points, is_same_grid, resample
from oncoslice.imaging.registration.pyramid import downsample
from oncoslice.inference.brain_extraction import (
    MIN_BRAIN_ML,
    BrainMask,
    extract_brain,
    get_background_value,
    get_volume_ml,
    remove_noise_background,
)
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.registration import HeadRegistration, has_same_outline
from oncoslice.models.card import Input
from oncoslice.models.requirements import BrainRequirements

WHOLE_BRAIN_ML = (700.0, 2100.0)
MAX_EXTRACTED_ML = 2400.0
"""A larger volume means that brain extraction has failed."""
MIN_SKULL_FRACTION = 0.45
MAX_STRIPPED_FILL = 0.7
"""The maximum fraction of an image that a skull-stripped brain fills. It fills about half of its own box."""


@dataclass(frozen=True)
class PreparedScans:
    """The inputs of a model after registration and skull-stripping."""

    images: dict[str, sitk.Image]
    """By the model's input names. They may be cropped to the brain."""
    record: dict[str, Any] = field(default_factory=dict)
    """The steps that were applied. Empty if the scans were not treated as a head."""
    brain: sitk.Image | None = None


def prepare_head_scans(
    requirements: BrainRequirements | None,
    inputs: Sequence[Input],
    images: Mapping[str, sitk.Image],
    options: InferenceOptions,
    warnings: list[TaskWarning],
) -> PreparedScans:
    """Register and skull-strip scans as a model requires. Scans that are prepared already are unchanged.

    Args:
        requirements: The preparation that the model requires, or `None`.
        inputs: The model's inputs. The first is the reference.
        images: The scans, by input name.
        options: The options for brain extraction.
        warnings: Receives the warnings.

    Returns:
        The model's inputs.

    Raises:
        InputError: If a brain model's scan shows no brain, or two scans do not show the same anatomy.
    """
    images, first = dict(images), inputs[0].name
    sequences = [item.name for item in inputs[1:] if item.name in images and item.modality == "mr"]
    if requirements is None:
        return PreparedScans(images)
    brain_input, has_brain_mask = requirements.brain_input, requirements.brain_input in images
    needs_brain = requirements.skull_stripped or requirements.masks_output or brain_input
    if not sequences and (has_brain_mask or not needs_brain):
        return PreparedScans(images)
    reference = images[first]
    brain = _detect_brain(reference, first, requirements.is_certain, options)
    if brain is None:
        return PreparedScans(images)
    # A stripped model replaces a missing brain mask by the non-zero voxels. Raidionics models cannot.
    generated = {brain_input: brain.mask} if brain_input and not requirements.skull_stripped else {}
    unchanged = PreparedScans(generated | images, {"brain_extraction": "not needed"}, brain.mask)
    is_stripped = not brain.extracted and get_background_value(reference) == 0
    if get_volume_ml(brain.mask) < MIN_BRAIN_ML:  # Too small a field of view to register.
        return PreparedScans(unchanged.images)
    if is_stripped and all(has_same_outline(reference, images[name]) for name in sequences):
        return unchanged

    registration = HeadRegistration(first, reference, brain, {n: n for n in images}, options, warnings)
    names = {get_input_name(name): name for name in images}
    for name in sequences:
        if name == names.get("preop_t1ce") and (mask_name := names.get("preop_mask")):
            registration.add_preop(images[name], images[mask_name] != 0, name, mask_name)
        else:
            registration.add_sequence(name, images[name])
    is_prepared = is_stripped and not registration.has_transforms
    if is_prepared and all(_is_stripped_like(reference, images[name]) for name in sequences):
        return unchanged

    is_cropped = requirements.skull_stripped and not has_brain_mask
    for name in registration.scans:
        images[name] = registration.scans[name] if is_cropped else registration.get_uncropped_scan(name)
    if brain_input:
        images.setdefault(brain_input, registration.brain)
    elif is_cropped:
        for item in (item for item in inputs if item.name in images):
            image = resample(images[item.name], registration.brain, labels=item.modality == "mask")
            images[item.name] = sitk.Mask(image, registration.brain)
    return PreparedScans(images, registration.record, registration.brain)


def _detect_brain(
    image: sitk.Image, name: str, is_certain: bool, options: InferenceOptions
) -> BrainMask | None:
    """Return the brain. Unless `is_certain`, return `None` if `image` does not show a whole one."""
    if is_certain:
        brain = extract_brain(image, name, options)
        if brain.extracted and (volume_ml := get_volume_ml(brain.mask)) > MAX_EXTRACTED_ML:
            raise InputError(
                f"Brain extraction failed in {name}: it found {volume_ml:.0f} mL. Check that it is an MRI of "
                "the head and that its voxel spacing is right, or give skull-stripped scans."
            )
        return brain
    grid = Grid.from_image(image)
    if (grid.spacing * grid.size).prod() / 1000 < WHOLE_BRAIN_ML[0] or has_hounsfield_values(image):
        return None
    try:
        brain = extract_brain(image, name, options)
    except InputError:
        return None
    return brain if _is_whole_brain(brain, image) else None


def _is_whole_brain(brain: BrainMask, image: sitk.Image) -> bool:
    """The extraction network marks a region in other anatomy too, so check its size and its surroundings."""
    if not WHOLE_BRAIN_ML[0] <= get_volume_ml(brain.mask) <= WHOLE_BRAIN_ML[1]:
        return False
    if brain.extracted:
        if _measure_skull_fraction(brain.mask, image) >= MIN_SKULL_FRACTION:
            return True
        denoised = remove_noise_background(image)
        return denoised is not None and _measure_skull_fraction(brain.mask, denoised) >= MIN_SKULL_FRACTION
    tissue = sitk.GetArrayViewFromImage(image) != get_background_value(image)
    return bool(tissue.mean() < MAX_STRIPPED_FILL)


def _measure_skull_fraction(mask: sitk.Image, image: sitk.Image) -> float:
    """Return the fraction of upward rays that leave the brain through dark bone, brighter scalp, then air."""
    from scipy import ndimage  # Skull-stripped scans do not need it, and it is slow to load.

    directions = np.random.default_rng(0).normal(size=(400, 3))
    directions[:, 2] = np.abs(directions[:, 2])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    center = get_foreground_points(downsample(mask, 4.0) > 0.5).mean(axis=0)
    points = center + directions[:, None] * np.arange(170)[:, None]

    def sample_rays(volume: sitk.Image) -> np.ndarray:
        indices = Grid.from_image(volume).to_indices(points.reshape(-1, 3))[:, ::-1].T
        values = ndimage.map_coordinates(sitk.GetArrayViewFromImage(volume), indices, np.float32, order=1)
        return np.asarray(values).reshape(len(directions), -1)

    coarse = downsample(image, 1.5)
    inside, values = sample_rays(mask) > 0.5, sample_rays(coarse - float(sample_voxels(coarse).min()))
    values /= max(float(np.median(values[inside])), 1e-12)
    boundary = np.minimum(inside.sum(axis=1), 120)
    profiles = np.take_along_axis(values, boundary[:, None] + np.arange(-2, 40), axis=1)  # 1 mm steps.
    bone = np.minimum.accumulate(profiles[:, :24], axis=1)
    has_scalp = ((bone < 0.6) & (profiles[:, :24] > bone + 0.25)).any(axis=1)
    return float(np.mean(has_scalp & (profiles[:, 34:].mean(axis=1) < 0.25)))


def _is_stripped_like(reference: sitk.Image, image: sitk.Image) -> bool:
    """Return whether `image` is on the grid of the stripped `reference` and has no skull either."""
    if not is_same_grid(image, reference):
        return False
    brain, tissue = (sitk.GetArrayViewFromImage(scan) != 0 for scan in (reference, image))
    return bool(np.count_nonzero(tissue & ~brain) < 0.15 * np.count_nonzero(brain))
