"""Thread pools for functions that release the global interpreter lock."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from oncoslice.core.progress import Progress


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    """Map a function over items in threads. Closing the generator cancels the pending calls.

    Args:
        function: Called with each item, in up to four threads.
        items: The arguments.

    Yields:
        `function(item)` for each item, in order.
    """
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def map_with_progress[T, R](
    function: Callable[[T], R], items: Sequence[T], progress: Progress, message: str
) -> list[R]:
    """Apply `function` to each item in a thread pool. On an exception, wait for the running calls to end.

    Args:
        function: Takes one item.
        items: The arguments.
        progress: Receives the completed fraction, and may raise to cancel.
        message: The text of the progress events.

    Returns:
        The results, in the order of `items`.
    """
    progress(0, message)
    results = []
    with closing(map_in_threads(function, items)) as iterator:
        for result in iterator:
            results.append(result)
            progress(len(results) / len(items), message)
    return results
