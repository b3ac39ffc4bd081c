"""The compartments that GlioSeg reports, keyed by meaning. Label values 1 to 4 are those of BraTS 2024."""

from oncoslice.imaging.segment import ALTERED_STRUCTURE, Code, Segment

ENHANCING, CORE, FLAIR, CAVITY = "enhancing", "non_enhancing_core", "flair_hyperintensity", "cavity"
CORE_LABEL, FLAIR_LABEL, ENHANCING_LABEL, CAVITY_LABEL = 1, 2, 3, 4


def _create_segment(
    value: int, name: str, color: tuple[float, float, float], code: str = "108369006", term: str = "Neoplasm"
) -> Segment:
    return Segment(value, name, color, ALTERED_STRUCTURE, Code("SCT", code, term))


COMPARTMENTS = {
    CORE: _create_segment(CORE_LABEL, "Non-enhancing core", (0.95, 0.78, 0.2), "6574001", "Necrosis"),
    FLAIR: _create_segment(FLAIR_LABEL, "FLAIR hyperintensity", (0.3, 0.75, 0.55), "79654002", "Edema"),
    ENHANCING: _create_segment(ENHANCING_LABEL, "Enhancing tumor", (0.92, 0.25, 0.25), "4147007", "Mass"),
    CAVITY: _create_segment(CAVITY_LABEL, "Resection cavity", (0.35, 0.55, 0.95), "2483006", "Cavity"),
}
SEGMENTS = COMPARTMENTS | {
    "tumor_core": _create_segment(5, "Tumor core", (0.95, 0.55, 0.2)),
    "whole_tumor": _create_segment(6, "Whole tumor", (0.7, 0.45, 0.85)),
    "tumor": _create_segment(7, "Tumor", (0.9, 0.45, 0.6)),
}
"""The compartments, and the composite labels of models that do not distinguish them."""
