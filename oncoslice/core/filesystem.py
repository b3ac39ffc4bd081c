"""Atomic writes through staging directories, file locks, and validation of paths."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from oncoslice.core.errors import InputError

STAGING_PREFIX = ".staging-"


def create_staging_directory(parent: Path) -> Path:
    """Create an empty hidden directory on the file system of `parent`.

    Args:
        parent: The directory to create it in, which is created if missing.

    Returns:
        The new directory.
    """
    directory = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}"
    directory.mkdir(parents=True)
    return directory


def remove_staging_directories(parent: Path) -> None:
    """Delete the staging directories that a killed run left.

    Args:
        parent: The directory that contains them, whose lock the caller holds.
    """
    for directory in list(parent.glob(STAGING_PREFIX + "[0-9a-f]" * 12)):
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def open_staging_directory(parent: Path) -> Iterator[Path]:
    """Create a staging directory, and delete it with its content afterward.

    Args:
        parent: The directory to create it in.

    Yields:
        The new directory.
    """
    directory = create_staging_directory(parent)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Write a file or a new directory atomically.

    Args:
        path: The destination.

    Yields:
        A staging path, which is renamed to `path` if the block succeeds.
    """
    with open_staging_directory(path.parent) as directory:
        yield directory / path.name
        (directory / path.name).replace(path)


@contextmanager
def acquire_file_lock(path: Path, busy_message: str, timeout: float = 1) -> Iterator[None]:
    """Hold a lock file. The operating system releases the lock if the process is killed.

    Args:
        path: The lock file.
        busy_message: The error message if another process holds the lock.
        timeout: Seconds to wait for the lock.

    Raises:
        InputError: The timeout expired.
    """
    from filelock import FileLock, Timeout

    with ExitStack() as exit_stack:
        try:
            exit_stack.enter_context(FileLock(path, timeout=timeout))
        except Timeout as error:
            raise InputError(busy_message) from error
        yield


def require_path(value: str | Path, name: str) -> Path:
    """Convert `value` to a path. `Path("")` would silently be the current directory.

    Args:
        value: The path as the caller received it.
        name: The parameter's name, for the error message.

    Returns:
        The path, with `~` expanded.

    Raises:
        InputError: `value` is empty or only whitespace.
    """
    if not str(value or "").strip():
        raise InputError(f"The path for {name} is empty. Choose one, or give '.' for the current directory.")
    return Path(value).expanduser()
