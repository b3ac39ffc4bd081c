"""The `headneck` task."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import PLACEHOLDER_KEY, TaskSpec
from oncoslice.corrections.clicks import Corrections
from oncoslice.headneck.columns import LESION_TABLE, MEASUREMENTS, METHODS_PARAGRAPH, ROLES
from oncoslice.inference.options import InferenceOptions
from oncoslice.parameters import check_choices, declare_group, declare_model, declare_parameter
from oncoslice.results import Request

if TYPE_CHECKING:
    from oncoslice.imaging.geometry import Box, Grid
    from oncoslice.imaging.io.read import ImageSource, MaskSource
    from oncoslice.models.model import Model

METHODS = {"model": "Model", "max41": "41% of SUVmax", "suv2.5": "SUV 2.5"}
SEXES = {"M": "Male", "F": "Female"}
BODY_RANGES = {"patient_height": (30, 250, "cm"), "patient_weight": (1, 500, "kg")}


@dataclass(frozen=True)
class Threshold:
    """A fixed SUV or, if it `is_relative`, a fraction of a lesion's SUVmax."""

    value: float
    is_relative: bool

    def __str__(self) -> str:
        return f"{100 * self.value:g}% of SUVmax" if self.is_relative else f"SUV {self.value:g}"

    @classmethod
    def from_text(cls, text: object) -> Threshold:
        """Parse a threshold.

        Args:
            text: An SUV such as 4, or a percentage such as "50%".

        Returns:
            The threshold.

        Raises:
            ValueError: With the expected form.
        """
        match = re.fullmatch(r"\s*(\d*\.?\d+)\s*(%?)\s*", str(text))
        if not match or not 0 < float(match[1]) < (100 if match[2] else math.inf):
            raise ValueError("an SUV above 0, such as 4, or a percentage of SUVmax under 100, such as 50%")
        return cls(float(match[1]) / (100 if match[2] else 1), bool(match[2]))

    def get_suv(self, suv_max: float) -> float:
        """Return the threshold as an SUV.

        Args:
            suv_max: The lesion's SUVmax.

        Returns:
            The lowest SUV that is included.
        """
        return self.value * suv_max if self.is_relative else self.value


METHOD_THRESHOLDS = {"max41": Threshold(0.41, True), "suv2.5": Threshold(2.5, False)}


def _convert_threshold(value: object) -> str | None:
    if value == "":
        return None
    Threshold.from_text(value)
    return str(value).strip()


@dataclass(frozen=True)
class EarlierRun:
    """The provenance of the result that a request's `mask` is from, which the new result keeps."""

    model: dict[str, Any] | None
    settings: dict[str, Any]
    warnings: tuple[str, ...] = ()
    edited: bool = True


