"""The plan of a cohort: for each case, the file or series of each input, or why it cannot run."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from oncoslice.cohort import candidates
from oncoslice.cohort.candidates import InputCandidate, InputSource
from oncoslice.cohort.discovery import CaseFinder, DiscoveredCase
from oncoslice.cohort.input_selection import FOLLOWUP, PRIOR_PREFIX, STUDY, InputSelector
from oncoslice.cohort.patients import check_one_patient
from oncoslice.cohort.task import CohortTask, InputSpec
from oncoslice.cohort.time_points import Timeline, arrange_timelines
from oncoslice.core.deidentification import Redactor, deidentify, encode_paths, is_non_dicom_file
from oncoslice.core.errors import InputError, OncoSliceError
from oncoslice.core.hashing import hash_values
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.datasets.cohort_directory import ManifestEntry
from oncoslice.datasets.files import is_volume_name, iter_files
from oncoslice.datasets.sequence_classifier import PREOP_PREFIX
from oncoslice.datasets.spreadsheets import parse_possible_dates
from oncoslice.imaging.io.export_formats import EXPORT_FORMATS
from oncoslice.results import Cell, Table

_DOCUMENTS = (".csv", ".tsv", ".xls", ".xlsx", ".txt", ".html", ".pdf")
MAX_CASES = 100_000
_RESERVED_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(csv|json|html)", re.IGNORECASE)


@dataclass
class PlannedCase:
    """A case with its selected inputs and settings, or with the `error` that prevents its run."""

    name: str
    directory: str
    redactor: Redactor
    patient: str
    """The ID from the case list or the DICOM header. It is written only to a list that the user requests."""
    is_patient_listed: bool
    warnings: list[TaskWarning]
    aliases: list[str]
    """The directory names under which an earlier run may have stored the case."""
    series_files: list[list[Path]]
    """The files of each of the case's DICOM series, selected or not."""
    is_deidentified: bool
    inputs: dict[str, InputSource] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    unused: list[str] = field(default_factory=list)
    """The label of each file or series that was not selected, with the reason."""
    cells: dict[str, str] = field(default_factory=dict)
    """Its row of the case list."""
    subject: str = ""
    day: int | None = None
    """See `ManifestEntry` for `subject` and `day`."""

    def get_stored_paths(self, source: InputSource) -> list[str]:
        """Return the paths of an input for the case's record.

        Args:
            source: The input's source.

        Returns:
            POSIX paths, or digests if the case is de-identified.
        """
        paths = source.paths or source.files
        return encode_paths(paths) if self.is_deidentified else [path.as_posix() for path in paths]

    def to_manifest_entry(self, batch: str) -> ManifestEntry:
        """Convert the case to its manifest entry.

        Args:
            batch: The digest of the case's batch.

        Returns:
            The entry, without a stamp.
        """
        labels = {name: source.label for name, source in self.inputs.items()}
        patient = hash_values(self.patient) if self.is_patient_listed else ""
        entry = ManifestEntry(
            self.name, self.directory, "", self.error, self.warnings, labels, patient, batch
        )
        return replace(entry, subject=self.subject, day=self.day)


