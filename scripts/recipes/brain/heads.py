"""Training batches for brain extraction: real brains inside generated heads, at 2 mm.

No whole heads with tumors are openly licensed, so the heads vary far more than real ones do.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from recipes.mri.cases import Case
from recipes.mri.scanner import simulate_acquisition
from recipes.mri.volume_generator import VolumeGenerator, apply_ramp, sample_volumes

VOLUME_SIZE = 144


class HeadBatches:
    """Generates patches of simulated heads and their brain masks."""

    def __init__(self, cases: Sequence[Case], batch_size: int, patch_size: int, device: torch.device) -> None:
        self._volumes, landmarks = zip(*(_center_case(case, device) for case in cases), strict=True)
        self._stems = [torch.tensor(point, device=device).float().view(1, 3, 1, 1, 1) for point in landmarks]
        self._generator = VolumeGenerator(batch_size, patch_size, device)

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets of a new batch."""
        generator = self._generator
        scale = generator.log_uniform(0.85, 1.15) * generator.uniform(0.92, 1.08, 3)
        offsets = generator.sample_pose(30, scale, warp=1.2) + generator.uniform_by_channel(
            (-22, 4), (-10, 6), (-8, 8)
        )
        offsets = offsets + generator.uniform(-1, 1, 3) * 0.4 * (128 - generator.size)
        patches, stems = [], []
        for sample, case in enumerate(torch.randint(len(self._volumes), (generator.batch_size,)).tolist()):
            sequence = (0, 0, 0, 1, 1, 2, 2, 3)[int(torch.randint(8, ()))]
            volume = torch.cat(
                [self._volumes[case][:, sequence : sequence + 1], self._volumes[case][:, 4:]], 1
            )
            patches.append(sample_volumes(volume, offsets[sample : sample + 1] + VOLUME_SIZE / 2))
            stems.append(self._stems[case])
        image, brain, proximity = torch.cat(patches).split(1, dim=1)
        distance_mm, points = 100 - proximity, 2 * offsets  # Both in mm.
        image = _vary_contrast(generator, image, brain)
        head = _generate_head(generator, distance_mm, points, torch.cat(stems), image, brain)
        image = _add_cavity(generator, image, brain, distance_mm) + head * (1 - brain) * generator.bernoulli(
            0.93
        )
        image = simulate_acquisition(
            image,
            thickness=1 + generator.bernoulli(0.35) * generator.uniform(0.2, 2.8),
            shift=generator.uniform(0, 0),
            noise=generator.uniform(0, 1) ** 2 * 0.12,
        )
        in_view = _sample_field_of_view(generator, points)
        return _normalize_intensity(generator, image * in_view), (brain > 0.5) * in_view


