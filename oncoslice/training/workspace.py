"""The hidden directory with a run's record, checkpoints and cached scans, from which the run resumes."""

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import acquire_file_lock, remove_staging_directories
from oncoslice.core.output_directory import list_input_paths, reserve_directory
from oncoslice.core.versioned_json import read_versioned_json, write_json
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.models.model import CARD_FILE
from oncoslice.results import Request, Result
from oncoslice.training.cache import CachedCase

RECORD_FORMAT, RECORD_FILE = 1, "run.json"
_CACHE_NAME = re.compile(r"aligned|cases|source|target|translated|fold-\d+|corrected-\w*")

StageRecord = dict[str, Any]
"""The curve, timings and statistics of a finished fold or adaptation stage."""


def run_reserved(request: Request, directory: Path, run: Callable[[], Result]) -> Result:
    """Call `run` while the output directory is locked. Under `torchrun`, only rank zero locks it.

    Args:
        request: Provides the input paths, which must not be overwritten.
        directory: The output directory.
        run: Writes to `directory`.

    Returns:
        The result of `run`, with the warnings about files that were moved aside.
    """
    if os.environ.get("RANK", "0") != "0" and os.environ.get("WORLD_SIZE", "1") != "1":
        return run()
    warnings: list[TaskWarning] = []
    with reserve_directory(directory, warnings, list_input_paths(request.get_input_paths())):
        result = run()
    result.warnings += warnings
    return result


@dataclass
class TrainingRecord:
    """The content of `run.json`. The field names are its keys.

    Attributes:
        settings: The values that must be unchanged for the run to resume.
        budget: The requested minutes and steps.
        overhead_seconds: The estimated time for everything except training.
        folds: The finished folds or stages.
        finished: Whether the model of those stages is written.
        format: The format version.
    """

    settings: dict[str, Any]
    budget: list[float | None]
    overhead_seconds: float | None = None
    folds: list[StageRecord] = field(default_factory=list)
    finished: bool = False
    format: int = RECORD_FORMAT


class Workspace:
    """The directory `.training` in the output directory `output`."""

    def __init__(self, output: Path) -> None:
        self.output, self.directory = output, output / ".training"
        self.aligned_directory = self.directory / "aligned"

    def get_case(self, index: int) -> CachedCase:
        """Return the cache entry of a case.

        Args:
            index: Index of the case.

        Returns:
            The entry, whose files may not exist yet.
        """
        return CachedCase(self.directory / "cases" / str(index))

    def get_fold_directory(self, index: int) -> Path:
        """Return the checkpoint directory of a fold or stage.

        Args:
            index: Index of the fold or stage.

        Returns:
            The path, which may not exist yet.
        """
        return self.directory / f"fold-{index}"

    def check_no_foreign_model(self) -> None:
        """Raise `InputError` if the output directory has a model without a record."""
        if (self.output / CARD_FILE).exists() and not (self.directory / RECORD_FILE).exists():
            raise InputError(f"{self.output} holds a model already. Choose another folder.")

    def acquire_lock(self) -> AbstractContextManager[None]:
        """Create the directory, and return a context that raises `InputError` if another run locks it."""
        self.directory.mkdir(parents=True, exist_ok=True)
        return acquire_file_lock(self.directory / "lock", f"Another run is training in {self.output}.")

    def open_record(self, settings: dict[str, Any], budget: list[float | None]) -> TrainingRecord:
        """Resume the stored run, or start a new one if that deletes no trained weights.

        Args:
            settings: The values that must equal the stored ones.
            budget: The minutes and steps, which may change until the run has finished.

        Returns:
            The stored record or a new one.

        Raises:
            InputError: The stored run has weights and other settings.
        """
        record, stored = TrainingRecord(json.loads(json.dumps(settings)), budget), self.read_record()
        if stored is not None:
            changed = [key for key, value in record.settings.items() if stored.settings.get(key) != value]
            changed += ["budget"] * (stored.finished and stored.budget != budget)
            if not changed and (not stored.finished or (self.output / CARD_FILE).exists()):
                stored.budget = budget
                return stored
            if (self.output / CARD_FILE).exists() or any(self.directory.glob("fold-*/[!.]*")):
                raise InputError(
                    f"{self.output} holds a run that differs from this one in: {format_list(changed)}. "
                    "Repeat its settings to resume it, or choose another folder."
                )
        self.clear_cache(keep=self.aligned_directory)
        return self.write_record(record)

    def read_record(self) -> TrainingRecord | None:
        """Return the stored record or None. A corrupt or newer one raises `InputError`."""
        path = self.directory / RECORD_FILE
        try:
            return TrainingRecord(**read_versioned_json(path, RECORD_FORMAT)) if path.exists() else None
        except TypeError as error:
            raise InputError(f"{path} is damaged: its keys are invalid. Choose another folder.") from error

    def write_record(self, record: TrainingRecord) -> TrainingRecord:
        """Store a training record atomically.

        Args:
            record: Record to write to `RECORD_FILE`.

        Returns:
            `record`, unchanged.
        """
        write_json(self.directory / RECORD_FILE, asdict(record), indent=None)
        return record

    def clear_cache(self, keep: Path | None = None) -> None:
        """Delete the cached scans, checkpoints and staged files.

        Args:
            keep: Cache directory to exclude from deletion, if any.
        """
        for directory in (self.directory, self.output / "validation", *self.output.glob("stages/**/")):
            remove_staging_directories(directory)
        for path in self.directory.iterdir():
            if _CACHE_NAME.fullmatch(path.name) and path != keep:
                shutil.rmtree(path, ignore_errors=True)
