"""The `adapt` task, and the task that applies an adapted model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from oncoslice.adaptation.constants import DEFAULT_MINUTES, METHODS, PRESETS, REFINEMENTS, SIZES, TASK
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import require_path
from oncoslice.core.task_spec import Measurement, TaskSpec
from oncoslice.evaluation.request import Labels, declare_labels
from oncoslice.inference.options import InferenceOptions
from oncoslice.parameters import (
    POINT,
    declare_group,
    declare_mapping,
    declare_model,
    declare_output,
    declare_parameter,
    parse_assignments,
    parse_numbers,
)
from oncoslice.results import Request
from oncoslice.training.request import ModelRequest, declare_structures

if TYPE_CHECKING:
    from oncoslice.imaging.io.read import ImageSource, MaskSource


def parse_refinement(items: Iterable[str]) -> dict[str, str]:
    """Parse the refinement modes of structures.

    Args:
        items: Items such as `cochlea=both`, or without a name, such as `specificity`.

    Returns:
        The mode by structure name. An item without a name gets the key "".
    """
    return {name.strip(): mode.strip() for name, _, mode in (item.rpartition("=") for item in items)}


def parse_clicks(items: Iterable[str]) -> dict[str, tuple[float, ...]]:
    """Parse the clicks in target scans.

    Args:
        items: Items such as `case-07=12,-30,4` or `case-07:cochlea=30,5,-20`.

    Returns:
        The RAS point by the text before the equals sign.

    Raises:
        InputError: An item has another form.
    """
    assignments = parse_assignments(items, "A click")
    try:
        return {
            key: parse_numbers(text, 3, f"Invalid click '{key}={text}': expected three numbers, {POINT}.")
            for key, text in assignments.items()
        }
    except ValueError as error:
        raise InputError(str(error)) from None


@dataclass(frozen=True)
class AdaptRequest(ModelRequest):
    """Train a model for the target modality. Repeating the request also applies new corrections."""

    runner = "oncoslice.adaptation.pipeline:run_adaptation"

    source: str | Path = declare_parameter(
        "path", "Labeled cases", "The source cases, in any layout for training.", required=True
    )
    source_image: str = declare_parameter(
        "text", "Source image", "The name of the source cases' scan, such as flair.", required=True
    )
    target: str | Path = declare_parameter(
        "path", "Unlabeled cases", "The target cases. Their masks are never opened.", required=True
    )
    target_image: str = declare_parameter(
        "text", "Target image", "The name of the target cases' scan and of the model's input.", required=True
    )
    output: str | Path = declare_output()
    labels: Labels = declare_structures()
    method: str = declare_parameter(
        "choice",
        "Method",
        f"{'; '.join(f'{name}: {title}' for name, title in METHODS.items())}; auto: contrast.",
        choices={"auto": "Automatic", **METHODS},
    )
    preset: str | None = declare_parameter(
        "choice",
        "Preset",
        "A task of Shin et al. and, at full size, their method.",
        choices={name: preset.title for name, preset in PRESETS.items()},
        default=None,
    )
    size: str = declare_parameter(
        "choice", "Size", "full is the published network; auto: small on a CPU, else full.", choices=SIZES
    )
    minutes: float | None = declare_parameter(
        "number", "Time limit (min)", f"The time limit for the whole run. Default: {DEFAULT_MINUTES:g}."
    )
    steps: int | None = declare_parameter(
        "integer", "Steps", "The steps of all stages together. Without a time limit, runs are reproducible."
    )
    rounds: int | None = declare_parameter(
        "integer", "Rounds", "The rounds of self-training. With 0, training ends after the teacher."
    )
    refinement: Mapping[str, str] = declare_mapping(
        "Refinement",
        f"The refinement of pseudo-labels, for all structures or for one: {', '.join(REFINEMENTS)}.",
        parse_refinement,
        name="refine",
        metavar="[NAME=]HOW",
    )
    pause: bool = declare_parameter(
        "flag", "Pause to review", "Stop after the teacher, to correct its pseudo-labels."
    )
    clicks: Mapping[str, Sequence[float]] = declare_mapping(
        "Clicks",
        "A point inside a structure of a target case, in mm. The default structure is the largest. The "
        "model folder keeps it.",
        parse_clicks,
        name="click",
        metavar=f"CASE[:NAME]={POINT}",
    )
    selection_cases: str | Path | None = declare_parameter(
        "path", "Selection cases", "Labeled cases of the target modality that choose the stage to deliver."
    )
    test_cases: str | Path | None = declare_parameter(
        "path",
        "Test cases",
        "Other labeled cases of the target modality, which give the card its Dice score.",
    )

    def __post_init__(self) -> None:
        for name in "source", "target", "output":
            require_path(getattr(self, name), name)
        conditions = {
            f"The refinement '{mode}' is not one of {', '.join(REFINEMENTS)}.": mode in REFINEMENTS
            for mode in self.refinement.values()
        } | {
            "Name the source's scan and the target's.": self.source_image.strip()
            and self.target_image.strip(),
            "Minutes and steps must be above zero.": all(
                value is None or 0 < value < math.inf for value in (self.minutes, self.steps)
            ),
            f"Self-training has from 0 to 50 rounds, not {self.rounds}.": 0 <= (self.rounds or 0) <= 50,
            "Without adaptation there is no self-training.": self.method != "none" or not self.rounds,
        }
        self._check_conditions(conditions)

    @property
    def as_published(self) -> bool:
        """Whether the stages use the paper's step counts, which takes days on a GPU."""
        return bool(self.preset) and self.size == "full" and not (self.minutes or self.steps)

    @property
    def budget_minutes(self) -> float | None:
        """The time limit, or `None` if only the step count limits the run."""
        return self.minutes or (None if self.steps or self.as_published else DEFAULT_MINUTES)


@dataclass(frozen=True)
class ApplyRequest(Request):
    """Segment one scan with an adapted model, measure it, and compare it with a reference if there is one."""

    runner = "oncoslice.adaptation.measurements:run_adapted_model"

    model: str = declare_model("An adapted model's name, folder or zip file.", required=True)
    image: ImageSource = declare_parameter(
        "image", "Image", "A scan of the target modality.", required=True, is_reference=True
    )
    reference: MaskSource | None = declare_parameter(
        "mask", "Reference", "A mask to score the result against."
    )
    reference_labels: Labels = declare_labels(
        "Reference labels",
        "A structure's labels in the reference, if its segments are not named as the model's.",
        "reference_label",
    )
    options: InferenceOptions = declare_group(InferenceOptions)


ADAPT = TaskSpec(
    "adapt",
    "Train a model for a modality without labels, from another's labels. Run it again to resume.",
    AdaptRequest,
    excluded=("quality", "orientation"),
)
ADAPTATION = TaskSpec(
    TASK,
    "Segment and measure a scan with an adapted model.",
    ApplyRequest,
    measurements=(
        Measurement("volumes_ml", "Volume", "mL"),
        Measurement("largest_axial_diameter_mm", "Largest axial diameter", "mm"),
    ),
    has_segmentation=True,
    remeasure="oncoslice.adaptation.measurements:remeasure_result",
    demo="oncoslice.adaptation.synthetic:create_demo_request",
    demo_title="CrossModaUDA, from synthetic FLAIRs to other patients' T2s",
    command="segment",
)
