"""Matches the labels of a prediction to those of the reference.

Label values are never assumed to have the same meaning in both: 4 is enhancing tumor in BraTS 2021, and the
resection cavity in BraTS 2024.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import canonicalize_name, format_list
from oncoslice.evaluation.masks import MaskSet, Selection, is_selected
from oncoslice.evaluation.request import Labels, Scoring
from oncoslice.imaging.segment import Segment
from oncoslice.models.vocabulary import classify_label_name

FOREGROUND = "foreground"


@dataclass(frozen=True)
class Target:
    """A structure to score, and its labels in the reference and in the prediction."""

    name: str
    reference: Selection
    prediction: Selection


def select_main_target(names: Iterable[str], requested: str | None = None) -> str:
    """Select the structure that a summary refers to.

    Args:
        names: The names of the scored structures.
        requested: The name that the user requested, if any.

    Returns:
        The match of `requested`, or else the enhancing tumor, or else the first name.

    Raises:
        InputError: No name matches `requested`.
    """
    available = list(dict.fromkeys(names))
    match = find_same_structure(requested or "enhancing", available)
    if requested and not match:
        raise InputError(f"There is no structure named '{requested}'. Available: {format_list(available)}.")
    return match or available[0]


def find_same_structure(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate with the same normalized name, or else the only synonym, or else `None`.

    Args:
        name: The structure name.
        candidates: The names to search.

    Returns:
        The matching name, or `None`.
    """
    names, meaning = list(candidates), classify_label_name(name)
    exact_matches = [other for other in names if canonicalize_name(other) == canonicalize_name(name)]
    synonyms = [other for other in names if meaning and classify_label_name(other) == meaning]
    return exact_matches[0] if exact_matches else synonyms[0] if len(synonyms) == 1 else None


def match_targets(
    reference: MaskSet, prediction: MaskSet, scoring: Scoring, warnings: list[TaskWarning]
) -> list[Target]:
    """Determine the structures to score, and their labels in both sets of masks.

    Args:
        reference: The reference masks.
        prediction: The predicted masks.
        scoring: The labels of each structure. Where they are empty, segment names are used.
        warnings: Receives the warnings.

    Returns:
        The structures.

    Raises:
        InputError: The labels cannot be matched, or a specified label does not exist.
    """
    reference_labels, prediction_labels = scoring.reference_labels, scoring.prediction_labels
    names = list(reference_labels or prediction_labels)
    if reference_labels and prediction_labels:
        if unpaired := {*map(canonicalize_name, names)} ^ {*map(canonicalize_name, prediction_labels)}:
            raise InputError(
                f"Only the reference or prediction has labels for {format_list(sorted(unpaired))}."
            )
    elif not names and _is_binary(reference) and _is_binary(prediction):
        names = [FOREGROUND]
    elif not names:
        reference_names, prediction_names = map(_get_named_structures, (reference, prediction))
        matches = {name: find_same_structure(name, prediction_names) or "" for name in reference_names}
        names = [name for name in matches if find_same_structure(matches[name], reference_names) == name]
        if not names:
            raise _make_mismatch_error(reference, prediction)
    selections = []
    for mask_set, labels in (reference, reference_labels), (prediction, prediction_labels):
        available = labels or _get_named_structures(mask_set)
        keys = {name: find_same_structure(name, available) or "" for name in names}
        is_foreground = not labels and len(names) == 1 and _is_binary(mask_set)
        if not is_foreground and not all(keys.values()):
            raise _make_mismatch_error(mask_set)
        selections.append({name: None if is_foreground else available[key] for name, key in keys.items()})
        if scoring.check_labels:
            _check_labels(mask_set, selections[-1], mask_set is reference, warnings)
    return [Target(name, selections[0][name], selections[1][name]) for name in names]


