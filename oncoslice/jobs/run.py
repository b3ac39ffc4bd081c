"""Cooperative execution in short steps, so that the GUI thread can run a task and stay responsive."""

import time
from collections.abc import Callable, Generator

from oncoslice.core.errors import CancelledError
from oncoslice.core.progress import ProgressEvent


class Waiting:
    """Yielded by steps that are blocked on another process."""


type Steps[T] = Generator[ProgressEvent | Waiting | None, None, T]
"""A generator that yields wherever it may be paused. `CancelledError` is raised at a yield to stop it."""

POLL_SECONDS = 0.005


class Run[T]:
    """Drives steps, either from a timer with `poll` or to the end with `wait`."""

    def __init__(self, steps: Steps[T]) -> None:
        self.done = False
        self.error: Exception | None = None
        self._value: T
        self._steps = steps
        self._interruption: CancelledError | None = None
        self._update_listeners: list[Callable[[ProgressEvent], None]] = []
        self._done_listeners: list[Callable[[Run[T]], None]] = []

    @property
    def is_executing(self) -> bool:
        """Whether the caller is inside one of this run's steps, where `wait` would never return."""
        return bool(self._steps.gi_running)  # type: ignore[attr-defined]

    def on_update(self, listener: Callable[[ProgressEvent], None]) -> "Run[T]":
        """Call `listener` with each progress event, and return this run.

        Args:
            listener: The callback.

        Returns:
            This run.
        """
        self._update_listeners.append(listener)
        return self

    def on_done(self, listener: "Callable[[Run[T]], None]") -> "Run[T]":
        """Call `listener` with this run when it succeeds or fails, and return this run.

        Args:
            listener: The callback, called immediately if the run is done.

        Returns:
            This run.
        """
        self._done_listeners.append(listener)
        if self.done:
            listener(self)
        return self

    def cancel(self) -> None:
        """Raise `CancelledError` in the next step."""
        self._interruption = CancelledError()

    def poll(self) -> None:
        """Execute steps until they are blocked, for at most about `POLL_SECONDS`."""
        deadline = time.monotonic() + POLL_SECONDS
        while self._advance() and time.monotonic() < deadline:
            pass

    def wait(self) -> T:
        """Block until the run ends, and return its value or raise its error."""
        start_time = time.monotonic()
        try:
            while not self.done:
                if not self._advance() and not self.done:
                    # Polling competes with the worker for a core, so the interval grows with the run.
                    time.sleep(min(0.001 + (time.monotonic() - start_time) / 50, 4 * POLL_SECONDS))
        except BaseException:
            self._steps.close()
            self._finish(CancelledError())
            raise
        if self.error is not None:
            raise self.error
        return self._value

    def _advance(self) -> bool:
        """Execute one step, and return whether the next one is ready."""
        if self.done or self.is_executing:
            return False
        interruption, self._interruption = self._interruption, None
        try:
            step = self._steps.throw(interruption) if interruption else next(self._steps)
        except StopIteration as end:
            self._value = end.value
            self._finish(None)
            return False
        except Exception as error:
            self._finish(error)
            return False
        if isinstance(step, ProgressEvent):
            for listener in self._update_listeners:
                listener(step)
        return not isinstance(step, Waiting)

    def _finish(self, error: Exception | None) -> None:
        if not self.done:
            self.done, self.error = True, error
            for listener in self._done_listeners:
                listener(self)
