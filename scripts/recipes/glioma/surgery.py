"""Simulated resections for training.

No artifact of the simulation predicts a label. Real tumor that is spared stays tumor, however thin it is.
Synthetic residual tumor and reactive enhancement are rendered by one function, and differ only in
thickness and intensity. Blood is bright before contrast as well, and is never tumor.
"""

import torch
from torch import Tensor

from recipes.glioma.lesions import SPATIAL_AXES, sample_blood, sample_tumor
from recipes.glioma.patches import Patches
from recipes.mri.volume_generator import VolumeGenerator, apply_ramp


def simulate_resection(patches: Patches) -> None:
    """Resect the tumor of each patch in place, completely or with a residual."""
    generator = VolumeGenerator.from_volumes(patches.images)
    centrality = (
        -(generator.get_coordinates() - generator.size / 2).square().sum(1, keepdim=True) / generator.size**2
    )
    target = 5 * generator.blur(patches.core, 3.0).clamp(max=0.6) + patches.whole + patches.brain
    center = generator.sample_point(target + centrality)
    is_old = generator.bernoulli(0.2)
    core_depth = generator.estimate_depth(patches.core, 2.5)
    removed = _sample_removed_region(generator, patches, center, core_depth)
    removed = removed.maximum(is_old * _sample_superficial_region(generator, patches, center))
    spared = _sample_spared_region(generator, patches, center, core_depth)
    is_intact = patches.cavity.amax(SPATIAL_AXES, keepdim=True) < 0.5  # A real cavity is left as it is.
    cavity = removed * (1 - spared) * patches.brain * is_intact
    cavity = cavity.lerp((cavity > 0.5).float(), generator.bernoulli(0.3))
    for name in ("whole", "core", "enhancing", "ambiguous"):
        setattr(patches, name, getattr(patches, name) * (1 - cavity))
    patches.cavity = patches.cavity.maximum(cavity)
    patches.postoperative = generator.uniform(1, 1)

    depth = generator.estimate_depth(cavity, 2.0)
    _add_edema(generator, patches, depth)
    _add_wall_enhancement(generator, patches, depth)
    alpha = generator.blur(cavity, generator.log_uniform(0.2, 0.9)) * patches.brain
    contents = _sample_contents(generator, patches, depth, center).lerp(
        _sample_csf(generator, patches), is_old
    )
    patches.images = patches.images.lerp(contents, alpha)
    _shift_brain(generator, patches, center)


def _sample_removed_region(
    generator: VolumeGenerator, patches: Patches, center: Tensor, core_depth: Tensor
) -> Tensor:
    """Return the core with an irregular margin, and sometimes an access corridor or part of a lobe."""
    roughness = generator.uniform(0, 1.2) * generator.sample_field(9) + generator.uniform(
        0, 0.4
    ) * generator.sample_field(3)
    margin = apply_ramp(core_depth + generator.uniform(-2, 5) + roughness) * (core_depth > -8)
    offsets, direction = generator.get_coordinates() - center, generator.sample_direction()
    axial = (offsets * direction).sum(1, keepdim=True).clamp(min=0).minimum(generator.uniform(15, 80))
    radial = (offsets - axial * direction).square().sum(1, keepdim=True).sqrt()
    corridor = apply_ramp(generator.uniform(2, 10) - radial + roughness) * generator.bernoulli(0.35)
    has_no_core = (patches.core.sum(SPATIAL_AXES, keepdim=True) < 300).float()
    lobe = apply_ramp(generator.sample_ellipsoid(center, generator.uniform(7, 26)) + roughness)
    lobe = lobe * generator.bernoulli(0.25).maximum(has_no_core)
    core = apply_ramp(generator.blur(patches.core, 0.7) - generator.uniform(0.15, 0.5), 0.3).maximum(
        patches.core
    )
    return core.maximum(margin).maximum(corridor).maximum(lobe)


def _sample_superficial_region(generator: VolumeGenerator, patches: Patches, center: Tensor) -> Tensor:
    """Return an ellipsoid at the brain surface near `center`, as after a lobectomy, if the patch has one."""
    depth = generator.estimate_depth(patches.brain, 3.0)
    is_superficial = (depth > 2) & (depth < 6)
    distance = (generator.get_coordinates() - center).square().sum(1, keepdim=True).sqrt()
    point = generator.sample_point(is_superficial * (5 - distance / 30))
    region = generator.sample_ellipsoid(point, generator.uniform(12, 28)) + 1.5 * generator.sample_field(14)
    return apply_ramp(region) * (is_superficial & (distance < 30)).any(SPATIAL_AXES, keepdim=True)


