"""The manifest and case records of a cohort's output directory, and its results as a data set."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from oncoslice.core.deidentification import decode_paths
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import acquire_file_lock
from oncoslice.core.hashing import hash_values
from oncoslice.core.output_directory import reserve_directory
from oncoslice.core.versioned_json import CorruptJsonError, read_versioned_json, write_json
from oncoslice.core.warnings import TaskWarning, deserialize_warnings, serialize_warnings
from oncoslice.datasets.cases import MASK, Case, CaseCollection, canonicalize_name
from oncoslice.datasets.files import COHORT, REPORT, SEGMENTATION

FORMAT = 1
RECORD, MANIFEST = "case.json", f"{COHORT}/cohort.json"
DECISION = ".oncoslice-decision.json"


@dataclass
class ManifestEntry:
    """A case of the latest run, or of an earlier batch."""

    name: str
    directory: str
    stamp: str = ""
    """A digest of the settings, and of the sizes and timestamps of the model and input files."""
    error: str | None = None
    warnings: list[TaskWarning] = field(default_factory=list)
    input_labels: dict[str, str] = field(default_factory=dict)
    """The label of the file or series that was selected for each input."""
    patient: str = ""
    """A digest of the case list's `patient`, which training splits by."""
    batch: str = ""
    """A digest of the path of the directory or list that the case was found in."""
    columns: dict[str, str] = field(default_factory=dict)
    """The case-list columns that the user asked for."""
    subject: str = ""
    """The name that the time points of one patient share. Empty if the case is not a time point."""
    day: int | None = None
    """The number of days since the subject's first study."""


@dataclass
class CohortManifest:
    """The task and the cases of a cohort, stored in `.cohort/cohort.json`."""

    task: str
    cases: list[ManifestEntry]
    warnings: list[TaskWarning] = field(default_factory=list)
    group_by: list[str] = field(default_factory=list)
    """The case-list columns and measurements by which the summaries are grouped."""

    @classmethod
    def try_read(cls, output: Path) -> "CohortManifest | None":
        """Read a cohort's manifest if it has one.

        Args:
            output: The cohort's output directory.

        Returns:
            The manifest, or `None` if it is missing or corrupt.
        """
        if (content := _try_read(output / MANIFEST)) is None:
            return None
        entries = [
            ManifestEntry(
                directory=e.pop("folder"), input_labels=e.pop("taken"), warnings=_decode_warnings(e), **e
            )
            for e in content["cases"]
        ]
        return cls(content["task"], entries, _decode_warnings(content), content.get("group_by", []))

    @classmethod
    def read(cls, output: Path) -> "CohortManifest":
        """Read a cohort's manifest.

        Args:
            output: The cohort's output directory.

        Returns:
            The manifest.

        Raises:
            InputError: The manifest is missing or corrupt.
        """
        if (manifest := cls.try_read(output)) is None:
            raise InputError(f"{output} holds no cohort. Run one into that folder first.")
        return manifest

    def write(self, output: Path) -> None:
        """Write the manifest, with the keys of format version 1.

        Args:
            output: The cohort's output directory.
        """
        content: dict[str, Any] = _encode_warnings(asdict(self)) | {"format": FORMAT}
        content["cases"] = [_encode_warnings(entry) for entry in content["cases"]]
        for entry in content["cases"]:
            entry["folder"], entry["taken"] = entry.pop("directory"), entry.pop("input_labels")
        write_json(output / MANIFEST, content)


@dataclass
class CaseRecord:
    """The provenance of a case's result, stored in `case.json`. The field names are its keys."""

    stamp: str
    inputs: dict[str, list[str]]
    """Paths encoded by `encode_paths` if the case is de-identified, the reference input first."""
    digests: dict[str, str]
    """The digest of each input's content."""
    recipe: str
    """A digest of the settings and the model's content."""
    exports: list[str] = field(default_factory=list)
    segmentation: str | None = None
    """A digest of the segmentation that was written, to detect edits of that file."""
    review: str | None = None
    """A digest of the reviewed segmentation that the report measures. Empty if there is none to review."""
    corrected: bool = False
    outdated: bool = False
    """Whether the inputs, the model or the settings have changed since the review."""
    format: int = FORMAT

    @classmethod
    def read(cls, directory: Path) -> "CaseRecord | None":
        """Read a case's record.

        Args:
            directory: The case's directory.

        Returns:
            The record, or `None` if it is missing or invalid.
        """
        content = _try_read(directory / RECORD)
        try:
            record = cls(**content) if content else None
        except TypeError:  # It is another program's file.
            return None
        if record and record.segmentation and record.review == "":
            record.review = None  # Earlier versions took any directory named `review` for a review.
        return record

    def write(self, directory: Path) -> None:
        """Write the record as JSON.

        Args:
            directory: The case's directory.
        """
        write_json(directory / RECORD, asdict(self))

    def hash_result(self) -> str:
        """Return a digest of the inputs' content, the settings and the model."""
        return hash_values(self.recipe, sorted(self.digests.items()))

    def resolve_input_paths(self, output: Path) -> dict[str, Path]:
        """Resolve the stored paths of the inputs.

        Args:
            output: The cohort's output directory, at which relative paths start.

        Returns:
            The first path of each input, by input name.
        """
        return {name: output / decode_paths(stored[:1])[0] for name, stored in self.inputs.items()}


