"""The files of one case in a cohort's output directory, including its review and the original result."""

import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from PIL import Image

from oncoslice.core import output_directory
from oncoslice.core.filesystem import write_atomically
from oncoslice.core.hashing import hash_file, hash_values
from oncoslice.core.output_directory import OutputDirectory
from oncoslice.core.versioned_json import write_json
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cohort_directory import FORMAT, RECORD, CaseRecord
from oncoslice.datasets.files import REPORT, SEGMENTATION
from oncoslice.imaging.io.export_formats import EXPORT_FILENAMES
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.reports import folder
from oncoslice.reports.exports import stage_exports
from oncoslice.results import Result

THUMBNAIL, THUMBNAIL_SIZE = "thumbnail.jpg", (480, 160)
ORIGINAL, REVIEW, WRITER = "original", "review", "cohort case"
MARKER_PREFIX = ".oncoslice-"
"""Followed by `original` or `review`, the marker file that distinguishes that directory from a user's."""


def list_extra_keys(file_names: Iterable[str]) -> tuple[str, ...]:
    """List the keys of a result's `extra_segmentations`.

    Args:
        file_names: The names of the result's files.

    Returns:
        The sorted keys.
    """
    names = (name for name in file_names if name.endswith(".seg.nrrd") and name != SEGMENTATION)
    return tuple(sorted(name.removesuffix(".seg.nrrd") for name in names))


