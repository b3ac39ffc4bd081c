"""The `evaluate` and `compare` tasks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import TaskSpec
from oncoslice.parameters import declare_group, declare_mapping, declare_parameter, parse_assignments
from oncoslice.results import CompactRepr, Request

if TYPE_CHECKING:
    from oncoslice.imaging.io.read import MaskSource

Labels = Mapping[str, tuple[int | str, ...]]
"""The label values or segment names of each structure."""

RESIDUAL_THRESHOLD_ML = 0.175
"""A larger volume is residual tumor. Up to this volume, the resection counts as gross total."""


def declare_labels(label: str, help: str, name: str) -> Any:
    """Return the field for a `Labels` option, which users write as `NAME=1,4`.

    Args:
        label: The display label.
        help: The help text.
        name: The option name.

    Returns:
        The dataclass field.
    """
    return declare_mapping(label, help, _parse_labels, name=name, metavar="NAME=1,4")


def _parse_labels(items: Iterable[str]) -> Labels:
    from oncoslice.datasets.cases import parse_labels

    return parse_labels(items)


def _parse_groups(items: Iterable[str]) -> dict[str, tuple[str, ...]]:
    groups = parse_assignments(items, "--group")
    return {name: tuple(map(str.strip, members.split(","))) for name, members in groups.items()}


def _parse_directories(items: Iterable[str]) -> dict[str, str]:
    """Key a directory without a name by its path, from which the comparison derives a name."""
    directories: dict[str, str] = {}
    for item in items:
        is_unnamed = "=" not in item or Path(item).exists()
        [(name, path)] = ({item: item} if is_unnamed else parse_assignments([item], "A run or rater")).items()
        if name in directories:
            raise InputError(f"The run or rater '{name}' is given twice.")
        directories[name] = path
    return directories


@dataclass(frozen=True)
class Scoring(CompactRepr):
    """The structures to score, and the parameters of the metrics."""

    reference_labels: Labels = declare_labels(
        "Reference labels", "A structure's label values or segment names in the reference.", "reference_label"
    )
    prediction_labels: Labels = declare_labels(
        "Prediction labels", "The same structure in the prediction.", "prediction_label"
    )
    tolerance_mm: float = declare_parameter(
        "number", "Tolerance", "The tolerance of surface Dice.", name="tolerance", default=1.0, metavar="MM"
    )
    surface: Literal["area", "voxels"] = declare_parameter(
        "choice",
        "Surface weighting",
        "Weight surfaces by area, as surface-distance does, or by voxel, as MONAI does.",
        choices=("area", "voxels"),
    )
    threshold_ml: float = declare_parameter(
        "number",
        "Threshold",
        "The volume above which a case is positive.",
        name="threshold",
        default=RESIDUAL_THRESHOLD_ML,
        metavar="ML",
    )
    min_voxels: int = declare_parameter(
        "integer", "Minimum lesion size", "First remove predicted lesions with fewer voxels.", default=0
    )
    check_labels: bool = True
    """False if the labels are known to be right, even where no mask of these cases has them."""

    def __post_init__(self) -> None:
        for name in "tolerance_mm", "threshold_ml", "min_voxels":
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"The setting {name} must be zero or more, not {getattr(self, name)}.")


@dataclass(frozen=True)
class EvaluateRequest(Request):
    """Score two data sets of masks, paired by case name."""

    runner = "oncoslice.evaluation.pipeline:run_evaluation"

    reference: str | Path = declare_parameter(
        "path", "Reference", "Case folders, CASE.nii.gz files or a CSV file.", required=True
    )
    prediction: str | Path = declare_parameter(
        "path", "Prediction", "The predicted masks in any of those layouts.", required=True
    )
    scoring: Scoring = declare_group(Scoring)
    cases: tuple[str, ...] = declare_parameter(
        "text", "Cases", "Score only these cases.", multiple=True, nargs="+", metavar="CASE"
    )
    folds: str | Path | None = declare_parameter(
        "path", "Folds", "A table with the columns case and fold, for intervals across folds.", metavar="CSV"
    )


@dataclass(frozen=True)
class AgreementRequest(Request):
    """Score one segmentation against its reference."""

    runner = "oncoslice.evaluation.pipeline:run_agreement"

    reference: MaskSource = declare_parameter("mask", "Reference", "The reference mask.", required=True)
    prediction: MaskSource = declare_parameter("mask", "Prediction", "The mask to score.", required=True)
    scoring: Scoring = declare_group(Scoring)


@dataclass(frozen=True)
class CompareRequest(Request):
    """Test models against each other and against raters."""

    runner = "oncoslice.evaluation.comparison:run_comparison"

    runs: Mapping[str, str | Path] = declare_mapping(
        "Runs",
        "The output of evaluate or train, or predicted masks.",
        _parse_directories,
        kind="path",
        positional=True,
        nargs="+",
        metavar="[NAME=]DIR",
    )
    reference: str | Path | None = declare_parameter(
        "path", "Reference", "The reference masks, which predicted masks and raters are scored against."
    )
    raters: Mapping[str, str | Path] = declare_mapping(
        "Raters", "A rater's masks.", _parse_directories, kind="path", name="rater", metavar="[NAME=]DIR"
    )
    groups: Mapping[str, tuple[str, ...]] = declare_mapping(
        "Groups",
        "A group of raters, such as experts.",
        _parse_groups,
        name="group",
        metavar="NAME=RATER,RATER",
    )
    rater_labels: Labels = declare_labels(
        "Rater labels", "The structure in the raters' masks, if it differs from the reference.", "rater_label"
    )
    scoring: Scoring = declare_group(Scoring)
    target: str | None = declare_parameter(
        "text", "Target", "The structure to compare on. By default, the enhancing tumor or else the first."
    )
    metric: str | None = declare_parameter(
        "text", "Metric", "dice (default), jaccard (default with raters), surface_dice, hd95_mm or assd_mm."
    )
    all_cases: bool = declare_parameter("flag", "All cases", "Also test on cases with a negative reference.")


@dataclass(frozen=True)
class _SharedLabels:
    labels: Labels = declare_labels("Labels", "A structure with the same labels in both masks.", "label")


def _declare_task[R](name: str, summary: str, request_class: Callable[..., R]) -> TaskSpec[R]:
    def create_request(scoring: Scoring, labels: Labels | None = None, **arguments: Any) -> R:
        def merge(own: Labels) -> Labels:
            pairs = (*(labels or {}).items(), *own.items())
            return _parse_labels(f"{key}={','.join(map(str, values))}" for key, values in pairs)

        if labels:
            reference, prediction = merge(scoring.reference_labels), merge(scoring.prediction_labels)
            scoring = replace(scoring, reference_labels=reference, prediction_labels=prediction)
        return request_class(scoring=scoring, **arguments)

    return TaskSpec(name, summary, request_class, extra_options=_SharedLabels, create_request=create_request)  # type: ignore[arg-type]


EVALUATE = _declare_task("evaluate", "Score predicted masks against references.", EvaluateRequest)
COMPARE = _declare_task("compare", "Test models against each other and against raters.", CompareRequest)
