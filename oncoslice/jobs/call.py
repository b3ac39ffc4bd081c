"""The tasks of a worker: any `Request`, or a call of a plain function."""

import pkgutil
from dataclasses import dataclass
from typing import Any, Protocol

from oncoslice.core.deidentification import deidentify
from oncoslice.core.progress import Progress


class Task(Protocol):
    """A picklable unit of work."""

    def run(self, progress: Progress) -> Any:
        """Do the work, reporting to `progress`, and return a picklable value.

        Args:
            progress: The progress callback.

        Returns:
            The result.
        """


@dataclass(frozen=True)
class Call:
    """A function named as `module:function`, so that the caller need not import it."""

    function: str
    arguments: tuple[Any, ...] = ()
    message: str = "Working"

    def run(self, progress: Progress) -> Any:
        """Report `message` to `progress`, and return the function's value.

        Args:
            progress: The progress callback.

        Returns:
            The function's value.
        """
        progress(0.0, self.message)
        with deidentify({}):
            return pkgutil.resolve_name(self.function)(*self.arguments)
