"""Registration of a study's scans to the T1ce, with rejection of duplicate scans.

A T1ce that is also passed as the T1 would make all tumor look like blood. Duplicates are detected even if
they were rescaled, reoriented or resampled.
"""

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.study import PRIOR_TITLE, TITLES
from oncoslice.imaging.geometry import resample
from oncoslice.imaging.registration.pyramid import downsample
from oncoslice.inference.brain_extraction import extract_brain
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.registration import HeadRegistration

DUPLICATE_TOLERANCE, PREOP_DUPLICATE_TOLERANCE = 1.2, 0.05
"""Maximum difference of z-scored 4 mm blocks between duplicates. Two time points can differ very little."""


class StudyRegistration(HeadRegistration):
    """The scans on the working grid, which is the grid of `t1ce` cropped to the brain."""

    def __init__(
        self, t1ce: sitk.Image, title: str, options: InferenceOptions, warnings: list[TaskWarning]
    ) -> None:
        titles = TITLES | {"prior_t1ce": PRIOR_TITLE}
        super().__init__("t1ce", t1ce, extract_brain(t1ce, title, options), titles, options, warnings)
        self._registered: dict[str, tuple[sitk.Image, np.ndarray]] = {}
        self._reject_duplicate("t1ce", self.scans["t1ce"])

    def _register_rigidly(self, name: str, image: sitk.Image) -> sitk.Image:
        aligned = super()._register_rigidly(name, image)
        self._reject_duplicate(name, aligned)
        return aligned

    def _reject_duplicate(self, name: str, scan: sitk.Image) -> None:
        blocks = self._compute_z_scores(downsample(scan, 4.0))
        tolerance = PREOP_DUPLICATE_TOLERANCE if name == "preop_t1ce" else DUPLICATE_TOLERANCE
        for other_name, (other, other_blocks) in self._registered.items():
            if np.abs(blocks - other_blocks).max(initial=0) < tolerance and self._has_same_noise(scan, other):
                raise InputError(
                    f"{TITLES[other_name]} and {TITLES[name]} are the same scan. Omit any missing sequence."
                )
        self._registered[name] = scan, blocks

    def _has_same_noise(self, *scans: sitk.Image) -> bool:
        """Return whether two scans' high frequencies correlate. Separate acquisitions' do not."""
        first, second = (self._compute_z_scores(scan - sitk.BoxMean(scan, (1, 1, 1))) for scan in scans)
        return bool(first.size and (first * second).mean() > 0.75)

    def _compute_z_scores(self, image: sitk.Image) -> np.ndarray:
        inside = sitk.GetArrayFromImage(resample(self._interior, image, labels=True)) > 0
        values = sitk.GetArrayViewFromImage(image)[inside]
        return np.asarray((values - values.mean()) / (values.std() or 1) if values.size else values)
