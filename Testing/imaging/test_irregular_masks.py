"""SEG files on uneven slices or with unusual encodings, sparse RTSTRUCT files, and inexact label values."""

import copy
import zlib

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import encaps, uid

from imaging.dicom_files import write_series
from imaging.shapes import MODEL, SEGMENTS, make_labels, make_oblique_grid, make_scan, to_array
from oncoslice.core.errors import InputError
from oncoslice.imaging.dicom.pixels import DEFLATED_FRAMES
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation

GRID = make_oblique_grid(20, -15, 35)
LONG_GRID = Grid((37, 43, 40), GRID.affine)
LABELS = make_labels(GRID)
SLICE_LAYOUTS = {
    "thick middle": [*range(10), *range(10, 28, 2), *range(28, 40)],
    "missing slice": [k for k in range(40) if k != 15],
    "mixed": [*range(10), 11, 14, 15, 17, 20, *range(22, 40)],
    "even": list(range(40)),
}


def export_mask(directory, labels, export_format, **options):
    series = write_series(directory / "scan", make_scan(Grid.from_image(labels)), **options)
    return export_segmentation(
        Segmentation(labels, SEGMENTS), directory / "out", [export_format], series, MODEL
    )[0]


def save_isolated(file, tmp_path):
    """Save `file` where its source series cannot be found."""
    (directory := tmp_path / "a/b/c").mkdir(parents=True, exist_ok=True)
    encoding = {"implicit_vr": file.original_encoding[0], "little_endian": True, "force_encoding": True}
    pydicom.dcmwrite(directory / "mask.dcm", file, **encoding)
    return directory / "mask.dcm"


def read_on_grid(path, grid=GRID):
    return to_array(resample(read_mask(path, "mask", [], grid).labels, grid, labels=True)) * 2


def select_frames(file, indices):
    pixels = unpack_frames(file)[indices]
    file.PerFrameFunctionalGroupsSequence = [file.PerFrameFunctionalGroupsSequence[i] for i in indices]
    file.NumberOfFrames, file.PixelData = len(indices), pydicom.pixels.pack_bits(pixels)


def unpack_frames(file):
    shape = file.NumberOfFrames, file.Rows, file.Columns
    return pydicom.pixels.unpack_bits(file.PixelData)[: np.prod(shape)].reshape(shape)


@pytest.mark.parametrize("layout", SLICE_LAYOUTS)
def test_seg_on_uneven_slices_fills_thick_slices_and_keeps_empty_ones(tmp_path, layout):
    labels = np.zeros(LONG_GRID.size[::-1], np.uint8)
    labels[7:31, 5:20, 5:20] = labels[33:35, 5:20, 5:20] = 2
    path = export_mask(tmp_path, from_array(labels, LONG_GRID), "seg", slices=SLICE_LAYOUTS[layout])
    file = pydicom.dcmread(path)
    assert np.array_equal(read_on_grid(save_isolated(file, tmp_path), LONG_GRID), labels)
    select_frames(file, np.flatnonzero(unpack_frames(file).any(axis=(1, 2))))  # As most writers do.
    file.save_as(path)
    assert np.array_equal(read_on_grid(path, LONG_GRID), labels)
    assert np.array_equal(read_on_grid(save_isolated(file, tmp_path), LONG_GRID), labels)
    if layout in ("thick middle", "even"):
        del file.ReferencedSeriesSequence
        assert np.array_equal(read_on_grid(save_isolated(file, tmp_path), LONG_GRID), labels)


def test_seg_on_every_second_even_slice_is_not_filled(tmp_path):
    labels = np.zeros(GRID.size[::-1], np.uint8)
    labels[::2, 5:20, 5:20] = 2
    path = export_mask(tmp_path, from_array(labels, GRID), "seg")
    assert np.array_equal(read_on_grid(path), labels)
    assert np.array_equal(read_on_grid(save_isolated(pydicom.dcmread(path), tmp_path)), labels)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return {
        export_format: export_mask(tmp_path_factory.mktemp(export_format) / "p", LABELS, export_format)
        for export_format in ("seg", "rtstruct")
    }


def compress_bits(plane):
    return zlib.compress(np.packbits(plane, bitorder="little").tobytes(), wbits=-15)


def compress_frames(file, syntax, bits, encode):
    file.PixelData = encaps.encapsulate([encode(plane) for plane in unpack_frames(file)])
    file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
    file.BitsAllocated, file.BitsStored, file.HighBit = bits, bits, bits - 1
    file.file_meta.TransferSyntaxUID = syntax


@pytest.mark.parametrize(
    ("syntax", "bits", "encode"),
    [
        (DEFLATED_FRAMES, 1, compress_bits),
        (DEFLATED_FRAMES, 8, lambda plane: zlib.compress(plane.tobytes(), wbits=-15)),
        (uid.JPEGLSLossless, 8, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, 8, lambda plane: imagecodecs.jpeg2k_encode(plane, level=0, codecformat="j2k")),
    ],
)
def test_compressed_seg_is_decoded(exported, tmp_path, syntax, bits, encode):
    compress_frames(file := pydicom.dcmread(exported["seg"]), syntax, bits, encode)
    assert np.array_equal(read_on_grid(save_isolated(file, tmp_path)), to_array(LABELS))


