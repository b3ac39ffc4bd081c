"""The SEG writer, against highdicom's reader and its tables of the standard's modules."""

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.datadict import DicomDictionary

from imaging.dicom_files import make_item, write_series
from imaging.shapes import MODEL, SEGMENTS, make_oblique_grid, make_scan
from oncoslice.imaging.dicom.composite import create_object
from oncoslice.imaging.dicom.seg_export import write_seg
from oncoslice.imaging.dicom.series import select_series
from oncoslice.imaging.dicom.stack import build_stack
from oncoslice.imaging.io.export_formats import ExportProvenance

PROVENANCE = ExportProvenance(MODEL, edited=False)


@pytest.mark.parametrize("is_overlapping", [False, True])
def test_highdicom_reads_unaligned_frames_colors_and_text(tmp_path, is_overlapping):
    scan = make_scan(make_oblique_grid(20, -15, 35))[:9, :7, :6]  # A frame has 63 bits.
    procedure = [make_item(CodeMeaning="T\u00eate")]
    series = write_series(
        tmp_path / "scan", scan, ProcedureCodeSequence=procedure, LossyImageCompression="01"
    )
    stack, rng = build_stack(select_series(series, "scan"), "scan", []), np.random.default_rng(0)
    values = [0, *(segment.value for segment in SEGMENTS)]
    layers = [rng.choice(values, (6, 7, 9)) for _ in SEGMENTS]
    layers = layers if is_overlapping else layers[:1] * len(SEGMENTS)
    layers[0][2] = 0
    write_seg(layers, SEGMENTS, stack, PROVENANCE, path := tmp_path / "seg.dcm")

    seg = highdicom.seg.segread(path)
    instances = [frame.header.SOPInstanceUID for frame in stack.frames]
    expected = np.stack([layer == s.value for layer, s in zip(layers, SEGMENTS, strict=True)], axis=-1)
    assert np.array_equal(
        seg.get_pixels_by_source_instance(instances, assert_missing_frames_are_empty=True), expected
    )
    assert seg.NumberOfFrames == expected.any(axis=(1, 2)).sum()
    assert (seg.SegmentsOverlap, seg.LossyImageCompression) == ("YES" if is_overlapping else "NO", "01")
    assert seg.ProcedureCodeSequence[0].CodeMeaning == "T\u00eate"
    for item, segment in zip(seg.SegmentSequence, SEGMENTS, strict=True):
        color = highdicom.color.CIELabColor.from_rgb(*(round(255 * channel) for channel in segment.color))
        assert np.allclose(item.RecommendedDisplayCIELabValue, color.value, atol=10)


def test_attributes_of_patient_and_study_modules_are_copied():
    source = pydicom.Dataset()
    for tag, (vr, *_) in DicomDictionary.items():
        if 0x0008 <= tag >> 16 <= 0x0040 and len(vr) == 2:
            source.add_new(tag, vr, None)
    source.SOPClassUID = pydicom.uid.MRImageStorage
    arguments = pydicom.uid.SegmentationStorage, pydicom.uid.ExplicitVRLittleEndian, 1, PROVENANCE
    peer = highdicom.SOPClass("1.2", "1.2", 1, "1.2", arguments[0], 1, "SEG")
    peer_keywords = {*peer.dir()}
    peer.copy_patient_and_study_information(source)
    actual = {*create_object(source, *arguments).dir()}
    assert {*peer.dir()} - peer_keywords <= actual
    assert not {"PatientAddress", "PatientTelephoneNumbers", "PatientBirthName", "OperatorsName"} & actual
