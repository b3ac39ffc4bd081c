"""Training of one stage on cached scans. Each stage writes its network to the model's `stages` directory."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oncoslice.adaptation import figures, translation
from oncoslice.adaptation.cache import IGNORE_INDEX, CachedScan
from oncoslice.adaptation.constants import CURVES, PREVIEW, STAGES
from oncoslice.adaptation.contrast_randomization import find_polarity
from oncoslice.adaptation.cycle_gan import CycleGan, GanConfig
from oncoslice.adaptation.intensity_curve import apply_intensity_curve, fit_intensity_curve
from oncoslice.adaptation.plan import AdaptationPlan, Stage
from oncoslice.adaptation.preprocessing import AdaptationData
from oncoslice.adaptation.prior import compute_support
from oncoslice.adaptation.pseudo_labels import create_predictor
from oncoslice.adaptation.request import AdaptRequest
from oncoslice.adaptation.sampling import DomainSampler
from oncoslice.adaptation.selection import find_best_stage, get_evidence
from oncoslice.core.progress import Progress
from oncoslice.inference.runner import clear_network_cache
from oncoslice.models.model import Model, read_model
from oncoslice.models.weights import load_network, save_model
from oncoslice.networks.registry import build_network
from oncoslice.training.curves import LiveCurve, save_live_image
from oncoslice.training.losses import compute_deep_supervision_loss, select_loss
from oncoslice.training.sampling import SampleFunction
from oncoslice.training.structures import Structures
from oncoslice.training.trainer import Curve, Schedule
from oncoslice.training.training_run import TrainingRun
from oncoslice.training.workspace import StageRecord

PREPARATION_FRACTION, MIN_PREPARED_SCAN_COUNT = 0.3, 3
"""A stage stops translating or labeling scans after this fraction of its time, once it has this many."""
SATURATED_LOGIT = 20.0
MIN_VOTING_CONSPICUITY = 0.8
"""Below this factor, pseudo-labels may be normal tissue, and a polarity from them would confirm itself."""
ORIGINAL_PROBABILITY = 0.5
"""The fraction of a student's source patches that keep their contrast, if the baseline beat the teacher."""


