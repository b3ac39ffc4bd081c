"""SEG and RTSTRUCT as masks: files from RayStation, dcmqi, highdicom and plastimatch, and our own."""

import shutil
import tarfile
from contextlib import suppress

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from imaging.dicom_files import write_series
from imaging.peers import run_program, write_dcmqi_seg
from imaging.shapes import MODEL, SEGMENTS, compute_dice, make_labels, make_oblique_grid, make_scan, to_array
from oncoslice.core.errors import InputError
from oncoslice.evaluation.request import AgreementRequest
from oncoslice.imaging.geometry import Grid, is_same_grid, resample
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.read import load_mask, read_image, read_layers, read_mask
from oncoslice.imaging.segmentation import Segmentation

GRID = make_oblique_grid(20, -15, 35)
LABELS = make_labels(GRID)
REQUIRED = ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyTime")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study") / "patient"
    series = write_series(directory / "scan", make_scan(GRID), **dict.fromkeys(REQUIRED, ""))
    export_segmentation(Segmentation(LABELS, SEGMENTS), directory / "out", ["seg", "rtstruct"], series, MODEL)
    return {"scan": series} | {key: directory / f"out/segmentation.{key}.dcm" for key in ("seg", "rtstruct")}


def resample_to_grid(mask):
    return to_array(resample(mask.labels, GRID, labels=True))


def copy_isolated(path, tmp_path):
    (tmp_path / "a/b/c").mkdir(parents=True)
    return shutil.copy(path, tmp_path / "a/b/c")


@pytest.mark.parametrize("export_format", ["seg", "rtstruct"])
def test_exports_round_trip_exactly(study, export_format):
    warnings = []
    mask = read_mask(study[export_format], "mask", warnings)
    assert [s.name for s in mask.segments] == [s.name for s in SEGMENTS]
    assert np.array_equal(resample_to_grid(mask) * 2, to_array(LABELS)) and not warnings


def test_contours_without_source_series_use_the_provided_grid(study, tmp_path):
    path, segmentation = copy_isolated(study["rtstruct"], tmp_path), Segmentation(LABELS, SEGMENTS)
    for like in (LABELS, sitk.PermuteAxes(LABELS, (2, 0, 1)), sitk.Flip(LABELS, (False, True, True))):
        assert np.array_equal(resample_to_grid(read_mask(path, "mask", [], like)) * 2, to_array(LABELS))
    for pair in ((path, segmentation), (segmentation, path), (study["seg"], segmentation)):
        result = AgreementRequest(*pair).run()
        assert {scores["dice"] for scores in result.measurements["targets"].values()} == {1}
        assert not result.warnings
    warnings = []
    volumes = read_mask(path, "mask", warnings).compute_volumes_ml()
    assert list(volumes.values()) == pytest.approx(list(segmentation.compute_volumes_ml().values()), rel=0.03)
    assert "2.5 mm thick" in warnings[0]


def test_contours_on_thick_slices_fill_thinner_slices(study, tmp_path):
    thin = Grid((37, 43, 36), GRID.affine @ [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1 / 3, -1 / 3], [0, 0, 0, 1]])
    mask = read_mask(copy_isolated(study["rtstruct"], tmp_path), "mask", [], thin)
    assert np.array_equal(to_array(mask.labels) * 2, to_array(LABELS).repeat(3, axis=0))


def test_raystation_contours_match_plastimatch(shared, tmp_path):
    with tarfile.open(shared / "data/suv/reference-objects.tar.xz") as archive:
        archive.extractall(tmp_path, [m for m in archive if "DRO_0_0" in m.name], filter="data")
    case = next(tmp_path.rglob("DRO_0_0"))
    mask, published = read_mask(case / "RS", "mask", []), sitk.ReadImage(case / "mask/DRO_mask.nii.gz")
    assert is_same_grid(mask.labels, published) and [s.name for s in mask.segments] == ["region_1"]
    assert to_array(published)[to_array(mask.labels) > 0].all()  # That mask is dilated by one voxel.
    fixed = case / "mask/DRO_mask.nii.gz"
    run_program(
        "plastimatch", "convert", "--input", case / "RS", "--fixed", fixed, "--output-prefix", tmp_path
    )
    assert np.array_equal(to_array(mask.labels), to_array(sitk.ReadImage(tmp_path / "region_1.mha")))


def test_rtstruct_without_preamble_and_with_point_rois_is_read():
    mask = read_mask(pydicom.examples.get_path("rt_ss"), "mask", [])
    assert [s.name for s in mask.segments] == ["patient"]
    assert mask.compute_volumes_ml()[1] == pytest.approx(400 * 300 * 30 / 1000, rel=0.01)


