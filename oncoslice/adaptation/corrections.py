"""Pseudo-labels that a user has corrected: masks named after their case, in the model's `corrections`."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from oncoslice.adaptation.constants import CORRECTIONS
from oncoslice.core.errors import InputError
from oncoslice.core.output_directory import write_file
from oncoslice.datasets.cases import Case, format_list
from oncoslice.datasets.files import get_stem, list_volume_files
from oncoslice.imaging.io.read import MaskSource, read_mask
from oncoslice.imaging.io.write import write_segmentation
from oncoslice.training.inputs import get_name_on_disk


def save_correction(directory: Path, case_name: str, mask: MaskSource) -> Path:
    """Store a corrected pseudo-label.

    Args:
        directory: The model's directory.
        case_name: The target case.
        mask: The corrected mask.

    Returns:
        The path of the file.
    """
    path = directory / CORRECTIONS / f"{quote(case_name, safe=' ')}.seg.nrrd"
    with write_file(path) as staged_path:
        write_segmentation(read_mask(mask, f"The correction of {case_name}", []), staged_path)
    return path


def find_corrections(directory: Path, cases: Sequence[Case]) -> dict[str, Path]:
    """Find the corrections, which are named after a case's pseudonym or its name on disk.

    Args:
        directory: The model's directory.
        cases: The target cases.

    Returns:
        The files, by the case's name on disk.

    Raises:
        InputError: A file matches no case, or a case has two files.
    """
    cases_by_name = {name: case for case in cases for name in (get_name_on_disk(case), case.name)}
    corrections: dict[str, Path] = {}
    for path in list_volume_files(directory / CORRECTIONS) if (directory / CORRECTIONS).is_dir() else ():
        if not (case := cases_by_name.get(get_stem(path)) or cases_by_name.get(unquote(get_stem(path)))):
            names = format_list(c.name for c in cases)
            raise InputError(f"{path} is not named after a target case. They are: {names}.")
        if corrections.setdefault(get_name_on_disk(case), path) != path:
            raise InputError(f"Two files in {path.parent} correct the case {case.name}. Remove one.")
    return corrections


def hash_corrections(
    corrections: Mapping[str, Path], clicks: Mapping[tuple[int, int], Sequence[float]]
) -> str:
    """Compute a digest of the names and contents of corrected labels, and of clicks.

    Args:
        corrections: Label file by case name.
        clicks: Points by the indices of their case and structure.

    Returns:
        Twelve hexadecimal digits, or "" if both are empty.
    """
    digest = hashlib.sha256(ascii(sorted(clicks.items())).encode() if clicks else b"")
    for name, path in sorted(corrections.items()):
        digest.update(ascii(name).encode() + path.read_bytes())
    return digest.hexdigest()[:12] if corrections or clicks else ""
