"""Things that happen to mammograms and are not motion. Each gives new pixels and their spacing."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage


def generate_noise(pixels, level, seed=0):
    """White noise, in units of the image's own finest detail."""
    detail = np.abs(np.diff(pixels[::8], 2, axis=1))
    detail_level = np.median(detail[pixels[::8, 1:-1] > pixels.mean()]) / 1.65
    return level * detail_level * np.random.default_rng(seed).standard_normal(pixels.shape, np.float32)


def apply_detector_blur(pixels, mm, sigma_mm, noisy=0.0):
    return ndimage.gaussian_filter(pixels, sigma_mm / mm, truncate=5) + generate_noise(pixels, noisy), (
        mm,
        mm,
    )


def resample_pixels(pixels, mm, spacing):
    rows, columns = (round(n * mm / new) for n, new in zip(pixels.shape, spacing, strict=True))
    return np.array(Image.fromarray(pixels).resize((columns, rows), Image.Resampling.BILINEAR)), spacing


def add_grid_lines(pixels, mm, cycles_per_mm):
    lines = np.sin(2 * np.pi * cycles_per_mm * mm * np.arange(len(pixels), dtype=np.float32))
    return pixels * (1 + 0.04 * lines[:, None]), (mm, mm)


def add_implant(pixels, mm, transmission):
    """An ellipse at the chest wall. `through` is how much of the tissue's contrast shows in it."""
    left = pixels[:, :100].mean() > pixels[:, -100:].mean()
    y, x = np.ogrid[: len(pixels), : pixels.shape[1]]
    inside = np.hypot((y - len(pixels) / 2) * mm / 50, (x if left else x[:, ::-1]) * mm / 40) < 1
    filling = (0.95 - transmission) * pixels.max() + transmission * pixels + generate_noise(pixels, 0.5)
    return np.where(inside, filling, pixels), (mm, mm)


def add_lettering(pixels, mm):
    image = Image.fromarray(pixels)
    for row in range(1, 6):
        position = (0.03 * image.width, row * image.height / 6)
        ImageDraw.Draw(image).text(
            position, "LCC 28 kV " * 4, float(pixels.max()), ImageFont.load_default(6 / mm)
        )
    return np.array(image), (mm, mm)


NUISANCES = {
    "soft detector, 0.07 mm": lambda p, mm: apply_detector_blur(p, mm, 0.07),
    "soft detector, 0.15 mm": lambda p, mm: apply_detector_blur(p, mm, 0.15),
    "soft detector, 0.15 mm, then noise": lambda p, mm: apply_detector_blur(p, mm, 0.15, 1),
    "low dose": lambda p, mm: (p + generate_noise(p, 2), (mm, mm)),
    "sharpened": lambda p, mm: (2.5 * p - 1.5 * ndimage.gaussian_filter(p, 0.3 / mm), (mm, mm)),
    "gamma 2": lambda p, mm: (p**2, (mm, mm)),
    "raw exposure": lambda p, mm: (np.exp(-2.5 * p / p.max()), (mm, mm)),
    "0.1 mm pixels": lambda p, mm: resample_pixels(p, mm, (0.1, 0.1)),
    "0.14 mm pixels": lambda p, mm: resample_pixels(p, mm, (0.14, 0.14)),
    "0.07 x 0.1 mm pixels": lambda p, mm: resample_pixels(p, mm, (0.07, 0.1)),
    "gray, noisy background": lambda p, mm: (
        np.maximum(p, 0.06 * p.max()) + generate_noise(p, 0.5),
        (mm, mm),
    ),
    "white padding": lambda p, mm: (np.pad(p, 250, constant_values=16 * p.max()), (mm, mm)),
    "white background": lambda p, mm: (np.where(p == 0, p.max(), p), (mm, mm)),
    "grid lines, 3.1/mm": lambda p, mm: add_grid_lines(p, mm, 3.1),
    "grid lines, 1.2/mm": lambda p, mm: add_grid_lines(p, mm, 1.2),
    "opaque implant": lambda p, mm: add_implant(p, mm, 0),
    "translucent implant": lambda p, mm: add_implant(p, mm, 0.3),
    "lettering": add_lettering,
}
