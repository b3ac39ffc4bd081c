"""Box plots as SVG and PNG. A cohort redraws them after each review, for which matplotlib is too slow."""

import functools
import importlib.util
import io
import math
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oncoslice.reports.text import replace_control_characters
from oncoslice.results import Figure

PANEL_WIDTH, ROW_HEIGHT, AXIS_HEIGHT, PANELS_PER_ROW = 480, 30, 64, 2
MAX_LABEL_WIDTH, FONT_SIZE, PNG_SCALE = 190, 12, 2
MAX_POINTS = 300
"""The largest group whose values are drawn individually."""
TEXT_COLOR, GRID_COLOR, BOX_COLOR, POINT_COLOR = "#1c2430", "#dde2e9", "#cfe0f4", "#2f6db5"


def draw_box_plots(panels: Mapping[str, Mapping[str, Sequence[float]]], caption: str) -> Figure:
    """Draw each group's values with their median, quartiles and range.

    Args:
        panels: The values by axis label, then by group name. Each panel has at least one value.
        caption: The figure's caption.

    Returns:
        The figure, as PNG and SVG.
    """
    height = AXIS_HEIGHT + ROW_HEIGHT * max(map(len, panels.values()))
    column_count = min(len(panels), PANELS_PER_ROW)
    canvas = _Canvas(PANEL_WIDTH * column_count, height * math.ceil(len(panels) / column_count))
    for index, (label, groups) in enumerate(panels.items()):
        row, column = divmod(index, column_count)
        _draw_panel(canvas, column * PANEL_WIDTH, row * height + 8, label, groups)
    return Figure(caption, canvas.encode_png(), svg=canvas.encode_svg())


def _draw_panel(
    canvas: "_Canvas", left: float, top: float, axis_label: str, groups: Mapping[str, Sequence[float]]
) -> None:
    labels = [f"{_truncate(name, MAX_LABEL_WIDTH - 60)} (n={len(values)})" for name, values in groups.items()]
    start, end = left + max(map(_measure_text, labels)) + 16, left + PANEL_WIDTH - 28
    ticks = _compute_ticks([value for values in groups.values() for value in values])
    bottom = top + ROW_HEIGHT * len(groups)

    def to_x(value: float) -> float:
        return start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])

    for tick in ticks:
        canvas.draw_rectangle(to_x(tick) - 0.5, top, to_x(tick) + 0.5, bottom, GRID_COLOR)
        canvas.draw_text(to_x(tick), bottom + 15, f"{tick:zg}", "middle")
    canvas.draw_text((start + end) / 2, bottom + 33, _truncate(axis_label, end - start + 40), "middle")
    for row, (label, values) in enumerate(zip(labels, groups.values(), strict=True)):
        y = top + ROW_HEIGHT * (row + 0.5)
        canvas.draw_text(start - 10, y + 4, label, "end")
        if not values:
            continue
        minimum, lower, median, upper, maximum = map(to_x, np.percentile(values, (0, 25, 50, 75, 100)))
        canvas.draw_rectangle(minimum, y - 0.5, maximum, y + 0.5, TEXT_COLOR)
        canvas.draw_rectangle(lower, y - 10, upper, y + 10, BOX_COLOR)
        for index, value in enumerate(sorted(values) if len(values) <= MAX_POINTS else ()):
            canvas.draw_point(to_x(value), y + 14 * ((0.5 + 0.618 * index) % 1 - 0.5))
        canvas.draw_rectangle(median - 1, y - 10, median + 1, y + 10, TEXT_COLOR)


def _compute_ticks(values: Sequence[float]) -> list[float]:
    """Return multiples of 1, 2 or 5 times a power of ten that span `values` and zero."""
    low, high = min(0, *values), max(0, *values)
    spacing = (high - low or 1) / 5
    step = next(s for n in (1, 2, 5, 10) if (s := n * 10.0 ** math.floor(math.log10(spacing))) >= spacing)
    step = max(step, 1) if all(isinstance(value, int) for value in values) else step
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _truncate(text: str, max_width: float) -> str:
    prefixes = (text[:length] + "…" * (length < len(text)) for length in range(min(len(text), 80), 0, -1))
    return next((prefix for prefix in prefixes if _measure_text(prefix) <= max_width), "")


def _measure_text(text: str) -> float:
    return _load_font().getlength(replace_control_characters(" ".join(text.split()))) / PNG_SCALE


@functools.cache
def _load_font() -> ImageFont.FreeTypeFont:
    """Load matplotlib's font, which covers far more scripts than Pillow's, without importing matplotlib."""
    package = importlib.util.find_spec("matplotlib")
    assert package is not None and package.origin is not None
    path = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(path, FONT_SIZE * PNG_SCALE)


class _Canvas:
    """Draws each shape both as an SVG element and into a raster image."""

    def __init__(self, width: int, height: int) -> None:
        self._size, self._elements = f'width="{width}" height="{height}"', list[str]()
        self._image = Image.new("RGB", (width * PNG_SCALE, height * PNG_SCALE), "white")
        self._draw = ImageDraw.Draw(self._image)

    def draw_rectangle(self, left: float, top: float, right: float, bottom: float, color: str) -> None:
        size = f'width="{right - left:.1f}" height="{bottom - top:.1f}"'
        self._elements.append(f'<rect x="{left:.1f}" y="{top:.1f}" {size} fill="{color}"/>')
        self._draw.rectangle([PNG_SCALE * value for value in (left, top, right, bottom)], color)

    def draw_point(self, x: float, y: float, radius: float = 2) -> None:
        self._elements.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{POINT_COLOR}"/>')
        corners = (x - radius, y - radius, x + radius, y + radius)
        self._draw.ellipse([PNG_SCALE * value for value in corners], POINT_COLOR)

    def draw_text(self, x: float, y: float, text: str, anchor: str) -> None:
        text = replace_control_characters(" ".join(text.split()))
        self._elements.append(f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>')
        raster_anchor = {"middle": "ms", "end": "rs"}[anchor]
        self._draw.text((PNG_SCALE * x, PNG_SCALE * y), text, TEXT_COLOR, _load_font(), raster_anchor)

    def encode_svg(self) -> bytes:
        style = f'font-family="DejaVu Sans, Verdana, sans-serif" font-size="{FONT_SIZE}" fill="{TEXT_COLOR}"'
        elements = "".join(self._elements)
        return f'<svg xmlns="http://www.w3.org/2000/svg" {self._size} {style}>{elements}</svg>'.encode()

    def encode_png(self) -> bytes:
        file = io.BytesIO()
        self._image.save(file, "PNG", compress_level=1)
        return file.getvalue()
