"""Normalization of a brain's intensities."""

import numpy as np
import SimpleITK as sitk

from oncoslice.imaging.geometry import from_array


def normalize_brain(scan: sitk.Image, brain: sitk.Image) -> sitk.Image:
    """Map the 1st percentile within the brain to -1 and the median to 0, whatever the scale and offset.

    Args:
        scan: An MRI.
        brain: Its non-empty brain mask, on the same grid.

    Returns:
        The float32 image, clipped to [-1.5, 3]. It is 0 outside `brain`.
    """
    values, inside = sitk.GetArrayViewFromImage(scan), sitk.GetArrayViewFromImage(brain) > 0
    low, median = np.percentile(values[inside][::7], (1, 50)).tolist()
    scaled = (values.astype(np.float32) - median) / (median - low or 1)
    return from_array(scaled.clip(-1.5, 3) * inside, scan)
