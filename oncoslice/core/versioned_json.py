"""Reading and writing of stored JSON objects that have a format version. Standard library only."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import write_atomically


class CorruptJsonError(InputError):
    """The text is not a JSON object with an integer format version."""


def check_version(version: int, max_version: int, source: str) -> None:
    """Reject a format that a later release wrote.

    Args:
        version: The stored format version.
        max_version: The latest version that the caller reads.
        source: Names the file or node in the error message.

    Raises:
        InputError: `version` is greater than `max_version`.
    """
    if version > max_version:
        raise InputError(
            f"{source} has format {version}, and this OncoSlice reads up to {max_version}. Update OncoSlice."
        )


def parse_versioned_json(
    text: str | bytes,
    max_version: int,
    source: str,
    version_key: str = "format",
    default_version: int | None = None,
) -> dict[str, Any]:
    """Parse a JSON object and check its format version.

    Args:
        text: The JSON text. Bytes may be UTF-8, UTF-16 or UTF-32, with or without a byte order mark.
        max_version: The latest version that the caller reads.
        source: Names the file or node in error messages.
        version_key: The key of the version.
        default_version: The version of an object without `version_key`. With None, the key is required.

    Returns:
        The object, including `version_key`.

    Raises:
        CorruptJsonError: `text` is not a JSON object with an integer version.
        InputError: The version is greater than `max_version`.
    """
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CorruptJsonError(f"{source} is damaged: invalid JSON ({error}).") from error
    if not isinstance(content, dict) or type(version := content.get(version_key, default_version)) is not int:
        raise CorruptJsonError(f"{source} is damaged: expected an object with an integer '{version_key}'.")
    check_version(version, max_version, source)
    return content


def read_versioned_json(
    path: Path, max_version: int, version_key: str = "format", source: str | None = None
) -> dict[str, Any]:
    """Read a file with `parse_versioned_json`, which raises its errors.

    Args:
        path: The file. If it is missing, `FileNotFoundError` is raised.
        max_version: The latest version that the caller reads.
        version_key: The key of the version.
        source: Names the file in error messages. The default is `path`.

    Returns:
        The object, including `version_key`.
    """
    return parse_versioned_json(path.read_bytes(), max_version, source or str(path), version_key)


def write_json(
    path: Path, content: Mapping[str, Any], indent: int | None = 1, allow_nan: bool = True
) -> None:
    """Write a JSON object atomically, in ASCII.

    Args:
        path: The file. Missing parent directories are created.
        content: The object, including its format version.
        indent: Spaces per nesting level, or None for a single line.
        allow_nan: With False, NaN and infinity raise `ValueError`, as they are not standard JSON.
    """
    with write_atomically(path) as staged_path:
        staged_path.write_text(json.dumps(content, indent=indent, allow_nan=allow_nan) + "\n", "ascii")