@dataclass(frozen=True)
class CohortPlan:
    """The cases found in `source`, to be run into `output` and exported in the formats `exports`."""

    task: CohortTask
    source: Path
    output: Path
    exports: Sequence[str]
    cases: list[PlannedCase]
    warnings: list[TaskWarning]

    @property
    def summary(self) -> str:
        """A sentence with the number of cases that can run."""
        return f"{sum(case.error is None for case in self.cases)} of {len(self.cases)} cases can be run."

    def iter_input_files(self) -> Iterator[Path]:
        """Yield every file that the cases read."""
        return (path for case in self.cases for source in case.inputs.values() for path in source.files)

    def format_text(self) -> str:
        """Return the plan as the command line prints it."""
        width, blocks = max(len(item.name) for item in self.task.inputs), []
        for case in self.cases:
            lines = [f"{name:{width}}  {source.label}" for name, source in case.inputs.items()]
            lines += [f"Not used: {label}" for label in case.unused]
            blocks.append("\n  ".join([case.name, *lines, *case.warnings, *filter(None, [case.error])]))
        return "\n".join([*blocks, *self.warnings, self.summary])

    def to_table(self, paths: bool = False) -> Table:
        """Tabulate the selected inputs.

        Args:
            paths: Whether to build a runnable case list, which has paths and patient IDs.

        Returns:
            A table with a row for each case.
        """
        used = {name for case in self.cases for name in case.inputs}
        names = [item.name for item in self.task.inputs if item.required or item.name in used]
        has_unused = not paths and any(case.unused for case in self.cases)
        rows: list[tuple[Cell, ...]] = []
        for case in self.cases:
            cells = {name: _format_path(item) if paths else item.label for name, item in case.inputs.items()}
            unused = ["; ".join(case.unused) or None] * has_unused
            rows.append((case.name, *[case.patient] * paths, *map(cells.get, names), case.error, *unused))
        columns = ("case", *["patient"] * paths, *names, "problem", *["not_used"] * has_unused)
        return Table("Selected inputs", columns, rows)


def make_plan(
    task: CohortTask,
    source: Path,
    output: Path,
    take: Mapping[str, str],
    identifiers: bool,
    progress: Progress,
    exports: Sequence[str] = (),
) -> CohortPlan:
    """Find the cases in `source`, select their inputs, and check that each can run.

    Args:
        task: The task and its options.
        source: A directory of cases, a DICOM export or a case list.
        output: The output directory, whose cases keep their pseudonyms.
        take: The user's series filter for each input.
        identifiers: Whether names of DICOM files and directories may be shown.
        progress: Called during the search, so that it can be cancelled.
        exports: The export formats that each case has to support.

    Returns:
        The plan, including the cases that cannot run.

    Raises:
        InputError: There is no case, there are too many, or `take` names an unknown input.
    """
    filters = {_resolve_filter_name(name, task.inputs): text.strip() for name, text in take.items()}
    finder = CaseFinder(task.inputs, identifiers, output, progress)
    with deidentify({"cases": [source]}, output, identifiers):
        discovered = finder.find_cases(source)
    if len(discovered) > MAX_CASES:
        raise InputError(f"There are {len(discovered):,} cases, over the limit of {MAX_CASES:,}.")
    plan = CohortPlan(task, source, output, exports, [], finder.warnings)
    directories, counts = set[str](), Counter[str]()
    followups = [case for case in discovered if _is_followup(task, case)]
    timelines = [Timeline("", [case], [None]) for case in discovered if not _is_followup(task, case)]
    timelines += arrange_timelines(followups, finder, filters.get(STUDY, "first")) if followups else []
    for timeline in timelines:
        prior = None
        for case, day in zip(timeline.cases, timeline.days, strict=True):
            counts[case.name] += 1
            name = case.name if counts[case.name] == 1 else f"{case.name} ({counts[case.name]})"
            planned = _create_planned_case(case, name, _make_directory_name(name, directories), finder)
            planned.subject, planned.day = timeline.subject, day
            try:
                planned.settings = task.get_case_settings(case.cells)
                _select_inputs(case, planned, task.inputs, filters)
                if prior and not any(name.startswith(PRIOR_PREFIX) for name in planned.inputs):
                    check_one_patient([*case.series[:1], *prior[0].series[:1]])
                    _add_prior_inputs(planned, prior[1])
                _validate_case(task, planned, exports)
                prior = case, planned
            except (OncoSliceError, OSError) as error:
                planned.error = planned.redactor.format_error(error)
            plan.cases.append(planned)
    return plan


def _is_followup(task: CohortTask, case: DiscoveredCase) -> bool:
    try:
        return bool(task.get_case_settings(case.cells).get("stage") == FOLLOWUP)
    except InputError:  # The case fails with this error when it is planned.
        return False


