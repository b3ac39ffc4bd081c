"""The comparison of Li et al. 2022: several networks, trained and evaluated on one split."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from oncoslice.core.progress import Progress
from oncoslice.datasets.discovery import find_cases
from oncoslice.evaluation.comparison_runs import EvaluatedRun, load_runs
from oncoslice.evaluation.request import CompareRequest
from oncoslice.headneck.comparison_request import NetworksRequest
from oncoslice.reports.folder import write_result
from oncoslice.results import Cell, Result, Table
from oncoslice.training.constants import NETWORKS
from oncoslice.training.request import TrainRequest

BATCH_SIZES = {"unet": 2, "unetr": 10, "swinunetr": 1}
"""The paper states those of UNETR and Swin UNETR. That of the U-Net is nnU-Net's default."""
SIZE_GROUP_COUNT = 3


def run_network_comparison(request: NetworksRequest, progress: Progress) -> Result:
    """Train or resume each network in its own subdirectory, and compare them.

    Args:
        request: Networks, data set and training settings.
        progress: Receiver of progress updates.

    Returns:
        The comparison, with tables of the networks and of Dice by size, and the training warnings.
    """
    directories: dict[str, str | Path] = {}
    warnings, step = [], 0.97 / len(request.networks)
    for index, network in enumerate(request.networks):
        training = _create_training_request(request, network)
        training_result = training.run(progress.create_subrange(step * index, step * (index + 1)))
        warnings += write_result(training_result, training.directory, writer="train")
        directories[NETWORKS[network]] = training.directory
        warnings += training_result.warnings
    comparison = CompareRequest(directories)
    result = comparison.run(progress.create_subrange(0.97, 1))
    runs = load_runs(comparison, [], progress.create_subrange(1, 1))
    tables = {"networks": _build_network_table(runs), "dice_by_size": _build_size_table(runs)}
    for key, table in tables.items():
        result.measurements[key] = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    result.title, result.tables = "Networks compared", tables | result.tables
    result.warnings = list(dict.fromkeys([*warnings, *result.warnings]))
    for key in "patch", "spacing", "learning_rate", "split":
        result.settings[key] = training_result.settings[key]
    return result


def _create_training_request(request: NetworksRequest, network: str) -> TrainRequest:
    from oncoslice.inference.device import choose_device

    template = request.training
    on_cpu = choose_device(template.options.device).type == "cpu"
    size = template.size if template.size != "auto" else "small" if on_cpu else "full"
    batch = template.batch or (BATCH_SIZES.get(network, 2) if size == "full" else 2)
    steps, minutes = template.steps, template.budget_minutes
    if request.epochs:
        case_count = len(find_cases(template.data).cases)
        validation_count = len(template.validate_on) or case_count / (template.folds or 5)
        steps = math.ceil(request.epochs * (case_count - validation_count) / batch)
        minutes = template.minutes
    return replace(
        template,
        output=template.directory / network,
        name=f"{template.model_name}-{network}",
        inputs=template.inputs or ("ct", "pet"),
        network=network,
        size=size,
        batch=batch,
        steps=steps,
        minutes=minutes and minutes / len(request.networks),
        preset="li2022",
    )


def _get_dice_by_case(run: EvaluatedRun) -> dict[str, float]:
    return {s.case: s.metrics.dice or 0.0 for s in run.scores if s.metrics.reference_ml}


def _build_network_table(runs: list[EvaluatedRun]) -> Table:
    cost_keys = ("parameters", "steps", "training_minutes", "seconds_per_step", "inference_seconds_per_case")
    rows: list[tuple[Cell, ...]] = []
    for run in runs:
        dice = list(_get_dice_by_case(run).values())
        statistics = (float(np.mean(dice)), float(np.std(dice, ddof=1)))
        rows.append((run.name, len(dice), *statistics, *(run.cost[key] for key in cost_keys)))
    return Table("Dice, parameters and time", ("network", "cases", "dice", "dice_sd", *cost_keys), rows)


def _build_size_table(runs: list[EvaluatedRun]) -> Table:
    volumes = {s.case: s.metrics.reference_ml for s in runs[0].scores if s.metrics.reference_ml}
    sorted_cases = np.array(sorted(volumes, key=volumes.__getitem__))
    rows: list[tuple[Cell, ...]] = []
    for cases in np.array_split(sorted_cases, min(SIZE_GROUP_COUNT, len(sorted_cases))):
        means = (float(np.mean([_get_dice_by_case(run)[case] for case in cases])) for run in runs)
        rows.append((volumes[cases[0]], volumes[cases[-1]], len(cases), *means))
    columns = ("from_ml", "to_ml", "cases", *(run.name for run in runs))
    return Table("Mean Dice by tumor size, in groups of equal count", columns, rows)
