"""Full-resolution crops of blurred and sharp tissue, for the retake list."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from oncoslice.blur.assessment import MAX_SHARP_PROBABILITY, Assessment
from oncoslice.blur.windows import Windows
from oncoslice.results import Figure

CROP_SIZE, HEADING_HEIGHT, GAP = 360, 24, 8
"""In pixels. Two crops fit the report's width without scaling."""
INTERIOR_DEPTH_MM = 25


def extract_crops(pixels: np.ndarray, assessment: Assessment) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Crop the most blurred window, and the sharp interior window that is closest to it in brightness.

    Args:
        pixels: The mammogram.
        assessment: Its assessment.

    Returns:
        The blurred and the sharp crop, in 8 bits. Each is `None` if the image has no such tissue.
    """
    windows, worst_index = assessment.windows, assessment.worst_index
    blurred = _extract_crop(pixels, windows, worst_index) if assessment.blurred else None
    is_sharp = assessment.decision.probability < min(MAX_SHARP_PROBABILITY, assessment.threshold)
    if not is_sharp.any():
        return blurred, None
    height, width = windows.size
    means = np.array([pixels[y : y + height : 8, x : x + width : 8].mean() for y, x in windows.corners])
    # The gradient at the skin line would dominate the crop's contrast.
    depths_mm = ndimage.distance_transform_edt(np.pad(windows.breast, 1))[1:-1, 1:-1]
    cells = (windows.corners + np.divide(windows.size, 2)) * windows.breast.shape / pixels.shape
    depths_mm = np.minimum(depths_mm[tuple(cells.astype(int).T)], INTERIOR_DEPTH_MM)
    sharp_index = np.lexsort((abs(means - means[worst_index]), -depths_mm, ~is_sharp))[0]
    return blurred, _extract_crop(pixels, windows, sharp_index)


def _extract_crop(pixels: np.ndarray, windows: Windows, index: int) -> np.ndarray:
    """Pixels outside the breast are black, because lettering may identify the patient."""
    size = np.minimum(CROP_SIZE, pixels.shape)
    starts = np.clip(windows.corners[index] + (windows.size - size) // 2, 0, pixels.shape - size)
    rows, columns = (np.arange(start, start + count) for start, count in zip(starts, size, strict=True))
    row_step, column_step = np.divide(windows.breast.shape, pixels.shape)
    inside = windows.breast[np.ix_((rows * row_step).astype(int), (columns * column_step).astype(int))]
    crop = pixels[np.ix_(rows, columns)].astype(np.float32)
    (top, left), (height, width) = windows.corners[index], windows.size
    low, high = np.percentile(pixels[top : top + height, left : left + width], [1, 99])
    low, high = low - (high - low) / 4, high + (high - low) / 4
    return np.asarray(255 * np.clip((crop - low) / (high - low or 1), 0, 1) * inside, np.uint8)


def draw_crops(crops: dict[str, np.ndarray], caption: str) -> Figure:
    """Draw crops side by side, with one figure pixel for each image pixel.

    Args:
        crops: The crops by heading.
        caption: The figure's caption.

    Returns:
        A PNG figure, since lossy compression would alter the sharpness.
    """
    sheet = Image.new("L", ((CROP_SIZE + GAP) * len(crops) - GAP, CROP_SIZE + HEADING_HEIGHT))
    for index, (heading, crop) in enumerate(crops.items()):
        left = (CROP_SIZE + GAP) * index
        sheet.paste(Image.fromarray(crop), (left, HEADING_HEIGHT))
        ImageDraw.Draw(sheet).text((left + 6, 4), heading, "white", ImageFont.load_default(14))
    file = io.BytesIO()
    sheet.save(file, "PNG", compress_level=1)
    return Figure(caption, file.getvalue())
