"""Selects the study to process and the pre-operative study among a patient's studies."""

import datetime
from collections.abc import Sequence

from oncoslice.cohort.candidates import ImagingStudy, InputCandidate
from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning

LONG_INTERVAL_DAYS = 60


class StudyTimeline:
    """A case's studies in chronological order. Messages give days since the first study, never dates.

    The `select` methods raise `InputError`, with a list of the studies, if the choice is ambiguous.
    """

    def __init__(self, candidates: Sequence[InputCandidate]) -> None:
        self.candidates: dict[ImagingStudy, list[InputCandidate]] = {}
        for item in sorted(candidates, key=lambda c: (c.study.date or datetime.date.min, not c.study.stage)):
            self.candidates.setdefault(item.study, []).append(item)
        self.studies = list(self.candidates)

    def format_study(self, study: ImagingStudy) -> str:
        """Format a study's position in the timeline.

        Args:
            study: One of `studies`.

        Returns:
            A label such as "study 2 of 3, day 35". Days count from the first dated study.
        """
        first_date = next((other.date for other in self.studies if other.date), None)
        day = f", day {(study.date - first_date).days}" if study.date and first_date else ""
        return f"study {self.studies.index(study) + 1} of {len(self.studies)}{day}"

    def select_by_position(self, position: str) -> ImagingStudy:
        """Return the study at `position`: "first", "last" or a number from 1.

        Args:
            position: The value of the `study` filter.

        Returns:
            The study.
        """
        indices = {"first": 0, "last": -1} | {str(index + 1): index for index in range(len(self.studies))}
        if position not in indices:
            raise self._create_error(f"The case has no study '{position}'.")
        if position in ("first", "last") and len(self.studies) > 1 and not self._has_distinct_dates():
            raise self._create_error("The case's studies cannot be put in order by date.")
        return self.studies[indices[position]]

    def select_preop(self, study: ImagingStudy) -> ImagingStudy | None:
        """Return the other study described as pre-operative, or else the one that precedes `study`.

        Args:
            study: The post-operative study.

        Returns:
            The study, or `None` if there is none.
        """
        earlier = [other for other in self.studies if other.date and study.date and other.date < study.date]
        matches = [other for other in self.studies if other.stage == "preop" and other != study] or earlier
        if len(matches) > 1:
            raise self.create_ambiguity_error("pre-operative")
        return next(iter(matches), None)

    def select_around(self, surgery_date: datetime.date) -> tuple[ImagingStudy | None, ImagingStudy | None]:
        """Return the last study before `surgery_date` and the first study after it.

        Args:
            surgery_date: The date of the surgery.

        Returns:
            The two studies. One that does not exist is `None`.
        """
        if not self._has_distinct_dates() or any(study.date == surgery_date for study in self.studies):
            raise self._create_error("A study has no date of its own, or has the date of the surgery.")
        earlier = [study for study in self.studies if study.date and study.date < surgery_date]
        return next(reversed(earlier), None), next(iter(self.studies[len(earlier) :]), None)

    def select_pair(self, warnings: list[TaskWarning]) -> tuple[ImagingStudy, ImagingStudy]:
        """Return the pre-op and post-op study without a surgery date. A long interval adds to `warnings`.

        Args:
            warnings: Receives a warning if they are over `LONG_INTERVAL_DAYS` apart.

        Returns:
            The two studies.
        """
        by_stage = {key: [s for s in self.studies if s.stage == key] for key in ("preop", "postop", None)}
        preops, postops = (by_stage[stage] or by_stage[None] for stage in ("preop", "postop"))
        if len(preops) == len(postops) == 1 and preops != postops:
            preop, postop = preops[0], postops[0]
        elif len(self.studies) == len(by_stage[None]) == 2 and self._has_distinct_dates():
            preop, postop = self.studies
        else:
            raise self.create_ambiguity_error("pre-operative and which post-operative")
        days = (postop.date - preop.date).days if postop.date and preop.date else 0
        if days < 0:
            raise self._create_error("The study that is described as pre-operative is the later one.")
        if days > LONG_INTERVAL_DAYS and postop.stage is None:
            message = f"The studies taken as pre-op and post-op are {days} days apart. Check their stages."
            warnings.append(TaskWarning("long_study_interval", message))
        return preop, postop

    def create_ambiguity_error(self, role: str) -> InputError:
        """Create the error for several studies that could have one role.

        Args:
            role: The role, such as "pre-operative".

        Returns:
            The error, whose message says how to select a study.
        """
        alternative = " or give a surgery_date in a case list" * ("operative" in role)
        error = self._create_error(f"It is not clear which study is {role}.")
        return InputError(f"{error} Choose with the series filter (--take study=NUMBER){alternative}.")

    def _has_distinct_dates(self) -> bool:
        return len({study.date for study in self.studies} - {None}) == len(self.studies)

    def _create_error(self, cause: str) -> InputError:
        labels = {key: "; ".join(c.source.label for c in group[:4]) for key, group in self.candidates.items()}
        listing = ", ".join(f"{self.format_study(study)} ({text})" for study, text in labels.items())
        return InputError(f"{cause} There are: {listing}.")
