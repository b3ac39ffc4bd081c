"""`oncoslice train`: preprocess the cases, train and validate each fold, and combine the folds."""

import time
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.inference.preprocessing import preprocess
from oncoslice.models.model import CARD_FILE, read_model
from oncoslice.models.weights import load_state, save_model
from oncoslice.networks.registry import build_network
from oncoslice.results import Result
from oncoslice.training import curves, report, validation
from oncoslice.training.alignment import Aligner
from oncoslice.training.cache import fill_cache
from oncoslice.training.cost import Cost, estimate_inference_seconds, measure_cost
from oncoslice.training.fine_tuning import initialize_from_model
from oncoslice.training.inputs import read_inputs
from oncoslice.training.losses import compute_deep_supervision_loss, select_loss
from oncoslice.training.network_planning import get_resampled_shapes
from oncoslice.training.plan import TrainingPlan, make_plan
from oncoslice.training.presets import LI_PRESET, sample_preset_patch
from oncoslice.training.request import TrainRequest
from oncoslice.training.sampling import sample_augmented_patch, sample_plain_patch
from oncoslice.training.trainer import Curve, Schedule, to_channels_last
from oncoslice.training.training_run import TrainingRun
from oncoslice.training.workspace import StageRecord, TrainingRecord

REPORT_SECONDS = 6.0
"""Part of a time budget that is reserved for startup and the report."""
CURVE_PATCH_COUNT, HEAD_INITIALIZATION_PATCH_COUNT = 6, 12


def run_training(request: TrainRequest, progress: Progress, aligner: Aligner | None = None) -> Result:
    """Train a model, or resume training it.

    Args:
        request: The data set and options.
        progress: Receives the progress, with the loss and Dice.
        aligner: Prepares each case as a task does. The model is then for that task.

    Returns:
        The validation report. The model is in the request's output directory.
    """
    return _SupervisedTraining(request, progress, aligner).execute()


