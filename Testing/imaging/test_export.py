"""Exports, read back by independent libraries: dcmqi, plastimatch, nibabel and matplotlib."""

import json

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Polygon

from imaging.dicom_files import write_series
from imaging.peers import run_program
from imaging.shapes import MODEL, SEGMENTS, compute_dice, make_labels, make_oblique_grid, make_scan, to_array
from oncoslice.core.errors import InputError
from oncoslice.imaging.dicom.rasterization import fill_polygons, trace_contours
from oncoslice.imaging.geometry import Grid, resample
from oncoslice.imaging.io.export import check_export, export_segmentation
from oncoslice.imaging.io.read import read_image, read_mask
from oncoslice.imaging.segmentation import Segmentation

GRIDS = {
    "axial": make_oblique_grid(0, 0, 0),
    "oblique": make_oblique_grid(20, -15, 35),
    "sagittal": make_oblique_grid(90, 8, 90),
}


def export_labels(directory, formats, series, labels=None):
    scan = read_image(series, "scan", [])
    segmentation = Segmentation(make_labels(Grid.from_image(scan)) if labels is None else labels, SEGMENTS)
    return segmentation, export_segmentation(segmentation, directory / "out", formats, series, MODEL)


@pytest.mark.parametrize(("grid", "enhanced"), [*((grid, False) for grid in GRIDS), ("oblique", True)])
def test_dcmqi_reads_the_seg_exactly(tmp_path, grid, enhanced):
    series = write_series(tmp_path / "scan", make_scan(GRIDS[grid]), enhanced=enhanced)
    segmentation, (path,) = export_labels(tmp_path, ["seg"], series)
    run_program("segimage2itkimage", "--inputDICOM", path, "--outputDirectory", tmp_path, "-t", "nrrd")
    for number, segment in enumerate(SEGMENTS[:2], start=1):
        peer_mask = resample(sitk.ReadImage(tmp_path / f"{number}.nrrd"), segmentation.labels, labels=True)
        assert np.array_equal(to_array(peer_mask) > 0, to_array(segmentation.labels) == segment.value)


@pytest.mark.parametrize("grid", GRIDS)
def test_plastimatch_reads_the_rtstruct_with_holes(tmp_path, grid):
    series = write_series(tmp_path / "scan", make_scan(GRIDS[grid]))
    segmentation, (path,) = export_labels(tmp_path, ["rtstruct"], series)
    sitk.WriteImage(segmentation.labels, fixed := tmp_path / "grid.nrrd")
    run_program(
        "plastimatch", "convert", "--input", path, "--fixed", fixed, "--output-prefix", tmp_path / "masks"
    )
    for segment in SEGMENTS[:2]:
        peer_mask = sitk.ReadImage(tmp_path / "masks" / f"{segment.name}.mha")
        assert compute_dice(to_array(peer_mask) > 0, to_array(segmentation.labels) == segment.value) > 0.999


@settings(max_examples=60)
@given(arrays(bool, (9, 11), fill=None) | arrays(bool, (9, 11)))
def test_contours_enclose_exactly_their_pixels_under_every_fill_rule(mask):
    centers = np.argwhere(np.ones_like(mask))[:, ::-1]
    polygons = trace_contours(mask)
    inside = sum((Polygon(polygon).contains_points(centers) for polygon in polygons), np.zeros(mask.size))
    assert np.array_equal(inside.reshape(mask.shape), mask)
    if polygons:
        assert np.array_equal(fill_polygons(polygons, mask.shape), mask)
        assert mask[tuple(np.round(np.vstack(polygons)).astype(int).T[::-1])].all()


@pytest.mark.parametrize("kind", ["tilted", "uneven"])
@pytest.mark.parametrize("export_format", ["seg", "rtstruct"])
def test_export_of_resampled_series_uses_the_original_slices(tmp_path, kind, export_format):
    grid = make_oblique_grid(10, 5, 0)
    if kind == "tilted":
        grid.affine[:3, 2] += 2 * grid.affine[:3, 1]
    slices = [k for k in range(grid.size[2]) if kind == "tilted" or k != 5]
    series = write_series(tmp_path / "scan", make_scan(grid), slices=slices, grid=grid)
    segmentation, (path,) = export_labels(
        tmp_path, [export_format], series, read_mask(make_labels(grid), "mask", []).labels
    )
    restored = resample(read_mask(path, "mask", []).labels, segmentation.labels, labels=True)
    assert np.array_equal(to_array(restored)[slices] > 0, to_array(segmentation.labels)[slices] > 0)