@dataclass(frozen=True)
class HeadNeckRequest(Request):
    """Segment lesions on the grid of `ct`, if any, and measure them on that of `pet`. Points are in LPS."""

    runner = "oncoslice.headneck.pipeline:run_headneck"

    pet: ImageSource = declare_parameter(
        "image", "PET", "A DICOM series, which is converted to SUV, or an image in SUVbw.", required=True
    )
    ct: ImageSource | None = declare_parameter(
        "image",
        "CT",
        "The segmentation is on its grid. A threshold or a mask needs no CT.",
        is_reference=True,
    )
    points: tuple[tuple[float, ...], ...] = declare_parameter(
        "point",
        "Points",
        "A point in each lesion, in mm. Without points, a model must find the lesions.",
        name="point",
        multiple=True,
    )
    method: str = declare_parameter(
        "choice",
        "Method",
        "A model, or a threshold around each point: 41% of SUVmax, or SUV 2.5.",
        choices=METHODS,
    )
    model: str | None = declare_model(
        "A model's name, folder or zip file. By default, the point-guided model or an installed one."
    )
    labels: tuple[int, ...] = declare_parameter(
        "integer",
        "Tumor labels",
        "A label of the model that is tumor, if the label names do not identify it.",
        name="label",
        multiple=True,
        advanced=True,
    )
    roi: Box | None = declare_parameter(
        "box",
        "Region",
        "A box (center and size) that bounds the lesions. By default, a model searches the neck.",
    )
    whole_scan: bool = declare_parameter(
        "flag", "Whole scan", "Without points or a region, search everywhere."
    )
    mask: MaskSource | None = declare_parameter(
        "mask", "Own mask", "Lesions that are already segmented. Points add more."
    )
    options: InferenceOptions = declare_group(InferenceOptions)
    with_figures: bool = True
    earlier: EarlierRun | None = None
    segments: tuple[str, ...] = declare_parameter(
        "text",
        "Segments",
        "The segments of the mask to count as lesions. By default, all but body contours, organs, devices "
        "and planning margins.",
        name="segment",
        multiple=True,
    )
    include_organs: bool = declare_parameter(
        "flag", "Include organs", "Also count the normal uptake of the brain, heart, liver and bladder."
    )
    threshold: str | None = declare_parameter(
        "text",
        "Threshold",
        "Instead of the method, an SUV such as 4 or a percentage of SUVmax such as 50%. It applies around "
        "each point or, with none, within the mask's lesions or the region.",
        metavar="SUV|PERCENT",
        convert=_convert_threshold,
    )
    roles: tuple[str, ...] = declare_parameter(
        "text",
        "Roles",
        "primary, node or other for each point in order, or NAME=ROLE for a lesion by its name. By default, "
        "a lesion's name decides; failing that, the first is the primary, and those near it are nodes.",
        name="role",
        multiple=True,
        metavar="[NAME=]ROLE",
        advanced=True,
    )
    liver_points: tuple[tuple[float, ...], ...] = declare_parameter(
        "point",
        "Liver reference",
        "The center of the 3 cm sphere in the liver. By default, it is located on the CT. The last one "
        "counts.",
        name="liver_point",
        multiple=True,
        advanced=True,
    )
    blood_pool_points: tuple[tuple[float, ...], ...] = declare_parameter(
        "point",
        "Blood-pool reference",
        "The center of the 1 x 2 cm cylinder in the aorta. By default, it is located on the CT. The last one "
        "counts.",
        name="blood_pool_point",
        multiple=True,
        advanced=True,
    )
    patient_height: float | None = declare_parameter(
        "number",
        "Height (cm)",
        "In cm, for SUL. By default, the DICOM header's.",
        metavar="CM",
        advanced=True,
    )
    patient_weight: float | None = declare_parameter(
        "number",
        "Weight (kg)",
        "In kg, for SUL. By default, the DICOM header's.",
        metavar="KG",
        advanced=True,
    )
    patient_sex: str | None = declare_parameter(
        "choice",
        "Sex",
        "For SUL. By default, the DICOM header's.",
        choices=SEXES,
        default=None,
        parse=str.upper,
        advanced=True,
    )

    def get_threshold(self) -> Threshold | None:
        """Return the threshold that `threshold` or `method` selects, if any."""
        return Threshold.from_text(self.threshold) if self.threshold else METHOD_THRESHOLDS.get(self.method)

    def parse_roles(self) -> tuple[list[str], dict[str, str]]:
        """Return the roles of the points in order, and the roles by lesion name."""
        items = [item.rpartition("=") for item in self.roles]
        pairs = [(name.strip(), role.strip().lower()) for name, _, role in items]
        return [role for name, role in pairs if not name], {name: role for name, role in pairs if name}

    def get_reference_image(self) -> ImageSource:
        """Return the CT or, without one, the PET."""
        return self.pet if self.ct is None else self.ct

    corrections: Corrections = declare_group(Corrections)
    allow_placeholder: bool = False
    """Whether a request that lacks its points gives an empty result to outline in review, not an error."""

    def find_export_source(self) -> ImageSource:
        """Return the reference series, which may be one of several in a study directory."""
        from oncoslice.imaging.suv.study import locate_series

        return locate_series(self.get_reference_image(), "PT" if self.ct is None else "CT")

    def __post_init__(self) -> None:
        check_choices(self)
        self._check_measurement_options()
        if self.get_threshold() and self.model:
            raise InputError("Choose a threshold or a model, not both.")
        if self.roi is not None and self.whole_scan:
            raise InputError("Choose a region or the whole scan, not both.")
        for point in (*self.points, *self.liver_points, *self.blood_pool_points):
            if len(point) != 3 or not all(map(math.isfinite, point)):
                raise InputError(f"Invalid point {point}: expected three coordinates in millimeters.")
        names = self.segments.split(";") if isinstance(self.segments, str) else map(str, self.segments)
        object.__setattr__(self, "segments", tuple(name.strip() for name in names if name.strip()))
        if self.segments and self.mask is None:
            raise InputError("--segment selects segments of a mask, and no --mask was given.")

    def _check_measurement_options(self) -> None:
        try:
            self.get_threshold()
        except ValueError as error:
            raise InputError(f"Invalid threshold {self.threshold!r}: expected {error}.") from None
        if self.threshold and self.method != "model":
            raise InputError(f"Choose the threshold {self.threshold} or the method {self.method}, not both.")
        point_roles, named_roles = self.parse_roles()
        if invalid := [role for role in (*point_roles, *named_roles.values()) if role not in ROLES]:
            raise InputError(f"Invalid --role '{invalid[0]}': expected one of {', '.join(ROLES)}.")
        if len(point_roles) > len(self.points):
            raise InputError(
                f"Got {len(point_roles)} roles for {len(self.points)} points. Give one role for each point, "
                "or name the lesion: NAME=ROLE."
            )
        for name, (minimum, maximum, unit) in BODY_RANGES.items():
            if (value := getattr(self, name)) is not None and not minimum <= value <= maximum:
                raise InputError(f"Invalid {name} {value:g}: expected {minimum} to {maximum} {unit}.")

    def validate(self) -> None:
        """Raise `InputError` or `ModelError` if the run would fail, without reading voxels."""
        from oncoslice.inference.inputs import check_orientation

        if (model := self.select_model()) is not None and not model.card.needs_point:
            check_orientation(model.card, self.options, getattr(self, model.card.inputs[0].modality))

    def select_model(self) -> Model | None:
        """Check the points and the method.

        Returns:
            The model that outlines the lesions, or `None` if no model is to run.

        Raises:
            InputError: Points are needed and missing, or one is outside `roi`.
            ModelError: The model cannot outline lesions on PET/CT.
        """
        import numpy as np

        from oncoslice.headneck.model_selection import get_tumor_segments, select_petct_model

        if self.roi is not None and not self.roi.contains(np.reshape(self.points, (-1, 3))).all():
            raise InputError(
                "A point is outside the region, which bounds the lesions. Move or remove either."
            )
        if self.mask is not None and not len(self.points):
            return None
        may_start_empty = self.allow_placeholder or bool(self.corrections.add_points)
        if self.get_threshold():
            if not len(self.points) and self.roi is None and not may_start_empty:
                raise InputError(
                    "A threshold needs a point in each lesion (--point R,A,S), or a region. "
                    "By itself, it would outline the brain and the bladder."
                )
            return None
        try:
            model = select_petct_model(self.model, bool(len(self.points)))
        except InputError:  # The model needs points.
            if may_start_empty:
                return None
            raise
        if self.ct is None and any(item.modality == "ct" for item in model.card.inputs):
            raise InputError(f"'{model.card.name}' needs a CT (--ct). Without one, use --threshold.")
        if not model.card.needs_point:
            get_tumor_segments(model.card, self.labels)
        return model


