"""The context of a segmentation. It is stored in the report, so that an edit can be measured again."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from oncoslice.core.warnings import TaskWarning, to_warning
from oncoslice.glioma.request import Stage
from oncoslice.inference.sequence_checks import SEQUENCE_TITLES

SEQUENCES = ("t1ce", "t1", "flair", "t2")
TITLES = SEQUENCE_TITLES | {"preop_mask": "Pre-op mask"}
PRIOR_TITLE, PRIOR_SEGMENTATION = "Prior T1ce", "prior_segmentation"
CONFIGURATIONS = {
    "E": {"t1ce", "t1", "flair", "preop_t1ce"},
    "D": {"t1ce", "t1", "preop_t1ce"},
    "C": {"t1ce", "t1", "flair"},
    "B": {"t1ce", "t1"},
    "A": {"t1ce"},
}
"""The input configurations of Helland et al., largest first. A pre-op scan implies a pre-op mask."""
WHOLE_MASK = "All of the user's mask"
"""The start of `StudyRecord.preop_compartments` if the pre-op mask has one label."""


@dataclass(frozen=True)
class StudyRecord:
    """The `study` entry of a report. Field names are stored keys."""

    stage: Stage
    source: Literal["model", "edited", "user"]
    """The origin of the segmentation."""
    inputs_given: list[str]
    inputs_used: list[str]
    """The inputs that the model received."""
    model: str | None = None
    validated_on: str | None = None
    starter: bool = False
    preop_volume_ml: float | None = None
    preop_compartments: str | None = None
    """Describes the compartments in `preop_volume_ml`, and their origin."""
    midline_r_mm: float | None = None
    preparation: dict[str, Any] = field(default_factory=dict)
    notes: list[TaskWarning] = field(default_factory=list)
    """Warnings from reading, preparation and prediction, which are independent of edits."""
    cavity_detected: bool | None = None
    """Whether a predicted cavity passed `has_resection_cavity`. `None` if that was not evaluated."""
    predicted_cavity_ml: float | None = None
    """The cavity's volume before any edit, if a model segmented it."""

    predicted_volumes_ml: dict[str, float | None] = field(default_factory=dict)
    predicted_ranges_ml: dict[str, list[float]] = field(default_factory=dict)
    """The plausible range of each of `predicted_volumes_ml`."""
    outline_agreement: float | None = None
    """The likely volume of the main compartment as a fraction of its possible volume."""
    unexplained_components: list[dict[str, Any]] | None = None
    """Enhancement at the resection site that the prediction omits. `None` if that was not evaluated."""

    roi_excluded_ml: float | None = None
    """The enhancing tumor outside the region of interest, if there is a region."""
    roi_misses_site: bool | None = None
    """Whether most of the cavity and the tumor core is outside the region of interest."""

    prior: dict[str, Any] | None = None
    """A follow-up's prior study: its `source`, `model` and `inputs_used` as above, `interval_days`, and the
    rigid 4 x 4 `transform` from current to prior LPS points."""
    atlas: dict[str, Any] | None = None
    """`AtlasMap.to_json()`. `None` if the scan is not a whole brain, and in reports of the first release."""

    @property
    def uncounted_ml(self) -> float:
        """The enhancing tumor that a misplaced region of interest may have excluded by mistake."""
        return (self.roi_excluded_ml or 0) if self.roi_misses_site else 0

    @property
    def configuration(self) -> str:
        """The key of the largest of `CONFIGURATIONS` that the inputs satisfy."""
        return next(key for key, required in CONFIGURATIONS.items() if required <= {*self.inputs_given})

    def to_json(self) -> dict[str, Any]:
        """Return the fields, and the code and severity of each of `notes`."""
        return asdict(self) | {"note_codes": [[w.code, w.severity] for w in map(to_warning, self.notes)]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Restore a record from its JSON form.

        Args:
            stored: Result of `to_json`.

        Returns:
            The record, with its notes as `TaskWarning` objects.
        """
        study = cls(**{key: value for key, value in stored.items() if key != "note_codes"})
        notes = list(map(to_warning, study.notes))
        for index, (code, severity) in enumerate(stored.get("note_codes", ())):
            notes[index] = TaskWarning(code, notes[index], severity)
        return replace(study, notes=notes)
