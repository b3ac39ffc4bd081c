"""`oncoslice adapt`: preprocess both domains, run the stages within the budget, and write the model."""

import math
import time
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from oncoslice.adaptation import report, selection, verdict
from oncoslice.adaptation.clicks import save_clicks
from oncoslice.adaptation.constants import STAGES
from oncoslice.adaptation.evidence import assess_scan
from oncoslice.adaptation.hints import read_hints
from oncoslice.adaptation.plan import PUBLISHED_STEPS, AdaptationPlan, Stage, make_plan
from oncoslice.adaptation.preprocessing import AdaptationData, cache_scans
from oncoslice.adaptation.pseudo_labels import create_predictor
from oncoslice.adaptation.request import AdaptRequest
from oncoslice.adaptation.stages import StageRunner
from oncoslice.core.progress import Progress, ProgressEvent
from oncoslice.inference.runner import clear_network_cache
from oncoslice.models.model import read_model
from oncoslice.models.weights import load_state, save_model
from oncoslice.results import Result
from oncoslice.training.trainer import Schedule
from oncoslice.training.training_run import MIN_TRAINING_FRACTION, TrainingRun
from oncoslice.training.workspace import StageRecord, TrainingRecord

REPORT_SECONDS = 10.0
"""Part of a time budget that is reserved for startup and the report."""
REVIEW_FRACTION = 0.03
"""Maximum fraction of a time budget for ranking the target scans that the stages were not compared on."""
EXTRA_STUDENT_FRACTION = 1 / 3
"""Fraction of the budget for one more student, when the pseudo-labels of a finished model change."""


def run_adaptation(request: AdaptRequest, progress: Progress) -> Result:
    """Adapt a model to the target domain, or resume doing so.

    Args:
        request: The two data sets and the options.
        progress: Receives the progress, with the stage and its loss.

    Returns:
        The report. The model is in the request's output directory.
    """
    return _DomainAdaptation(request, progress).execute()


