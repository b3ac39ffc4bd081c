"""Writes a DICOM RTSTRUCT that references the patient, study and slices of a series."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import DataElement, Dataset, uid

from oncoslice.imaging.dicom.composite import build_code, build_item, create_object, format_text, get_rgb
from oncoslice.imaging.dicom.frames import Frame, get_frame_count
from oncoslice.imaging.dicom.rasterization import trace_contours
from oncoslice.imaging.dicom.stack import SliceStack
from oncoslice.imaging.io.export_formats import ExportProvenance
from oncoslice.imaging.segment import Segment

STUDY_COMPONENT = "1.2.840.10008.3.1.2.3.2"


def write_rtstruct(
    layers: Sequence[np.ndarray],
    segments: Sequence[Segment],
    stack: SliceStack,
    provenance: ExportProvenance,
    path: Path,
) -> None:
    """Write an RTSTRUCT with contours along the pixel edges.

    Args:
        layers: For each segment, a label array on the slices of `stack`, as for `write_seg`.
        segments: The segments to write.
        stack: The source series.
        provenance: The provenance to record.
        path: The output file.
    """
    source = stack.frames[0].header
    # Explicit VR would limit a contour to 64 kB.
    dataset = create_object(source, uid.RTStructureSetStorage, uid.ImplicitVRLittleEndian, 9902, provenance)
    frame_of_reference = source.FrameOfReferenceUID
    images = [_build_reference(frame) for frame in stack.frames]
    series = build_item(SeriesInstanceUID=source.SeriesInstanceUID, ContourImageSequence=images)
    study = build_item(
        ReferencedSOPClassUID=STUDY_COMPONENT,
        ReferencedSOPInstanceUID=source.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    numbered = list(enumerate(segments, start=1))
    content = build_item(
        Modality="RTSTRUCT",
        OperatorsName="",
        StructureSetLabel="RESEARCH ONLY",
        StructureSetName=provenance.summary,
        StructureSetDescription=format_text(provenance.details, 1024),
        StructureSetDate=dataset.InstanceCreationDate,
        StructureSetTime=dataset.InstanceCreationTime,
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[
            build_item(FrameOfReferenceUID=frame_of_reference, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            build_item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=frame_of_reference,
                ROIName=format_text(segment.name),
                ROIGenerationAlgorithm=provenance.algorithm,
                ROIGenerationDescription=format_text(provenance.model_name),
            )
            for number, segment in numbered
        ],
        ROIContourSequence=[_build_roi_contours(n, s, layers[n - 1], stack) for n, s in numbered],
        RTROIObservationsSequence=[_build_observation(number, segment) for number, segment in numbered],
    )
    dataset.update(content)
    dataset.save_as(path, enforce_file_format=True)


def _build_observation(number: int, segment: Segment) -> Dataset:
    item = build_item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType=segment.roi_type,
        ROIInterpreter="",
    )
    if segment.role:
        item.SegmentedPropertyCategoryCodeSequence = build_code(segment.category)
        item.RTROIIdentificationCodeSequence = build_code(segment.type)
    if segment.region:
        item.AnatomicRegionSequence = build_code(segment.region)
    return item


def _build_roi_contours(number: int, segment: Segment, labels: np.ndarray, stack: SliceStack) -> Dataset:
    contours = []
    for frame, position, plane in zip(stack.frames, stack.positions, labels, strict=True):
        for polygon in trace_contours(plane == segment.value):
            points = position + polygon @ stack.grid.affine[:3, :2].T
            text = "\\".join(f"{value:.4f}" for value in points.ravel().tolist()).encode()
            contour = build_item(
                ContourImageSequence=[_build_reference(frame)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
            )
            # As bytes, since pydicom would create an object for each number. Implicit VR omits the "OB".
            contour.add(DataElement("ContourData", "OB", text + b" " * (len(text) % 2)))
            contours.append(contour)
    item = build_item(ReferencedROINumber=number, ROIDisplayColor=get_rgb(segment))
    if contours:
        item.ContourSequence = contours
    return item


def _build_reference(frame: Frame) -> Dataset:
    header = frame.header
    item = build_item(
        ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID
    )
    if get_frame_count(header) > 1:
        item.ReferencedFrameNumber = frame.index + 1
    return item
