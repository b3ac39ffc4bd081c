"""Discrimination of a resection cavity from ventricles, cisterns, cysts and necrosis."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.glioma.compartments import CAVITY_LABEL, CORE_LABEL, ENHANCING_LABEL, FLAIR_LABEL
from oncoslice.glioma.resection import MIN_CAVITY_ML
from oncoslice.imaging.geometry import Grid, from_array, resample

SPACING_MM = 2.0
FLUID_LEVEL, BLOOD_LEVEL = 0.4, 1.4
"""T1 intensities on a scale where the brain's 1st percentile is 0 and its median is 1."""
MAX_BRIGHT_FRACTION = 0.4
"""Without a T1, a cavity with a larger fraction above `BLOOD_LEVEL` is taken for a necrotic tumor."""


@dataclass(frozen=True)
class CavityCandidate:
    """One connected component of the cavity label. Its wall is the surrounding 4 mm."""

    volume_ml: float
    intensity: float
    """The lower quartile of the T1ce within it, on the scale of `FLUID_LEVEL`."""
    blood_fraction: float
    """The fraction of it that is bright on the T1, or on the T1ce if there is no T1."""
    mirror_fluid_fraction: float
    """The fraction of its mirror image in the other hemisphere that is fluid."""
    wall_outside_fraction: float
    wall_fluid_fraction: float
    wall_tumor_fraction: float
    wall_edema_fraction: float

    @property
    def is_normal_anatomy(self) -> bool:
        """Whether it is a ventricle, a cistern or another structure in healthy tissue."""
        wall_lesion_fraction = self.wall_edema_fraction + self.wall_tumor_fraction
        is_deep = self.wall_outside_fraction < 0.1
        if is_deep and self.mirror_fluid_fraction >= 0.5 and wall_lesion_fraction < 0.3:
            return True
        if self.volume_ml < MIN_CAVITY_ML:
            return wall_lesion_fraction < 0.2
        return (
            is_deep and wall_lesion_fraction < 0.1 and (self.volume_ml < 10 or self.wall_fluid_fraction > 0.2)
        )

    @property
    def is_resection(self) -> bool:
        """Whether it opens to the brain's surface, or is a deep pocket of fresh surgical contents."""
        if self.volume_ml < 10 and self.wall_edema_fraction + self.wall_tumor_fraction < 0.1:
            return False  # A small pocket of fluid in normal tissue is a cistern or a sulcus.
        # Cisterns and ventricles continue into unlabeled fluid, and necrosis is enclosed by tumor.
        if self.wall_outside_fraction >= 0.1:
            return self.wall_fluid_fraction < 0.4 and self.wall_tumor_fraction < 0.7
        has_clot = 0.08 <= self.blood_fraction <= MAX_BRIGHT_FRACTION
        is_isolated = (
            self.wall_fluid_fraction < (0.2 if has_clot else 0.15) and self.mirror_fluid_fraction < 0.4
        )
        # Cysts and non-enhancing tumor are brighter than air or clear fluid, and contain no blood.
        has_blood = has_clot or (self.blood_fraction >= 0.03 and self.intensity < 0.5)
        has_clear_fluid = self.intensity < 0.15 and self.wall_edema_fraction > 0.4
        # Fluid with much protein is brighter than a cyst, and fills a large pocket with a distinct wall.
        is_distinct = (
            self.volume_ml >= 10 and self.wall_fluid_fraction < 0.06 and self.wall_edema_fraction > 0.5
        )
        has_contents = has_blood or has_clear_fluid or (is_distinct and self.intensity > 0.35)
        return is_isolated and self.wall_tumor_fraction < 0.35 and has_contents


def has_resection_cavity(labels: sitk.Image, scans: dict[str, sitk.Image], brain: sitk.Image) -> bool:
    """Return whether a segmentation has a resection cavity, judging by the scans.

    Args:
        labels: Label map of the tumor compartments.
        scans: Aligned scans by input name.
        brain: Brain mask.

    Returns:
        True if a candidate of at least `MIN_CAVITY_ML` is classified as a resection.
    """
    candidates = _describe_candidates(labels, scans, brain)[1].values()
    return any(candidate.volume_ml >= MIN_CAVITY_ML and candidate.is_resection for candidate in candidates)


