"""The HeadNeckSeg panel."""

from collections.abc import Callable
from typing import Any

from HeadNeckSegLib.lesion_section import LesionSection
from HeadNeckSegLib.logic import HeadNeckSegLogic
from oncoslice.core.errors import InputError
from oncoslice.headneck.input_suggestion import VolumeSummary, suggest_pair
from oncoslice.headneck.model_selection import select_petct_model
from oncoslice.headneck.synthetic import PRIMARY
from oncoslice.jobs.run import Run
from oncoslice.models.model import Model
from oncoslice.panels import widgets
from oncoslice.panels.correction_logic import CorrectionTarget
from oncoslice.panels.correction_section import CorrectionPanel
from oncoslice.panels.model_chooser import ModelChooser
from oncoslice.panels.pages import CASE, REVIEW
from oncoslice.panels.review_logic import Review
from oncoslice.panels.run_controls import RunControls
from oncoslice.panels.train_section import TrainSection
from oncoslice.scene import markups, views
from oncoslice.scene.application import VOLUME, Node, is_in_scene
from oncoslice.scene.application import tr as _
from oncoslice.scene.folders import get_parent_folder
from oncoslice.scene.results import SceneResult
from oncoslice.scene.segmentations import get_segment_center
from oncoslice.scene.volumes import get_minimum_value


