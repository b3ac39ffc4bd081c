"""Cubic patches sampled from the training exams in random poses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from recipes.glioma.exams import (
    AMBIGUOUS,
    CAVITY,
    CORE,
    ENHANCING,
    Exam,
    correct_bias_fields,
    harmonize_labels,
)
from recipes.mri.volume_generator import VolumeGenerator, sample_volumes

VOLUME_FIELDS = ("images", "brain", "whole", "core", "enhancing", "cavity", "ambiguous")
VOLUME_CHANNELS = (4, 1, 1, 1, 1, 1, 1)


@dataclass
class Patches:
    """Intensities are in units of each sequence's median in the brain. Masks range from 0 to 1."""

    images: Tensor
    brain: Tensor
    whole: Tensor
    core: Tensor
    enhancing: Tensor
    cavity: Tensor
    ambiguous: Tensor
    spread: Tensor
    """Each sequence's 16th to 84th percentile range in the whole brain."""
    available: Tensor
    """1 for each sequence that the exam has."""
    postoperative: Tensor

    def apply_randomly(self, probability: float, transform: Callable[["Patches"], None]) -> None:
        """Apply `transform` in place to each sample with the given `probability`."""
        indices = (torch.rand(len(self.images)) < probability).nonzero().flatten().to(self.images.device)
        if len(indices):
            subset = Patches(**{name: tensor[indices] for name, tensor in vars(self).items()})
            transform(subset)
            for name, tensor in vars(subset).items():
                getattr(self, name)[indices] = tensor

    def warp(self, displacement: Tensor) -> None:
        """Resample the images and masks by a displacement field in voxels."""
        volumes = torch.cat([getattr(self, name) for name in VOLUME_FIELDS], dim=1)
        warped = sample_volumes(
            volumes, VolumeGenerator.from_volumes(volumes).get_coordinates() + displacement
        )
        vars(self).update(zip(VOLUME_FIELDS, warped.split(VOLUME_CHANNELS, dim=1), strict=True))


class PatchSampler:
    """Keeps the exams on the training device and samples patches from them."""

    def __init__(self, exams: Sequence[Exam], device: torch.device) -> None:
        self._volumes, self._centers, properties, host_weights, donor_weights = [], [], [], [], []
        for exam in exams:
            images = torch.from_numpy(correct_bias_fields(exam)).to(device)
            labels = torch.from_numpy(harmonize_labels(exam)).to(device)
            brain, whole = images[0] > 0, (labels > 0) & (labels != CAVITY)
            core = (labels == CORE) | (labels == ENHANCING) | (labels == AMBIGUOUS)
            masks = [brain, whole, core, labels == ENHANCING, labels == CAVITY, labels == AMBIGUOUS]
            quantiles = torch.tensor((0.16, 0.5, 0.84), device=device)
            low, median, high = images[:, brain][:, ::7].quantile(quantiles, dim=1)
            available = median > 0
            scaled = torch.where(available.view(4, 1, 1, 1), images / median.view(4, 1, 1, 1), brain)
            self._volumes.append(torch.cat([scaled, torch.stack(masks)])[None])
            spread = torch.where(available, (high - low) / median, 0.5)
            properties.append(torch.cat([spread, available, spread.new_tensor([exam.is_postoperative])]))
            regions = [mask for mask in (brain, labels > 0, core | (labels == CAVITY)) if mask.any()]
            self._centers.append([mask.nonzero()[::11].float() for mask in regions])
            # Most users' tumors are glioblastomas, but most of these exams are of lower grade.
            is_enhancing = masks[3].sum() > 2000
            is_rare = exam.is_postoperative or not whole.any()
            host_weights.append(3.0 if is_rare else 2.0 if is_enhancing else 1.0)
            is_donor = bool(whole.any() and available.all() and not masks[4].any())
            donor_weights.append(is_donor * (4.0 if is_enhancing and not exam.is_postoperative else 1.0))
        self._properties = torch.stack(properties)[..., None, None, None]
        self._host_weights, self._donor_weights = torch.tensor(host_weights), torch.tensor(donor_weights)

    def sample_hosts(self, offsets: Tensor) -> Patches:
        """Sample one patch for each item of `offsets`, centered on a lesion or anywhere in the brain."""
        return self._sample(offsets, self._host_weights, lesion_probability=0.45)

    def sample_donors(self, offsets: Tensor) -> Patches:
        """Sample patches that are centered on a lesion, from exams with all sequences and no cavity."""
        return self._sample(offsets, self._donor_weights, lesion_probability=1.0)

    def _sample(self, offsets: Tensor, weights: Tensor, lesion_probability: float) -> Patches:
        indices, volumes = torch.multinomial(weights, len(offsets), replacement=True).tolist(), []
        for sample_offsets, index in zip(offsets.split(1), indices, strict=True):
            region = int(torch.randint(1, 3, ())) if torch.rand(()) < lesion_probability else 0
            centers = self._centers[index][min(region, len(self._centers[index]) - 1)]
            points = sample_offsets + centers[int(torch.randint(len(centers), ()))].view(1, 3, 1, 1, 1)
            # Interpolation blurs, and scans at inference are not interpolated.
            volumes.append(
                sample_volumes(self._volumes[index], points.round() if torch.rand(()) < 0.15 else points)
            )
        properties = torch.stack([self._properties[index] for index in indices]).split((4, 4, 1), dim=1)
        return Patches(*torch.cat(volumes).split(VOLUME_CHANNELS, dim=1), *properties)
