"""Training and comparison with a reference, for the logic of the segmentation modules."""

from pathlib import Path
from typing import Any, ClassVar

from oncoslice.core.filesystem import require_path
from oncoslice.core.progress import ProgressEvent
from oncoslice.evaluation.request import AgreementRequest, Scoring
from oncoslice.jobs.run import Run, Steps
from oncoslice.models.store import list_models
from oncoslice.panels.logic import ReportingLogic
from oncoslice.panels.timers import run_in_background
from oncoslice.panels.worker import run_task_steps, write_report_steps
from oncoslice.results import Result, Table
from oncoslice.scene import views
from oncoslice.scene.application import Node, is_in_scene
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.packages import TRANSFORMERS
from oncoslice.scene.results import SceneResult, add_result
from oncoslice.scene.tables import add_chart, create_table_node, fill_table, fit_chart
from oncoslice.training.request import TrainRequest

CURVE_COLUMNS = ("Step", "Loss", "Validation Dice")


class SegmentationLogic(ReportingLogic):
    """The logic of a module whose models can be trained, and whose results can be evaluated."""

    train_request: ClassVar[type[TrainRequest]] = TrainRequest

    def train(self, data: str | Path, output: str | Path, **arguments: Any) -> Result:
        """Train and install a model, and plot its learning curves.

        Args:
            data: The labeled cases.
            output: The model's directory.
            **arguments: Fields of `TrainRequest`.

        Returns:
            The training summary.
        """
        return self.startTraining(data, output, **arguments).wait()

    def startTraining(self, data: str | Path, output: str | Path, **arguments: Any) -> Run[Result]:
        """Start `train` in the background.

        Args:
            data: The labeled cases.
            output: The model's directory.
            **arguments: Fields of `TrainRequest`. `install` defaults to `True`.

        Returns:
            The run, whose result is the training summary.

        Raises:
            InputError: `data` or `output` is an empty path.
        """
        paths = require_path(data, "data"), require_path(output, "output")
        request = self.train_request(*paths, **{"install": True, **arguments})
        return run_in_background(_train(request), blocks_review=False).on_update(
            _TrainingChart(request.directory.name).add_point
        )

    def compare(self, segmentation: Node, reference: Node, **scoring: Any) -> SceneResult:
        """Add a table of agreement metrics to the scene.

        Args:
            segmentation: The segmentation or label map to evaluate.
            reference: The ground truth.
            **scoring: Fields of `Scoring`.

        Returns:
            The result in the scene.
        """
        return self.startComparison(segmentation, reference, **scoring).wait()

    def startComparison(self, segmentation: Node, reference: Node, **scoring: Any) -> Run[SceneResult]:
        """Start `compare` in the background.

        Args:
            segmentation: The segmentation or label map to evaluate.
            reference: The ground truth.
            **scoring: Fields of `Scoring`.

        Returns:
            The run, whose result is the comparison in the scene.
        """
        return run_in_background(_compare(AgreementRequest(reference, segmentation, Scoring(**scoring))))


def _train(request: TrainRequest) -> Steps[Result]:
    networks = [
        model.card.network.architecture for model in list_models() if model.card.name == request.fine_tune
    ]
    requirements = TRANSFORMERS if {request.network, *networks} & {"unetr", "swinunetr"} else ()
    result: Result = yield from run_task_steps(request, requirements)
    yield from write_report_steps(result, request.directory)
    return result


def _compare(request: AgreementRequest) -> Steps[SceneResult]:
    nodes: dict[str, Node] = {"segmentation": request.prediction, "reference": request.reference}
    result = yield from run_task_steps(request, requirements=None)
    name = " against ".join(node.GetName() for node in nodes.values())
    return (yield from add_result(result, "agreement", name, nodes))


class _TrainingChart:
    """A table and a chart of the learning curves. The steps of consecutive folds are concatenated."""

    def __init__(self, name: str) -> None:
        self._name = f"{name} training"
        self._node: Node = None
        self._chart: Node = None
        self._table = Table(self._name, CURVE_COLUMNS, [])
        self._steps: dict[float, float] = {}

    def add_point(self, event: ProgressEvent) -> None:
        if "dice" not in (values := event.values):
            return
        self._steps[values["fold"]] = values["step"]
        self._table.rows.append((sum(self._steps.values()), values["loss"], values["dice"]))
        if self._node is None:
            self._node = create_table_node(self._table)
            add_nodes({f"{self._name} curves": self._node}, self._name)
            self._chart = add_chart(self._node, CURVE_COLUMNS[0], CURVE_COLUMNS[1:], self._name)
        rows: list[Any] = self._table.rows
        steps, losses, dices = zip(*rows, strict=True)
        fit_chart(self._chart, steps, losses + dices)  # First, since only a change to the table repaints.
        if is_in_scene(self._node):
            fill_table(self._node, self._table)
            if len(steps) == 2:  # VTK logs an error for a line with one point.
                views.show_chart(self._chart)
