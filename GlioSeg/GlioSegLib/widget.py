"""The GlioSeg panel."""

from itertools import combinations

from GlioSegLib.logic import PREOP_SEGMENTATION, GlioSegLogic
from oncoslice.core.errors import OncoSliceError
from oncoslice.glioma import model_selection
from oncoslice.glioma.compartments import CAVITY, COMPARTMENTS, CORE, ENHANCING, FLAIR
from oncoslice.glioma.input_suggestion import InputCandidate, suggest_inputs, suggest_prior_inputs
from oncoslice.glioma.request import GLIOMA
from oncoslice.glioma.study import PRIOR_SEGMENTATION
from oncoslice.panels import widgets
from oncoslice.panels.correction_section import CorrectionPanel
from oncoslice.panels.messages import get_caption
from oncoslice.panels.model_chooser import ModelChooser
from oncoslice.panels.pages import CASE, COHORT, TRAIN
from oncoslice.panels.train_section import TrainSection
from oncoslice.scene import views
from oncoslice.scene.application import MASK, VOLUME, Node, open_segment_editor
from oncoslice.scene.application import tr as _
from oncoslice.scene.folders import get_parent_folder
from oncoslice.training.constants import CONFIGURATIONS

SCAN_LABELS = {name: get_caption(item) for name, item in GLIOMA.inputs.items() if item.kind == "image"}


class GlioSegWidget(CorrectionPanel):
    """Segments a glioma before or after surgery."""

    logic_class = GlioSegLogic
    omitted_parameters = (*CorrectionPanel.omitted_parameters, "refine_segment")

    def build(self) -> None:
        """Add GlioSeg's sections."""
        tooltip = _("Generate a post-operative study to try GlioSeg on. It is not a real patient.")
        self.add_inputs_section(_("Load a synthetic patient"), tooltip)
        section = self.form.add_section(pages=(CASE, COHORT, TRAIN))
        self.add_parameters(section, ["stage"])
        scans = [key for key in SCAN_LABELS if not GLIOMA.inputs[key].advanced]
        self.add_parameters(self.form.add_section(), [*scans, "preop_mask", "prior_mask"])
        self.models = ModelChooser(
            self,
            self.add_settings_section(),
            lambda: model_selection.select_glioma_model(self.form["stage"], self._get_model_inputs()),
            lambda: model_selection.suggest_catalog_model(self.form["stage"], self._get_model_inputs()),
        )
        self.add_run_sections(
            _("Align the scans, segment the tumor and measure it. Earlier results are kept.")
        )
        tooltip = _("Correct the pre-operative tumor in Segment Editor. The extent of resection follows.")
        self.preop_button = widgets.create_button(
            _("Edit pre-op outline"), tooltip, lambda: self._edit_outline(PREOP_SEGMENTATION, "preop_t1ce")
        )
        tooltip = _("Show the prior and the current scan in linked views.")
        self.compare_button = widgets.create_button(_("Side by side"), tooltip, self._show_time_points)
        tooltip = _("Correct the prior scan's tumor in Segment Editor. The change follows.")
        self.prior_button = widgets.create_button(
            _("Edit prior outline"), tooltip, lambda: self._edit_outline(PRIOR_SEGMENTATION, "prior_t1ce")
        )
        self._prior_row = widgets.create_row(self.compare_button, self.prior_button)
        for row in self.preop_button, self._prior_row:
            self.results.summary.add_row(row)
        self.refreshers.append(self._refresh_outline_buttons)
        self.training = TrainSection(self, "whole=1,2,4; core=1,4; enhancing=4", CONFIGURATIONS, ["stage"])

    def refresh(self) -> None:
        """Show the inputs of an earlier study only at the stage that takes them."""
        for key in GLIOMA.inputs:
            if stage := {"preop": "postop", "prior": "followup"}.get(key.partition("_")[0]):
                self.form.set_row_visible(key, self.form["stage"] == stage)
        super().refresh()

    def list_correctable_segments(self) -> list[str]:
        """Offer the compartments of the selected stage."""
        keys = [ENHANCING, CORE, FLAIR, *([] if self.form["stage"] == "preop" else [CAVITY])]
        return [COMPARTMENTS[key].name for key in keys]

    def get_validation_error(self) -> str | None:
        """Require a T1ce, distinct scans and, without a mask, an installed model."""
        inputs = self.form.get_arguments(GLIOMA.inputs)
        if "t1ce" not in inputs:
            return _("Choose the T1ce scan, or load the synthetic patient.")
        for first, second in combinations([key for key in SCAN_LABELS if key in inputs], 2):
            if inputs[first] is inputs[second]:
                message = _("{first} and {second} are the same volume.")
                return str(message.format(first=SCAN_LABELS[first], second=SCAN_LABELS[second]))
        return None if "mask" in inputs else self.models.get_validation_error()

    def suggest_inputs(self) -> dict[str, Node]:
        """Match node names to sequences, within the studies of the T1ce and the prior T1ce."""
        nodes, t1ce = self.get_candidate_nodes(*VOLUME, *MASK), self.form["t1ce"]
        scans = [
            InputCandidate(n.GetName() or "", get_parent_folder(n), n.GetClassName() in MASK) for n in nodes
        ]
        indices = {} if "t1ce" in self.chosen else suggest_inputs(scans, self.form["stage"])
        if not indices and t1ce in nodes:
            indices = suggest_inputs(scans, self.form["stage"], nodes.index(t1ce))
        if "prior_t1ce" in self.chosen and (prior := self.form["prior_t1ce"]) in nodes:
            prior_indices = suggest_prior_inputs(scans, nodes.index(prior))
            indices |= {key: index for key, index in prior_indices.items() if index not in indices.values()}
        selected_nodes = [self.form[key] for key in self.chosen & set(SCAN_LABELS)]
        return {key: nodes[index] for key, index in indices.items() if nodes[index] not in selected_nodes}

    def use_sample(self, nodes: dict[str, Node]) -> None:
        """Also select the sample's stage."""
        self.form["stage"] = "postop"
        super().use_sample(nodes)

    def _get_model_inputs(self) -> list[str]:
        return [key for key in {"t1ce": None} | self.form.get_arguments(GLIOMA.inputs) if key != "mask"]

    def _get_outline(self, key: str) -> Node | None:
        try:
            result = self.results.result
        except OncoSliceError:  # The Result section shows the error.
            return None
        return result and result.extra_segmentations.get(key)

    def _refresh_outline_buttons(self) -> None:
        self.preop_button.setVisible(self._get_outline(PREOP_SEGMENTATION) is not None)
        self._prior_row.setVisible(self._get_outline(PRIOR_SEGMENTATION) is not None)

    def _show_time_points(self) -> None:
        if result := self.results.result:
            self.controls.start_run(lambda: self.logic.showTimePoints(result))

    def _edit_outline(self, key: str, scan_name: str) -> None:
        if (result := self.results.result) and (outline := self._get_outline(key)):
            views.show_segmentation(outline, result.inputs.get(scan_name), self.logic.focus_segments)
            open_segment_editor(outline, result.inputs.get(scan_name))
