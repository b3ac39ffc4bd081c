"""A queue of clicks in the views, each of which starts a run."""

from collections import deque
from collections.abc import Callable
from typing import Any

from oncoslice.jobs.run import Run
from oncoslice.panels.run_controls import RunControls
from oncoslice.panels.timers import create_single_shot_timer

type _Entry = tuple[RunControls, Callable[[], Run[Any] | None], Callable[[Any], None]]


class ClickQueue:
    """Starts runs in order, so that a click during another's run is not lost."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque()
        self._active: RunControls | None = None
        self._timer = create_single_shot_timer(0, self._start_next)

    @property
    def is_idle(self) -> bool:
        """Whether no click is queued or running."""
        return not self._entries and (self._active is None or self._active.run is None)

    def append(
        self, controls: RunControls, start: Callable[[], Run[Any] | None], on_success: Callable[[Any], None]
    ) -> None:
        """Queue a run. It starts after the caller returns, so the caller may be a node's observer.

        Args:
            controls: The controls that show the run.
            start: Returns a background run, or `None` to do nothing.
            on_success: Called with the run's value.
        """
        self._entries.append((controls, start, on_success))
        self._timer.start()

    def clear(self) -> None:
        """Discard the clicks that have not started."""
        self._entries.clear()
        self._timer.stop()

    def _start_next(self) -> None:
        while self._entries:  # No timer between runs, so that Accept waits for all queued clicks.
            for controls in (self._active, self._entries[0][0]):
                if controls is not None and controls.run is not None:
                    controls.run.on_done(lambda _: self._start_next())
                    return
            self._active, start, on_success = self._entries.popleft()
            self._active.start_run(start, on_success)