class _SupervisedTraining(TrainingRun[TrainRequest, TrainingPlan]):
    """A run whose stages are folds."""

    def __init__(self, request: TrainRequest, progress: Progress, aligner: Aligner | None) -> None:
        super().__init__(request, progress)
        self._aligner = aligner

    def make_plan(self) -> TrainingPlan:
        request, progress = self.request, self.progress.create_subrange(0, 0.03)
        if request.check_only and (request.directory / CARD_FILE).exists():
            message = f"{request.directory} holds a model, whose report would be lost. Choose another folder."
            raise InputError(message)
        get_directory = None if request.check_only else lambda: self.locked_workspace.aligned_directory
        return make_plan(request, self.context.device, self.warnings, progress, self._aligner, get_directory)

    def build_check_result(self) -> Result:
        return report.build_check_result(self.plan, self.warnings)

    def train_stages(self) -> None:
        request, fold_count = self.request, len(self.plan.folds)
        self.record = self.context.run_on_rank_zero(self._prepare_cases)
        if (minutes := request.budget_minutes) and len(self.record.folds) < fold_count:
            seconds = self.get_training_seconds(60 * minutes, self.record.overhead_seconds or 0)
            minutes = seconds / 60 / fold_count
        bounds = np.linspace(0.06, 0.98, fold_count + 1).tolist()
        for fold in range(len(self.record.folds), fold_count):
            progress = self.progress.create_subrange(bounds[fold], bounds[fold + 1])
            seed, cosine = request.seed * 100 + fold, bool(request.preset)
            schedule = Schedule(request.steps, minutes, self.plan.learning_rate, seed=seed, cosine=cosine)
            network, curve = self._train_fold(fold, schedule, progress.create_subrange(0, 0.95))
            validate = partial(self._validate_fold, fold, network, curve, progress.create_subrange(0.95, 1))
            self.record_stage(self.context.run_on_rank_zero(validate))

    def write_model(self) -> None:
        card = validation.with_validation_metrics(self.plan, self._scores, self.record.folds)
        models = map(read_model, map(self.workspace.get_fold_directory, range(len(self.plan.folds))))
        save_model(self.request.directory, card, *map(load_state, models))

    def build_result(self) -> Result:
        curves.save_curves([fold["curve"] for fold in self.record.folds], self.request.directory)
        dtype = "bfloat16" if self.bfloat16 else "float32"
        hardware = f"{self.context.size} x {self.context.device.type}, {dtype}"
        scores, cost = self._scores, self._cost
        return report.build_training_result(self.plan, scores, self.record, cost, hardware, self.warnings)

    @cached_property
    def _cost(self) -> Cost:
        return measure_cost(self.plan, self.context.device, self.bfloat16)

    @cached_property
    def _scores(self) -> Result:
        progress = self.progress.create_subrange(0.98, 1)
        return validation.score_predictions(self.plan, self.request.directory, progress)

    def _prepare_cases(self) -> TrainingRecord:
        """Cache the cases that an earlier run has not, and record the estimated overhead."""
        plan, record, workspace = self.plan, self.record, self.workspace
        inference_seconds, cache_start_time = estimate_inference_seconds(plan, self._cost), time.monotonic()
        if len(record.folds) < len(plan.folds):
            missing = [i for i in range(len(plan.cases)) if not workspace.get_case(i).directory.exists()]
            voxel_count = get_resampled_shapes(plan.cases, plan.sampling.spacing)[missing].prod(axis=1).sum()
            byte_count = 1.2 * voxel_count * (2 * len(plan.sampling.modalities) + 1)
            progress = self.progress.create_subrange(0.03, 0.06)
            fill_cache(self._cache_case, missing, byte_count, workspace.output, progress)
        if record.overhead_seconds is None:
            seconds_per_case = (time.monotonic() - cache_start_time) / len(plan.cases)
            validation_seconds = 3 * seconds_per_case * sum(map(len, plan.folds)) + inference_seconds
            record.overhead_seconds = time.monotonic() - self.start_time + validation_seconds + REPORT_SECONDS
        return workspace.write_record(record)

    def _cache_case(self, index: int) -> None:
        """Preprocess a case as inference does."""
        plan, statistics = self.plan, self.plan.cases[index]
        images = read_inputs(statistics.case, plan.inputs, [])
        prepared, reference = preprocess(plan.card, images), images[plan.card.inputs[0].name]
        labels = plan.structures.encode_mask(statistics.mask, Grid.from_image(reference))
        resampled_labels = prepared.grid.resample_labels(from_array(labels, reference))
        self.workspace.get_case(index).write(prepared.channels, resampled_labels)

    def _train_fold(self, fold: int, schedule: Schedule, progress: Progress) -> tuple[nn.Module, Curve]:
        plan, output, loss = self.plan, self.request.directory, select_loss(self.plan.card.outputs.kind)
        validation_indices = plan.get_validation_indices(fold)
        training_indices = sorted({*range(len(plan.cases))} - {*validation_indices})
        checkpoint = self.workspace.get_fold_directory(fold) / "checkpoint.pt"
        torch.manual_seed(schedule.seed)
        if plan.base_model and not checkpoint.exists():
            batches = self._sample_fixed_batches(training_indices, HEAD_INITIALIZATION_PATCH_COUNT)
            network = initialize_from_model(plan.base_model, plan.card, batches, loss, self.context.device)
        else:
            network = build_network(plan.card.network.architecture, plan.card.network.options)
        batches = self._sample_fixed_batches(validation_indices, CURVE_PATCH_COUNT)
        curve = Curve(partial(self._measure_dice, network, batches))
        fold_curves = [*(record["curve"] for record in self.record.folds), curve.points]
        title = f"Training fold {fold + 1} of {len(plan.folds)}" if len(plan.folds) > 1 else "Training"
        redraw = partial(curves.save_curves, fold_curves, output)
        live_progress = Progress(curves.LiveCurve(curve.points, title, {"fold": fold + 1}, redraw, progress))
        cases = [self.workspace.get_case(index) for index in training_indices]
        sample = sample_preset_patch if plan.sampling.augmentation == LI_PRESET else sample_augmented_patch

        def compute_loss(outputs: Tensor | list[Tensor], labels: Tensor) -> Tensor:
            return compute_deep_supervision_loss(loss, outputs, plan.structures.to_targets(labels))

        options = {"loss": compute_loss, "checkpoint": checkpoint, "curve": curve, "progress": live_progress}
        self.train_network(
            network, partial(sample, cases, plan.sampling), plan.sampling.batch, schedule, **options
        )
        return network, curve

    def _sample_fixed_batches(self, indices: list[int], count: int) -> list[tuple[Tensor, Tensor]]:
        """Return the same `count` single-patch batches on every call, from labeled cases if there are any."""
        structures, rng = self.plan.structures, np.random.default_rng(0)
        indices = [index for index in indices if structures.volumes_ml[index].any()] or indices
        cases = (self.workspace.get_case(indices[i % len(indices)]) for i in range(count))
        patches = (sample_plain_patch(case, self.plan.sampling, rng) for case in cases)
        return [(image[None], structures.to_targets(labels[None])) for image, labels in patches]

    def _measure_dice(self, network: nn.Module, batches: list[tuple[Tensor, Tensor]]) -> dict[str, float]:
        device, (overlap, total) = self.context.device, np.zeros((2, len(self.plan.structures.names)))
        for image, targets in batches:
            with torch.autocast(device.type, torch.bfloat16, enabled=self.bfloat16):
                logits = network(to_channels_last(image.to(device))).cpu().contiguous()
            if self.plan.card.outputs.kind == "softmax":
                predicted, targets = (logits == logits.amax(1, keepdim=True))[:, 1:], targets[:, 1:]
            else:
                predicted = logits > 0
            for index, (mask, target) in enumerate(
                zip(predicted[0].numpy(), targets[0].numpy(), strict=True)
            ):
                overlap[index] += np.count_nonzero(mask & target)
                total[index] += np.count_nonzero(mask) + np.count_nonzero(target)
        return {"dice": float(np.mean(2 * overlap[total > 0] / total[total > 0])) if total.any() else 1.0}

    def _validate_fold(self, fold: int, network: nn.Module, curve: Curve, progress: Progress) -> StageRecord:
        model = save_model(self.workspace.get_fold_directory(fold), self.plan.card, network.state_dict())
        seconds = validation.predict_fold(self.plan, fold, model, self.request, progress)
        return {"curve": curve.points, "inference_seconds": seconds}
