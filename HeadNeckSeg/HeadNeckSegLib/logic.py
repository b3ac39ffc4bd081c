"""HeadNeckSeg's logic."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from HeadNeckSegLib.lesion_editing import LesionEditingLogic
from oncoslice.core.errors import CancelledError, InputError
from oncoslice.headneck.correction import LesionCorrector
from oncoslice.headneck.cropping import downsample_ct
from oncoslice.headneck.request import HEADNECK, ClickRequest, EarlierRun, HeadNeckRequest
from oncoslice.headneck.structures import INCLUDED_SEGMENTS_KEY
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Run, Steps
from oncoslice.panels.correction_logic import CorrectionLogic, CorrectionTarget
from oncoslice.panels.timers import run_in_background
from oncoslice.panels.worker import run_task_steps, warm_up
from oncoslice.results import Result
from oncoslice.scene import markups, segmentations, views
from oncoslice.scene.application import Node, is_in_scene, is_node
from oncoslice.scene.application import tr as _
from oncoslice.scene.inputs import add_inputs
from oncoslice.scene.results import SceneResult
from oncoslice.scene.segmentations import read_cropped_mask
from oncoslice.scene.volume_cache import get_cached_volume_steps
from oncoslice.scene.volumes import set_suv_units

SAMPLE_NAMES = {"ct": "Synthetic CT", "pet": "Synthetic PET"}


class HeadNeckSegLogic(LesionEditingLogic, CorrectionLogic):
    """Segments and measures lesions on PET/CT.

    Example:
        result = logic.run(pet=getNode("PET"), ct=getNode("CT"), point=(-14, 30, -178))
        logic.addLesion(result, (38, -4, -206))
        logic.removePoint(result, (-14, 30, -170))
    """

    spec = HEADNECK
    measures_in_world = True

    def build_request(self, **arguments: Any) -> HeadNeckRequest:
        """Omit the figures, which are drawn only when a report is saved."""
        return super().build_request(**{"with_figures": False, **arguments})

    def addLesion(self, result: SceneResult, point: Sequence[float], **arguments: Any) -> SceneResult:
        """Add a lesion to a result, preserving its edits. A point in a lesion's missed part extends it.

        Args:
            result: The result in the scene.
            point: A point in the lesion, in RAS.
            **arguments: Options, as for `start`.

        Returns:
            The same result.

        Raises:
            InputError: There is no new lesion at `point`, or the segmentation has a parent transform.
        """
        return self.startLesion(result, point, **arguments).wait()

    def startLesion(self, result: SceneResult, point: Sequence[float], **arguments: Any) -> Run[SceneResult]:
        """Start `addLesion` in the background."""
        if result.node.GetParentTransformNode() is not None:
            raise InputError("Harden the transform of the result's segmentation before adding a lesion.")
        return run_in_background(self._add_lesion(result, {"point": point, **arguments}))

    def startPreparing(self, pet: Node, ct: Node | None) -> Run[ClickRequest]:
        """Start the worker and cache the scans, so that the first click is fast."""
        warm_up(str(HEADNECK.warm_up))
        return run_in_background(self._build_click_request(HeadNeckRequest(pet, ct)))

    def build_corrector_steps(self, target: CorrectionTarget, structure: str) -> Steps[LesionCorrector]:
        """Use the cached PET and, if there is one, the downsampled CT."""
        if "pet" not in target.inputs:
            raise InputError(_("This needs the result's PET, which is not in the scene."))
        pet, ct = (yield from get_cached_volume_steps(target.inputs["pet"]))[0], None
        if "ct" in target.inputs:
            ct = (yield from get_cached_volume_steps(target.inputs["ct"], downsample_ct))[0]
        settings = target.result.settings if target.result else {}
        return LesionCorrector(pet, ct, settings.get(INCLUDED_SEGMENTS_KEY, ()))

    def findBox(self, pet: Node) -> Node:
        """Add an ROI around the head and neck in `pet`, to adjust and pass as `roi`."""
        return self.startBox(pet).wait()

    def startBox(self, pet: Node) -> Run[Node]:
        """Start `findBox` in the background."""
        return run_in_background(_find_box(pet))

    def load_sample_steps(self, *_arguments: Any) -> Steps[dict[str, Node]]:
        """Add a synthetic PET/CT with two lesions."""
        call = Call("oncoslice.headneck.synthetic:generate_patient", message="Generating a synthetic patient")
        images = yield from run_task_steps(call, requirements=None)
        nodes = yield from add_inputs(images, "Synthetic PET/CT", SAMPLE_NAMES)
        set_suv_units(nodes["pet"])
        views.show_only(None)
        views.show_fused(nodes["ct"], nodes["pet"])
        return nodes

    def build_report_steps(self, result: SceneResult) -> Steps[Result]:
        """Measure the current segmentation again, with figures."""
        return (
            yield from run_task_steps(
                HeadNeckRequest(**_get_continuation_fields(result), mask=result.segmentation)
            )
        )

    def compute_result_steps(self, request: HeadNeckRequest, show: bool) -> Steps[SceneResult]:
        """Use the cached scans for points, and show the result on the fused PET/CT."""
        has_nodes = is_node(request.pet) and (request.ct is None or is_node(request.ct))
        if request.points and request.mask is None and has_nodes and not request.corrections.list_clicks():
            click_request = yield from self._build_click_request(request)
            result = yield from self.add_result_steps(request, (yield from run_task_steps(click_request)))
            result.original = None
            assert click_request.grid is not None
            segmentations.set_reference_grid(result.node, click_request.grid)
        else:
            result = yield from super().compute_result_steps(request, show=False)
        views.show_only(result.segmentation)
        if show:
            if has_nodes and request.ct is None:
                views.show_volume(request.pet)
            elif has_nodes:
                views.show_fused(request.ct, request.pet)
            views.show_segmentation(result.segmentation, None)
        return result

    def _build_click_request(self, request: HeadNeckRequest) -> Steps[ClickRequest]:
        """Use cached scans: sending a full CT to the worker takes longer than segmenting a lesion."""
        pet, grid = yield from get_cached_volume_steps(request.pet)
        if request.ct is None:
            return replace(ClickRequest(**vars(request)), pet=pet, grid=grid)
        ct, grid = yield from get_cached_volume_steps(request.ct, downsample_ct)
        if request.model and not (
            (model := self.list_models().get(request.model)) and model.card.needs_point
        ):
            ct = request.ct
        return replace(ClickRequest(**vars(request)), pet=pet, ct=ct, grid=grid)

    def _add_lesion(self, result: SceneResult, arguments: dict[str, Any]) -> Steps[SceneResult]:
        mask = read_cropped_mask(result.node) if result.node.GetSegmentation().GetNumberOfSegments() else None
        request = self.build_request(**_get_continuation_fields(result), mask=mask, **arguments)
        extended_result = yield from run_task_steps((yield from self._build_click_request(request)))
        if not is_in_scene(result.node):
            raise CancelledError("The result was removed from the scene, so the new lesion was discarded.")
        if extended_result.segmentation is None:
            yield from self._correct(CorrectionTarget.from_source(result), request.points[0], True, None)
            return result
        segmentations.add_last_segment(result.node, extended_result.segmentation)
        result.replace_result(extended_result)
        return result


def _get_continuation_fields(result: SceneResult) -> dict[str, Any]:
    """Return the fields of a request that continues from `result`."""
    inputs = result.inputs
    if "pet" not in inputs or ("ct" not in inputs and result.background is None):
        raise InputError("This needs the result's PET and CT, which are not both in the scene.")
    edited = result.edited or result.first["measurements"]["edited"]
    earlier = EarlierRun(result.model, result.settings, tuple(result.first["warnings"]), edited)
    return {"pet": inputs["pet"], "ct": inputs.get("ct"), "earlier": earlier}


def _find_box(pet: Node) -> Steps[Node]:
    call = Call("oncoslice.headneck.roi:suggest_roi", (pet,), "Finding the head")
    box = yield from run_task_steps(call, requirements=None)
    views.jump_to_point(box.center)
    return markups.add_roi(box, "Head and neck")
