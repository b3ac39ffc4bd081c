"""Panels that are assembled from a task's specification and the shared sections."""

from collections.abc import Iterable
from typing import Any, ClassVar

from oncoslice.core.task_spec import get_parameters
from oncoslice.inference.options import InferenceOptions
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.cohort_section import CohortSection
from oncoslice.panels.compare_section import CompareSection
from oncoslice.panels.form import Section
from oncoslice.panels.installation_buttons import InstallationButtons
from oncoslice.panels.pages import CASE, COHORT, TRAIN
from oncoslice.panels.panel import FormPanel
from oncoslice.panels.result_view import ResultView
from oncoslice.panels.worker import get_worker_python
from oncoslice.scene import views
from oncoslice.scene.application import Node, get_nodes
from oncoslice.scene.application import tr as _
from oncoslice.scene.results import OUTPUT, SceneResult
from oncoslice.scene.tables import find_position


class TaskPanel(FormPanel):
    """A module's widget. A parameter that `build` does not position is added to the Advanced section.

    Attributes:
        omitted_parameters: The names of parameters that get no control.
    """

    omitted_parameters: ClassVar[tuple[str, ...]] = ()

    def build_shared_sections(self) -> None:
        """Add the Cohort and Review pages."""
        self.cohort = CohortSection(self)

    def start(self) -> Run[Any]:
        """Start the run of the Apply button."""
        return self.logic.start(**self.get_arguments())

    def use_sample(self, nodes: Any) -> None:
        """Select the sample as the inputs. Subclasses must implement this.

        Args:
            nodes: The sample's nodes, as `loadSample` returns them.
        """
        raise NotImplementedError

    def add_inputs_section(self, sample_title: str, sample_tooltip: str) -> Section:
        """Add the section for a case's inputs, with a button that loads the module's sample.

        Args:
            sample_title: The button's text.
            sample_tooltip: The button's tooltip.

        Returns:
            The section.
        """
        section = self.form.add_section()
        self.sample_button = widgets.create_button(sample_title, sample_tooltip, self._load_sample)
        section.add_row(self.sample_button)
        return section

    def add_settings_section(self) -> Section:
        """Add a section for the options and the model, which apply to one case and to a cohort."""
        return self.form.add_section(pages=(CASE, COHORT))

    def _load_sample(self) -> None:
        self.form.pages.show(CASE)
        self.controls.start_run(self.logic.startSample, self.use_sample)

    def add_parameters(self, section: Section, names: Iterable[str] | None = None) -> None:
        """Add controls for parameters of the task that have none yet.

        Args:
            section: The section to extend.
            names: The parameters' names. By default, all that are not advanced.
        """
        parameters = self.logic.spec.parameters
        for name in (
            [key for key, item in parameters.items() if not item.advanced] if names is None else names
        ):
            if parameters[name].kind != "model" and name not in self.omitted_parameters:
                section.add_parameter(parameters[name])

    def add_run_sections(self, apply_tooltip: str) -> None:
        """Add the Advanced section, the Apply button and the Result section.

        Args:
            apply_tooltip: The Apply button's tooltip.
        """
        self.advanced = section = self.form.add_section(_("Advanced"), True, (CASE, COHORT, TRAIN))
        self.add_parameters(section, self.logic.spec.parameters)
        for key in {*section.keys} - ({*get_parameters(InferenceOptions)} - {"quality"}):
            self.form.fields[key].pages.discard(TRAIN)
        self.python_edit = widgets.create_path_edit(
            _(
                "Leave empty to use Slicer's Python. Otherwise any Python that has OncoSlice installed, such "
                "as a CUDA environment, or a native one on macOS. Shared by all OncoSlice modules."
            ),
            directory=False,
        )
        self.python_edit.currentPath = get_worker_python()
        self.python_edit.connect("currentPathChanged(QString)", self.logic.setWorkerPython)
        widgets.observe_emptying(self.python_edit, lambda: self.logic.setWorkerPython(""))
        section.add_row(self.python_edit, _("Worker's Python"))
        self.installation = InstallationButtons(section, self.update)
        self.controls = self.form.add_section().add_run_controls(
            _("Apply"), apply_tooltip, self.start, lambda result: self.results.select(result)
        )
        self.controls.specs.append(self.logic.spec)
        self.results: ResultView = ResultView(self, self.show_table_row)
        self.refreshers.append(self._count_advanced_changes)
        self.form.pages.widget.connect("currentChanged(int)", self._count_advanced_changes)

    def show_table_row(self, result: SceneResult, table_key: str, record: dict[str, str]) -> None:
        """Move the views to a table row that the user clicked: to its position, or else to its segment.

        Args:
            result: The selected result.
            table_key: The table's key in `result.tables`.
            record: The text of the row's cells, by column name.
        """
        if result.segmentation is not None and not result.segmentation.GetDisplayVisibility():
            self.results.show_in_views()
        if (point := find_position(record)) is not None:
            views.jump_to_point(point, center=True)
        elif result.segmentation is not None:
            views.jump_to_segment(result.segmentation, list(record.values())[:2], center=True)

    def _count_advanced_changes(self) -> None:
        """A folded control that affects the result must not go unnoticed."""
        fields = [self.form.fields[key] for key in self.advanced.keys]
        count = sum(f.get_value() != f.default and self.form.pages.current in f.pages for f in fields)
        self.advanced.box.text = (
            _("Advanced ({count} changed)").format(count=count) if count else _("Advanced")
        )

    def enter(self) -> None:
        """Show the worker's Python, which another panel may have changed."""
        self.python_edit.currentPath = get_worker_python()
        super().enter()


