"""The request and result types that all tasks and interfaces share. It loads no numerical library."""

from __future__ import annotations

import pkgutil
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from oncoslice.core.progress import SILENT, Progress, ProgressEvent
from oncoslice.core.task_spec import POSITION_KEYS, Measurement, get_parameters
from oncoslice.core.warnings import TaskWarning

if TYPE_CHECKING:
    import SimpleITK as sitk

    from oncoslice.imaging.io.read import ImageSource
    from oncoslice.imaging.segmentation import Segmentation

Cell = str | float | int | bool | None
"""`None` is "not measured": `null` in JSON and empty in tables, never 0."""


@dataclass(frozen=True)
class Table:
    """A table. Its CSV file has the keys in `columns` and the exact values in `rows`."""

    title: str
    columns: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    headings: tuple[str, ...] = ()
    """The displayed name and unit of each column. By default, they are derived from `columns`."""
    decimals: tuple[int | None, ...] = ()
    """The displayed number of decimals of each column. `None` is three significant digits."""
    descriptions: tuple[str, ...] = ()
    """The definition of each column, for a data dictionary."""

    @classmethod
    def from_records(
        cls, title: str, columns: Sequence[Measurement], records: Iterable[Mapping[str, Any]]
    ) -> Table:
        """Build a table of declared columns.

        Args:
            title: The table's caption.
            columns: The key, name, unit and rounding of each column.
            records: The values of each row, which are looked up with `get_nested_value`.

        Returns:
            The table.
        """
        return cls(
            title,
            tuple(column.key for column in columns),
            [tuple(get_nested_value(record, column.key) for column in columns) for record in records],
            tuple(column.heading for column in columns),
            tuple(column.display_decimals for column in columns),
            tuple(column.description for column in columns),
        )

    def __repr__(self) -> str:
        return f"Table({self.title!r}, {len(self.rows)} rows, {len(self.columns)} columns)"

    def to_records(self) -> list[dict[str, Cell]]:
        """Return each row as a dictionary by column, as `pandas.DataFrame` accepts it."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def get_nested_value(values: Any, key: str) -> Any:
    """Look up a value in nested dictionaries.

    Args:
        values: A dictionary, or a position as `[R, A, S]`, whose keys are `POSITION_KEYS`.
        key: A key of `values`, or nested keys with dots between them.

    Returns:
        The value, or `None` if a key is missing.
    """
    if isinstance(values, list | tuple):
        values = dict(zip(POSITION_KEYS, values, strict=False))
    if not isinstance(values, Mapping):
        return None
    head, _, tail = key.partition(".")
    return values[key] if key in values else get_nested_value(values.get(head), tail)


@dataclass(frozen=True)
class Figure:
    """An encoded image with its caption, and the RGB color of each legend entry."""

    caption: str
    image: bytes = field(repr=False)
    mime_type: str = "image/png"
    legend: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    svg: bytes | None = field(default=None, repr=False)
    """The same chart as vector graphics."""


@dataclass(frozen=True)
class CohortCase:
    """A finished case that was not rejected, as a task's `cohort_tables` and `cohort_figures` get it."""

    name: str
    measurements: dict[str, Any]
    """`Result.measurements`, after any correction. Results of earlier versions lack newer keys."""
    settings: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Cell] = field(default_factory=dict)
    """The case-list columns that the user asked for."""
    subject: str = ""
    """The name that the time points of one patient share. Empty if the case is not a time point."""
    day: int | None = None
    """The number of days since the subject's first study."""


@dataclass(frozen=True)
class CaseSummary:
    """One case on a summary page, with a link to its own report."""

    title: str
    text: str
    link: str | None = None
    flags: tuple[str, ...] = ()
    thumbnail: bytes | None = field(default=None, repr=False)
    """A JPEG."""


@dataclass
class Result:
    """A task's output. The keys of `maps` and `tables` become file names, so they contain no user text."""

    title: str
    """The heading of the report."""
    finding: str
    """The result in a sentence or two."""
    measurements: dict[str, Any] = field(default_factory=dict)
    """The values at the top level of `report.json`. `None` is not measured."""
    segmentation: Segmentation | None = None
    """The label image and the names of its values."""
    maps: dict[str, sitk.Image] = field(default_factory=dict)
    """Further images by name, such as probability maps."""
    tables: dict[str, Table] = field(default_factory=dict)
    """The tables by the name of their CSV file."""
    figures: list[Figure] = field(default_factory=list)
    """The encoded images of the report."""
    warnings: list[TaskWarning] = field(default_factory=list)
    """The messages, each with a code and a severity."""
    model: dict[str, Any] | None = None
    """`ModelCard.get_provenance()`, which includes the data that the model was validated on."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that were used."""
    cards: list[CaseSummary] = field(default_factory=list)
    """The cases on a summary page."""
    extra_segmentations: dict[str, Segmentation] = field(default_factory=dict)
    """Further editable segmentations by key. Each is on the grid of its own input."""

    def __repr__(self) -> str:
        return f"Result({self.title!r}, {self.finding!r}, {len(self.warnings)} warnings)"


