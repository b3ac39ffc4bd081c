"""MammoBlur's logic."""

import re
from pathlib import Path
from typing import Any

from MammoBlurLib import hanging
from MammoBlurLib.exam import Exam
from oncoslice.blur.discovery import get_named_sources, make_image_pseudonym
from oncoslice.blur.request import BLUR, BlurRequest, BlurTrainingRequest
from oncoslice.core.deidentification import deidentify, may_be_dicom
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import require_path
from oncoslice.imaging.geometry import Grid
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Run, Steps
from oncoslice.models import store
from oncoslice.panels.logic import ReportingLogic
from oncoslice.panels.timers import run_in_background
from oncoslice.panels.worker import run_task_steps, write_report_steps
from oncoslice.reports.text import format_heading
from oncoslice.results import Result
from oncoslice.scene import views
from oncoslice.scene.application import Node, is_in_scene, is_node
from oncoslice.scene.application import tr as _
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.inputs import add_inputs
from oncoslice.scene.markups import read_markup_points
from oncoslice.scene.results import SceneResult, add_result
from oncoslice.scene.tables import add_chart, create_table_node
from oncoslice.scene.volumes import read_volume_node


class MammoBlurLogic(ReportingLogic):
    """Detects motion blur. `run` takes a volume, a file, a directory or a list, and returns an `Exam`.

    Example:
        result = MammoBlurLogic().run([getNode("L CC"), getNode("R CC")])
        result.rows["L CC"]["blurred"], result.regions("L CC"), result.heat_map("L CC")
    """

    spec = BLUR

    def __init__(self) -> None:
        super().__init__()
        self._latest_exam: Exam | None = None

    def build_request(self, images: Any = None, **arguments: Any) -> BlurRequest:
        """Also name each image that is a node."""
        images = list(images) if isinstance(images, list | tuple) else [images]
        if not all(is_node(image) or isinstance(image, str | Path) for image in images):
            raise InputError("MammoBlur needs a mammogram: a volume, a file or a folder.")
        images = [image if is_node(image) else require_path(image, "images") for image in images]
        names: list[str] = []
        for image in images:
            name = _get_volume_name(image, arguments.get("identifiers", False)) if is_node(image) else ""
            names.append(f"{name} ({len(names) + 1})" if name and name in names else name)
        return BLUR.build_request(
            {"images": images, "names": names, **arguments}, is_opaque=lambda v: v is images
        )

    def showView(self, result: Exam, name: str) -> Node:
        """Hang the view `name` of `result` with the others of its exam, and return its volume."""
        return self.startView(result, name).wait()

    def startView(self, result: Exam, name: str) -> Run[Node]:
        """Start `showView` in the background."""
        return run_in_background(result.show(name))

    def showWorstWindow(self, result: Exam, name: str) -> Node:
        """Show the most blurred window of the view `name` at full resolution, and return its volume."""
        return self.startWorstWindow(result, name).wait()

    def startWorstWindow(self, result: Exam, name: str) -> Run[Node]:
        """Start `showWorstWindow` in the background."""
        return run_in_background(result.show_window(name))

    def explain(self, result: Exam, name: str, point: Node | None = None) -> dict[str, Node]:
        """Plot the spectrum and the SHAP values of one window.

        Args:
            result: The exam.
            name: The view's name.
            point: A point list whose last point selects the window. By default, the most blurred window.

        Returns:
            The chart nodes "spectrum" and "shap".
        """
        return self.startExplanation(result, name, point).wait()

    def startExplanation(
        self, result: Exam, name: str, point: Node | None = None, show: str | None = None
    ) -> Run[dict[str, Node]]:
        """Start `explain` in the background. `show` is the key of a chart to show beside the window."""
        return run_in_background(_explain(result, name, point, show))

    def addExample(
        self, volume: Node, contour: Node | None, directory: str | Path, patient: str, **arguments: Any
    ) -> Path:
        """Copy a mammogram into a training directory.

        Args:
            volume: The mammogram.
            contour: A segmentation of its blur, or `None` if it is sharp.
            directory: The training directory.
            patient: A code that is the same for all of one patient's images.
            **arguments: `pixel_size`, in mm, if the image does not state it.

        Returns:
            The copy's path.
        """
        return self.startExample(volume, contour, directory, patient, **arguments).wait()

    def startExample(
        self,
        volume: Node,
        contour: Node | None,
        directory: str | Path,
        patient: str,
        pixel_size: float | None = None,
    ) -> Run[Path]:
        """Start `addExample` in the background."""
        arguments = (volume, contour, pixel_size, require_path(directory, "folder"), patient)
        return run_in_background(
            run_task_steps(Call("oncoslice.blur.training_data:add_example", arguments, "Saving the image"))
        )

    def train(self, directory: str | Path, name: str, **arguments: Any) -> Result:
        """Train and install a model. Its report is written to its directory.

        Args:
            directory: The training directory.
            name: The new model's name.
            **arguments: Fields of `BlurTrainingRequest`.

        Returns:
            The training summary.

        Raises:
            OncoSliceError: `name` is invalid or in use.
        """
        return self.startTraining(directory, name, **arguments).wait()

    def startTraining(self, directory: str | Path, name: str, **arguments: Any) -> Run[Result]:
        """Start `train` in the background."""
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"Invalid model name '{name}': expected letters, digits, dots and dashes.")
        store.check_name_unused(name)
        paths = require_path(directory, "folder"), store.get_models_directory() / name
        return run_in_background(_train(BlurTrainingRequest(*paths, **arguments)))

    def load_sample_steps(self, *_arguments: Any) -> Steps[list[Node]]:
        """Add a synthetic exam of four views."""
        call = Call("oncoslice.blur.synthetic:generate_exam", message="Generating a synthetic exam")
        images = yield from run_task_steps(call, requirements=None)
        nodes = yield from add_inputs(
            images, "Synthetic exam", {view: f"Synthetic {view}" for view in images}
        )
        hanging.set_layout(hanging.SINGLE_LAYOUT)
        yield None
        views.show_volume(next(iter(nodes.values())))
        return list(nodes.values())

    def build_report_steps(self, result: SceneResult) -> Steps[Result]:
        """Compute the exam again, unless it is the most recent one."""
        latest = self._latest_exam
        original = (
            latest.original if latest and latest.node is result.node and is_in_scene(result.node) else None
        )
        return original or (yield from run_task_steps(Exam(result.node).build_request()))

    def compute_result_steps(self, request: BlurRequest, show: bool) -> Steps[Exam]:
        """Run `request`, add the exam to the scene and, with `show`, show its most blurred view."""
        with deidentify(request.get_input_paths(), identifiers=request.identifiers):
            sources = dict(get_named_sources(request.images, request.names, request.identifiers))
        result = yield from run_task_steps(request)
        first = next(iter(sources))
        volumes = {f"image_{n}": node for n, node in enumerate(filter(is_node, sources.values()), start=1)}
        scene_result = yield from add_result(
            result, BLUR.name, f"{first if len(sources) == 1 else 'Exam'} MammoBlur", volumes
        )
        exam = self._latest_exam = Exam(scene_result.node, result)
        exam.store_sources(sources, request.model, request.identifiers)
        for index, name in enumerate(exam.rows):
            if show and index == 0:
                yield from exam.show(name)
            elif is_node(sources[name]):
                yield from exam.load(name)
        return exam


