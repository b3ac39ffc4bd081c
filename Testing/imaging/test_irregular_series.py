"""DICOM series that are split over files, repeat slices, or mix complex components."""

import shutil
import zlib

import numpy as np
import pydicom
import pytest
from pydicom import encaps, uid

from imaging.dicom_files import make_item, write_series
from imaging.shapes import MODEL, SEGMENTS, make_labels, make_oblique_grid, make_scan, to_array
from oncoslice.core.errors import InputError
from oncoslice.imaging.dicom.pixels import DEFLATED_FRAMES
from oncoslice.imaging.geometry import Grid, from_array, is_same_grid, resample
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.read import read_image, read_mask
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.imaging.suv.study import read_scan

GRID = make_oblique_grid(20, -15, 35)
SCAN = make_scan(GRID)
OTHER_SCAN = SCAN + 1000
ALL_SLICES = range(12)
SERIES_UIDS = {
    f"{kind}UID": uid.generate_uid() for kind in ("StudyInstance", "SeriesInstance", "FrameOfReference")
}


def add_files(directory, prefix, image=SCAN, slices=ALL_SLICES, edit=None, **options):
    """Add files to the one series in `directory`, and return the first."""
    staging = write_series(directory / "staging", image, slices=list(slices), **SERIES_UIDS, **options)
    for path in staging.iterdir():
        if edit:
            edit(file := pydicom.dcmread(path))
            file.save_as(path)
        path.rename(directory / f"{prefix}{path.name}")
    staging.rmdir()
    return directory / f"{prefix}IM0"


def assert_reads_as(path, expected=SCAN):
    image = read_image(path, "scan", warnings := [])
    assert is_same_grid(image, expected)
    assert np.array_equal(to_array(image), to_array(expected))
    return " ".join(warnings)


def assert_exports_exactly(source, output_directory):
    segmentation = Segmentation(make_labels(GRID), SEGMENTS)
    paths = export_segmentation(segmentation, output_directory, ["seg", "rtstruct"], source, MODEL)
    for path in paths:
        labels = resample(read_mask(path, "mask", [], GRID).labels, GRID, labels=True)
        assert np.array_equal(to_array(labels) * 2, to_array(segmentation.labels))
    return pydicom.dcmread(paths[1])


def make_concatenation_tags(number, total=None):
    return {"ConcatenationUID": "1.2.3", "InConcatenationNumber": number, "InConcatenationTotalNumber": total}


def set_frame_group(group, **tags):
    def edit(file):
        for groups in file.PerFrameFunctionalGroupsSequence:
            setattr(groups, group, [make_item(**tags)])

    return edit


@pytest.mark.parametrize("concatenated", [False, True])
@pytest.mark.parametrize(
    "parts", [(range(6), range(6, 12)), (range(0, 12, 2), range(1, 12, 2)), (range(7), range(6, 11), [11])]
)
def test_any_multiframe_part_reads_the_whole_volume(tmp_path, parts, concatenated):
    for number, slices in enumerate(parts, start=1):
        tags = make_concatenation_tags(number, len(parts)) if concatenated else {}
        add_files(tmp_path, number, slices=slices, enhanced=True, **tags)
    for path in (tmp_path, *tmp_path.iterdir()):
        assert_reads_as(path)


@pytest.mark.parametrize(("numbers", "total"), [([1], 2), ([1], None), ([1, 2], 3), ([2, 3], None)])
def test_incomplete_concatenation_is_rejected(tmp_path, numbers, total):
    for number in numbers:
        slices = range(4 * number - 4, 4 * number)
        path = add_files(
            tmp_path, number, slices=slices, enhanced=True, **make_concatenation_tags(number, total)
        )
    for source in (path, tmp_path):
        with pytest.raises(InputError, match="concatenation"):
            read_scan(source, "scan", "MR", [])


@pytest.mark.parametrize("parts", [[ALL_SLICES], [range(6), range(6, 12)]])
def test_multiframe_file_selects_its_echo(tmp_path, parts):
    for echo_time, image in (10, SCAN), (90, OTHER_SCAN):
        edit = set_frame_group("MREchoSequence", EffectiveEchoTime=echo_time)
        for index, slices in enumerate(parts):
            add_files(tmp_path, f"{echo_time}-{index}", image, slices, edit, enhanced=True)
    assert_reads_as(tmp_path / "10-0IM0")
    assert_reads_as(tmp_path / "90-0IM0", OTHER_SCAN)
    with pytest.raises(InputError, match="differ in EffectiveEchoTime"):
        read_image(tmp_path, "scan", [])


def test_multiframe_file_selects_its_unlabeled_time_point(tmp_path):
    add_files(tmp_path, "a", enhanced=True)
    assert_reads_as(add_files(tmp_path, "b", OTHER_SCAN, enhanced=True), OTHER_SCAN)


@pytest.mark.parametrize(
    ("image", "slices", "syntax"),
    [(OTHER_SCAN, [5], None), (OTHER_SCAN, [0, 1, 11], None), (SCAN, ALL_SLICES, uid.RLELossless)],
)
def test_repeated_slices_are_dropped_with_a_warning(tmp_path, image, slices, syntax):
    add_files(tmp_path, "b", InstanceNumber=1)
    add_files(tmp_path, "a", image, slices, syntax=syntax, InstanceNumber=2)
    assert f"{len(slices)} repeated slice" in assert_reads_as(tmp_path)


def test_stray_slice_of_another_echo_is_dropped(tmp_path):
    add_files(tmp_path, "a", InstanceNumber=2, EchoTime=90)
    add_files(tmp_path, "b", OTHER_SCAN, [3], InstanceNumber=1, EchoTime=10)
    assert "1 repeated slice" in assert_reads_as(tmp_path)


