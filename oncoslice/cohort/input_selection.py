"""Selects a file or series for each input of a case. See docs/reference/sequences.md for the rules."""

import datetime
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from oncoslice.cohort.candidates import ImagingStudy, InputCandidate, InputSource, select_preferred
from oncoslice.cohort.study_selection import StudyTimeline
from oncoslice.cohort.task import InputSpec
from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import normalize_name
from oncoslice.datasets.sequence_classifier import PREOP_PREFIX, get_input_name
from oncoslice.datasets.series_classifier import TITLES, describe_conflict

STUDY, OMIT = "study", "none"
FOLLOWUP, PRIOR_PREFIX = "followup", "prior_"
"""The stage whose cases form timelines, and the start of the name of an input from the preceding study."""
MINIMUM_DELAY_S, MAXIMUM_DELAY_S = 60, 6 * 3600
"""A converter set the times of series with a shorter delay. A longer delay means that midnight is between."""


@dataclass
class InputSelector:
    """Selects the scans of one case for `inputs`."""

    inputs: Sequence[InputSpec]
    filters: Mapping[str, str]
    """The user's series filter: words or a series number by input name, and the position of the `study`."""
    stage: str | None = None
    surgery_dates: Collection[datetime.date] = ()
    """The possible readings of the case's `surgery_date`."""
    warnings: list[TaskWarning] = field(default_factory=list)
    _reasons: dict[Path, str] = field(default_factory=dict, init=False)
    """The reason that a candidate was not selected, by `InputCandidate.key`."""

    def select_inputs(
        self, named: Mapping[str, list[InputCandidate]], others: Sequence[InputCandidate]
    ) -> dict[str, InputSource]:
        """Select a candidate for each input that has one.

        Args:
            named: The candidates in a file, directory or column that is named as an input, by input name.
            others: The candidates for the remaining inputs.

        Returns:
            The source of each input, in the order of `inputs`.

        Raises:
            InputError: A required input is missing, a choice is ambiguous, or a scan is the wrong one.
        """
        inputs = [item for item in self.inputs if self.filters.get(item.name) != OMIT]
        if any(c.has_time_point for c in others):
            others = [replace(c.as_time_point or c, source=c.source) for c in others]
        others = _exclude_after_injection(others, [*others, *(c for group in named.values() for c in group)])
        for item in self.inputs:
            reason = f"another scan is the {item.name}" if item in inputs else f"--take {item.name}=none"
            for candidate in (*named.get(item.name, ()), *self._filter_by_kind(item, others)):
                self._reasons.setdefault(candidate.key, reason)
        self._reasons |= {c.key: c.exclusion for c in others if c.exclusion}
        selected = {i.name: self._select_named(i, named[i.name]) for i in inputs if i.name in named}
        matches = {c for i in inputs for c in (*self._filter_by_kind(i, others), *self._filter(i, others))}
        usable = [c for c in others if c in matches]
        timeline, location = StudyTimeline([*selected.values(), *usable]), ""
        if usable and not all(item.name in selected for item in inputs):
            study = self._select_remaining(inputs, usable, timeline, selected)
            location = f" in {timeline.format_study(study)}" * (len(timeline.studies) > 1)
        for item in self.inputs:
            if item.required and item.name not in selected:
                unused = _exclude(others, selected.values())
                labels = [f"{c.source.label} ({self.explain_omission(c)})" for c in unused]
                raise InputError(f"The case has no {item.name}{location}.{_format_choices(item, labels)}")
        dates = {name: c.study.date for name, c in selected.items() if c.study.date}
        for name, date in dates.items():
            if date > dates.get(current := name.removeprefix(PREOP_PREFIX), date):
                raise InputError(f"The {name} has a later date than the {current}. They may be swapped.")
        show_study = len(timeline.studies) > 1 and any(study.date for study in timeline.studies)
        for name, c in selected.items() if show_study else ():
            selected[name] = c.with_label(f"{c.source.label}, {timeline.format_study(c.study)}")
        return {item.name: selected[item.name].source for item in self.inputs if item.name in selected}

    def explain_omission(self, candidate: InputCandidate) -> str:
        """Explain why the last call of `select_inputs` did not select a candidate.

        Args:
            candidate: The omitted candidate.

        Returns:
            The reason, as a phrase.
        """
        if reason := self._reasons.get(candidate.key) or candidate.exclusion:
            return reason
        if candidate.is_brain is False and self._needs_brain:
            return "not a scan of the whole brain"
        if candidate.kind == "mask":
            return "a mask that is not named as an input"
        kind = candidate.kind
        return f"{TITLES[kind]}, which no input takes" if kind else "not recognized as any input"

    @property
    def _needs_brain(self) -> bool:
        return any(item.canonical_name == "flair" or item.is_preop_scan for item in self.inputs)

    def _select_named(self, item: InputSpec, candidates: list[InputCandidate]) -> InputCandidate:
        if not (matches := candidates if len(candidates) == 1 else self._filter(item, candidates)):
            raise _create_ambiguity_error(item, candidates)
        selected = self._select_preferred(item, matches, [])
        series = selected.series
        kind = item.canonical_name.removeprefix(PRIOR_PREFIX)
        if self.stage and series and (conflict := describe_conflict(series, kind)):
            raise InputError(f"The {item.name} is the wrong scan: {conflict}.")
        return selected

    def _select_remaining(
        self,
        inputs: list[InputSpec],
        usable: list[InputCandidate],
        timeline: StudyTimeline,
        selected: dict[str, InputCandidate],
    ) -> ImagingStudy:
        """Add the inputs that `selected` lacks, and return the study that is processed."""
        preop, current = self._select_studies(timeline, selected.get(self.inputs[0].name))
        preop_inputs = [item for item in inputs if item.canonical_name.startswith(PREOP_PREFIX)]
        for candidate in (c for c in usable if c.study not in (preop, current)):
            self._reasons[candidate.key] = f"in {timeline.format_study(candidate.study)}, which is not used"
        for item in [item for item in inputs if item.name not in selected]:
            study = preop if item in preop_inputs else current
            available = [c for c in _exclude(usable, selected.values()) if c.study == study]
            if matches := self._filter(item, available):
                selected[item.name] = self._select_preferred(item, matches, selected.values())
            elif study is not None and study == preop and item.modality != "mask":
                message = f"The study before surgery has no scan for {item.name}."
                self.warnings.append(TaskWarning("missing_preop_scan", message))
        for candidate in (c for c in _exclude(usable, selected.values()) if c.study == preop):
            if not any(self._filter_by_kind(item, [candidate]) for item in preop_inputs):
                self._reasons[candidate.key] = "in the study before surgery"
        return current

    def _select_preferred(
        self, item: InputSpec, matches: list[InputCandidate], selected: Iterable[InputCandidate]
    ) -> InputCandidate:
        """Return the preferred one of `matches`, with the deciding rules in its label."""
        if len(matches) == 1:
            return matches[0]
        pet_frames = {c.frame for c in selected if c.kind == "pet" and c.frame}
        preferred, rules = select_preferred(matches, pet_frames)
        if len(preferred) > 1:
            raise _create_ambiguity_error(item, preferred)
        self._reasons |= {c.key: f"another {item.name} is preferred: {rule}" for c, rule in rules.items()}
        decision = f"preferred of {len(matches)} ({', '.join(dict.fromkeys(rules.values()))})"
        return preferred[0].with_label(f"{preferred[0].source.label}, {decision}")

    def _filter(self, item: InputSpec, candidates: Sequence[InputCandidate]) -> list[InputCandidate]:
        """Apply the user's filter, first to the input's kind. Without a match, return all of that kind."""
        same_kind = self._filter_by_kind(item, candidates)
        patterns = self.filters.get(item.name) or self.filters.get(item.name.removeprefix(PREOP_PREFIX), "")
        for pattern in filter(None, map(str.strip, patterns.split(","))):
            for group in (same_kind, _filter_by_modality(item, candidates)):
                if matches := [candidate for candidate in group if _is_match(pattern, candidate)]:
                    return matches
        return same_kind

    def _filter_by_kind(self, item: InputSpec, candidates: Sequence[InputCandidate]) -> list[InputCandidate]:
        name = item.canonical_name
        if item.modality == "mask":
            return [c for c in candidates if c.kind == "mask" and name == f"{PREOP_PREFIX}mask"]
        scans = [c for c in _filter_by_modality(item, candidates) if c.kind not in ("mask", "other_mask")]
        if get_input_name(item.name):
            kind = name.removeprefix(PREOP_PREFIX)
            needs_brain = self._needs_brain and kind not in ("ct", "pet")
            matches = [c for c in scans if c.kind == kind and not (needs_brain and c.is_brain is False)]
            scans = [c for c in scans if not (c.kind or c.modality or c.exclusion)]
        else:
            matches = [c for c in scans if f"_{name}_" in f"_{normalize_name(re.sub(r'[./]', ' ', c.text))}_"]
        return matches or (scans if len(self.inputs) == 1 else [])

    def _select_studies(
        self, timeline: StudyTimeline, reference: InputCandidate | None
    ) -> tuple[ImagingStudy | None, ImagingStudy]:
        """Return the pre-operative study if the stage is post-operative, and the study to process."""
        is_postop, studies = self.stage == "postop", timeline.studies
        if reference is not None or STUDY in self.filters:
            study = reference.study if reference else timeline.select_by_position(self.filters[STUDY])
            return timeline.select_preop(study) if is_postop else None, study
        if self.stage in (None, FOLLOWUP):
            required = [item for item in self.inputs if item.required]
            complete = [s for s in studies if all(self._filter(i, timeline.candidates[s]) for i in required)]
            if len(complete) > 1:
                raise timeline.create_ambiguity_error("meant")
            return None, (complete or studies)[0]
        if self.surgery_dates and any(study.date for study in studies):
            (preop, postop), *alternatives = {timeline.select_around(date) for date in self.surgery_dates}
            if alternatives:
                raise InputError("Write the surgery_date as YYYY-MM-DD: its day and month are ambiguous.")
        elif len(studies) > 1:
            preop, postop = timeline.select_pair(self.warnings)
        else:
            preop, postop = (studies[0] if studies[0].stage != s else None for s in ("postop", "preop"))
        if (current := postop if is_postop else preop) is None:
            raise InputError(f"The case has no study from {'after' if is_postop else 'before'} surgery.")
        return preop if is_postop and preop != postop else None, current


