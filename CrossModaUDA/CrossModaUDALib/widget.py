"""The CrossModaUDA panel."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from CrossModaUDALib.adapt_section import AdaptSection
from CrossModaUDALib.logic import CrossModaUDALogic
from CrossModaUDALib.review_section import ReviewSection
from oncoslice.panels import widgets
from oncoslice.panels.model_chooser import ModelChooser
from oncoslice.panels.pages import TRAIN
from oncoslice.panels.task_panel import TaskPanel
from oncoslice.scene.application import Node
from oncoslice.scene.application import tr as _


class CrossModaUDAWidget(TaskPanel):
    """Adapts a model to a modality without labels, and applies it."""

    logic_class = CrossModaUDALogic

    def build(self) -> None:
        """Add CrossModaUDA's sections."""
        self._sample_directories = ExitStack()
        self.add_parameters(self.form.add_section())
        self.models = ModelChooser(self, self.add_settings_section())
        self.add_run_sections(_("Segment and measure the volume. Earlier results are kept."))
        self.adaptation = AdaptSection(self)
        self.review = ReviewSection(self)
        self.sample_button = widgets.create_button(
            _("Load a synthetic study"),
            _("Generate labeled FLAIRs and unlabeled T2s in a temporary folder. No patient is real."),
            self._on_sample,
        )
        self.form.add_section(pages=[TRAIN], first=True).add_row(self.sample_button)
        if not self.logic.list_models():
            self.form.pages.show(TRAIN)

    def cleanup(self) -> None:
        """Also delete the samples' files."""
        self.review.stop_placing()
        super().cleanup()
        self._sample_directories.close()

    def refresh(self) -> None:
        """Show the reference's labels only if there is a reference."""
        self.form.set_row_visible("reference_labels", self.form["reference"] is not None)

    def get_validation_error(self) -> str | None:
        """Require an installed model and a volume."""
        if not self.form["model"]:
            return _("Choose a model, or adapt one on the Train tab.")
        return _("Choose a volume.") if self.form["image"] is None else self.models.get_validation_error()

    def _on_sample(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="synthetic-", ignore_cleanup_errors=True)
        directory = Path(self._sample_directories.enter_context(temporary))

        def use_sample(nodes: dict[str, Node]) -> None:
            paths = {
                "source": directory / "source",
                "target": directory / "target",
                "output": directory / directory.name,
            }
            settings = {"source_image": "flair", "target_image": "t2", "labels": "lesion=1", "minutes": 1}
            for key, value in ({key: str(path) for key, path in paths.items()} | settings | nodes).items():
                self.form[key] = value

        self.form.pages.show(TRAIN)
        self.adaptation.controls.start_run(lambda: self.logic.startSample(directory), use_sample)
