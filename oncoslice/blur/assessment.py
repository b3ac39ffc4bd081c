"""Assess one mammogram: window spectra, blur probabilities, the motion direction and the classification."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from oncoslice.blur.classifier import BlurClassifier
from oncoslice.blur.length import LengthEstimator
from oncoslice.blur.mammogram import Mammogram
from oncoslice.blur.spectra import FREQUENCIES, compute_wiener_spectra, to_decibels
from oncoslice.blur.windows import WINDOW_MM, Windows, create_windows
from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning

POOLING_MM = 7.5
"""Gaussian sigma for pooling logits per direction. Tissue orientation varies across it; motion does not."""
INDEPENDENT_WINDOWS = 3
"""The effective number of independent windows in a pooled logit."""
MIN_BLURRED_FRACTION = 0.05
"""An image is blurred if this fraction of its windows reaches the model's threshold."""
MAX_SHARP_PROBABILITY = 0.2


@dataclass(frozen=True)
class BlurDecision:
    """The aggregate of one image's window predictions."""

    probability: np.ndarray
    """The blur probability of each window, after pooling."""
    score: float
    """The probability that `MIN_BLURRED_FRACTION` of the windows reach."""
    direction: float | None
    """The motion direction in the most blurred windows, in degrees counterclockwise from horizontal."""


def compute_blur_probability(sector_logits: np.ndarray) -> np.ndarray:
    """Compute the probability of motion in any direction.

    Args:
        sector_logits: Logits whose last axis is the sector.

    Returns:
        The probabilities, without that axis.
    """
    return np.asarray(
        special.expit(special.logsumexp(sector_logits, axis=-1) - np.log(sector_logits.shape[-1]))
    )


def aggregate_windows(sector_logits: np.ndarray, centers_mm: np.ndarray) -> BlurDecision:
    """Pool neighboring windows, and derive the image's score and motion direction.

    Args:
        sector_logits: The network's output, as (window, sector).
        centers_mm: The center of each window.

    Returns:
        The decision. Its direction is `None` for a radial model.
    """
    weights = np.exp(-((centers_mm[:, None] - centers_mm) ** 2).sum(2) / (2 * POOLING_MM**2))
    pooled = INDEPENDENT_WINDOWS * weights @ sector_logits / weights.sum(1, keepdims=True)
    sector_count = pooled.shape[1]
    probability = compute_blur_probability(pooled)
    score = float(np.quantile(probability, 1 - MIN_BLURRED_FRACTION))
    votes = special.softmax(pooled[probability >= score], axis=1).sum(0)
    axial_mean = votes @ np.exp(-2j * np.pi * np.arange(sector_count) / sector_count)
    direction = float(np.degrees(np.angle(axial_mean)) / 2 % 180) if sector_count > 1 else None
    return BlurDecision(probability, score, direction)


def interpolate_window_values(values: np.ndarray, windows: Windows) -> np.ndarray:
    """Interpolate window values onto the breast mask's grid.

    Args:
        values: One value per window.
        windows: The image's windows.

    Returns:
        A float32 (row, column) array, with NaN outside the breast and far from any window.
    """
    offsets = (windows.get_cell_centers_mm(axis)[:, None] - windows.centers_mm[:, axis] for axis in range(2))
    rows, columns = (np.exp(-((offset / WINDOW_MM * 3) ** 2)) for offset in offsets)
    total = rows @ columns.T
    measured = windows.breast & (total > np.exp(-9))
    interpolated = (rows * values) @ columns.T / np.maximum(total, 1e-12)
    return np.where(measured, interpolated, np.nan).astype(np.float32)


MIN_SPECTRAL_DECAY_DB = 5
"""Minimum decay from 0.3 to 1.5 cycles/mm. Breast tissue decays by about 20 dB, and noise by none."""


@dataclass(frozen=True)
class Assessment:
    """The blur analysis of one mammogram."""

    windows: Windows
    inputs: np.ndarray
    decision: BlurDecision
    probability: np.ndarray
    """The probability map on the breast mask's grid, with NaN where nothing was measured."""
    threshold: float
    length_mm: float | None = None
    """The length of the motion, if the image is blurred and it was estimated."""

    @property
    def worst_index(self) -> int:
        """The index of the most blurred window."""
        return int(self.decision.probability.argmax())

    @property
    def blurred(self) -> bool:
        """Whether the image's score reaches the threshold."""
        return self.decision.score >= self.threshold

    @property
    def regions(self) -> np.ndarray:
        """The mask of blurred cells."""
        return self.probability >= self.threshold

    @property
    def area_percent(self) -> float:
        """The blurred percentage of the measured area."""
        return float(100 * self.regions.sum() / np.isfinite(self.probability).sum())


def measure_spectra(mammogram: Mammogram, warnings: list[TaskWarning]) -> tuple[Windows, np.ndarray]:
    """Compute the Wiener spectra of sliding windows in the breast.

    Args:
        mammogram: The image.
        warnings: Receives a warning if no breast outline is found.

    Returns:
        The windows, and their power as (window, sector, ring).

    Raises:
        InputError: The image contains too little breast tissue, or only noise.
    """
    windows = create_windows(mammogram.pixels, mammogram.spacing)
    power = compute_wiener_spectra(mammogram.pixels, windows)
    radial = np.median(to_decibels(power, radial=True), axis=(0, 1))
    if radial[0] - np.interp(1.5, FREQUENCIES, radial) < MIN_SPECTRAL_DECAY_DB:
        raise InputError("Not a mammogram: the image has the texture of noise, not of breast tissue.")
    if windows.breast.mean() > 0.95:
        message = "No outline of a breast was found, so the whole image was treated as tissue."
        warnings.append(TaskWarning("no_breast_outline", message))
    return windows, power


def assess_mammogram(
    mammogram: Mammogram,
    classifier: BlurClassifier,
    threshold: float,
    warnings: list[TaskWarning],
    length_estimator: LengthEstimator | None = None,
) -> Assessment:
    """Classify a mammogram as blurred or sharp.

    Args:
        mammogram: The image.
        classifier: The blur model.
        threshold: The score from which an image counts as blurred.
        warnings: Receives warnings about the image.
        length_estimator: If given, it measures the blurred windows. It does not affect the classification.

    Returns:
        The assessment, with its probability map.

    Raises:
        InputError: The image contains too little breast tissue, or only noise.
    """
    windows, power = measure_spectra(mammogram, warnings)
    inputs = classifier.prepare_inputs(power)
    decision = aggregate_windows(classifier.predict_sector_logits(inputs), windows.centers_mm)
    probability = interpolate_window_values(decision.probability, windows)
    length_mm, is_blurred = None, decision.probability >= threshold
    if length_estimator and decision.score >= threshold:
        length_mm = length_estimator.estimate_length(power[is_blurred], windows.centers_mm[is_blurred])
    return Assessment(windows, inputs, decision, probability, threshold, length_mm)
