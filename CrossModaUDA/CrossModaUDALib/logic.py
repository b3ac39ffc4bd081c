"""CrossModaUDA's logic."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oncoslice.adaptation.clicks import save_clicks
from oncoslice.adaptation.request import ADAPTATION, AdaptRequest
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import require_path
from oncoslice.core.output_directory import check_writable
from oncoslice.core.task_spec import get_parameters
from oncoslice.imaging.geometry import convert_lps_ras
from oncoslice.inference.options import InferenceOptions
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Run, Steps
from oncoslice.panels.logic import TaskLogic
from oncoslice.panels.timers import run_in_background
from oncoslice.panels.worker import run_task_steps, write_report_steps
from oncoslice.results import Result
from oncoslice.scene import views
from oncoslice.scene.application import Node
from oncoslice.scene.inputs import add_inputs
from oncoslice.scene.volumes import get_untransformed_grid

CASE, DIRECTORY, SCAN = "OncoSlice.Case", "OncoSlice.ModelFolder", "OncoSlice.Scan"
"""The attributes and the reference that link loaded pseudo-labels to their case, model and scan."""
STRUCTURES = "OncoSlice.Structures"
"""The attribute with the model's structure names, as a JSON list."""
TITLES = {
    "scan": "scan",
    "translated": "translated",
    "uncertainty": "uncertainty",
    "raw": "pseudo-labels before refinement",
    "refined": "pseudo-labels",
}


class CrossModaUDALogic(TaskLogic):
    """Adapts a model to a modality, and applies it.

    Example:
        logic.adapt("/data/labeled", "flair", "/data/unlabeled", "t2", "/models/t2", {"tumor": (1, 2, 4)})
        result = logic.run(getNode("T2"), model="t2")
    """

    spec = ADAPTATION

    def adapt(self, *arguments: Any, **settings: Any) -> Result:
        """Train and install a model, blocking until it is done. The arguments are `AdaptRequest`'s."""
        return self.startAdaptation(*arguments, **settings).wait()

    def startAdaptation(self, *arguments: Any, **settings: Any) -> Run[Result]:
        """Start `adapt` in the background."""
        options = {name: settings.pop(name) for name in get_parameters(InferenceOptions) if name in settings}
        defaults: dict[str, Any] = {"install": True, "options": InferenceOptions(**options)}
        request = AdaptRequest(*arguments, **defaults | settings)
        return run_in_background(_adapt(request), blocks_review=False)

    def load_sample_steps(self, *arguments: Any) -> Steps[dict[str, Node]]:
        """Write `source` and `target` cases to the given directory, and add a T2 and its "reference"."""
        (directory,) = arguments
        paths = (require_path(directory, "folder"),)
        call = Call("oncoslice.adaptation.synthetic:generate_sample", paths, "Generating a synthetic study")
        values = yield from run_task_steps(call, requirements=None)
        names = {"image": "Synthetic T2", "reference": "Synthetic lesion"}
        nodes = yield from add_inputs(values, "Synthetic patient", names)
        views.show_volume(nodes["image"])
        return nodes

    def loadTranslation(self, directory: str | Path, source: str | Path, case: str) -> dict[str, Node]:
        """Add a source case and its translation to the scene.

        Args:
            directory: The adaptation's output directory.
            source: The directory of labeled cases.
            case: The case's name.

        Returns:
            The nodes "scan" and "translated".
        """
        return self.startTranslation(directory, source, case).wait()

    def startTranslation(self, directory: str | Path, source: str | Path, case: str) -> Run[dict[str, Node]]:
        """Start `loadTranslation` in the background."""
        paths = require_path(directory, "folder"), require_path(source, "source")
        return run_in_background(_load_case("inspect_translation", *paths, case))

    def loadPseudoLabels(self, directory: str | Path, target: str | Path, case: str) -> dict[str, Node]:
        """Add a target case and its pseudo-labels to the scene.

        Args:
            directory: The adaptation's output directory.
            target: The directory of unlabeled cases.
            case: The case's name.

        Returns:
            The nodes "scan", "uncertainty", "raw" and "refined".
        """
        return self.startPseudoLabels(directory, target, case).wait()

    def startPseudoLabels(self, directory: str | Path, target: str | Path, case: str) -> Run[dict[str, Node]]:
        """Start `loadPseudoLabels` in the background."""
        paths = require_path(directory, "folder"), require_path(target, "target")
        return run_in_background(_load_case("inspect_pseudo_labels", *paths, case))

    def saveCorrection(self, segmentation: Node) -> Path:
        """Store edited pseudo-labels, which the next `adapt` into the same directory trains on.

        Args:
            segmentation: A node from `loadPseudoLabels`.

        Returns:
            The file written.

        Raises:
            InputError: `segmentation` is any other node.
        """
        return self.startCorrection(segmentation).wait()

    def startCorrection(self, segmentation: Node) -> Run[Path]:
        """Start `saveCorrection` in the background."""
        _check_loaded(segmentation)
        arguments = Path(segmentation.GetAttribute(DIRECTORY)), segmentation.GetAttribute(CASE), segmentation
        call = Call("oncoslice.adaptation.corrections:save_correction", arguments, "Saving the correction")
        return run_in_background(run_task_steps(call, requirements=None))

    def saveClick(self, segmentation: Node, point: Sequence[float], structure: str | None = None) -> Path:
        """Store a point inside a structure, which steers that case's pseudo-labels in the next `adapt`.

        Args:
            segmentation: A node from `loadPseudoLabels`.
            point: The world RAS coordinates in mm. It replaces an earlier point of the same structure.
            structure: The structure's name. By default, the largest.

        Returns:
            The file written.

        Raises:
            InputError: `segmentation` is any other node, or `point` is outside its scan.
        """
        _check_loaded(segmentation)
        case, scan = segmentation.GetAttribute(CASE), segmentation.GetNodeReference(SCAN)
        if scan is None or scan.GetParentTransformNode() is not None:
            raise InputError(f"The scan of {case} was removed or has a transform. Load the case again.")
        if not get_untransformed_grid(scan).contains(convert_lps_ras(point)):
            raise InputError(f"The point is outside the scan of {case}.")
        key = f"{case}:{structure}" if structure else case
        return save_clicks(Path(segmentation.GetAttribute(DIRECTORY)), {key: tuple(map(float, point))})


