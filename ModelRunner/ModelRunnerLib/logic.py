"""ModelRunner's logic."""

import re
from dataclasses import replace
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.inference.request import SEGMENT, SegmentRequest
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Steps
from oncoslice.models import store
from oncoslice.models.model import Model
from oncoslice.panels.segmentation_logic import SegmentationLogic
from oncoslice.panels.worker import run_task_steps
from oncoslice.results import EditedResult, Result
from oncoslice.scene import views
from oncoslice.scene.application import Node, is_node
from oncoslice.scene.inputs import add_inputs
from oncoslice.scene.results import SceneResult, add_result

SAMPLE_MODEL = "glioma-starter"


class ModelRunnerLogic(SegmentationLogic):
    """Runs any segmentation model.

    Example:
        result = ModelRunnerLogic().run({"ct": getNode("CT"), "pet": getNode("SUV")}, "my-model")
    """

    spec = SEGMENT

    def build_request(self, **arguments: Any) -> Any:
        """Return the request. The inputs are nodes by name, or the node of a model's only input."""
        for key in (key for key in ("input", "inputs") if is_node(arguments.get(key))):
            arguments[key] = {"": arguments[key]}
        return self.spec.build_request(arguments, is_opaque=lambda value: isinstance(value, dict))

    def add_result_steps(self, request: SegmentRequest, result: Result) -> Steps[SceneResult]:
        """Add a result to the scene, with references to its input nodes in the order of the channels."""
        # The worker reads the card, since a model that is not installed may need torch for that.
        call = Call("oncoslice.inference.pipeline:order_inputs", (request.model, list(request.inputs)))
        names = yield from run_task_steps(call)
        sources = {re.sub(r"\W", "_", key): request.inputs[name] for key, name in names.items()}
        nodes: dict[str, Node] = {key: source for key, source in sources.items() if is_node(source)}
        title = " ".join([*(node.GetName() for node in list(nodes.values())[:1]), self.moduleName])
        return (yield from add_result(result, self.spec.name, title, nodes))

    def list_models(self) -> dict[str, Model]:
        """Return the models that segment a volume without a prompt, by name."""
        models = (m for m in store.list_models() if m.card.segments and not m.card.needs_point)
        return {model.card.name: model for model in models if model.card.outputs.kind != "probability"}

    def load_sample_steps(self, *_: Any) -> Steps[dict[str, Node]]:
        """Add a synthetic pre-operative scan, by its name in the model `SAMPLE_MODEL`."""
        call = Call("oncoslice.glioma.synthetic:generate_patient", message="Generating a synthetic patient")
        images = yield from run_task_steps(call, requirements=None)
        nodes = yield from add_inputs(
            {"t1ce": images["preop_t1ce"]}, "Synthetic patient", {"t1ce": "Synthetic T1ce"}
        )
        views.show_only(None)
        views.show_volume(nodes["t1ce"])
        return nodes

    def build_report_steps(self, result: SceneResult) -> Steps[Result]:
        """Measure the current segmentation again, unless the original result is still valid."""
        if not result.edited and result.original is not None:
            return result.original
        if result.background is None:
            raise InputError("The report needs the result's first input, which is not in the scene.")
        segmentation, first = (yield from self._read_mask_steps(result.segmentation)), result.first
        stored = first["measurements"], first["warnings"], result.model, result.settings
        edit = EditedResult(segmentation, *stored, result.inputs)
        report = yield from run_task_steps(Call(str(self.spec.remeasure), (edit,), "Measuring"))
        return replace(report, model=result.model, settings=result.settings, warnings=result.warnings)
