"""The tabs of a panel: one for each activity, of which one is shown at a time."""

from collections.abc import Callable

import qt

from oncoslice.scene.application import tr as _

CASE, COHORT, REVIEW, TRAIN = "case", "cohort", "review", "train"
TABS = {
    CASE: (_("Case"), _("Process one patient's scans in the scene.")),
    COHORT: (_("Cohort"), _("Process many cases on disk.")),
    REVIEW: (_("Review"), _("Accept, correct or reject the results of a cohort.")),
    TRAIN: (_("Train"), _("Train a model on your own cases.")),
}


class PageBar:
    """The tab bar.

    Args:
        on_change: Called after another page was selected.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.widget = qt.QTabBar()
        for title, tooltip in TABS.values():
            self.widget.setTabToolTip(self.widget.addTab(title), tooltip)
        self.widget.connect("currentChanged(int)", lambda: on_change())

    @property
    def current(self) -> str:
        """The key of the selected page."""
        return str(list(TABS)[self.widget.currentIndex])

    def show(self, page: str) -> None:
        """Select a page.

        Args:
            page: "case", "cohort", "review" or "train".
        """
        self.widget.currentIndex = list(TABS).index(page)
