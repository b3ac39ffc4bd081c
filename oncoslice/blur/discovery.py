"""List and name the mammograms in the given files and directories."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from oncoslice.core.deidentification import is_non_dicom_file, make_pseudonym, may_be_dicom
from oncoslice.core.errors import InputError
from oncoslice.imaging.io.read import ImageSource
from oncoslice.reports.folder import read_result_file_names

SYSTEM_FILES = ("thumbs.db", "desktop.ini", "dicomdir")


def list_image_files(directory: Path) -> list[Path]:
    """List the files under `directory` recursively, except hidden files and OncoSlice's results.

    Args:
        directory: The root directory.

    Returns:
        The sorted paths, without `SYSTEM_FILES`.
    """
    files = []
    for parent, directories, names in os.walk(directory):
        directories[:] = [name for name in directories if not name.startswith(".") and name != "__MACOSX"]
        result_files = read_result_file_names(Path(parent))
        result_files |= {"report.json"} if result_files else set()
        files += [
            Path(parent, n)
            for n in set(names) - result_files
            if n[0] != "." and n.lower() not in SYSTEM_FILES
        ]
    return sorted(files)


def get_named_sources(
    sources: Sequence[ImageSource], names: Sequence[str], identifiers: bool = False
) -> list[tuple[str, ImageSource]]:
    """List each image once, with a unique name.

    Args:
        sources: Files, directories and images.
        names: The names of the sources that are not paths.
        identifiers: Whether DICOM files are named like other files, and not by pseudonyms.

    Returns:
        The names and the images. A file's name is its path from the directory that contains them all.

    Raises:
        InputError: A path does not exist, or there is no image.
    """
    images: list[tuple[str, ImageSource]] = []
    paths: dict[Path, None] = {}
    for index, source in enumerate(sources):
        if not isinstance(source, str | Path):
            images.append((names[index] if index < len(names) else f"Image {index + 1}", source))
        elif not (path := Path(os.path.normpath(Path(source).expanduser().absolute()))).exists():
            raise InputError(f"{path} does not exist.")
        else:
            paths |= dict.fromkeys(list_image_files(path) if path.is_dir() else [path])
    if not images and not paths:
        directories = ", ".join(str(Path(str(source)).absolute()) for source in sources)
        raise InputError(f"There are no files in {directories or 'the list of images'}.")
    return images + list(zip(assign_file_names(list(paths), identifiers), paths, strict=True))


def assign_file_names(paths: Sequence[Path], identifiers: bool) -> list[str]:
    """Assign a unique name to each file.

    Args:
        paths: The image files.
        identifiers: Whether a name may contain a part of a DICOM path.

    Returns:
        The names, in the order of `paths`.
    """
    has_root = len({path.anchor for path in paths}) == 1
    root = os.path.commonpath([path.parent for path in paths]) if has_root else ""
    pseudonyms = (
        {} if identifiers else {p: make_image_pseudonym(p) for p in paths if not is_non_dicom_file(p)}
    )
    relative = {path: path.relative_to(root) if has_root else path for path in paths}
    dicom_directories = {relative[path].parts[0] for path in pseudonyms}
    names, counts = [], Counter[str]()
    for path in paths:
        is_beside_dicom = relative[path].parts[0] in dicom_directories
        name = pseudonyms.get(path) or (path.name if is_beside_dicom else relative[path].as_posix())
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return names


def make_image_pseudonym(path: Path) -> str:
    """Derive a pseudonym from a DICOM file's UIDs, which no renaming or other file changes.

    Args:
        path: The DICOM file.

    Returns:
        `case-STUDY/L-CC-IMAGE`, or only its last part if there is no study or series UID. If the header
        cannot be read, "unreadable" for a possible DICOM file, otherwise "unknown".
    """
    import pydicom  # It takes 0.2 s to import.

    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            study_uid = header.get("StudyInstanceUID") or header.get("SeriesInstanceUID") or ""
            case = make_pseudonym(str(study_uid), str(header.get("PatientID") or "").strip())
            codes = header.get("ImageLaterality") or header.get("Laterality"), header.get("ViewPosition")
            view = "-".join(str(code) for code in codes if re.fullmatch(r"[A-Z]{1,4}", str(code or "")))
            image = f"{view or 'image'}-{make_pseudonym(str(header.SOPInstanceUID))[:6]}"
    except Exception:  # pydicom has no common exception for corrupt files. The reader reports the cause.
        return "unreadable" if may_be_dicom(path) else "unknown"
    return f"case-{case}/{image}" if study_uid else image
