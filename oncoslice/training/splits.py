"""Assignment of cases to validation folds. All cases of a patient are in the same fold."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import Case, format_list
from oncoslice.datasets.pseudonyms import resolve_case_names
from oncoslice.training.inputs import get_name_on_disk
from oncoslice.training.request import TrainRequest

HOLD_OUT_FOLD_COUNT = 5
"""Without cross-validation, the first of this many folds is held out."""


def group_by_patient(
    cases: Sequence[Case], digests: Mapping[str, int], warnings: list[TaskWarning]
) -> list[list[str]]:
    """Group cases by patient. Cases with an identical scan are one patient, regardless of their names.

    Args:
        cases: The cases.
        digests: The digest of each case's first scan, by case name.
        warnings: Receives a warning for each identical scan.

    Returns:
        The case names of each patient, in the order of their names on disk.
    """
    patients = {case.name: case.patient for case in sorted(cases, key=get_name_on_disk)}
    names_by_digest: dict[int, str] = {}
    for case in cases:
        original = names_by_digest.setdefault(digests[case.name], case.name)
        if (merged := patients[case.name]) != patients[original]:
            message = f"{case.name} has the same scan as {original}, so they count as one patient."
            warnings.append(TaskWarning("duplicate_scan", message))
            patients |= {name: patients[original] for name in patients if patients[name] == merged}
    groups = defaultdict(list)
    for name, patient in patients.items():
        groups[patient].append(name)
    return list(groups.values())


def assign_validation_folds(
    cases: Sequence[Case], patients: list[list[str]], labeled_names: set[str], request: TrainRequest
) -> list[list[str]]:
    """Split the cases by `request.validate_on`, else by a case list's `fold` column, else at random.

    Args:
        cases: The cases.
        patients: The case names of each patient.
        labeled_names: The cases whose mask is not empty.
        request: Provides the number of folds and the seed.

    Returns:
        The names of each fold's validation cases.

    Raises:
        InputError: There are too few patients, or a fold splits a patient or leaves no label to train on.
    """
    if len(patients) < (min_count := request.folds or 2):
        raise InputError(f"Training needs at least {min_count} patients; the data set has {len(patients)}.")
    sorted_names = [case.name for case in sorted(cases, key=get_name_on_disk)]
    if request.validate_on:
        requested_names = {*resolve_case_names(cases, request.validate_on)}
        if unknown := sorted(requested_names - {*sorted_names}):
            raise InputError(f"There is no usable case named {format_list(unknown)} to validate on.")
        folds = [[name for name in sorted_names if name in requested_names]]
    elif any("fold" in case.fields for case in cases):
        folds = _get_listed_folds(cases, request.folds)
    else:
        count = request.folds or min(HOLD_OUT_FOLD_COUNT, len(patients))
        shuffled = [patients[i] for i in np.random.default_rng(request.seed).permutation(len(patients))]
        shuffled.sort(key=labeled_names.isdisjoint)  # Stratifies the folds by whether a patient has a label.
        indices = {name: index % count for index, names in enumerate(shuffled) for name in names}
        folds = [[name for name in sorted_names if indices[name] == fold] for fold in range(count)]
    for fold in map(set, folds):
        if divided := [names for names in patients if fold & {*names} and not fold >= {*names}]:
            names = format_list(divided[0])
            raise InputError(f"{names} are one patient, who cannot be in both training and validation.")
        if not labeled_names - fold:
            raise InputError("No case with a label would be left to train on.")
    return folds if request.folds else folds[:1]


def _get_listed_folds(cases: Sequence[Case], count: int | None) -> list[list[str]]:
    if unassigned := [case.name for case in cases if "fold" not in case.fields]:
        raise InputError(f"The case list has no fold for {format_list(unassigned)}.")
    names = sorted({case.fields["fold"] for case in cases}, key=lambda name: (len(name), name))
    if count not in (None, len(names)):
        raise InputError(f"The case list has {len(names)} folds ({format_list(names)}), not {count}.")
    return [[case.name for case in cases if case.fields["fold"] == name] for name in names]
