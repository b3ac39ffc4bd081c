"""The model card: a model's inputs, preprocessing, network, outputs and provenance.

Sizes, spacings and axes are in the order of the network's array. With the default orientation and
no transposition, that is (inferior to superior, anterior to posterior, right to left).
"""

import json
import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from oncoslice.core.errors import InputError, ModelError
from oncoslice.core.versioned_json import parse_versioned_json
from oncoslice.imaging.segment import Segment
from oncoslice.models.orientation import AXIS_CODES, ORIENTATIONS
from oncoslice.models.schema import from_json

FORMAT_VERSION = 1
MAX_PATCH_VOXELS = 512**3
NOT_STATED = "Not stated in the model's files"
GENERIC_TASK = "segmentation"
POINT_INPUT = "point"
"""The name of the input that receives a point prompt."""
OMITTED_IF_NONE = ("declared_orientation", "skull_stripped", "subtraction")
"""Preprocessing fields that `to_json` omits if `None`, so that the hashes in stored cohorts stay valid."""

Modality = Literal["mr", "ct", "pet", "mask", "mammogram", "other"]
Scheme = Literal["none", "zscore", "masked_zscore", "fixed", "minmax", "robust", "bias_corrected", "unit"]
MASKED_SCHEMES = ("masked_zscore", "robust", "bias_corrected")


@dataclass(frozen=True)
class Normalization:
    """The intensity normalization of one input. The mask is the foreground that `Preprocessing.crop` uses.

    - `zscore`: the scan's mean and deviation. `masked_zscore`: those in the mask; zero outside it.
    - `fixed`: clip to `clip`, then the stored `mean` and `std`. This is nnU-Net's scheme for CT.
    - `minmax`: the scan's range becomes 0 to 1.
    - `robust`: (x - median) / (84th - 16th percentile) in the mask, within -4 to 8; zero outside it.
    - `bias_corrected`: `robust`, after division by the bias field that is estimated in the mask.
    - `unit`: the minimum becomes 0 and the 99th percentile of the voxels above the mean 1; at most 1.5.
    """

    scheme: Scheme = "none"
    mean: float = 0.0
    std: float = 1.0
    clip: tuple[float, float] | None = None


@dataclass(frozen=True)
class Input:
    """One input scan of a model."""

    name: str
    modality: Modality = "mr"
    required: bool = True
    """An optional input that is missing is a channel of zeros."""
    normalization: Normalization = Normalization()
    channel: bool = True
    """False for a mask that only guides cropping."""


SUBTRACTION = Input("subtraction", "other", False, Normalization("fixed", std=0.4, clip=(-1.5, 3.0)))
"""The channel that `Preprocessing.subtraction` adds. It is computed, so it is not among a card's inputs."""


@dataclass(frozen=True)
class Network:
    """The architecture of a model and its ensemble."""

    architecture: str
    """A key of `networks.registry.ARCHITECTURES`, or "onnx"."""
    options: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of the architecture's class."""
    folds: int = 1
    mirror_axes: tuple[int, ...] = ()
    """The axes that were mirrored in training, which `--quality best` averages over."""


@dataclass(frozen=True)
class Preprocessing:
    """The geometric steps from the scans to the network's input."""

    method: Literal["linear", "nnunet", "raidionics", "monai"] = "linear"
    """`linear` crops, resamples linearly and normalizes. `nnunet` crops, normalizes, resamples cubically."""
    orientation: str = "LPS"
    """An axis code, or "native" if the model's files state none."""
    transpose: tuple[int, int, int] = (0, 1, 2)
    spacing: tuple[float | None, float | None, float | None] = (None, None, None)
    """In mm. `None` keeps the scan's own."""
    crop: Literal["none", "nonzero", "mask"] = "none"
    """Crop to the bounding box of the non-zero voxels of all inputs, or to that of `mask_input`."""
    mask_input: str | None = None
    """If this input is missing, the hole-filled non-zero voxels of the first input replace it."""
    patch_size: tuple[int, int, int] | None = None
    """`None` runs the whole volume in one pass. A 2D network's patch is one voxel thick."""
    overlap: float = 0.5
    options: dict[str, Any] = field(default_factory=dict)
    """The settings that are specific to `method`, or to a model that does not segment volumes."""
    declared_orientation: str | None = None
    """For a "native" model: an axis code or "stored", from the catalog or `models install`."""
    skull_stripped: bool | None = None
    """Whether the training scans were skull-stripped. If `None`, `requirements.py` infers it."""
    subtraction: tuple[str, str] | None = None
    """The post-contrast and pre-contrast inputs whose subtraction map is the network's last channel."""


