"""The orchestration of `train` and `adapt`: process group, lock, record, time budget and installation."""

import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn

from oncoslice.core.errors import InputError, ModelError, OncoSliceError
from oncoslice.core.progress import SILENT, Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.inference.device import choose_dtype, is_out_of_memory
from oncoslice.models.model import CARD_FILE, read_model
from oncoslice.models.request import InstallRequest
from oncoslice.models.store import list_models, remove_model
from oncoslice.results import Result
from oncoslice.training.distributed import join_process_group
from oncoslice.training.request import ModelRequest
from oncoslice.training.sampling import BatchSampler, SampleFunction
from oncoslice.training.trainer import Schedule, train
from oncoslice.training.workspace import StageRecord, TrainingRecord, Workspace, run_reserved

MIN_TRAINING_FRACTION = 0.25
"""Fraction of a time budget that training gets regardless of the overhead."""


class ResumablePlan(Protocol):
    """The decisions that are made before the first step."""

    def get_resume_settings(self) -> dict[str, Any]:
        """Return the JSON values that must be unchanged for a run to resume."""


class TrainingRun[RequestT: ModelRequest, PlanT: ResumablePlan](ABC):
    """A resumable sequence of stages, such as folds, that produces one model.

    Under `torchrun` every process calls `train_stages`. Only rank zero calls the other abstract methods.
    """

    plan: PlanT
    record: TrainingRecord

    def __init__(self, request: RequestT, progress: Progress) -> None:
        self.request, self.progress = request, progress
        self.workspace = Workspace(request.directory)
        self.warnings: list[TaskWarning] = []
        self.start_time = time.monotonic()
        self._exit_stack = ExitStack()

    @abstractmethod
    def make_plan(self) -> PlanT:
        """Validate the cases and return the plan."""

    @abstractmethod
    def build_check_result(self) -> Result:
        """Return the result of a request with `check_only`."""

    @abstractmethod
    def train_stages(self) -> Result | None:
        """Train the stages that `record` lacks, calling `record_stage`. Return a result only to pause."""

    @abstractmethod
    def write_model(self) -> None:
        """Write the model of the recorded stages to the output directory."""

    @abstractmethod
    def build_result(self) -> Result:
        """Return the result of the finished run."""

    def execute(self) -> Result:
        """Run or resume the request.

        Returns:
            The result, which is empty in processes other than rank zero.

        Raises:
            InputError: The cases are invalid, or the output directory has another model or run.
            OncoSliceError: Training diverged or ran out of memory.
        """
        try:
            with join_process_group(self.request.options.device) as self.context, self._exit_stack:
                self.progress = self.progress if self.context.rank == 0 else SILENT
                dtype = choose_dtype(self.context.device, self.request.options.precision)
                self.bfloat16 = dtype == torch.bfloat16
                return run_reserved(self.request, self.request.directory, self._run_phases)
        except RuntimeError as error:
            if is_out_of_memory(error):
                message = "There is not enough memory to train. Use a smaller batch, patch or size."
                raise OncoSliceError(message) from error
            raise

    @cached_property
    def locked_workspace(self) -> Workspace:
        """The workspace, created and locked on first use, so that rejected input leaves no files."""
        self._exit_stack.enter_context(self.workspace.acquire_lock())
        return self.workspace

    def get_training_seconds(self, budget_seconds: float, overhead_seconds: float) -> float:
        """Subtract the overhead from a time budget, and warn if too little remains.

        Args:
            budget_seconds: The budget of the stages to train.
            overhead_seconds: The time for everything except training.

        Returns:
            The seconds for training, at least `MIN_TRAINING_FRACTION` of the budget.
        """
        if budget_seconds - overhead_seconds < (min_seconds := MIN_TRAINING_FRACTION * budget_seconds):
            message = f"{self.request.budget_minutes:g} minutes were too few for these cases"
            self.warnings.append(TaskWarning("time_budget_exceeded", f"{message}: the run took longer."))
        return max(budget_seconds - overhead_seconds, min_seconds)

    def train_network(
        self, network: nn.Module, sample: SampleFunction, batch_size: int, schedule: Schedule, **options: Any
    ) -> None:
        """Train `network` in place on this process's device.

        Args:
            network: The network.
            sample: Generates one input and its target.
            batch_size: Samples per step in each process.
            schedule: The duration, learning rate and seed.
            **options: `loss` and other arguments of `trainer.train`. `bfloat16` defaults to the run's.
        """
        device, seed = self.context.device, (schedule.seed, self.context.rank)
        with BatchSampler(sample, batch_size, seed, prefetch_count=8 * (device.type != "cpu")) as sampler:
            options.setdefault("bfloat16", self.bfloat16)
            train(network, sampler, schedule=schedule, device=device, **options)

    def record_stage(self, stage_record: StageRecord) -> None:
        """Append a stage to `record` in all processes, and store it.

        Args:
            stage_record: Record of the finished fold or stage. Only rank zero's value is used.
        """
        record = replace(self.record, folds=[*self.record.folds, stage_record], finished=False)
        self.record = self.context.run_on_rank_zero(partial(self.workspace.write_record, record))

    def _run_phases(self) -> Result:
        directory = self.request.directory
        self.plan = self.context.run_on_rank_zero(self._check_output_and_plan)
        if self.request.check_only:
            return self.build_check_result()
        self.record = self.context.run_on_rank_zero(self._open_record)
        if not self.workspace.directory.exists():
            raise InputError(f"{directory} is missing on one machine. Put it on a shared file system.")
        if paused_result := self.train_stages():
            return paused_result
        if self.context.rank != 0:
            return Result("Training", "")
        if not self.record.finished:
            if (
                self.request.install
                and (directory / CARD_FILE).exists()
                and (name := _find_installed(directory))
            ):
                remove_model(name)  # The new model replaces the store's copy of its predecessor.
            self.write_model()
            self.record = self.workspace.write_record(replace(self.record, finished=True))
        self.workspace.clear_cache()
        result = self.build_result()
        if self.request.install:
            result.measurements["installed"] = _install_model(directory, result.warnings)
        return result

    def _check_output_and_plan(self) -> PlanT:
        request, name = self.request, self.request.model_name
        self.workspace.check_no_foreign_model()
        is_new_model = not (request.check_only or (request.directory / CARD_FILE).exists())
        if request.install and is_new_model and any(model.card.name == name for model in list_models()):
            raise InputError(f"A model named '{name}' is installed already. Remove it, or use another name.")
        return self.make_plan()

    def _open_record(self) -> TrainingRecord:
        settings = {**self.plan.get_resume_settings(), "seed": self.request.seed}
        return self.locked_workspace.open_record(settings, [self.request.budget_minutes, self.request.steps])


def _install_model(directory: Path, warnings: list[TaskWarning]) -> str | None:
    """Return the name in the store. A failure only warns, because the model remains in `directory`."""
    try:
        return _find_installed(directory) or InstallRequest(str(directory)).run().measurements["installed"][0]
    except ModelError as error:
        warnings.append(TaskWarning("model_not_installed", f"The model was not installed. {error}"))
        return None


def _find_installed(directory: Path) -> str | None:
    """Return the name under which the store has the model in `directory`."""
    card = read_model(directory).card
    return next((m.card.name for m in list_models() if replace(m.card, name=card.name) == card), None)