def _create_planned_case(case: DiscoveredCase, name: str, directory: str, finder: CaseFinder) -> PlannedCase:
    paths = {"case": [*case.files, *(series.files[0] for series in case.series)]}
    listed_patient = case.cells.get("patient") or case.cells.get("patient_id")
    return PlannedCase(
        name,
        directory,
        Redactor(case.named_paths | paths, finder.output, not finder.identifiers),
        listed_patient or next((series["PatientID"] for series in case.series), ""),
        bool(listed_patient),
        case.warnings,
        aliases=[_make_directory_name(alias, set()) for alias in case.aliases],
        series_files=[series.files for series in case.series],
        is_deidentified=bool(case.series or case.aliases) and not finder.identifiers,
        cells=case.cells,
    )


def _add_prior_inputs(case: PlannedCase, prior: PlannedCase) -> None:
    """Give `case` the own inputs of the time point `prior`."""
    sources = {
        PRIOR_PREFIX + name: replace(source, label=f"the {name} of {prior.name}")
        for name, source in prior.inputs.items()
        if not name.startswith(PRIOR_PREFIX)
    }
    case.inputs |= sources
    case.is_deidentified |= prior.is_deidentified
    files = {name: source.files for name, source in sources.items()}
    case.redactor = replace(case.redactor, inputs=dict(case.redactor.inputs) | files)


def _validate_case(task: CohortTask, case: PlannedCase, exports: Sequence[str]) -> None:
    """Raise the error that is certain to end the case's run. A series is represented by its first file."""
    paths = {name: source.paths or source.files[:1] for name, source in case.inputs.items()}
    task.list_models(frozenset(paths), case.settings)
    request = task.build_request(paths, case.settings)
    request.validate()
    dicom_formats = [EXPORT_FORMATS[key] for key in exports if key != "nifti"]
    if dicom_formats and is_non_dicom_file(Path(request.get_reference_image() or "")):
        raise InputError(
            f"A {dicom_formats[0]} refers to the DICOM series that was segmented, and the case's scan is not "
            "DICOM. Give the series itself, or export as NIfTI."
        )


def _select_inputs(
    case: DiscoveredCase, planned: PlannedCase, inputs: list[InputSpec], filters: Mapping[str, str]
) -> None:
    """Set the `inputs` and `unused` of `planned`, and add the selected files to its redactor."""
    surgery_dates = parse_possible_dates(text := case.cells.get("surgery_date", ""))
    if text and not surgery_dates:
        raise InputError(f"Invalid surgery_date for case '{planned.name}': expected a date as YYYY-MM-DD.")
    if case.error:
        raise InputError(case.error)
    scan_names = {item.name for item in inputs if item.modality != "mask"}
    for name, paths in case.named_paths.items():
        if missing := [path for path in paths if not path.exists()]:
            raise InputError(f"The case's {name}, {missing[0]}, does not exist.")
        if name in scan_names and paths[0].suffix.lower() in _DOCUMENTS and is_non_dicom_file(paths[0]):
            raise InputError(f"The case's {name} is a {paths[0].suffix} file. Expected an image.")
    stage = planned.settings.get("stage")
    if stage == FOLLOWUP:
        filters = {name: text for name, text in filters.items() if name != STUDY}
        inputs = [item for item in inputs if not item.name.startswith(PREOP_PREFIX)]
    if stage:  # A prior study is named, or else it is the preceding time point.
        inputs = [i for i in inputs if i.name in case.named_paths or not i.name.startswith(PRIOR_PREFIX)]
    selector = InputSelector(inputs, filters, stage, surgery_dates, case.warnings)
    scans = [candidates.create_series_candidate(s, case.directory) for s in case.series if s.is_scan]
    if inputs[0].is_multiple:
        sources = {inputs[0].name: _collect_images(case, planned, inputs[0])}
    else:
        named = {
            name: [_redact_label(c, planned) for path in paths for c in _list_candidates(path, case, scans)]
            for name, paths in case.named_paths.items()
        }
        listed = [candidate for group in named.values() for candidate in group]
        files = [candidates.create_file_candidate(p, case.directory, case.directory.name) for p in case.files]
        others = [c for c in scans if c not in listed] + [_redact_label(c, planned) for c in files]
        sources, scans = selector.select_inputs(named, others if case.is_searchable else []), listed + others
    scan_files = {name: source.files for name, source in sources.items() if name in scan_names}
    for first, second in combinations(scan_files, 2) if stage else ():
        if scan_files[first] and scan_files[first] == scan_files[second]:
            raise InputError(f"The case's {first} and {second} are the same scan.")
    used = {path for source in sources.values() for path in source.files}
    if not inputs[0].is_multiple:
        check_one_patient(series for series in case.series if series.files[0] in used)
    unused = [c for c in dict.fromkeys(scans) if c.source.files and c.source.files[0] not in used]
    planned.inputs = sources
    planned.unused = [f"{c.source.label}: {selector.explain_omission(c)}" for c in unused]
    input_files = {name: source.files for name, source in sources.items()}
    planned.redactor = replace(planned.redactor, inputs=input_files | dict(planned.redactor.inputs))


