"""Lesion and anatomy augmentation: transplanted and synthetic tumors, ventricle size and brain masks."""

import torch
from torch import Tensor

from recipes.glioma.patches import Patches, PatchSampler
from recipes.mri.volume_generator import VolumeGenerator, apply_ramp

SPATIAL_AXES = (2, 3, 4)


def enlarge_ventricles(patches: Patches) -> None:
    """Magnify the anatomy around a deep fluid space, so that large ventricles are not taken for cavities."""
    generator = VolumeGenerator.from_volumes(patches.images)
    is_deep = generator.blur(patches.brain, 8.0) > 0.97
    darkness = (1 - generator.blur(patches.images[:, 1:2], 2.0)) * is_deep * (1 - patches.whole)
    offsets = generator.get_coordinates() - generator.sample_point(5 * darkness)
    weight = (-offsets.square().sum(1, keepdim=True) / generator.uniform(20, 45) ** 2).exp()
    patches.warp(-weight * offsets * generator.uniform(0.1, 0.65, 3))


def transplant_lesion(patches: Patches, sampler: PatchSampler) -> None:
    """Blend in another exam's lesion, in any orientation and at another size and contrast."""
    generator = VolumeGenerator.from_volumes(patches.images)
    scale = generator.log_uniform(0.75, 2.2) * generator.uniform(0.85, 1.18, 3)
    donor = sampler.sample_donors(
        generator.sample_pose(179, scale, 2.5) + scale * generator.uniform(-22, 22, 3)
    )
    allowed = apply_ramp(generator.estimate_depth(patches.brain, 1.5) - generator.uniform(0, 2), 2.0)
    allowed = allowed * (
        1 - apply_ramp(generator.estimate_depth(patches.core.maximum(patches.cavity), 2.0) + 2, 2.0)
    )
    alpha = apply_ramp(generator.blur(donor.whole, generator.uniform(0.8, 2.5)) - 0.4, 0.6) * allowed
    alpha = torch.maximum(alpha, donor.core * allowed) * apply_ramp(donor.brain - 0.75, 0.5)
    contrast = (patches.spread / donor.spread) ** generator.uniform(0.3, 1) * generator.uniform(0.75, 1.15, 4)
    # T1 gets the contrast of T1ce. Otherwise tissue that does not enhance would show in the subtraction.
    contrast[:, 1:2] = contrast[:, :1]
    patches.images = patches.images.lerp((1 + (donor.images - 1) * contrast).clamp(min=0.03), alpha)
    inside = apply_ramp(alpha - 0.4, 0.2)
    patches.whole = torch.maximum(patches.whole, donor.whole * inside)
    for name in ("core", "enhancing", "ambiguous"):
        setattr(patches, name, getattr(patches, name).lerp(getattr(donor, name), inside))


def synthesize_infiltration(patches: Patches) -> None:
    """Add a diffuse lesion that keeps the pattern of the gyri, so that it resembles a bias field."""
    generator = VolumeGenerator.from_volumes(patches.images)
    radius = generator.log_uniform(12, 45)
    center = generator.sample_point(patches.brain + patches.whole * generator.bernoulli(0.6))
    depth = generator.sample_ellipsoid(center, radius) + 0.2 * radius * generator.sample_field(20)
    is_fluid = (patches.images[:, 2:3] < 0.65) | (patches.images[:, 1:2] < 0.55)
    tissue = generator.blur(patches.brain * ~is_fluid, 0.8) * (1 - patches.cavity) * patches.available[:, 2:3]
    alpha = apply_ramp(depth + generator.sample_field(6), generator.uniform(3, 10)) * tissue
    level = 1 + patches.spread * generator.uniform_by_channel((-1, -0.1), (0, 0), (0.75, 1.7), (0.3, 1.8))
    level[:, 1:2] = level[:, :1]
    texture = (patches.images - generator.blur(patches.images, 5.0)).clamp(-0.25, 0.25)
    lesion = level + generator.uniform(0.2, 1) * texture + 0.04 * generator.sample_field(12)
    is_vessel = patches.images[:, :1] > 1.3 * patches.images[:, 1:2]
    lesion[:, :1] = patches.images[:, :1].where(is_vessel, lesion[:, :1])
    opacity = torch.cat([generator.uniform(0.2, 1).expand(-1, 2, 1, 1, 1), generator.uniform(1, 1, 2)], dim=1)
    patches.images = patches.images.lerp(lesion, alpha * opacity * (1 - patches.whole))
    patches.whole = patches.whole.maximum(apply_ramp(generator.blur(alpha, 1.0) - 0.45, 0.2))


