"""The inter-rater study of Helland et al.: models against each rater and each group of raters.

All are scored on an independent reference, and on the raters' majority consensus, which favors the raters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT, Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.datasets.discovery import find_masks
from oncoslice.evaluation.comparison_runs import get_test_values, resolve_target, select_common_target
from oncoslice.evaluation.masks import MaskSet, PackedMask, Selection, get_common_grid
from oncoslice.evaluation.pipeline import describe_failures, load_evaluation, read_mask_set, read_reference
from oncoslice.evaluation.request import CompareRequest, Labels, Scoring
from oncoslice.evaluation.scores import check_grids, score_cases
from oncoslice.evaluation.targets import FOREGROUND, Target, match_targets
from oncoslice.imaging.geometry import from_array

SelectedMasks = tuple[MaskSet, Selection]
"""The masks of a model, a rater or a reference, and the labels of the target in them."""
Values = dict[str, list[float]]
"""By model, rater or group, a score for each patient. The patients are in the same order in all."""


def run_rater_study(
    request: CompareRequest, metric: str, warnings: list[TaskWarning], progress: Progress
) -> dict[str, Values]:
    """Score all models, raters and groups on the cases that the raters segmented.

    Args:
        request: The comparison.
        metric: The metric to compute.
        warnings: Receives the warnings.
        progress: Receives progress updates.

    Returns:
        The scores on the `reference` if there is one, and on the `consensus` if there are several raters.

    Raises:
        InputError: A rater lacks a case, or the groups or labels are invalid.
    """
    groups = _get_groups(request)
    truth, annotators = _read_masks(request, warnings, progress.create_subrange(0, 0.5))
    references = {"reference": truth} if truth else {}
    if len(request.raters) > 1:
        references["consensus"] = compute_consensus([annotators[name] for name in request.raters]), None
    study = {}
    for kind, (reference, selected) in references.items():
        values: Values = {}
        for name, (mask_set, labels) in annotators.items():
            progress(0.5, f"Scoring on the {kind}")
            scoring = request.scoring if name in request.runs else replace(request.scoring, min_voxels=0)
            scores = score_cases(reference, mask_set, [Target(FOREGROUND, selected, labels)], scoring, SILENT)
            values[name] = list(get_test_values(scores, metric, request).values())
        for group, members in groups.items():
            values[group] = np.mean([values[member] for member in members], axis=0).tolist()
        study[kind] = values
    return study


def compute_consensus(raters: Sequence[SelectedMasks]) -> MaskSet:
    """Return the voxels of each case that more than half of `raters` labeled.

    Args:
        raters: Each rater's masks and label selection.

    Returns:
        The consensus masks.
    """
    consensus = MaskSet("consensus", patients=raters[0][0].patients)
    for case in raters[0][0].masks:
        masks = [mask_set.masks[case] for mask_set, _ in raters]
        grid = get_common_grid(masks)
        votes = np.sum([mask_set.masks[case].select(labels, grid) for mask_set, labels in raters], axis=0)
        majority = PackedMask.read(from_array(2 * votes > len(raters), grid), "The consensus", [])
        consensus.masks[case] = replace(majority, grid=next((m for m in masks if m.present), masks[0]).grid)
    return consensus


def _get_groups(request: CompareRequest) -> dict[str, Sequence[str]]:
    if len(request.raters) < 2 and request.reference is None:
        raise InputError("A consensus needs at least 2 raters. Add raters, or specify a reference.")
    groups: dict[str, Sequence[str]] = {f"{name} (mean)": members for name, members in request.groups.items()}
    if len(request.raters) > 1:
        groups["all raters (mean)"] = list(request.raters)
    for name, members in groups.items():
        if not members or not set(members) <= request.raters.keys():
            raise InputError(f"The group {name} must list some of the raters: {format_list(request.raters)}.")
    if duplicates := request.runs.keys() & {*request.raters, *groups}:
        raise InputError(f"The name {format_list(duplicates)} is used for both a model and a rater.")
    return groups


def _read_masks(
    request: CompareRequest, warnings: list[TaskWarning], progress: Progress
) -> tuple[SelectedMasks | None, dict[str, SelectedMasks]]:
    """Return the reference, if any, and the masks of each model and rater. Each rater needs every case."""
    cases = sorted({case.name for source in request.raters.values() for case in find_masks(source).cases})
    rater_labels = request.rater_labels or request.scoring.reference_labels
    sources = {name: _get_predictions(source, request) for name, source in request.runs.items()}
    sources |= {name: (source, rater_labels) for name, source in request.raters.items()}
    anchor_source, anchor_labels = next(iter(request.raters.values())), rater_labels
    if request.reference is not None:
        anchor_source, anchor_labels = request.reference, request.scoring.reference_labels
    if declared_names := [name for _, labels in (*sources.values(), ("", anchor_labels)) for name in labels]:
        target = select_common_target(declared_names, request)
        sources = {k: (path, _select_labels(target, labels, k)) for k, (path, labels) in sources.items()}
        anchor_labels = _select_labels(target, anchor_labels, "The reference")
    anchor, _ = read_reference(anchor_source, cases, warnings, progress.create_subrange(0, 0.1))

    mask_sets, targets, step = {}, {}, 0.9 / len(sources)
    for index, (name, (source, labels)) in enumerate(sources.items()):
        subrange = progress.create_subrange(0.1 + step * index, 0.1 + step * (index + 1))
        mask_sets[name] = masks = read_mask_set(f"mask by {name}", source, cases, warnings, subrange)[0]
        check_grids(anchor, masks, warnings)
        errors = {c: masks.errors.get(c, f"there is no {masks.role}") for c in cases if c not in masks.masks}
        if errors and name in request.raters:
            details = format_list(f"{case} ({error})" for case, error in errors.items())
            raise InputError(f"Every rater needs every case: {details}.")
        warnings += describe_failures(errors, f"{name}: ")
        scoring = Scoring(reference_labels=anchor_labels, prediction_labels=labels)
        targets[name] = {match.name: match for match in match_targets(anchor, masks, scoring, warnings)}
    target = select_common_target((key for by_key in targets.values() for key in by_key), request)
    selected = {name: by_key[resolve_target(by_key, target, name)] for name, by_key in targets.items()}
    annotators = {name: (mask_sets[name], match.prediction) for name, match in selected.items()}
    return (anchor, next(iter(selected.values())).reference) if request.reference else None, annotators


def _select_labels(target: str, labels: Labels, owner: str) -> Labels:
    """Return only the entry of `labels` for `target`, since the study compares one structure."""
    return {target: labels[resolve_target(labels, target, owner)]} if labels else {}


def _get_predictions(source: str | Path, request: CompareRequest) -> tuple[str | Path, Labels]:
    """Return the masks and labels of a run. For a stored evaluation, those that it scored."""
    if stored := load_evaluation(Path(source).expanduser()):
        labels: Mapping[str, Selection] = stored[0].settings["prediction_labels"]
        return stored[0].settings["prediction"], {name: items for name, items in labels.items() if items}
    return source, request.scoring.prediction_labels
