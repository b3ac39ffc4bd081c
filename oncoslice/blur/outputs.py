"""The segment of a blur result. Slicer's process imports this module too."""

import numpy as np
from PIL import Image

from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segment import Code, Segment
from oncoslice.imaging.segmentation import Segmentation

BLUR = Segment(1, "Motion blur", (1.0, 0.3, 0.1), type=Code("SCT", "76752008", "Breast"))
NOT_MEASURED = -1.0
"""The probability map's value for background, lettering and an implant."""


def create_blur_segmentation(regions: np.ndarray, grid: Grid) -> Segmentation:
    """Upsample the mask of blurred regions to a segmentation.

    Args:
        regions: A boolean (row, column) mask that spans the image.
        grid: The mammogram's grid.

    Returns:
        The segmentation on `grid`, with the segment `BLUR`.
    """
    labels = np.zeros(grid.size[::-1], np.uint8)
    if regions.any():
        smooth = Image.fromarray(regions * np.uint8(255)).resize(
            list(grid.size[:2]), Image.Resampling.BILINEAR
        )
        np.greater(np.asarray(smooth), 127, out=labels[0])
    return Segmentation(from_array(labels, grid), (BLUR,))
