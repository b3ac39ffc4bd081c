"""The options of a model run: quality, precision, device and input orientation."""

from dataclasses import dataclass
from typing import Any, Literal

from oncoslice.models.orientation import AUTO, ORIENTATIONS, parse_orientation
from oncoslice.parameters import check_choices, declare_parameter
from oncoslice.results import CompactRepr

Quality = Literal["auto", "draft", "fast", "best"]
Precision = Literal["auto", "fp32"]
Device = Literal["auto", "cpu", "cuda", "mps"]


def _declare_choice(label: str, help: str, choices: dict[str, str], **attributes: Any) -> Any:
    choices = {AUTO: "Automatic", **choices}
    return declare_parameter(
        "choice", label, help, choices=choices, per_case=False, advanced=True, **attributes
    )


@dataclass(frozen=True)
class InferenceOptions(CompactRepr):
    """The options that every task with a 3D model has."""

    quality: Quality = _declare_choice(
        "Quality",
        "fast: one fold, no mirroring; best: all folds, mirrored; draft: approximates fast; "
        "auto: best on a CUDA GPU, otherwise fast.",
        {"draft": "Draft", "fast": "Fast", "best": "Best"},
    )
    precision: Precision = _declare_choice(
        "Precision", "auto uses 16-bit numbers on hardware where they are faster.", {"fp32": "Float32"}
    )
    device: Device = _declare_choice(
        "Device", "auto uses a GPU if there is one.", {"cpu": "CPU", "cuda": "CUDA", "mps": "Apple GPU"}
    )
    orientation: str = _declare_choice(
        "Orientation",
        "For a model that does not state it: the orientation of its training scans, such as RAS or LPS, "
        "or 'stored' to use each scan as it is stored.",
        {code: code for code in ORIENTATIONS},
        parse=parse_orientation,
        metavar="RAS|stored",
    )

    def __post_init__(self) -> None:
        check_choices(self)