@dataclass(frozen=True)
class CaseDirectory:
    """The directory `name` in the cohort's directory `output`."""

    output: Path
    name: str

    @property
    def path(self) -> Path:
        """The directory's path."""
        return self.output / self.name

    @property
    def segmentation(self) -> Path:
        """The path of the main segmentation."""
        return self.path / SEGMENTATION

    @property
    def original(self) -> "CaseDirectory":
        """The copy of the model's result. It exists from the first review on."""
        return self._find_subdirectory(ORIGINAL)

    @property
    def review(self) -> "CaseDirectory":
        """The accepted segmentations, which no run changes. It exists only if the case is reviewed."""
        return self._find_subdirectory(REVIEW)

    def open_directory(self) -> OutputDirectory:
        """Return the directory for writing. An edit that is stored in the review needs no second copy."""
        disposable = [hash_file(path) for path in self.review.path.glob("*.seg.nrrd")]
        if RECORD not in OutputDirectory(self.path, WRITER).read_writers() and CaseRecord.read(self.path):
            disposable.append(hash_file(self.path / RECORD))  # An earlier version wrote it.
        return OutputDirectory(self.path, WRITER, disposable)

    def list_extra_segmentations(self) -> list[Path]:
        """Return the segmentation files other than the main one."""
        return [path for path in sorted(self.path.glob("*.seg.nrrd")) if path.name != SEGMENTATION]

    def list_edited_files(self, paths: list[Path]) -> list[Path]:
        """List the files that a run wrote, and that have changed since.

        Args:
            paths: Existing files in this directory.

        Returns:
            The edited files among `paths`.
        """
        writer = OutputDirectory(self.path, WRITER)
        return [p for p in paths if p.name in writer.read_writers() and not writer.list_unchanged([p.name])]

    def hash_review(self) -> str | None:
        """Return a digest of the accepted segmentations: "" if there are none, `None` without a review."""
        if not (review := self.review).path.is_dir():
            return None
        digest, extras = hash_file(review.segmentation) or "", review.list_extra_segmentations()
        return hash_values(digest, *map(hash_file, extras)) if extras else digest

    def is_complete(self, record: CaseRecord) -> bool:
        """Check the result's files against the case's record.

        Args:
            record: The record with the expected digests.

        Returns:
            Whether all files exist, with the segmentations that `record` describes.
        """
        names = folder.read_result_file_names(self.path)
        return (
            bool(names)
            and all((self.path / name).exists() for name in names)
            and (record.segmentation, record.review) == (hash_file(self.segmentation), self.hash_review())
            and not self.list_edited_files(self.list_extra_segmentations())
        )

    def store_review(self, segmentations: list[Path]) -> None:
        """Mark the case as reviewed. Earlier review copies move to `review/kept-TIME/`.

        Args:
            segmentations: The files to copy into the review directory.
        """
        path = self.review.path
        writer = OutputDirectory(path, f"review {' '.join(str(hash_file(file)) for file in segmentations)}")
        with writer.write_files() if path.is_dir() else self._create_subdirectory(REVIEW) as staging:
            for file in segmentations:
                shutil.copyfile(file, staging / file.name)

    def preserve_original(self) -> None:
        """Copy the model's result to `original/`, unless that exists."""
        if not self.original.path.is_dir():
            with (
                self._create_subdirectory(ORIGINAL) as path,
                OutputDirectory(path, WRITER).write_files() as staging,
            ):
                self.stage_copy(staging)

    def discard_original(self, original: "CaseDirectory") -> None:
        """Delete the copy of the model's result.

        Args:
            original: The copy's directory. Any other file in it moves to `kept-TIME/`.
        """
        if original.path.is_dir():
            writer = OutputDirectory(original.path, WRITER)
            writer.remove(writer.list_unchanged(folder.list_result_files(writer)), last=REPORT)
            for name in (f"{MARKER_PREFIX}{ORIGINAL}", output_directory.RECORD):
                (original.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                original.path.rmdir()
            self.open_directory().remove([original.path.name])

    def stage_copy(self, staging: Path, record: CaseRecord | None = None) -> list[TaskWarning]:
        """Copy the result.

        Args:
            staging: The empty target directory.
            record: If given, it replaces the copy's record, and its missing exports are added.

        Returns:
            A warning for each export that failed.
        """
        report, errors = folder.read_report(self.path), dict[str, TaskWarning]()
        for name in (*folder.read_result_file_names(self.path), REPORT):
            shutil.copyfile(self.path / name, staging / name)
        if record is not None:
            missing = [key for key in record.exports if not (staging / EXPORT_FILENAMES[key][0]).exists()]
            if missing and record.segmentation:
                mask = read_mask(self.segmentation, "The segmentation", [], keep_overlaps=True)
                errors = self._export(mask, report["model"], replace(record, exports=missing), staging)
            replace(record, exports=[key for key in record.exports if key not in errors]).write(staging)
            report["files"] = sorted(path.name for path in staging.iterdir() if path.name != REPORT)
            folder.write_report(report, staging)
        return list(errors.values())

    def stage_result(self, result: Result, record: CaseRecord, staging: Path) -> list[TaskWarning]:
        """Write a result with its exports, thumbnail and record.

        Args:
            result: The case's result.
            record: Describes its inputs, and lists the export formats.
            staging: The empty target directory.

        Returns:
            A warning for each export that failed. The record omits those, so that the next run retries them.
        """
        errors: dict[str, TaskWarning] = {}

        def add_files(_: Path) -> None:
            if result.segmentation is not None and record.exports:
                errors.update(self._export(result.segmentation, result.model, record, staging))
            for figure in result.figures[:1]:
                thumbnail = Image.open(io.BytesIO(figure.image)).convert("RGB")
                thumbnail.thumbnail(THUMBNAIL_SIZE, Image.Resampling.BOX, reducing_gap=1)
                thumbnail.save(staging / THUMBNAIL, quality=80)
            exports = [key for key in record.exports if key not in errors]
            replace(record, exports=exports, segmentation=hash_file(staging / SEGMENTATION)).write(staging)

        folder.stage_result(result, staging, add_files)
        return list(errors.values())

    def _export(
        self, mask: Segmentation, model: Any, record: CaseRecord, staging: Path
    ) -> dict[str, TaskWarning]:
        source = next(iter(record.resolve_input_paths(self.output).values()))
        return stage_exports(mask, staging, record.exports, source, model, record.corrected)

    @contextmanager
    def _create_subdirectory(self, role: str) -> Iterator[Path]:
        """Yield a staging directory that becomes the case's `original` or `review` atomically."""
        with write_atomically(self._find_subdirectory(role).path) as staging:
            write_json(staging / f"{MARKER_PREFIX}{role}", {"format": FORMAT}, indent=None)
            yield staging

    def _find_subdirectory(self, role: str) -> "CaseDirectory":
        """Return the marked directory for `role`, or else the first unused name of `role`, `role-2`, ..."""
        names = [
            marker.parent.name
            for marker in sorted(self.path.glob(f"{role}*/{MARKER_PREFIX}{role}"))
            if re.fullmatch(rf"{role}(-\d+)?", marker.parent.name)
            and (role == REVIEW or (marker.parent / REPORT).exists())
        ] or [role] * self._has_unmarked_subdirectory(role)
        candidates = chain([role], (f"{role}-{number}" for number in count(2)))
        unused_names = (name for name in candidates if not os.path.lexists(self.path / name))
        return CaseDirectory(self.output, f"{self.name}/{next(chain(names, unused_names))}")

    def _has_unmarked_subdirectory(self, role: str) -> bool:
        """Earlier versions wrote no marker. Their review counts if `case.json` records it."""
        record = CaseRecord.read(self.path) if (self.path / role).is_dir() else None
        if record is None or record.review is None:
            return False
        original = self.path / ORIGINAL
        has_original = CaseRecord.read(original) is not None and (original / REPORT).exists()
        if has_original and not OutputDirectory(original, WRITER).read_writers():
            return True
        return role == REVIEW and hash_file(self.path / REVIEW / SEGMENTATION) == record.review