def _get_volume_name(volume: Node, identifiers: bool) -> str:
    """Return the node's name, or a pseudonym if Slicer named the node after its DICOM file."""
    name: str = volume.GetName()
    storage = volume.GetStorageNode()
    path = Path((storage and storage.GetFileName()) or "")
    is_file_name = bool(path.stem) and name.startswith(path.stem) and may_be_dicom(path)
    return make_image_pseudonym(path) if is_file_name and not identifiers else name


def _explain(exam: Exam, name: str, point: Node | None, show: str | None) -> Steps[dict[str, Node]]:
    volume, pixel = (yield from exam.load(name)), None
    if point is not None:
        if not (points := read_markup_points(point)):
            raise InputError(f"'{point.GetName()}' has no point yet. Place one on the mammogram.")
        pixel = tuple(Grid.from_image(read_volume_node(volume)).to_indices(points[-1])[:2].tolist())
    result = yield from run_task_steps(exam.build_request(name, explain=True, pixel=pixel))
    window = result.measurements["window"]
    position = f"column {window['column']}, row {window['row']}"
    table = _add_table(result, "spectrum", f"{volume.GetName()} spectrum")
    curves = [column for column in result.tables["spectrum"].columns if column.endswith("_db")]
    probability = f"blur probability {window['probability']:.2f}"
    charts = {
        "spectrum": add_chart(table, "cycles_per_mm", curves, f"Window at {position}: {probability}", "dB"),
        "shap": add_chart(
            table, "cycles_per_mm", ["shap", "shap_error"], f"SHAP at {position}", "Probability"
        ),
    }
    for chart in charts.values():
        chart.SetXAxisTitle(_("Frequency (cycles/mm)"))
        for series in map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes())):
            series.SetName(format_heading(series.GetYColumnName()))
    if show:
        yield from exam.show_window(name, (window["column"], window["row"]), hanging.CHART_LAYOUT)
        hanging.show_chart(charts[show])
    return charts


def _train(request: BlurTrainingRequest) -> Steps[Result]:
    result: Result = yield from run_task_steps(request)
    yield from write_report_steps(result, request.output)
    name = request.output.name
    _add_table(result, "folds", f"{name} folds")
    _add_table(result, "shap", f"{name} SHAP")
    views.show_chart(
        add_chart(_add_table(result, "roc", f"{name} ROC"), "false_rate", ["sensitivity"], "ROC")
    )
    return result


def _add_table(result: Result, key: str, name: str) -> Node:
    node = create_table_node(result.tables[key])
    add_nodes({name: node}, name)
    return node