def find_false_cavities(
    labels: sitk.Image, scans: dict[str, sitk.Image], brain: sitk.Image, may_be_tumor: bool = False
) -> dict[int, np.ndarray]:
    """Find the predicted cavities that are normal anatomy, or that may be a necrotic tumor.

    Args:
        labels: A prediction with the label values of `SEGMENTS`.
        scans: The aligned scans by input name.
        brain: The brain mask.
        may_be_tumor: Whether a mostly bright cavity is taken for tumor. Without a T1, an enhancing rim looks
            like a lining of blood, and omitting a tumor is the worse error.

    Returns:
        Disjoint masks of their voxels on the grid of `labels`, by new label: 0 for normal anatomy, enhancing
        for the bright part of a tumor, and core for the rest of it.
    """
    cavity = sitk.GetArrayViewFromImage(labels) == CAVITY_LABEL
    if not cavity.any():
        return {}
    components, candidates = _describe_candidates(labels, scans, brain)
    indices = [index for index, candidate in candidates.items() if not candidate.is_normal_anatomy]
    plausible = cavity & _select_components(components, indices, labels)
    masks = {0: cavity & ~plausible}
    indices = [index for index, item in candidates.items() if item.blood_fraction > MAX_BRIGHT_FRACTION]
    if may_be_tumor and indices:
        tumor = plausible & _select_components(components, indices, labels)
        t1ce = _normalize_t1(sitk.GetArrayViewFromImage(scans["t1ce"]), sitk.GetArrayViewFromImage(brain) > 0)
        masks |= {ENHANCING_LABEL: tumor & (t1ce > BLOOD_LEVEL), CORE_LABEL: tumor & (t1ce <= BLOOD_LEVEL)}
    return masks


def _select_components(components: sitk.Image, indices: list[int], reference: sitk.Image) -> np.ndarray:
    """Return the mask of the components with `indices`, on the grid of `reference`."""
    # The dilation recovers the voxels that the coarse grid skips.
    mask = ndimage.maximum_filter(np.isin(sitk.GetArrayViewFromImage(components), indices), 3)
    return sitk.GetArrayFromImage(resample(from_array(mask, components), reference, labels=True)) > 0


def _normalize_t1(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return `values` on the scale of `FLUID_LEVEL`, measured within the brain mask `inside`."""
    low, median = np.percentile(values[inside][::5], (1, 50)).tolist()
    return np.asarray((values - low) / (median - low or 1))


def _describe_candidates(
    labels: sitk.Image, scans: dict[str, sitk.Image], brain: sitk.Image
) -> tuple[sitk.Image, dict[int, CavityCandidate]]:
    """Return the cavity's connected components on a coarse grid, and their features by component index."""
    grid = Grid.from_points(Grid.from_image(brain).get_corners(), SPACING_MM)

    def sample_image(image: sitk.Image) -> np.ndarray:
        return sitk.GetArrayFromImage(resample(image, grid, labels=True))

    label_map, inside = sample_image(labels), sample_image(brain) > 0
    components, _ = ndimage.label(label_map == CAVITY_LABEL)
    t1ce, t1 = (_normalize_t1(sample_image(scans.get(n, scans["t1ce"])), inside) for n in ("t1ce", "t1"))
    fluid = inside & (t1ce < FLUID_LEVEL)
    midline = np.average(np.arange(inside.shape[2]), weights=inside.sum(axis=(0, 1)))
    candidates = {}
    for index, bounds in enumerate(ndimage.find_objects(components), start=1):
        box = tuple(slice(max(axis.start - 2, 0), axis.stop + 2) for axis in bounds)
        cavity = components[box] == index
        wall = ndimage.binary_dilation(cavity, iterations=2) & ~cavity
        z, y, x = (indices + axis.start for indices, axis in zip(np.nonzero(cavity), box, strict=True))
        mirrored_x = np.rint(2 * midline - x).astype(int).clip(0, inside.shape[2] - 1)
        candidates[index] = CavityCandidate(
            volume_ml=len(x) * SPACING_MM**3 / 1000,
            intensity=np.percentile(t1ce[z, y, x], 25),
            blood_fraction=(t1[z, y, x] > BLOOD_LEVEL).mean(),
            mirror_fluid_fraction=fluid[z, y, mirrored_x].mean(),
            wall_outside_fraction=(~inside[box][wall]).mean(),
            wall_fluid_fraction=fluid[box][wall].mean(),
            wall_tumor_fraction=np.isin(label_map[box][wall], (CORE_LABEL, ENHANCING_LABEL)).mean(),
            wall_edema_fraction=(label_map[box][wall] == FLAIR_LABEL).mean(),
        )
    return from_array(components, grid), candidates
