"""Training on scans that are prepared as for a prediction."""

from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT, Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.glioma.prediction import get_model_inputs
from oncoslice.glioma.preparation import prepare_study, read_scans
from oncoslice.glioma.request import GliomaRequest, GliomaTrainRequest
from oncoslice.glioma.study import TITLES
from oncoslice.models.card import Input
from oncoslice.results import Result
from oncoslice.training import pipeline
from oncoslice.training.alignment import Aligner
from oncoslice.training.inputs import Images


def run_glioma_training(request: GliomaTrainRequest, progress: Progress) -> Result:
    """Train a glioma model, registering and skull-stripping each case first.

    Args:
        request: Data set, stage and training settings.
        progress: Receiver of progress updates.

    Returns:
        The training result.

    Raises:
        InputError: The data set is invalid, or its inputs are not those of GlioSeg.
    """
    masks = ("brain", "postop") if request.stage == "postop" else ("brain",)

    def align_case(files: dict[str, Path], inputs: dict[str, Input], warnings: list[TaskWarning]) -> Images:
        binding = {name: get_input_name(name) or name for name in inputs}
        paths: dict[str, Any] = {
            binding[name]: path for name, path in files.items() if binding[name] not in masks
        }
        if (
            "t1ce" not in paths
            or paths.keys() - TITLES.keys()
            or ("preop_mask" in paths) > ("preop_t1ce" in paths)
        ):
            raise InputError(
                f"GlioSeg takes t1ce and any of {format_list(list(TITLES)[1:])}, not {format_list(files)}."
            )
        study = GliomaRequest(**paths, stage=request.stage, options=request.options)  # type: ignore[arg-type]
        aligned, _ = prepare_study(study, read_scans(study, warnings), SILENT, warnings)
        return get_model_inputs(aligned, binding)

    return pipeline.run_training(request, progress, Aligner("glioma", align_case, masks))
