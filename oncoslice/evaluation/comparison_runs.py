"""Loads and names the runs of a comparison, and selects their common target."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import isclose
from pathlib import Path
from statistics import fmean
from typing import Any

from oncoslice.core.deidentification import contains_dicom, get_redactor, may_be_dicom
from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.evaluation.detection import has_residual
from oncoslice.evaluation.pipeline import Evaluation, describe_failures, evaluate, load_evaluation
from oncoslice.evaluation.request import CompareRequest, EvaluateRequest
from oncoslice.evaluation.scores import Score
from oncoslice.evaluation.targets import FOREGROUND, find_same_structure, select_main_target

Sample = dict[frozenset[str], float]
"""The value of each patient, by the names of the patient's cases."""


@dataclass(frozen=True)
class EvaluatedRun:
    """A named evaluation, and its own name for the compared structure."""

    name: str
    evaluation: Evaluation
    target: str
    cost: dict[str, Any] = field(default_factory=dict)
    """Parameters, time and memory, if the run is a trained model."""

    @property
    def scores(self) -> list[Score]:
        """The target's score in each case."""
        return self.evaluation.get_scores(self.target)


def assign_default_names(request: CompareRequest) -> CompareRequest:
    """Name the runs and raters whose key is their own path, which marks them as unnamed.

    Each is named after its directory. One that contains DICOM may be named after a patient, so it is numbered
    instead, unless identifiers were requested. Groups may list such a rater by its directory name.

    Args:
        request: The comparison.

    Returns:
        The request with the final names.

    Raises:
        InputError: Two runs or two raters have the same name.
    """
    raters = _assign_names(request.raters, "rater")
    renamed = dict(zip(request.raters, raters, strict=True))
    renamed = {Path(key).absolute().name: name for key, name in renamed.items() if key != name} | renamed
    groups = {key: tuple(renamed.get(name, name) for name in names) for key, names in request.groups.items()}
    return replace(request, runs=_assign_names(request.runs, "run"), raters=raters, groups=groups)


def _assign_names(sources: Mapping[str, str | Path], kind: str) -> dict[str, str | Path]:
    named = {}
    for number, (name, source) in enumerate(sources.items(), start=1):
        if name == str(source):
            path = Path(source).expanduser().absolute()
            is_identifying = get_redactor().enabled and (may_be_dicom(path) or contains_dicom(path))
            name = f"{kind} {number}" if is_identifying else path.name
        if name in named:
            raise InputError(f"Two {kind}s have the name '{name}'. Name each as NAME=DIR.")
        named[name] = source
    return named


def get_test_values(scores: Sequence[Score], metric: str, request: CompareRequest) -> Sample:
    """Compute the values that enter a hypothesis test. Failed predictions are included.

    Args:
        scores: The target's score in each case.
        metric: The metric to test.
        request: The comparison.

    Returns:
        The mean of each patient, because the tests assume independent values.

    Raises:
        InputError: `metric` is undefined for a selected case, or fewer than 2 patients are selected.
    """
    threshold = request.scoring.threshold_ml
    selected = [s for s in scores if request.all_cases or has_residual(s.metrics.reference_ml, threshold)]
    values = {score.case: value for score in selected if (value := score.get_value(metric)) is not None}
    if len(values) < len(selected):
        undefined = format_list(score.case for score in selected if score.case not in values)
        raise InputError(f"{metric} is undefined for {undefined}. Compare on another metric, or other cases.")
    if len(values) < 2:
        raise InputError(
            f"A test needs at least 2 cases, and {len(values)} of {len(scores)} have a reference above "
            f"{threshold:g} mL. Use the all-cases option to test on every case."
        )
    cases_by_patient = defaultdict[str, list[str]](list)
    for score in selected:
        cases_by_patient[score.patient].append(score.case)
    if len(cases_by_patient) < 2:
        raise InputError(f"A test needs at least 2 patients, and all {len(values)} cases are of one.")
    return {frozenset(cases): fmean(values[case] for case in cases) for cases in cases_by_patient.values()}


def load_runs(request: CompareRequest, warnings: list[TaskWarning], progress: Progress) -> list[EvaluatedRun]:
    """Load each run's stored evaluation, or score its masks.

    Args:
        request: The comparison.
        warnings: Receives the warnings.
        progress: Receives progress updates.

    Returns:
        The runs, in the order of the request.

    Raises:
        InputError: A run is missing or cannot be scored, or lacks the target.
    """
    evaluations, costs, count = {}, {}, len(request.runs)
    for index, (name, source) in enumerate(request.runs.items()):
        run_warnings: list[TaskWarning] = []
        if not (path := Path(source).expanduser().absolute()).exists():
            raise InputError(f"{path} does not exist.")
        if stored := load_evaluation(path):
            evaluations[name], costs[name] = stored[0], stored[1].get("cost", {})
        elif request.reference is None:
            raise InputError(f"{path} contains no evaluation. To score predicted masks, specify a reference.")
        else:
            run_request = EvaluateRequest(request.reference, source, request.scoring)
            run_progress = progress.create_subrange(index / count, (index + 1) / count)
            evaluations[name] = evaluate(run_request, run_warnings, run_progress)
        run_warnings[:0] = describe_failures(evaluations[name].failures)
        warnings += [warning.with_message(f"{name}: {warning}") for warning in run_warnings]
    names = [target for evaluation in evaluations.values() for target in evaluation.targets]
    target = select_common_target(names, request) if names else FOREGROUND
    runs = [
        EvaluatedRun(name, evaluation, resolve_target(evaluation.targets, target, name), costs.get(name, {}))
        for name, evaluation in evaluations.items()
    ]
    _check_comparable(runs, warnings)
    return runs


def select_common_target(names: Iterable[str], request: CompareRequest) -> str:
    """Return the structure of `names` to compare on, preferring a named one to the foreground.

    Args:
        names: The candidate structure names.
        request: The comparison request.

    Returns:
        The structure name.
    """
    return select_main_target(sorted(names, key=FOREGROUND.__eq__), request.target)


def resolve_target(names: Collection[str], target: str, owner: str) -> str:
    """Find a run's own name for a structure. The only target of binary masks matches any name.

    Args:
        names: The run's targets.
        target: The structure to find.
        owner: The name of the run in messages.

    Returns:
        One of `names`.

    Raises:
        InputError: No name matches.
    """
    if len(names) == 1 and FOREGROUND in (*names, target):
        return next(iter(names))
    if match := find_same_structure(target, names):
        return match
    raise InputError(f"{owner} was not scored on '{target}'. Select a target among: {format_list(names)}.")


def _check_comparable(runs: Sequence[EvaluatedRun], warnings: list[TaskWarning]) -> None:
    for first, second in combinations(runs, 2):
        a, b = ({score.case: score.metrics.reference_ml for score in run.scores} for run in (first, second))
        differences = []
        if cases := sorted(a.keys() ^ b.keys()):
            differences.append(f"on different cases ({format_list(cases)}), so are not paired")
        if cases := [case for case in a if case in b and not isclose(a[case], b[case], rel_tol=1e-3)]:
            differences.append(f"against different references in {format_list(cases)}")
        for setting in "surface", "tolerance_mm", "min_voxels":
            if first.evaluation.settings[setting] != second.evaluation.settings[setting]:
                differences.append(f"with different values of {setting}")
        prefix = f"{first.name} and {second.name} were scored"
        warnings += [TaskWarning("runs_not_comparable", f"{prefix} {text}.") for text in differences]