class HeadNeckSegWidget(CorrectionPanel):
    """Segments lesions on PET/CT, from clicks or automatically."""

    logic_class = HeadNeckSegLogic

    def build(self) -> None:
        """Add HeadNeckSeg's sections."""
        self._point_observers: list[Callable[[], None]] = []
        self._observed_points: Node | None = None
        tooltip = _("Generate a PET/CT with two lesions in the neck. It is not a real patient.")
        self.add_parameters(self.add_inputs_section(_("Load a synthetic patient"), tooltip), ["pet", "ct"])
        settings = self.add_settings_section()
        self.add_parameters(settings, ["method", "threshold"])
        self.models = ModelChooser(self, settings, self._get_default_model)
        self.click_button = widgets.create_button(
            _("Click in lesions"),
            _("Each click in a view outlines a lesion and adds it to the result. Right-click to stop."),
            self._start_placing,
            "Alt+3",
        )
        self.fuse_button = widgets.create_button(
            _("Show fused"),
            _("Overlay the PET on the CT."),
            lambda: views.show_fused(self.form["ct"], self.form["pet"]),
        )
        self._click_section = self.form.add_section(pages=(CASE, REVIEW))
        self._click_section.add_row(widgets.create_row(self.click_button, self.fuse_button))
        self.missing_ct_label = self._click_section.add_row(widgets.create_label())
        self.add_run_sections(_("Make a new result from all the points or, with none, by the model alone."))
        self.box_button = widgets.create_button(
            _("Find the neck"),
            _("Put a box below the brain, to check and adjust before an automatic run."),
            lambda: self.controls.start_run(lambda: self.logic.startBox(self.form["pet"]), self._use_box),
        )
        self.advanced.add_row(self.box_button)
        self.lesion_section = LesionSection(self)
        self.training = TrainSection(self, "primary=1; nodes=2")

    def refresh(self) -> None:
        """Enable the buttons, and observe the selected point list."""
        super().refresh()
        self.click_button.enabled = self._get_scan_error() is None
        self.fuse_button.enabled = self.click_button.enabled and self.form["ct"] is not None
        hint = _("This case has no CT, which the model needs. Choose a threshold on the Case tab.")
        needs_ct = self._get_review() is not None and self.form["ct"] is None and self._uses_model()
        widgets.set_label_text(self.missing_ct_label, hint if needs_ct else "")
        self.box_button.enabled = self.form["pet"] is not None
        self._click_section.set_visible(self.form.pages.current != REVIEW or self._get_review() is not None)
        self._observe_points(self.form["points"])

    def on_patient_changed(self) -> None:
        """Discard the clicks on the previous scans. In a review, clicking continues on the next case."""
        points, self._observed_points = self._observed_points, None
        was_placing = points is not None and markups.is_placing(points)
        markups.stop_placing()
        self.corrections.queue.clear()
        if self.form.pages.current == REVIEW and points is not None and is_in_scene(points):
            points.SetDisplayVisibility(False)
            if was_placing:
                self.corrections.queue.append(self.corrections.controls, self._start_placing, lambda _: None)

    def on_restored(self) -> None:
        """Discard the clicks in the previous scene."""
        super().on_restored()
        self.corrections.queue.clear()

    def cleanup(self) -> None:
        """Also stop handling clicks."""
        self._observe_points(None)
        self.lesion_section.stop_placing()
        super().cleanup()

    def _observe_points(self, node: Node | None) -> None:
        while self._point_observers:
            self._point_observers.pop()()
        if node is not None:
            self._observed_points = node
            self._point_observers = markups.observe_points(node, self._queue_click, self._update_timer.start)

    def get_validation_error(self) -> str | None:
        """Require both scans, and points unless there is a mask or an automatic model."""
        if scan_error := self._get_scan_error():
            return scan_error
        if self._has_points() or self.form["mask"] is not None:
            return self.models.get_validation_error() if self._uses_model() else None
        if not self._uses_model():
            return (
                None if self.form["roi"] else _("Click in a lesion: a threshold needs a point or a region.")
            )
        if not self.form["model"] and self._get_default_model().card.needs_point:
            return _("Click in a lesion, or choose a model that finds lesions by itself.")
        return self.models.get_validation_error()

    def get_arguments(self) -> dict[str, Any]:
        """Omit the options that the selected method, ROI or mask makes inapplicable."""
        arguments = super().get_arguments()
        return arguments | {
            "model": arguments.get("model") if self._uses_model() else None,
            "method": "model" if "threshold" in arguments else arguments["method"],
            "whole_scan": arguments["whole_scan"] and "roi" not in arguments,
            "segment": arguments.get("segment") if "mask" in arguments else None,
        }

    def _uses_model(self) -> bool:
        return self.form["method"] == "model" and not self.form["threshold"].strip()

    def _get_scan_error(self) -> str | None:
        if self.form["pet"] is None:
            return _("Choose the PET and the CT, or load the synthetic patient.")
        if self.form["ct"] is None and self._uses_model() and self.form["mask"] is None:
            return _("Choose the PET and the CT, or a threshold, which needs no CT.")
        return _("PET and CT are the same volume.") if self.form["pet"] is self.form["ct"] else None

    def _has_points(self) -> bool:
        return self.form["points"] is not None and bool(markups.get_points(self.form["points"]))

    def _get_default_model(self) -> Model:
        try:
            return select_petct_model(None, self._has_points())
        except InputError:
            return select_petct_model(None, has_points=True)

    def _get_review(self) -> Review | None:
        source = self.corrections.get_source()
        return source if isinstance(source, Review) else None

    def _get_click_controls(self) -> RunControls:
        return self.corrections.controls if self.form.pages.current == REVIEW else self.controls

    def _start_placing(self) -> None:
        if self._get_scan_error():
            return
        pet, ct = self.form["pet"], self.form["ct"]
        if self.form["points"] is None:
            self.form["points"] = markups.add_point_list(f"{pet.GetName()} lesion points")
        markups.start_placing(self.form["points"])
        self._get_click_controls().start_run(lambda: self.logic.startPreparing(pet, ct))

    def _queue_click(self, point_id: str) -> None:
        """A point that yields no lesion is removed from the list."""
        points, controls = self.form["points"], self._get_click_controls()

        def start_click() -> Run[SceneResult] | None:
            if (
                points is not self.form["points"]
                or (point := markups.get_points(points).get(point_id)) is None
            ):
                return None
            return self._start_click(point).on_done(
                lambda done: markups.remove_point(points, point_id) if done.error else None
            )

        def show_result(result: SceneResult) -> None:
            self.results.select(result)
            if controls is not self.controls:  # The Review page has no Result section.
                controls.set_status(result.finding)
            views.center_3d_views(result.segmentation)

        if self._is_entered and self._get_scan_error() is None:
            self.corrections.queue.append(controls, start_click, show_result)

    def _start_click(self, point: tuple[float, ...]) -> Run[SceneResult]:
        """Extend the displayed segmentation of these scans: the one under review, or the selected result."""
        pet, ct, mask, result = self.form["pet"], self.form["ct"], self.form["mask"], self.results.result
        arguments = self.get_arguments()
        options = {k: v for k, v in arguments.items() if k not in ("pet", "ct", "mask", "point", "segment")}
        options["whole_scan"] = False
        if review := self._get_review():
            target = CorrectionTarget.from_source(review)
            result, mask = target.result, None if get_segment_center(target.node) is None else target.node
        if result and result.inputs.get("pet") is pet and result.inputs.get("ct") is ct:
            return self.logic.startLesion(result, point, **options)
        segments = arguments["segment"] if mask is self.form["mask"] else None  # Only for the user's mask.
        return self.logic.start(pet, ct, point=point, mask=mask, segment=segments, show=False, **options)

    def suggest_inputs(self) -> dict[str, Node]:
        """Pair a PET with the CT of its study."""
        nodes, pet = self.get_candidate_nodes(*VOLUME), self.form["pet"]
        if "pet" in self.chosen and pet not in nodes:
            return {"ct": self.form["ct"]}
        volumes = [
            VolumeSummary(n.GetName() or "", get_parent_folder(n), get_minimum_value(n)) for n in nodes
        ]
        indices = suggest_pair(volumes, nodes.index(pet) if "pet" in self.chosen else None)
        return {key: nodes[i] for key, i in zip(("pet", "ct"), indices, strict=True) if i is not None}

    def use_sample(self, nodes: dict[str, Node]) -> None:
        """Also center the views on the primary tumor."""
        super().use_sample(nodes)
        self.form["ct"] = nodes["ct"]
        views.jump_to_point(PRIMARY.center)

    def _use_box(self, roi: Node) -> None:
        self.form["roi"] = roi
