"""Slice images with segmentation overlays, in radiological orientation."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from oncoslice.imaging.checks import sample_voxels
from oncoslice.imaging.geometry import Grid, resample
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.results import Figure

TILE = 320
PLANES = {  # The LPS directions of the image's x and y axes, and the orientation letter at its left edge.
    "axial": ((1, 0, 0), (0, 1, 0), "R"),
    "coronal": ((1, 0, 0), (0, 0, -1), "R"),
    "sagittal": ((0, 1, 0), (0, 0, -1), "A"),
}


@dataclass(frozen=True)
class SliceView:
    """One square slice through `point`. It shows `field_mm` around `center`, or the whole image."""

    image: sitk.Image
    segmentation: Segmentation | None
    plane: str
    point: Sequence[float]
    title: str = ""
    center: Sequence[float] | None = None
    field_mm: float | None = None
    window: tuple[float, float] | None = None
    """The values of black and white. By default, the image's range."""
    heat: tuple[sitk.Image, float] | None = None
    """A second image, such as a PET, blended in with a hot color map, and the value that maps to white."""


def draw_overlay_figure(rows: Sequence[Sequence[SliceView]], caption: str) -> Figure:
    """Render a mosaic of slices.

    Args:
        rows: The slices of each row.
        caption: The figure's caption.

    Returns:
        A PNG figure, with the color of each segment in its legend.
    """
    mosaic = Image.new("RGB", (TILE * max(map(len, rows)), TILE * len(rows)))
    legend: dict[str, tuple[float, float, float]] = {}
    for y, row in enumerate(rows):
        for x, view in enumerate(row):
            mosaic.paste(_draw_slice(view), (TILE * x, TILE * y))
            legend |= {s.name: s.color for s in view.segmentation.segments} if view.segmentation else {}
    file = io.BytesIO()
    mosaic.save(file, "PNG", compress_level=1)
    return Figure(caption, file.getvalue(), legend=legend)


def _draw_slice(view: SliceView) -> Image.Image:
    grid = _build_slice_grid(view)
    low, high = view.window or _estimate_window(view.image)
    gray = sitk.GetArrayFromImage(resample(view.image, grid, fill=low))[0]
    pixels = np.repeat(np.clip((gray - low) / (high - low or 1), 0, 1)[..., None], 3, axis=2)
    if view.heat is not None:
        level = sitk.GetArrayFromImage(resample(view.heat[0], grid))[0, ..., None] / view.heat[1]
        pixels += np.clip(2 * level, 0, 0.8) * (np.clip(3 * level - (0, 1, 2), 0, 1) - pixels)
    if view.segmentation is not None:
        labels = sitk.GetArrayFromImage(resample(view.segmentation.labels, grid, labels=True))[0]
        edge = np.any([labels != np.roll(labels, step, axis) for step in (-1, 1) for axis in (0, 1)], axis=0)
        for segment in view.segmentation.segments:
            inside = labels == segment.value
            pixels[inside] = 0.85 * pixels[inside] + 0.15 * np.array(segment.color)
            pixels[inside & edge] = segment.color
    tile = Image.fromarray((255 * pixels).astype(np.uint8))
    draw, font = ImageDraw.Draw(tile), ImageFont.load_default(13)
    draw.text((6, 4), view.title, "white", font, stroke_width=1, stroke_fill="black")
    draw.text((6, TILE // 2 - 7), PLANES[view.plane][2], "white", font, stroke_width=1, stroke_fill="black")
    return tile


def _estimate_window(image: sitk.Image) -> tuple[float, float]:
    values = sample_voxels(image)
    low, high = float(values.min()), float(values.max())
    return low, float(np.percentile(values[values > values.mean()], 99.7)) if high > low else high


def _build_slice_grid(view: SliceView) -> Grid:
    corners = Grid.from_image(view.image).get_corners()
    center = corners.mean(axis=0) if view.center is None else np.array(view.center)
    step = (view.field_mm or float(np.ptp(corners, axis=0).max())) / TILE
    right, down = np.array(PLANES[view.plane][0]), np.array(PLANES[view.plane][1])
    normal = np.cross(right, down)
    center = center + normal * ((np.array(view.point) - center) @ normal)
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [right * step, down * step, normal, center - (right + down) * step * TILE / 2]
    )
    return Grid((TILE, TILE, 1), affine)