def synthesize_tumor(patches: Patches) -> None:
    """Add an enhancing mass, often necrotic, to a lesion that has little enhancement."""
    generator = VolumeGenerator.from_volumes(patches.images)
    is_eligible = (
        (patches.enhancing.sum(SPATIAL_AXES, keepdim=True) < 2000).float().maximum(generator.bernoulli(0.15))
    )
    lesion_depth = generator.estimate_depth(patches.whole * (1 - patches.core), 3.0)
    radius = generator.log_uniform(4, 30)
    shape = generator.sample_ellipsoid(generator.sample_point(lesion_depth.clamp(max=5)), radius)
    shape = (
        shape
        + radius * generator.uniform(0.03, 0.25) * generator.sample_field(11)
        + generator.uniform(0, 1) * generator.sample_field(4)
    )
    core = (
        apply_ramp(torch.minimum(shape, lesion_depth - generator.uniform(0, 3))) * patches.whole * is_eligible
    )
    wall = generator.log_uniform(1.3, 8) * (generator.uniform(0.1, 0.6) * generator.sample_field(7)).exp()
    necrosis = (
        apply_ramp(
            generator.estimate_depth(core, 2.5) - wall + generator.uniform(0, 1.2) * generator.sample_field(3)
        )
        * core
    )
    rim = core - necrosis

    interior = generator.uniform_by_channel((0.5, 1), (0.5, 0.95), (0.7, 2.0), (1.3, 2.6))
    interior[:, :1] = interior[:, 1:2] * generator.uniform(0.9, 1.2)
    interior = interior.lerp(sample_blood(generator), generator.bernoulli(0.12))
    interior = interior * (generator.uniform(0, 0.1) * generator.sample_field(4)).exp()
    rim_alpha, interior_alpha = generator.blur(
        torch.cat([rim, necrosis], 1), generator.log_uniform(0.4, 1.4)
    ).split(1, 1)
    opacity = torch.cat([generator.uniform(1, 1, 2), generator.uniform(0.2, 1, 2)], dim=1)
    tumor = sample_tumor(patches)
    patches.images = patches.images.lerp(interior, interior_alpha * opacity).lerp(tumor, rim_alpha * opacity)
    patches.enhancing = torch.maximum(patches.enhancing * (1 - core), rim)
    patches.core = patches.core.maximum(core)


def synthesize_vessels(patches: Patches) -> None:
    """Add enhancing vessels beside the core, so that enhancement at a cavity does not imply tumor."""
    generator = VolumeGenerator.from_volumes(patches.images)
    site = patches.core.maximum(patches.cavity)
    depth = generator.estimate_depth(site, 2.5)
    center = generator.sample_point(((depth > -6) & (depth < -2)) + 0.5 * patches.whole + patches.brain)
    # Two smooth fields vanish together along curves. Dividing by the gradient gives the distance in voxels.
    fields = generator.sample_field(12, 2) + generator.uniform(0, 0.4) * generator.sample_field(5, 2)
    gradient = torch.stack(torch.gradient(fields, dim=SPATIAL_AXES)).square().sum(0).sqrt()
    distance = (fields / gradient.clamp(min=0.03)).square().sum(1, keepdim=True).sqrt()
    vessels = apply_ramp(generator.log_uniform(0.4, 1.5) - distance)
    vessels = vessels * apply_ramp(generator.sample_ellipsoid(center, generator.uniform(10, 30)), 6.0)
    alpha = generator.blur(vessels, generator.uniform(0.3, 0.8)) * patches.brain * (1 - site)
    blood = generator.uniform_by_channel((1.5, 3.2), (0.5, 1.15), (0.3, 1.3), (0.3, 1.5))
    opacity = torch.cat([generator.uniform(1, 1), generator.uniform(0, 1, 3)], dim=1)
    patches.images = patches.images.lerp(blood, alpha * opacity)


def sample_tumor(patches: Patches) -> Tensor:
    """Return the intensities of enhancing tumor at every voxel, with the patch's own fine texture."""
    generator = VolumeGenerator.from_volumes(patches.images)
    tumor = 1 + patches.spread * generator.uniform_by_channel((0, 0), (-0.8, 0.1), (0.3, 1.8), (0.1, 1.0))
    tumor = tumor + 0.6 * (patches.images - generator.blur(patches.images, 2.0))
    texture = generator.sample_field(2.5) * generator.uniform(0, 0.25) + generator.sample_field(
        8
    ) * generator.uniform(0, 0.3)
    tumor[:, :1] += patches.spread[:, :1] * generator.log_uniform(0.5, 3.2) * texture.exp()
    return tumor


