"""Recognizes and lists image files by name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from oncoslice.core.errors import InputError

REPORT, SEGMENTATION, COHORT = "report.json", "segmentation.seg.nrrd", ".cohort"
"""The names that identify a result directory and a cohort's output directory."""
_SUFFIX = re.compile(r"(\.seg|\.rtstruct)?\.(nii|nii\.gz|nrrd|nhdr|mha|mhd|mgz|dcm)$", re.IGNORECASE)
_AUXILIARY_OUTPUT = re.compile(r".+_(segmentation\.seg|probability)\.nrrd")
_FIGURE = re.compile(r"(oncoslice-)?figure-\d+\.(png|jpeg|svg)")


def is_image_name(name: str) -> bool:
    """Return whether a file name is that of an image.

    Args:
        name: The file name.

    Returns:
        True for the suffix of a volume format or of DICOM.
    """
    return bool(_SUFFIX.search(name))


def get_stem(path: Path) -> str:
    """Return the stem of an image's file name.

    Args:
        path: A file or directory.

    Returns:
        The name of `path` without its image suffix.
    """
    return _SUFFIX.sub("", path.name)


def list_entries(directory: Path) -> list[Path]:
    """List a directory without hidden entries, cohort output directories and `__MACOSX`.

    Args:
        directory: The directory to list.

    Returns:
        The sorted paths.
    """
    return sorted(p for p in directory.iterdir() if _is_visible(p.name) and not os.path.isdir(p / COHORT))  # noqa: PTH112


def iter_files(directory: Path) -> Iterator[Path]:
    """Iterate over files at any depth, following links and skipping nested results.

    Args:
        directory: The root directory.

    Yields:
        Each file that `list_entries` would list, except a result's auxiliary outputs.
    """
    seen = set()
    for parent, directories, names in os.walk(directory, followlinks=True):
        if COHORT in directories or (real := os.path.realpath(parent)) in seen:
            directories.clear()
            continue
        seen.add(real)
        directories[:] = sorted(filter(_is_visible, directories))
        if not (REPORT in names and "report.html" in names and parent != str(directory)):
            visible = filter(_is_visible, _exclude_auxiliary_outputs(names))
            yield from map(Path(parent).joinpath, sorted(visible))


def is_volume_name(name: str) -> bool:
    """Return whether a file name is that of a volume.

    Args:
        name: The file name.

    Returns:
        True for the suffix of a volume format other than DICOM.
    """
    return is_image_name(name) and not name.lower().endswith(".dcm")


def list_volume_files(directory: Path) -> list[Path]:
    """List the volume files directly in a directory.

    Args:
        directory: The directory to list.

    Returns:
        The paths, except DICOM and a result's auxiliary outputs.
    """
    return [path for path in list_files(directory) if is_volume_name(path.name)]


def list_files(directory: Path) -> list[Path]:
    """List the files directly in a directory.

    Args:
        directory: The directory to list.

    Returns:
        The sorted paths, except hidden files and a result's auxiliary outputs.
    """
    names = [path.name for path in list_entries(directory) if not path.is_dir()]
    return [directory / name for name in _exclude_auxiliary_outputs(names)]


def check_source(path: Path) -> None:
    """Check that a path can be a directory of cases or a case list.

    Args:
        path: The path to check.

    Raises:
        InputError: `path` does not exist, or is a single image.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_file() and is_image_name(path.name):
        raise InputError(f"{path} is one image. Give the folder that holds the cases, or a case list.")


def _exclude_auxiliary_outputs(names: list[str]) -> list[str]:
    """Remove a result's NIfTI export, figures, extra segmentations and probability maps from a listing."""
    names = [name for name in names if not _FIGURE.fullmatch(name)] if REPORT in names else names
    if SEGMENTATION not in names:
        return names
    excluded = {"segmentation.nii.gz", *filter(_AUXILIARY_OUTPUT.fullmatch, names if REPORT in names else ())}
    return [name for name in names if name not in excluded]


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
