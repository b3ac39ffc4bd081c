"""Names the cases of a data set whose directories contain DICOM."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from oncoslice.core.deidentification import contains_dicom, get_redactor, make_pseudonym, may_be_dicom
from oncoslice.core.errors import InputError
from oncoslice.datasets.cases import Case, CaseCollection
from oncoslice.datasets.files import COHORT, is_volume_name, iter_files
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.imaging.dicom.series_list import read_series_list

if TYPE_CHECKING:
    from oncoslice.datasets.dicom_index import IndexedSeries

NAME_ON_DISK = "name on disk"
"""The key in `Case.fields` of a renamed case's file or directory name."""


def list_pseudonyms(series_list: Iterable["IndexedSeries"]) -> list[str]:
    """List the pseudonym that each study gives its patient.

    Args:
        series_list: The series of the studies.

    Returns:
        Names that start with "case-", the earliest study first.
    """
    ordered = sorted(series_list, key=lambda series: (series["StudyDate"], series["StudyInstanceUID"]))
    keys = [
        (s["StudyInstanceUID"] or s["SeriesInstanceUID"] or s["SOPInstanceUID"], s["PatientID"])
        for s in ordered
    ]
    return [f"case-{make_pseudonym(*key)}" for key in dict.fromkeys(keys)]


def pseudonymize_cases(
    data: CaseCollection, source: Path, discover: Callable[[Path], CaseCollection] | None = None
) -> CaseCollection:
    """Replace the names that come from DICOM files and directories, unless identifiers were asked for.

    Args:
        data: The cases, named as on disk.
        source: The directory or case list in which they were found.
        discover: Finds the cases of the running request's other inputs, with which these are paired by name.
            A name that one of those has from a case list or a non-DICOM file is kept on all sides.

    Returns:
        The renamed cases. `resolve_case_names` still knows their names on disk.
    """
    is_cohort = (source / COHORT).is_dir()
    if is_cohort and not (discover and any(case.name.startswith("case-") for case in data.cases)):
        return data
    if not is_cohort and (names := _get_display_names(data, source)) == {name: name for name in names}:
        return data
    peers: dict[str, str] = {}
    for path in (path for paths in get_redactor().inputs.values() for path in paths) if discover else ():
        with suppress(InputError, OSError):
            for name, display_name in _get_display_names(discover(path), path).items() if discover else ():
                peers[name] = display_name if display_name == name else peers.get(name, display_name)
    if is_cohort:
        return replace(data, cases=_match_cohort_cases(data.cases, peers))
    counts = Counter(name for case in data.cases for name in case.images)
    common = {n for n in counts if 2 * counts[n] > max(len(data.cases), 2) and not re.search(r"\d{4}", n)}
    names = {name: peers.get(name, display_name) for name, display_name in names.items()}
    patients = {case.patient: names[case.name] for case in reversed(data.cases)}
    cases = [_rename_case(case, names[case.name], patients[case.patient], common) for case in data.cases]
    return replace(data, cases=cases)


def resolve_case_names(cases: Iterable[Case], names: Iterable[str]) -> list[str]:
    """Resolve the case names that the user gave.

    Args:
        cases: The data set's cases.
        names: Pseudonyms or names on disk.

    Returns:
        The case's name for each of `names`. An unknown name is unchanged.
    """
    pseudonyms = {case.fields.get(NAME_ON_DISK): case.name for case in cases}
    return [pseudonyms.get(name, name) for name in names]


def _get_display_names(data: CaseCollection, source: Path) -> dict[str, str]:
    """Map each case's name on disk to itself or, if it is the name of DICOM data, to a unique pseudonym."""
    names = {case.name: case.name for case in data.cases}
    if not get_redactor().enabled or source.is_file() or (source / COHORT).is_dir():
        return names
    counts = Counter[str]()
    for case in data.cases:
        if data.layout == "case folders" and _is_export_directory(source / case.name):
            files = [path for path in iter_files(source / case.name) if not is_volume_name(path.name)]
        elif data.layout != "case folders" and case.mask and may_be_dicom(case.mask):
            files = [case.mask]
        else:
            continue
        from oncoslice.datasets.dicom_index import index_series  # pydicom takes 0.2 s to import.

        pseudonym = next(iter(list_pseudonyms(index_series(files).series)), "unreadable")
        counts[pseudonym] += 1
        names[case.name] = pseudonym if counts[pseudonym] == 1 else f"{pseudonym}-{counts[pseudonym]}"
    return names


def _is_export_directory(directory: Path) -> bool:
    """Return whether `directory` contains DICOM, or has no volume file and is beside one that does."""
    has_volume = any(is_volume_name(path.name) for path in iter_files(directory))
    return contains_dicom(directory if has_volume else directory.parent)


def _rename_case(case: Case, name: str, patient: str, common_images: set[str]) -> Case:
    """Subdirectories name the images. Such a name is kept only if it is usual, or most cases have it."""
    if name == case.name:
        return replace(case, fields=case.fields | {"patient": patient})
    images = {
        key if path.is_file() or key in common_images or get_input_name(key) else f"folder_{index}": path
        for index, (key, path) in enumerate(case.images.items(), start=1)
    }
    fields = case.fields | {NAME_ON_DISK: case.name, "patient": patient}
    return replace(case, name=name, images=images, fields=fields)


def _match_cohort_cases(cases: Sequence[Case], peers: dict[str, str]) -> list[Case]:
    """Name a cohort's case as another input names the directory that its scans came from."""
    parts = {}
    for case in cases:
        scan = next(iter(case.images.values()), Path())
        with suppress(InputError):
            parts[case.name] = (read_series_list(scan) or [scan])[0].parts
    counts = Counter(part for unique in parts.values() for part in {*unique})

    def match_case(case: Case) -> Case:
        unique = [part for part in parts.get(case.name, ()) if counts[part] == 1]
        matches = [peers[part] for part in (unique[:1] if len(cases) > 1 else unique) if part in peers]
        return replace(case, name=matches[0]) if case.name.startswith("case-") and len(matches) == 1 else case

    return [match_case(case) for case in cases]
