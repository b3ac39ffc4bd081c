"""The base classes of the modules' logic, derived from a `TaskSpec`. They contain no widgets."""

import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import qt

from oncoslice.cohort.request import CohortRequest
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import require_path
from oncoslice.core.output_directory import check_writable
from oncoslice.core.task_spec import TaskSpec
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs import pool
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Run, Steps
from oncoslice.jobs.threads import run_in_thread
from oncoslice.models import store
from oncoslice.models.model import Model
from oncoslice.panels.review_logic import Review
from oncoslice.panels.timers import run_in_background, watch_edits
from oncoslice.panels.worker import (
    WORKER_PYTHON,
    collect_diagnostics_steps,
    install_bundle_steps,
    run_task_steps,
    write_report_steps,
)
from oncoslice.reports.folder import PAGE
from oncoslice.results import EditedResult, Result
from oncoslice.scene import application, markups, packages, views
from oncoslice.scene.application import Node, ScriptedLoadableModuleLogic, is_node
from oncoslice.scene.results import MAIN, SceneResult, add_result
from oncoslice.scene.segmentations import read_segmentation_steps
from oncoslice.scene.volume_cache import run_on_volumes
from oncoslice.scene.volumes import get_source_files, get_untransformed_grid


class TaskLogic(ScriptedLoadableModuleLogic):
    """Runs a task on nodes. Each blocking method has a `start...` counterpart that returns a `Run` at once.

    Attributes:
        spec: The task.
        focus_segments: The names of the segments to center the views on, in order of priority.
        measures_in_world: Whether remeasurement applies a segmentation's parent transforms. It must if it
            reads input volumes, which are in world coordinates.
    """

    spec: ClassVar[TaskSpec[Any]]
    focus_segments: ClassVar[tuple[str, ...]] = ()
    measures_in_world: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        if self.spec.remeasure:
            watch_edits(self.spec.name, self.remeasure_steps)

    def run(self, *inputs: Any, **arguments: Any) -> Any:
        """Block until the result is in the scene, and return it. The arguments are those of `start`."""
        return self.start(*inputs, **arguments).wait()

    def start(self, *inputs: Any, show: bool = True, **arguments: Any) -> Run[Any]:
        """Start the task in the background.

        Args:
            *inputs: The task's required parameters and its reference image, images first.
            show: Whether to show the result in the views.
            **arguments: The task's parameters. Images, masks, ROIs and points may be nodes.

        Returns:
            A run whose value is the `SceneResult`.

        Raises:
            InputError: An argument is unknown, missing or invalid.
        """
        parameters = self.spec.inputs | self.spec.options
        names = [name for name, item in parameters.items() if item.required or item.is_reference]
        if len(inputs) > len(names):
            raise InputError(f"Expected only {', '.join(names)} as positional arguments. Name the others.")
        request = self.build_request(**dict(zip(names, inputs, strict=False)), **arguments)
        return run_in_background(self.compute_result_steps(request, show))

    def build_request(self, **arguments: Any) -> Any:
        """Return the task's request for the arguments of `start`. Nodes other than point lists remain."""
        for item in self.spec.options.values():
            for key in {item.name, item.field_name} if item.kind == "point" else ():
                if is_node(node := arguments.get(key)):
                    arguments[key] = list(markups.get_points(node).values())
        return self.spec.build_request(arguments, is_opaque=is_node)

    def compute_result_steps(self, request: Any, show: bool) -> Steps[SceneResult]:
        """Run a request and add its result to the scene.

        Args:
            request: The task's request.
            show: Whether to center the views on the result.

        Returns:
            Steps that return the result in the scene.
        """
        result = yield from self.add_result_steps(request, (yield from run_task_steps(request)))
        if show:
            views.show_segmentation(result.segmentation, result.background, self.focus_segments)
        return result

    def add_result_steps(self, request: Any, result: Result) -> Steps[SceneResult]:
        """Add a result to the scene, with references to its input nodes, named after the first.

        Args:
            request: The request that contains the input nodes.
            result: The result computed for `request`.

        Returns:
            Steps that return the result in the scene.
        """
        parameters = sorted(self.spec.parameters.values(), key=lambda item: not item.is_reference)
        values = {item.name: getattr(request, item.field_name, None) for item in parameters}
        inputs = {name: value for name, value in values.items() if is_node(value)}
        first_input = inputs.get(next(iter(self.spec.inputs)))
        name = self.moduleName if first_input is None else f"{first_input.GetName()} {self.moduleName}"
        return add_result(result, self.spec.name, name, inputs)

    @classmethod
    def remeasure_steps(cls, node: Node) -> Steps[None]:
        """Update the measurements of a result, in a thread of Slicer's process.

        Args:
            node: The result's main node.

        Returns:
            The steps.
        """
        result, keep_overlaps = SceneResult(node), cls.spec.keep_overlaps

        def measure(masks: dict[str, Segmentation]) -> Steps[Result]:
            segmentation, first = masks.pop(MAIN), result.first
            if cls.measures_in_world and node.GetParentTransformNode() is not None:
                segmentation = yield from cls._read_mask_steps(node)
            stored = first["measurements"], first["warnings"], result.model, result.settings

            def measure_edit(inputs: Mapping[str, Any]) -> Any:
                edit = EditedResult(segmentation, *stored, inputs, extra_segmentations=masks)
                return pkgutil.resolve_name(str(cls.spec.remeasure))(edit)

            return (yield from run_on_volumes(measure_edit, result.inputs))

        return result.remeasure_steps(measure, keep_overlaps)

    @classmethod
    def _read_mask_steps(cls, node: Node, source_volume: Node | None = None) -> Steps[Segmentation]:
        read = partial(read_mask, name=node.GetName(), warnings=[], keep_overlaps=cls.spec.keep_overlaps)
        return (yield from run_in_thread(read, (yield from read_segmentation_steps(node, source_volume))))

    def list_models(self) -> dict[str, Model]:
        """Return the installed and bundled models that serve the task, by name."""
        models = store.list_models(self.spec.name, self.spec.model_modalities)
        return {model.card.name: model for model in models}

    def load_sample_steps(self, *arguments: Any) -> Steps[Any]:
        """Generate the module's sample, add it to the scene, and return its nodes."""
        raise NotImplementedError

    def loadSample(self, *arguments: Any) -> Any:
        """Add generated images to the scene, and return them in the form that `run` takes."""
        return self.startSample(*arguments).wait()

    def startSample(self, *arguments: Any) -> Run[Any]:
        """Start `loadSample` in the background."""
        return run_in_background(self.load_sample_steps(*arguments))

    def export(self, result: SceneResult, directory: str | Path, *formats: str) -> list[Path]:
        """Export the current segmentation, aligned with the scan's files regardless of its transforms.

        Args:
            result: The result in the scene.
            directory: The output directory.
            *formats: Any of "seg", "rtstruct" and "nifti" (the default).

        Returns:
            The files written.

        Raises:
            InputError: There is no segmentation, or a DICOM format lacks the scan's DICOM files.
        """
        return self.startExport(result, directory, *formats).wait()

    def startExport(self, result: SceneResult, directory: str | Path, *formats: str) -> Run[list[Path]]:
        """Start `export` in the background.

        Args:
            result: The result in the scene.
            directory: The output directory.
            *formats: Any of "seg", "rtstruct" and "nifti" (the default).

        Returns:
            The run, whose result is the list of files written.

        Raises:
            InputError: `directory` is an empty path.
        """
        return run_in_background(
            self._export(result, require_path(directory, "folder"), formats or ["nifti"])
        )

    def _export(self, result: SceneResult, directory: Path, formats: Collection[str]) -> Steps[list[Path]]:
        from oncoslice.imaging.io.export import LoadedScan

        if result.segmentation is None:
            raise InputError("This result has no segmentation to export.")
        scan = result.background
        if scan is None and set(formats) - {"nifti"}:
            raise InputError("A DICOM export needs the scan that was segmented, which is not in the scene.")
        check_writable(directory)
        source = None if scan is None else LoadedScan(get_source_files(scan), get_untransformed_grid(scan))
        model, edited = result.model, result.edited
        segmentation = yield from self._read_mask_steps(result.segmentation, scan)
        arguments = (segmentation, directory, list(formats), source, model, edited)
        call = Call("oncoslice.reports.exports:write_exports", arguments, "Exporting")
        paths, warnings = yield from run_task_steps(call)
        application.show_warnings(warnings)
        return list(paths)

    def runCohort(self, cases: str | Path, output: str | Path, **arguments: Any) -> Result:
        """Run the task on every case of a cohort.

        Args:
            cases: A directory of cases, a DICOM export or a case list.
            output: The output directory.
            **arguments: The task's options, and fields of `CohortRequest`.

        Returns:
            The cohort's summary or, with `plan_only`, its plan.
        """
        return self.startCohort(cases, output, **arguments).wait()

    def startCohort(self, cases: str | Path, output: str | Path, **arguments: Any) -> Run[Result]:
        """Start `runCohort` in the background.

        Args:
            cases: A directory of cases, a DICOM export or a case list.
            output: The output directory.
            **arguments: The task's options, and fields of `CohortRequest`.

        Returns:
            The run, whose result is the cohort's summary or, with `plan_only`, its plan.

        Raises:
            InputError: `cases` or `output` is an empty path.
        """
        paths = require_path(cases, "cases"), require_path(output, "output")
        return run_in_background(self._run_cohort(paths, arguments), blocks_review=False)

    def _run_cohort(self, paths: tuple[Path, Path], options: dict[str, Any]) -> Steps[Result]:
        settings = {
            item.name: options.pop(item.name) for item in fields(CohortRequest) if item.name in options
        }
        request = CohortRequest(self.spec.name, *paths, **{"options": options, **settings})
        try:
            return (yield from run_task_steps(request))
        finally:
            if not request.plan_only:
                pool.stop_idle_worker()  # It started a child worker, which would keep its memory.

    def review(self, output: str | Path) -> Review:
        """Open a review of a cohort.

        Args:
            output: The cohort's output directory.

        Returns:
            The review, with its first case in the scene.
        """
        return Review(output, self.focus_segments).open()

    installPackages = staticmethod(packages.install_packages)  # noqa: N815

    @staticmethod
    def installOfflineBundle(directory: str | Path) -> list[str]:
        """Install the packages and models that `oncoslice offline prepare` collected.

        Args:
            directory: The bundle.

        Returns:
            Messages that list what was installed.
        """
        return Run(install_bundle_steps(require_path(directory, "the bundle"))).wait()

    @staticmethod
    def getDiagnostics() -> str:
        """Return a description of the installation for a bug report, without identifiers."""
        return Run(collect_diagnostics_steps()).wait()

    @staticmethod
    def setWorkerPython(path: str) -> None:
        """Set the worker's Python executable in the application settings.

        Args:
            path: The executable's path. An empty string selects Slicer's own.
        """
        qt.QSettings().setValue(WORKER_PYTHON, str(path).strip())


class ReportingLogic(TaskLogic):
    """The logic of a module that can write a report for a result in the scene."""

    def build_report_steps(self, result: SceneResult) -> Steps[Result]:
        """Build the content of a result's report. Subclasses must implement this.

        Args:
            result: The result in the scene.

        Returns:
            Steps that return the current state of `result` with its figures, which a scene does not store.
        """
        raise NotImplementedError

    def saveReport(self, result: SceneResult, directory: str | Path) -> Path:
        """Write the current state of a result, as the command line would.

        Args:
            result: The result in the scene.
            directory: The output directory.

        Returns:
            The path of the HTML report.
        """
        return self.startReport(result, directory).wait()

    def startReport(self, result: SceneResult, directory: str | Path) -> Run[Path]:
        """Start `saveReport` in the background.

        Args:
            result: The result in the scene.
            directory: The output directory.

        Returns:
            The run, whose result is the path that `saveReport` returns.

        Raises:
            InputError: `directory` is an empty path.
        """
        return run_in_background(self._write_report(result, require_path(directory, "folder")))

    def _write_report(self, result: SceneResult, directory: Path) -> Steps[Path]:
        check_writable(directory)
        yield from write_report_steps((yield from self.build_report_steps(result)), directory)
        return directory / PAGE