def sample_blood(generator: VolumeGenerator) -> Tensor:
    """Return the intensities of blood, which is about as bright before contrast as after."""
    blood = generator.uniform_by_channel((0, 0), (0.9, 2.4), (0.4, 2.2), (0.3, 1.9))
    blood[:, :1] = 1 + (blood[:, 1:2] - 1) * generator.log_uniform(0.7, 1.35)
    return blood


def vary_enhancement(patches: Patches) -> None:
    """Make the enhancement fainter or stronger, unevenly, as dose, timing and treatment do."""
    generator = VolumeGenerator.from_volumes(patches.images)
    t1ce, t1 = patches.images[:, :1], patches.images[:, 1:2]
    gain = generator.log_uniform(0.35, 1.6) * (0.2 * generator.sample_field(14)).exp()
    near_core = apply_ramp(generator.blur(patches.core, 1.5) - 0.15, 0.3)
    patches.images[:, :1] = t1ce + near_core * (gain - 1) * (t1ce - t1.clamp(min=0.95)).clamp(min=0)


def flatten_texture(patches: Patches) -> None:
    """Replace each compartment by its mean intensity, so that texture alone does not identify tumor."""
    generator = VolumeGenerator.from_volumes(patches.images)
    opacity, sigma = generator.uniform(0.5, 1.3).clamp(max=1), generator.uniform(0.3, 1.0)
    for mask in (patches.whole - patches.core, patches.core - patches.enhancing, patches.enhancing):
        mask = mask.clamp(min=0) * (1 - patches.ambiguous)
        total = (patches.images * mask).sum(SPATIAL_AXES, keepdim=True)
        mean = (total + 1) / (mask.sum(SPATIAL_AXES, keepdim=True) + 1)
        patches.images = patches.images.lerp(mean, generator.blur(mask, sigma) * opacity)


def perturb_brain_mask(patches: Patches) -> None:
    """Imitate another brain extraction, which cuts into the cortex or leaves fluid, dura and sinuses."""
    generator = VolumeGenerator.from_volumes(patches.images)
    depth = generator.estimate_depth(patches.brain, 2.0)
    brain = apply_ramp(
        depth + generator.uniform(-1, 3.5) + generator.uniform(0.3, 1.3) * generator.sample_field(18)
    ) * (depth > -6)
    dura = (-(((depth + generator.uniform(0.8, 3)) / generator.uniform(0.5, 1.5)) ** 2)).exp()
    dura = dura * (1 + 0.6 * generator.sample_field(10)).clamp(min=0)
    outside = (
        generator.uniform_by_channel((0.1, 0.6), (0.1, 0.6), (0.05, 0.6), (0.3, 2.4))
        * (0.3 * generator.sample_field(5)).exp()
    )
    outside = outside + dura * generator.uniform_by_channel((0, 2.0), (0, 0.8), (0, 0.9), (0, 0.1))
    offsets = generator.get_coordinates() - generator.sample_point((depth.abs() < 1).float())
    distance = (offsets * generator.sample_direction()).sum(1, keepdim=True) + 3 * generator.sample_field(25)
    sinus = apply_ramp(
        generator.uniform(2.5, 6) - torch.hypot(distance, 1.2 * (depth + 2)), 1.5
    ) * generator.bernoulli(0.6)
    sinus = sinus * (1 - patches.whole) * (1 - patches.cavity)
    blood = (
        generator.uniform_by_channel((1.4, 3), (0.4, 1), (0.2, 1), (0.2, 1.5))
        * (0.12 * generator.sample_field(4)).exp()
    )
    patches.images = (patches.images + outside * (1 - patches.brain)).lerp(blood, sinus)
    brain = brain.maximum(sinus * (depth > -6) * generator.bernoulli(0.6))
    # Outside the original mask, fluid over a cavity is indistinguishable from the cavity.
    is_over_cavity = (generator.blur(patches.cavity, 2.0) > 0.02) * (1 - patches.brain)
    patches.ambiguous = patches.ambiguous.maximum(is_over_cavity)
    patches.brain = torch.maximum(brain, patches.whole)