class StageRunner:
    """Trains the stage that follows those in the record of `run`.

    Args:
        run: The adaptation.
        data: Its cached scans.
        stage: The stage to train.
        schedule: The stage's schedule. Its minutes include translating and labeling scans.
        progress: Receives the stage's progress.
    """

    def __init__(
        self,
        run: TrainingRun[AdaptRequest, AdaptationPlan],
        data: AdaptationData,
        stage: Stage,
        schedule: Schedule,
        progress: Progress,
    ) -> None:
        self.run, self.data, self.stage, self.schedule, self.progress = run, data, stage, schedule, progress
        self.plan, self.previous_stages = run.plan, run.record.folds
        self.directory, self.start_time = run.request.directory / STAGES, time.monotonic()
        self.curve = Curve(dict, max_length=20)
        version = self.plan.labeling.get_version(data.hints_digest) if stage.kind == "student" else ""
        self.record: StageRecord = {"name": stage.name, "labeling": asdict(self.plan.labeling)}
        self.record |= {"labels": version, "curve": self.curve.points}

    def train(self) -> StageRecord:
        """Train and save the stage's network, and return the stage's record."""
        if self.plan.gan and self.stage.kind == "translator":
            self._train_translator(self.plan.gan)
        else:
            self._train_segmenter()
        return self.record

    def _train_translator(self, config: GanConfig) -> None:
        torch.manual_seed(self.schedule.seed)
        gan, source, target = CycleGan(config), self.data.source, self.data.target
        curve, inputs = self.run.context.run_on_rank_zero(partial(self._remap_source, config))
        self.curve.measure = lambda: {"cycle_error": gan.cycle_error}
        draw_preview = partial(figures.draw_translations, gan.averaged, config, source, inputs, target)
        parameters = [p for p in gan.to(self.run.context.device).parameters() if p.requires_grad]
        optimizer = torch.optim.Adam(parameters, betas=(0.0, 0.99), foreach=True)
        # On a CPU, the backward pass of attention is many times slower in bfloat16.
        bfloat16 = self.run.bfloat16 and self.run.context.device.type != "cpu"
        sample = partial(translation.sample_stacks, inputs, target, config)
        self._fit(gan, sample, 1, draw_preview, loss=lambda x, _: x, optimizer=optimizer, bfloat16=bfloat16)

        def save_translator() -> None:
            translation.save_translator(self.directory, gan.averaged, curve)
            save_live_image(self.directory.parent / PREVIEW, draw_preview())

        self.run.context.run_on_rank_zero(save_translator)

    def _remap_source(self, config: GanConfig) -> tuple[np.ndarray | None, list[CachedScan]]:
        """Return the intensity curve that precedes the translator, if it has one, and its input scans."""
        if not config.knot_count:
            return None, self.data.source
        curve, scans = fit_intensity_curve(self.data.source, self.data.target), []
        directory = self._create_scratch_directory("remapped")
        for index in self._iter_until_deadline(range(len(self.data.source)), "remapping the source scans"):
            image, labels, body = self.data.source[index].read()
            scans.append(
                CachedScan(directory / str(index)).write(apply_intensity_curve(image, curve), labels, body)
            )
        return curve, scans

    def _create_scratch_directory(self, name: str) -> Path:
        """Return an empty path for scans that only this stage reads, and delete the previous stage's."""
        for index in len(self.previous_stages) - 1, len(self.previous_stages):
            directory = self.run.workspace.get_fold_directory(index) / name
            shutil.rmtree(directory, ignore_errors=True)
        return directory

    def _train_segmenter(self) -> None:
        card, name, model = self.plan.card, self.stage.name, self._read_previous_segmenter()
        sampler = self.run.context.run_on_rank_zero(self._create_sampler)
        torch.manual_seed(self.schedule.seed)
        network = (
            load_network(model) if model else build_network(card.network.architecture, card.network.options)
        )
        if self.run.context.device.type == "cpu":
            # Unlike the trainer's conversion, this also changes the strides of the one-channel input kernel.
            network.to(memory_format=torch.channels_last_3d)
        loss = partial(compute_segmentation_loss, self.plan.structures)
        self._fit(
            network, sampler, self.plan.sampling.batch, partial(figures.draw_samples, sampler), loss=loss
        )
        card = replace(card, name=f"{card.name}-{name}", trained_on=f"Up to the stage '{name}'.")
        self.run.context.run_on_rank_zero(
            lambda: save_model(self.directory / name, card, network.state_dict())
        )

    def _fit(
        self, network: nn.Module, sample: SampleFunction, size: int, draw: Callable[[], bytes], **options: Any
    ) -> None:
        """Train on batches of `size` for the rest of the stage's time. `draw` returns the preview image."""
        schedule, stages = self.schedule, [*self.previous_stages, self.record]
        preparation_seconds = time.monotonic() - self.start_time
        if schedule.minutes:
            minutes = max(
                schedule.minutes - preparation_seconds / 60, schedule.minutes * PREPARATION_FRACTION
            )
            schedule = replace(schedule, minutes=self.run.context.run_on_rank_zero(lambda: minutes))

        def save_figures() -> None:
            save_live_image(self.directory.parent / PREVIEW, draw())
            save_live_image(self.directory.parent / CURVES, figures.draw_stage_curves(stages).image)

        points, values = self.curve.points, {"stage": len(stages)}
        progress = Progress(
            LiveCurve(points, "training", values, save_figures, self.progress, time.monotonic() + 5)
        )
        directory = self.run.workspace.get_fold_directory(len(self.previous_stages))
        options |= {"checkpoint": directory / f"checkpoint{self.record['labels']}.pt", "curve": self.curve}
        self.run.train_network(network, sample, size, schedule, progress=progress, **options)
        self.record["seconds"] = preparation_seconds + (points[-1]["seconds"] if points else 0)

    def _read_previous_segmenter(self) -> Model | None:
        """Return the model to start from. A baseline continues only a baseline."""
        names = [record["name"] for record in self.previous_stages if record["name"] != "translator"]
        names = [name for name in names if self.stage.kind != "baseline" or name.startswith("baseline")]
        return read_model(self.directory / names[-1]) if names else None

    def _create_sampler(self) -> DomainSampler:
        plan, data, kind = self.plan, self.data, self.stage.kind
        if kind == "baseline" or (plan.method == "none" and kind == "teacher"):
            return DomainSampler(data.source, data.target, plan.sampling, None, False)
        source, labeled = self._translate_source(plan.gan) if plan.gan else data.source, []
        evidence, voters = get_evidence(self.previous_stages), []
        if kind == "student" or (kind == "teacher" and not plan.gan):
            labeler = find_best_stage(self.previous_stages)["name"] if kind == "student" else "scout"
            labeled = self._label_target(labeler)
            voters = labeled if evidence[labeler].conspicuity >= MIN_VOTING_CONSPICUITY else []
        polarity = find_polarity(voters) if plan.method == "contrast" else None
        if polarity is not None:
            self.record["polarity"] = {plan.structures.names[i - 1]: sign for i, sign in polarity.items()}
        sampler = DomainSampler(source, data.target, plan.sampling, polarity, False)
        if kind == "student" and labeled:
            scores = {name: item.score for name, item in evidence.items()}
            probability = ORIGINAL_PROBABILITY * (scores.get("baseline", 0) > scores["teacher"])
            return replace(sampler, target=labeled, is_self_training=True, original_probability=probability)
        if polarity is not None and all(prior.center_mm is not None for prior in data.priors):
            target = self._label_background()
            return replace(sampler, target=target, is_self_training=True, target_transplant_probability=0.8)
        return sampler

    def _label_background(self) -> list[CachedScan]:
        """Return the target scans, labeled as background wherever the position priors exclude a structure.

        Fluid can be brighter than anything in the source. These scans teach that it is no structure.
        """
        directory, scans = self._create_scratch_directory("background"), []
        for index in self._iter_until_deadline(range(len(self.data.target)), "labeling the target scans"):
            image, _, body = self.data.target[index].read()
            support = compute_support(self.data.priors, image.shape, self.plan.sampling.spacing)
            scans.append(
                CachedScan(directory / str(index)).write(image, support * np.uint8(IGNORE_INDEX), body)
            )
        return scans

    def _translate_source(self, config: GanConfig) -> list[CachedScan]:
        """Return the translated source scans. Students reuse the teacher's, unless they were deleted."""
        directory, is_teacher = self.run.workspace.directory / "translated", self.stage.kind == "teacher"
        scans = [CachedScan(directory / str(index)) for index in range(len(self.data.source))]
        if is_teacher or not scans[0].directory.exists():
            translate = translation.load_translator(self.directory, config, self.run.context.device)
            missing = [index for index, scan in enumerate(scans) if not scan.directory.exists()]
            for index in self._iter_until_deadline(missing, "translating the source scans"):
                image, labels, body = self.data.source[index].read()
                scans[index].write(translate(image), labels, body)
        scans = [scan for scan in scans if scan.directory.exists()]
        if is_teacher:
            arrays = map(CachedScan.read, scans[:10])
            flickers = [translation.measure_flicker(image, body, config.axis) for image, _, body in arrays]
            measured = [percent for percent in flickers if percent is not None]
            self.record["flicker_percent"] = float(np.mean(measured)) if measured else None
        return scans

    def _label_target(self, stage_name: str) -> list[CachedScan]:
        """Return the corrected and pseudo-labeled scans. Labeling continues where the last stage stopped."""
        data, run, directory = self.data, self.run, self._create_scratch_directory("labeled")
        start = sum(record.get("labeled_scans", 0) for record in self.previous_stages)
        indices = np.roll([i for i in range(len(data.target)) if i not in data.corrected], -start).tolist()
        indices.sort(key=lambda index: index not in data.clicks)
        model, spacing = read_model(self.directory / stage_name), self.plan.sampling.spacing
        predict = create_predictor(model, run.context.device, run.request.options.precision)
        scans, volumes_ml, voxel_ml = [], [], np.prod(spacing) / 1000
        for index in self._iter_until_deadline(indices, "labeling the target scans"):
            image, _, body = data.target[index].read()
            labels = self.plan.labeling.get_training_labels(
                predict(image), image, data.get_guidance(index, spacing)
            )
            volumes_ml.append(np.count_nonzero((labels > 0) & (labels != IGNORE_INDEX)) * voxel_ml)
            # An empty pseudo-label is more likely a false negative than a healthy patient.
            if volumes_ml[-1]:
                scans.append(CachedScan(directory / str(index)).write(image, labels, body))
        clear_network_cache()
        self.record |= {"labeled_scans": len(volumes_ml), "corrected_scans": len(data.corrected)}
        self.record |= {"labeled_by": stage_name, "clicked_scans": len(data.clicks)}
        self.record["median_ml"] = float(np.median(volumes_ml)) if volumes_ml else None
        return [*data.corrected.values(), *scans]

    def _iter_until_deadline(self, indices: Sequence[int], message: str) -> Iterator[int]:
        deadline = self.start_time + PREPARATION_FRACTION * 60 * (self.schedule.minutes or np.inf)
        for count, index in enumerate(indices):
            if count >= MIN_PREPARED_SCAN_COUNT and time.monotonic() > deadline:
                return
            self.progress(0, message)
            yield index


def compute_segmentation_loss(
    structures: Structures, outputs: Tensor | list[Tensor], labels: Tensor
) -> Tensor:
    """Compute Dice loss plus cross-entropy.

    Args:
        structures: Converts class indices to targets.
        outputs: The network's logits.
        labels: The class indices. At `IGNORE_INDEX`, any prediction counts as correct.

    Returns:
        The loss.
    """
    loss, is_ignored = select_loss(structures.outputs.kind), labels == IGNORE_INDEX

    def compute_masked_loss(logits: Tensor, masks: Tensor) -> Tensor:
        targets = masks[:, 1:]
        return loss(torch.where(masks[:, :1], SATURATED_LOGIT * (2 * targets - 1), logits.float()), targets)

    masks = torch.cat([is_ignored[:, None], structures.to_targets(labels * ~is_ignored)], 1)
    return compute_deep_supervision_loss(compute_masked_loss, outputs, masks)
