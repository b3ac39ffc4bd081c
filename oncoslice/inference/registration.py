"""Brain extraction and registration of MRI scans of one head, with detection of a failed registration."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.geometry import Grid, from_array, get_foreground_points, is_same_grid, resample
from oncoslice.imaging.registration.deformable import register_deformable
from oncoslice.imaging.registration.pyramid import downsample, smooth_volumes
from oncoslice.imaging.registration.rigid import RigidRegistration, RigidResult
from oncoslice.inference.brain_extraction import BrainMask, extract_brain, get_background_value
from oncoslice.inference.options import InferenceOptions

MIN_DISPLACEMENT_MM, MIN_DISPLACEMENT_SAME_OUTLINE_MM = 0.75, 3.0
"""A scan with a smaller estimated displacement is not transformed."""
SUFFICIENT_SIMILARITY = 0.13
MIN_COVERAGE = 0.4
MAX_WORKING_VOXELS = 30_000_000


class HeadRegistration:
    """Scans on one working grid: the reference scan's grid, cropped to the brain.

    Args:
        name: The key of the reference scan in `scans`.
        reference: The reference scan.
        brain: The brain of the reference scan.
        titles: The text that messages use for each key.
        options: The options for brain extraction in the other scans.
        warnings: Receives the warnings.
    """

    def __init__(
        self,
        name: str,
        reference: sitk.Image,
        brain: BrainMask,
        titles: Mapping[str, str],
        options: InferenceOptions,
        warnings: list[TaskWarning],
    ) -> None:
        self._reference, self._titles, self._options, self._warnings = reference, titles, options, warnings
        self._name, self.extracted, self.brain = name, brain.extracted, brain.mask
        cropped = resample(reference, self.brain, labels=True)
        if math.prod(cropped.GetSize()) > MAX_WORKING_VOXELS:
            cropped = downsample(cropped, 1.0)
            self.brain = resample(self.brain, cropped, labels=True)
        self.scans = {name: sitk.Cast(cropped, sitk.sitkFloat32)}
        self.record: dict[str, Any] = {"brain_extraction": "done" if self.extracted else "not needed"}
        self._sources: dict[str, tuple[sitk.Image, sitk.Transform | None]] = {name: (reference, None)}
        self._inside = sitk.GetArrayFromImage(self.brain) > 0
        self._interior = _erode_brain(self.brain)
        self._registration = RigidRegistration(self.scans[name], self._interior)

    @property
    def center(self) -> np.ndarray:
        """The centroid of the brain, in LPS."""
        return np.asarray(get_foreground_points(self._interior).mean(axis=0))

    @property
    def has_transforms(self) -> bool:
        """Whether any scan was moved."""
        return any(transform is not None for _, transform in self._sources.values())

    def add_sequence(self, name: str, image: sitk.Image) -> None:
        """Register `image` rigidly and store it as `scans[name]`.

        Args:
            name: The input name.
            image: An MRI of the same head.

        Raises:
            InputError: If `estimate_transform` finds mismatched anatomy or too little brain coverage.
        """
        aligned = self._register_rigidly(name, image)
        # Brain voxels outside the field of view get the median, which the models read as "missing".
        array = sitk.GetArrayFromImage(aligned)
        missing = self._inside & (array == get_background_value(image))
        missing &= sitk.GetArrayViewFromImage(self.scans[self._name]) != get_background_value(self._reference)
        if (fraction := np.count_nonzero(missing) / np.count_nonzero(self._inside)) > 0.01:
            array[missing] = np.median(array[self._inside & ~missing][::7])
            aligned = from_array(array, aligned)
        if fraction > 0.1:
            message = f"{self._titles[name]} covers only {1 - fraction:.0%} of the brain."
            self._warnings.append(TaskWarning("partial_brain_coverage", message))
        self.scans[name] = aligned

    def add_preop(
        self, image: sitk.Image, tumor: sitk.Image, name: str = "preop_t1ce", mask_name: str = "preop_mask"
    ) -> None:
        """Register `image` deformably, and apply the transform to its binary mask `tumor` too.

        Args:
            image: The preoperative MRI.
            tumor: Its binary tumor mask.
            name: The key of the registered image in `scans`.
            mask_name: The key of the registered mask in `scans`.

        Raises:
            InputError: If `estimate_transform` finds mismatched anatomy or too little brain coverage.
        """
        self._register_rigidly(name, image)
        fixed, rigid = self.scans[self._name], self._sources[name][1]
        transform = register_deformable(fixed, image, rigid or sitk.Transform(), self.brain, tumor)
        self._sources[name] = image, transform
        self.scans[name] = resample(image, fixed, transform, fill=get_background_value(image))
        self.scans[mask_name] = resample(tumor, fixed, transform) > 0.5

    def get_uncropped_scan(self, name: str) -> sitk.Image:
        """Return `scans[name]` on the whole grid of the reference scan.

        Args:
            name: A key of `scans`.

        Returns:
            The registered scan or mask.
        """
        if name not in self._sources:
            return resample(self.scans[name], self._reference, labels=True)
        image, transform = self._sources[name]
        if transform is None and is_same_grid(image, self._reference):
            return image
        return resample(image, self._reference, transform, fill=get_background_value(image))

    def estimate_transform(self, name: str, image: sitk.Image) -> sitk.Transform | None:
        """Estimate the rigid transform from the reference scan to `image`.

        Args:
            name: The key of `image` in `record`.
            image: An MRI of the same head.

        Returns:
            The transform, or `None` if `image` is aligned already.

        Raises:
            InputError: If the anatomy does not match, or `image` covers too little of the brain.
        """
        same_outline = not self.extracted and has_same_outline(self._reference, image)
        tolerance = MIN_DISPLACEMENT_SAME_OUTLINE_MM if same_outline else MIN_DISPLACEMENT_MM
        fit = self._registration.refine(image)
        is_similar = fit.coverage >= MIN_COVERAGE and fit.similarity >= SUFFICIENT_SIMILARITY
        if fit.displacement_mm < tolerance and (same_outline or is_similar):
            moved = False
        else:
            brain = extract_brain(downsample(image, 2.0), self._titles[name], self._options).mask
            fit = self._registration.search(image, get_foreground_points(brain).mean(axis=0))
            moved = self._verify_fit(name, image, fit, same_outline) and fit.displacement_mm >= tolerance
        displacement_mm = round(fit.displacement_mm, 1) if moved else 0.0
        self.record[name] = {"moved_mm": displacement_mm, "likeness": round(fit.similarity, 2)}
        return fit.transform if moved else None

    def _register_rigidly(self, name: str, image: sitk.Image) -> sitk.Image:
        transform = self.estimate_transform(name, image)
        self._sources[name] = image, transform
        return resample(image, self.brain, transform, fill=get_background_value(image))

    def _verify_fit(self, name: str, image: sitk.Image, fit: RigidResult, same_outline: bool) -> bool:
        if fit.coverage >= MIN_COVERAGE and (
            fit.similarity >= SUFFICIENT_SIMILARITY
            or fit.similarity > 1.25 * self._registration.compute_mirrored_similarity(image, fit) + 0.022
        ):
            return True
        title, reference_title = self._titles[name], self._titles[self._name]
        if same_outline:
            message = f"{title} has the {reference_title}'s brain outline, so it was taken as aligned."
            message += " The anatomy inside could not confirm that."
            self._warnings.append(TaskWarning("registration_unverified", message))
            return False
        if fit.coverage < MIN_COVERAGE:
            raise InputError(f"{title} covers too little of the brain to be registered. Leave it out.")
        raise InputError(
            f"{title} could not be registered to the {reference_title}: their anatomy does not match. They "
            "may be from two different people, or one may have a wrong orientation or heavy artifacts."
        )


def has_same_outline(reference: sitk.Image, image: sitk.Image) -> bool:
    """Return whether two scans have one grid and one foreground, as after joint skull-stripping.

    Args:
        reference: The reference scan.
        image: The scan to compare.

    Returns:
        Whether the grids match and the foregrounds differ by less than 2% of the reference's.
    """
    if not is_same_grid(image, reference):
        return False
    first, second = (
        sitk.GetArrayViewFromImage(scan)[::2, ::2, ::2] != get_background_value(scan)
        for scan in (reference, image)
    )
    return bool(np.count_nonzero(first ^ second) < 0.02 * np.count_nonzero(first))


def _erode_brain(brain: sitk.Image) -> sitk.Image:
    """Remove the outer 6 mm: outlines are similar between patients, and the sulci are not."""
    small = downsample(brain, 2.0)
    sigmas = 3.0 / Grid.from_image(small).spacing[::-1]
    depth = smooth_volumes(torch.from_numpy(sitk.GetArrayFromImage(small)), sigmas)
    return from_array((depth >= 0.97 * depth.max()).numpy(), small)
