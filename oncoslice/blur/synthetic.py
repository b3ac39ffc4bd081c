"""Synthetic mammograms for the demo and the self-test. Noise is added after the anatomy is blurred."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import fft

from oncoslice.blur.request import BlurRequest
from oncoslice.imaging.io.write import write_image

PIXEL_MM = 0.1


def generate_mammogram(
    seed: int, motion_mm: float = 0, degrees: float = 30, moved_fraction: float = 1, size_mm: float = 130
) -> np.ndarray:
    """Generate a 12-bit view of tissue with a power-law spectrum.

    Args:
        seed: The random seed.
        motion_mm: The length of the motion.
        degrees: Its direction, counterclockwise from horizontal.
        moved_fraction: The fraction of the image height that moves, from the bottom.
        size_mm: The image height.

    Returns:
        The pixels, with a size of `PIXEL_MM`.
    """
    rng = np.random.default_rng(seed)
    shape = (round(size_mm / PIXEL_MM), round(0.75 * size_mm / PIXEL_MM))
    fy, fx = fft.fftfreq(shape[0], PIXEL_MM)[:, None], fft.rfftfreq(shape[1], PIXEL_MM)
    spectrum = fft.rfft2(rng.standard_normal(shape, np.float32)) * (fy**2 + fx**2 + 0.01) ** -0.75
    along = fx * np.cos(np.radians(degrees)) - fy * np.sin(np.radians(degrees))
    stationary, moved = fft.irfft2(spectrum, shape), fft.irfft2(spectrum * np.sinc(motion_mm * along), shape)
    y, x = np.linspace(-1, 1, shape[0])[:, None], np.linspace(0, 1, shape[1])
    tissue = np.where(y >= 1 - 2 * moved_fraction, moved, stationary)
    thickness = np.clip(5 * (1 - np.hypot(y / 0.92, x / 0.85)), 0, 1) ** 0.4
    image = thickness * (1900 + 220 * tissue) + (thickness > 0) * 42 * rng.standard_normal(shape, np.float32)
    return np.asarray(image.clip(0, 4095).round().astype(np.uint16))


def generate_exam() -> dict[str, sitk.Image]:
    """Return four views by name, of which the two MLO views are blurred."""
    views = {
        "L-CC": generate_mammogram(1),
        "R-CC": generate_mammogram(2)[:, ::-1],
        "L-MLO": generate_mammogram(3, motion_mm=0.7, degrees=60, moved_fraction=0.4),
        "R-MLO": generate_mammogram(4, motion_mm=0.5, degrees=20)[:, ::-1],
    }
    images = {view: sitk.GetImageFromArray(pixels) for view, pixels in views.items()}
    for image in images.values():
        image.SetSpacing((PIXEL_MM, PIXEL_MM))
    return images


def create_demo_request(directory: Path) -> BlurRequest:
    """Write a synthetic exam as PNG files.

    Args:
        directory: The output directory.

    Returns:
        The request that assesses the exam.
    """
    files = {directory / f"synthetic-{view}.png": image for view, image in generate_exam().items()}
    for path, image in files.items():
        write_image(image, path)
    return BlurRequest(list(files), pixel_size=PIXEL_MM, explain=True)
