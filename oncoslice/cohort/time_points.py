"""Splits each patient of a follow-up cohort into one case for each study, and orders those cases."""

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from oncoslice.cohort.candidates import create_file_candidate, create_series_candidate
from oncoslice.cohort.discovery import CaseFinder, DiscoveredCase
from oncoslice.core.deidentification import is_placeholder
from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.dicom_index import IndexedSeries
from oncoslice.datasets.sequence_classifier import MR_SEQUENCES, parse_scan_name
from oncoslice.datasets.spreadsheets import parse_possible_dates

DATE_HEADINGS = ("date", "study_date", "scan_date", "exam_date")
POSITION_HEADINGS = ("day", "time_point", "timepoint", "visit")
_DATE = r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)"
_WORDS = r"tp|time[-_ ]?point|ses|session|visit|day|week|month|fu|follow[-_ ]?up"
_CASE_NAME = re.compile(
    rf"(?i)(?P<subject>.+?)[-_ ]+(?P<label>(?:ses-)?{_DATE}|(?:{_WORDS})[-_ ]?\d+|baseline|follow[-_ ]?up)"
    r"|(?P<brats>BraTS-[A-Z]+-\d+)-(?P<number>\d{3})"
)
_UNORDERED = (
    "The patient's studies cannot be put in order. Give each a date of its own as YYYY-MM-DD, or a number "
    "such as tp2, in its folder's name or in a case list's column 'date' or 'time_point'."
)


@dataclass(frozen=True)
class StudyPosition:
    """The position in time that a name, a cell or a header states."""

    day: int | None = None
    """Days since any origin that the patient's studies share."""
    numbers: tuple[int, ...] | None = None
    scale: str | None = None
    """The text around `numbers`. Numbers of different scales, such as weeks and months, do not compare."""

    @classmethod
    def from_label(cls, label: str) -> "StudyPosition":
        """Parse a date, or a name such as "day 35", "tp2" or "baseline".

        Args:
            label: A directory's name or a cell.

        Returns:
            The position, which is empty if `label` states none.
        """
        text = re.sub(r"[\W_]+", "", label.casefold())
        if match := re.search(_DATE, label):
            with suppress(ValueError):
                return cls(datetime.date(*map(int, match.groups())).toordinal())
        if match := re.fullmatch(r"(?i)day[-_ ]?(\d+)|day: (-\d+)", label):
            return cls(day := int(match[1] or match[2]), (day,), "day")
        if numbers := tuple(map(int, re.findall(r"\d+", label))):
            return cls(None, numbers, re.sub(r"\d", "", text))
        ranks = [rank for rank, word in enumerate(("postop", "baseline", "followup"), -3) if word in text]
        return cls(None, tuple(ranks) or None)


@dataclass(frozen=True)
class Timeline:
    """A patient's cases in chronological order, with their days since the first one where those are known."""

    subject: str
    cases: list[DiscoveredCase]
    days: Sequence[int | None]


type _Study = tuple[DiscoveredCase, StudyPosition]


def arrange_timelines(cases: Sequence[DiscoveredCase], finder: CaseFinder, baseline: str) -> list[Timeline]:
    """Split the cases that contain several studies, and join those that are studies of one patient.

    Args:
        cases: The cases at the follow-up stage.
        finder: The finder of `cases`, which receives the warnings.
        baseline: "first", or the number from 1 of each patient's study that the timeline starts at.

    Returns:
        A timeline for each patient. Cases that cannot be ordered have an `error`.

    Raises:
        InputError: `baseline` is invalid.
    """
    if not re.fullmatch(r"first|[1-9]\d*", baseline):
        raise InputError(
            f"Invalid study '{baseline}' for a follow-up: expected the baseline's number from 1."
        )
    start = 0 if baseline == "first" else int(baseline) - 1
    timelines, studies_by_patient = [], defaultdict[object, list[_Study]](list)
    for case in cases:
        if parts := _split_case(case, finder):
            timeline = _order_studies(case.name, [(part, position) for part, position, _ in parts], start)
            labels = {id(part): label for part, _, label in parts}
            for index, (part, day) in enumerate(zip(timeline.cases, timeline.days, strict=True), start=1):
                suffix = f"_{labels[id(part)] or f'study{index}'}" if day is None else f"_day{day}"
                part.name, part.aliases = case.name + suffix, [alias + suffix for alias in case.aliases]
            timelines.append(timeline)
        else:
            studies_by_patient[_get_patient_key(case)].append((case, _get_position(case)))
    for studies in studies_by_patient.values():
        timeline = _order_studies("", studies, start)
        timelines.append(replace(timeline, subject=_split_name(timeline.cases[0].name)[0]))
    return timelines


def _split_name(name: str) -> tuple[str, str]:
    """Return the patient and the time point in a case's name."""
    match = _CASE_NAME.fullmatch(name)
    return (match["subject"] or match["brats"], match["label"] or match["number"]) if match else (name, "")


