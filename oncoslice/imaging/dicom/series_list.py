"""A directory that represents one DICOM series by a list of its files, which may be in any directories."""

from collections.abc import Sequence
from pathlib import Path

from oncoslice.core.deidentification import decode_paths
from oncoslice.core.errors import InputError
from oncoslice.core.versioned_json import read_versioned_json, write_json

FORMAT_VERSION = 1
SERIES_LIST_FILENAME = "oncoslice-series.json"


def write_series_list(directory: Path, stored_paths: Sequence[str]) -> None:
    """Write the series list into `directory`.

    Args:
        directory: The output directory.
        stored_paths: The files, as `encode_paths` returns them.
    """
    write_json(directory / SERIES_LIST_FILENAME, {"format": FORMAT_VERSION, "files": stored_paths})


def read_series_list(directory: Path) -> list[Path]:
    """Read the files that a directory lists.

    Args:
        directory: Any directory.

    Returns:
        The files, or an empty list if `directory` has no series list.

    Raises:
        InputError: The list has a newer format, or a file no longer exists.
    """
    if not (directory / SERIES_LIST_FILENAME).is_file():
        return []
    files = decode_paths(read_versioned_json(directory / SERIES_LIST_FILENAME, FORMAT_VERSION)["files"])
    if missing_count := sum(not path.is_file() for path in files):
        raise InputError(f"{missing_count} of {len(files)} series files have moved. Run the cohort again.")
    return files
