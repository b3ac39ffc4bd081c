"""Readers for the directory layouts of data sets."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from oncoslice.core.errors import InputError
from oncoslice.datasets.cases import MASK, Case, CaseCollection, canonicalize_name
from oncoslice.datasets.files import get_stem, list_entries, list_volume_files
from oncoslice.datasets.sequence_classifier import MR_SEQUENCES, get_input_name, parse_scan_name

_LAST_WORD = re.compile(r"(.+?)[_-]+([^_-]+)")
_SEQUENCE_SUFFIX = re.compile(r"(?<=.[_-])t[12](?!\d).+", re.IGNORECASE)


def read_case_directories(directory: Path) -> list[Case]:
    """Read each subdirectory as a case. BraTS and HECKTOR 2021 have this layout.

    Args:
        directory: The data set's root directory.

    Returns:
        The cases, sorted by path.
    """
    return [read_case_directory(path) for path in list_entries(directory) if path.is_dir()]


def read_case_directory(directory: Path) -> Case:
    """Read a case whose images are files `*_NAME.nii.gz` or DICOM directories `NAME`.

    Args:
        directory: The case's directory.

    Returns:
        The case, named after `directory`.
    """
    files = list_volume_files(directory)
    items = [*files, *(path for path in list_entries(directory) if path.is_dir())]
    scans = [get_stem(path) for path in files if not is_mask(path)]
    # Only the prefix common to all scans is removed, so `x_preop_t1ce` and `x_t1ce` stay distinct.
    equal_letters = takewhile(lambda letters: len(set(letters)) == 1, zip(*scans, strict=False))
    common_prefix = re.sub(r"[^_-]*$", "", "".join(letters[0] for letters in equal_letters))

    def get_role(path: Path) -> str:
        name = get_stem(path)
        match = re.fullmatch(re.escape(directory.name) + r"[_\-. ]+(.+)", name, re.IGNORECASE)
        if path.name.lower().endswith(".seg.nrrd") and not is_mask(Path(name)):
            return MASK
        return match[1] if match else name.removeprefix(common_prefix)

    roles = [(get_role(path), path) for path in items]
    if any(parse_scan_name(name, is_path=True).has_time_point for name, _ in roles):
        roles = [(_expand_time_point(name), path) for name, path in roles]
    if all(canonicalize_name(name) != MASK for name, _ in roles):  # Use `tumor_seg`, but never `brain_mask`.
        roles = [(MASK if canonicalize_name(name).endswith("_seg") else name, path) for name, path in roles]
    return Case.from_files(directory.name, roles)


def _expand_time_point(name: str) -> str:
    """Beside `t1ce_post`, `t1_post` is a post-operative T1 without contrast: return `t1_postop`."""
    return re.sub(r"(?i)(pre|post)$", r"\1op", name) if get_input_name(name) in MR_SEQUENCES else name


def is_mask(path: Path) -> bool:
    """Return whether a file is named as a mask.

    Args:
        path: The file, which is not read.

    Returns:
        True if its name ends in a word such as "seg", or in ".seg.nrrd".
    """
    last_word = re.split(r"[_-]", get_stem(path))[-1]
    return canonicalize_name(last_word) == MASK or path.name.lower().endswith(".seg.nrrd")


def group_flat_files(files: Iterable[Path]) -> list[Case]:
    """Group files into cases by name, as in crossMoDA.

    Args:
        files: Paths named `CASE_NAME.nii.gz`.

    Returns:
        The cases. `CASE_preop_t1ce` joins an existing `CASE`.
    """
    parts = [_split_name(path) for path in files]
    input_counts = Counter(case for case, name, _ in parts if name == MASK or get_input_name(name))
    suffixes = {match[0] for *_, path in parts if (match := _SEQUENCE_SUFFIX.search(get_stem(path)))}
    if not any(parse_scan_name(suffix, is_path=True).has_time_point for suffix in suffixes):
        parts = [_extend_name(*part, input_counts) for part in parts]
    preop_cases = {f"{case}_preop": case for case, _, _ in parts}
    return _group_by_case(
        (preop_cases[case], f"preop_{'mask' if name == MASK else name}", path)
        if case in preop_cases
        else (case, name, path)
        for case, name, path in parts
    )


def _extend_name(case: str, name: str, path: Path, input_counts: Counter[str]) -> tuple[str, str, Path]:
    """Split `p1_t1_post` before `t1_post`, unless other files show that `p1_t1` is the name of a case."""
    has_other_inputs = input_counts[case] > bool(get_input_name(name))
    suffix = _SEQUENCE_SUFFIX.search(get_stem(path))
    if suffix and not has_other_inputs and get_input_name(suffix[0]) in MR_SEQUENCES:
        return get_stem(path)[: suffix.start()].rstrip("_-"), suffix[0], path
    return case, name, path


def group_flat_masks(files: list[Path]) -> list[Case]:
    """Treat each file `CASE.nii.gz` as the mask of a case.

    Args:
        files: The paths to group.

    Returns:
        The cases. If `CASE_seg` exists, the other `CASE_NAME` are its images.
    """
    parts = [_split_name(path) for path in files]
    cases_with_mask = {case for case, name, _ in parts if name == MASK}
    return _group_by_case(p if p[0] in cases_with_mask else (get_stem(p[2]), MASK, p[2]) for p in parts)


def _split_name(path: Path) -> tuple[str, str, Path]:
    parts = _LAST_WORD.fullmatch(get_stem(path))
    if parts and canonicalize_name(parts[2]) == MASK:
        return parts[1], MASK, path
    if is_mask(path):
        return get_stem(path), MASK, path
    return (parts[1], parts[2], path) if parts else (get_stem(path), "image", path)


def read_nnunet_layout(directory: Path) -> CaseCollection:
    """Read `imagesTr` and `labelsTr` in `directory`: nnU-Net's `CASE_0000`, or HECKTOR 2022's `CASE__CT`.

    Args:
        directory: The data set. Its optional `dataset.json` names the channels and labels.

    Returns:
        The cases.

    Raises:
        InputError: `dataset.json` is invalid.
    """
    channels, labels = _read_dataset_json(directory / "dataset.json")
    masks = list_volume_files(directory / "labelsTr") if (directory / "labelsTr").is_dir() else []
    files = [(get_stem(path), MASK, path) for path in masks]
    labeled = {case for case, _, _ in files}
    for path in list_volume_files(directory / "imagesTr"):
        case, name, _ = (get_stem(path), "image", path) if get_stem(path) in labeled else _split_name(path)
        files.append((case, channels.get(name, name), path))
    layout = "nnU-Net raw" if channels else "imagesTr and labelsTr"
    return CaseCollection(_group_by_case(files), layout, labels)


def _read_dataset_json(path: Path) -> tuple[dict[str, str], dict[str, tuple[int, ...]]]:
    """Return channel names by file suffix, and label values by name. nnU-Net 1 stores names by value."""
    if not path.is_file():
        return {}, {}
    try:
        content = json.loads(path.read_bytes())
        names = {int(k): str(v) for k, v in (content.get("channel_names") or content["modality"]).items()}
        labels = {}
        for key, value in content["labels"].items():
            name, values = (value, key) if key.isdigit() and isinstance(value, str) else (key, value)
            labels[name] = tuple(int(v) for v in (values if isinstance(values, list) else [values]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is invalid: expected nnU-Net's 'channel_names' and 'labels'.") from error
    is_distinct = len({canonicalize_name(name) for name in names.values()}) == len(names)
    channels = {f"{index:04d}": name if is_distinct else f"{name}_{index}" for index, name in names.items()}
    return channels, {name: values for name, values in labels.items() if values != (0,) and name != "ignore"}


def _group_by_case(files: Iterable[tuple[str, str, Path]]) -> list[Case]:
    by_case = defaultdict(list)
    for case, name, path in files:
        by_case[case].append((name, path))
    return [Case.from_files(name, by_case[name]) for name in sorted(by_case)]