def _sample_spared_region(
    generator: VolumeGenerator, patches: Patches, center: Tensor, core_depth: Tensor
) -> Tensor:
    """Return nothing, nodules, fragments, a sector or a half-space; at full depth or as a thin layer."""
    roughness, offsets = (
        generator.uniform(0, 1.2) * generator.sample_field(6),
        generator.get_coordinates() - center,
    )
    boundary = (patches.enhancing + 0.3 * patches.core) * (core_depth < 2.5)
    first, second = (
        apply_ramp(
            generator.sample_ellipsoid(generator.sample_point(boundary), generator.log_uniform(4, 17))
            + roughness
        )
        for _ in range(2)
    )
    nodules = first.maximum(second * generator.bernoulli(0.35))
    fragments = apply_ramp(12 * (generator.sample_field(16) - generator.uniform(0, 1.5)))
    height = (offsets * generator.sample_direction()).sum(1, keepdim=True)
    sector = apply_ramp(
        height - generator.uniform(-0.2, 0.9) * offsets.square().sum(1, keepdim=True).sqrt() + roughness
    )
    half_space = apply_ramp(height - generator.uniform(-4, 20) + roughness)
    selector = generator.uniform(0, 1)
    spared = torch.where(
        selector < 0.55,
        nodules,
        torch.where(selector < 0.68, fragments, sector.where(selector < 0.9, half_space)),
    )
    outer_layer = apply_ramp(generator.log_uniform(0.7, 4) - core_depth)
    spared = spared * outer_layer.maximum(generator.bernoulli(0.5) * ((selector < 0.55) | (selector > 0.68)))
    # The necrosis before a residual, or the tissue behind it, may have been removed.
    spared = spared * (1 - (patches.core - patches.enhancing).clamp(min=0) * generator.bernoulli(0.65))
    return spared * patches.core.maximum(generator.bernoulli(0.8)) * (selector > 0.25)


def _add_edema(generator: VolumeGenerator, patches: Patches, depth: Tensor) -> None:
    edema = apply_ramp(depth + generator.uniform(0, 5) + 1.5 * generator.sample_field(12), 2.0) * apply_ramp(
        depth + 6, 2.0
    )
    edema = edema * patches.brain * (1 - patches.cavity) * (1 - patches.whole) * generator.bernoulli(0.4)
    change = generator.uniform_by_channel((-0.4, 0), (0, 0), (0.9, 1.8), (0.3, 0.9)) * patches.spread
    change[:, 1:2] = change[:, :1]
    patches.images = patches.images + edema * change * (patches.images[:, 2:3] > 0.7)
    patches.whole = patches.whole.maximum(apply_ramp(edema - 0.5, 0.3) * (patches.images[:, 2:3] > 1))


def _add_wall_enhancement(generator: VolumeGenerator, patches: Patches, depth: Tensor) -> None:
    """Add a reactive line that is thin and faint, and residual tumor that is thicker or nodular."""
    tissue = patches.brain * (1 - patches.cavity) * (depth > -7)
    tumor = sample_tumor(patches)
    real_total = (patches.images[:, :1] * patches.enhancing).sum(SPATIAL_AXES, keepdim=True)
    real_count = patches.enhancing.sum(SPATIAL_AXES, keepdim=True)
    # Spared real tumor sets the contrast, so that the reactive line is fainter than it as well.
    ratio = (real_total / real_count.clamp(min=1) - 1) / (tumor[:, :1].mean(SPATIAL_AXES, keepdim=True) - 1)
    tumor[:, :1] = 1 + (tumor[:, :1] - 1) * ratio.clamp(0.3, 2).where(real_count > 50, 1)

    def render_enhancement(mask: Tensor, opacity: Tensor) -> None:
        alpha = generator.blur(mask * tissue, generator.uniform(0.3, 0.7)) * (1 - patches.enhancing) * opacity
        affected = torch.cat([generator.uniform(1, 1), generator.uniform(0, 1, 3)], dim=1)
        patches.images = patches.images.lerp(tumor, alpha * affected)

    def sample_layer(thickness: Tensor, threshold: Tensor) -> Tensor:
        return apply_ramp(depth + thickness) * apply_ramp(
            generator.sample_field(18) - threshold, generator.uniform(0.1, 1)
        )

    line = sample_layer(generator.uniform(0.4, 1.1), generator.uniform(-2, 0.6))
    contrast = (tumor[:, :1].mean(SPATIAL_AXES, keepdim=True) - 1) / patches.spread[:, :1]
    render_enhancement(
        line * generator.bernoulli(0.35), generator.uniform(0.15, 0.6) / (contrast / 1.8).clamp(min=1)
    )
    thickness = generator.log_uniform(1.4, 4) * (0.25 * generator.sample_field(7)).exp()
    rim = sample_layer(thickness, generator.uniform(-0.5, 1.4))
    wall = ((depth > -3) & (depth < -1)) * patches.brain
    nodule = apply_ramp(
        generator.sample_ellipsoid(generator.sample_point(wall), generator.uniform(3.5, 9))
        + 0.8 * generator.sample_field(4)
    )
    residual = (rim * generator.bernoulli(0.12)).maximum(nodule * generator.bernoulli(0.12)) * tissue
    render_enhancement(residual, generator.uniform(0.85, 1))
    for name in ("whole", "core", "enhancing"):
        setattr(patches, name, getattr(patches, name).maximum(residual))


