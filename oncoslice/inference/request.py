"""The `segment` task: any model, on scans that are named as its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oncoslice.core.task_spec import Measurement, Method, TaskSpec
from oncoslice.inference.options import InferenceOptions
from oncoslice.parameters import declare_group, declare_model, declare_parameter
from oncoslice.results import Request

if TYPE_CHECKING:
    from oncoslice.imaging.io.read import ImageSource
    from oncoslice.models.card import ModelCard


@dataclass(frozen=True)
class SegmentRequest(Request):
    """Run a model. The segmentation is on the grid of the model's first input."""

    runner = "oncoslice.inference.pipeline:run_segment"

    model: str = declare_model("A model's name, folder or zip file.", required=True)
    inputs: Mapping[str, ImageSource] = declare_parameter(
        "image",
        "Input",
        "An image file or DICOM folder, by the model's name or channel number for it.",
        name="input",
        required=True,
        multiple=True,
        named=True,
        nargs="+",
        parse=str,
        metavar="NAME=F",
    )
    options: InferenceOptions = declare_group(InferenceOptions)
    check_scans: bool = declare_parameter(
        "flag",
        "Skip scan checks",
        "Predict even if the scans of a brain look like other sequences than they were given as.",
        name="skip_scan_checks",
        inverted=True,
        advanced=True,
    )

    def validate(self) -> None:
        """Check the model, the input names and the orientation, without reading voxels."""
        from oncoslice.inference.inputs import check_orientation

        check_orientation(self._read_card(), self.options, self.get_reference_image())

    def get_reference_image(self) -> ImageSource:
        """Return the scan for the model's first input."""
        from oncoslice.inference.inputs import match_names

        card = self._read_card()
        return self.inputs[match_names(card, self.inputs)[card.inputs[0].name]]

    def _read_card(self) -> ModelCard:
        from oncoslice.models.selection import select_variant

        return select_variant(self.model, self.inputs).card


SEGMENT = TaskSpec(
    "segment",
    "Run any OncoSlice, nnU-Net v2, MONAI or Raidionics model.",
    SegmentRequest,
    measurements=(Measurement("volumes_ml", "Volume", "mL", description="The segment's volume."),),
    methods=(Method("Each segment's volume was its voxel count times the voxel volume."),),
    has_segmentation=True,
    always_hashed=("model", "quality", "precision", "device"),
    remeasure="oncoslice.inference.pipeline:remeasure_result",
)
