"""Training windows: real exams in a random pose, simulated resections, and generated lesions."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch.nn import functional

from oncoslice.corrections.encoding import WINDOW_SIZE, Appearance
from oncoslice.corrections.scans import GuideScans
from oncoslice.imaging.geometry import Grid, get_bounding_box, resample
from recipes.corrections.exams import Exam
from recipes.petct.samples import sample_bernoulli, sample_log_uniform, sample_pose, sample_uniform

SHAPE = (WINDOW_SIZE,) * 3
OFFSETS = np.moveaxis(np.indices(SHAPE, np.float32) - WINDOW_SIZE // 2, 0, -1).copy()
"""The offset of each voxel from the window's center."""
type Row = tuple[Appearance, float, str, str, tuple[int, ...], tuple[int, ...]]
"""The appearance, the spacing, both scans, and the label values in the reference and in the outline."""
PET_ROWS: list[Row] = [("uptake", 2.5, "pet", "ct", (1,), (bit, 3)) for bit in (1, 2)]
GLIOMA_ROWS: list[Row] = [
    ("enhancing", 1.0, "t1ce", "t1", (3,), (3,)),
    ("hyperintense", 2.0, "flair", "t1ce", (1, 2, 3), (1, 2, 3)),
    ("hypointense", 1.5, "t1ce", "flair", (1,), (1,)),
    ("hypointense", 1.5, "t1ce", "flair", (4,), (4,)),
]


@dataclass(frozen=True)
class Structure:
    """One structure of an exam, on an isotropic grid."""

    appearance: Appearance
    spacing_mm: float
    volumes: torch.Tensor
    """(1, channel, z, y, x): both scans, the reference, a model's outline, and the tumor core."""
    has_secondary: bool
    reference_voxels: np.ndarray
    error_voxels: np.ndarray
    """A sample of the voxels in which the model is wrong, with a preference for deep ones."""


@dataclass
class Window:
    """The scans, the reference and the model's outline in one window."""

    appearance: Appearance
    spacing_mm: float
    primary: np.ndarray
    secondary: np.ndarray | None
    reference: np.ndarray
    outline: np.ndarray


def choose_index(count: int) -> int:
    """Return a random index below `count`."""
    return int(torch.randint(count, ()))


def sample_field(length: float) -> np.ndarray:
    """Return noise of unit variance, with a correlation length of about `length` voxels."""
    size = int(WINDOW_SIZE / max(length, 1)) + 2
    weights = np.exp(-np.square(np.arange(size)[:, None] - np.linspace(0.5, size - 1.5, WINDOW_SIZE)))
    field = torch.randn(size, size, size).numpy()
    for _ in range(3):
        field = np.tensordot(field, (weights / np.linalg.norm(weights, axis=0)).astype(np.float32), (0, 0))
    return field


def sample_blob(radius: float, center: np.ndarray) -> np.ndarray:
    """Return the depth in an irregular ellipsoid, in voxels. `center` is an offset from the window's."""
    offsets = (OFFSETS - center.astype(np.float32)) @ sample_pose(stretch=sample_uniform(0, 0.5)).numpy()
    distance = np.sqrt(np.square(offsets) @ np.ones(3, np.float32))
    return radius * (1 + sample_uniform(0, 0.2) * sample_field(max(radius, 3))) - distance


def sample_offset(length: float) -> np.ndarray:
    """Return a vector of `length` in a random direction."""
    return length * functional.normalize(torch.randn(3), dim=0).numpy()


def blur(array: np.ndarray, sigma: float) -> np.ndarray:
    """Return `array` as float32 after a Gaussian filter of `sigma` voxels."""
    weights = np.exp(-np.square(np.subtract.outer(*[np.arange(WINDOW_SIZE)] * 2) / max(sigma, 0.2)) / 2)
    matrix, array = (weights / weights.sum(axis=0)).astype(np.float32), array.astype(np.float32)
    for _ in range(3):
        array = np.tensordot(array, matrix, (0, 0))
    return array


