"""Draw mammograms with their probability maps for the report."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from oncoslice.blur.breast_mask import downsample, upsample
from oncoslice.blur.outputs import BLUR
from oncoslice.results import Figure

TILE_SIZE = (250, 380)


def draw_thumbnail(
    pixels: np.ndarray, breast: np.ndarray, probability: np.ndarray, regions: np.ndarray
) -> Image.Image:
    """Draw the breast alone, because lettering around it may identify the patient.

    Args:
        pixels: The mammogram.
        breast: The breast mask.
        probability: The blur probability on the mask's grid, drawn as a heat map.
        regions: The blurred cells, drawn as an outline.

    Returns:
        An RGB image that fits in `TILE_SIZE`.
    """
    visible = ndimage.binary_dilation(ndimage.binary_fill_holes(breast), iterations=2)
    box = ndimage.find_objects(visible.view(np.uint8))[0]
    steps = np.divide(pixels.shape, breast.shape)
    crop = pixels[
        tuple(slice(round(s.start * k), round(s.stop * k)) for s, k in zip(box, steps, strict=True))
    ]
    zoom = min(np.divide((TILE_SIZE[1] - 30, TILE_SIZE[0] - 10), breast[box].shape))
    shape = tuple(max(int(n * zoom), 1) for n in breast[box].shape)
    gray = downsample(crop, shape)
    low, high = np.percentile(gray[upsample(breast[box], shape) > 0.5], [0.5, 99.5])
    gray = np.clip((gray - low) / (high - low or 1), 0, 1) * 0.9 + 0.1
    heat = 0.45 * upsample(np.nan_to_num(probability[box]), shape)[..., None]
    color = (gray * upsample(visible[box], shape))[..., None] * (1 - heat) + heat * BLUR.color
    inside = upsample(regions[box], shape) > 0.5
    color[inside & ~ndimage.binary_erosion(inside)] = BLUR.color
    return Image.fromarray((255 * color).astype(np.uint8))


def draw_contact_sheet(tiles: Sequence[tuple[Image.Image, str, float | None]], caption: str) -> Figure:
    """Draw a row of thumbnails.

    Args:
        tiles: Each thumbnail, its heading, and its motion direction in degrees or `None`.
        caption: The figure's caption.

    Returns:
        A JPEG figure.
    """
    sheet = Image.new("RGB", (TILE_SIZE[0] * len(tiles), TILE_SIZE[1]))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for index, (tile, heading, direction) in enumerate(tiles):
        left = TILE_SIZE[0] * index
        sheet.paste(tile, (left + (TILE_SIZE[0] - tile.width) // 2, (TILE_SIZE[1] + 26 - tile.height) // 2))
        draw.text((left + 8, 5), heading, "white", font)
        if direction is not None:
            x, y = 11 * np.cos(np.radians(direction)), -11 * np.sin(np.radians(direction))
            middle = left + draw.textlength(heading, font) + 28
            draw.line((middle - x, 14 - y, middle + x, 14 + y), "yellow", 2)
    file = io.BytesIO()
    sheet.save(file, "JPEG", quality=88)
    return Figure(caption, file.getvalue(), "image/jpeg", {"Probability of blur": BLUR.color})