@pytest.mark.parametrize("export_format", ["seg", "rtstruct"])
def test_deflated_file_is_decoded(exported, tmp_path, export_format):
    file = pydicom.dcmread(exported[export_format])
    file.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    pydicom.dcmwrite(tmp_path / "mask.dcm", file)
    assert np.array_equal(read_on_grid(tmp_path / "mask.dcm"), to_array(LABELS))


@pytest.mark.parametrize(("syntax", "text"), [(uid.MPEG2MPML, "MPEG2"), ("1.2.840.10008.1.2.4.110", "4.110")])
def test_unsupported_seg_compression_is_named(exported, tmp_path, syntax, text):
    compress_frames(file := pydicom.dcmread(exported["seg"]), syntax, 1, compress_bits)
    with pytest.raises(InputError, match=f"compression, .*{text}"):
        read_mask(save_isolated(file, tmp_path), "mask", [])


def test_seg_concatenation_is_read_whole_or_rejected(exported, tmp_path):
    for number in (1, 2):
        file = pydicom.dcmread(exported["seg"])
        select_frames(file, np.array_split(np.arange(file.NumberOfFrames), 2)[number - 1])
        file.ConcatenationUID, file.InConcatenationNumber = "1.2.3", number
        file.save_as(tmp_path / f"part{number}")
        if number == 1:
            with pytest.raises(InputError, match="concatenation"):
                read_mask(tmp_path / "part1", "mask", [])
    for path in (tmp_path, tmp_path / "part2"):
        assert np.array_equal(read_on_grid(path), to_array(LABELS))


def add_contour(**tags):
    def edit(file):
        file.ROIContourSequence[0].ContourSequence.append(contour := pydicom.Dataset())
        contour.update(tags)

    return edit


def split_contour_item(file):
    first = file.ROIContourSequence[0]
    file.ROIContourSequence.append(second := copy.deepcopy(first))
    first.ContourSequence, second.ContourSequence = first.ContourSequence[:3], second.ContourSequence[3:]


def get_first_contour(file):
    return file.ROIContourSequence[0].ContourSequence[0]


def get_series_reference(file):
    return (
        file.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
    )


RTSTRUCT_EDITS = {
    "empty contour": add_contour(ContourGeometricType="CLOSED_PLANAR", ContourData=None),
    "contour without data": add_contour(ContourGeometricType="CLOSED_PLANAR"),
    "empty contour item": add_contour(),
    "single point": add_contour(ContourGeometricType="POINT", ContourData=[1, 2, 3]),
    "no geometric type": lambda file: delattr(get_first_contour(file), "ContourGeometricType"),
    "no observations": lambda file: delattr(file, "RTROIObservationsSequence"),
    "no item for the empty ROI": lambda file: file.ROIContourSequence.pop(),
    "empty ROI item": lambda file: file.ROIContourSequence.append(pydicom.Dataset()),
    "two items for one ROI": split_contour_item,
    "one color channel": lambda file: setattr(file.ROIContourSequence[0], "ROIDisplayColor", 7),
    "empty color": lambda file: setattr(file.ROIContourSequence[0], "ROIDisplayColor", None),
    "no series UID": lambda file: delattr(get_series_reference(file), "SeriesInstanceUID"),
    "no frame of reference": lambda file: delattr(file, "ReferencedFrameOfReferenceSequence"),
}


@pytest.mark.parametrize("name", RTSTRUCT_EDITS)
def test_optional_rtstruct_elements_do_not_change_the_mask(exported, tmp_path, name):
    RTSTRUCT_EDITS[name](file := pydicom.dcmread(exported["rtstruct"]))
    assert np.array_equal(read_on_grid(save_isolated(file, tmp_path)), to_array(LABELS))


def test_roi_types_are_read(exported, tmp_path):
    file = pydicom.dcmread(exported["rtstruct"])
    for observation, roi_type in zip(file.RTROIObservationsSequence, ("EXTERNAL", "GTV", ""), strict=True):
        observation.RTROIInterpretedType = roi_type
    mask = read_mask(save_isolated(file, tmp_path), "mask", [], GRID)
    assert [segment.roi_type for segment in mask.segments] == ["EXTERNAL", "GTV", ""]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32])
@pytest.mark.parametrize("values", [(0, 1), (0, 1, 2, 4), (0, 3, 7, 20)])
def test_labels_stored_with_a_scale_factor_are_rounded(tmp_path, dtype, values):
    expected = np.resize(np.float64(values), GRID.size[::-1])
    nibabel.save(nibabel.Nifti1Image(expected.T, np.eye(4), dtype=dtype), tmp_path / "mask.nii")
    assert np.array_equal(to_array(read_mask(tmp_path / "mask.nii", "mask", []).labels), expected)


def test_labels_with_floating_point_noise_are_rounded():
    noise = np.random.default_rng(0).normal(0, 1e-6, GRID.size[::-1])
    mask = read_mask(from_array(to_array(LABELS) + noise, GRID), "mask", [])
    assert np.array_equal(to_array(mask.labels), to_array(LABELS))
    assert [segment.value for segment in mask.segments] == [2, 4]


@pytest.mark.parametrize(
    "values", [(0, 0.5, 1), (0, 0.9), (0.001, 0.004, 0.995, 0.999), (0, 1e-6, 3e-5), (0, -1)]
)
def test_probabilities_are_not_rounded(values):
    with pytest.raises(InputError, match="not a mask"):
        read_mask(from_array(np.resize(np.float32(values), GRID.size[::-1]), GRID), "mask", [])
