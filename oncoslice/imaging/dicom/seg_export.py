"""Writes a binary DICOM SEG that references the patient, study and slices of a series.

The sequences with an item for each frame or slice are encoded directly, as Explicit VR Little Endian: pydicom
takes a millisecond to build and write the eight nested datasets of one frame.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from oncoslice import __version__
from oncoslice.imaging.dicom.composite import build_code, build_item, create_object, format_text, get_rgb
from oncoslice.imaging.dicom.frames import Frame, get_frame_count
from oncoslice.imaging.dicom.stack import SliceStack
from oncoslice.imaging.io.export_formats import ExportProvenance
from oncoslice.imaging.segment import Code, Segment

ARTIFICIAL_INTELLIGENCE = Code("DCM", "123110", "Artificial Intelligence")
DIMENSIONS = {
    "Referenced Segment Number": ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    "Image Position Patient": ("ImagePositionPatient", "PlanePositionSequence"),
}
"""The attribute and the functional group of each dimension, by its label."""
LOSSY_KEYWORDS = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")
SRGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def write_seg(
    layers: Sequence[np.ndarray],
    segments: Sequence[Segment],
    stack: SliceStack,
    provenance: ExportProvenance,
    path: Path,
) -> None:
    """Write a binary SEG, whose segments are numbered from 1 as the standard requires.

    Args:
        layers: For each segment, a label array on the slices of `stack` that contains it completely.
            Segments that do not overlap may share one array.
        segments: The segments to write.
        stack: The source series.
        provenance: The provenance to record.
        path: The output file.
    """
    source, frames = stack.frames[0].header, _select_frames(layers, segments, stack)
    dataset = create_object(source, uid.SegmentationStorage, uid.ExplicitVRLittleEndian, 9901, provenance)
    masks = (layers[number - 1][k] == segments[number - 1].value for number, k in frames)
    content = build_item(
        Modality="SEG",
        ImageType=["DERIVED", "PRIMARY"],
        ContentDate=dataset.InstanceCreationDate,
        ContentTime=dataset.InstanceCreationTime,
        ContentLabel="RESEARCH",
        ContentDescription=provenance.summary,
        ContentQualification="RESEARCH",
        ImageComments=format_text(provenance.details, 10240),
        DeviceSerialNumber="0",
        SegmentationType="BINARY",
        SegmentsOverlap="YES" if _has_overlap(layers, segments) else "NO",
        SegmentSequence=[_describe_segment(n, item, provenance) for n, item in enumerate(segments, start=1)],
        SharedFunctionalGroupsSequence=[_build_shared_groups(stack)],
        NumberOfFrames=len(frames),
        Rows=source.Rows,
        Columns=source.Columns,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        PresentationLUTShape="IDENTITY",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        **{"LossyImageCompression": "00"}
        | {key: source.get(key) for key in LOSSY_KEYWORDS if source.get(key)},
        **_build_dimensions(),
    )
    dataset.update(content)
    # Frames are not padded, and any eight of them fill whole bytes.
    pixels = b"".join(np.packbits(chunk, bitorder="little").tobytes() for chunk in batched(masks, 8))
    dataset.add_new("PixelData", "OB", pixels)
    for keyword, items in _encode_references(frames, stack).items():
        value = _encode_items(items)
        dataset[keyword] = RawDataElement(Tag(keyword), "SQ", len(value), value, 0, False, True)
    dataset.set_original_encoding(False, True, ["UTF8"])  # pydicom then writes raw elements unparsed.
    dataset.save_as(path, enforce_file_format=True)


def _select_frames(
    layers: Sequence[np.ndarray], segments: Sequence[Segment], stack: SliceStack
) -> list[tuple[int, int]]:
    """Return the segment number and the slice index of each frame, from the last slice to the first."""
    values_by_layer = {
        key: [set(np.unique(plane[plane != 0]).tolist()) if plane.any() else set() for plane in layer]
        for key, layer in {id(layer): layer for layer in layers}.items()
    }
    frames = [(n, k) for n in range(1, len(segments) + 1) for k in reversed(range(len(stack.frames)))]
    nonempty = [(n, k) for n, k in frames if segments[n - 1].value in values_by_layer[id(layers[n - 1])][k]]
    # With uneven spacing, a reader could not distinguish a thick slice from an omitted one.
    return nonempty if nonempty and stack.is_uniform else frames


def _has_overlap(layers: Sequence[np.ndarray], segments: Sequence[Segment]) -> bool:
    distinct_layers, values = {id(layer): layer for layer in layers}, [item.value for item in segments]
    if len(distinct_layers) == 1:
        return False
    return bool(
        (np.sum([np.isin(layer, values) for layer in distinct_layers.values()], 0, np.uint16) > 1).any()
    )


def _describe_segment(number: int, segment: Segment, provenance: ExportProvenance) -> Dataset:
    item = build_item(
        SegmentNumber=number,
        SegmentLabel=format_text(segment.name),
        SegmentDescription=format_text(f"{segment.name}. {provenance.details}", 1024),
        SegmentAlgorithmType=provenance.algorithm,
        SegmentedPropertyCategoryCodeSequence=build_code(segment.category),
        SegmentedPropertyTypeCodeSequence=build_code(segment.type),
        RecommendedDisplayCIELabValue=_convert_to_cielab(get_rgb(segment)),
    )
    if segment.region:
        item.AnatomicRegionSequence = build_code(segment.region)
    if provenance.model:
        item.SegmentAlgorithmName = format_text(provenance.model_name)
        algorithm = build_item(
            AlgorithmFamilyCodeSequence=build_code(ARTIFICIAL_INTELLIGENCE),
            AlgorithmName=item.SegmentAlgorithmName,
            AlgorithmVersion=__version__,
        )
        item.SegmentationAlgorithmIdentificationSequence = [algorithm]
    return item


def _convert_to_cielab(rgb: list[int]) -> list[int]:
    """Convert 8-bit sRGB to CIELab with a D65 white point, scaled to DICOM's 16-bit ranges."""
    channels = np.divide(rgb, 255)
    linear = np.where(channels > 0.04045, ((channels + 0.055) / 1.055) ** 2.4, channels / 12.92)
    xyz = SRGB_TO_XYZ @ linear / SRGB_TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (29 / 6) ** 2 / 3 + 4 / 29)
    fractions = (116 * y - 16) / 100, (500 * (x - y) + 128) / 255, (200 * (y - z) + 128) / 255
    return [round(0xFFFF * float(fraction)) for fraction in fractions]