def _check_loaded(segmentation: Node) -> None:
    if segmentation is None or not segmentation.GetAttribute(CASE):
        raise InputError("Choose pseudo-labels that CrossModaUDA has loaded.")


def _adapt(request: AdaptRequest) -> Steps[Result]:
    check_writable(request.directory)
    result: Result = yield from run_task_steps(request)
    if not request.check_only:
        yield from write_report_steps(result, request.directory)
    return result


def _load_case(function: str, directory: Path, cases_directory: Path, case: str) -> Steps[dict[str, Node]]:
    call = Call(
        f"oncoslice.adaptation.inspection:{function}",
        (directory, cases_directory, case),
        f"Running on {case}",
    )
    values = yield from run_task_steps(call)
    structures = json.dumps(values.pop("structures", []))
    nodes = yield from add_inputs(values, case, {key: f"{case} {TITLES[key]}" for key in values})
    views.show_only(None)
    if "translated" in nodes:
        views.show_volume(nodes["translated"], nodes["scan"], 0.0)
        return nodes
    for key in "raw", "refined":
        nodes[key].SetAttribute(CASE, case)
        nodes[key].SetAttribute(STRUCTURES, structures)
        nodes[key].SetAttribute(views.UNDER_REVIEW, "1")
        nodes[key].SetNodeReferenceID(SCAN, nodes["scan"].GetID())
        nodes[key].SetAttribute(DIRECTORY, str(directory.absolute()))
        nodes[key].GetDisplayNode().SetOpacity2DFill(0.1)
    views.show_segmentation(nodes["refined"], nodes["scan"])
    views.show_volume(nodes["scan"], nodes["uncertainty"], 0.2)
    return nodes
