"""Reporting of training curves, as progress values and as an image that is redrawn during training."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from oncoslice.core.output_directory import write_file
from oncoslice.core.progress import Progress, ProgressEvent
from oncoslice.reports.charts import open_chart
from oncoslice.results import Figure

REDRAW_SECONDS = 20
CurvePoints = Sequence[Mapping[str, float]]


@dataclass
class LiveCurve:
    """A listener for the trainer's progress, which reports each new point of a curve.

    Attributes:
        points: The curve, to which the trainer appends.
        title: The progress message. A point with a Dice score adds its values and the remaining time.
        values: Reported with each point, to identify the curve.
        redraw: Writes the images. It is called at most every `REDRAW_SECONDS`.
        progress: Receives the events.
        redraw_time: The monotonic time after which the next point triggers `redraw`.
    """

    points: CurvePoints
    title: str
    values: Mapping[str, float]
    redraw: Callable[[], None]
    progress: Progress
    redraw_time: float = field(default_factory=lambda: time.monotonic() + REDRAW_SECONDS)
    _reported_count: int = 0
    _details: str = ""

    def __call__(self, event: ProgressEvent) -> None:
        """Forward `event`, after the points that were added since the last call."""
        for point in (new_points := self.points[self._reported_count :]):
            values = {key: point[key] for key in ("step", "loss", "dice") if key in point}
            if "dice" in point:
                minutes = point["seconds"] / point["done"] * max(1 - point["done"], 0) / 60
                template = ": step {step}, loss {loss:.3f}, Dice {dice:.3f}, {minutes:.1f} min left"
                self._details = template.format(**values, minutes=minutes)
            self.progress(event.fraction, self.title + self._details, **self.values, **values)
        if new_points and time.monotonic() > self.redraw_time:
            self.redraw()
            self.redraw_time = time.monotonic() + REDRAW_SECONDS
        self._reported_count = len(self.points)
        self.progress(event.fraction, self.title + self._details)


def draw_curves(folds: Sequence[CurvePoints]) -> Figure:
    """Plot the loss and the validation Dice against the step.

    Args:
        folds: Curve of each fold.

    Returns:
        A figure with two charts, and a line per fold in each.
    """
    figures: list[Figure] = []
    caption = "Training loss, and Dice on fixed patches of the validation cases. The last weights are kept."
    titles = {"loss": "Loss", "dice": "Dice on validation patches"}
    with open_chart(figures, caption, 2) as axes:
        for axis, key in zip(axes, titles, strict=True):
            for fold, points in enumerate(folds, start=1):
                axis.plot([p["step"] for p in points], [p[key] for p in points], ".-", label=f"Fold {fold}")
            axis.set(title=titles[key], xlabel="Step", ylim=(0, 1 if key == "dice" else None))
        if len(folds) > 1:
            axes[0].legend()
    return figures[0]


def save_curves(folds: Sequence[CurvePoints], directory: Path) -> None:
    """Write the figure of `draw_curves` to `curves.png`.

    Args:
        folds: Curve of each fold.
        directory: Output directory.
    """
    save_live_image(directory / "curves.png", draw_curves(folds).image)


def save_live_image(path: Path, content: bytes) -> None:
    """Write an image file, unless an image viewer locks it, as happens on Windows.

    Args:
        path: File to create or replace.
        content: Encoded image.
    """
    with suppress(PermissionError), write_file(path) as staged_path:
        staged_path.write_bytes(content)
