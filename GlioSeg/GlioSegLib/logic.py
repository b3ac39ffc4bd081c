"""GlioSeg's logic."""

from typing import Any

from GlioSegLib.correction import GliomaCorrectionLogic
from oncoslice.core.errors import InputError
from oncoslice.glioma.compartments import CAVITY, COMPARTMENTS, CORE, ENHANCING
from oncoslice.glioma.request import GLIOMA, EarlierRun, GliomaRequest, GliomaTrainRequest
from oncoslice.glioma.study import PRIOR_SEGMENTATION
from oncoslice.imaging.io.read import read_mask
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Steps
from oncoslice.panels.worker import run_task_steps
from oncoslice.results import Result
from oncoslice.scene import views
from oncoslice.scene.application import Node
from oncoslice.scene.inputs import add_inputs
from oncoslice.scene.results import SceneResult
from oncoslice.scene.time_points import show_time_points

PREOP_SEGMENTATION = "preop_segmentation"
SAMPLE_NAMES = {
    "t1ce": "Synthetic post-op T1ce",
    "t1": "Synthetic post-op T1",
    "flair": "Synthetic post-op FLAIR",
    "preop_t1ce": "Synthetic pre-op T1ce",
    "t2": "Synthetic post-op T2",
    "preop_mask": "Synthetic pre-op mask",
}


class GlioSegLogic(GliomaCorrectionLogic):
    """Segments and measures a glioma.

    Example:
        result = GlioSegLogic().run(t1ce=getNode("T1ce"), flair=getNode("FLAIR"), stage="preop")
    """

    spec = GLIOMA
    train_request = GliomaTrainRequest
    focus_segments = tuple(COMPARTMENTS[key].name for key in (ENHANCING, CORE, CAVITY))

    def load_sample_steps(self, *_: Any) -> Steps[dict[str, Node]]:
        """Add a synthetic post-operative study, with its pre-operative scan and mask."""
        call = Call("oncoslice.glioma.synthetic:generate_patient", message="Generating a synthetic patient")
        images = yield from run_task_steps(call, requirements=None)
        images["preop_mask"] = read_mask(images["preop_mask"], "Pre-op mask", [])
        nodes = yield from add_inputs(images, "Synthetic patient", SAMPLE_NAMES)
        views.show_only(None)
        views.show_volume(nodes["t1ce"])
        return nodes

    def showTimePoints(self, result: SceneResult) -> None:
        """Show a follow-up beside its prior scan, in linked views.

        Args:
            result: A result with a prior scan.

        Raises:
            InputError: `result` has no prior scan, or one of its scans or segmentations was deleted.
        """
        outline = result.extra_segmentations.get(PRIOR_SEGMENTATION)
        current, prior = (result.background, result.segmentation), (result.inputs.get("prior_t1ce"), outline)
        if None in (*current, *prior):
            raise InputError("The comparison needs both T1ce volumes and both segmentations in the scene.")
        views.show_segmentation(result.segmentation, result.background, self.focus_segments)
        show_time_points(current, prior, result.first["measurements"]["study"]["prior"]["transform"])

    def build_report_steps(self, result: SceneResult) -> Steps[Result]:
        """Measure the current segmentations again, unless the original result is still valid."""
        if not result.edited and result.original is not None:
            return result.original
        if "t1ce" not in result.inputs:
            raise InputError("The report needs the result's T1ce volume, which is not in the scene.")
        earlier = EarlierRun(result.first["measurements"], result.model, result.edited, result.settings)
        inputs: dict[str, Node] = result.inputs | {"mask": result.segmentation, "roi": None}
        if PREOP_SEGMENTATION in result.extra_segmentations:
            inputs["preop_mask"] = result.extra_segmentations[PREOP_SEGMENTATION]
        if PRIOR_SEGMENTATION in result.extra_segmentations:
            inputs["prior_mask"] = result.extra_segmentations[PRIOR_SEGMENTATION]
        stage, keep_aligned = earlier.measurements["stage"], "brain_mask" in result.maps
        request = GliomaRequest(**inputs, stage=stage, keep_aligned=keep_aligned, earlier=earlier)
        return (yield from run_task_steps(request))
