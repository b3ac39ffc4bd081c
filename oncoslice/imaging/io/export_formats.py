"""The export formats, and the provenance that each records. `--help` imports this, so it avoids NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

EXPORT_FORMATS = {"seg": "DICOM SEG", "rtstruct": "DICOM RTSTRUCT", "nifti": "NIfTI"}
EXPORT_FILENAMES = {
    "seg": ("segmentation.seg.dcm",),
    "rtstruct": ("segmentation.rtstruct.dcm",),
    "nifti": ("segmentation.nii.gz", "segmentation.json"),
}


@dataclass(frozen=True)
class ExportProvenance:
    """The model that produced a segmentation, if any, and whether a person edited it."""

    model: Mapping[str, Any] | None
    edited: bool

    @property
    def algorithm(self) -> str:
        """The DICOM algorithm type. Without a model, the mask is the user's own."""
        return "MANUAL" if not self.model else "SEMIAUTOMATIC" if self.edited else "AUTOMATIC"

    @property
    def summary(self) -> str:
        """The status in at most 64 characters, the length of a SeriesDescription."""
        return f"OncoSlice: {self.algorithm.lower()}, unapproved, for research only"

    @property
    def model_name(self) -> str:
        """The name of the model, or of the application if there is none."""
        return str((self.model or {}).get("name") or "OncoSlice")

    @property
    def details(self) -> str:
        """The status, and what the model was validated on."""
        model = self.model and f" Model: {self.model_name}. Validated on: {self.model.get('validated_on')}"
        return f"{self.summary}. Not a medical device.{model or ''}"
