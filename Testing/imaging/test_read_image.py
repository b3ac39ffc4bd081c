import gzip
import itertools
import os
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from imaging.shapes import to_array
from oncoslice.core.errors import InputError
from oncoslice.imaging.checks import check_intensities, check_mri, check_overlap
from oncoslice.imaging.geometry import Box, Grid, from_array, is_same_grid, resample
from oncoslice.imaging.io.read import read_image, read_mask
from oncoslice.imaging.io.write import write_image

ORIENTATIONS = ["".join(c) for p in itertools.permutations(("LR", "PA", "SI")) for c in itertools.product(*p)]


@pytest.fixture
def image():
    image = sitk.GetImageFromArray(np.random.default_rng(0).uniform(1, 900, (7, 9, 11)).astype(np.float32))
    image.SetSpacing((0.8, 1.1, 3.0))
    image.SetOrigin((5, -7, 20))
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.1, 0.2, -0.15).GetMatrix())
    return image


def save_nifti(path, array, sform=None, qform=None):
    file = nibabel.Nifti1Image(array, sform if qform is None else qform)
    file.set_sform(sform, 0 if sform is None else 2)
    file.set_qform(qform, 0 if qform is None else 1)
    file.to_filename(path)
    return path


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_all_48_orientations_give_the_same_image(image, tmp_path, suffix):
    for code in ORIENTATIONS:
        stored = sitk.DICOMOrient(image, code)
        sitk.WriteImage(stored, tmp_path / f"scan{suffix}")
        warnings = []
        loaded = read_image(tmp_path / f"scan{suffix}", "scan", warnings)
        assert is_same_grid(loaded, stored) and not warnings
        assert np.array_equal(to_array(resample(loaded, image, labels=True)), to_array(image))


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.tuples(*[st.floats(0.2, 7)] * 3), st.integers(0, 47))
def test_grid_matches_itk(angles, spacing, orientation):
    image = sitk.Image(4, 5, 6, sitk.sitkUInt8)
    image.SetSpacing(spacing)
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix())
    image = sitk.DICOMOrient(image, ORIENTATIONS[orientation])
    grid = Grid.from_image(image)
    assert np.allclose(grid.to_points((1, 2, 3)), image.TransformIndexToPhysicalPoint((1, 2, 3)))
    assert np.allclose(grid.to_indices(grid.to_points((1, 2, 3))), (1, 2, 3))
    assert is_same_grid(grid.crop((slice(1, 3), slice(0, 4), slice(2, 4))), image[2:4, 0:4, 1:3])
    assert Grid.from_points(grid.get_corners(), 1.5).contains(grid.get_corners()).all()


def test_rotated_box_uses_its_own_axes():
    box = Box((10, 0, 0), (20, 2, 2), (0, 1, 0, -1, 0, 0, 0, 0, 1))
    assert box.contains(np.array([(10, 9, 0), (19, 0, 0)])).tolist() == [True, False]


def test_rounded_axes_are_repaired_without_resampling(image, tmp_path):
    affine = np.round(np.diag([-1, -1, 1, 1]) @ Grid.from_image(image).affine, 3)
    warnings = []
    loaded = read_image(save_nifti(tmp_path / "a.nii", to_array(image).T, affine), "scan", warnings)
    direction = Grid.from_image(loaded).direction
    assert np.allclose(direction.T @ direction, np.eye(3), atol=1e-9)
    assert np.array_equal(to_array(loaded), to_array(image)) and is_same_grid(loaded, image) and not warnings


@pytest.mark.parametrize("with_qform", [False, True])
def test_shear_resampling_preserves_positions(tmp_path, with_qform):
    affine = np.array([[1, 0, 0, 0], [0, 1, 0.6, 0], [0, 0, 2, 0], [0, 0, 0, 1.0]])
    array = np.zeros((20, 20, 20), np.float32)
    array[4:7, 9:12, 14:17] = 100
    warnings = []
    path = save_nifti(tmp_path / "a.nii.gz", array, affine, affine if with_qform else None)
    loaded = read_image(path, "scan", warnings)
    center = np.average(
        np.argwhere(to_array(loaded))[:, ::-1], axis=0, weights=to_array(loaded)[to_array(loaded) != 0]
    )
    assert np.allclose(Grid.from_image(loaded).to_points(center), (-5, -19, 30), atol=0.05)
    assert "sheared" in warnings[0]


def test_disagreeing_qform_and_sform_follow_itk_and_warn(image, tmp_path):
    path = save_nifti(tmp_path / "a.nii", to_array(image).T, np.diag([-1.0, 1, 1, 1]), np.eye(4))
    warnings = []
    assert is_same_grid(read_image(path, "scan", warnings), sitk.ReadImage(path))
    assert "disagree" in warnings[0]


