"""Training samples for the segmenters: source patches, pseudo-labeled target patches, and transplants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oncoslice.adaptation.cache import IGNORE_INDEX, MEDIAN_INDEX, CachedScan
from oncoslice.adaptation.contrast_randomization import (
    Polarity,
    randomize_structure_contrast,
    randomize_tissue_contrast,
)
from oncoslice.training.augmentation import sample_noise, smooth_along_axis
from oncoslice.training.sampling import SamplingConfig, choose_item, sample_lesion_patch, sample_posed_patch

SOURCE_PROBABILITY = 0.5
"""Probability that a student's sample is from the source. The paper weighs both domains equally."""
SOURCE_INTO_SOURCE, SOURCE_INTO_TARGET, TARGET_INTO_TARGET = 0.3, 0.45, 0.25
"""Probabilities of transplanting a lesion from one domain into a sample of another."""
SHRINK_RANGE = (0.8, 1.8)


@dataclass(frozen=True)
class DomainSampler:
    """Samples patches from both domains.

    Attributes:
        source: The labeled scans, which may be translated.
        target: The target scans.
        sampling: The patch size and spatial augmentation.
        polarity: If not None, the contrast of source patches is randomized.
        is_self_training: Whether `target` has labels to train on.
        original_probability: The probability that a source patch keeps its contrast despite `polarity`.
        target_transplant_probability: The probability that a target patch gets a source lesion.
    """

    source: Sequence[CachedScan]
    target: Sequence[CachedScan]
    sampling: SamplingConfig
    polarity: Polarity | None
    is_self_training: bool
    original_probability: float = 0.0
    target_transplant_probability: float = 0.0

    def __call__(self, rng: Generator) -> tuple[Tensor, Tensor]:
        """Return a single-channel patch and its class indices, drawn with `rng`."""
        is_source = not self.is_self_training or rng.random() < SOURCE_PROBABILITY
        scan = choose_item(self.source if is_source else self.target, rng)
        (image, body), labels = sample_posed_patch(scan.case, self.sampling, rng)
        patch = _Patch(image, body > 0, labels, scan, self.sampling, rng)
        polarity = self.polarity
        if is_source and self.original_probability and rng.random() < self.original_probability:
            polarity = None
        if is_source and polarity is not None:
            patch.reference = choose_item(self.target, rng)
            tissue = randomize_tissue_contrast(image, scan, patch.reference, rng)
            patch.image = torch.where(patch.body, tissue, image)
            patch.blend_structures(image, labels, scan, polarity)
        draw = rng.random() if self.sampling.augmentation == "transplant" else 1
        if draw < (SOURCE_INTO_SOURCE if is_source else SOURCE_INTO_TARGET) or (
            not is_source and rng.random() < self.target_transplant_probability
        ):
            patch.transplant_lesion(choose_item(self.source, rng), polarity)
        elif not is_source and draw < SOURCE_INTO_TARGET + TARGET_INTO_TARGET:
            patch.transplant_lesion(choose_item(self.target, rng), None)
        return patch.simulate_acquisition()[None], patch.labels


@dataclass
class _Patch:
    """A sample under construction, which has the intensity distribution of the scan `reference`."""

    image: Tensor
    body: Tensor
    labels: Tensor
    reference: CachedScan
    sampling: SamplingConfig
    rng: Generator

    def transplant_lesion(self, donor: CachedScan, polarity: Polarity | None) -> None:
        if lesion := sample_lesion_patch(donor.case, self.sampling, self.rng, SHRINK_RANGE):
            ((image, body), labels), original_image = lesion, self.image
            labels *= self.body & (labels != IGNORE_INDEX)
            self.blend_structures(image, labels, donor, polarity)
            self.image = torch.where(self.body & (body > 0), self.image, original_image)
            self.labels = torch.where(labels > 0, labels, self.labels)

    def blend_structures(
        self, image: Tensor, labels: Tensor, donor: CachedScan, polarity: Polarity | None
    ) -> None:
        """Blend in the structures of a patch of `donor`, with soft edges and a varying opacity."""
        rng, classes = self.rng, [label for label in donor.quantiles if label and (labels == label).any()]
        if not classes:
            return
        if polarity is None:
            old, new = donor.quantiles[0][MEDIAN_INDEX], self.reference.quantiles[0][MEDIAN_INDEX]
            lesion = (image - old) * (new / max(old, 0.01) * rng.uniform(0.6, 1.15)) + new
        else:
            lesion, *inner_images = (
                randomize_structure_contrast(image, i, donor, self.reference, polarity, rng) for i in classes
            )
            for label, inner_image in zip(classes[1:], inner_images, strict=True):
                lesion.lerp_(inner_image, self._smooth_mask(labels == label))
        transparency = (self._sample_smooth_field(6) * rng.uniform(0, 0.35)).clamp_(0, 0.6)
        self.image = self.image.lerp(lesion, self._smooth_mask(labels > 0) * (1 - transparency) * self.body)

    def simulate_acquisition(self) -> Tensor:
        """Return the image with random slice thickness, gamma, gain, bias field and noise."""
        rng = self.rng
        image = smooth_along_axis(self.image, int(rng.integers(3))) if rng.random() < 0.25 else self.image
        gamma, gain = np.exp(rng.uniform(-0.3, 0.3)), np.exp(rng.uniform(-0.2, 0.2))
        image = image.clamp(min=0).pow_(gamma).mul_(gain * 0.45 ** (1 - gamma))
        if rng.random() < 0.5:
            image *= 1 + self._sample_smooth_field(3) * rng.uniform(0, 0.1)
        if rng.random() < 0.3:
            image.addcmul_(sample_noise(image, rng), self.body, value=rng.uniform(0, 0.03))
        return image

    def _smooth_mask(self, mask: Tensor) -> Tensor:
        weight = smooth_along_axis(smooth_along_axis(smooth_along_axis(mask.float(), 0), 1), 2)
        return weight.sub_(self.rng.uniform(0, 0.25)).mul_(self.rng.uniform(1.3, 2.5)).clamp_(0, 1)

    def _sample_smooth_field(self, knot_count: int) -> Tensor:
        noise = torch.from_numpy(self.rng.standard_normal((1, 1, *[knot_count] * 3), np.float32))
        return functional.interpolate(noise, self.labels.shape, mode="trilinear", align_corners=True)[0, 0]