@dataclass(frozen=True)
class Outputs:
    """The meaning of the network's output channels."""

    kind: Literal["softmax", "regions", "probability"] = "softmax"
    values: tuple[int, ...] = ()
    """The label of each channel, with 0 for the background. Later regions overwrite earlier ones."""
    thresholds: tuple[float, ...] = ()
    """A probability for each region (0.5 if empty), or a classifier's decision thresholds."""
    masked: bool = False
    """Whether labels outside the mask are removed."""


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """The description of a model. Its field names are the keys of `card.json`."""

    format_version: int = FORMAT_VERSION
    name: str
    title: str
    task: str = GENERIC_TASK
    """Such as "glioma", "brain" or "blur". Each panel offers the models of its task."""
    stages: tuple[str, ...] = ()
    """For glioma: "preop", "postop" or both. Empty if the model does not declare one."""
    inputs: tuple[Input, ...]
    """In the order of the network's channels. Results are on the grid of the first."""
    segments: tuple[Segment, ...] = ()
    meanings: dict[str, int] = field(default_factory=dict)
    """Label values by meaning: enhancing, non_enhancing_core, flair_hyperintensity, cavity, tumor_core."""
    network: Network
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    outputs: Outputs = Outputs()
    trained_on: str
    validated_on: str
    validation: dict[str, Any] = field(default_factory=dict)
    """Metrics by name, measured on the data that `validated_on` describes."""
    starter: bool = False
    """A small model that lets the tool work on first start. Panels and reports say so."""
    automatic: bool = True
    """False for a model from `oncoslice train`, which may be an experiment: it runs only when named."""
    license: str
    credit: str = ""

    def __post_init__(self) -> None:
        names, values = [item.name for item in self.inputs], [segment.value for segment in self.segments]
        settings, outputs = self.preprocessing, self.outputs
        patch, is_classifier = settings.patch_size or (1,), outputs.kind == "probability"
        rules = {
            "name must not be empty": self.name.strip(),
            "inputs must have distinct names": names and len(set(names)) == len(names),
            "the first input must be required": all(item.required for item in self.inputs[:1]),
            "normalization.std must be positive": all(i.normalization.std > 0 for i in self.inputs),
            "segments must have distinct values": len(set(values)) == len(values),
            "segment values must be from 1 to 65535": all(0 < value < 2**16 for value in values),
            "outputs.values must not be empty": outputs.values or is_classifier,
            "outputs.values must be among its segments": set(outputs.values) <= {0, *values},
            "meanings must be among its segments": set(self.meanings.values()) <= set(values),
            "each output needs a threshold": is_classifier
            or len(outputs.thresholds) in (0, len(outputs.values)),
            "thresholds must be between 0 and 1": all(0 < value < 1 for value in outputs.thresholds),
            "mask_input must name one of its inputs": settings.mask_input in (None, *names),
            "subtraction must name two of its inputs": set(settings.subtraction or ()) <= set(names),
            "crop 'mask' requires mask_input": settings.crop != "mask" or settings.mask_input,
            "orientation must be an axis code or native": settings.orientation in (*AXIS_CODES, "native"),
            "declared_orientation must be an axis code or stored": settings.declared_orientation
            in (None, *ORIENTATIONS),
            "transpose must be a permutation of 0, 1 and 2": sorted(settings.transpose) == [0, 1, 2],
            "spacing must be positive": all(value is None or value > 0 for value in settings.spacing),
            "patch_size must have 1 to 512^3 voxels": min(patch) > 0 and math.prod(patch) <= MAX_PATCH_VOXELS,
            "overlap must be from 0 to 0.95": 0 <= settings.overlap <= 0.95,
            "mirror_axes must be 0, 1 or 2": set(self.network.mirror_axes) <= {0, 1, 2},
            "folds must be from 1 to 100": 1 <= self.network.folds <= 100,
        }
        for rule, is_satisfied in rules.items():
            if not is_satisfied:
                raise ModelError(f"The card of the model '{self.name}' is invalid: {rule}.")

    @property
    def channels(self) -> tuple[Input, ...]:
        """The network's input channels, in order."""
        computed = (SUBTRACTION,) if self.preprocessing.subtraction else ()
        return (*(item for item in self.inputs if item.channel), *computed)

    @property
    def needs_point(self) -> bool:
        """Whether the model needs a point prompt from its task."""
        return self.task != GENERIC_TASK and any(item.name == POINT_INPUT for item in self.inputs)

    def with_preprocessing(self, **changes: Any) -> Self:
        """Return a copy of the card with `changes` to the fields of its `preprocessing`."""
        return replace(self, preprocessing=replace(self.preprocessing, **changes))

    def with_orientation(self, orientation: str) -> Self:
        """Return a copy of the card with another preprocessing orientation.

        Args:
            orientation: The axis code, such as "RAS".

        Returns:
            The copy, with `declared_orientation` cleared.
        """
        return self.with_preprocessing(orientation=orientation, declared_orientation=None)

    def supports_task(self, task: str, modalities: Collection[Collection[str]] = ()) -> bool:
        """Check whether the model can be used for a task.

        Args:
            task: The task name.
            modalities: The combinations of input modalities that the task also accepts.

        Returns:
            Whether the model is declared for `task`, or its inputs are one of the combinations.
        """
        input_modalities: list[str] = sorted(item.modality for item in self.inputs)
        return task == self.task or input_modalities in [sorted(names) for names in modalities]

    def check_inputs(self, input_names: Collection[str]) -> None:
        """Check the names of a run's inputs.

        Args:
            input_names: The names, as in the card.

        Raises:
            InputError: If a name is unknown, or a required input is missing.
        """
        expected = ", ".join(item.name + ("" if item.required else " (optional)") for item in self.inputs)
        if unknown := [name for name in input_names if all(name != item.name for item in self.inputs)]:
            raise InputError(f"The model '{self.name}' has no input '{unknown[0]}'. It takes {expected}.")
        if missing := [item.name for item in self.inputs if item.required and item.name not in input_names]:
            raise InputError(f"The model '{self.name}' also needs {', '.join(missing)}. It takes {expected}.")

    def get_provenance(self) -> dict[str, Any]:
        """Return the fields that every result of this model records."""
        keys = ("name", "title", "trained_on", "validated_on", "validation", "starter", "license", "credit")
        return {key: getattr(self, key) for key in keys}

    def to_json(self) -> str:
        """Return the content of `card.json`."""
        content = asdict(self)
        for name in (name for name in OMITTED_IF_NONE if getattr(self.preprocessing, name) is None):
            del content["preprocessing"][name]
        for segment in (segment for segment in content["segments"] if segment["region"] is None):
            del segment["region"]
        return json.dumps(content, indent=1, ensure_ascii=False) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, source: str) -> Self:
        """Parse and validate a card.

        Args:
            text: The content of `card.json`.
            source: The name of the file in error messages.

        Returns:
            The card.

        Raises:
            ModelError: If the format is newer, or a field is unknown, missing or invalid.
        """
        try:
            content = parse_versioned_json(text, FORMAT_VERSION, source, "format_version", FORMAT_VERSION)
            return from_json(cls, content, "card")
        except InputError as error:
            raise ModelError(f"The model card {error}") from error
        except (ValueError, OverflowError, RecursionError) as error:
            raise ModelError(f"{source} is not a valid model card: {error}.") from error