def _build_shared_groups(stack: SliceStack) -> Dataset:
    first = stack.frames[0]
    step = format_number_as_ds(float(abs(stack.grid.affine[:3, 2] @ first.normal)))
    measures = build_item(
        PixelSpacing=first.get("PixelSpacing"), SliceThickness=first.get("SliceThickness") or step
    )
    if stack.is_uniform:
        measures.SpacingBetweenSlices = step
    orientation = build_item(ImageOrientationPatient=first.get("ImageOrientationPatient"))
    return build_item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])


def _build_dimensions() -> dict[str, list[Dataset]]:
    organization = {"DimensionOrganizationUID": uid.generate_uid(None)}
    indices = [
        build_item(
            DimensionIndexPointer=Tag(keyword),
            FunctionalGroupPointer=Tag(group),
            DimensionDescriptionLabel=label,
            **organization,
        )
        for label, (keyword, group) in DIMENSIONS.items()
    ]
    return {"DimensionOrganizationSequence": [build_item(**organization)], "DimensionIndexSequence": indices}


def _encode_references(frames: list[tuple[int, int]], stack: SliceStack) -> dict[str, list[bytes]]:
    """Return the encoded items of the sequences that refer to the source series, by keyword."""
    instances = list(dict.fromkeys(map(_encode_instance, stack.frames)))
    series_uid = stack.frames[0].header.SeriesInstanceUID
    slice_indices = sorted({k for _, k in frames}, reverse=True)
    position_indices = {k: index for index, k in enumerate(slice_indices, start=1)}
    derivations = {k: _encode_derivation(stack.frames[k]) for k in slice_indices}
    groups = [
        _encode(
            DerivationImageSequence=[derivations[k]],
            FrameContentSequence=[
                _encode(DimensionIndexValues=struct.pack("<2L", number, position_indices[k]))
            ],
            PlanePositionSequence=[_encode(ImagePositionPatient=_format_position(stack.frames[k]))],
            SegmentIdentificationSequence=[_encode(ReferencedSegmentNumber=struct.pack("<H", number))],
        )
        for number, k in frames
    ]
    return {
        "ReferencedSeriesSequence": [
            _encode(ReferencedInstanceSequence=instances, SeriesInstanceUID=series_uid)
        ],
        "SourceImageSequence": instances,
        "PerFrameFunctionalGroupsSequence": groups,
    }


def _format_position(frame: Frame) -> str:
    values = frame.get("ImagePositionPatient")
    return "\\".join(str(v) if len(str(v)) <= 16 else format_number_as_ds(float(v)) for v in values)


def _encode_instance(frame: Frame) -> bytes:
    header = frame.header
    return _encode(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)


def _encode_derivation(frame: Frame) -> bytes:
    def encode_code(value: str, meaning: str) -> list[bytes]:
        return [_encode(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)]

    image = _encode_instance(frame)
    if get_frame_count(frame.header) > 1:
        image += _encode(ReferencedFrameNumber=str(frame.index + 1))
    purpose = encode_code("121322", "Source image for image processing operation")
    image += _encode(SpatialLocationsPreserved="YES", PurposeOfReferenceCodeSequence=purpose)
    return _encode(SourceImageSequence=[image], DerivationCodeSequence=encode_code("113076", "Segmentation"))


def _encode(**values: Any) -> bytes:
    """Encode elements, which must be in the order of their tags. A value is text, bytes or encoded items."""
    parts: list[bytes] = []
    for keyword, value in values.items():
        start, vr = _encode_tag(keyword)
        data = _encode_items(value) if vr == "SQ" else value.encode() if isinstance(value, str) else value
        data += (b"\0" if vr == "UI" else b" ") * (len(data) % 2)
        parts += start, struct.pack("<2xL" if vr == "SQ" else "<H", len(data)), data
    return b"".join(parts)


@cache
def _encode_tag(keyword: str) -> tuple[bytes, str]:
    """Return the encoded tag and value representation, and the latter as text."""
    tag, vr = Tag(keyword), dictionary_VR(keyword)
    return struct.pack("<2H2s", tag.group, tag.element, vr.encode()), vr


def _encode_items(items: Iterable[bytes]) -> bytes:
    return b"".join(struct.pack("<2HL", 0xFFFE, 0xE000, len(item)) + item for item in items)