def resolve_labels(mask_set: MaskSet, labels: Labels, warnings: list[TaskWarning]) -> dict[str, Selection]:
    """Determine the structures of one set of masks.

    Args:
        mask_set: The masks.
        labels: The labels of each structure. If empty, the data set's own, or else one for each label.
        warnings: Receives the warnings.

    Returns:
        The selection of each structure, by name.

    Raises:
        InputError: A specified label does not exist.
    """
    structures: dict[str, Selection] = dict(labels or mask_set.declared_labels)
    if not structures and _is_binary(mask_set):
        names = _get_named_structures(mask_set)
        structures = {next(iter(names)) if len(names) == 1 else FOREGROUND: None}
    elif not structures:
        values = sorted({s.value for m in mask_set.masks.values() for s in m.present if not _is_named(s)})
        structures = _get_named_structures(mask_set) | {f"Label {value}": (value,) for value in values}
    _check_labels(mask_set, structures, True, warnings)
    return structures


def _is_binary(mask_set: MaskSet) -> bool:
    return len(mask_set.declared_labels) <= 1 and all(
        len(mask.segments) <= 1 for mask in mask_set.masks.values()
    )


def _is_named(segment: Segment) -> bool:
    return segment.name != f"Label {segment.value}"


def _format_label(segment: Segment) -> str:
    return f"'{segment.name}'" if _is_named(segment) else str(segment.value)


def _get_named_structures(mask_set: MaskSet) -> dict[str, Selection]:
    """Return the structures that have names. Spellings that differ only in case or spacing are merged."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(s.name.strip() for s in mask_set.segments if _is_named(s)):
        spellings[canonicalize_name(name)].append(name)
    return {**{names[0]: tuple(names) for names in spellings.values()}, **mask_set.declared_labels}


def _make_mismatch_error(*mask_sets: MaskSet) -> InputError:
    descriptions = []
    for mask_set in mask_sets:
        titles = dict.fromkeys(map(_format_label, mask_set.segments))
        cases = [case for case, mask in mask_set.masks.items() if len(mask.segments) > 1]
        location = f" (several in {format_list(cases, 3)})" if cases and len(mask_set.masks) > 1 else ""
        descriptions.append(f"the {mask_set.role} has {format_list(titles, 20) or 'none'}{location}")
    return InputError(
        f"The labels cannot be matched by name: {'; '.join(descriptions)}. Specify the reference labels "
        "and the prediction labels, such as enhancing=4 and enhancing=3."
    )


def _check_labels(
    mask_set: MaskSet, selections: Mapping[str, Selection], strict: bool, warnings: list[TaskWarning]
) -> None:
    """Report every label that is not selected, and every selected label that no mask has."""
    role, segments, is_foreground = mask_set.role, set(mask_set.segments), [*selections.values()] == [None]
    cases_by_label = defaultdict(list)
    for case, mask in mask_set.masks.items():
        for segment in mask.present:
            if is_foreground or not any(is_selected(selection, segment) for selection in selections.values()):
                cases_by_label[_format_label(segment)].append(case)
    if is_foreground:
        for label, cases in sorted(cases_by_label.items(), key=lambda item: -len(item[1]))[1:]:
            message = f"The {role} has the unusual label {label} in {format_list(cases)}."
            warnings.append(TaskWarning("unusual_label", f"{message} It was taken as the foreground."))
        return
    for name, selection in selections.items():
        if missing := [i for i in selection or () if not any(is_selected((i,), s) for s in segments)]:
            message = f"No {role} has the label {format_list(map(repr, missing))} specified for '{name}'."
            is_entirely_missing = len(missing) == len(selection or ())
            is_misspelled = any(isinstance(item, str) for item in missing)
            if segments and (is_misspelled or (strict and cases_by_label and is_entirely_missing)):
                available = format_list(sorted({*map(_format_label, segments)}), 20)
                raise InputError(f"{message} Available: {available}.")
            warnings.append(TaskWarning("missing_label", message))
    for label, cases in cases_by_label.items():
        location = " in every case" if len(cases) == len(mask_set.masks) else f" in {format_list(cases)}"
        message = f"Label {label} of the {role}{location * (len(mask_set.masks) > 1)} counts as background."
        warnings.append(TaskWarning("ignored_label", message))
