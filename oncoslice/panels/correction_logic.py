"""Add and remove clicks, for the logic of the segmentation modules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import SimpleITK as sitk

from oncoslice.core.errors import CancelledError, InputError
from oncoslice.corrections.clicks import Click
from oncoslice.corrections.corrector import Corrector
from oncoslice.corrections.masks import Masks
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Run, Steps
from oncoslice.jobs.threads import run_in_thread
from oncoslice.panels.review_logic import Review
from oncoslice.panels.segmentation_logic import SegmentationLogic
from oncoslice.panels.timers import run_in_background
from oncoslice.panels.worker import run_task_steps
from oncoslice.results import Result
from oncoslice.scene import edits as scene_edits
from oncoslice.scene.application import Node, is_in_scene
from oncoslice.scene.application import tr as _
from oncoslice.scene.corrections import get_history
from oncoslice.scene.results import SceneResult


@dataclass(frozen=True)
class CorrectionTarget:
    """A segmentation node with its scans, and its result unless it is a cohort's stored segmentation."""

    node: Node
    inputs: Mapping[str, Node]
    result: SceneResult | None

    @classmethod
    def from_source(cls, source: SceneResult | Review) -> "CorrectionTarget":
        """Return the target of a result, or of a review's open case.

        Args:
            source: The result or the review.

        Returns:
            The target.

        Raises:
            InputError: `source` has no segmentation in the scene.
        """
        node = source.nodes.segmentation if isinstance(source, Review) else source.segmentation
        if node is None or not is_in_scene(node):
            raise InputError(_("There is no segmentation to correct."))
        if isinstance(source, Review) and not node.GetAttribute(scene_edits.TASK):
            return cls(node, {k: scan for k, scan in source.nodes.volumes.items() if is_in_scene(scan)}, None)
        result = SceneResult(node)
        return cls(node, result.inputs, result)


class CorrectionLogic(SegmentationLogic):
    """The logic of a module whose outlines can be corrected with clicks."""

    def build_corrector_steps(self, target: CorrectionTarget, structure: str) -> Steps[Corrector]:
        """Build the task's corrector from cached scans. Subclasses must implement this.

        Args:
            target: The segmentation and its scans.
            structure: The result of `select_structure`.

        Returns:
            Steps that return the corrector.
        """
        raise NotImplementedError

    def select_structure(self, target: CorrectionTarget, masks: Masks, segment: str | None) -> str:
        """Return the `structure` of a click. By default, the position of a click selects its segment.

        Args:
            target: The segmentation and its scans.
            masks: Its segments.
            segment: The name that the user gave, if any.

        Returns:
            The structure.

        Raises:
            InputError: `segment` is invalid.
        """
        if segment:
            raise InputError(f"Invalid segment {segment!r}: expected None, as the point selects the lesion.")
        return ""

    def add_result_steps(self, request: Any, result: Result) -> Steps[SceneResult]:
        """Also start to record the manual edits of the result, which clicks preserve."""
        assert result.segmentation is not None
        masks: Masks = yield from run_in_thread(dict, result.segmentation.iterate_masks())
        scene_result = yield from super().add_result_steps(request, result)
        get_history(scene_result.node, masks)
        return scene_result

    def addPoint(
        self, result: SceneResult | Review, point: Sequence[float], segment: str | None = None
    ) -> str:
        """Add the missed tumor around a point to an outline.

        Args:
            result: A result in the scene, or a review, whose open case is corrected.
            point: The point, in RAS.
            segment: For a glioma, the compartment to correct. By default, the enhancing tumor.

        Returns:
            A description of the change.

        Raises:
            InputError: `point` is outside the scan, or the segmentation has a parent transform.
        """
        return self.startCorrection(result, point, True, segment).wait()

    def removePoint(
        self, result: SceneResult | Review, point: Sequence[float], segment: str | None = None
    ) -> str:
        """Remove the error around a point from an outline. The arguments are those of `addPoint`."""
        return self.startCorrection(result, point, False, segment).wait()

    def startCorrection(
        self, result: SceneResult | Review, point: Sequence[float], is_add: bool, segment: str | None = None
    ) -> Run[str]:
        """Start `addPoint` or, unless `is_add`, `removePoint` in the background."""
        try:
            (lps,) = self.spec.options["add_point"].convert([tuple(point)])
        except (ValueError, TypeError):
            raise InputError(f"Invalid point {point!r}: expected three numbers, R,A,S.") from None
        return run_in_background(self._correct(CorrectionTarget.from_source(result), lps, is_add, segment))

    def startPreparingCorrection(self, result: SceneResult | Review) -> Run[None]:
        """Cache the scans and load the network in the worker, so that the first click is fast."""
        return run_in_background(self._prepare(CorrectionTarget.from_source(result)))

    def undoClick(self, result: SceneResult | Review) -> None:
        """Undo the last add or remove click, and keep later edits of other voxels.

        Args:
            result: A result in the scene, or a review.

        Raises:
            InputError: There is no click to undo.
        """
        get_history(CorrectionTarget.from_source(result).node).undo_click()
        scene_edits.flush_edits()

    def _prepare(self, target: CorrectionTarget) -> Steps[None]:
        yield from self.build_corrector_steps(target, self.select_structure(target, {}, None))
        yield from run_task_steps(
            Call("oncoslice.corrections.network:preload_model", (), "Loading the model")
        )

    def _correct(
        self, target: CorrectionTarget, point: tuple[float, ...], is_add: bool, segment: str | None
    ) -> Steps[str]:
        history = get_history(target.node)
        state = history.read_state()
        click = Click(point, is_add, self.select_structure(target, state.masks, segment))
        corrector = yield from self.build_corrector_steps(target, click.structure)
        call = Call(
            "oncoslice.corrections.corrector:find_click_edits", (corrector, state, click), "Correcting"
        )
        edits = yield from run_task_steps(call)
        if not is_in_scene(target.node):
            raise CancelledError(
                _("The segmentation was removed from the scene, so the click was discarded.")
            )
        if not edits:
            return str(_("That point is outlined already.") if is_add else _("That point is not outlined."))
        history.apply_click(click, edits)
        scene_edits.flush_edits()
        edit = edits[-1 if is_add else 0]
        volume_ml = sitk.GetArrayViewFromImage(edit.voxels).sum() * state.grid.spacing.prod() / 1000
        message = _("Added {volume} mL to {name}.") if is_add else _("Removed {volume} mL from {name}.")
        return str(message.format(volume=f"{volume_ml:.2f}", name=edit.segment.name))