def _sample_contents(generator: VolumeGenerator, patches: Patches, depth: Tensor, center: Tensor) -> Tensor:
    """Return the cavity's contents: fluid, air, and blood as clots, a dependent layer or a lining."""
    texture = generator.sample_field(2.5) * generator.uniform(0, 0.12) + generator.sample_field(
        8
    ) * generator.uniform(0, 0.18)
    fluid = generator.uniform_by_channel((0, 0), (0.15, 0.9), (0.05, 1.9), (1.5, 3.2))
    fluid[:, :1] = 1 + (fluid[:, 1:2] - 1) * generator.uniform(0.7, 1.25)
    fluid[:, 2:3] = fluid[:, 2:3].lerp(generator.uniform(0.05, 0.5), generator.bernoulli(0.35))
    posterior = (generator.get_coordinates() - center)[
        :, 1:2
    ]  # The patient is supine: air rises and blood settles.
    blobs = generator.sample_field(9) + generator.uniform(0, 0.6) * generator.sample_field(3.5)
    clots = apply_ramp(
        blobs - generator.uniform(-0.8, 1.6), generator.uniform(0.1, 0.8)
    ) * generator.bernoulli(0.4)
    clot = apply_ramp(
        generator.sample_ellipsoid(generator.sample_point((depth > 0.5).float()), generator.uniform(3, 15))
    )
    layer = apply_ramp(posterior - generator.uniform(-4, 16), generator.uniform(1, 4)) * generator.bernoulli(
        0.25
    )
    lining = apply_ramp(generator.uniform(0.8, 3.5) + blobs - depth) * generator.bernoulli(0.35)
    lining = lining * apply_ramp(generator.sample_field(20) - generator.uniform(-2, 0), 0.5)
    blood = clots.maximum(clot * generator.bernoulli(0.4)).maximum(layer).maximum(lining)
    air = apply_ramp(-posterior - generator.uniform(2, 20)) * generator.bernoulli(0.35)
    air = air.maximum(apply_ramp(-blobs - 1.7, 0.2) * generator.bernoulli(0.25))
    contents = (
        fluid.lerp(sample_blood(generator), blood).clamp(min=0.05)
        * (texture * generator.bernoulli(0.8)).exp()
    )
    contents = contents.lerp(generator.uniform(0, 0.12), air)
    return contents + generator.uniform(0, 1, 4) ** 2 * 0.2 * patches.spread * torch.randn_like(contents)


def _sample_csf(generator: VolumeGenerator, patches: Patches) -> Tensor:
    """Return the contents of an old cavity: CSF, sometimes with septa."""
    fluid = generator.uniform_by_channel((0, 0), (0.2, 0.6), (0.1, 0.6), (1.9, 3.2))
    fluid[:, :1] = fluid[:, 1:2] * generator.uniform(0.8, 1.2)
    septa = apply_ramp(0.05 - generator.sample_field(18).abs(), 0.15) * generator.bernoulli(0.5)
    contents = fluid.lerp(generator.uniform(0.7, 1.2), septa * generator.uniform(0.3, 1))
    return contents + generator.uniform(0.02, 0.12, 4) * patches.spread * torch.randn_like(contents)


def _shift_brain(generator: VolumeGenerator, patches: Patches, center: Tensor) -> None:
    """Collapse the cavity partly, together with the surrounding brain."""
    offsets = generator.get_coordinates() - center
    weight = (-offsets.square().sum(1, keepdim=True) / generator.uniform(18, 35) ** 2).exp()
    patches.warp(
        weight
        * (offsets * generator.uniform(0, 0.6, 3) + 1.5 * generator.sample_field(14, 3))
        * generator.bernoulli(0.45)
    )