def load_structures(exam: Exam, outline_directory: Path) -> list[Structure]:
    """Load the structures of `exam` that are not empty."""
    reference, outline = exam.read_reference(), sitk.ReadImage(exam.get_outline_path(outline_directory))
    is_pet, source_grid = exam.group == "pet", Grid.from_image(reference)
    corners = np.sort(source_grid.get_corners(), axis=0)[[0, -1]]
    scans = {name: exam.read_scan(name) for name in (("pet", "ct") if is_pet else ("t1ce", "t1", "flair"))}
    structures = []
    for appearance, spacing, primary, secondary, true_values, values in PET_ROWS if is_pet else GLIOMA_ROWS:
        box = get_bounding_box(np.isin(sitk.GetArrayViewFromImage(reference), true_values))
        if scans[primary] is None or box is None:
            continue
        points = source_grid.crop(box).get_corners()
        bounds = np.clip([points.min(axis=0) - 35, points.max(axis=0) + 35], corners[0] + 3, corners[1] - 3)
        grid = Grid.from_points(bounds.round(), spacing)
        truth, labels = (sitk.GetArrayFromImage(resample(x, grid, labels=True)) for x in (reference, outline))
        target, mask = np.isin(truth, true_values), np.isin(labels, values)
        if target.sum() < 100:
            continue
        arrays = GuideScans(appearance, scans[primary], scans[secondary]).sample_values(grid)
        volumes = np.stack(
            [arrays[0], arrays[-1], target, mask, np.isin(truth, (1, 3))], -1, dtype=np.float32
        )
        error = target != mask
        weights = ndimage.uniform_filter(error.astype(np.float32), 3)[error].astype(float) ** 3
        error_voxels = np.random.default_rng(0).choice(np.argwhere(error), 2000, p=weights / weights.sum())
        tensor = torch.from_numpy(volumes[None]).movedim(-1, 1)
        voxels = np.argwhere(target)[::7].copy()
        structures.append(Structure(appearance, spacing, tensor, len(arrays) > 1, voxels, error_voxels))
    return structures


def sample_real_window(structure: Structure, at_error: bool, resect: bool = False) -> Window:
    """Return a window of `structure` that is centered in the model's error, or else in the reference."""
    is_pet = structure.appearance == "uptake"
    spacing = sample_log_uniform(1.7, 8) if is_pet else sample_log_uniform(0.9, 2.2 if resect else 4)
    scale = sample_log_uniform(0.7, 1.2)
    if is_pet and not at_error and sample_bernoulli(0.4):  # The size of a head-and-neck lesion.
        scale, spacing = sample_log_uniform(0.25, 0.7), sample_log_uniform(1.7, 4)
    voxels = structure.error_voxels if at_error else structure.reference_voxels
    center = torch.from_numpy(voxels[choose_index(len(voxels))]) + torch.rand(3) - 0.5
    unit = 2 / (torch.tensor(structure.volumes.shape[2:]) - 1)
    matrix = sample_pose(scale) * spacing / structure.spacing_mm
    grid = torch.from_numpy(OFFSETS) @ (matrix.T * unit).flip(1) + (center * unit - 1).flip(0)
    primary, secondary, *masks = functional.grid_sample(
        structure.volumes, grid[None], "bilinear", "border", True
    )[0].numpy()
    reference, outline, core = (mask > 0.5 for mask in masks)
    if scale < 0.7:
        primary = blur(primary, sample_uniform(1, 2.5) / spacing)
    has_secondary = structure.has_secondary and sample_bernoulli(0.85)
    window = Window(
        structure.appearance, spacing, primary, secondary if has_secondary else None, reference, outline
    )
    if resect:
        _resect_tumor(window, core)
    return window


def _resect_tumor(window: Window, core: np.ndarray) -> None:
    """Replace the tumor core by fluid and blood, apart from a residual near the window's center."""
    spacing = window.spacing_mm
    spared = sample_blob(sample_log_uniform(4, 22) / spacing, sample_offset(1)) > 0
    spared &= blur(core, sample_uniform(1.5, 4) / spacing) < sample_uniform(0.7, 1.3)
    spared &= window.reference
    cavity = core | (blur(core & ~spared, 2 / spacing) > sample_uniform(0.1, 0.4))
    cavity &= ~spared & (window.primary > 0.05)
    clot = (sample_field(6 / spacing) + sample_uniform(-2.5, 0.5) + 2 * (1 - blur(cavity, 2))).clip(0, 1)
    fluid = sample_uniform(0.25, 0.85)
    content = fluid + clot * (sample_uniform(1.0, 1.9) - fluid) + 0.04 * sample_field(2)
    weight = blur(cavity, 0.5 / spacing)
    rim = (2 * blur(cavity, 0.9 / spacing)).clip(0, 1) * (1 - weight) * max(sample_uniform(-0.5, 0.5), 0)
    window.primary = window.primary + weight * (content - window.primary) + rim
    if window.secondary is not None:
        window.secondary = window.secondary + weight * (content - window.secondary)
    if sample_bernoulli(0.12):
        window.appearance, window.secondary, window.reference = "hypointense", None, cavity
    else:
        window.reference = window.reference & ~cavity
    window.outline = window.reference


