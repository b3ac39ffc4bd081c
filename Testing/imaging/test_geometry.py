"""Invariants of grids with any rotation, flip and spacing."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from imaging.shapes import to_array
from oncoslice.imaging.geometry import (
    Grid,
    compute_overlap_fraction,
    from_array,
    get_bounding_box,
    get_foreground_points,
    is_same_grid,
    is_subgrid,
    resample,
)
from oncoslice.imaging.io.read import read_image, read_mask
from oncoslice.imaging.io.write import write_image


def make_triples(values):
    return st.tuples(values, values, values)


@st.composite
def grids(draw):
    angles = np.round(draw(make_triples(st.floats(-2, 2))), 9)  # ITK cannot invert a rotation of 1e-307.
    rotation = Rotation.from_rotvec(angles).as_matrix()
    spacing = np.multiply(draw(make_triples(st.floats(0.3, 6))), draw(make_triples(st.sampled_from([1, -1]))))
    affine = np.eye(4)
    affine[:3] = np.column_stack([rotation * spacing, draw(make_triples(st.floats(-900, 900)))])
    return Grid(draw(make_triples(st.integers(4, 9))), affine)


def make_ramp(grid):
    """Return a linear function of position, which linear interpolation preserves exactly."""
    points = grid.to_points(np.moveaxis(np.indices(grid.size), 0, -1)).transpose(2, 1, 0, 3)
    return from_array((points @ (0.3, -0.2, 0.1)).astype(np.float32), grid)


@given(grids(), st.sampled_from([".nii.gz", ".nrrd", ".mha"]))
def test_written_image_round_trips(tmp_path_factory, grid, suffix):
    write_image(make_ramp(grid), path := tmp_path_factory.getbasetemp() / f"round-trip{suffix}")
    restored = read_image(path, "scan", [])
    assert is_same_grid(restored, grid) and np.array_equal(to_array(restored), to_array(make_ramp(grid)))


@given(grids(), grids())
def test_resampling_preserves_value_positions(grid, other):
    centered = other.affine.copy()
    centered[:3, 3] += grid.get_corners().mean(axis=0) - other.get_corners().mean(axis=0)
    onto = Grid(other.size, centered)
    indices = grid.to_indices(get_foreground_points(from_array(np.ones(onto.size[::-1], np.uint8), onto)))
    inside = ((indices >= 0) & (indices <= np.subtract(grid.size, 1))).all(axis=1)
    difference = to_array(resample(make_ramp(grid), onto)) - to_array(make_ramp(onto))
    assert np.abs(difference.ravel()[inside]).max(initial=0) < 1e-2


@given(grids(), st.floats(0.05, 0.8))
def test_shear_correction_preserves_value_positions(tmp_path_factory, grid, shear):
    sheared = Grid((12, 12, 5), grid.affine.copy())
    sheared.affine[:3, 2] += shear * sheared.affine[:3, 1]
    file = nibabel.Nifti1Image(to_array(make_ramp(sheared)).T, np.diag([-1, -1, 1, 1]) @ sheared.affine)
    file.to_filename(path := tmp_path_factory.getbasetemp() / "sheared.nii")
    restored = read_image(path, "scan", [])
    assert Grid.from_image(restored).skew < 1e-6
    middle = np.s_[:, 5:-5, 1:-1]
    assert to_array(restored)[middle] == pytest.approx(
        to_array(make_ramp(Grid.from_image(restored)))[middle], abs=1e-2
    )


@given(grids(), st.integers(0, 1000), st.permutations([0, 1, 2]), make_triples(st.booleans()))
def test_mask_is_invariant_to_cropping_permutation_and_flips(grid, seed, order, flips):
    array = np.pad(np.random.default_rng(seed).integers(1, 3, np.subtract(grid.size[::-1], 2), np.uint8), 1)
    box = get_bounding_box(array)
    stored = sitk.Flip(sitk.PermuteAxes(from_array(array[box], grid.crop(box)), order), flips)
    assert is_subgrid(grid.crop(box), grid) and not is_subgrid(grid, grid.crop(box))
    assert compute_overlap_fraction(stored, grid) == 1
    assert np.array_equal(to_array(resample(stored, grid, labels=True)), array)
    volume_ml = np.count_nonzero(array) * abs(np.linalg.det(grid.affine)) / 1000
    assert sum(read_mask(stored, "mask", []).compute_volumes_ml().values()) == pytest.approx(volume_ml)


@given(
    grids(),
    make_triples(st.floats(0.3, 3)),
    make_triples(st.sampled_from([1, -1])),
    make_triples(st.floats(-3, 6)),
)
def test_nearest_neighbor_on_parallel_grid_matches_itk(grid, scale, signs, shift):
    labels = from_array(np.arange(1, np.prod(grid.size) + 1, dtype=np.int16).reshape(grid.size[::-1]), grid)
    steps = np.diag([*np.multiply(scale, signs), 1])
    steps[:3, 3] = np.add(shift, 0.0137)  # Not halfway between two voxels, where either is right.
    other = Grid((7, 5, 8), grid.affine @ steps)
    actual, expected = (
        resample(labels, other, transform, labels=True, fill=-1) for transform in (None, sitk.Transform())
    )
    assert is_same_grid(actual, expected) and np.array_equal(to_array(actual), to_array(expected))
