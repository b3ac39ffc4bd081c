"""Steps that wait for a thread, for array work in the GUI process that cannot be divided."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any

from oncoslice.jobs.run import POLL_SECONDS, Steps


def run_in_thread[T](function: Callable[..., T], *arguments: Any) -> Steps[T]:
    """Call a function in a thread. If the steps are canceled, it finishes and its value is discarded.

    Slicer's event loop holds the GIL, so the thread executes Python only while these steps wait for it.

    Args:
        function: It must access no node or widget. numpy and SimpleITK release the GIL.
        *arguments: Its arguments.

    Returns:
        Steps that return its value or raise its error.
    """
    executor = ThreadPoolExecutor(1)
    future = executor.submit(copy_context().run, function, *arguments)
    executor.shutdown(wait=False)
    while not wait([future], POLL_SECONDS).done:
        yield None
    return future.result()
