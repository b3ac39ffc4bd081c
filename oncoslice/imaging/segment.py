"""The name, color and coded meaning of one label value."""

import colorsys
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Code:
    """A coded concept, as in DICOM: `Code("SCT", "108369006", "Neoplasm")`."""

    scheme: str
    value: str
    meaning: str

    def __str__(self) -> str:
        return f"{self.scheme}^{self.value}^{self.meaning}"


TISSUE = Code("SCT", "85756007", "Tissue")
ALTERED_STRUCTURE = Code("SCT", "49755003", "Morphologically Altered Structure")
ANATOMICAL_STRUCTURE = Code("SCT", "91723000", "Anatomical Structure")
PHYSICAL_OBJECT = Code("SCT", "260787004", "Physical object")
_RT_TARGET = Code("DCM", "130041", "RT Target")
_RT_DOSE_STRUCTURE = Code("DCM", "130042", "RT Dose Calculation Structure")
ROI_TYPE_CODES = {
    "GTV": (_RT_TARGET, Code("SCT", "228791009", "GTV")),
    "CTV": (_RT_TARGET, Code("SCT", "228792002", "CTV")),
    "PTV": (_RT_TARGET, Code("SCT", "228793007", "PTV")),
    "TREATED_VOLUME": (_RT_TARGET, Code("DCM", "130059", "Treated Volume")),
    "IRRAD_VOLUME": (_RT_TARGET, Code("SCT", "228790005", "Irradiated Volume")),
    "EXTERNAL": (
        Code("DCM", "130047", "External Body Model"),
        Code("DCM", "130067", "Patient Anatomy Model"),
    ),
    "ORGAN": (ANATOMICAL_STRUCTURE, Code("DCM", "130060", "Organ At Risk")),
    "AVOIDANCE": (_RT_DOSE_STRUCTURE, Code("DCM", "130058", "Avoidance Volume")),
    "CONTROL": (_RT_DOSE_STRUCTURE, Code("DCM", "130061", "Radiation Dose Shaping Volume")),
    "DOSE_REGION": (_RT_DOSE_STRUCTURE, Code("DCM", "130748", "Radiotherapy Dose Region")),
    "SUPPORT": (PHYSICAL_OBJECT, Code("SCT", "86407004", "Table")),
    "FIXATION": (PHYSICAL_OBJECT, Code("DCM", "130044", "Fixation or Positioning Device")),
    "BOLUS": (PHYSICAL_OBJECT, Code("DCM", "130405", "Patient-Attached Dose Control Object")),
    "MARKER": (PHYSICAL_OBJECT, Code("DCM", "130666", "Radiotherapy Fiducial")),
}
"""The segment category and type for each RTROIInterpretedType (3006,00A4)."""
LYMPH_NODE = Code("SCT", "59441001", "Lymph node")
ROLE_TYPES = {
    "primary": Code("SCT", "372087000", "Neoplasm, Primary"),
    "node": Code("SCT", "14799000", "Neoplasm, Secondary"),
    "other": Code("SCT", "52988006", "Lesion"),
}
"""The segment type of each lesion role, from DICOM's CID 7159. A node also has the region `LYMPH_NODE`."""
_GTV_ROLES = {"130052": "primary", "130051": "node"}
_ROLES_BY_TYPE = {code.value: role for role, code in ROLE_TYPES.items()} | _GTV_ROLES
_ROLES_BY_TYPE |= {"86049000": "primary", "M-80003": "primary", "M-80006": "node"}  # Earlier editions' codes.


@dataclass(frozen=True)
class Segment:
    """One label value with its name, RGB color from 0 to 1, and coded category, type and anatomic region."""

    value: int
    name: str
    color: tuple[float, float, float]
    category: Code = TISSUE
    type: Code = TISSUE
    region: Code | None = None

    @classmethod
    def from_value(cls, value: int, name: str) -> "Segment":
        """Create a generic tissue segment, in a color that differs from those of adjacent values.

        Args:
            value: The label value.
            name: The segment name.

        Returns:
            The segment.
        """
        red, green, blue = (round(c, 3) for c in colorsys.hsv_to_rgb((value - 1) * 0.618 % 1, 0.7, 0.95))
        return cls(value, name, (red, green, blue))

    def with_terminology(self, terminology: str) -> "Segment":
        """Return a copy with the codes of a Slicer `TerminologyEntry`, if it has a category and a type.

        Args:
            terminology: The `TerminologyEntry` text.

        Returns:
            The copy, or this segment if a code is missing.
        """
        parts = [part.split("^") for part in f"{terminology}~~~~~".split("~")]
        codes = [Code(*part) if len(part) == 3 and all(part) else None for part in parts]
        category, type_code, region = codes[1], codes[2], codes[5]
        return (
            replace(self, category=category, type=type_code, region=region)
            if category and type_code
            else self
        )

    def with_role(self, role: str) -> "Segment":
        """Return a copy that is coded as a lesion with a role.

        Args:
            role: A key of `ROLE_TYPES`.

        Returns:
            The copy.
        """
        region = self.region if self._is_in_lymph_node == (role == "node") else None
        region = region or (LYMPH_NODE if role == "node" else None)
        return replace(self, category=ALTERED_STRUCTURE, type=ROLE_TYPES[role], region=region)

    @property
    def role(self) -> str:
        """The key of `ROLE_TYPES` that the codes state. Empty if none, as for a metastasis with no region."""
        role = _ROLES_BY_TYPE.get(self.type.value, "")
        if role == "node" and not (self._is_in_lymph_node or self.type.value in _GTV_ROLES):
            return "other" if self.region else ""
        return role

    @property
    def _is_in_lymph_node(self) -> bool:
        region = self.region
        return bool(region and (region.value == LYMPH_NODE.value or "lymph node" in region.meaning.lower()))

    @property
    def roi_type(self) -> str:
        """The RTROIInterpretedType that `type` encodes, such as "GTV" or "EXTERNAL". Empty if none."""
        if self.type.value in _GTV_ROLES:
            return "GTV"
        return next((key for key, (_, code) in ROI_TYPE_CODES.items() if code.value == self.type.value), "")

    @property
    def terminology(self) -> str:
        """The value of Slicer's `TerminologyEntry` segment tag."""
        return (
            f"Segmentation category and type - 3D Slicer General Anatomy list~{self.category}~{self.type}~^^"
            f"~Anatomic codes - DICOM master list~{self.region or '^^'}~^^"
        )
