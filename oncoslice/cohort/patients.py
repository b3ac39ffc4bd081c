"""Decides which DICOM series belong to one patient."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from oncoslice.core.deidentification import is_placeholder, split_name
from oncoslice.core.errors import InputError
from oncoslice.datasets.dicom_index import IndexedSeries


@dataclass(frozen=True, order=True)
class Demographics:
    """Normalized header values. An empty one is unknown, and agrees with any other."""

    family_name: str
    name_words: tuple[str, ...]
    birth_date: str
    sex: str

    @classmethod
    def from_series(cls, series: IndexedSeries) -> "Demographics":
        """Read and normalize the patient's name, birth date and sex.

        Args:
            series: The series whose patient tags are read.

        Returns:
            The demographics, with empty values for missing tags.
        """
        name, sex = series["PatientName"].split("=")[0], series["PatientSex"][:1].upper()
        words, family_name = (
            split_name(name),
            re.split(r"[\^,]" if re.search(r"[\^,]", name) else " ", name)[0],
        )
        if is_placeholder(family_name):  # "Anonymous^1" is not "Anonymous^2".
            words = split_name(family_name := name)
            words = ["".join(words)] if words else []
        birth_date = re.sub(r"\D", "", series["PatientBirthDate"]).lstrip("0")
        return cls("".join(split_name(family_name)), tuple(words), birth_date, sex * (sex in ("F", "M")))

    def is_compatible(self, other: "Demographics") -> bool:
        """Return whether two sets of demographics can describe one person.

        Args:
            other: The demographics to compare with.

        Returns:
            True unless values that both have differ. The order of the names is ignored.
        """
        same_name = self.family_name in other.name_words and other.family_name in self.name_words
        pairs = [(self.birth_date, other.birth_date), (self.sex, other.sex)]
        pairs += [] if same_name else [(self.family_name, other.family_name)]
        return all(first == second for first, second in pairs if first and second)


def split_by_demographics(series_list: Iterable[IndexedSeries]) -> list[list[IndexedSeries]]:
    """Split series that share a patient ID where their names, birth dates or sexes differ.

    A series whose values are unknown joins another patient only if exactly one agrees with it.

    Args:
        series_list: Series with one patient ID.

    Returns:
        The series of each patient.
    """
    demographics = {series: Demographics.from_series(series) for series in series_list}
    patients: list[list[Demographics]] = []
    distinct = {*demographics.values()}
    for item in sorted(distinct, key=lambda d: (not d.sex, not d.birth_date, not d.family_name, d)):
        if len(matches := [p for p in patients if all(map(item.is_compatible, p))]) == 1:
            matches[0].append(item)
        else:
            patients.append([item])
    return [[series for series, item in demographics.items() if item in patient] for patient in patients]


def check_one_patient(series_list: Iterable[IndexedSeries]) -> None:
    """Check that the series selected for a case can be of one patient.

    Args:
        series_list: The selected series.

    Raises:
        InputError: They have different IDs or sexes or, without a common ID, incompatible demographics.
    """
    for first, second in combinations(series_list, 2):
        ids = {series["PatientID"] for series in (first, second) if not is_placeholder(series["PatientID"])}
        if len(ids) > 1:
            raise InputError("The case's series have different patient IDs: expected one patient.")
        own, other = Demographics.from_series(first), Demographics.from_series(second)
        has_common_id = bool(ids) and first["PatientID"] == second["PatientID"]
        if {own.sex, other.sex} == {"F", "M"} or not (has_common_id or own.is_compatible(other)):
            raise InputError("The series are of different patients: names, birth dates or sexes differ.")
