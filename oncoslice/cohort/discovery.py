"""Finds the cases of a directory, a DICOM export or a case list, with the candidates for their inputs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from oncoslice.cohort.patients import split_by_demographics
from oncoslice.cohort.task import InputSpec
from oncoslice.core.deidentification import Redactor, contains_dicom, is_placeholder, make_pseudonym
from oncoslice.core.errors import InputError
from oncoslice.core.hashing import hash_contents
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets import layouts
from oncoslice.datasets.case_list import is_scan, read_rows, resolve_listed_path
from oncoslice.datasets.cases import MASK, Case, canonicalize_name, format_list, normalize_name
from oncoslice.datasets.dicom_index import IndexedSeries, index_series
from oncoslice.datasets.files import (
    check_source,
    get_stem,
    is_volume_name,
    iter_files,
    list_entries,
    list_files,
    list_volume_files,
)
from oncoslice.datasets.pseudonyms import list_pseudonyms

DIRECTORY_HEADINGS = ("folder", "dicom", "path")
RASTER_SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".jp2", ".bmp", ".pgm")
_CORRUPT_FILE = TaskWarning("corrupt_dicom_file", "A DICOM file, possibly a slice, is damaged.")
_SHARED_ID = TaskWarning(
    "shared_patient_id", "Another case has its patient ID, with another name, birth date or sex."
)
_MISSING_ID = TaskWarning("missing_patient_id", "Studies without a patient ID were joined by their folder.")


@dataclass
class DiscoveredCase:
    """A case before its inputs are selected."""

    name: str
    directory: Path
    """The directory that the labels of its files are relative to."""
    named_paths: dict[str, list[Path]] = field(default_factory=dict)
    """The files or directories that are named as an input, by input name."""
    files: list[Path] = field(default_factory=list)
    """The other image files, except DICOM."""
    series: list[IndexedSeries] = field(default_factory=list)
    cells: dict[str, str] = field(default_factory=dict)
    """Its row of the case list."""
    is_searchable: bool = True
    """Whether an input without a named path may be selected from `files` and `series`."""
    warnings: list[TaskWarning] = field(default_factory=list)
    error: str | None = None
    aliases: list[str] = field(default_factory=list)
    """The names that a DICOM case has with or without identifiers."""


@dataclass
class CaseFinder:
    """Searches for cases that have `inputs`. A case keeps the pseudonym that it already has in `output`."""

    inputs: Sequence[InputSpec]
    identifiers: bool
    output: Path
    progress: Progress
    warnings: list[TaskWarning] = field(default_factory=list)
    _series_by_directory: dict[Path, list[IndexedSeries]] = field(default_factory=dict)
    _series_by_file: dict[Path, dict[Path, IndexedSeries]] = field(default_factory=dict)
    _corrupt_directories: set[Path] = field(default_factory=set)

    def find_cases(self, source: Path) -> list[DiscoveredCase]:
        """Return the cases of the directory or case list `source`.

        Args:
            source: A directory of cases, a DICOM export or a case list.

        Returns:
            The cases, including those without usable inputs.

        Raises:
            InputError: `source` cannot be read or has no cases.
        """
        check_source(source)
        cases = self._read_case_list(source) if source.is_file() else self._search_directory(source)
        if not cases:
            raise InputError(
                f"There are no cases in {source}. Give a folder with a folder for each case, a DICOM export, "
                "or a list with a 'case' column and paths."
            )
        for case in cases if self._corrupt_directories else ():
            if any(path.parent in self._corrupt_directories for item in case.series for path in item.files):
                case.warnings.append(_CORRUPT_FILE)
        return cases

    def _read_case_list(self, path: Path) -> list[DiscoveredCase]:
        rows, base = read_rows(path, normalize_name), path.parent
        headings = list(dict.fromkeys(key for row in rows for key in row if key != "case"))
        columns = {item.name: [key for key in headings if item.matches(key)] for item in self.inputs}
        if duplicates := next((keys for keys in columns.values() if len(keys) > 1), None):
            raise InputError(f"The columns {format_list(duplicates)} of {path} are the same input.")
        used, input_names = {*DIRECTORY_HEADINGS}.union(*columns.values()), format_list(columns)

        def has_paths(key: str) -> bool:
            cells = (row[key] for row in rows if row.get(key, row["case"]) != row["case"])
            return any(is_scan(resolve_listed_path(cell, base), base) for cell in cells)

        if unused := [k for k in headings if k not in used and canonicalize_name(k) != MASK and has_paths(k)]:
            message = f"These columns are not used: {format_list(unused)}. The inputs are {input_names}."
            self.warnings.append(TaskWarning("unused_columns", message))
        cases = [self._read_row(row, {k: v[0] for k, v in columns.items() if v}, base) for row in rows]
        if not any(case.named_paths or case.series or case.files for case in cases):
            raise InputError(f"{path} has no column named as an input ({input_names}) or 'folder'.")
        return cases

    def _read_row(self, row: dict[str, str], columns: dict[str, str], base: Path) -> DiscoveredCase:
        case = DiscoveredCase(row["case"], base, is_searchable=False)
        listed = {name: [resolve_listed_path(row[key], base)] for name, key in columns.items() if key in row}
        cell = next((row[key] for key in DIRECTORY_HEADINGS if key in row), None if columns else row["case"])
        if cell and self.inputs[0].is_multiple:
            listed = {self.inputs[0].name: [resolve_listed_path(cell, base)]}
        elif cell and is_scan(directory := resolve_listed_path(cell, base), base):
            case = self.read_case_directory(directory)
            case.series = list(self._find_series(directory)) if directory.is_dir() else []
        case.name, case.cells, case.named_paths = row["case"], row, case.named_paths | listed
        for path, *_ in case.named_paths.values():
            if is_scan(path, base) and path.exists() and not is_volume_name(path.name):
                known_files = {file for series in case.series for file in series.files}
                case.series += [s for s in self._find_series(path) if known_files.isdisjoint(s.files)]
        return case

    def _search_directory(self, root: Path) -> list[DiscoveredCase]:
        if (root / "imagesTr").is_dir():
            return [
                self._convert_case(case, root, search=False)
                for case in layouts.read_nnunet_layout(root).cases
            ]
        series_by_top: dict[str, list[IndexedSeries]] = defaultdict(list)
        for series in self._find_series(root):
            series_by_top[_get_top_directory(series, root)].append(series)
        cases, empty, files = self._group_flat_files(root), [], list_volume_files(root)
        for directory in filter(Path.is_dir, list_entries(root)):
            case = self.read_case_directory(directory)
            has_series = directory.name in series_by_top
            if self.inputs[0].name in case.named_paths or (case.files and not has_series):
                case.series = series_by_top.pop(directory.name, [])
                cases.append(self._assign_name(case, directory.name))
            elif not has_series:
                empty.append(case)
            else:
                files += [
                    *case.files,
                    *filter(Path.is_file, chain(*case.named_paths.values())),
                ]
        cases += self._group_by_patient([*chain(*series_by_top.values())], root)
        is_export = any(case.series for case in cases)
        for case in cases if is_export and not self.identifiers else ():
            is_raster = case.files and all(path.suffix.lower() in RASTER_SUFFIXES for path in case.files)
            if is_raster and case.directory != root and not case.aliases:
                case.aliases, case.name = [case.name], f"case-{make_pseudonym(hash_contents(case.files))}"
        unreadable = [case for case in empty if case.error or contains_dicom(case.directory)]
        for number, case in enumerate(() if self.identifiers else unreadable, start=1):
            if is_export or not case.error:
                case.aliases, case.name = [case.name], f"unreadable-{number}"
        # An export has directories for viewers and reports, which are not cases.
        cases += empty if not is_export and any(case.directory != root for case in cases) else unreadable
        redactor = Redactor({"cases": [root]}, enabled=is_export and not self.identifiers)
        directories = {case.directory for case in cases}
        if skipped := [case.directory for case in empty if case.directory not in directories]:
            names = [redactor.format_path(path) if redactor.enabled else path.name for path in skipped[:20]]
            listing = ", ".join(names) + " and others" * (len(skipped) > len(names))
            message = f"{len(skipped)} of the folders hold no scans, and were left out: {listing}."
            self.warnings.append(TaskWarning("skipped_directories", message))
        used = {path for case in cases for path in chain(case.files, *case.named_paths.values())}
        unused = [p.name for p in files if self._is_image(p) and p not in used and not layouts.is_mask(p)]
        if unused:
            message = f"These files belong to no case, and were left out: {format_list(unused, 20)}."
            self.warnings.append(TaskWarning("skipped_files", message))
        return sorted(cases, key=lambda case: [*case.aliases, case.name][0])

    def read_case_directory(self, directory: Path) -> DiscoveredCase:
        """Return the case of the image files in `directory`, with an `error` if it cannot be read."""
        try:
            return self._convert_case(layouts.read_case_directory(directory), directory)
        except OSError as error:
            self._corrupt_directories.add(directory)
            return DiscoveredCase(
                directory.name, directory, error=f"The folder cannot be read: {error.strerror}."
            )

    def _group_flat_files(self, root: Path) -> list[DiscoveredCase]:
        """Group the files `CASE_NAME.nii.gz`. For a task with one input, each file can be a case."""
        files, first = list_volume_files(root), self.inputs[0]
        if first.is_multiple:
            files = list(filter(self._is_image, list_files(root)))
        else:
            cases = [self._convert_case(case, root, search=False) for case in layouts.group_flat_files(files)]
            if any(first.name in case.named_paths for case in cases):
                return cases
            if sum(item.required for item in self.inputs) > 1 or first.channel is None:
                return []
        stems = {p: p.stem if p.suffix.lower() in RASTER_SUFFIXES else get_stem(p) for p in files}
        return [DiscoveredCase(stems[p], root, {first.name: [p]}) for p in files if not layouts.is_mask(p)]

    def _convert_case(self, source: Case, directory: Path, search: bool = True) -> DiscoveredCase:
        """Match the images of `source` to the inputs. With `search`, add all images under `directory`."""
        case = DiscoveredCase(source.name, directory)
        for item in (item for item in self.inputs if not item.is_multiple):
            names = [  # A number is an nnU-Net channel only with four digits: exports number their series.
                name
                for name, path in source.images.items()
                if item.matches(name) and not (name.isdecimal() and (len(name) < 4 or path.is_dir()))
            ]
            if paths := [p for key in names for p in (source.images[key], *source.duplicates.get(key, ()))]:
                case.named_paths[item.name] = paths
        named = [*chain(*case.named_paths.values())]
        files = filter(self._is_image, iter_files(directory)) if search else source.images.values()
        case.files = [path for path in files if not any(map(path.is_relative_to, named))]
        return case

    def _is_image(self, path: Path) -> bool:
        if not self.inputs[0].is_multiple:
            return is_volume_name(path.name)
        is_raster = path.suffix.lower() in RASTER_SUFFIXES
        return (is_raster or is_volume_name(path.name)) and not layouts.is_mask(path)

    def _group_by_patient(self, series_list: list[IndexedSeries], root: Path) -> list[DiscoveredCase]:
        """Group by ID and demographics. Directories are joined only by a study, or for a pre-op input."""
        series_by_key: dict[tuple[str, str], list[IndexedSeries]] = defaultdict(list)
        directory_by_study: dict[str, str] = {}
        has_preop_input = any(item.is_preop_scan for item in self.inputs)
        for series in series_list:
            top, patient_id = _get_top_directory(series, root), series["PatientID"]
            study = series["StudyInstanceUID"] or top
            directory = directory_by_study.setdefault(study, top or study)
            joins_directories = has_preop_input and not is_placeholder(patient_id)
            series_by_key[patient_id, "" if joins_directories else directory].append(series)
        groups = {
            (*key, index): group
            for key, members in series_by_key.items()
            for index, group in enumerate(split_by_demographics(members))
        }
        tops = {key: {_get_top_directory(series, root) for series in group} for key, group in groups.items()}
        group_counts, cases = Counter(top for names in tops.values() for top in names), []
        for key, group in groups.items():
            top, has_id = min(tops[key]), not is_placeholder(key[0])
            case = DiscoveredCase("", root, series=group)
            cases.append(self._assign_name(case, top if len(tops[key]) == group_counts[top] == 1 else ""))
            if has_id and (*key[:2], 1) in groups:
                case.warnings.append(_SHARED_ID)
            if not has_id and len({series["StudyInstanceUID"] for series in group}) > 1:
                case.warnings.append(_MISSING_ID)
        return cases

    def _assign_name(self, case: DiscoveredCase, directory_name: str) -> DiscoveredCase:
        """Give a DICOM case a pseudonym, which stays when studies are added, or its identifier if asked."""
        if pseudonyms := list_pseudonyms(case.series):
            patient_id = case.series[0]["PatientID"]
            identifier = directory_name or ("" if is_placeholder(patient_id) else patient_id)
            case.aliases = [*filter(None, [identifier]), *pseudonyms]
            pseudonym = next((name for name in pseudonyms if (self.output / name).is_dir()), pseudonyms[0])
            case.name = (self.identifiers and identifier) or pseudonym
        elif not self.identifiers and contains_dicom(case.directory):
            case.aliases, case.name = [case.name], "unreadable"
        return case

    def _find_series(self, path: Path) -> list[IndexedSeries]:
        """Return the series at any depth in a directory, or the series of a file. Indexes are cached."""
        if path.is_dir():
            if path not in self._series_by_directory:
                self._series_by_directory[path] = self._index_files(iter_files(path))
            return self._series_by_directory[path]
        if path.parent not in self._series_by_file:
            indexed = self._index_files(filter(Path.is_file, sorted(path.parent.glob("[!.]*"))))
            self._series_by_file[path.parent] = {file: series for series in indexed for file in series.files}
        return [*filter(None, [self._series_by_file[path.parent].get(path)])]

    def _index_files(self, files: Iterable[Path]) -> list[IndexedSeries]:
        def iter_with_progress() -> Iterator[Path]:
            for index, path in enumerate(files):
                if index % 1000 == 0:
                    self.progress(0, "Finding the cases")  # It raises if the user cancels.
                if not is_volume_name(path.name):
                    yield path

        index = index_series(iter_with_progress())
        self._corrupt_directories |= {path.parent for path in index.corrupt_files}
        return index.series


def _get_top_directory(series: IndexedSeries, root: Path) -> str:
    """Return the child directory of `root` that contains `series`, or "" if its files are in `root`."""
    parts = series.files[0].relative_to(root).parts
    return parts[0] if len(parts) > 1 else ""