class SegmentationPanel(TaskPanel):
    """The panel of a task on one patient's scans. It suggests inputs to match the task's first input."""

    _previous_primary: Node = None

    def suggest_inputs(self) -> dict[str, Node]:
        """Return nodes by form key, for the inputs that the user has not chosen."""
        raise NotImplementedError

    def on_patient_changed(self) -> None:
        """Handle the selection of another first input, which may be another patient's."""

    def add_run_sections(self, apply_tooltip: str) -> None:
        """Add the base class's sections, and the comparison with a reference.

        Args:
            apply_tooltip: The Apply button's tooltip.
        """
        super().add_run_sections(apply_tooltip)
        self.comparison = CompareSection(self)

    def get_candidate_nodes(self, *classes: str) -> list[Node]:
        """Return the nodes of these classes that are not results, and the selected first input."""
        primary = self.form[self._primary_key]
        return [node for node in get_nodes(*classes) if node is primary or not node.GetAttribute(OUTPUT)]

    def refresh(self) -> None:
        """Fill in suggestions. When the first input changes, the user's other selections are discarded."""
        self._apply_suggestions()
        primary = self.form[self._primary_key]
        if primary is not None and self._previous_primary not in (None, primary):
            self.chosen -= self.form.node_parameter_keys - {self._primary_key}
            self.on_patient_changed()
            self._apply_suggestions()
        self._previous_primary = primary or self._previous_primary

    def on_restored(self) -> None:
        """A loaded scene's inputs are not a change of patient."""
        self._previous_primary = self.form[self._primary_key]

    def use_sample(self, nodes: dict[str, Node]) -> None:
        """Select the sample's first input. The others are then suggested.

        Args:
            nodes: The sample's nodes by form key.
        """
        self.chosen -= self.form.node_parameter_keys
        self.form[self._primary_key] = nodes[self._primary_key]
        self.chosen.add(self._primary_key)
        self.update()

    @property
    def _primary_key(self) -> str:
        return str(next(iter(self.logic.spec.inputs)))

    def _apply_suggestions(self) -> None:
        suggestions = self.suggest_inputs()
        for key in self.form.node_parameter_keys - self.chosen:
            self.form[key] = suggestions.get(key)
