"""Training samples: real tumors, downscaled tumors in other patients, and synthetic lesions.

The scans are cropped around their tumor, so their edges would reveal its position. They are therefore
padded by reflection, and the field of view is cropped at random instead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.headneck.point_model import (
    FIRST_SPACING_MM,
    WINDOW_SIZE,
    build_input_channels,
    get_window_spacing,
)
from recipes.mri.volume_generator import VolumeGenerator, apply_ramp
from recipes.petct.cases import SPACING_MM, Case

GENERATOR = VolumeGenerator(1, WINDOW_SIZE, torch.device("cpu"))
OFFSETS = GENERATOR.get_coordinates() - (WINDOW_SIZE - 1) / 2


def sample_uniform(low: float, high: float) -> float:
    """Draw from a uniform distribution."""
    return low + (high - low) * float(torch.rand(()))


def sample_log_uniform(low: float, high: float) -> float:
    """Draw from a log-uniform distribution."""
    return math.exp(sample_uniform(math.log(low), math.log(high)))


def sample_bernoulli(probability: float) -> bool:
    """Return true with `probability`."""
    return sample_uniform(0, 1) < probability


def choose_case(cases: Sequence[Case]) -> Case:
    """Return a random item of `cases`."""
    return cases[int(sample_uniform(0, len(cases)))]


def choose_row(rows: Tensor) -> Tensor:
    """Return a random row of `rows`."""
    return rows[int(sample_uniform(0, len(rows)))]


def sample_pose(scale: float = 1.0, stretch: float = 0.15) -> Tensor:
    """Return a random matrix from the window's axes to a source's, which rotates, flips and scales."""
    skew = torch.randn(3, 3) * (1.0 if sample_bernoulli(0.4) else 0.15)
    signs = torch.randint(2, (3,)) * 2 - 1
    return torch.matrix_exp(skew - skew.T) * signs * (stretch * (2 * torch.rand(3) - 1)).exp() / scale


@dataclass
class Sample:
    """A training window. Positions are in mm from the lesion's center. Volumes are (1, 1, z, y, x)."""

    spacing: float
    click: Tensor
    points: Tensor
    """The position of each voxel: (z, y, x, 3)."""

    def __post_init__(self) -> None:
        self.suv, self.ct, self.depth = torch.zeros(3, 1, 1, WINDOW_SIZE, WINDOW_SIZE, WINDOW_SIZE)

    @classmethod
    def from_click(cls, click: Tensor, extent_mm: float, is_first_pass: bool) -> "Sample":
        """Return the first pass's window, centered on `click`, or a later one with a random error."""
        spacing = (
            FIRST_SPACING_MM
            if is_first_pass
            else get_window_spacing(extent_mm * sample_log_uniform(0.6, 1.6))
        )
        center = (
            click if is_first_pass else click * sample_uniform(0, 0.6) + 0.08 * extent_mm * torch.randn(3)
        )
        return cls(spacing, click, (OFFSETS[0].movedim(0, -1) * spacing + center).contiguous())

    def resample_case(
        self, case: Case, center: Tensor, matrix: Tensor, padding_mode: str
    ) -> tuple[Tensor, ...]:
        """Return the SUV, CT and tumor depth of `case`, transformed by `matrix` around `center`."""
        unit = 2 / SPACING_MM / (torch.tensor(case.volumes.shape[2:]) - 1)
        grid = self.points @ (matrix.T * unit).flip(1) + (center * unit - 1).flip(0)
        return functional.grid_sample(case.volumes, grid[None], "bilinear", padding_mode, True).split(
            1, dim=1
        )

    def compute_distance(self, point: Tensor, matrix: Tensor | None = None) -> Tensor:
        """Return each voxel's distance to `point`, after the linear map `matrix` if there is one."""
        offsets = self.points - point if matrix is None else (self.points - point) @ matrix.T
        return (offsets.square() @ torch.ones(3)).sqrt()[None, None]

    def blur(self, volume: Tensor, sigma_mm: float) -> Tensor:
        """Apply a Gaussian blur to `volume`."""
        return GENERATOR.blur(volume, max(sigma_mm / self.spacing, 0.25))

    def sample_field(self, length_mm: float) -> Tensor:
        """Return smooth noise with a correlation length of about `length_mm`."""
        return GENERATOR.sample_field(max(length_mm / self.spacing, 1.0))

    def to_mask(self, depth: Tensor) -> Tensor:
        """Convert the signed distance `depth` to a soft mask."""
        return apply_ramp(depth, self.spacing)