def _filter_by_modality(item: InputSpec, candidates: Sequence[InputCandidate]) -> list[InputCandidate]:
    return [c for c in candidates if c.modality in (None, item.modality) or item.modality == "other"]


def _is_match(pattern: str, candidate: InputCandidate) -> bool:
    if pattern.isdecimal() and candidate.series_number:
        return pattern == candidate.series_number
    return normalize_name(pattern) in normalize_name(candidate.text)


def _exclude(items: Sequence[InputCandidate], excluded: Iterable[InputCandidate]) -> list[InputCandidate]:
    keys = {candidate.key for candidate in excluded}
    return [candidate for candidate in items if candidate.key not in keys]


def _exclude_after_injection(
    candidates: Sequence[InputCandidate], context: list[InputCandidate]
) -> list[InputCandidate]:
    """Exclude each T1 whose name says nothing of contrast, and that follows a T1ce in `context`."""

    def get_seconds(candidate: InputCandidate) -> float:
        """Return the series time in seconds since midnight, or 0 for a file or a derived series."""
        series = candidate.series
        time = series.get_number("SeriesTime") if series and "DERIVED" not in series["ImageType"] else 0
        return time // 10000 * 3600 + time // 100 % 100 * 60 + time % 100

    def is_after_injection(candidate: InputCandidate) -> bool:
        if candidate.kind != "t1" or candidate.has_contrast is False or not (time := get_seconds(candidate)):
            return False
        enhanced = [c for c in context if (c.kind, c.study) == ("t1ce", candidate.study)]
        return any(MINIMUM_DELAY_S <= time - (get_seconds(c) or time) <= MAXIMUM_DELAY_S for c in enhanced)

    exclusion = "a T1 that was acquired after the contrast injection"
    return [replace(c, kind=None, exclusion=exclusion) if is_after_injection(c) else c for c in candidates]


def _create_ambiguity_error(item: InputSpec, candidates: list[InputCandidate]) -> InputError:
    choices = _format_choices(item, [candidate.source.label for candidate in candidates])
    return InputError(f"It is not clear which scan is the {item.name}.{choices}")


def _format_choices(item: InputSpec, labels: Sequence[str]) -> str:
    remedy = f"Choose with the series filter (--take {item.name}=WORDS), or in a case list."
    return f" There are: {'; '.join(labels[:20])}. {remedy}" if labels else ""
