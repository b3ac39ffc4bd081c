"""A pool that keeps one idle worker. Another is started only while that one is busy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from oncoslice.jobs.call import Task
from oncoslice.jobs.run import Steps
from oncoslice.jobs.worker import Interpreter, Worker

_idle: list[Worker] = []


def run_in_worker(
    task: Task, interpreter: Interpreter, echo: Callable[[str], None] | None = None
) -> Steps[Any]:
    """Run a task in a worker process.

    Args:
        task: The task.
        interpreter: The worker's Python.
        echo: Receives each line that the task prints.

    Returns:
        The steps, whose value is the task's.
    """
    with _acquire_worker(interpreter) as worker:
        steps = worker.execute(task, echo)
        del task  # This frees its images as soon as they are serialized.
        return (yield from steps)


def warm_up(runner: str, interpreter: Interpreter) -> None:
    """Import `runner` in a worker, so that no run waits for torch.

    Args:
        runner: The `module:function` to import.
        interpreter: The worker's interpreter.
    """
    with _acquire_worker(interpreter) as worker:
        worker.send_command(preload=runner)


def stop_idle_worker() -> None:
    """Stop the idle worker, which frees its memory and lets the next run import newly installed packages."""
    while _idle:
        _idle.pop().close()


@contextmanager
def _acquire_worker(interpreter: Interpreter) -> Iterator[Worker]:
    if _idle and not (_idle[0].interpreter == interpreter and _idle[0].is_usable):
        stop_idle_worker()
    worker = _idle.pop() if _idle else Worker(interpreter)
    try:
        yield worker
    finally:
        if worker.busy or _idle:
            worker.close()
        else:
            _idle.append(worker)
