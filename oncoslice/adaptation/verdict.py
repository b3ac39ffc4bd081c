"""What the report, the card and the panel say about the delivered stage and the scans to check."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from oncoslice.adaptation import selection as rules
from oncoslice.adaptation.evidence import summarize_evidence
from oncoslice.adaptation.plan import NOT_VALIDATED, AdaptationPlan
from oncoslice.core.warnings import TaskWarning
from oncoslice.models.card import ModelCard
from oncoslice.results import Cell, Table
from oncoslice.training.workspace import StageRecord

REMEDY = "Click in the structure in each target scan, or correct a few pseudo-labels, and adapt again."
FAILURE_CAUSES = {
    "agreement": "its predictions on the target scans are empty, scattered or unstable",
    "size": "its volumes on the target scans are far from the source's",
    "position": "it labels other positions than the source's masks do, probably normal anatomy",
    "conspicuity": "what it labels hardly differs from the other side of the body, and may be normal tissue",
}


@dataclass(frozen=True)
class Verdict:
    """The outcome of an adaptation. The field names are keys of `selection` in `report.json`.

    Attributes:
        stage: The delivered stage.
        basis: What chose it: "evidence" or "selection_cases".
        outcome: "adapted", "unadapted" if the model of the source won, or "failed".
        reason: The explanation for the user.
        test_dice: The delivered model's Dice score by structure on the test cases, if there are any.
    """

    stage: str
    basis: str
    outcome: str
    reason: str
    test_dice: rules.DiceScores | None


def create_verdict(plan: AdaptationPlan, stages: Sequence[StageRecord]) -> Verdict | None:
    """Explain the selection.

    Args:
        plan: The plan.
        stages: The finished stages.

    Returns:
        The verdict, or None for a run that release 1 finished.
    """
    if "selection" not in stages[-1]:
        return None
    selection, evidence = rules.Selection(**stages[-1]["selection"]), rules.get_evidence(stages)
    name, baseline = selection.stage, rules.get_baseline_name(plan, stages)
    scores = selection.selection_dice or {stage: item.score for stage, item in evidence.items()}
    measure = "label-free score"
    if selection.selection_dice:
        measure = f"Dice on the selection cases (n = {len(plan.selection_cases)})"
    adapted_scores = {k: x for k, x in scores.items() if not rules.is_unadapted(plan, k)}
    outcome = "adapted" if name in adapted_scores else "unadapted"
    reason = f"The stage '{name}' is delivered: its {measure} is {scores[name]:.2f}"
    if outcome == "unadapted" and adapted_scores:
        best_adapted = max(adapted_scores.values())
        reason = f"Adapting did not help. {reason}, against {best_adapted:.2f} for the best adapted stage"
    elif baseline and name != baseline:
        reason += f", against {scores[baseline]:.2f} without adaptation"
    test_dice, cause = selection.test_dice.get(name), ""
    if (
        dice_scores := [rules.average_dice(test_dice)]
        if test_dice
        else list(selection.selection_dice.values())
    ):
        if max(dice_scores) < rules.MIN_DICE:
            cause = f"its Dice on labeled target cases is {max(dice_scores):.2f}"
    elif evidence[name].score < rules.MIN_SCORE:
        factors = asdict(evidence[name])
        cause = FAILURE_CAUSES[min(factors, key=factors.__getitem__)]
    if cause:
        outcome, reason = "failed", f"Adaptation has failed. Do not rely on this model: {cause}. {reason}"
    basis = "selection_cases" if selection.selection_dice else "evidence"
    return Verdict(name, basis, outcome, f"{reason}.", test_dice)


def collect_warnings(verdict: Verdict | None) -> list[TaskWarning]:
    """Warn of a failure.

    Args:
        verdict: The result of `create_verdict`.

    Returns:
        A warning with the remedy if the adaptation failed.
    """
    is_failed = verdict is not None and verdict.outcome == "failed"
    return [TaskWarning("adaptation_failed", f"Adaptation has failed. {REMEDY}")] * is_failed


def describe_accuracy(plan: AdaptationPlan, verdict: Verdict | None) -> str:
    """State the accuracy on the test cases.

    Args:
        plan: Provides the test cases.
        verdict: The result of `create_verdict`.

    Returns:
        A sentence.
    """
    if not (verdict and verdict.test_dice):
        return "Its accuracy there is unknown until you check it."
    scores = ", ".join(f"{name} {dice:.2f}" for name, dice in verdict.test_dice.items() if dice is not None)
    return f"Its Dice on the test cases (n = {len(plan.test_cases)}) is: {scores}."


def with_verdict(card: ModelCard, plan: AdaptationPlan, verdict: Verdict | None) -> ModelCard:
    """Complete a card's validation. It states the number of cases, and never their names.

    Args:
        card: The delivered model's card.
        plan: Provides the test cases.
        verdict: The result of `create_verdict`.

    Returns:
        The new card.
    """
    if verdict is None:
        return card
    if not verdict.test_dice:
        text = "Nothing: the labeled target cases chose the stage." if plan.selection_cases else NOT_VALIDATED
        return replace(card, validated_on=f"{text} {verdict.reason}")
    target_digests = {case.first_scan.digest for case in plan.target.cases}
    seen_count = sum(case.first_scan.digest in target_digests for case in plan.test_cases)
    text = f"A user's {plan.target.input.name} test cases (n = {len(plan.test_cases)}), whose labels had no "
    text += "part in training or in choosing the stage."
    text += f" The unlabeled training scans included {seen_count} of them." * bool(seen_count)
    metrics = {f"dice ({name})": round(x, 4) for name, x in verdict.test_dice.items() if x is not None}
    return replace(card, validated_on=f"{text} {verdict.reason}", validation=metrics)


def create_candidate_table(stages: Sequence[StageRecord]) -> Table:
    """Tabulate the evidence of each stage.

    Args:
        stages: The finished stages.

    Returns:
        A row for each assessed stage.
    """
    selection: dict[str, Any] = stages[-1].get("selection", {})
    rows: list[tuple[Cell, ...]] = []
    for name, item in rules.get_evidence(stages).items():
        test_dice = selection.get("test_dice", {}).get(name)
        dice = (
            selection.get("selection_dice", {}).get(name),
            rules.average_dice(test_dice) if test_dice else None,
        )
        rows.append((name, item.score, *asdict(item).values(), *dice))
    headings = {
        "stage": "Stage",
        "score": "Label-free score",
        "agreement": "Agreement",
        "size": "Plausible size",
        "position": "Plausible position",
        "conspicuity": "Conspicuity",
        "selection_dice": "Dice, selection cases",
        "test_dice": "Dice, test cases",
    }
    title = "Candidates (baseline is the unadapted model; the score is the product of the next four)"
    return Table(title, tuple(headings), rows, tuple(headings.values()), (None, *[2] * 7))


def create_review_table(plan: AdaptationPlan, stages: Sequence[StageRecord]) -> Table:
    """Rank the target scans by the best stage's evidence.

    Args:
        plan: Provides the target cases.
        stages: The finished stages.

    Returns:
        A row for each assessed scan without a click or a correction, lowest score first.
    """
    stage = rules.find_best_stage(stages)
    scans = [scan for scan in stage.get("evidence", {}).get("scans", ()) if not scan["is_guided"]]
    ranked = sorted((summarize_evidence([s], rules.get_priors(stage)).score, i) for i, s in enumerate(scans))
    rows: list[tuple[Cell, ...]] = [
        (plan.target.cases[scans[i]["index"]].case.name, score, scans[i]["volume_ml"][0])
        for score, i in ranked
    ]
    headings = "Case", "Label-free score", f"Volume of {plan.structures.names[0]} (mL)"
    return Table("Target scans to check first", ("case", "score", "volume_ml"), rows, headings, (None, 2, 1))