def test_scaling_units_and_byte_order_are_applied(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_data_dtype(np.int16)
    header.set_xyzt_units("meter")
    array = np.linspace(0, 1, 60).reshape(3, 4, 5)
    nibabel.Nifti1Image(array, np.diag([0.002, 0.002, 0.002, 1]), header).to_filename(tmp_path / "a.nii")
    loaded = read_image(tmp_path / "a.nii", "scan", [])
    assert np.allclose(to_array(loaded), array.T, atol=1e-4) and np.allclose(loaded.GetSpacing(), 2)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_nan_and_infinity_are_replaced_and_counted(image, tmp_path, suffix):
    array = to_array(image)
    array[0, 0, :3] = np.nan, np.inf, -np.inf
    sitk.WriteImage(from_array(array, image), tmp_path / f"a{suffix}")
    warnings = []
    assert to_array(read_image(tmp_path / f"a{suffix}", "scan", warnings))[0, 0, :3].tolist() == [0, 0, 0]
    assert "3 NaN or infinite" in warnings[0]


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_singleton_axis_and_gray_rgb_are_read_as_scalar(image, tmp_path, suffix):
    gray = sitk.Cast(image / 4, sitk.sitkUInt8)
    for stored in (sitk.JoinSeries([gray]), sitk.Compose(gray, gray, gray)):
        sitk.WriteImage(stored, tmp_path / f"a{suffix}")
        loaded = read_image(tmp_path / f"a{suffix}", "scan", [])
        assert np.array_equal(to_array(loaded), to_array(gray)) and is_same_grid(loaded, gray)
    for stored in (sitk.JoinSeries([gray, gray]), sitk.Compose(gray, gray // 2, gray)):
        sitk.WriteImage(stored, tmp_path / f"a{suffix}")
        with pytest.raises(InputError, match=r"contains [23] volumes"):
            read_image(tmp_path / f"a{suffix}", "scan", [])


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("fraction", [0, 0.05, 0.9])
def test_truncated_file_is_rejected(image, tmp_path, suffix, fraction):
    path = tmp_path / f"a{suffix}"
    write_image(image, path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        read_image(path, "scan", [])


def test_invalid_checksum_is_rejected(image, tmp_path):
    sitk.WriteImage(image, tmp_path / "a.nii")
    compressed = bytearray(gzip.compress((tmp_path / "a.nii").read_bytes(), compresslevel=0))
    compressed[1000] ^= 0xFF
    (tmp_path / "a.nii.gz").write_bytes(compressed)
    with pytest.raises(InputError, match="damaged"):
        read_image(tmp_path / "a.nii.gz", "scan", [])


def test_oversized_image_is_rejected_from_its_header(tmp_path):
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 4000 4000 4000\nendian: little\nencoding: raw\n\n"
    (tmp_path / "a.nrrd").write_text(header)
    with pytest.raises(InputError, match="over the limit"):
        read_image(tmp_path / "a.nrrd", "scan", [])


def test_truncated_nifti_is_rejected_before_allocation(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((500, 500, 500))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    tracemalloc.start()
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "a.nii.gz", "scan", [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_missing_files_and_2d_images_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"T1: .*nope.nii does not exist"):
        read_image(tmp_path / "nope.nii", "T1", [])
    with pytest.raises(InputError, match="2D"):
        read_image(sitk.Image(5, 5, sitk.sitkUInt8), "T1", [])
    with pytest.raises(InputError, match="no DICOM images"):
        read_image(tmp_path, "T1", [])


@pytest.mark.parametrize("locale", ["C.UTF-8", "POSIX"])
def test_accents_and_cjk_in_paths_under_any_locale(image, tmp_path, locale):
    directory = tmp_path / "Jos\u00e9 \u60a3\u8005"
    write_image(image, directory / "\u56fe.nrrd")
    script = (
        "import sys, pathlib; from oncoslice.imaging.io import read, write; p = pathlib.Path(sys.argv[1]);"
        "q = p.with_suffix('.nii.gz'); write.write_image(read.read_image(p, 'a', []), q);"
        "read.read_image(q, 'a', [])"
    )
    environment = os.environ | {"LC_ALL": locale, "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", script, directory / "\u56fe.nrrd"], env=environment, check=True)
    assert np.array_equal(to_array(read_image(directory / "\u56fe.nii.gz", "a", [])), to_array(image))


def test_wrong_image_type_is_rejected(image):
    with pytest.raises(InputError, match="constant"):
        check_intensities(image * 0 + 3, "scan")
    with pytest.raises(InputError, match="mask"):
        check_intensities(image > 400, "scan")
    with pytest.raises(InputError, match="CT"):
        check_mri(sitk.ConstantPad(image / 10, (3, 3, 3), (3, 3, 3), -1000), "scan")
    with pytest.raises(InputError, match="not a mask"):
        read_mask(image, "mask", [])
    far = sitk.Image(image)
    far.SetOrigin((500, 0, 0))
    with pytest.raises(InputError, match="do not overlap"):
        check_overlap(far, "T1", image, "T1ce")
    check_mri(sitk.Normalize(image), "scan")


def test_head_ct_without_rescale_is_rejected_as_mri():
    rng = np.random.default_rng(0)
    tissues = rng.choice([24, 1054, 1900], (20, 20, 20), p=[0.5, 0.4, 0.1])
    with pytest.raises(InputError, match="CT"):
        check_mri(sitk.GetImageFromArray(rng.normal(tissues, 12)), "scan")
    check_mri(sitk.GetImageFromArray(tissues * rng.normal(1, 0.12, tissues.shape)), "scan")


def test_real_cts_are_distinguished_from_real_mris(shared):
    for path in sorted(shared.glob("data/petct/*/*_ct.nii.gz")):
        with pytest.raises(InputError, match="CT"):
            check_mri(read_image(path, "scan", []), "scan")
    for path in shared.glob("data/schwannoma/*/*_t*.nii.gz"):
        check_mri(read_image(path, "scan", []), "scan")