def sample_click(case: Case) -> Tensor:
    """Return a random point in the tumor, sometimes moved inward, as an offset from its center."""
    return (choose_row(case.tumor) - case.center) * (
        1.0 if sample_bernoulli(0.65) else sample_uniform(0, 0.6)
    )


def generate_real_sample(case: Case) -> Sample:
    """Return the tumor of `case` in a random pose."""
    scale = sample_log_uniform(0.55, 1.25)
    matrix = sample_pose(scale)
    sample = Sample.from_click(
        matrix.inverse() @ sample_click(case), scale * case.extent_mm, sample_bernoulli(0.3)
    )
    sample.suv, sample.ct, depth = sample.resample_case(case, case.center, matrix, "reflection")
    in_scan = sample.points @ matrix.T + case.center
    size = SPACING_MM * torch.tensor(case.volumes.shape[2:])
    sample.depth = torch.where(((in_scan > 0) & (in_scan < size)).all(-1), scale * depth, -30.0)
    return sample


def generate_healthy_sample(case: Case) -> Sample:
    """Return a negative sample: a click in tissue with normal uptake."""
    sample = Sample.from_click(torch.zeros(3), 30, sample_bernoulli(0.6))
    add_background(sample, case, 15)
    sample.depth -= 30
    if sample.suv[sample.compute_distance(sample.click) < 10].max() > 2.5 * case.background_suv:
        return generate_healthy_sample(case)
    return sample


def add_background(sample: Sample, case: Case, extent_mm: float) -> float:
    """Fill `sample` with the normal tissue of `case` or with a uniform body, and return its typical SUV."""
    if sample_bernoulli(0.8):
        is_distant = case.tissue_distances >= min(0.6 * extent_mm + 8, float(case.tissue_distances.max()))
        sample.suv, sample.ct, _ = sample.resample_case(
            case, choose_row(case.tissue[is_distant]), sample_pose(), "reflection"
        )
        return case.background_suv
    body = sample.to_mask(
        sample_uniform(70, 160) - sample.compute_distance(25 * torch.randn(3), sample_pose(stretch=0.4))
    )
    background_suv = sample_log_uniform(0.3, 1.5)
    sample.suv, sample.ct = background_suv * body, body * sample_uniform(980, 1060) - 1000
    return background_suv


def generate_transplanted_sample(donor: Case, case: Case) -> Sample:
    """Return the tumor of `donor` in `case`, at the size of a head-and-neck lesion and blurred."""
    extent = sample_log_uniform(12, 70)
    scale = extent / donor.extent_mm
    matrix = sample_pose(scale)
    sample = Sample.from_click(matrix.inverse() @ sample_click(donor), extent, sample_bernoulli(0.35))
    background_suv = add_background(sample, case, extent)
    suv, ct, depth = sample.resample_case(donor, donor.center, matrix, "border")
    sample.depth = scale * depth
    weight = apply_ramp(depth + 10, 8.0)
    excess = (
        (suv - donor.background_suv)
        * weight
        * sample_log_uniform(1, 3)
        * max(background_suv / donor.background_suv, 1)
    )
    sample.suv = sample.suv + sample.blur(excess, sample_uniform(1.5, 3))
    sample.ct = sample.ct.lerp(ct, sample.to_mask(sample.depth + 1) * sample_uniform(0.5, 1))
    return sample


