"""Lesion measurements, compared with analytic values."""

import math

import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.headneck.lesions import create_lesion_segment
from oncoslice.headneck.report import build_lesion_report
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segmentation import Segmentation

PEAK_RADIUS_MM = 6.2035  # Of a 1 mL sphere.
OBLIQUE_DIRECTION = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.3, -0.2, 0.5).GetMatrix(), (3, 3))


def create_radial_grid(spacing, direction=None, radius_mm=40):
    """Return a grid with a voxel at the origin, and each voxel's distance from the origin."""
    half_size = np.ceil(radius_mm / np.array(spacing)).astype(int)
    affine = np.eye(4)
    affine[:3, :3] = (np.eye(3) if direction is None else direction) * spacing
    affine[:3, 3] = -affine[:3, :3] @ half_size
    grid = Grid(tuple((2 * half_size + 1).tolist()), affine)
    return grid, np.linalg.norm(
        grid.to_points(np.moveaxis(np.indices(grid.size[::-1])[::-1], 0, -1)), axis=-1
    )


def measure_labels(suv, grid, labels, labels_grid):
    segments = tuple(map(create_lesion_segment, range(1, max(labels.max(), 1) + 1)))
    segmentation = Segmentation(from_array(labels.astype(np.uint8), labels_grid), segments)
    return build_lesion_report(segmentation, from_array(suv.astype(np.float32), grid))


@pytest.mark.parametrize("direction", [None, OBLIQUE_DIRECTION])
@pytest.mark.parametrize("spacing", [(1.0, 1.5, 2.5), (2.7, 2.0, 3.3)])
def test_parabolic_lesion_matches_analytic_values(spacing, direction):
    """SUV = 10 (1 - r^2 / 30^2), whose mean within a radius a is 10 (1 - 3/5 a^2 / 30^2)."""
    (grid, r), (fine, fine_r) = (
        create_radial_grid(spacing, direction),
        create_radial_grid((0.9, 0.9, 1.1), radius_mm=27),
    )
    total = measure_labels(10 * (1 - r**2 / 900).clip(min=0), grid, fine_r <= 25, fine).measurements["total"]
    volume, mean = 4 / 3 * math.pi * 2.5**3, 10 * (1 - 0.6 * 625 / 900)
    assert total["suv_max"] == 10
    assert total["suv_peak"] == pytest.approx(10 * (1 - 0.6 * PEAK_RADIUS_MM**2 / 900), rel=0.003)
    assert total["volume_ml"] == pytest.approx(volume, rel=0.005)
    assert (total["suv_mean"], total["mtv_ml"]) == pytest.approx((mean, volume), rel=0.02)
    assert total["tlg_g"] == pytest.approx(mean * volume, rel=0.015)
    assert total["mtv41_ml"] == pytest.approx(4 / 3 * math.pi * (3 * math.sqrt(0.59)) ** 3, rel=0.03)


def test_suv_peak_averages_over_one_milliliter():
    grid, r = create_radial_grid((2.0, 3.0, 5.0))
    total = measure_labels(np.where(r == 0, 101, 1), grid, r < 10, grid).measurements["total"]
    assert (total["suv_max"], total["suv_peak"]) == pytest.approx((101, 1 + 100 * 0.03), rel=0.002)


def test_totals_combine_lesions_with_separate_peak_and_maximum():
    grid, r = create_radial_grid((2.0, 3.0, 4.0))
    suv, labels = np.ones_like(r), np.zeros(r.shape, int)
    suv[:5, :7, :9], labels[:5, :7, :9] = 6, 1  # In a corner of the scan.
    suv[12:14, 12:15, 20:24], labels[12:14, 12:15, 20:24] = 2, 2
    suv[12, 12, 20] = 26
    result = measure_labels(suv, grid, labels, grid)
    first, second = result.measurements["lesions"]
    assert (first["suv_peak"], first["mtv_ml"], first["tlg_g"]) == (6, 7.56, 45.36)
    assert (second["suv_mean"], second["mtv_ml"], second["mtv41_ml"]) == (3, 0.576, 0.024)
    assert second["suv_max_ras"] == pytest.approx(grid.to_points((20, 12, 12)) * (-1, -1, 1))
    assert result.tables["lesions"].rows[-1][:7] == ("Total", 8.136, 26, 5.788, 6, 8.136, 47.088)


def test_unmeasured_values_are_none():
    (grid, r), (fine, fine_r) = (
        create_radial_grid((4.0, 4.0, 4.0)),
        create_radial_grid((1.0, 1.0, 1.0), radius_mm=5),
    )
    subvoxel_result = measure_labels(r + 1, grid, np.roll(fine_r == 0, 2, 0), fine)
    assert (
        subvoxel_result.measurements["total"]["mtv_ml"] is None
        and "no PET voxel" in subvoxel_result.warnings[0]
    )
    empty = measure_labels(r + 1, grid, fine_r < 0, fine).measurements
    assert (empty["lesion_count"], empty["total"]["mtv_ml"], empty["total"]["suv_max"]) == (0, 0, None)
