"""The attributes that every exported DICOM object has, and builders for the items of its sequences."""

from datetime import datetime
from typing import Any

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import DA, TM

from oncoslice import __version__
from oncoslice.imaging.io.export_formats import ExportProvenance
from oncoslice.imaging.segment import Code, Segment

TYPE_2_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber"),
)
"""Attributes that must be present, but may be empty."""
COPIED_TAG_RANGES = {
    0x0008: ((0x0051, 0x0051), (0x0096, 0x009D), (0x1030, 0x1032), (0x1048, 0x1049), (0x1060, 0x1062),
             (0x1080, 0x1084), (0x1110, 0x1110), (0x1120, 0x1120)),
    0x0010: ((0x0011, 0x0016), (0x0021, 0x0027), (0x0032, 0x0035), (0x0041, 0x0047), (0x0200, 0x0200),
             (0x0212, 0x0221), (0x1001, 0x1002), (0x1010, 0x1030), (0x1100, 0x2110), (0x2161, 0x21D0),
             (0x2201, 0x2203), (0x2292, 0x4000)),
    0x0012: ((0x0010, 0x0055), (0x0062, 0x0064), (0x0081, 0x0083)),
    0x0020: ((0x000D, 0x000D), (0x0052, 0x0052)),
    0x0032: ((0x1033, 0x1034), (0x1066, 0x1067)),
    0x0038: ((0x0010, 0x0010), (0x0014, 0x0014), (0x0060, 0x0060), (0x0062, 0x0064), (0x0500, 0x0500)),
    0x0040: ((0x1012, 0x1012),),
}  # fmt: skip
"""By group, the inclusive element ranges of the other patient and study attributes, and of the frame of
reference. The standard's Patient and Study modules have no address, telephone number or insurance."""


def create_object(
    source: Dataset, sop_class: str, syntax: str, series_number: int, provenance: ExportProvenance
) -> Dataset:
    """Create the only instance of a new series.

    Args:
        source: An image, whose patient, study and frame of reference are copied.
        sop_class: The SOPClassUID.
        syntax: The TransferSyntaxUID.
        series_number: The SeriesNumber.
        provenance: The provenance to record.

    Returns:
        The dataset, with its file meta information. Its text is encoded as UTF-8.
    """
    now = datetime.now()
    dataset = build_item(
        SpecificCharacterSet="ISO_IR 192",
        InstanceCreationDate=f"{now:%Y%m%d}",
        InstanceCreationTime=f"{now:%H%M%S.%f}",
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(None),
        InstanceNumber=1,
        SeriesInstanceUID=uid.generate_uid(None),
        SeriesNumber=series_number,
        SeriesDescription=provenance.summary,
        Manufacturer="OncoSlice",
        ManufacturerModelName="OncoSlice",
        SoftwareVersions=__version__,
        PositionReferenceIndicator="",
        **_read_type_2_values(source),
    )
    for tag in source.keys():  # noqa: SIM118 (Iteration over a dataset would decode every element.)
        if any(first <= tag.element <= last for first, last in COPIED_TAG_RANGES.get(tag.group, ())):
            dataset.add(source[tag])
    list(dataset.iterall())  # Decodes the text in copied sequences with the source's character set.
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.UID(syntax)
    return dataset


def _read_type_2_values(source: Dataset) -> dict[str, str]:
    """Return the values of `TYPE_2_KEYWORDS`. Those that an anonymizer removed or made invalid are empty."""
    values = {keyword: str(source.get(keyword) or "") for keyword in TYPE_2_KEYWORDS}
    for keyword, parse in {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}.items():
        try:
            parse(values[keyword])
        except ValueError:
            values[keyword] = ""
    return values if values["PatientSex"] in ("M", "F", "O") else values | {"PatientSex": ""}


def build_item(**values: Any) -> Dataset:
    """Return a dataset with `values` by DICOM keyword."""
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def build_code(code: Code) -> list[Dataset]:
    """Return the value of a code sequence that contains `code`."""
    is_url = code.value.startswith("urn") or "://" in code.value
    keyword = "CodeValue" if len(code.value) <= 16 else "URNCodeValue" if is_url else "LongCodeValue"
    meaning = format_text(code.meaning)
    return [build_item(**{keyword: code.value}, CodingSchemeDesignator=code.scheme, CodeMeaning=meaning)]


def format_text(text: str, length: int = 64) -> str:
    """Return `text` as one line of at most `length` bytes, without the backslashes that separate values."""
    return " ".join(text.replace("\\", "/").split()).encode()[:length].decode(errors="ignore") or "Unnamed"


def get_rgb(segment: Segment) -> list[int]:
    """Return the color of `segment` as three integers from 0 to 255."""
    return [round(255 * channel) for channel in segment.color]