def _center_case(case: Case, device: torch.device) -> tuple[Tensor, np.ndarray]:
    """Return the sequences, the mask and 100 minus the distance to the brain; and the brainstem's end."""
    brain = ndimage.binary_fill_holes(case.images[0] > 0)
    median = np.median(case.images[:, brain][:, ::7], axis=1)[:, None, None, None]
    volume = functional.avg_pool3d(torch.tensor(np.concatenate([case.images / median, [brain]])).float(), 2)
    padding = [p for n in volume.shape[:0:-1] for p in ((VOLUME_SIZE - n) // 2, (VOLUME_SIZE - n + 1) // 2)]
    volume = functional.pad(volume, padding)
    mask = volume[4].numpy() > 0.5
    dilated = ndimage.distance_transform_edt(~mask) < 3
    distance = ndimage.distance_transform_edt(~dilated) - ndimage.distance_transform_edt(dilated) + 2.6
    proximity = torch.tensor(100 - 2 * ndimage.gaussian_filter(distance, 1.0)).clamp(min=0).float()
    voxels = np.argwhere(mask[:, :, VOLUME_SIZE // 2 - 3 : VOLUME_SIZE // 2 + 3])
    lowest = voxels[voxels[:, 0] <= voxels[:, 0].min() + 1].mean(axis=0)
    stem = 2 * np.array([lowest[0] - VOLUME_SIZE / 2, lowest[1] - VOLUME_SIZE / 2, 0])
    return torch.cat([volume, proximity[None]])[None].to(device), stem


def _vary_contrast(generator: VolumeGenerator, image: Tensor, brain: Tensor) -> Tensor:
    tissue = (image / brain.clamp(min=0.05)).clamp(min=0) ** generator.log_uniform(0.6, 1.8)
    wave = (tissue * generator.uniform(2, 7) + generator.uniform(0, 6.3)).sin()
    return tissue.clamp(max=4) * (1 + 0.35 * wave * generator.bernoulli(0.3)) * brain


def _add_cavity(generator: VolumeGenerator, image: Tensor, brain: Tensor, distance_mm: Tensor) -> Tensor:
    """Add a cavity or a mass at the surface, which remains part of the brain mask."""
    center = generator.sample_point(((distance_mm > -14) & (distance_mm < -3)).float())
    depth = generator.sample_ellipsoid(center, generator.uniform(5, 15)) + generator.sample_field(5)
    contents = (
        generator.log_uniform(0.08, 2.2) * (generator.uniform(0, 0.5) * generator.sample_field(3)).exp()
    )
    contents = contents.lerp(generator.uniform(0.05, 2.5), apply_ramp(generator.uniform(-1, 2.5) - depth))
    return image.lerp(contents * brain, apply_ramp(depth) * generator.bernoulli(0.5))


def _generate_head(
    generator: VolumeGenerator,
    distance_mm: Tensor,
    points: Tensor,
    stem: Tensor,
    image: Tensor,
    brain: Tensor,
) -> Tensor:
    """Return the extracranial tissues and the skull, relative to a brain intensity of 1."""
    z, y, x = points.split(1, dim=1)
    thicknesses, textures = generator.sample_field(14, 6), generator.sample_field(7, 3)
    inferior = apply_ramp(-z + generator.uniform(-15, 25), 50.0)
    fluid = torch.where(
        generator.bernoulli(0.75) > 0, generator.uniform(0.05, 0.6), generator.uniform(1.2, 2.8)
    )
    muscle, fat, bone = (
        generator.uniform(0.3, 1.15),
        generator.log_uniform(0.5, 3.5),
        generator.uniform(0.02, 0.35),
    )
    layers = (  # Thickness in mm and intensity, from the brain outward.
        (generator.uniform(-1.5, 4).clamp(min=0), fluid),
        (generator.uniform(-0.5, 1.6).clamp(min=0), generator.log_uniform(0.3, 2.5)),
        (generator.uniform(0.8, 3), bone),
        (generator.uniform(0.5, 5), generator.log_uniform(0.15, 2.2) * (0.4 * textures[:, :1]).exp()),
        (generator.uniform(0.8, 3), bone),
        (generator.uniform(0, 2) + inferior * generator.uniform(2, 14), muscle),
        (generator.uniform(2, 7), fat),
        (generator.uniform(1, 3), generator.uniform(0.4, 1.4)),
    )
    vault, boundary, boundaries = torch.zeros_like(distance_mm) + fluid, torch.zeros_like(distance_mm), []
    for index, (thickness, intensity) in enumerate(layers):
        vault = vault.lerp(intensity, apply_ramp(distance_mm - boundary, 2.0))
        boundary = boundary + thickness * (0.35 * thicknesses[:, index % 6, None]).exp()
        boundaries.append(boundary)

    def compute_cylinder_depth(
        center_y: Tensor, center_x: Tensor | float, radius_y: Tensor, radius_x: Tensor
    ) -> Tensor:
        return radius_x * (1 - torch.hypot((y - center_y) / radius_y, (x - center_x) / radius_x))

    neck = compute_cylinder_depth(
        generator.uniform(5, 30), 0, generator.uniform(50, 72), generator.uniform(50, 74)
    )
    face = compute_cylinder_depth(
        generator.uniform(-50, -35), 0, generator.uniform(48, 66), generator.uniform(52, 72)
    )
    face = face.minimum(z + generator.uniform(100, 150))
    lower = neck.maximum(face).minimum(generator.uniform(-25, 0) - z) + 3 * thicknesses[:, :1]
    depth = (boundary - distance_mm).maximum(lower)
    soft = _generate_soft_tissue(generator, muscle, fat, bone, image, brain).lerp(
        fat, apply_ramp(generator.uniform(2, 9) - depth, 2.0)
    )
    base = torch.where(textures[:, 1:2] > generator.uniform(-0.5, 1.5), boundaries[0], boundaries[2])
    head = vault.lerp(soft, apply_ramp(lower - 3, 8.0) * apply_ramp(distance_mm - base, 2.0))

    eye = torch.hypot(z - generator.uniform(-42, -24), y + generator.uniform(62, 76))
    eye = torch.hypot(eye, x.abs() - generator.uniform(28, 35))
    is_extracranial = apply_ramp(distance_mm - 2, 2.0)
    head = head.lerp(fat, apply_ramp(20 - eye, 2.0) * is_extracranial).lerp(
        fluid, apply_ramp(12 - eye, 2.0) * is_extracranial
    )
    cord_y = stem[:, 1:2] + (stem[:, :1] - z) * generator.uniform(-0.1, 0.4)
    cord, below = (
        compute_cylinder_depth(cord_y, 0, generator.uniform(4, 6), generator.uniform(5, 7)),
        apply_ramp(stem[:, :1] + 6 - z, 2.0),
    )
    head = head.lerp(fluid, apply_ramp(cord + 4, 2.0) * below).lerp(
        generator.uniform(0.8, 1.3), apply_ramp(cord, 2.0) * below
    )
    sinus = apply_ramp(generator.uniform(3, 7) - torch.hypot(x, distance_mm - 2.5), 2.0) * apply_ramp(
        z + 0.6 * y, 10.0
    )
    head = head.lerp(generator.log_uniform(0.2, 3.0), sinus * generator.bernoulli(0.6))
    flap = apply_ramp(
        generator.sample_ellipsoid(
            generator.sample_point((distance_mm.abs() < 3).float()), generator.uniform(10, 28)
        ),
        4.0,
    )
    head = head.lerp(
        (0.8 * textures[:, 2:] - 0.4).exp().clamp(max=3), flap * is_extracranial * generator.bernoulli(0.3)
    )
    texture = (generator.uniform(0.03, 0.25) * generator.sample_field(1.5) + 0.15 * textures[:, 2:]).exp()
    return head * texture * apply_ramp(depth, 2.0) + generator.uniform(0, 0.1) * generator.bernoulli(0.4)


def _generate_soft_tissue(
    generator: VolumeGenerator, muscle: Tensor, fat: Tensor, bone: Tensor, image: Tensor, brain: Tensor
) -> Tensor:
    """Return the face and neck: muscle, fat, glands, bone, air and brain-like texture."""
    blobs = generator.sample_field(10, 5) + generator.uniform(0.1, 0.6) * generator.sample_field(3.5, 5)
    tissue = muscle.lerp(fat, apply_ramp(generator.uniform(0, 0.5) - blobs[:, :1].abs(), 0.25))
    tissue = tissue.lerp(
        generator.uniform(0.6, 1.4), apply_ramp(blobs[:, 1:2] - generator.uniform(0, 1.2), 0.2)
    )
    distractor, distractor_mask = (
        volume.roll((-42, 12), (2, 3)).transpose(3, 4) for volume in (image, brain)
    )
    tissue = tissue.lerp(
        distractor, distractor_mask * apply_ramp(blobs[:, 2:3] - 0.3, 0.2) * generator.bernoulli(0.3)
    )
    tissue = tissue.lerp(
        generator.log_uniform(0.3, 3), apply_ramp(blobs[:, 3:4] - generator.uniform(0.6, 1.6), 0.2)
    )
    return tissue.lerp(bone, apply_ramp(blobs[:, 4:] - generator.uniform(0.3, 1.3), 0.2))


def _sample_field_of_view(generator: VolumeGenerator, points: Tensor) -> Tensor:
    """Return a random field of view. Scans often omit the skull base or the vertex, or are defaced."""
    z, y, x = (points + (points.roll(1, dims=1) * generator.uniform(-0.2, 0.2, 3))).split(1, dim=1)
    in_view = (
        (z > generator.uniform(-170, -45))
        & (z < generator.uniform(50, 200))
        & (x.abs() < generator.uniform(68, 150))
    )
    return (in_view & ((z + y > generator.uniform(-135, -110)) | (generator.bernoulli(0.75) > 0))).float()


def _normalize_intensity(generator: VolumeGenerator, image: Tensor) -> Tensor:
    """Apply the card's "unit" normalization, with a random gain."""
    values = image[..., ::3, ::3, ::3].flatten(1)
    upper_quantile = values.where(values > values.mean(1, keepdim=True), torch.nan).nanquantile(0.99, dim=1)
    return (image / upper_quantile.view(-1, 1, 1, 1, 1) * generator.log_uniform(0.8, 1.25)).clamp(0, 1.5)
