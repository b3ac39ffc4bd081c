"""The `blur` and `blur-train` tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncoslice.blur.columns import IMAGE_COLUMNS
from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import LongTable, Measurement, Method, TaskSpec
from oncoslice.parameters import declare_model, declare_output, declare_parameter, parse_numbers
from oncoslice.results import Request, Result

if TYPE_CHECKING:
    from oncoslice.imaging.io.read import ImageSource

BUNDLED_MODEL = "blur-starter"
MIN_PIXEL_MM, MAX_PIXEL_MM = 0.02, 0.15


def check_pixel_size(size: float) -> None:
    """Check that blur can be measured at a pixel size.

    Args:
        size: The pixel size in mm.

    Raises:
        InputError: If `size` is outside `MIN_PIXEL_MM` to `MAX_PIXEL_MM`.
    """
    if not MIN_PIXEL_MM <= size <= MAX_PIXEL_MM:
        raise InputError(
            f"A pixel size of {size:g} mm is outside the range in which blur can be measured, "
            f"{MIN_PIXEL_MM} to {MAX_PIXEL_MM} mm."
        )


def _parse_pixel(value: Any) -> tuple[float, ...]:
    return parse_numbers(value, 2, "a column and a row, such as 800,1500")


def _declare_pixel_size() -> Any:
    return declare_parameter("number", "Pixel size", "In mm, for images that do not state it.", metavar="MM")


@dataclass(frozen=True)
class BlurRequest(Request):
    """Detect and map motion blur in mammograms."""

    runner = "oncoslice.blur.pipeline:run_blur"

    images: Sequence[ImageSource] = declare_parameter(
        "image",
        "Mammogram",
        "DICOM, PNG or TIFF files, or folders of them.",
        required=True,
        multiple=True,
        positional=True,
        nargs="+",
        metavar="FILE_OR_DIR",
        modality="mammogram",
    )
    pixel_size: float | None = _declare_pixel_size()
    model: str | None = declare_model("A model's name, folder or zip file. By default, the bundled model.")
    threshold: float | None = declare_parameter(
        "number", "Threshold", "Overrides the model's probability threshold.", metavar="P", advanced=True
    )
    explain: bool = declare_parameter(
        "flag", "Explain", "Add the spectrum and the SHAP values of the most blurred window."
    )
    pixel: tuple[float, float] | None = declare_parameter(
        "text",
        "Pixel",
        "Explain the window nearest to this pixel instead.",
        metavar="COLUMN,ROW",
        parse=_parse_pixel,
        convert=_parse_pixel,
    )
    names: Sequence[str] = ()
    """The names of the `images` that are not files."""
    identifiers: bool = False
    """Name DICOM files by their paths, and report dates, operators and station names."""

    def get_failure(self, result: Result) -> str | None:
        """Return the first image's error if no image could be assessed.

        Args:
            result: The result of this request.

        Returns:
            The finding followed by that error, or `None` if an image was assessed.
        """
        return None if result.measurements["images_assessed"] else f"{result.finding} {result.warnings[0]}"

    def validate(self) -> None:
        """Check the option values.

        Raises:
            InputError: `pixel_size` or `threshold` is out of range.
        """
        if self.pixel_size is not None:
            check_pixel_size(self.pixel_size)
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"The threshold must lie between 0 and 1, not {self.threshold:g}.")


@dataclass(frozen=True)
class BlurTrainingRequest(Request):
    """Train a blur model into the directory `output`."""

    runner = "oncoslice.blur.training:run_blur_training"

    directory: Path = declare_parameter(
        "path",
        "Images",
        "Mammograms, with NAME.seg.nrrd beside each blurred one.",
        required=True,
        positional=True,
        parse=Path,
        convert=Path,
    )
    output: Path = declare_output()
    pixel_size: float | None = _declare_pixel_size()
    radial: bool = declare_parameter("flag", "Radial", "Use the published method's radial spectra.")
    from_scratch: bool = declare_parameter(
        "flag", "From scratch", "Start from random weights, not from the bundled model."
    )
    epochs: int = declare_parameter("integer", "Epochs", "The maximum number of epochs.", default=150)
    seed: int = declare_parameter("integer", "Seed", "The random seed of the split and training.", default=0)


BLUR = TaskSpec(
    "blur",
    "Find and map motion blur in mammograms.",
    BlurRequest,
    measurements=(
        Measurement(
            "images_assessed", "Images assessed", is_primary=True, description="The images classified."
        ),
        Measurement(
            "images_blurred",
            "Blurred images",
            review_message="Motion blur was found.",
            is_primary=True,
            description="The images whose score reaches the threshold.",
        ),
        Measurement("images_failed", "Failed images", description="The files that could not be assessed."),
        Measurement(
            "max_blur_length_mm",
            "Longest blur",
            "mm",
            decimals=2,
            is_primary=True,
            description="The largest blur length of the images. Empty if none is blurred.",
        ),
    ),
    flags_outliers=False,
    long_tables=(LongTable("images", "Images", "images", tuple(IMAGE_COLUMNS.values())),),
    methods=(
        Method(
            "Motion blur was detected by a convolutional network on the normalized Wiener spectra of 18 mm "
            "windows in the breast.",
            (
                "Nowakowska S, et al. Technical feasibility of automated blur detection in digital "
                "mammography using convolutional neural network. Eur Radiol Exp 2024;8:129.",
            ),
        ),
        Method(
            "Its length was estimated by a second network, which was trained on simulated motion only.",
            applies=lambda report: report.get("max_blur_length_mm"),
        ),
    ),
    cohort_tables="oncoslice.blur.rates:build_cohort_tables",
    cohort_figures="oncoslice.blur.rates:draw_cohort_figures",
    always_hashed=("model", "threshold", "explain", "pixel", "pixel_size"),
    demo="oncoslice.blur.synthetic:create_demo_request",
    demo_title="MammoBlur, on a synthetic exam",
)
BLUR_TRAIN = TaskSpec(
    "blur-train", "Train a blur model on your mammograms and contours.", BlurTrainingRequest
)
