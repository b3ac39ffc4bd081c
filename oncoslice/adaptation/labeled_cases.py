"""Labeled cases of the target modality. A case chooses the stage or measures the model, never both."""

from collections.abc import Sequence

from oncoslice.adaptation.request import AdaptRequest
from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.evaluation.masks import is_selected
from oncoslice.models.card import Input
from oncoslice.training.dataset_validation import CaseStatistics, validate_cases
from oncoslice.training.inputs import find_training_cases
from oncoslice.training.structures import Structures


def read_labeled_cases(
    request: AdaptRequest,
    item: Input,
    structures: Structures,
    source: Sequence[CaseStatistics],
    warnings: list[TaskWarning],
    progress: Progress,
) -> tuple[list[CaseStatistics], list[CaseStatistics]]:
    """Read and validate the selection cases and the test cases.

    Args:
        request: Provides their paths.
        item: The target's scan type.
        structures: The structures, whose labels are the same as in the source.
        source: The source cases.
        warnings: Receives warnings about the cases.
        progress: Can cancel the validation.

    Returns:
        The selection cases and the test cases.

    Raises:
        InputError: A case is invalid, no mask has a structure, or a test case has another role too.
    """
    groups = []
    for role, path in ("selection", request.selection_cases), ("test", request.test_cases):
        cases = []
        if path:
            try:
                discovered_cases = find_training_cases(path, request.directory).cases
                cases = validate_cases(
                    discovered_cases, {item.name: item}, request.skip_faulty, warnings, progress
                )
                _check_labels(cases, structures)
            except InputError as error:
                raise InputError(f"In the {role} cases: {error}") from error
        groups.append(cases)
    selection_cases, test_cases = groups
    check_held_out(test_cases, selection_cases, "selection cases")
    check_held_out(test_cases, source, "source cases")
    return selection_cases, test_cases


def check_held_out(test_cases: Sequence[CaseStatistics], others: Sequence[CaseStatistics], role: str) -> None:
    """Check that no test case has the scan or the mask of a case that influences the model.

    Args:
        test_cases: The test cases.
        others: The cases that influence the model.
        role: Describes `others` in the message.

    Raises:
        InputError: A test case is among `others`, under any name.
    """
    digests = {case.first_scan.digest for case in others}
    masks = {case.mask.packed for case in others if case.mask.present}
    if names := [c.case.name for c in test_cases if c.first_scan.digest in digests or c.mask.packed in masks]:
        raise InputError(
            f"These test cases are also {role}, so their Dice score would be optimistic: "
            f"{format_list(names, 30)}. Remove them from either set."
        )


def _check_labels(cases: Sequence[CaseStatistics], structures: Structures) -> None:
    segments = {segment for case in cases for segment in case.mask.present}
    if not any(is_selected(selection, s) for selection in structures.selections for s in segments):
        raise InputError(f"No mask has the source's labels of {format_list(structures.names)}.")