def _get_patient_key(case: DiscoveredCase) -> object:
    if listed := case.cells.get("patient") or case.cells.get("patient_id"):
        return "listed", listed
    if case.named_paths and case.series and not is_placeholder(patient_id := case.series[0]["PatientID"]):
        return "header", patient_id
    subject, label = _split_name([*case.aliases, case.name][0])
    return subject if label else id(case)


def _get_position(case: DiscoveredCase) -> StudyPosition:
    """Read a case's position from its cells, or else from its name and its DICOM header."""
    if text := next(filter(None, map(case.cells.get, DATE_HEADINGS)), None):
        dates = [*parse_possible_dates(text)]
        return StudyPosition(dates[0].toordinal() if len(dates) == 1 else None)
    labels = [f"{key}: {case.cells[key]}" for key in POSITION_HEADINGS if key in case.cells]
    label = [*labels, _split_name([*case.aliases, case.name][0])[1]][0]
    position = StudyPosition.from_label(re.sub(r"^day: (?!-)", "day", label))
    date = next((series.date for series in case.series if series.is_scan and series.date), None)
    return replace(position, day=date.toordinal()) if date and position.day is None else position


def _split_case(case: DiscoveredCase, finder: CaseFinder) -> list[tuple[DiscoveredCase, StudyPosition, str]]:
    """Return a case, a position and a label for each study, or nothing if `case` is a single study."""
    if case.error or finder.inputs[0].name in case.named_paths or not case.is_searchable:
        return []
    groups: dict[object, list[IndexedSeries]] = defaultdict(list)
    for series in case.series:
        groups[series.date or series["StudyInstanceUID"]].append(series)
    parts, is_preop = [], _create_preop_test(case)
    for group in groups.values():
        candidates = [create_series_candidate(series, case.directory) for series in group if series.is_scan]
        if scans := [c for c in candidates if c.kind in MR_SEQUENCES and c.is_brain is not False]:
            position = StudyPosition(date.toordinal() if (date := scans[0].study.date) else None)
            parts.append((replace(case, series=group, files=[]), position, "", scans[0].study.stage))
    directories = (create_file_candidate(path, case.directory, case.directory.name) for path in case.files)
    for directory in sorted({d for c in directories if c.kind in MR_SEQUENCES and (d := c.study.directory)}):
        label = directory.relative_to(case.directory).as_posix().removesuffix("/anat")
        part = finder.read_case_directory(directory)
        part = replace(case, directory=directory, named_paths=part.named_paths, files=part.files, series=[])
        stage = parse_scan_name(label, is_path=True, time_points=True).stage
        is_private = case.aliases and not finder.identifiers
        parts.append(
            (part, StudyPosition.from_label(label), "" if is_private else label.replace("/", "_"), stage)
        )
    if len(parts) < 2:
        return []
    postop_parts = [
        (replace(part, warnings=[*case.warnings]), position, "" if position.day else label)
        for part, position, label, stage in parts
        if stage != "preop" and not is_preop(position)
    ]
    if omitted_count := len(parts) - len(postop_parts):
        message = f"{case.name}: studies from before surgery are no time points. {omitted_count} left out."
        finder.warnings.append(TaskWarning("preop_study_omitted", message, "info"))
        case.error = None if postop_parts else "The case has no study from after surgery."
    return postop_parts


def _create_preop_test(case: DiscoveredCase) -> Callable[[StudyPosition], bool]:
    """Return the test of whether a study precedes every reading of the case's `surgery_date`."""
    days = [date.toordinal() for date in parse_possible_dates(case.cells.get("surgery_date", ""))]
    return lambda position: bool(
        days and position.day and position.scale is None and position.day < min(days)
    )


def _order_studies(subject: str, studies: list[_Study], start: int) -> Timeline:
    """Sort by day or else by number, and omit the first `start` studies."""
    cases, positions = [case for case, _ in studies], [position for _, position in studies]
    days = [position.day for position in positions if position.day is not None]
    numbers = [position.numbers for position in positions if position.numbers]
    has_days = len({*days}) == len(cases)
    is_comparable = len({*numbers}) == len(cases) and len({p.scale for p in positions} - {None}) < 2
    error = None if has_days or is_comparable or len(cases) == 1 else _UNORDERED
    if start >= len(cases):
        error = f"The patient has no study {start + 1} to use as the baseline."
    if error:
        for case in cases:
            case.error = case.error or error
        return Timeline(subject, cases, [None] * len(cases))
    keys = [(day,) for day in days] if has_days else numbers or [(0,)]
    order = sorted(range(len(cases)), key=keys.__getitem__)[start:]
    return Timeline(
        subject, [cases[i] for i in order], [days[i] - min(days) if has_days else None for i in order]
    )
