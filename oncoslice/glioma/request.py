"""The `glioma` task, and the request that trains a model for it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import TaskSpec
from oncoslice.corrections.clicks import Corrections
from oncoslice.glioma.columns import LONG_TABLES, MEASUREMENTS
from oncoslice.glioma.methods import METHODS
from oncoslice.inference.options import InferenceOptions
from oncoslice.parameters import check_choices, declare_group, declare_model, declare_parameter
from oncoslice.results import Request
from oncoslice.training.constants import CONFIGURATIONS
from oncoslice.training.request import TrainRequest

if TYPE_CHECKING:
    from oncoslice.imaging.geometry import Box
    from oncoslice.imaging.io.read import ImageSource, MaskSource
    from oncoslice.models.model import Model


Stage = Literal["postop", "preop", "followup"]
MODEL_STAGES = {"postop": "After surgery", "preop": "Before surgery"}
STAGES = MODEL_STAGES | {"followup": "Follow-up"}
PRIOR_INPUTS = ("t1ce", "t1", "flair", "t2", "mask")


@dataclass(frozen=True)
class EarlierRun:
    """The run that produced a request's `mask`, so that the new report still names its model."""

    measurements: dict[str, Any]
    model: dict[str, Any] | None
    edited: bool = True
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class GliomaRequest(Request):
    """Segment and measure a glioma on unprocessed scans. Results are on the grid of `t1ce`."""

    runner = "oncoslice.glioma.pipeline:run_glioma"

    t1ce: ImageSource = declare_parameter(
        "image",
        "T1ce",
        "The contrast-enhanced T1. Results are on its grid.",
        required=True,
        is_reference=True,
    )
    t1: ImageSource | None = declare_parameter(
        "image", "T1", "The T1 without contrast. After surgery, it distinguishes blood from tumor."
    )
    flair: ImageSource | None = declare_parameter("image", "FLAIR", "The T2 FLAIR scan.")
    t2: ImageSource | None = declare_parameter("image", "T2", "The T2 scan.")
    preop_t1ce: ImageSource | None = declare_parameter(
        "image", "Pre-op T1ce", "The contrast-enhanced T1 before surgery, for the extent of resection."
    )
    preop_mask: MaskSource | None = declare_parameter(
        "mask", "Pre-op mask", "The tumor before surgery. By default, it is segmented on the pre-op T1ce."
    )
    mask: MaskSource | None = declare_parameter(
        "mask", "Own mask", "Your segmentation of the T1ce, measured instead of a prediction."
    )
    roi: Box | None = declare_parameter(
        "box", "Region", "Count tumor only inside this box, given by its center and size in mm."
    )
    stage: Stage = declare_parameter("choice", "Stage", "When the scans were acquired.", choices=STAGES)
    model: str | None = declare_model(
        "A model's name, folder or zip file. By default, the best installed model for the stage and inputs."
    )
    options: InferenceOptions = declare_group(InferenceOptions)
    keep_aligned: bool = declare_parameter(
        "flag", "Aligned scans", "Also output the registered scans and the brain mask.", advanced=True
    )
    earlier: EarlierRun | None = None
    check_scans: bool = declare_parameter(
        "flag",
        "Skip scan checks",
        "Predict even if a scan looks like another sequence or like part of a brain.",
        name="skip_scan_checks",
        inverted=True,
        advanced=True,
    )
    prior_t1ce: ImageSource | None = declare_parameter(
        "image", "Prior T1ce", "At follow-up, the earlier contrast-enhanced T1 to compare with."
    )
    prior_mask: MaskSource | None = declare_parameter(
        "mask", "Prior mask", "Your segmentation of the prior T1ce. By default, it is predicted."
    )
    prior_t1: ImageSource | None = declare_parameter(
        "image", "Prior T1", "The prior study's T1, which distinguishes blood from tumor.", advanced=True
    )
    prior_flair: ImageSource | None = declare_parameter(
        "image",
        "Prior FLAIR",
        "The prior study's FLAIR, for the change of its hyperintensity.",
        advanced=True,
    )
    prior_t2: ImageSource | None = declare_parameter(
        "image", "Prior T2", "The prior study's T2 scan.", advanced=True
    )
    corrections: Corrections = declare_group(Corrections)
    refine_segment: str | None = declare_parameter(
        "text", "Segment to refine", "The segment that add and remove points correct. By default, enhancing."
    )
    added_models: tuple[str, ...] = declare_parameter(
        "text",
        "Added models",
        "Further Raidionics models, each of which adds a compartment, such as raidionics-flair-changes.",
        name="add_model",
        multiple=True,
        advanced=True,
        metavar="M",
    )

    def __post_init__(self) -> None:
        check_choices(self)
        if self.stage == "preop" and not (self.preop_t1ce is None and self.preop_mask is None):
            raise InputError(
                "A separate pre-op scan or mask belongs with a post-operative study. "
                "Choose the stage postop, or give the pre-op scan as T1ce."
            )
        if self.stage == "followup" and not (self.preop_t1ce is None and self.preop_mask is None):
            raise InputError(
                "A follow-up takes no pre-op scan or mask. Give the earlier study as the prior one."
            )
        if any(getattr(self, f"prior_{name}") is not None for name in PRIOR_INPUTS):
            if self.stage != "followup":
                raise InputError(f"A prior scan or mask needs the stage followup, not {self.stage}.")
            if self.prior_t1ce is None:
                raise InputError("The prior T1ce is missing. The prior study is registered by that scan.")

    def create_prior_request(self) -> GliomaRequest | None:
        """Return the request that segments the prior study on its own, or `None` without `prior_t1ce`."""
        if self.prior_t1ce is None:
            return None
        names = PRIOR_INPUTS if self.prior_mask is None else ("t1ce", "mask")
        inputs = {name: getattr(self, f"prior_{name}") for name in names}
        return GliomaRequest(
            **inputs,
            stage="followup",
            model=self.model,
            options=self.options,
            check_scans=self.check_scans,
            added_models=self.added_models,
        )

    @property
    def provided_inputs(self) -> list[str]:
        """The names of the scans and the pre-op mask that are set."""
        names = ("t1ce", "t1", "flair", "t2", "preop_t1ce", "preop_mask")
        return [name for name in names if getattr(self, name) is not None]

    @property
    def model_inputs(self) -> list[str]:
        """The inputs available to a model. A pre-op scan yields a mask; a mask alone cannot be registered."""
        scans = [name for name in self.provided_inputs if name != "preop_mask"]
        return [*scans, "preop_mask"] if "preop_t1ce" in scans else scans

    @property
    def checked_inputs(self) -> list[str]:
        """The scans to check against their voxels: those that a prediction depends on."""
        if not self.check_scans or self.earlier is not None:
            return []
        scans = [name for name in self.provided_inputs if name != "preop_mask"]
        if self.mask is None:
            return scans
        return ["preop_t1ce"] if "preop_t1ce" in scans and self.preop_mask is None else []

    def select_model(self) -> Model | None:
        """Return the model to run, or `None` if `mask` replaces the prediction.

        Raises:
            InputError: If the model needs an input that is not set.
            ModelError: If the model cannot be opened or does not segment gliomas.
        """
        from oncoslice.glioma.model_selection import select_glioma_model

        return select_glioma_model(self.stage, self.model_inputs, self.model) if self.mask is None else None

    def validate(self) -> None:
        """Check that a named model can run on these inputs. The bundled default needs only the T1ce.

        Raises:
            InputError: If the model lacks an input or a stated orientation.
            ModelError: If the model cannot be opened or does not segment gliomas.
        """
        from oncoslice.inference.inputs import check_orientation

        if self.model and (model := self.select_model()):
            check_orientation(model.card, self.options, self.t1ce)
        if prior := self.create_prior_request():
            try:
                prior.validate()
            except InputError as error:
                raise InputError(f"Prior study: {error}") from error


