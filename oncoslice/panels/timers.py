"""Background runs and remeasurement, driven by Qt timers. Imported while Slicer starts."""

import functools
from collections.abc import Callable
from typing import Any

import qt

from oncoslice.jobs.run import Run, Steps, Waiting
from oncoslice.scene import edits
from oncoslice.scene.application import Node, pause_rendering

POLL_INTERVAL_MS, EDIT_DELAY_MS = 10, 300

_running: dict[Run[Any], bool] = {}
"""The unfinished runs, each with its `blocks_review`."""


def create_single_shot_timer(milliseconds: int, callback: Callable[[], None]) -> Any:
    """Create a timer that times out once after it was last started.

    Args:
        milliseconds: The interval.
        callback: Called on timeout.

    Returns:
        The `QTimer`, not yet started.
    """
    timer = qt.QTimer()
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.connect("timeout()", callback)
    return timer


def run_in_background[T](steps: Steps[T], blocks_review: bool = True) -> Run[T]:
    """Start a run that the event loop drives.

    Args:
        steps: The work.
        blocks_review: False if the run cannot change the displayed segmentation, as for training.

    Returns:
        The run. Its `wait` blocks, and needs no event loop.
    """
    run = Run(steps)
    _running[run] = blocks_review
    run.on_done(_running.__delitem__)
    _get_poll_timer().start()
    return run


def finish_blocking_runs() -> Steps[None]:
    """Drive every run with `blocks_review` to its end, including those that start meanwhile."""
    while runs := [run for run, blocks_review in _running.items() if blocks_review]:
        for run in runs:
            run.poll()
        yield Waiting()


@functools.cache
def _get_poll_timer() -> Any:
    return create_single_shot_timer(POLL_INTERVAL_MS, _poll_runs)


def _poll_runs() -> None:
    if _running:
        _get_poll_timer().start()
    with pause_rendering():
        for run in list(_running):
            run.poll()


def watch_edits(task: str, remeasure: Callable[[Node], Steps[None]]) -> None:
    """Register the handler for subsequent edits of a task's results.

    Args:
        task: The task's name.
        remeasure: Called with the main node of each edited result.
    """
    edits.edit_handlers[task] = remeasure
    _get_edit_timer()


@functools.cache
def _get_edit_timer() -> Any:
    timer = create_single_shot_timer(EDIT_DELAY_MS, _poll_remeasurement)
    edits.observe_edits(lambda: timer.start(EDIT_DELAY_MS))
    return timer


def _poll_remeasurement() -> None:
    (run := edits.start_remeasurement()).poll()
    if not run.done:
        _get_edit_timer().start(POLL_INTERVAL_MS)
    elif run.error is not None:
        raise run.error