@dataclass(frozen=True)
class EditedResult:
    """The argument of a task's `remeasure` function.

    Attributes:
        segmentation: The segmentation after the edit.
        measurements: The measurements before the edit, as are `warnings`, `model` and `settings`.
        inputs: The available inputs by name, the reference input first. A value may load when accessed.
        with_figures: Whether the result is for a report. Slicer re-measures after each edit without figures.
        extra_segmentations: The current state of `Result.extra_segmentations`.
    """

    segmentation: Segmentation
    measurements: dict[str, Any]
    warnings: Sequence[TaskWarning]
    model: dict[str, Any] | None
    settings: dict[str, Any]
    inputs: Mapping[str, ImageSource]
    with_figures: bool = False
    extra_segmentations: Mapping[str, Segmentation] = field(default_factory=dict)


class CompactRepr:
    """Gives a dataclass a `repr` that omits default values and abbreviates long ones."""

    def __init_subclass__(cls) -> None:
        cls.__repr__ = CompactRepr.__repr__  # type: ignore[method-assign]  # `dataclass` does not replace it.

    def __repr__(self) -> str:
        items = []
        for item in sorted(fields(self), key=lambda item: item.kw_only is True):  # type: ignore[arg-type]
            text = _format_value(getattr(self, item.name))
            if text not in (_format_value(item.default), "{}") and not text.endswith("()"):
                items.append(f"{item.name}={text}")
        return f"{type(self).__name__}({', '.join(items)})"


def _format_value(value: Any) -> str:
    if hasattr(value, "GetSize"):
        return f"Image(size={value.GetSize()})"
    return reprlib.Repr(maxstring=80, maxother=120).repr(str(value) if isinstance(value, Path) else value)


class Request(CompactRepr):
    """The base of each task's request: a frozen dataclass in a module that does not import torch."""

    runner: ClassVar[str]
    """The task, as `module:function`. It takes the request and a `Progress`, and returns a `Result`."""

    @property
    def writes_report(self) -> bool:
        """Whether this process writes the result of a command."""
        return True

    def get_reference_image(self) -> Any:
        """Return the input that defines the segmentation's grid, and that a DICOM export refers to."""
        parameters = get_parameters(type(self)).values()
        return next((getattr(self, item.field_name) for item in parameters if item.is_reference), None)

    def find_export_source(self) -> Any:
        """Return the reference image, narrowed to the series that the task reads from a study directory."""
        return self.get_reference_image()

    def get_failure(self, result: Result) -> str | None:
        """Return the error message if a result only explains why nothing could be processed.

        Args:
            result: The result of `run`.

        Returns:
            The message, or `None`, which the base implementation always returns.
        """
        return None

    def validate(self) -> None:
        """Check what is known to prevent the run: option values, the model, and which inputs are provided.

        A cohort's plan calls this for each case. An override must not import torch or read voxels, and the
        task calls the same checks when it runs.

        Raises:
            OncoSliceError: The task would fail with this message.
        """

    def get_input_paths(self) -> dict[str, list[str | Path]]:
        """Return the files and directories that are read, by field name or by key of a mapping field."""
        parameters = get_parameters(type(self)).values()
        declared = {item.field_name for item in parameters if item.is_input or item.kind == "path"}
        inputs = {}
        for name, hint in ((item.name, item.type) for item in fields(self)):  # type: ignore[arg-type]
            if name != "output" and (name in declared or _accepts_path(hint)):
                value = getattr(self, name)
                for key, item in value.items() if isinstance(value, Mapping) else [(name, value)]:
                    items = item if isinstance(item, list | tuple) else [item]
                    inputs[key or name] = [path for path in items if isinstance(path, str | Path)]
        return inputs

    def run(self, progress: Progress = SILENT) -> Result:
        """Run the task in this process.

        Paths of DICOM input are redacted in the result, the progress messages and any error, unless the
        request has an `identifiers` field that is true.

        Args:
            progress: Receives progress events.

        Returns:
            The task's result.
        """
        from oncoslice.core.deidentification import deidentify

        output_directory, identifiers = getattr(self, "output", None), getattr(self, "identifiers", False)
        with deidentify(self.get_input_paths(), output_directory, identifiers) as redactor:

            def report_progress(event: ProgressEvent) -> None:
                progress(event.fraction, redactor.redact(event.message), **event.values)

            result: Result = pkgutil.resolve_name(self.runner)(self, Progress(report_progress))
            for key, value in result.settings.items():  # `compare` opens an evaluation's inputs again.
                if isinstance(value, str) and Path(value).is_absolute():
                    result.settings[key] = redactor.format_stored_paths([Path(value)])[0]
            result.finding, result.warnings, result.measurements, result.settings = redactor.redact(
                (result.finding, result.warnings, result.measurements, result.settings)
            )
            for key, table in result.tables.items():
                result.tables[key] = replace(table, rows=redactor.redact(table.rows))
            return result


def _accepts_path(hint: Any) -> bool:
    return hint is Path or any(map(_accepts_path, get_args(hint)))