@dataclass(frozen=True)
class GliomaTrainRequest(TrainRequest):
    """Train on cases that are first registered and skull-stripped, as `GliomaRequest` does."""

    runner = "oncoslice.glioma.training:run_glioma_training"

    stage: str = declare_parameter("choice", "Stage", "When the scans were acquired.", choices=MODEL_STAGES)

    def __post_init__(self) -> None:
        if (
            self.stage == "followup"
        ):  # The panel passes its stage, and a post-operative model serves this one.
            object.__setattr__(self, "stage", "postop")
        super().__post_init__()


@dataclass(frozen=True)
class _TrainingOptions:
    configuration: str | None = declare_parameter(
        "choice",
        "Configuration",
        "An input configuration of Helland et al. It implies the stage postop.",
        choices=tuple(CONFIGURATIONS),
        default=None,
        exclusive=True,
    )
    stage: str | None = declare_parameter(
        "choice",
        "Stage",
        "Train for GlioSeg: register and skull-strip each case as it does at this stage.",
        choices=MODEL_STAGES,
        default=None,
    )


def _create_train_request(configuration: str | None = None, **arguments: Any) -> TrainRequest:
    if configuration:
        arguments |= {"inputs": CONFIGURATIONS[configuration], "stage": arguments.get("stage") or "postop"}
    return (GliomaTrainRequest if arguments.get("stage") else TrainRequest)(**arguments)


TRAIN = TaskSpec(
    "train",
    "Train and validate a model. Run it again to resume.",
    TrainRequest,
    excluded=("quality",),
    extra_options=_TrainingOptions,
    create_request=_create_train_request,
)
GLIOMA = TaskSpec(
    "glioma",
    "Segment a glioma; measure its location, resection or change.",
    GliomaRequest,
    measurements=MEASUREMENTS,
    has_segmentation=True,
    remeasure="oncoslice.glioma.measurements:remeasure_result",
    demo="oncoslice.glioma.synthetic:create_demo_request",
    demo_title="GlioSeg, on a synthetic patient",
    always_hashed=("stage", "roi", "keep_aligned", "model", "quality", "precision", "device"),
    stratify_by="stage",
    long_tables=LONG_TABLES,
    methods=METHODS,
    cohort_tables="oncoslice.glioma.followup.timeline:build_timeline_tables",
    cohort_figures="oncoslice.glioma.followup.timeline:draw_timelines",
)