def test_exports_record_source_references_and_provenance(tmp_path):
    invalid_tags = {"PatientBirthDate": "00000000", "PatientSex": "U"}
    with pytest.warns(UserWarning, match="Invalid value"):
        series = write_series(tmp_path / "scan", make_scan(GRIDS["oblique"]), **invalid_tags)
    _, paths = export_labels(tmp_path, ["seg", "rtstruct"], series / "IM3")
    structures, seg = map(pydicom.dcmread, paths)
    slices = {file.SOPInstanceUID: file for file in map(pydicom.dcmread, series.iterdir())}
    source = next(iter(slices.values()))
    for file in (structures, seg):
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
            assert file.get(keyword) == source.get(keyword)
        assert file.SeriesDescription == "OncoSlice: automatic, unapproved, for research only"
        assert MODEL["validated_on"] in (file.get("ImageComments") or file.StructureSetDescription)
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID
    assert [(s.SegmentLabel, s.SegmentAlgorithmType) for s in seg.SegmentSequence] == [
        (s.name, "AUTOMATIC") for s in SEGMENTS
    ]
    assert (seg.ContentQualification, structures.ApprovalStatus) == ("RESEARCH", "UNAPPROVED")
    for frame in seg.PerFrameFunctionalGroupsSequence:
        image = slices[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        assert frame.PlanePositionSequence[0].ImagePositionPatient == image.ImagePositionPatient
    for contour in structures.ROIContourSequence[0].ContourSequence:
        image = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        offsets = np.reshape(contour.ContourData, (-1, 3)) - image.ImagePositionPatient
        assert np.abs(offsets @ GRIDS["oblique"].direction[:, 2]).max() < 1e-3


@pytest.mark.parametrize("export_format", ["seg", "rtstruct"])
def test_empty_mask_is_exported_as_named_empty_segments(tmp_path, export_format):
    series = write_series(tmp_path / "scan", make_scan(GRIDS["oblique"]))
    _, (path,) = export_labels(tmp_path, [export_format], series, make_labels(GRIDS["oblique"]) * 0)
    restored = read_mask(path, "mask", [])
    assert [s.name for s in restored.segments] == [s.name for s in SEGMENTS]
    assert not any(restored.compute_volumes_ml().values())


def test_nifti_export_keeps_values_and_writes_a_sidecar(tmp_path):
    segmentation = Segmentation(make_labels(GRIDS["oblique"]), SEGMENTS)
    sidecar, path = export_segmentation(segmentation, tmp_path, ["nifti"], None, MODEL, edited=True)
    file = nibabel.load(path)
    assert np.array_equal(np.asarray(file.dataobj).T, to_array(segmentation.labels))
    assert np.allclose(np.diag([-1, -1, 1, 1]) @ file.affine, GRIDS["oblique"].affine, atol=1e-4)
    assert b"semiautomatic, unapproved, for research only" in file.header["descrip"].item()
    content = json.loads(sidecar.read_text())
    assert (content["labels"]["4"], content["model"]) == (SEGMENTS[1].name, MODEL)


def test_invalid_export_source_is_rejected_without_output(tmp_path):
    scan = make_scan(GRIDS["axial"])
    sitk.WriteImage(scan, tmp_path / "scan.nrrd")
    for source in (tmp_path / "scan.nrrd", scan, None):
        with pytest.raises(InputError, match="is not DICOM"):
            check_export(["nifti", "seg"], source)
    with pytest.raises(InputError, match="no FrameOfReferenceUID"):
        check_export(["rtstruct"], write_series(tmp_path / "bare", scan, FrameOfReferenceUID=None))
    with pytest.raises(InputError, match="no export format 'stl'"):
        check_export(["stl"], None)
    shifted = make_labels(GRIDS["axial"])
    shifted.SetOrigin((300, 0, 0))
    with pytest.raises(InputError, match="lies outside"):
        export_labels(tmp_path, ["nifti", "seg"], write_series(tmp_path / "scan", scan), shifted)
    assert not list((tmp_path / "out").iterdir())
