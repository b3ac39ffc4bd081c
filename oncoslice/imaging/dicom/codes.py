"""Reads the coded meaning of a segment from a SEG or an RTSTRUCT."""

from dataclasses import replace

import pydicom

from oncoslice.imaging.segment import Code, Segment


def read_codes(segment: Segment, item: pydicom.Dataset, type_keyword: str) -> Segment:
    """Read a segment's category, type and anatomic region.

    Args:
        segment: The segment to copy.
        item: An item of SegmentSequence or RTROIObservationsSequence.
        type_keyword: The keyword of the sequence that contains the type.

    Returns:
        A copy with the codes, or `segment` if `item` lacks the category or the type.
    """
    keywords = "SegmentedPropertyCategoryCodeSequence", type_keyword, "AnatomicRegionSequence"
    category, type_code, region = (_read_code(item, keyword) for keyword in keywords)
    if category is None or type_code is None:
        return segment
    return replace(segment, category=category, type=type_code, region=region)


def _read_code(item: pydicom.Dataset, keyword: str) -> Code | None:
    code = next(iter(item.get(keyword) or ()), pydicom.Dataset())
    parts = [str(code.get(key) or "") for key in ("CodingSchemeDesignator", "CodeValue", "CodeMeaning")]
    return Code(*parts) if all(parts) else None
