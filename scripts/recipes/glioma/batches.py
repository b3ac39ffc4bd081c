"""Training batches: real anatomy, varied lesions, simulated surgery and a simulated scanner."""

from collections.abc import Sequence

import torch
from torch import Tensor

from oncoslice.imaging.subtraction import SMOOTHING_MM
from oncoslice.models.card import SUBTRACTION
from recipes.glioma import lesions
from recipes.glioma.exams import Exam
from recipes.glioma.patches import Patches, PatchSampler
from recipes.glioma.surgery import simulate_resection
from recipes.mri.scanner import simulate_acquisition
from recipes.mri.volume_generator import VolumeGenerator

IGNORED = -1
"""The target of voxels that do not contribute to the loss."""
MIN_CONTRAST = 0.25
"""The lowest mean normalized T1ce of enhancing tumor that is a target."""


class GliomaBatches:
    """Generates the card's input channels, and targets for whole tumor, core, enhancing tumor and cavity."""

    def __init__(self, exams: Sequence[Exam], batch_size: int, patch_size: int, device: torch.device) -> None:
        self._sampler = PatchSampler(exams, device)
        self._generator = VolumeGenerator(batch_size, patch_size, device)

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets of a new batch."""
        generator = self._generator
        scale = generator.log_uniform(0.8, 1.25) * generator.uniform(0.92, 1.08, 3)
        shift = generator.size * generator.uniform(-0.3, 0.3, 3)
        patches = self._sampler.sample_hosts(generator.sample_pose(35, scale, 1.5) + shift)
        # After a biopsy, or far from the cavity, a post-operative patch shows no resection.
        patches.postoperative = patches.postoperative.maximum(generator.bernoulli(0.55))
        patches.apply_randomly(0.12, lesions.enlarge_ventricles)
        patches.apply_randomly(0.33, lambda subset: lesions.transplant_lesion(subset, self._sampler))
        patches.apply_randomly(0.14, lesions.synthesize_infiltration)
        patches.apply_randomly(0.4, lesions.synthesize_tumor)
        patches.apply_randomly(0.45, lesions.vary_enhancement)
        patches.apply_randomly(0.08, lesions.flatten_texture)
        patches.apply_randomly(0.25, lesions.synthesize_vessels)
        patches.apply_randomly(0.5, simulate_resection)
        patches.apply_randomly(0.3, lesions.perturb_brain_mask)
        brain = (patches.brain > 0.4).float()
        scans, subtraction = _simulate_scans(generator, patches, brain)
        inputs = torch.cat([scans * brain, brain, brain * patches.postoperative, subtraction], dim=1)
        targets = (
            torch.cat([patches.whole, patches.core, patches.enhancing, patches.cavity], 1) > 0.5
        ) * brain
        is_ignored = (
            (patches.ambiguous > 0.3)
            | _find_hidden_enhancement(targets[:, 2:3], scans[:, :1], subtraction)
            | _find_indeterminate_blood(generator, patches.cavity, scans)
        )
        return inputs, targets.masked_fill(is_ignored, IGNORED)


def _find_hidden_enhancement(enhancing: Tensor, t1ce: Tensor, subtraction: Tensor) -> Tensor:
    """Return the mask of `enhancing` in the samples whose augmentations have erased its contrast."""
    total = enhancing.sum(lesions.SPATIAL_AXES, keepdim=True)
    means = (torch.cat([t1ce, subtraction], 1) * enhancing).sum(lesions.SPATIAL_AXES, keepdim=True) / total
    return (enhancing > 0) & ((means[:, :1] < MIN_CONTRAST) | (means[:, 1:] < 0))


def _find_indeterminate_blood(generator: VolumeGenerator, cavity: Tensor, scans: Tensor) -> Tensor:
    """Return the bright lining of `cavity` in the samples without a T1.

    It is indistinguishable from a tumor's rim. As a target, it would teach the network to dismiss that rim.
    """
    has_t1 = (scans[:, 1:2] != 0).any(lesions.SPATIAL_AXES, keepdim=True)
    is_lining = (cavity > 0.5) & (generator.estimate_depth(cavity, 2.5) < 5)
    return is_lining & (generator.blur(scans[:, :1], 1.0) > 0.6) & ~has_t1


def _simulate_scans(generator: VolumeGenerator, patches: Patches, brain: Tensor) -> tuple[Tensor, Tensor]:
    """Return the normalized sequences, which are zero if missing, and the normalized subtraction map."""
    images, spread = _vary_contrast(generator, patches)
    secondary = generator.uniform_by_channel((0, 0), (1, 1), (1, 1), (1, 1))
    is_thick = generator.uniform(0, 1, 4) < 0.1 + 0.2 * secondary
    images = simulate_acquisition(
        images,
        thickness=1 + is_thick * generator.uniform(1, 5.5, 4),
        shift=secondary * generator.bernoulli(0.3, 4) * generator.uniform(0, 1.4, 4),
        noise=spread * generator.uniform(0, 1, 4) ** 2 * 0.2,
    )
    height = (generator.get_coordinates()[:, :1] - generator.size / 2) * generator.uniform(-1, 1, 4).sign()
    uncovered = secondary * generator.bernoulli(0.04, 4) * (height > generator.uniform(10, 60, 4))
    images = images.lerp(
        generator.bernoulli(0.7), uncovered
    )  # Registration fills these voxels with the median.
    dropped = generator.uniform_by_channel((1, 1), (0, 1 / 0.12), (0, 1 / 0.2), (0, 1 / 0.6)).lt(
        1
    ) * generator.bernoulli(0.7)
    present = patches.available * (1 - dropped) * (1 - secondary * generator.bernoulli(0.1))

    median = 1 + spread * generator.uniform(-0.12, 0.12, 4)
    normalized = ((images - median) / (spread * generator.log_uniform(0.8, 1.3, 4))).clamp(-4, 8)
    relative, valid = images[:, :2] / median[:, :2], brain * present[:, 1:2] * (images[:, 1:2] != 0)
    subtraction = generator.blur((relative[:, :1] - relative[:, 1:]) * valid, SMOOTHING_MM) * valid
    scaling = SUBTRACTION.normalization
    assert scaling.clip is not None
    return normalized * present, subtraction.clamp(*scaling.clip) / scaling.std


def _vary_contrast(generator: VolumeGenerator, patches: Patches) -> tuple[Tensor, Tensor]:
    """Return the images with another contrast and sometimes a strong bias field, and their new spread."""
    images, spread = patches.images.clamp(min=0), patches.spread.clone()
    # Where nothing enhances, a scan without contrast agent is an equally valid negative example.
    unenhanced = generator.bernoulli(0.2) * (patches.enhancing.amax(lesions.SPATIAL_AXES, keepdim=True) < 0.5)
    mislabeled = generator.bernoulli(0.02)  # Some scans that are given as T1 were acquired after contrast.
    for tensor in (images, spread):
        tensor[:, :1] = tensor[:, :1].lerp(tensor[:, 1:2], unenhanced)
        tensor[:, 1:2] = tensor[:, 1:2].lerp(tensor[:, :1], mislabeled)
    # A spin echo T1ce has little tissue contrast, so gray matter and fluid show in the subtraction map.
    contrast_loss = generator.uniform(0.2, 0.9) * generator.bernoulli(0.2)
    images[:, :1] -= contrast_loss * (images[:, :1].clamp(0.55, 1.2) - 1)
    spread[:, :1] *= 1 - 0.7 * contrast_loss
    # FLAIR sequences differ in how much brighter gray matter is than white matter.
    gray_matter = (1.05 - images[:, 1:2]).clamp(-0.15, 0.25) * (images[:, 2:3] - 0.5).clamp(0, 0.5) * 2
    gain = generator.uniform(-0.5, 1.2) * generator.bernoulli(0.4)
    images[:, 2:3] *= 1 + gain * gray_matter
    gamma = generator.log_uniform(0.6, 1.4, 4)
    gamma[:, 1:2] = gamma[:, :1] * generator.log_uniform(0.75, 1.35)
    amplitude = generator.uniform(0.05, 0.25, 4) * generator.bernoulli(0.15, 4)
    bias = generator.sample_field(75, 4) * amplitude
    same_coil = generator.bernoulli(0.7)
    for tensor in (bias, amplitude):
        tensor[:, 1:2] = tensor[:, 1:2].lerp(tensor[:, :1], same_coil)
    return images**gamma * bias.exp(), torch.hypot(spread * gamma, 1.5 * amplitude)