@pytest.mark.parametrize("instance_uid", ["1.2.3.4", ""])
def test_shared_instance_uid_loses_no_slice_and_hides_no_volume(tmp_path, instance_uid):
    def edit(file):
        file.SOPInstanceUID = instance_uid

    shutil.copy(add_files(tmp_path, "a", edit=edit), tmp_path / "copy")
    assert not assert_reads_as(tmp_path)
    add_files(tmp_path, "b", OTHER_SCAN, edit=edit)
    with pytest.raises(InputError, match="differ in pixel values"):
        read_image(tmp_path, "scan", [])


def test_stacks_that_are_offset_in_plane_are_rejected(tmp_path):
    shifted = Grid(GRID.size, GRID.affine @ [[1, 0, 0, 20], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    add_files(tmp_path, "a", slices=range(6))
    add_files(tmp_path, "b", slices=range(6, 12), grid=shifted)
    with pytest.raises(InputError, match="do not form one stack"):
        read_image(tmp_path, "scan", [])


def make_component_options(vendor, component):
    index = ["MAGNITUDE", "PHASE", "REAL", "IMAGINARY"].index(component)
    frame_type = set_frame_group("MRImageFrameTypeSequence", ComplexImageComponent=component)
    return {
        "enhanced": {"enhanced": True, "edit": frame_type},
        "siemens": {"ImageType": ["ORIGINAL", "PRIMARY", component[0], "ND"]},
        "philips": {"ImageType": ["ORIGINAL", "PRIMARY", ["M_FFE", "PHASE MAP", "R_FFE", "I_FFE"][index]]},
        "ge": {
            "Manufacturer": "GE MEDICAL SYSTEMS",
            "edit": lambda file: file.add_new(0x0043102F, "SS", index),
        },
    }[vendor]


@pytest.mark.parametrize("vendor", ["enhanced", "siemens", "philips", "ge"])
def test_magnitude_is_selected_from_complex_components(tmp_path, vendor):
    add_files(tmp_path, "a", OTHER_SCAN, **make_component_options(vendor, "REAL"))
    assert not assert_reads_as(tmp_path, OTHER_SCAN)  # As for a phase-sensitive inversion recovery.
    for component in ("PHASE", "IMAGINARY"):
        add_files(tmp_path, component, OTHER_SCAN, **make_component_options(vendor, component))
    with pytest.raises(InputError, match="Export the magnitude"):
        read_image(tmp_path, "scan", [])
    add_files(tmp_path, "z", **make_component_options(vendor, "MAGNITUDE"))
    assert "imaginary and phase and real images were left out" in assert_reads_as(tmp_path)


def test_deflated_frames_of_a_scan_are_decoded(tmp_path):
    file = pydicom.dcmread(path := add_files(tmp_path, "a", enhanced=True))
    file.PixelData = encaps.encapsulate([zlib.compress(p.tobytes(), wbits=-15) for p in file.pixel_array])
    file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
    file.file_meta.TransferSyntaxUID = DEFLATED_FRAMES
    pydicom.dcmwrite(path, file, implicit_vr=False, little_endian=True, force_encoding=True)
    assert_reads_as(path)


def test_export_references_the_magnitude_frames_of_each_part(tmp_path):
    def move_groups_to_frames(file):
        shared = file.SharedFunctionalGroupsSequence[0]
        for groups in file.PerFrameFunctionalGroupsSequence:
            groups.update(shared)
        shared.clear()

    directory = tmp_path / "scan"
    add_files(directory, "phase", OTHER_SCAN, **make_component_options("enhanced", "PHASE"))
    parts = [
        pydicom.dcmread(add_files(directory, n, SCAN, slices, move_groups_to_frames, enhanced=True))
        for n, slices in enumerate((range(5), range(5, 12)))
    ]
    seg = assert_exports_exactly(directory, tmp_path / "out")
    by_uid = {part.SOPInstanceUID: part for part in parts}
    instances = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert {instance.ReferencedSOPInstanceUID for instance in instances} == by_uid.keys()
    for groups in seg.PerFrameFunctionalGroupsSequence:
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        part = by_uid[reference.ReferencedSOPInstanceUID]
        source = part.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1]
        assert reference.ReferencedSOPClassUID == uid.EnhancedMRImageStorage
        assert source.PlanePositionSequence == groups.PlanePositionSequence


@pytest.mark.parametrize("kind", ["sixth decimal", "three decimals", "shared instance UID"])
def test_export_accepts_inexact_headers(tmp_path, kind):
    rng = np.random.default_rng(0)

    def edit(file):
        if kind == "shared instance UID":
            file.SOPInstanceUID = "1.2.3.4"
        else:
            orientation = file.ImageOrientationPatient + rng.integers(-2, 3, 6) * 1e-6
            file.ImageOrientationPatient = orientation.round(6 if kind == "sixth decimal" else 3).tolist()

    add_files(tmp_path / "scan", "a", edit=edit)
    assert_exports_exactly(tmp_path / "scan", tmp_path / "out")


def test_exports_keep_overlapping_segments_complete(tmp_path):
    labels = make_labels(GRID)
    outer = from_array(to_array(labels) > 0, GRID)
    segmentation = Segmentation(labels, SEGMENTS, {2: outer})
    add_files(tmp_path / "scan", "a")
    for path in export_segmentation(
        segmentation, tmp_path / "out", ["seg", "rtstruct"], tmp_path / "scan", MODEL
    ):
        masks = [mask for _, mask in read_mask(path, "mask", [], keep_overlaps=True).iterate_masks()]
        assert [to_array(mask).sum() for mask in masks[:2]] == [
            to_array(outer).sum(),
            to_array(labels == 4).sum(),
        ]
