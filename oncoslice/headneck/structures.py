"""Which structures of a mask are lesions, by their names and DICOM types."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Literal

from oncoslice.core.errors import InputError
from oncoslice.imaging.segment import ANATOMICAL_STRUCTURE, PHYSICAL_OBJECT, Segment

StructureKind = Literal["lesion", "margin", "other", "unknown"]
"""A margin is a radiotherapy target volume that includes normal tissue, such as a CTV or a PTV."""
INCLUDED_SEGMENTS_KEY = "included_segments"
"""The key in a result's settings of the `included_names`, which a later measurement needs."""

# Patterns without IGNORECASE match `normalize_name`'s output: lowercase words without accents.
_SURROUNDING = re.compile(r"\b(prv|ring|avoid\w*|background)\b")
_AUXILIARY = re.compile(r"\b(gy|opt|isocent\w*|isodose|dose|bolus|reference)\b")
_EXPANSION = re.compile(r"gtv.*\+ ?[\d.,]+ ?[mc]m", re.IGNORECASE)
_SUBTRAHEND = re.compile(r"(?:-|minus|sub|excl\w*)[ _]*[gcip]tv", re.IGNORECASE)
_MARGIN = re.compile(r"[cip]tv")
_LESION = re.compile(
    r"gtv|tumou?r|tumeur|lesi|lasion|laesion|cancer|carcin|karzin|sarcom|lymphom|metasta|neoplas|primar|"
    r"melanom|myelom|blastom|gliom|adenom|recurr|rezidiv|nodul|"
    r"\b([bm]tv|mets?|mass|nodes?|nodal|ln|lk|ca|scc|hcc|nsclc|sclc|npc|focus)\b"
)
_EXTERNAL = re.compile(
    r"^(whole ?|z ?)?(body|external|extern[eo]?|patient|outline|skin|outer|korper|koerper|corps|cuerpo|corpo|"
    r"aussen|haut|peau|piel)( ?(contour|kontur|outline|surface|ct|\d+))*$|^contour externe$"
)
_NORMAL = re.compile(
    r"couch|parotid|parotis|submandib|mandib|[eo]sophag|pharyn?[gx] ?const|constrictor|cochlea|chiasm|"
    r"brainstem|hirnstamm|spinal|myelon|pituitar|hippocamp|plex|lacrimal|fiducial|kidney|"
    r"\b(table|tisch|rails?|headrest|support|markers?|bb|wire|clips?|artifacts?|artefacts?|air|oars?|"
    r"brain|gehirn|cerveau|cerebellum|cord|moelle|medulla|ruckenmark|eyes?|auge|oeil|orbit|lens|linse|retina|"
    r"optic\w*|nrv|nerves?|lips?|oral ?cavity|cavity oral|larynx|glottis|pharynx|trachea|thyroid|glnd|gland|"
    r"smg|tmj|teeth|lungs?|lunge|poumon|heart|herz|coeur|aorta|blood ?pool|liver|leber|foie|higado|fegato|"
    r"spleen|milz|niere|rein|stomach|duodenum|bowel|colon|sigmoid|rectum|rektum|bladder|blase|vessie|"
    r"femur|femoral|bones?|musc|muscles?|ribs?|vertebrae|skull|pancreas|gallbladder|vessels?|artery|vein)\b"
)
_GENERIC = re.compile(r"((label|segment|roi|voi|structure|contour) ?)?\d*")
_NON_LESION_CATEGORIES = {
    ANATOMICAL_STRUCTURE.value,
    PHYSICAL_OBJECT.value,
    "123037004",
    "T-D000A",
    "A-00004",
}


def classify_structure(segment: Segment) -> StructureKind:
    """Return the kind that a segment's name and DICOM type state.

    Args:
        segment: Structure to classify.

    Returns:
        "lesion", "margin", "other", or "unknown" if they state no kind.
    """
    if segment.role and not segment.roi_type:
        return "lesion"
    name, roi_type = normalize_name(segment.name), segment.roi_type
    remainder = normalize_name(_SUBTRAHEND.split(segment.name)[0])  # "Lung-GTV" is lung.
    if roi_type == "EXTERNAL" or _EXTERNAL.search(remainder):
        return "other"
    if _EXPANSION.search(segment.name):
        return "margin"
    if roi_type == "GTV" and not _MARGIN.match(name):
        return "lesion"
    if _SURROUNDING.search(name) or (remainder != name and _NORMAL.search(remainder)):
        return "other"
    if not name.startswith("gtv") and (_MARGIN.search(name) or roi_type in ("CTV", "PTV")):
        return "margin"
    if _LESION.search(name):
        return "lesion"
    if _NORMAL.search(name) or _AUXILIARY.search(name) or roi_type not in ("", "ORGAN"):
        return "other"
    # Some programs export every structure as an organ, so that type does not count for a default name.
    is_normal = segment.category.value in _NON_LESION_CATEGORIES and not _GENERIC.fullmatch(name)
    return "other" if is_normal else "unknown"


def classify_structures(segments: Sequence[Segment]) -> dict[Segment, StructureKind]:
    """Classify a mask's structures. Unknown ones are lesions, except beside a treatment plan's GTV.

    Args:
        segments: All structures of the mask.

    Returns:
        The kind of each segment, never "unknown".
    """
    roi_types = {segment.roi_type for segment in segments}
    default: StructureKind = "other" if "GTV" in roi_types and roi_types & {"CTV", "PTV"} else "lesion"
    return {s: default if (kind := classify_structure(s)) == "unknown" else kind for s in segments}


def is_lesion(segment: Segment, included_names: Collection[str]) -> bool:
    """Return whether a segment counts toward the totals.

    Args:
        segment: Structure to test.
        included_names: Names of the segments that always count.

    Returns:
        True if it is in `included_names`, or its kind is "lesion" or "unknown".
    """
    return segment.name in included_names or classify_structure(segment) in ("lesion", "unknown")


def find_segments(segments: Sequence[Segment], names: Sequence[str]) -> list[Segment]:
    """Find segments by exact name or, failing that, regardless of case and separators.

    Args:
        segments: The mask's segments.
        names: Segment names. A label map without names has "Label 1", which "1" matches too.

    Returns:
        The matching segments, in the mask's order.

    Raises:
        InputError: A name matches no segment.
    """
    selected: set[Segment] = set()
    for name in names:
        variants = {normalize_name(name), normalize_name(f"Label {name}")}
        matches = [s for s in segments if s.name == name] or [
            s for s in segments if normalize_name(s.name) in variants
        ]
        if not matches:
            raise InputError(f"The mask has no segment '{name}'. It has: {format_names(segments)}.")
        selected.update(matches)
    return [segment for segment in segments if segment in selected]


def format_names(segments: Sequence[Segment]) -> str:
    """Format the names of segments for a message.

    Args:
        segments: Segments to list.

    Returns:
        The names, quoted and separated by commas.
    """
    return ", ".join(f"'{segment.name}'" for segment in segments)


def normalize_name(name: str) -> str:
    """Normalize a segment's name for matching.

    Args:
        name: The name.

    Returns:
        Its words and numbers in lowercase, without accents, separated by spaces.
    """
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", letters).casefold()
    return " ".join(re.findall(r"[^\W\d_]+|\d+", words))