def generate_synthetic_sample(case: Case) -> Sample:
    """Return an irregular ellipsoid in `case`, sometimes with a necrotic center."""
    radius = sample_log_uniform(4.5, 35)
    matrix = sample_pose(stretch=sample_uniform(0, 0.4))
    click = matrix.inverse() @ functional.normalize(torch.randn(3), dim=0) * radius * sample_uniform(0, 0.8)
    sample = Sample.from_click(click, 2.3 * radius, sample_bernoulli(0.35))
    background_suv = add_background(sample, case, 2.3 * radius)
    irregularity = sample.sample_field(radius)
    sample.depth = radius * (1 + sample_uniform(0, 0.15) * irregularity) - sample.compute_distance(
        torch.zeros(3), matrix
    )
    lesion = sample.to_mask(sample.depth)
    uptake = (
        background_suv
        * sample_log_uniform(3.5, 25)
        * (sample_uniform(0, 0.25) * irregularity.flip(2, 3)).exp()
    )
    if radius > 12 and sample_bernoulli(0.35):
        uptake = uptake * (
            1 - sample_uniform(0.6, 1) * apply_ramp(sample.depth - sample_uniform(5, 0.6 * radius), 4.0)
        )
    sample.suv = sample.suv + sample.blur((uptake - sample.suv) * lesion, sample_uniform(0.5, 3.2))
    if sample_bernoulli(0.7):
        sample.ct = sample.ct.lerp(
            sample_uniform(25, 80) + sample_uniform(0, 15) * torch.randn_like(lesion), lesion
        )
    return sample


def add_adjacent_uptake(sample: Sample) -> None:
    """Add a lymph node, a bladder or a brain with its skull near the lesion."""
    is_organ = sample_bernoulli(0.5)
    radius = sample_uniform(25, 80) if is_organ else sample_log_uniform(5, 22)
    direction = functional.normalize(torch.randn(3), dim=0)
    projections = (sample.points @ direction)[sample.depth[0, 0] > 0]
    lesion_boundary = float(projections.max()) if len(projections) else float(sample.click @ direction) + 15
    depth = radius - sample.compute_distance(
        direction * (lesion_boundary + radius + sample_log_uniform(5, 35))
    )
    neighbor = sample.to_mask(depth)
    uptake = sample_log_uniform(3, 16) * (sample_uniform(0, 0.25) * sample.sample_field(15)).exp()
    sample.suv = sample.suv + sample.blur(neighbor * uptake, sample_uniform(1, 3.2))
    if is_organ and sample_bernoulli(0.6):
        sample.ct = sample.ct + sample.to_mask(depth + 4) * 700
    sample.ct = sample.ct.lerp(torch.tensor(sample_uniform(10, 50)), neighbor)


def crop_field_of_view(sample: Sample) -> None:
    """Replace the voxels beyond random planes by air."""
    for axis in range(3):
        for sign in (-1, 1):
            if sample_bernoulli(0.5):
                limit = sample_uniform(10, 130) if sample_bernoulli(0.25) else sample_uniform(50, 130)
                in_view = sign * (sample.points[..., axis] - sample.click[axis]) < limit
                sample.suv, sample.ct = sample.suv * in_view, torch.where(in_view, sample.ct, -1000.0)
                sample.depth = torch.where(in_view, sample.depth, -30.0)


def generate_sample(cases: Sequence[Case]) -> tuple[Tensor, Tensor]:
    """Return the network's input and target for one random window."""
    selector, case = sample_uniform(0, 1), choose_case(cases)
    if selector < 0.56:
        sample = generate_real_sample(case)
    elif selector < 0.73:
        sample = generate_transplanted_sample(choose_case(cases), case)
    else:
        sample = generate_synthetic_sample(case) if selector < 0.93 else generate_healthy_sample(case)
    while sample_bernoulli(0.33):
        add_adjacent_uptake(sample)
    suv = sample.suv.clamp(min=0) ** sample_uniform(0.85, 1.15) * sample_log_uniform(0.65, 1.6)
    if sample_bernoulli(0.5):
        suv = suv + sample_uniform(0, 0.2) * suv.sqrt() * sample.sample_field(sample_uniform(3, 6))
    sample.suv = suv
    sample.ct = sample.ct * sample_uniform(0.85, 1.15) + sample_uniform(-15, 15)
    if sample_bernoulli(0.5):
        sample.ct = sample.ct + sample_uniform(0, 20) * torch.randn_like(suv)
    if sample_bernoulli(0.6):
        crop_field_of_view(sample)
    return build_input_channels(sample.suv, sample.ct, sample.compute_distance(sample.click)), sample.to_mask(
        sample.depth
    )
