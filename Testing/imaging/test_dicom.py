from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from imaging import dicom_files
from oncoslice.core.errors import InputError
from oncoslice.imaging.checks import check_mri
from oncoslice.imaging.dicom.frames import Frame
from oncoslice.imaging.dicom.pixels import read_frames
from oncoslice.imaging.dicom.series import read_header
from oncoslice.imaging.geometry import Grid, is_same_grid
from oncoslice.imaging.io.read import read_image

PIXELS = np.random.default_rng(0).integers(0, 3000, (8, 34, 36)).astype(np.uint16)
AXES = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.2, -0.1, 0.3).GetMatrix(), (3, 3)).T.round(6)


def make_dataset(pixels, series, sop_class=uid.MRImageStorage, **tags):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID, file.SeriesInstanceUID, file.Modality = sop_class, series, "MR"
    file.PatientName, file.PatientID = "Hidden^Name", "ID-4711"
    file.set_pixel_data(pixels, "MONOCHROME2", 16)
    for keyword, value in tags.items():
        setattr(file, keyword, value)
    return file


def get_position(k, tilt=0.0):
    return (np.array([3, 4, 5]) + 2.5 * k * (AXES[2] + tilt * AXES[1])).round(4).tolist()


def write_series(directory, slices=range(8), tilt=0.0, edit=lambda file, k: None, prefix="", **tags):
    directory.mkdir(exist_ok=True)
    series = uid.generate_uid()
    for k in slices:
        file = make_dataset(
            PIXELS[k], series, PixelSpacing=[0.7, 0.9], ImagePositionPatient=get_position(k, tilt), **tags
        )
        file.ImageOrientationPatient = AXES[:2].ravel().tolist()
        edit(file, k)
        file.save_as(directory / f"{prefix}{k * 5 % 8}", enforce_file_format=True)
    return directory


def read_scan(path, warnings=None):
    image = read_image(path, "scan", [] if warnings is None else warnings)
    return image, sitk.GetArrayFromImage(image)


def test_oblique_series_matches_itk(tmp_path):
    directory = write_series(tmp_path / "s\u00e9rie")
    (directory / "notes.txt").write_text("not DICOM")
    (directory / "copy of 0").write_bytes((directory / "0").read_bytes())
    image, array = read_scan(directory)
    (directory / "copy of 0").unlink()
    assert is_same_grid(image, sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory))))
    assert np.array_equal(array, PIXELS)
    assert not any("Hidden" in image.GetMetaData(key) for key in image.GetMetaDataKeys())


@pytest.mark.parametrize("enhanced", [False, True])
@pytest.mark.parametrize(
    "syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless]
)
def test_compressed_pixels_are_decoded_without_pydicom_plugins(tmp_path, monkeypatch, syntax, enhanced):
    scan = sitk.GetImageFromArray(PIXELS.astype(np.int16) - 1000)
    dicom_files.write_series(tmp_path, scan, syntax, enhanced, Modality="CT")
    monkeypatch.delattr(pydicom.pixels.decoders.base.DecodeRunner, "decode")
    assert np.array_equal(read_scan(tmp_path)[1], sitk.GetArrayFromImage(scan))


def test_files_without_preamble_are_read(tmp_path):
    for path in write_series(tmp_path).iterdir():
        file = pydicom.dcmread(path)
        file.preamble, file.file_meta = None, FileMetaDataset()
        pydicom.dcmwrite(path, file, implicit_vr=True, little_endian=True)
    assert np.array_equal(read_scan(tmp_path)[1], PIXELS)


def test_rescale_is_applied_per_slice(tmp_path):
    def rescale(file, k):
        file.RescaleSlope, file.RescaleIntercept = 0.5 + k, -10

    expected = PIXELS * (0.5 + np.arange(8))[:, None, None] - 10
    assert np.allclose(read_scan(write_series(tmp_path, edit=rescale))[1], expected)


@pytest.mark.parametrize(
    "name", ["CT_small.dcm", "MR_small.dcm", "MR_small_implicit.dcm", "MR_small_padded.dcm"]
)
def test_real_scanner_pixels_match_itk(name):
    path = Path(pydicom.data.get_testdata_file(name, download=False))
    actual = read_frames([Frame(read_header(path), 0)], name)
    assert np.array_equal(actual, sitk.GetArrayFromImage(sitk.ReadImage(path)))
    assert actual.itemsize == 2


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("rescale", [(1, 0), (1, -1024), (3, 7), (0.37, -2.5)])
def test_all_bit_patterns_match_itk(tmp_path, signed, bits, rescale):
    def fill(file, k):
        """The first slices fit in 16 bits after any rescale, and the later ones have every bit in use."""
        file.PixelData = np.random.default_rng(k).integers(0, 4 ** (k + 1), (34, 36), np.uint16).tobytes()
        file.RescaleSlope, file.RescaleIntercept = rescale

    tags = {"BitsStored": bits, "HighBit": bits - 1, "PixelRepresentation": signed}
    write_series(tmp_path, edit=fill, SOPClassUID=uid.CTImageStorage, **tags)
    expected = [sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / str(k * 5 % 8)))[0] for k in range(8)]
    assert np.array_equal(read_scan(tmp_path)[1], np.array(expected, np.float32))


