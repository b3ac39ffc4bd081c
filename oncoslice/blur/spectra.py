"""Normalized Wiener spectra on a polar grid in cycles/mm that is independent of the pixel size."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, ndimage, sparse

from oncoslice.blur.windows import Windows

RING_WIDTH = 0.15
RINGS = 28
SECTORS = 16
BUTTERWORTH_CUTOFF = 0.05
"""Cutoff in cycles/mm of the second-order high-pass filter that removes shading across a window."""


def get_ring_frequencies(rings: int = RINGS) -> np.ndarray:
    """Return the center frequencies of the first rings.

    Args:
        rings: The number of rings.

    Returns:
        The frequencies in cycles/mm.
    """
    return RING_WIDTH * np.arange(2, rings + 2)


FREQUENCIES = get_ring_frequencies()
ANGLES = np.pi * np.arange(SECTORS) / SECTORS
"""Sector centers, turning from the direction of increasing column to that of increasing row."""


@dataclass(frozen=True)
class PolarGrid:
    """The used cells of a window's half spectrum, and the matrix that averages them into polar bins."""

    columns: int
    cells: np.ndarray
    frequencies: np.ndarray
    """The frequency of each cell, in cycles/mm."""
    average: sparse.csr_array


@lru_cache(maxsize=8)
def build_polar_grid(size: tuple[int, ...], spacing: tuple[float, float], rings: int = RINGS) -> PolarGrid:
    """Assign each frequency cell bilinearly to its four nearest polar bins.

    Args:
        size: The window size in pixels.
        spacing: The pixel size in mm.
        rings: The number of rings. Those beyond the Nyquist frequency repeat the last measured one.

    Returns:
        The grid.
    """
    measured = min(rings, int(0.5 / max(spacing) / RING_WIDTH) - 2)
    limit = RING_WIDTH * (measured + 2)
    x_frequencies = fft.rfftfreq(size[1], spacing[1])
    x_frequencies = x_frequencies[x_frequencies < limit]
    fy, fx = (f.ravel() for f in np.meshgrid(fft.fftfreq(size[0], spacing[0]), x_frequencies, indexing="ij"))
    radius = np.hypot(fy, fx)
    cells = np.flatnonzero((radius > RING_WIDTH) & (radius < limit) & ((fx > 0) | (fy > 0)))
    ring = radius[cells] / RING_WIDTH - 2
    sector = np.arctan2(fy, fx)[cells] / np.pi * SECTORS

    parts = []
    for r in (np.floor(ring), np.floor(ring) + 1):
        for s in (np.floor(sector), np.floor(sector) + 1):
            weight = (1 - np.abs(ring - r)) * (1 - np.abs(sector - s)) * ((r >= 0) & (r < measured))
            parts.append((weight, s % SECTORS * measured + r.clip(0, measured - 1), np.arange(len(cells))))
    weights, bins, sources = np.concatenate(parts, axis=1)
    average = sparse.csr_array((weights, (bins.astype(int), sources.astype(int))))
    average = sparse.diags_array(1 / average.sum(1)) @ average
    repeated = np.arange(SECTORS)[:, None] * measured + np.arange(rings).clip(max=measured - 1)
    return PolarGrid(len(x_frequencies), cells, radius[cells], average[repeated.ravel()].astype(np.float32))


def compute_wiener_spectra(pixels: np.ndarray, windows: Windows, rings: int = RINGS) -> np.ndarray:
    """Compute each window's Wiener spectrum.

    Args:
        pixels: The mammogram.
        windows: The windows to analyze.
        rings: The number of frequency rings.

    Returns:
        The power as (window, sector, ring), up to a factor that `to_decibels` removes.
    """
    grid = build_polar_grid(windows.size, windows.spacing, rings)
    count = len(windows.corners)
    amplitude = np.empty((count, windows.size[0], grid.columns), np.float32)
    for index in range(count):
        along_rows = fft.rfft(windows.extract_tapered(pixels, index))[:, : grid.columns]
        np.abs(fft.fft(along_rows, axis=0), out=amplitude[index])
    amplitude /= max(amplitude.max(), np.finfo(np.float32).tiny)
    amplitude += 1e-10
    high_pass = (1 + (BUTTERWORTH_CUTOFF / grid.frequencies) ** 4) ** -0.5
    gain = (high_pass * _compute_notch_gain(amplitude).ravel()[grid.cells]).astype(np.float32)
    power = (amplitude.reshape(count, -1).take(grid.cells, axis=1) * gain) ** 2
    return np.asarray(grid.average @ power.T).T.reshape(count, SECTORS, rings)


def _compute_notch_gain(amplitude: np.ndarray) -> np.ndarray:
    """Compute a gain that removes grid and scan lines: narrow peaks at one frequency in every window."""
    mean_level = np.log(amplitude).mean(0)
    local_median = ndimage.median_filter(np.pad(mean_level, ((4, 4), (0, 0)), "wrap"), 9, mode="mirror")[4:-4]
    return np.asarray(
        np.where(
            mean_level - local_median > 0.2 + 2 / np.sqrt(len(amplitude)),
            np.exp(local_median - mean_level),
            1,
        )
    )


def to_decibels(power: np.ndarray, radial: bool = False) -> np.ndarray:
    """Convert `power` to dB relative to each window's mean.

    Args:
        power: The spectra, as (..., sector, ring).
        radial: Whether to average the sectors into one first.

    Returns:
        The float32 levels, in the same axis order.
    """
    level = 10 * np.log10(power.mean(-2, keepdims=True) if radial else power)
    return (level - level.mean((-2, -1), keepdims=True)).astype(np.float32)
