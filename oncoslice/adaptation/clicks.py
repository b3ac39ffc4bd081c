"""The clicks that mark structures in target scans, which the model's `corrections` directory stores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from oncoslice.adaptation.constants import CLICKS, CORRECTIONS
from oncoslice.core.errors import InputError
from oncoslice.core.output_directory import write_file
from oncoslice.core.versioned_json import read_versioned_json, write_json
from oncoslice.datasets.cases import canonicalize_name, format_list
from oncoslice.parameters import POINT, parse_numbers

CLICKS_FORMAT = 1

type Clicks = dict[str, tuple[float, ...]]
"""RAS points in mm, by `CASE` or `CASE:STRUCTURE`."""


def read_clicks(directory: Path) -> Clicks:
    """Read the stored clicks.

    Args:
        directory: The model's directory.

    Returns:
        The clicks, oldest first.

    Raises:
        InputError: The file is corrupt.
    """
    if not (path := directory / CORRECTIONS / CLICKS).exists():
        return {}
    try:
        points = read_versioned_json(path, CLICKS_FORMAT)["points_ras"]
        return {key: parse_numbers(point, 3, POINT) for key, point in points.items()}
    except (KeyError, AttributeError, ValueError) as error:
        raise InputError(f"{path} is damaged: expected three numbers for each key of points_ras.") from error


def merge_clicks(directory: Path, clicks: Mapping[str, Sequence[float]]) -> dict[str, Sequence[float]]:
    """Return the clicks stored in `directory`, followed by `clicks`, which replace those of the same key."""
    return {**{key: point for key, point in read_clicks(directory).items() if key not in clicks}, **clicks}


def save_clicks(directory: Path, clicks: Mapping[str, Sequence[float]]) -> Path:
    """Add clicks to the stored ones. A click replaces the one with the same key.

    Args:
        directory: The model's directory.
        clicks: RAS points in mm, by `CASE` or `CASE:STRUCTURE`.

    Returns:
        The path of the file.
    """
    points = merge_clicks(directory, clicks)
    with write_file(path := directory / CORRECTIONS / CLICKS) as staged_path:
        write_json(staged_path, {"format": CLICKS_FORMAT, "points_ras": points})
    return path


def resolve_click_key(key: str, case_indices: Mapping[str, int], names: Sequence[str]) -> tuple[int, int]:
    """Find the case and the structure of a click.

    Args:
        key: `CASE:STRUCTURE`, or `CASE` for the first structure.
        case_indices: The index of each target case, by each of its names.
        names: The structures' names, largest first.

    Returns:
        The indices of the case and of the structure.

    Raises:
        InputError: The case or the structure is unknown.
    """
    case_name, _, name = (key, "", names[0]) if key in case_indices else key.rpartition(":")
    if case_name not in case_indices:
        raise InputError(f"The click '{key}' is not named after a target case.")
    if canonicalize_name(name) not in (canonical_names := list(map(canonicalize_name, names))):
        raise InputError(f"The click '{key}' names no structure. There are: {format_list(names)}.")
    return case_indices[case_name], canonical_names.index(canonicalize_name(name))