def test_nested_contours_from_plastimatch_are_holes(study, tmp_path):
    axial = make_labels(make_oblique_grid(0, 0, 0)) == 2
    sitk.WriteImage(axial, tmp_path / "Rim.nrrd")
    run_program(
        "plastimatch", "convert", "--input-ss-img", tmp_path / "Rim.nrrd", "--output-dicom", tmp_path / "rt"
    )
    actual = read_mask(tmp_path / "rt", "mask", [], axial)
    assert compute_dice(to_array(actual.labels) > 0, to_array(axial) > 0) > 0.999


def test_dcmqi_seg_is_read(study, tmp_path):
    sitk.WriteImage(sitk.Cast(LABELS, sitk.sitkInt16), labels := tmp_path / "labels.nrrd")
    mask = read_mask(write_dcmqi_seg(labels, SEGMENTS[:2], study["scan"], tmp_path / "seg.dcm"), "mask", [])
    assert [s.name for s in mask.segments] == ["S2", "S4"]
    assert np.array_equal(resample_to_grid(mask) * 2, to_array(LABELS))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_highdicom_seg_types_are_read_with_overlaps(study, tmp_path, kind):
    slices = [pydicom.dcmread(path) for path in study["scan"].iterdir()]
    slices.sort(key=lambda file: GRID.to_indices(file.ImagePositionPatient)[2])
    masks = np.stack(
        [to_array(LABELS) == 4, to_array(LABELS) == 2 if kind == "LABELMAP" else to_array(LABELS) > 0], -1
    )
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    descriptions = [highdicom.seg.SegmentDescription(n, f"S{n}", tissue, tissue, "MANUAL") for n in (1, 2)]
    pixels = masks * 0.5 + 0.3 if kind == "FRACTIONAL" else masks
    syntax = pydicom.uid.RLELossless if kind == "LABELMAP" else pydicom.uid.ExplicitVRLittleEndian
    series = (highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1")
    file = highdicom.seg.Segmentation(slices, pixels, kind, descriptions, *series, transfer_syntax_uid=syntax)
    file.save_as(tmp_path / "seg")
    layers = read_layers(load_mask(tmp_path, "mask", []), "mask", [])
    actual = {s.name: resample_to_grid(layer) == s.value for layer in layers for s in layer.segments}
    assert np.array_equal(np.stack([actual["S1"], actual["S2"]], -1), masks)


def test_masks_in_the_series_directory_are_distinguished(study, tmp_path):
    directory = shutil.copytree(study["scan"], tmp_path / "all")
    shutil.copy(study["seg"], directory)
    assert is_same_grid(read_image(directory, "scan", []), GRID)
    assert np.array_equal(resample_to_grid(read_mask(directory, "mask", [])) * 2, to_array(LABELS))
    shutil.copy(study["rtstruct"], directory)
    with pytest.raises(InputError, match="2 DICOM segmentations"):
        read_mask(directory, "mask", [])
    with pytest.raises(InputError, match="DICOM SEG file, and not a scan"):
        read_image(study["seg"], "scan", [])


@pytest.mark.parametrize("export_format", ["seg", "rtstruct"])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.95])
def test_truncated_file_is_rejected(study, tmp_path, export_format, fraction):
    content = study[export_format].read_bytes()
    (tmp_path / "cut.dcm").write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InputError, match="truncated"):
        read_mask(tmp_path / "cut.dcm", "mask", [])


@pytest.mark.parametrize("export_format", ["seg", "rtstruct"])
@settings(max_examples=30)
@given(changes=st.lists(st.tuples(st.floats(0.01, 0.99), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupt_file_is_read_or_raises_input_error(study, tmp_path_factory, export_format, changes):
    content = bytearray(study[export_format].read_bytes())
    for position, value in changes:
        content[int(position * len(content))] = value
    (path := tmp_path_factory.getbasetemp() / "corrupt.dcm").write_bytes(content)
    with suppress(InputError):
        assert read_mask(path, "mask", [], GRID).segments


def test_unknown_vr_error_names_the_file(study, tmp_path):
    content = study["seg"].read_bytes().replace(b"\x20\0\x32\0DS", b"\x20\0\x32\0ZZ")
    (tmp_path / "odd.dcm").write_bytes(content)
    with pytest.raises(InputError, match=r"odd\.dcm is truncated or damaged"):
        read_mask(tmp_path / "odd.dcm", "mask", [])


def test_oversized_seg_is_rejected_from_its_header(study, tmp_path):
    file = pydicom.dcmread(study["seg"])
    file.Rows = file.Columns = 30_000
    file.save_as(tmp_path / "wide.dcm")
    file.Rows, file.NumberOfFrames = 10, 2_000_000_000
    file.save_as(tmp_path / "long.dcm")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="over the limit"):
            read_mask(path, "mask", [])