def test_monochrome1_is_inverted_once(tmp_path):
    array = read_scan(write_series(tmp_path, PhotometricInterpretation="MONOCHROME1"))[1]
    assert np.corrcoef(array.ravel(), PIXELS.ravel())[0, 1] == pytest.approx(-1)


def test_enhanced_frames_use_per_frame_position_and_rescale(tmp_path):
    def make_groups(**macros):
        item = Dataset()
        for name, tags in macros.items():
            setattr(item, name, [Dataset()])
            getattr(item, name)[0].update(
                {pydicom.tag.Tag(k): pydicom.DataElement(k, "DS", v) for k, v in tags.items()}
            )
        return item

    order = [3, 0, 1, 2, 7, 6, 5, 4]
    file = make_dataset(PIXELS[order], uid.generate_uid(), uid.EnhancedMRImageStorage)
    file.SharedFunctionalGroupsSequence = [
        make_groups(
            PlaneOrientationSequence={"ImageOrientationPatient": AXES[:2].ravel().tolist()},
            PixelMeasuresSequence={"PixelSpacing": [0.7, 0.9]},
        )
    ]
    file.PerFrameFunctionalGroupsSequence = [
        make_groups(
            PlanePositionSequence={"ImagePositionPatient": get_position(k)},
            PixelValueTransformationSequence={"RescaleSlope": 1 + k, "RescaleIntercept": 0},
        )
        for k in order
    ]
    file.save_as(tmp_path / "enhanced.dcm", enforce_file_format=True)
    image, array = read_scan(tmp_path / "enhanced.dcm")
    assert is_same_grid(image, read_scan(write_series(tmp_path / "classic"))[0])
    assert np.allclose(array, PIXELS * np.arange(1, 9)[:, None, None])


def test_gantry_tilt_resampling_preserves_positions(tmp_path):
    warnings = []
    image, array = read_scan(write_series(tmp_path, tilt=0.28), warnings)  # Exactly one row per slice.
    point = np.array(get_position(5, 0.28)) + 10 * 0.9 * AXES[0] + 20 * 0.7 * AXES[1]
    i, j, k = Grid.from_image(image).to_indices(point).round().astype(int)
    assert array[k, j, i] == pytest.approx(PIXELS[5, 20, 10], abs=10) and "tilted" in warnings[0]


def test_missing_slice_is_interpolated_with_warning(tmp_path):
    warnings = []
    _, array = read_scan(write_series(tmp_path, [0, 1, 2, 4, 5, 6, 7]), warnings)
    assert np.allclose(array[3], PIXELS[[2, 4]].mean(axis=0), atol=1) and np.allclose(
        array[6], PIXELS[6], atol=1
    )
    assert "missing" in warnings[0] and warnings[0].code == "uneven_slice_spacing"


def test_multiple_series_are_listed_and_selectable_by_file(tmp_path):
    write_series(tmp_path, prefix="a", SeriesDescription="t1 mprage")
    write_series(tmp_path, range(4), prefix="b", SeriesDescription="flair")
    with pytest.raises(InputError, match=r"2 series.*t1 mprage.*flair") as error:
        read_scan(tmp_path)
    assert "Hidden" not in str(error.value)
    assert np.array_equal(read_scan(tmp_path / "b0")[1], PIXELS[:4])


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("fraction", [0.15, 0.9])
def test_truncated_slice_error_names_the_file(tmp_path, compress, fraction):
    write_series(tmp_path, edit=lambda file, k: compress and file.compress(uid.RLELossless))
    (tmp_path / "3").write_bytes(
        (tmp_path / "3").read_bytes()[: int(fraction * (tmp_path / "3").stat().st_size)]
    )
    with pytest.raises(InputError, match="3 is a truncated"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    ("valid", "corrupt"),
    [
        (b"\x28\0\x10\0US", b"\x28\0\x0f\0US"),  # Rows is missing.
        (b"\x28\0\x53\x10DS", b"\x28\0\x53\x10ZZ"),  # RescaleSlope has an unknown VR.
        (b"1.25", b"1,25"),
    ],
)
def test_slice_with_corrupt_tag_is_rejected(tmp_path, valid, corrupt):
    path = write_series(tmp_path, RescaleSlope=1.25, RescaleIntercept=0) / "3"
    path.write_bytes(corrupt.join(path.read_bytes().rsplit(valid, 1)))
    with pytest.raises(InputError, match=r"scan: a file in .* a DICOM tag is missing or unreadable"):
        read_scan(tmp_path)


def test_ambiguous_series_are_rejected(tmp_path):
    with pytest.raises(InputError, match="several images at one position"):
        read_scan(
            write_series(
                tmp_path / "a", edit=lambda f, k: setattr(f, "ImagePositionPatient", get_position(k // 2))
            )
        )
    with pytest.raises(InputError, match="no PixelSpacing"):
        read_scan(write_series(tmp_path / "b", edit=lambda f, k: delattr(f, "PixelSpacing")))
    with pytest.raises(InputError, match="is a NM scan"):
        check_mri(read_scan(write_series(tmp_path / "c", Modality="NM"))[0], "T1")
