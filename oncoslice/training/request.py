"""The request of a training run, and the base of all requests that train a 3D model."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import require_path
from oncoslice.evaluation.request import Labels, declare_labels
from oncoslice.inference.options import InferenceOptions
from oncoslice.parameters import check_choices, declare_group, declare_output, declare_parameter
from oncoslice.results import Request
from oncoslice.training.constants import CHOICES, DEFAULT_MINUTES


def declare_structures() -> Any:
    """Return the field for the structures to train on."""
    return declare_labels(
        "Structures", "A structure to segment. By default, each label of the masks.", "label"
    )


class _RunFields:
    """The attributes that each subclass of `ModelRequest` declares at its own position."""

    output: str | Path
    steps: int | None


@dataclass(frozen=True, kw_only=True)
class ModelRequest(Request, _RunFields):
    """The base of requests that write a model to `output`. Repeating a request resumes its run."""

    seed: int = declare_parameter("integer", "Seed", "The random seed.", default=0)
    name: str | None = declare_parameter("text", "Name", "The model's name. By default, the output folder's.")
    skip_faulty: bool = declare_parameter("flag", "Skip invalid cases", "Skip and list the unusable cases.")
    check_only: bool = declare_parameter(
        "flag", "Check only", "Only validate the cases, and write their summary and the plan.", name="check"
    )
    install: bool = declare_parameter("flag", "Install", "Add the model to the store, which the panels list.")
    options: InferenceOptions = declare_group(InferenceOptions)

    @property
    def model_name(self) -> str:
        """The name of the new model."""
        return self.name or self.directory.name

    @property
    def directory(self) -> Path:
        """The absolute output directory."""
        return require_path(self.output, "output").absolute()

    @property
    def budget_minutes(self) -> float | None:
        """The time limit, or `None` if only the step count limits the run."""
        raise NotImplementedError

    @property
    def writes_report(self) -> bool:
        """Under torchrun, only rank 0 writes the report."""
        return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"

    def _check_conditions(self, conditions: Mapping[str, object]) -> None:
        """Check the choices and the seed, and raise the first message whose condition is false."""
        check_choices(self)
        seed_message = f"The seed must be from 0 to 2^32, not {self.seed}."
        for message, condition in {**conditions, seed_message: 0 <= self.seed <= 2**32}.items():
            if not condition:
                raise InputError(message)


@dataclass(frozen=True)
class TrainRequest(ModelRequest):
    """Train and validate a segmentation model."""

    runner = "oncoslice.training.pipeline:run_training"

    data: str | Path = declare_parameter(
        "path",
        "Cases",
        "Case folders, a challenge's or nnU-Net's raw layout, or a CSV file of paths.",
        required=True,
        positional=True,
        metavar="DATA",
    )
    output: str | Path = declare_output()
    inputs: tuple[str, ...] = declare_parameter(
        "text",
        "Inputs",
        "The scans to train on. By default, those that most cases have.",
        multiple=True,
        nargs="+",
        exclusive=True,
    )
    labels: Labels = declare_structures()
    network: str = declare_parameter(
        "choice", "Network", "auto: compact on a CPU, unet on a GPU.", choices=CHOICES["network"]
    )
    size: str = declare_parameter(
        "choice",
        "Size",
        "full is the published network; auto: small on a CPU, else full.",
        choices=CHOICES["size"],
    )
    fine_tune: str | None = declare_parameter(
        "model", "Fine-tune", "Start from this model's network, preprocessing and weights."
    )
    minutes: float | None = declare_parameter(
        "number", "Time limit (min)", f"The time limit for the whole run. Default: {DEFAULT_MINUTES:g}."
    )
    steps: int | None = declare_parameter(
        "integer", "Steps", "The steps for each fold. Without a time limit, runs are reproducible."
    )
    folds: int | None = declare_parameter(
        "integer", "Folds", "Cross-validate. By default, a fifth of the patients is held out.", metavar="K"
    )
    validate_on: tuple[str, ...] = declare_parameter(
        "text", "Validation cases", "Hold out these cases.", multiple=True, nargs="+", metavar="CASE"
    )
    patch: tuple[int, ...] | None = declare_parameter(
        "integer", "Patch size", "The patch size in voxels along the S, A and R axes.", nargs=3
    )
    spacing: tuple[float, ...] | None = declare_parameter(
        "number", "Spacing", "The voxel spacing along the S, A and R axes.", nargs=3, metavar="MM"
    )
    batch: int | None = declare_parameter("integer", "Batch size", "The patches per step and process.")
    learning_rate: float | None = declare_parameter(
        "number", "Learning rate", "The initial learning rate.", metavar="RATE"
    )
    augmentation: str = declare_parameter(
        "choice",
        "Augmentation",
        "transplant also blends in other patients' lesions; auto does so for small data sets.",
        choices=CHOICES["augmentation"],
    )
    preset: str | None = None
    """With "li2022", the preprocessing, augmentation and schedule of Li et al."""
    stage: str | None = None
    """For glioma models: "preop" or "postop"."""

    def __post_init__(self) -> None:
        for name in "minutes", "steps", "batch", "learning_rate", "patch", "spacing":
            value = getattr(self, name)
            numbers = () if value is None else value if isinstance(value, tuple | list) else (value,)
            if not all(0 < number < math.inf for number in numbers):
                raise InputError(f"The {name.replace('_', ' ')} must be above zero, not {value}.")
        conditions = {
            f"Cross-validation needs from 2 to 20 folds, not {self.folds}.": self.folds
            in (None, *range(2, 21)),
            "Give either folds or cases to validate on.": not (self.folds and self.validate_on),
            "The only preset is li2022, for a new network.": self.preset is None
            or (self.preset == "li2022" and not self.fine_tune),
            "A patch and a spacing have three values.": all(
                len(values) == 3 for values in (self.patch, self.spacing) if values
            ),
            "Fine-tuning keeps the model's network, size and spacing.": not self.fine_tune
            or (self.network == self.size == "auto" and not self.spacing),
        }
        self._check_conditions(conditions)

    @property
    def budget_minutes(self) -> float | None:
        """The time limit, or `None` if only the step count limits the run."""
        return self.minutes or (None if self.steps else DEFAULT_MINUTES)
