"""Sampling of patches and batches. A batch depends only on the seed, the step and the process rank."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from oncoslice.training.augmentation import augment_intensities, blend_lesion, extract_patch, sample_pose
from oncoslice.training.cache import CachedCase

FOREGROUND_PROBABILITY = 0.6
"""Probability that a patch is centered near a structure."""
TRANSPLANT_PROBABILITY = 1 / 3

Sample = tuple[Tensor, Tensor]
"""An input and its target. For a patch, these are its channels and its class indices."""
SampleFunction = Callable[[Generator], Sample]


@dataclass(frozen=True)
class SamplingConfig:
    """How patches are sampled. The field names are keys of the stored settings.

    Attributes:
        patch: The patch size.
        batch: The number of patches per step.
        spacing: The spacing in millimeters.
        modalities: The modality of each channel.
        mirror_axes: The axes along which patches are mirrored at random.
        augmentation: "none", "standard", a preset, or "transplant", which adds other patients' lesions.
    """

    patch: tuple[int, ...]
    batch: int
    spacing: tuple[float, ...]
    modalities: tuple[str, ...]
    mirror_axes: tuple[int, ...]
    augmentation: str

    def describe(self) -> str:
        """Return the patch size and spacing as text for a report."""
        patch, spacing = (" x ".join(f"{v:.3g}" for v in values) for values in (self.patch, self.spacing))
        return f"patches of {patch} voxels at {spacing} mm"

    def get_settings(self) -> dict[str, Any]:
        """Return the fields that a run's record stores."""
        return {key: value for key, value in asdict(self).items() if key != "modalities"}


def choose_item[T](items: Sequence[T], rng: Generator) -> T:
    """Draw one item uniformly.

    Args:
        items: Non-empty sequence.
        rng: Random number generator.

    Returns:
        An element of `items`.
    """
    return items[int(rng.integers(len(items)))]


def sample_plain_patch(case: CachedCase, sampling: SamplingConfig, rng: Generator) -> Sample:
    """Sample an unaugmented patch, near a structure if the case has one.

    Args:
        case: Case to sample from.
        sampling: Configuration with the patch size.
        rng: Random number generator.

    Returns:
        The (channel, z, y, x) image and its (z, y, x) labels.
    """
    channels, labels, centers = case.open()
    center = _sample_center(labels.shape, centers, sampling.patch, rng)
    return extract_patch(channels, labels, center, np.eye(3), sampling.patch)


def sample_posed_patch(case: CachedCase, sampling: SamplingConfig, rng: Generator) -> Sample:
    """Sample a patch with a random position, rotation, scale and mirroring.

    Args:
        case: Case to sample from.
        sampling: Patch geometry and augmentation. With "none", only the position is random.
        rng: Random number generator.

    Returns:
        The (channel, z, y, x) image and its (z, y, x) labels.
    """
    channels, labels, centers = case.open()
    centers = centers if rng.random() < FOREGROUND_PROBABILITY else centers[:0]
    center, pose = _sample_center(labels.shape, centers, sampling.patch, rng), np.eye(3)
    if sampling.augmentation != "none":
        if rng.random() < 0.6:
            pose = sample_pose(rng, np.array(sampling.spacing), 30, (0.8, 1.3))
        for axis in sampling.mirror_axes:
            pose[:, axis] *= rng.choice((-1, 1))
    return extract_patch(channels, labels, center, pose, sampling.patch)


def sample_augmented_patch(cases: Sequence[CachedCase], sampling: SamplingConfig, rng: Generator) -> Sample:
    """Sample a patch with spatial and intensity augmentation.

    Args:
        cases: Cases, of which one is drawn uniformly.
        sampling: Patch geometry and augmentation.
        rng: Random number generator.

    Returns:
        The (channel, z, y, x) image and its (z, y, x) labels.
    """
    image, labels = sample_posed_patch(choose_item(cases, rng), sampling, rng)
    is_transplanted = sampling.augmentation == "transplant" and rng.random() < TRANSPLANT_PROBABILITY
    if is_transplanted and (lesion := sample_lesion_patch(choose_item(cases, rng), sampling, rng)):
        gains = [1.0 if modality == "mask" else rng.uniform(0.65, 1.1) for modality in sampling.modalities]
        blend_lesion(image, labels, *lesion, torch.tensor(gains).view(-1, 1, 1, 1))
    for channel, modality in zip(image, sampling.modalities, strict=True):
        if modality != "mask" and sampling.augmentation != "none":
            augment_intensities(rng, channel, modality)
    return image, labels


def sample_lesion_patch(
    donor: CachedCase, sampling: SamplingConfig, rng: Generator, shrink: tuple[float, float] = (0.9, 2.4)
) -> Sample | None:
    """Sample a lesion to transplant, with any rotation. It is shrunk, because small lesions are missed most.

    Args:
        donor: The case that has the lesion.
        sampling: The patch size and spacing.
        rng: The source of randomness.
        shrink: The range of the factor by which the lesion's size is divided.

    Returns:
        The patch, or None if `donor` has no label.
    """
    channels, labels, centers = donor.open()
    if not len(centers):
        return None
    pose = sample_pose(rng, np.array(sampling.spacing), 180, shrink)
    shift = pose @ (rng.uniform(-0.25, 0.25, 3) * sampling.patch)
    center = np.unravel_index(rng.choice(centers), labels.shape) + shift
    return extract_patch(channels, labels, center, pose, sampling.patch)


def _sample_center(
    shape: Sequence[int], centers: np.ndarray, patch: Sequence[int], rng: Generator
) -> np.ndarray:
    """Return a position near one of `centers`, if any, that keeps most of the patch inside `shape`."""
    size = np.array(patch)
    low = np.minimum(size * 3 // 8, np.maximum(np.array(shape) // 2 - size // 8, 0))
    high = np.subtract(shape, low)
    if not len(centers):
        return rng.integers(low, high + 1)
    center = np.unravel_index(rng.choice(centers), shape)
    return np.clip(center + rng.integers(-(size // 4), size // 4 + 1), low, high)


class BatchSampler(AbstractContextManager["BatchSampler"]):
    """Generates the batch of any step.

    Args:
        sample: Generates one sample.
        size: The number of samples per batch.
        seed: Seeds each sample, together with the step and its index.
        prefetch_count: The number of later batches that threads prepare, which helps only on a GPU.
    """

    def __init__(
        self, sample: SampleFunction, size: int, seed: Sequence[int], prefetch_count: int = 0
    ) -> None:
        self._sample, self._size, self._seed, self._prefetch_count = sample, size, seed, prefetch_count
        self._executor = ThreadPoolExecutor(max(prefetch_count, 1))
        self._futures: dict[int, Future[Sample]] = {}

    def __call__(self, step: int) -> Sample:
        """Return the stacked inputs and targets of `step`."""
        for later_step in range(step + 1, step + 1 + self._prefetch_count):
            if later_step not in self._futures:
                self._futures[later_step] = self._executor.submit(self._sample_batch, later_step)
        return self._futures.pop(step).result() if step in self._futures else self._sample_batch(step)

    def _sample_batch(self, step: int) -> Sample:
        rngs = (np.random.default_rng([*self._seed, step, index]) for index in range(self._size))
        inputs, targets = zip(*map(self._sample, rngs), strict=True)
        return torch.stack(inputs), torch.stack(targets)

    def __exit__(self, *exception_info: object) -> None:
        self._executor.shutdown(cancel_futures=True)