class _DomainAdaptation(TrainingRun[AdaptRequest, AdaptationPlan]):
    """A run whose stages are a baseline, a translator or polarity probe, a teacher and students."""

    _assessment_seconds, _fraction_done = 0.0, 0.04

    def make_plan(self) -> AdaptationPlan:
        progress = self.progress.create_subrange(0, 0.02)
        plan = make_plan(self.request, self.context.device, self.warnings, progress)
        self._hints = read_hints(plan, self.request.directory, self.request.clicks)
        return plan

    def build_check_result(self) -> Result:
        return report.build_check_result(self.plan, self.warnings)

    def train_stages(self) -> Result | None:
        self._stages, data, remaining_seconds = self.context.run_on_rank_zero(self._prepare_stages)
        self._deadline = time.monotonic() + remaining_seconds
        if data is None:
            return None
        run_on_rank_zero = self.context.run_on_rank_zero
        for index, stage in enumerate(self._stages):
            self.record = run_on_rank_zero(partial(self._assess_stages, data))
            if self.request.pause and stage.kind == "student":
                return run_on_rank_zero(partial(self._build_paused_result, data))
            if index == len(self._stages) - 1 and self._is_adaptation_futile(data):
                stage = self._stages[index] = replace(stage, name="baseline-2")
            schedule = run_on_rank_zero(partial(self._create_schedule, index))
            self.record_stage(StageRunner(self, data, stage, schedule, self._create_progress(index)).train())
        self.record = run_on_rank_zero(partial(self._select_stage, data))
        self.progress(0.99, "Writing the model and its report")
        return None

    def write_model(self) -> None:
        directory, plan, stages = self.request.directory, self.plan, self.record.folds
        card = replace(plan.card, trained_on=report.describe_training_data(plan, stages))
        card = verdict.with_verdict(card, plan, verdict.create_verdict(plan, stages))
        name = selection.find_best_stage(stages)["name"]
        save_model(directory, card, load_state(read_model(directory / STAGES / name)))

    def build_result(self) -> Result:
        return report.build_adaptation_result(self.plan, self.record.folds, self.warnings, self.request)

    def _is_adaptation_futile(self, data: AdaptationData) -> bool:
        """Whether the baseline has beaten a student too, and so gains most from the remaining budget."""
        stages = self.record.folds
        if data.hints_digest or not 0 < len(stages) < len(self.plan.stages):
            return False
        return (
            stages[-1]["name"].startswith("student")
            and selection.find_best_stage(stages)["name"] == "baseline"
        )

    def _assess_stages(self, data: AdaptationData) -> TrainingRecord:
        """Store the evidence of each segmenter that lacks it for the current corrections and clicks."""
        stages = [stage for stage in self.record.folds if stage["name"] != "translator"]
        for stage in stages:
            if stage.get("evidence", {}).get("hints") != data.hints_digest:
                start_time, priors = time.monotonic(), [asdict(prior) for prior in data.priors]
                stage["evidence"] = {"hints": data.hints_digest, "priors": priors, "scans": []}
                self._assess_scans(stage, data, selection.ASSESSED_SCAN_COUNT, math.inf)
                self._assessment_seconds = time.monotonic() - start_time
        return self.workspace.write_record(self.record)

    def _assess_scans(self, stage: StageRecord, data: AdaptationData, count: int, deadline: float) -> None:
        """Extend a stage's evidence to `count` scans, in a fixed order that starts with guided ones."""
        indices = np.random.default_rng(0).permutation(len(data.target)).tolist()
        guided_indices = [*data.corrected, *data.clicks][: selection.ASSESSED_SCAN_COUNT // 2]
        indices.sort(key=lambda index: index not in guided_indices)
        model, scans = read_model(self.request.directory / STAGES / stage["name"]), stage["evidence"]["scans"]
        predict = create_predictor(model, self.context.device, self.request.options.precision, False)
        for index in indices[len(scans) : count]:
            if time.monotonic() < deadline:
                self.progress(self._fraction_done, "Comparing the stages")
                scans.append(assess_scan(self.plan, data, index, predict))
        clear_network_cache()

    def _rank_target_scans(self, data: AdaptationData) -> None:
        deadline = time.monotonic() + REVIEW_FRACTION * 60 * (self.request.budget_minutes or math.inf)
        self._assess_scans(selection.find_best_stage(self.record.folds), data, len(data.target), deadline)

    def _build_paused_result(self, data: AdaptationData) -> Result:
        self._rank_target_scans(data)
        return report.build_paused_result(self.plan, self.record.folds, self.warnings, self.request.directory)

    def _select_stage(self, data: AdaptationData) -> TrainingRecord:
        stages = self._assess_stages(data).folds
        stages[-1]["selection"] = selection.select_stage(self.plan, stages, self.request, self.progress)
        self._rank_target_scans(data)
        return self.workspace.write_record(replace(self.record, finished=False))

    def _prepare_stages(self) -> tuple[list[Stage], AdaptationData | None, float]:
        """Return the stages to train, the cached scans unless nothing is left to do, and the seconds."""
        plan, finished_stages, hints = self.plan, self.record.folds, self._hints
        if self.request.clicks:  # They are stored by pseudonym, even if the request has a name on disk.
            cases, names = plan.target.cases, plan.structures.names
            points = {f"{cases[i].case.name}:{names[j]}": point for (i, j), point in hints.clicks.items()}
            save_clicks(self.request.directory, points)
        if not (stages := plan.stages[len(finished_stages) :]):
            last_stage, version = finished_stages[-1], plan.labeling.get_version(hints.digest)
            cases_digest = last_stage.get("selection", {}).get("cases_digest", "")
            if last_stage["labels"] not in (version, None if hints.digest else ""):
                number = 1 + sum(record["name"].startswith("student") for record in finished_stages)
                stages = [Stage(f"student-{number}", EXTRA_STUDENT_FRACTION)]
                last_stage.pop("selection", None)  # Selection cases must not choose a student's labels.
                self.record.finished = False
            elif self.record.finished and cases_digest == selection.hash_labeled_cases(plan):
                return [], None, 0
        data = cache_scans(plan, hints, self.workspace, self.progress.create_subrange(0.02, 0.04))
        # Finished stages have used their fraction, so an interrupted run takes about its budget in total.
        budget_seconds = 60 * (self.request.budget_minutes or 0) * sum(stage.fraction for stage in stages)
        overhead_seconds = time.monotonic() - self.start_time + REPORT_SECONDS
        return stages, data, budget_seconds and self.get_training_seconds(budget_seconds, overhead_seconds)

    def _create_schedule(self, index: int) -> Schedule:
        request, stage, plan = self.request, self._stages[index], self.plan
        steps = request.steps and max(round(request.steps * stage.fraction), 1)
        steps = PUBLISHED_STEPS[stage.kind] if request.as_published else steps
        if minutes := request.budget_minutes:
            fraction = stage.fraction / sum(later.fraction for later in self._stages[index:])
            min_minutes = MIN_TRAINING_FRACTION * minutes * stage.fraction / 2
            seconds = fraction * (self._deadline - time.monotonic()) - self._assessment_seconds
            minutes = max(seconds / 60, min_minutes)
        rate = plan.gan.learning_rate if plan.gan and stage.kind == "translator" else plan.learning_rate
        rate *= 0.7 if stage.kind == "student" else 1
        return Schedule(steps, minutes, rate, seed=request.seed * 100 + len(self.record.folds))

    def _create_progress(self, index: int) -> Progress:
        """Return the progress of one stage, which adds its title and the remaining time to each message."""
        fractions, start_time = [stage.fraction for stage in self._stages], time.monotonic()
        start, length = sum(fractions[:index]) / sum(fractions), fractions[index] / sum(fractions)
        number = len(self.record.folds) + 1
        title = f"Stage {number} of {number + len(fractions) - index - 1}, {self._stages[index].name}"
        first_fraction = math.inf  # Of the first step, which is above 0 in a resumed stage.

        def report_progress(event: ProgressEvent) -> None:
            nonlocal first_fraction
            overall, seconds = start + length * event.fraction, None
            if event.message == "training":
                first_fraction = min(first_fraction, event.fraction)
            if self.request.budget_minutes:
                seconds = self._deadline - time.monotonic() + REPORT_SECONDS / 2
            elif (trained_fraction := event.fraction - first_fraction) > 0.05:
                seconds = (time.monotonic() - start_time) * (1 - overall) / (length * trained_fraction)
            suffix = "" if seconds is None else f", {max(math.ceil(seconds / 60), 1)} min left"
            self._fraction_done = 0.04 + 0.95 * overall
            self.progress(self._fraction_done, f"{title}: {event.message}{suffix}", **event.values)

        return Progress(report_progress)
