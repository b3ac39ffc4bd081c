"""The protocol for progress reporting and cancellation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class ProgressEvent:
    """The completed fraction (0 to 1), the current step, and optional metrics such as the training loss."""

    fraction: float
    message: str
    values: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Progress:
    """Sends progress events to a listener, which cancels the run by raising `CancelledError`."""

    listener: Callable[[ProgressEvent], None] | None = None
    start: float = 0.0
    end: float = 1.0

    def __call__(self, fraction: float, message: str, **values: float) -> None:
        """Report that `fraction` of this range is complete, with the current step and any metrics."""
        if self.listener is not None:
            self.listener(ProgressEvent(self._to_overall_fraction(fraction), message, values))

    def create_subrange(self, start: float, end: float) -> "Progress":
        """Create the progress of a step within this range.

        Args:
            start: The fraction of this range, from 0 to 1, at which the step starts.
            end: The fraction at which it ends.

        Returns:
            A progress whose fractions 0 to 1 map to that subrange.
        """
        return replace(self, start=self._to_overall_fraction(start), end=self._to_overall_fraction(end))

    def _to_overall_fraction(self, fraction: float) -> float:
        return self.start + (self.end - self.start) * min(max(fraction, 0.0), 1.0)


SILENT = Progress()
