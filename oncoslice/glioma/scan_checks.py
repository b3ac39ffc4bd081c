"""Checks of the voxels before a prediction: field of view, brain size and coverage, and MRI sequence."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from oncoslice.core.errors import InputError
from oncoslice.datasets.files import is_volume_name
from oncoslice.datasets.sequence_classifier import parse_scan_name
from oncoslice.glioma.study import TITLES
from oncoslice.imaging.checks import get_dicom_file
from oncoslice.imaging.geometry import Grid
from oncoslice.imaging.io.read import ImageSource
from oncoslice.inference.sequence_checks import MIN_SCORE_MARGIN, check_sequences
from oncoslice.inference.sequence_network import score_sequences

if TYPE_CHECKING:
    from oncoslice.datasets.dicom_index import IndexedSeries

MIN_EXTENT_MM, MAX_EXTENT_MM = 80.0, 250.0
"""Limits of a brain's extent along any axis. Adult brains measure about 130 to 180 mm."""
MIN_BRAIN_ML, MAX_BRAIN_ML = 600.0, 2300.0
MAX_END_AREA_FRACTION = 0.75
"""A brain whose cross-section at one end exceeds this fraction of its largest is truncated there."""


def check_field_of_view(image: sitk.Image, title: str) -> None:
    """Check that a scan is large enough to contain a brain.

    Args:
        image: Scan to check.
        title: Name of the scan in the error message.

    Raises:
        InputError: `image` spans less than `MIN_EXTENT_MM` along any axis.
    """
    extent = np.multiply(image.GetSpacing(), image.GetSize())
    if extent.min() < MIN_EXTENT_MM:
        raise InputError(
            f"{title} spans only {_format_mm(extent)}, so it cannot cover a whole brain. Either slices "
            f"are missing or its voxel spacing ({_format_mm(image.GetSpacing())}) is wrong."
        )


def find_brain_problem(brain: sitk.Image) -> str | None:
    """Find why a mask is not a whole human brain.

    Args:
        brain: Brain mask.

    Returns:
        The reason as the predicate of a sentence, or `None` if it is a whole brain.
    """
    mask, spacing = sitk.GetArrayViewFromImage(brain), Grid.from_image(brain).spacing
    areas = [np.trim_zeros(np.count_nonzero(mask, axis=axes)) for axes in ((0, 1), (0, 2), (1, 2))]
    extent = spacing * [len(profile) for profile in areas]
    volume_ml = areas[0].sum() * spacing.prod() / 1000
    size = f"{volume_ml:.0f} mL and {_format_mm(extent)}"
    if volume_ml > MAX_BRAIN_ML or extent.max() > MAX_EXTENT_MM:
        return f"shows no brain of plausible size: {size} is too large. Check its voxel spacing"
    if volume_ml < MIN_BRAIN_ML or extent.min() < MIN_EXTENT_MM:
        return f"shows only {size} of brain. Either it covers part of the head or its voxel spacing is wrong"
    for profile, step in zip(areas, spacing, strict=True):
        gap_positions = np.cumsum(profile)[profile == 0] / profile.sum()
        if (abs(gap_positions - 0.5) < 0.48).any():  # A gap at either end only separates a stray fragment.
            return "has empty slices within the brain"
        inset = int(3 / step)  # Brain extraction rounds off the outermost slices.
        if max(profile[inset], profile[-1 - inset]) > MAX_END_AREA_FRACTION * profile.max():
            return f"covers only part of the brain ({size}): its slices end near the widest cross-section"
    return None


def check_reference(name: str, scan: sitk.Image, brain: sitk.Image) -> dict[str, float]:
    """Check that the scan on which a tumor will be measured is an MRI of a whole brain.

    Args:
        name: The input's key in `TITLES`.
        scan: The scan.
        brain: Its brain mask.

    Returns:
        The scan's class scores, for `check_sequences`.

    Raises:
        InputError: If the brain has an implausible size, is truncated, or is not an MRI.
    """
    if problem := find_brain_problem(brain):
        raise InputError(f"{TITLES[name]} {problem}. An MRI of the whole head is needed.")
    scores = score_sequences({name: scan}, brain)
    if max(scores[name], key=scores[name].__getitem__) == "other":
        check_sequences(scores)
    return scores[name]


def is_t1_enhanced(scores: dict[str, dict[str, float]]) -> bool:
    """Return whether the T1 shows contrast as well as the T1ce. It would make tumor look like blood.

    Args:
        scores: Classifier scores by input name, then by sequence.

    Returns:
        True if both are classified as T1ce, the T1 by more than `MIN_SCORE_MARGIN`. False without a T1.
    """
    if "t1" not in scores:
        return False
    t1, t1ce = scores["t1"], scores["t1ce"]
    has_contrast = t1["t1ce"] == max(t1.values()) and t1["t1ce"] - t1["t1"] > MIN_SCORE_MARGIN
    return has_contrast and t1ce["t1ce"] == max(t1ce.values())


def check_header(source: ImageSource, name: str) -> None:
    """Check a scan's DICOM header against the input that it was given as.

    Args:
        source: Scan to check. Formats other than DICOM always pass.
        name: Input name, a key of `TITLES`.

    Raises:
        InputError: The header contradicts the input `name`.
    """
    if (series := read_scan_header(source)) is None:
        return
    from oncoslice.datasets.series_classifier import describe_conflict

    if conflict := describe_conflict(series, name):
        raise InputError(f"The scan given as {TITLES[name]} is not a T1 with contrast: {conflict}.")


def is_described_as_preop(source: ImageSource) -> bool:
    """Return whether a scan's study description says that it precedes surgery.

    Args:
        source: Scan whose header is read.

    Returns:
        True if `source` is DICOM and its `StudyDescription` states the pre-op stage.
    """
    series = read_scan_header(source)
    return series is not None and parse_scan_name(series["StudyDescription"]).stage == "preop"


def read_scan_header(source: ImageSource) -> "IndexedSeries | None":
    """Read the DICOM header of a scan.

    Args:
        source: A path, or an image that Slicer loaded.

    Returns:
        The header, or `None` if the scan is not from DICOM.
    """
    path = get_dicom_file(source) if isinstance(source, sitk.Image) else Path(source)
    if path is None or is_volume_name(path.name):
        return None
    from oncoslice.datasets.series_classifier import read_first_series  # Imports pydicom.

    return read_first_series(path)


def _format_mm(lengths: ArrayLike) -> str:
    return " x ".join(f"{length:.3g}" for length in np.asarray(lengths)) + " mm"
