"""Review of a cohort's cases, for the panels and the console. This module contains no widgets."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import require_path
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Run, Steps, Waiting
from oncoslice.panels.timers import finish_blocking_runs, run_in_background
from oncoslice.panels.worker import run_task_steps
from oncoslice.scene.application import Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.results import MAIN
from oncoslice.scene.review import CaseNodes

if TYPE_CHECKING:
    from oncoslice.cohort.table import CaseRow


class Review:
    """A review with one case at a time in the scene, as `nodes.volumes` and `nodes.segmentation`.

    The next case to review is read in the background while one is open. Each blocking method has a
    `start...` counterpart that returns a `Run` at once.

    Args:
        output: The cohort's output directory.
        focus: The names of the segments to center the views on, in order of priority.
    """

    def __init__(self, output: str | Path, focus: Sequence[str] = ()) -> None:
        self.output = require_path(output, "output").absolute()
        self.cases: list[CaseRow] = []
        """The cases, flagged ones first. The order is fixed for the duration of the review."""
        self.nodes = CaseNodes(focus)
        self._name: str | None = None
        self._prefetch: tuple[object, Run[Any]] | None = None

    @property
    def case(self) -> "CaseRow | None":
        """The open case, if any."""
        return next((row for row in self.cases if row.name == self._name), None)

    def open(self, name: str | None = None) -> "Review":
        """Load a case, discarding unsaved edits.

        Args:
            name: The case's name. By default, the next unreviewed case.

        Returns:
            This review.

        Raises:
            InputError: The open case was edited while the next was loading.
        """
        return self.startOpen(name).wait()

    def startOpen(self, name: str | None = None, comment: str | None = None) -> "Run[Review]":
        """Start `open` in the background.

        Args:
            name: The case's name, or `None` for the next case to review, or else the first.
            comment: A comment to store first, on the case that is open now.

        Returns:
            The run, whose result is this review.
        """
        return run_in_background(self._open(name, comment), blocks_review=False)

    def accept(self, comment: str | None = None) -> "Review":
        """Store the displayed segmentations once runs in progress end, and update the cohort's table.

        Args:
            comment: The reviewer's comment. `None` keeps the stored one.

        Returns:
            This review.
        """
        return self.startAccept(comment).wait()

    def startAccept(self, comment: str | None = None) -> "Run[Review]":
        """Start `accept` in the background.

        Args:
            comment: The reviewer's comment. `None` keeps the stored one.

        Returns:
            The run, whose result is this review.
        """
        return run_in_background(self._accept(comment), blocks_review=False)

    def reject(self, comment: str | None = None) -> "Review":
        """Exclude the open case from the summaries and from training. Its edits are not stored.

        Args:
            comment: The reviewer's comment. `None` keeps the stored one.

        Returns:
            This review.
        """
        return self.startReject(comment).wait()

    def startReject(self, comment: str | None = None) -> "Run[Review]":
        """Start `reject` in the background.

        Args:
            comment: The reviewer's comment. `None` keeps the stored one.

        Returns:
            The run, whose result is this review.
        """
        return run_in_background(self._update_open_case("reject_case", comment), blocks_review=False)

    def comment(self, text: str) -> "Review":
        """Store a comment on the open case, without a decision.

        Args:
            text: The comment. An empty one removes the stored one.

        Returns:
            This review.
        """
        return self.startComment(text).wait()

    def startComment(self, text: str) -> "Run[Review]":
        """Start `comment` in the background.

        Args:
            text: The comment. An empty one removes the stored one.

        Returns:
            The run, whose result is this review.
        """
        return run_in_background(self._update_open_case("comment_case", text), blocks_review=False)

    def withdraw(self) -> "Review":
        """Undo the decision. A reviewed segmentation remains in the case's directory."""
        return self.startWithdraw().wait()

    def startWithdraw(self, comment: str | None = None) -> "Run[Review]":
        """Start `withdraw` in the background.

        Args:
            comment: The reviewer's comment. `None` keeps the stored one.

        Returns:
            The run, whose result is this review.
        """
        return run_in_background(self._withdraw(comment), blocks_review=False)

    def loadExtra(self, key: str) -> Node:
        """Add a further segmentation of the open case to the scene, with its scan. `accept` stores its edits.

        Args:
            key: One of `case.extra_segmentations`, such as "preop_segmentation".

        Returns:
            The segmentation node, which is initially hidden.

        Raises:
            InputError: The case has no such segmentation.
        """
        return self.startLoadExtra(key).wait()

    def startLoadExtra(self, key: str) -> Run[Node]:
        """Start `loadExtra` in the background.

        Args:
            key: One of `case.extra_segmentations`.

        Returns:
            The run, whose result is the segmentation node.
        """
        return run_in_background(self._load_extra(key))

    def following(self) -> str | None:
        """Return the name of the next case that is neither accepted nor rejected, if any."""
        names = [row.name for row in self.cases]
        start = names.index(self._name) + 1 if self._name in names else 0
        rows = (*self.cases[start:], *self.cases[:start])
        return next((row.name for row in rows if not (row.reviewed or row.rejected or row.error)), None)

    def _open(self, name: str | None, comment: str | None = None) -> Steps["Review"]:
        initial_state = self.nodes.compute_state()
        if comment is not None:
            yield from self._update_open_case("comment_case", comment)
        if name is None or not self.cases:
            self._update_cases((yield from self._call_review("list_cases", _("Reading the cohort"))))
        name = name or self.following() or self.cases[0].name
        images, segmentation = yield from self._load_case(name)
        yield from finish_blocking_runs()
        if self.nodes.compute_state() != initial_state:
            raise InputError(
                _("The open case changed while the next was loading, so it stays open. Accept it.")
            )
        self._name = None
        yield from self.nodes.show(name, images, segmentation)
        self._name = name
        if (next_name := self.following()) not in (None, name):
            steps = self._create_call("load_case", "", next_name)
            self._prefetch = self._get_case_version(next_name), run_in_background(steps, blocks_review=False)
        return self

    def _load_case(self, name: str) -> Steps[Any]:
        yield from self._finish_prefetch()
        (version, run), self._prefetch = self._prefetch or (None, None), None
        if run is not None and run.error is None and version == self._get_case_version(name):
            return run.wait()
        return (yield from self._call_review("load_case", _("Loading the case"), name))

    def _get_case_version(self, name: str | None) -> object:
        """Changes when another program or a cohort run writes the case's segmentations."""
        directories = [self.output / row.directory for row in self.cases if row.name == name]
        return name, {
            path: path.stat().st_mtime_ns for item in directories for path in item.glob("*.seg.nrrd")
        }

    def _finish_prefetch(self) -> Steps[None]:
        """A call that overlaps it would have to start a second worker, which takes longer."""
        while self._prefetch is not None and not (run := self._prefetch[1]).done:
            run.poll()
            yield Waiting()

    def _load_extra(self, key: str) -> Steps[Node]:
        name = self._get_open_name()
        if key not in self.nodes.extra_segmentations:
            extras = yield from self._call_review("load_extra_segmentations", _("Loading the case"), name)
            if key not in extras:
                raise InputError(f"Invalid key '{key}': expected one of {list(extras)} for case '{name}'.")
            yield from self.nodes.add_extra(name, key, *extras[key])
        return self.nodes.extra_segmentations[key]

    def _accept(self, comment: str | None) -> Steps["Review"]:
        yield from finish_blocking_runs()
        while True:  # Repeated for edits and results that arrive while the worker stores the case.
            self.nodes.check_unambiguous()
            state = self.nodes.compute_state()
            masks = yield from self.nodes.read_changed_masks(state)
            yield from self._update_open_case("accept_case", masks.pop(MAIN, None), masks, comment)
            self.nodes.saved_state = state
            yield from finish_blocking_runs()
            if not self.nodes.edited:
                return self

    def _withdraw(self, comment: str | None) -> Steps["Review"]:
        yield from self._update_open_case("withdraw_review")
        return (yield from self._open(self._name, comment))

    def _update_open_case(self, function: str, *arguments: Any) -> Steps["Review"]:
        name = self._get_open_name()
        self._update_cases(
            (yield from self._call_review(function, _("Storing the review"), name, *arguments))
        )
        return self

    def _get_open_name(self) -> str:
        if self._name is None:
            raise InputError(_("Open a case first."))
        return self._name

    def _call_review(self, function: str, message: str, *arguments: Any) -> Steps[Any]:
        yield from self._finish_prefetch()
        return (yield from self._create_call(function, message, *arguments))

    def _create_call(self, function: str, message: str, *arguments: Any) -> Steps[Any]:
        return run_task_steps(Call(f"oncoslice.cohort.review:{function}", (self.output, *arguments), message))

    def _update_cases(self, rows: "list[CaseRow]") -> None:
        order = {row.name: index for index, row in enumerate(self.cases)}
        self.cases = sorted(rows, key=lambda row: order.get(row.name, len(order)))
