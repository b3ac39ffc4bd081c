"""The Review page, which steps through a cohort's cases to correct, accept or reject them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qt

from oncoslice.datasets.files import COHORT
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.pages import REVIEW
from oncoslice.panels.panel import FormPanel
from oncoslice.panels.review_logic import Review
from oncoslice.reports.folder import PAGE
from oncoslice.reports.text import format_heading
from oncoslice.results import Table
from oncoslice.scene import application, views
from oncoslice.scene.application import Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.review import get_source_volume

if TYPE_CHECKING:
    from oncoslice.cohort.table import CaseRow

STATES = {
    "new": _("to review"),
    "flagged": _("flagged"),
    "accepted": _("accepted"),
    "corrected": _("corrected"),
    "rejected": _("rejected"),
    "failed": _("failed"),
}
ARROW_WIDTH, THUMBNAIL_WIDTH = 32, 300


class ReviewSection:
    """The controls of a `Review`. Text of variable height is below them, so that they never move.

    Args:
        panel: The panel, whose inputs follow the open case.
        show_table: Called with the cohort's table after each change.
    """

    def __init__(self, panel: FormPanel, show_table: Callable[[Table], None]) -> None:
        self._form, self._show_table = panel.form, show_table
        self._focus = panel.logic.focus_segments
        self.review: Review | None = None
        self.section = section = panel.form.add_section(pages=[REVIEW], first=True)
        tooltip = _(
            "Read the results folder, and open the first case left to review. Flagged ones come first."
        )
        self.controls = section.add_run_controls("", tooltip, self._start_review, self._show_case)
        self._rows = [
            section.add_row(row) for row in (self._create_navigation(), *self._create_decision_rows())
        ]
        self.finding = section.add_row(widgets.create_label(style=widgets.STRONG))
        self.flags = section.add_row(widgets.create_label(style=widgets.WARNING))
        self._rows.append(section.add_row(self._create_tools()))
        self.thumbnail = section.add_row(widgets.create_label())
        self.extra_buttons: dict[str, Any] = {}
        """The buttons that edit a case's further segmentations, by key."""
        self._show_case(None)
        panel.refreshers.append(self._refresh)

    def show_case(self, name: str) -> None:
        """Switch to this page and open a case of the results folder.

        Args:
            name: The case's name.
        """
        self._form.pages.show(REVIEW)
        self.controls.start_run(lambda: self._start_review(name), self._show_case)

    def _create_navigation(self) -> Any:
        self.box = widgets.create_combo_box(_("The case to show."))
        self.box.connect("activated(int)", self._open_index)
        self.previous_button = widgets.create_button(
            "<", _("Open the previous case."), lambda: self._open_index(self.box.currentIndex - 1), "Alt+Left"
        )
        self.next_button = widgets.create_button(
            ">", _("Open the next case."), lambda: self._open_index(self.box.currentIndex + 1), "Alt+Right"
        )
        for button in self.previous_button, self.next_button:
            button.setFixedWidth(ARROW_WIDTH)
        return widgets.create_row(self.previous_button, self.box, self.next_button)

    def _create_decision_rows(self) -> tuple[Any, Any]:
        self.accept_button = widgets.create_button(
            _("Accept"),
            _("Store what the views show, and go on. The model's result is kept too."),
            lambda: self.controls.start_run(
                lambda: self._get_review().startAccept(self._get_new_comment()), self._on_decided
            ),
            "Alt+A",
        )
        self.reject_button = widgets.create_button(
            _("Reject"),
            _("Exclude the case from the summaries and from training, and go on. Its files are kept."),
            lambda: self._start_if_confirmed(self._get_review().startReject, self._on_decided),
            "Alt+R",
        )
        self.skip_button = widgets.create_button(
            _("Skip"),
            _("Decide later, and go to the next case that is left to review."),
            lambda: self._open_case(self._get_review().following()),
            "Alt+S",
        )
        self.comment = qt.QLineEdit()
        self.comment.placeholderText = _("Comment") + " (Alt+C)"
        self.comment.toolTip = _("Stored with the case and in cohort.csv, on Enter or when you go on.")
        self.comment.connect(
            "returnPressed()",
            lambda: self.controls.start_run(
                lambda: self._get_review().startComment(self.comment.text.strip()), self._show_case
            ),
        )
        widgets.add_shortcut(self.comment, "Alt+C", lambda: self.comment.setFocus())
        return widgets.create_row(self.accept_button, self.reject_button, self.skip_button), self.comment

    def _create_tools(self) -> Any:
        self.edit_button = widgets.create_button(
            _("Edit"),
            _("Correct it in Segment Editor, then accept it here."),
            lambda: self._open_editor(self._get_review().nodes.segmentation),
        )
        self.withdraw_button = widgets.create_button(
            _("Withdraw"),
            _("Undo the decision, and go back to the model's result. Yours stays in the case's folder."),
            lambda: self._start_if_confirmed(self._get_review().startWithdraw, self._show_case),
        )
        self.report_button = widgets.create_button(
            _("Case report"), _("Open this case's report."), self._open_report
        )
        return widgets.create_row(self.edit_button, self.withdraw_button, self.report_button)

    def _get_output_directory(self) -> Path:
        return Path(self._form["cohort_output"]).expanduser().absolute()

    def _get_review(self) -> Review:
        assert self.review is not None
        return self.review

    def _get_new_comment(self) -> str | None:
        case, text = self.review and self.review.case, self.comment.text.strip()
        return text if case and text != case.comment else None

    def _refresh(self) -> None:
        has_cohort = bool(self._form["cohort_output"]) and (self._get_output_directory() / COHORT).is_dir()
        self.controls.set_disabled_reason(
            None if has_cohort else _("Choose the results folder of a cohort that has run.")
        )
        if not self._form["cohort_output"] and self.controls.run is None:  # As after the scene is closed.
            self._show_case(None)

    def _start_review(self, name: str | None = None) -> Run[Any] | None:
        if not self._confirm_discard(self._get_new_comment() is not None):
            return None
        if self.review is not None:
            self.review.nodes.clear()
        self.review = Review(self._get_output_directory(), self._focus)
        self._show_case(None)
        return self.review.startOpen(name)

    def _confirm_discard(self, has_new_comment: bool = False) -> bool:
        edited = has_new_comment or (self.review is not None and self.review.nodes.edited)
        return not edited or application.confirm(_("Your edits to this case are not accepted. Discard them?"))

    def _start_if_confirmed(
        self, start: Callable[[str | None], Run[Any]], on_success: Callable[[Review], None]
    ) -> None:
        self.controls.start_run(
            lambda: start(self._get_new_comment()) if self._confirm_discard() else None, on_success
        )

    def _open_index(self, index: int) -> None:
        review = self._get_review()
        # The box shows the open case until the other one has loaded.
        self.box.currentIndex = self.box.findData(review.case and review.case.name)
        self._open_case(review.cases[index].name)

    def _open_case(self, name: str | None) -> None:
        self._start_if_confirmed(lambda comment: self._get_review().startOpen(name, comment), self._show_case)

    def _on_decided(self, review: Review) -> None:
        self._show_case(review)
        if (name := review.following()) is not None:
            self.controls.start_run(lambda: review.startOpen(name), self._show_case)

    def _open_editor(self, node: Node) -> None:
        if node is not None:
            nodes = self._get_review().nodes
            scan = get_source_volume(node) if node in nodes.extra_segmentations.values() else nodes.background
            if not node.GetDisplayVisibility():
                views.show_scans(scan, nodes.volumes)
                views.show_segmentation(node, None, self._focus)
            application.open_segment_editor(node, scan)

    def _add_extra_button(self, key: str) -> Any:
        name = format_heading(key.removesuffix("_segmentation")).lower()
        button = widgets.create_button(
            _("Edit {name} outline").format(name=name),
            _("Correct it in Segment Editor, on its own scan. Accept stores it too."),
            lambda: self.controls.start_run(
                lambda: self._get_review().startLoadExtra(key), self._open_editor
            ),
        )
        return self.section.add_row(button)

    def _open_report(self) -> None:
        if case := (review := self._get_review()).case:
            widgets.open_file(review.output / case.directory / PAGE)

    def _select_scans(self, volumes: dict[str, Node]) -> None:
        """Make the case's scans the panel's inputs, so that Apply and clicks run on what the views show."""
        inputs = {"image": next(iter(volumes.values()), None), **volumes}
        for key in self._form.fields:  # The first input resets the others.
            if (node := inputs.get(key)) is not None and application.is_in_scene(node):
                self._form[key] = node

    def _show_case(self, review: Review | None) -> None:
        case = review.case if review else None
        for row in self._rows:
            row.setVisible(case is not None)
        self.controls.start_button.text = _("Reload cases") if case else _("Start review")
        self.comment.text = case.comment if case else ""
        widgets.set_label_text(self.finding, (case.error or case.finding) if case else "")
        widgets.set_label_text(self.flags, widgets.format_list(case.flags if case else []))
        self.thumbnail.setVisible(False)
        extra_keys = case.extra_segmentations if case else ()
        for key in dict.fromkeys([*self.extra_buttons, *extra_keys]):
            self.extra_buttons[key] = self.extra_buttons.get(key) or self._add_extra_button(key)
            self.extra_buttons[key].setVisible(key in extra_keys)
        if review is not None and case is not None:
            self._show_open_case(review, case)

    def _show_open_case(self, review: Review, case: "CaseRow") -> None:
        from oncoslice.cohort.case_directory import THUMBNAIL
        from oncoslice.cohort.table import build_overview_table

        self._select_scans(review.nodes.volumes)
        self.box.clear()
        for row in review.cases:
            self.box.addItem(f"{row.name} ({STATES[row.state]})", row.name)
        self.box.currentIndex = index = review.cases.index(case)
        self.previous_button.enabled, self.next_button.enabled = index > 0, index + 1 < len(review.cases)
        self.skip_button.enabled = review.following() not in (None, case.name)
        self.edit_button.enabled = review.nodes.segmentation is not None
        self.accept_button.enabled = self.report_button.enabled = case.error is None
        self.withdraw_button.enabled = case.reviewed or case.rejected
        if case.error is None and review.nodes.segmentation is None:  # The case has no nodes.
            pixmap = qt.QPixmap(str(review.output / case.directory / THUMBNAIL))
            self.thumbnail.setPixmap(pixmap.scaledToWidth(THUMBNAIL_WIDTH, qt.Qt.SmoothTransformation))
            self.thumbnail.setVisible(True)
        decisions = [row.reviewed or row.rejected for row in review.cases if row.error is None]
        status = _("{count} of {total} cases are reviewed.")
        self.controls.set_status(status.format(count=sum(decisions), total=len(decisions)))
        self._show_table(build_overview_table(review.cases))