def sample_generated_window(appearance: Appearance) -> Window:
    """Return a generated lesion on a smooth background, sometimes with a similar structure beside it."""
    is_pet = appearance == "uptake"
    spacing = sample_log_uniform(1.7, 8) if is_pet else sample_log_uniform(0.9, 4)
    radius = max(sample_log_uniform(4, 30) / spacing, 1.5)
    center = sample_offset(radius * sample_uniform(0, 0.9))
    depth = sample_blob(radius, center)
    reference = depth > 0
    background = sample_log_uniform(0.4, 1.5) if is_pet else 1.0
    contrast = sample_log_uniform(3, 20) if is_pet else sample_uniform(1.25, 2.4)
    contrast = sample_uniform(0.2, 0.7) if appearance == "hypointense" else contrast
    excess = (contrast - 1) * (depth + 0.5).clip(0, 1) * (1 + sample_uniform(0, 0.2) * sample_field(radius))
    if radius * spacing > 9 and sample_bernoulli(0.4):  # Necrosis, which is not enhancing tumor.
        necrosis = (depth - max(sample_uniform(0.2, 0.6) * radius, 1.5) + 0.5).clip(0, 1)
        level = sample_uniform(0.4, 1.0) - 1 if appearance == "enhancing" else 0.3 * excess
        excess = excess + necrosis * (level - excess)
        reference &= (necrosis < 0.5) | (appearance != "enhancing")
    if sample_bernoulli(0.4):
        other_radius = radius * sample_log_uniform(0.4, 1.5)
        other = sample_blob(other_radius, center + sample_offset((radius + other_radius) * 1.15))
        other = np.minimum(other, -depth - sample_uniform(0, 2))
        excess = excess + (contrast - 1) * sample_log_uniform(0.4, 1.5) * (other + 0.5).clip(0, 1)
    tissue = 1 + sample_uniform(0, 0.12) * sample_field(sample_log_uniform(2, 12))
    sigma_mm = sample_uniform(1, 3.5) if is_pet else sample_uniform(0.2, 0.8)
    primary = background * (tissue + blur(excess, sigma_mm / spacing))
    secondary = tissue - (appearance == "enhancing") * sample_uniform(0, 0.3) * reference
    secondary = 40 * tissue + sample_uniform(-10, 40) * reference if is_pet else secondary
    has_secondary = appearance in ("uptake", "enhancing") and sample_bernoulli(0.75)
    return Window(appearance, spacing, primary, secondary if has_secondary else None, reference, reference)


def augment_intensities(window: Window) -> None:
    """Change the contrast, scale and noise of both scans."""
    is_pet = window.appearance == "uptake"
    scale = sample_log_uniform(0.6, 1.7) if is_pet else sample_log_uniform(0.8, 1.25)
    gamma, noise = math.exp(sample_uniform(-0.2, 0.2)), max(sample_uniform(-0.05, 0.1), 0)
    primary = scale * window.primary.clip(0) ** gamma
    window.primary = primary + noise * np.sqrt(primary) * sample_field(2 if is_pet else 1) * (
        1 if is_pet else 0.6
    )
    if window.secondary is not None and is_pet:
        window.secondary = window.secondary + sample_uniform(-15, 15)
    elif window.secondary is not None:
        shift = (choose_index(3) - 1) * (window.spacing_mm < 1.5) * sample_bernoulli(0.3)
        secondary = np.roll(window.secondary, shift, choose_index(3)).clip(0) ** gamma
        window.secondary = secondary * scale * sample_log_uniform(0.88, 1.14)
