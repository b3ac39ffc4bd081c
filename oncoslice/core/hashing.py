"""Digests that detect changes to files and settings."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any


def hash_content(path: Path) -> str:
    """Hash a file's content.

    Args:
        path: The file.

    Returns:
        The first 128 bits of its SHA-256, in hexadecimal.
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def hash_file(path: Path) -> str | None:
    """Hash a file's content if the file exists.

    Args:
        path: The file.

    Returns:
        The digest, or `None` if `path` is not a file.
    """
    return hash_content(path) if path.is_file() else None


def hash_values(*values: Any) -> str:
    """Return a digest of the JSON representation of `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


def hash_file_stats(files: Iterable[Path]) -> str:
    """Hash the metadata of files, without reading them.

    Args:
        files: The files, in order.

    Returns:
        A digest of their paths, sizes and timestamps.
    """
    return hash_values([(path, *_get_file_stats(path)) for path in files])


def hash_contents(files: Iterable[Path]) -> str:
    """Hash the contents of files.

    Args:
        files: The files.

    Returns:
        A digest that does not depend on their names or order.
    """
    return hash_values(sorted(map(hash_content, files)))


def hash_contents_cached(files: Iterable[Path]) -> str:
    """Hash the contents of files. An unchanged file is read once per process.

    Args:
        files: The files.

    Returns:
        A digest that depends on their order.
    """
    return hash_values([_hash_content_cached(path, _get_file_stats(path)) for path in files])


def _get_file_stats(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=256)
def _hash_content_cached(path: Path, _: tuple[int, int, int]) -> str:
    return hash_content(path)
