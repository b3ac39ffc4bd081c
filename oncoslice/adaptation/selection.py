"""The choice of the stage to deliver, by label-free evidence or by labeled target cases."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import SimpleITK as sitk

from oncoslice.adaptation.constants import STAGES
from oncoslice.adaptation.evidence import Evidence, summarize_evidence
from oncoslice.adaptation.plan import AdaptationPlan
from oncoslice.adaptation.prior import StructurePrior
from oncoslice.adaptation.request import AdaptRequest
from oncoslice.core.progress import Progress
from oncoslice.evaluation.metrics import compute_dice
from oncoslice.imaging.geometry import Grid
from oncoslice.inference.predictor import segment_images
from oncoslice.inference.runner import clear_network_cache
from oncoslice.models.model import read_model
from oncoslice.training.dataset_validation import CaseStatistics
from oncoslice.training.inputs import read_inputs
from oncoslice.training.workspace import StageRecord

ASSESSED_SCAN_COUNT = 12
"""Stages are compared on this many target scans."""
SCORE_MARGIN = 0.02
"""A later stage, which has trained for longer, wins unless its score is lower by more than this."""
MIN_SCORE, MIN_DICE = 0.5, 0.3
"""Below these, the delivered model counts as a failure."""

type DiceScores = dict[str, float | None]
"""The mean Dice score of each structure, or None if it is in no reference and in no prediction."""


@dataclass(frozen=True)
class Selection:
    """The delivered stage. The last stage's record stores it, with the field names as keys.

    Attributes:
        stage: The stage's name.
        cases_digest: The result of `hash_labeled_cases`.
        selection_dice: The mean Dice score of each stage on the selection cases, if there are any.
        test_dice: The scores on the test cases, of the delivered stage and of the unadapted one.
    """

    stage: str
    cases_digest: str
    selection_dice: dict[str, float]
    test_dice: dict[str, DiceScores]


def get_priors(stage: StageRecord) -> list[StructurePrior]:
    """Return the priors that a stage was assessed with.

    Args:
        stage: A stage's record.

    Returns:
        The prior of each structure, or none if the stage has no evidence.
    """
    return [StructurePrior(**fields) for fields in stage.get("evidence", {}).get("priors", ())]


def get_evidence(stages: Sequence[StageRecord]) -> dict[str, Evidence]:
    """Summarize the evidence of the assessed stages.

    Args:
        stages: The stages' records.

    Returns:
        The evidence by stage name, in training order.
    """
    return {
        stage["name"]: summarize_evidence(stage["evidence"]["scans"][:ASSESSED_SCAN_COUNT], get_priors(stage))
        for stage in stages
        if "evidence" in stage
    }


def find_best_stage(stages: Sequence[StageRecord]) -> StageRecord:
    """Find the delivered stage or, in an unfinished run, the one with the best evidence.

    Args:
        stages: The stages' records, of which the last is a segmenter's.

    Returns:
        One of `stages`. It is the last if none has evidence, as in the runs of release 1.
    """
    scores = {name: evidence.score for name, evidence in get_evidence(stages).items()}
    name = stages[-1].get("selection", {}).get("stage") or (scores and _find_last_best(scores, SCORE_MARGIN))
    return next((stage for stage in stages if stage["name"] == name), stages[-1])


def is_unadapted(plan: AdaptationPlan, name: str) -> bool:
    """Return whether the stage `name` has trained only on the unchanged source."""
    return name.startswith("baseline") or (plan.method == "none" and name == "teacher")


def get_baseline_name(plan: AdaptationPlan, stages: Sequence[StageRecord]) -> str | None:
    """Return the name of the latest stage that has trained only on the unchanged source.

    Args:
        plan: Provides the method.
        stages: The stages' records.

    Returns:
        The name, or None for a run that release 1 started with an adapting method.
    """
    return next((stage["name"] for stage in reversed(stages) if is_unadapted(plan, stage["name"])), None)


def hash_labeled_cases(plan: AdaptationPlan) -> str:
    """Compute a digest of the selection and test cases.

    Args:
        plan: Provides the cases.

    Returns:
        Twelve hexadecimal digits, or "" if there are no such cases.
    """
    groups = [
        [(c.first_scan.digest, c.mask.packed) for c in g] for g in (plan.selection_cases, plan.test_cases)
    ]
    return hashlib.sha256(ascii(groups).encode()).hexdigest()[:12] if any(groups) else ""


def select_stage(
    plan: AdaptationPlan, stages: Sequence[StageRecord], request: AdaptRequest, progress: Progress
) -> StageRecord:
    """Choose the stage to deliver, and only then measure it on the test cases.

    Args:
        plan: Provides the labeled target cases.
        stages: The stages' records, with their evidence.
        request: Provides the model's directory and the inference options.
        progress: Can cancel the measurements.

    Returns:
        The fields of a `Selection`.
    """
    scores = {name: evidence.score for name, evidence in get_evidence(stages).items()}
    name, selection_dice, test_dice = _find_last_best(scores, SCORE_MARGIN), {}, {}
    if plan.selection_cases:
        dice = _score_stages(plan, list(scores), plan.selection_cases, request, progress)
        selection_dice = {stage: average_dice(values) for stage, values in dice.items()}
        name = _find_last_best(selection_dice, 0)
    if plan.test_cases:
        names = list(dict.fromkeys([name, get_baseline_name(plan, stages) or name]))
        test_dice = _score_stages(plan, names, plan.test_cases, request, progress)
    return asdict(Selection(name, hash_labeled_cases(plan), selection_dice, test_dice))


def average_dice(scores: DiceScores) -> float:
    """Average the scores of the structures.

    Args:
        scores: The scores, of which at least one is not None.

    Returns:
        The mean.
    """
    return float(np.mean([value for value in scores.values() if value is not None]))


def _find_last_best(scores: Mapping[str, float], margin: float) -> str:
    return [name for name, score in scores.items() if score >= max(scores.values()) - margin][-1]


def _score_stages(
    plan: AdaptationPlan,
    names: Sequence[str],
    cases: Sequence[CaseStatistics],
    request: AdaptRequest,
    progress: Progress,
) -> dict[str, DiceScores]:
    """Segment each case as `oncoslice segment` does, and compare it with its mask on the scan's grid."""
    structures, item = plan.structures, plan.target.input
    scores: dict[str, dict[str, list[float]]] = {name: {s: [] for s in structures.names} for name in names}
    for case in cases:
        images = read_inputs(case.case, {item.name: item}, [])
        grid = Grid.from_image(images[item.name])
        references = [case.mask.select(selection, grid) for selection in structures.selections]
        for name in names:
            progress(0.99, "Scoring the labeled target cases")
            model = read_model(request.directory / STAGES / name)
            labels = sitk.GetArrayFromImage(
                segment_images(model, images, request.options).segmentation.labels
            )
            for (structure, values), mask in zip(
                structures.predicted_labels.items(), references, strict=True
            ):
                predicted = np.isin(labels, values)
                if mask.any() or predicted.any():
                    scores[name][structure].append(compute_dice(mask, predicted))
    clear_network_cache()
    return {
        name: {structure: float(np.mean(values)) if values else None for structure, values in rows.items()}
        for name, rows in scores.items()
    }