@dataclass(frozen=True)
class ClickRequest(HeadNeckRequest):
    """An interactive request, which returns a cropped segmentation and fails if no lesion is added."""

    runner = "oncoslice.headneck.pipeline:run_point_prompt"

    grid: Grid | None = None
    """The grid of the original CT, if `ct` is downsampled."""


HEADNECK = TaskSpec(
    "headneck",
    "Outline lesions on PET/CT, and measure their uptake.",
    HeadNeckRequest,
    measurements=MEASUREMENTS,
    long_tables=(LESION_TABLE,),
    methods=METHODS_PARAGRAPH,
    case_settings=("suv", "sul_factor", PLACEHOLDER_KEY),
    flags_outliers=False,
    has_segmentation=True,
    keep_overlaps=True,
    remeasure="oncoslice.headneck.report:remeasure_result",
    warm_up="oncoslice.headneck.point_model:segment_at_point",
    demo="oncoslice.headneck.synthetic:create_demo_request",
    demo_title="HeadNeckSeg, on a synthetic PET/CT",
    always_hashed=(
        "point",
        "method",
        "roi",
        "whole_scan",
        "label",
        "model",
        "quality",
        "precision",
        "device",
    ),
    model_modalities=(("pet",), ("pet", "ct")),
    cohort_arguments={"allow_placeholder": True},
)
