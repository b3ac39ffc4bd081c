"""The one component that writes, replaces and deletes files in a directory that the user chose.

A record in the directory has the digest and the writer of each file that OncoSlice wrote. A file is replaced
or deleted only by its own writer, and only while it has that digest. Any other file whose name is needed is
moved to `kept-TIME/`. An input is never moved or replaced.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import acquire_file_lock, open_staging_directory, remove_staging_directories
from oncoslice.core.hashing import hash_file
from oncoslice.core.versioned_json import CorruptJsonError, read_versioned_json, write_json
from oncoslice.core.warnings import TaskWarning

FORMAT = 1
RECORD, LOCK, KEPT_PREFIX = ".oncoslice.json", ".oncoslice.lock", "kept-"


@dataclass
class Reservation:
    """The output directory of the run in progress. It applies to every `OutputDirectory` of that run."""

    path: Path
    warnings: list[TaskWarning] | None = None
    """Collects the messages about kept files. With `None`, they are printed to standard error."""
    inputs: Collection[Path] = ()

    def is_input(self, path: Path) -> bool:
        """Return whether a path is an input of the run or a directory above one.

        Args:
            path: The path to check.

        Returns:
            True if it is, by any spelling or link.
        """
        return os.path.lexists(path) and not self._input_ids.isdisjoint(_get_file_ids(path))

    def warn(self, message: str) -> None:
        """Append a `files_kept` warning to `warnings`, or print it to stderr if that is `None`.

        Args:
            message: The text for the user.
        """
        if self.warnings is None:
            print(f"Warning: {message}", file=sys.stderr)
        else:
            self.warnings.append(TaskWarning("files_kept", message))

    @cached_property
    def _input_ids(self) -> set[tuple[int, int]]:
        paths = {path.absolute() for path in self.inputs}
        paths |= {above for parent in {path.parent for path in paths} for above in (parent, *parent.parents)}
        return {file_id for path in paths for file_id in _get_file_ids(path)}


_reservation: ContextVar[Reservation | None] = ContextVar("reservation", default=None)


@contextmanager
def track_outputs(
    path: Path, warnings: list[TaskWarning] | None = None, inputs: Collection[Path] = ()
) -> Iterator[None]:
    """Protect `inputs` and collect messages in `warnings` for the writes under `path`, without a lock.

    Args:
        path: The output directory.
        warnings: Collects the warnings about kept files. By default they are printed.
        inputs: The files and directories that the run reads.
    """
    token = _reservation.set(Reservation(path.absolute(), warnings, inputs))
    try:
        yield
    except BaseException:
        for message in warnings or ():  # No result will carry them.
            Reservation(path).warn(message)
        raise
    finally:
        _reservation.reset(token)


@contextmanager
def reserve_directory(
    path: Path, warnings: list[TaskWarning] | None = None, inputs: Collection[Path] = ()
) -> Iterator[None]:
    """Lock an output directory for a run. A nested call for the same `path` has no effect.

    Args:
        path: The directory. If this call creates it and nothing is written, it is removed again.
        warnings: Collects the messages about kept files. By default they are printed.
        inputs: The files and directories that the run reads.

    Raises:
        InputError: `path` cannot be written to, or another run has reserved it.
    """
    outer, path = _reservation.get(), path.absolute()
    if outer is not None and outer.path == path:
        yield
        return
    check_writable(path)
    with ExitStack() as exit_stack:
        for missing in reversed([level for level in (path, *path.parents) if not level.exists()]):
            exit_stack.callback(_try_remove, missing.rmdir)
        path.mkdir(parents=True, exist_ok=True)
        busy_message = "Another run is writing to the output folder. Wait for it, or choose another folder."
        exit_stack.enter_context(acquire_file_lock(path / LOCK, busy_message, timeout=0))
        exit_stack.callback(_try_remove, (path / LOCK).unlink)
        exit_stack.enter_context(track_outputs(path, warnings, inputs))
        remove_staging_directories(path)
        yield


def check_writable(directory: Path) -> None:
    """Check that an output directory is writable, without leaving any file.

    Args:
        directory: The directory, which need not exist.

    Raises:
        InputError: `directory` cannot be created or written to.
    """
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"The output must be a folder, but {existing} is a file.")
    try:
        with open_staging_directory(existing):
            pass
    except OSError as error:
        raise InputError(f"Cannot write to {existing}: {error.strerror}.") from error


def list_input_paths(inputs: Mapping[str, Iterable[str | Path]]) -> list[Path]:
    """Flatten a request's input paths.

    Args:
        inputs: The paths by input name.

    Returns:
        All paths, followed by the `.dcm` files in each mask's directory.
    """
    named = [(name, Path(path).expanduser()) for name, paths in inputs.items() for path in paths]
    masks = [file for name, path in named if name.endswith("mask") for file in path.glob("*.dcm")]
    return [path for _, path in named] + masks


@dataclass(frozen=True)
class OutputDirectory:
    """A directory as accessed by one writer. File names are relative to it, with forward slashes."""

    path: Path
    writer: str
    """What the files are written for, such as a command's name."""
    disposable_digests: Collection[str | None] = ()
    """Content that may be replaced whoever wrote it, because the caller has a copy or can reproduce it."""
    _kept_name: str = field(default_factory=lambda: f"{KEPT_PREFIX}{datetime.now(UTC):%Y%m%d-%H%M%S}")

    @property
    def reservation(self) -> Reservation:
        """The reservation of the run in progress, or a default one without inputs."""
        return _reservation.get() or Reservation(self.path.absolute())

    def read_writers(self) -> dict[str, str]:
        """Return the writer of each recorded name."""
        return {name: entry["writer"] for name, entry in self._read_record().items()}

    def check_inputs(self, names: Iterable[str]) -> None:
        """Check that no output file would replace an input of the run.

        Args:
            names: The names to write, relative to the directory.

        Raises:
            InputError: One of `names` is an input.
        """
        for name in names:
            if self.reservation.is_input(self.path / name):
                raise InputError(
                    f"{self._format_name(name)} in the output folder is an input, and the result has a file "
                    "of that name. Rename the input, or choose another output folder."
                )

    @contextmanager
    def write_files(self, last: str | None = None) -> Iterator[Path]:
        """Stage files, and `publish` them if the block succeeds.

        Args:
            last: The name that marks the files as complete.

        Yields:
            An empty staging directory.

        Raises:
            InputError: A staged name is that of an input.
        """
        with open_staging_directory(self.path) as staging:
            yield staging
            self.publish(staging, last)

    def publish(self, staging: Path, last: str | None = None, obsolete: Iterable[str] = ()) -> None:
        """Move all files under `staging` into the directory. A kill at any moment loses no file.

        Args:
            staging: A directory on the same file system.
            last: The name that marks the files as complete. It is absent while old and new ones are mixed.
            obsolete: Names to remove, unless they are staged or are inputs.

        Raises:
            InputError: A staged name is that of an input. Nothing has changed.
        """
        staged = {
            path.relative_to(staging).as_posix(): hash_file(path)
            for path in sorted(staging.rglob("*"))
            if path.is_file()
        }
        self.check_inputs(staged)
        self._update(staging, staged, last, obsolete)

    def remove(self, names: Iterable[str], last: str | None = None) -> None:
        """Delete this writer's unchanged files among `names`, and keep the others.

        Args:
            names: Names relative to the directory.
            last: The name that marks the files as complete, which is deleted first.
        """
        self._update(self.path, {}, last, names)

    def list_unchanged(self, names: Iterable[str]) -> list[str]:
        """List the files that this writer wrote, and whose content has not changed.

        Args:
            names: Names relative to the directory.

        Returns:
            The unchanged ones among `names`.
        """
        record = self._read_record()
        return [name for name in names if self._is_own(record.get(name), self._hash_entry(name))]

    def _update(
        self, staging: Path, staged: dict[str, str | None], last: str | None, obsolete: Iterable[str]
    ) -> None:
        record = self._read_record()
        removed = [n for n in obsolete if n not in staged and not self.reservation.is_input(self.path / n)]
        existing = {n: self._hash_entry(n) for n in (*staged, *removed) if os.path.lexists(self.path / n)}
        foreign = [name for name, digest in existing.items() if not self._is_own(record.get(name), digest)]
        # A foreign file with the staged content needs no copy, but stays foreign: it may have been copied.
        identical = [name for name in foreign if existing[name] and existing[name] == staged.get(name)]
        owned = {name: digest for name, digest in staged.items() if name not in identical}

        def make_entries(pending: bool) -> dict[str, Any]:
            previous = {name: [existing[name]] for name in existing.keys() - foreign if pending}
            return {
                n: {"writer": self.writer, "digests": [d, *previous.get(n, [])]} for n, d in owned.items()
            }

        self._write_record(record | make_entries(pending=True))
        self._move_to_kept_directory(sorted({*foreign} - {*identical}, key=lambda n: (n != last, n)))
        if last in existing and last not in foreign:
            (self.path / last).unlink()
        for name in removed:
            (self.path / name).unlink(missing_ok=True)
            record.pop(name, None)
        for name in sorted(staged, key=lambda name: name == last):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.path / name)
        self._write_record(record | make_entries(pending=False))

    def _move_to_kept_directory(self, names: list[str]) -> None:
        if not names:
            return
        directory, number = self._kept_name, 1
        while any(os.path.lexists(self.path / directory / name) for name in names):
            directory = f"{self._kept_name}-{(number := number + 1)}"
        moved = []
        try:
            for name in names:
                (self.path / directory / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(self.path / directory / name)
                moved.append(name)
        finally:
            if moved:
                self.reservation.warn(
                    f"Kept in '{self._format_name(directory)}' in the output folder: {', '.join(moved)}. "
                    "A file is replaced only if it is recorded as this command's own, and is unchanged."
                )

    def _is_own(self, entry: dict[str, Any] | None, digest: str | None) -> bool:
        recorded = entry["digests"] if entry and entry["writer"] == self.writer else ()
        return digest is not None and digest in (*recorded, *self.disposable_digests)

    def _hash_entry(self, name: str) -> str | None:
        return None if (self.path / name).is_symlink() else hash_file(self.path / name)

    def _format_name(self, name: str) -> str:
        """Return a path relative to the run's directory, whose own name may identify a patient."""
        path, root = self.path.absolute() / name, self.reservation.path
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else name

    def _read_record(self) -> dict[str, dict[str, Any]]:
        """Return the entries by name. A missing or corrupt record owns nothing."""
        try:
            content = read_versioned_json(self.path / RECORD, FORMAT, source=f"{RECORD} in the output folder")
            return {
                name: {"writer": str(entry["writer"]), "digests": list(entry["digests"])}
                for name, entry in content["files"].items()
                if not (Path(name).anchor or ".." in Path(name).parts)
            }
        except (FileNotFoundError, NotADirectoryError, CorruptJsonError, KeyError, TypeError, AttributeError):
            return {}

    def _write_record(self, entries: dict[str, Any]) -> None:
        if entries != self._read_record():
            write_json(self.path / RECORD, {"format": FORMAT, "files": dict(sorted(entries.items()))})


@contextmanager
def write_file(path: Path) -> Iterator[Path]:
    """Write one output file through a staging path.

    The writer is the file's name, so the result of a command in the same directory never owns it.

    Args:
        path: The destination.

    Yields:
        The staging path, which becomes `path` if the block succeeds.

    Raises:
        InputError: `path` is an input of the run.
    """
    with OutputDirectory(path.parent, path.name).write_files() as staging:
        yield staging / path.name


def _get_file_ids(path: Path) -> set[tuple[int, int]]:
    """Return the device and inode of `path` and, if it is a link, of its target."""
    ids = set()
    for get_status in (os.lstat, os.stat):
        with suppress(OSError, ValueError):
            status = get_status(path)
            ids.add((status.st_dev, status.st_ino))
    return ids


def _try_remove(remove: Callable[[], None]) -> None:
    with suppress(OSError):  # The directory is not empty or, on Windows, filelock removes its own file.
        remove()
