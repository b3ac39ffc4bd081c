"""Simulated errors of an outline, and the user who clicks on them."""

import numpy as np
from scipy import ndimage

from recipes.corrections.windows import (
    OFFSETS,
    Window,
    blur,
    choose_index,
    sample_blob,
    sample_field,
    sample_offset,
)
from recipes.petct.samples import sample_bernoulli, sample_log_uniform, sample_uniform


def simulate_error(window: Window) -> np.ndarray:
    """Return an outline with an error near the window's center, and sometimes with minor errors elsewhere."""
    reference, selector = window.reference, sample_uniform(0, 1)
    outline = window.outline if sample_bernoulli(0.6) else reference
    if selector < 0.3 or not reference.any():  # A missed lesion.
        return np.zeros_like(reference)
    region = sample_blob(sample_log_uniform(3, 25), sample_offset(2)) > 0
    if selector < 0.5:  # A missed part.
        return outline & ~(
            region if sample_bernoulli(0.6) else OFFSETS @ sample_offset(1) > -sample_uniform(0, 6)
        )
    if selector < 0.63:  # A boundary that is displaced inward or outward.
        level = sample_uniform(0.1, 0.9) + sample_uniform(0, 0.2) * sample_field(8)
        return blur(reference, sample_uniform(1, 3)) > level.clip(0.04, 0.96)
    polarity = -1 if window.appearance == "hypointense" else 1
    intensity = polarity * blur(window.primary, 0.7)
    if selector < 0.75:  # A threshold that is too low or too high.
        level = np.quantile(intensity[reference], max(sample_uniform(-0.3, 0.7), 0.01))
        return (intensity > level) & (blur(reference, 3) > sample_log_uniform(0.005, 0.2))
    # A leak or a false lesion, at a voxel that resembles the lesion or at a random one.
    scores = (intensity if sample_bernoulli(0.7) else 0) + 0.15 * intensity.std() * sample_field(5)
    is_candidate = (blur(reference, 1.5) < 0.08) & (np.abs(OFFSETS) < 10).all(axis=-1)
    seed = np.unravel_index(np.where(is_candidate, scores, -np.inf).argmax(), reference.shape)
    region = sample_blob(sample_log_uniform(2, 14), OFFSETS[seed]) > 0
    if sample_bernoulli(0.4):
        region &= intensity > intensity[seed] - sample_uniform(0.15, 0.5) * abs(intensity[seed])
    if sample_bernoulli(0.2):  # The lesion itself is false.
        window.reference = np.zeros_like(reference)
        return reference if window.appearance == "uptake" or sample_bernoulli(0.3) else region
    return outline | region


def choose_click(reference: np.ndarray, outline: np.ndarray, radius: int) -> tuple[np.ndarray, int] | None:
    """Return the index and sign of a click within `radius` voxels of the center, or `None` without an error.

    The click is at the deepest voxel of the error, or at a random one.
    """
    center = len(reference) // 2
    box = (slice(max(center - radius - 3, 0), center + radius + 4),) * 3
    errors = np.stack([reference[box] & ~outline[box], outline[box] & ~reference[box]]).astype(np.float32)
    depth = errors * ndimage.uniform_filter(ndimage.uniform_filter(errors, (1, 3, 3, 3)), (1, 3, 3, 3))
    depth = depth[:, 3:-3, 3:-3, 3:-3]
    if not depth.any():
        return None
    candidates = np.argwhere(
        depth >= depth.max() * (0.999 if sample_bernoulli(0.6) else sample_uniform(0.1, 0.7))
    )
    is_removal, *index = candidates[choose_index(len(candidates))]
    return np.add(index, box[0].start + 3), -1 if is_removal else 1