def _redact_label(candidate: InputCandidate, case: PlannedCase) -> InputCandidate:
    """Return a file's candidate with a label that names no DICOM file or directory."""
    if not (candidate.source.paths and case.redactor.enabled):
        return candidate
    if is_non_dicom_file(path := candidate.source.paths[0]) and not case.is_deidentified:
        return candidate
    return candidate.with_label(path.name if is_non_dicom_file(path) else case.redactor.format_path(path))


def _list_candidates(path: Path, case: DiscoveredCase, scans: list[InputCandidate]) -> list[InputCandidate]:
    """Return the scans at a path that is named as an input. Unrecognized content is left to the reader."""
    if not path.is_dir():
        series = [] if is_volume_name(path.name) else [c for c in scans if path in c.source.files]
        root = case.directory if path.is_relative_to(case.directory) else path.parent
        return series or [candidates.create_file_candidate(path, root, case.name)]
    if series := [c for c in scans if c.source.files[0].is_relative_to(path)]:
        return series
    source = InputSource(path.name, list(iter_files(path)), [path])
    files = [file for file in source.files if is_volume_name(file.name)]
    volumes = [candidates.create_file_candidate(file, path.parent, "") for file in files]
    return volumes or [InputCandidate(source, candidates.ImagingStudy(path), None, path.name)]


def _collect_images(case: DiscoveredCase, planned: PlannedCase, item: InputSpec) -> InputSource:
    """Return the named images of a case, or else all of its 2D images."""
    paths = [path for paths in case.named_paths.values() for path in paths]
    files = [file for path in paths for file in (iter_files(path) if path.is_dir() else [path])]
    if not paths:
        projections = [s for s in case.series if s.is_scan and s["Modality"] not in ("MR", "CT", "PT", "US")]
        paths = files = [*case.files, *(path for series in projections for path in series.files)]
    if not files:
        raise InputError(f"The case has no {item.modality}s.")
    names = [path.name for path in files if not planned.redactor.enabled or is_non_dicom_file(path)]
    if hidden_count := len(files) - len(names):
        names.insert(0, f"{hidden_count} DICOM file{'s' * (hidden_count > 1)}")
    return InputSource(format_list(names, 4), files, paths)


def _format_path(source: InputSource) -> str:
    """Return one file of a series that is in one directory, and otherwise the common parent of the files."""
    is_in_one_directory = len({path.parent for path in source.files}) == 1
    return os.path.commonpath(source.paths or source.files[: 1 if is_in_one_directory else None])


def _resolve_filter_name(name: str, inputs: list[InputSpec]) -> str:
    if not (matches := [STUDY] if name == STUDY else [item.name for item in inputs if item.matches(name)]):
        expected = format_list(item.name for item in inputs)
        raise InputError(f"There is no input '{name}' to take: expected one of {expected}, study.")
    return matches[0]


def _make_directory_name(name: str, used_names: set[str]) -> str:
    """Return a name that is valid on every file system, and unique in `used_names` regardless of case."""
    safe = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|^\.|[. ]$', "_", name)[:60]
    if safe != name or _RESERVED_NAME.fullmatch(name) or name.casefold() in used_names:
        digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
        safe = f"{safe.replace('.', '_')}-{digest}"
    used_names.add(safe.casefold())
    return safe
