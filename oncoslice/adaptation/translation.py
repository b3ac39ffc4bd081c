"""Unpaired translation: sampling of slice stacks for training, and translation of whole scans."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from oncoslice.adaptation.cache import MAX_INTENSITY, CachedScan
from oncoslice.adaptation.cycle_gan import GanConfig
from oncoslice.adaptation.intensity_curve import apply_intensity_curve
from oncoslice.core.output_directory import write_file
from oncoslice.networks.translator import STACK_SIZE
from oncoslice.training.augmentation import extract_patch
from oncoslice.training.sampling import choose_item

MAX_BATCH_PIXEL_COUNT = 2**18
TRANSLATOR_FILE, CURVE_KEY = "translator.safetensors", "intensity_curve"


def sample_stacks(
    source: Sequence[CachedScan], target: Sequence[CachedScan], config: GanConfig, rng: Generator
) -> tuple[Tensor, Tensor]:
    """Sample a stack of slices from each domain, at the same relative position.

    Args:
        source: The source scans.
        target: The target scans.
        config: The slice size and axis.
        rng: The source of randomness.

    Returns:
        The (domain, slice, y, x) intensities from -1 to 1, and a placeholder target.
    """
    order = [config.axis, *(axis for axis in range(3) if axis != config.axis)]
    patch, position, stacks = (STACK_SIZE, *config.side), rng.uniform(-0.5, 0.5, 3), []
    for scans in source, target:
        channels, labels, _ = choose_item(scans, rng).case.open()
        shape = np.array(labels.shape)
        shift_range = np.maximum(shape - np.array(patch)[np.argsort(order)] - 2, 0) * 0.9 + 4 * (shape > 8)
        pose = np.eye(3)[:, order] * (1, 1, rng.choice((-1, 1)))
        center = np.clip(shape // 2 + np.round(position * shift_range), 1, shape - 2)
        stacks.append(extract_patch(channels[:1], labels, center, pose, patch)[0][0])
    return torch.stack(stacks) * (2 / MAX_INTENSITY) - 1, torch.zeros(())


@torch.no_grad()
def translate_volume(translator: nn.Module, intensities: np.ndarray, config: GanConfig) -> np.ndarray:
    """Translate each slice as the middle of its own stack.

    Args:
        translator: The network.
        intensities: The normalized source scan.
        config: The slice size and axis.

    Returns:
        The scan in the target's contrast. Zero voxels stay zero.
    """
    slices = torch.from_numpy(intensities).movedim(config.axis, 0)
    count, height, width = slices.shape
    padding = [max(size - n, -n % 8) for n, size in zip((width, height), config.side[::-1], strict=True)]
    padded = functional.pad(slices, [half for n in padding for half in (n // 2, n - n // 2)])
    padded = (padded * (2 / MAX_INTENSITY) - 1).to(next(translator.parameters()).device)
    offsets = torch.tensor([-1, 0, 1] if config.attention else [0])
    stacks = (torch.arange(count)[:, None] + offsets).clamp(0, count - 1)
    batches = stacks.split(max(MAX_BATCH_PIXEL_COUNT // (len(offsets) * padded[0].numel()), 1))
    outputs = torch.cat([translator(padded[indices])[:, len(offsets) // 2].cpu() for indices in batches])
    outputs = outputs.narrow(1, padding[1] // 2, height).narrow(2, padding[0] // 2, width)
    return ((outputs.clamp(-1, 1) + 1) * (MAX_INTENSITY / 2)).movedim(0, config.axis).numpy() * (
        intensities > 0
    )


def measure_flicker(intensities: np.ndarray, body: np.ndarray, axis: int) -> float | None:
    """Measure how much a slice's local brightness differs from the mean of its two neighbors.

    Args:
        intensities: The scan.
        body: The mask within which to measure.
        axis: The slice axis.

    Returns:
        The difference in percent of the body's mean intensity, or None if the body is too thin.
    """
    smoothed = ndimage.gaussian_filter(np.moveaxis(intensities, axis, 0), (0, 1, 1))
    if not (mask := ndimage.binary_erosion(np.moveaxis(body, axis, 0), iterations=2)[1:-1]).any():
        return None
    return float(100 * np.abs(np.diff(smoothed, 2, axis=0))[mask].mean() / 2 / smoothed[1:-1][mask].mean())


def save_translator(stages_directory: Path, translator: nn.Module, curve: np.ndarray | None) -> None:
    """Write `TRANSLATOR_FILE`.

    Args:
        stages_directory: The file's directory.
        translator: The trained network.
        curve: The intensity curve that precedes the network, if any.
    """
    state = {key: value.cpu().contiguous() for key, value in translator.state_dict().items()}
    state |= {} if curve is None else {CURVE_KEY: torch.from_numpy(curve)}
    with write_file(stages_directory / TRANSLATOR_FILE) as path:
        path.write_bytes(safetensors.torch.save(state))


def load_translator(
    stages_directory: Path, config: GanConfig, device: torch.device
) -> Callable[[np.ndarray], np.ndarray]:
    """Load a trained translator.

    Args:
        stages_directory: Directory that contains `TRANSLATOR_FILE`.
        config: Configuration with which the translator was trained.
        device: The device to run on.

    Returns:
        The function that translates a normalized source scan.
    """
    state = safetensors.torch.load((stages_directory / TRANSLATOR_FILE).read_bytes())
    curve, translator = state.pop(CURVE_KEY, None), config.build_translator()
    translator.load_state_dict(state)
    translator.to(device).eval()

    def translate(intensities: np.ndarray) -> np.ndarray:
        remapped = intensities if curve is None else apply_intensity_curve(intensities, curve.numpy())
        return translate_volume(translator, remapped, config)

    return translate