@dataclass(frozen=True)
class ReviewDecision:
    """A reviewer's rejection of a case and comment on it, which no run changes. The fields are JSON keys."""

    rejected: bool = False
    comment: str = ""
    result: str = ""
    """`CaseRecord.hash_result` at the time of the rejection."""
    format: int = FORMAT

    @classmethod
    def read(cls, directory: Path) -> "ReviewDecision":
        """Read a case's decision.

        Args:
            directory: The case's directory.

        Returns:
            The stored decision, or else the default one.

        Raises:
            InputError: The file is corrupt or has a newer format.
        """
        path = directory / DECISION
        return cls(**read_versioned_json(path, FORMAT)) if path.is_file() else cls()

    def write(self, directory: Path) -> None:
        """Write the decision as JSON, unless it equals the stored one.

        Args:
            directory: The case's directory.
        """
        if self != self.read(directory):
            write_json(directory / DECISION, asdict(self))


@contextmanager
def acquire_cohort_lock(
    output: Path, warnings: list[TaskWarning] | None = None, inputs: Collection[Path] = ()
) -> Iterator[None]:
    """Lock a cohort for one run or review action.

    Args:
        output: The cohort's output directory, passed to `reserve_directory`.
        warnings: Collects the messages about kept files. By default they are printed.
        inputs: The files and directories that the run reads.

    Yields:
        `None`, while the lock is held.

    Raises:
        InputError: `output` cannot be written to, or another run has locked it.
    """
    busy_message = "Another run is writing to the output folder. Wait for it, or stop it."
    with (
        reserve_directory(output, warnings, inputs),
        acquire_file_lock(output / COHORT / "lock", busy_message),
    ):
        yield


def get_finished_record(output: Path, entry: ManifestEntry) -> CaseRecord | None:
    """Read the record of a finished case.

    Args:
        output: The cohort's output directory.
        entry: The case's manifest entry.

    Returns:
        The record, or `None` unless the case's directory has a complete and current result.
    """
    record = None if entry.error else CaseRecord.read(output / entry.directory)
    is_current = record and record.stamp == entry.stamp and (output / entry.directory / REPORT).exists()
    return record if is_current else None


def read_cohort_cases(output: Path, only_reviewed: bool) -> CaseCollection:
    """Read the finished cases of a cohort, with their segmentations as masks.

    Args:
        output: The cohort's output directory.
        only_reviewed: Whether to skip the cases that have not been accepted, or have been rejected.

    Returns:
        The cases.

    Raises:
        InputError: `output` has no cohort, or no such case.
    """
    cases = []
    for entry in CohortManifest.read(output).cases:
        record = get_finished_record(output, entry)
        if only_reviewed and ReviewDecision.read(output / entry.directory).rejected:
            continue
        if record and record.segmentation and (record.review or not only_reviewed):
            paths = record.resolve_input_paths(output)
            files = [(name, path) for name, path in paths.items() if canonicalize_name(name) != MASK]
            files.append((MASK, output / entry.directory / SEGMENTATION))
            fields = {"patient": entry.patient} if entry.patient else {}
            cases.append(Case.from_files(entry.name, files, fields))
    if not cases:
        kind = "reviewed" if only_reviewed else "segmented"
        raise InputError(f"The cohort in {output} has no {kind} cases yet.")
    return CaseCollection(cases, "reviewed cases of a cohort" if only_reviewed else "cohort")


def _try_read(path: Path) -> dict[str, Any] | None:
    try:
        return read_versioned_json(path, FORMAT)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, CorruptJsonError):
        return None


def _decode_warnings(content: dict[str, Any]) -> list[TaskWarning]:
    return deserialize_warnings(content.pop("notes"), content.pop("note_details", ()))


def _encode_warnings(content: dict[str, Any]) -> dict[str, Any]:
    warnings = content.pop("warnings")
    return content | {"notes": warnings, "note_details": serialize_warnings(warnings)}
