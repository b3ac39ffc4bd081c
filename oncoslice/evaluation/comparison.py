"""Compares runs with each other and with raters, as `oncoslice compare` does."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from itertools import combinations, product
from operator import itemgetter
from typing import Any

import numpy as np

from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.datasets.cases import format_list
from oncoslice.evaluation import statistics
from oncoslice.evaluation.comparison_runs import (
    EvaluatedRun,
    Sample,
    assign_default_names,
    get_test_values,
    load_runs,
)
from oncoslice.evaluation.figures import draw_box_plots, draw_volume_agreement, select_worst_scores
from oncoslice.evaluation.raters import Values, run_rater_study
from oncoslice.evaluation.request import CompareRequest
from oncoslice.evaluation.scores import METRIC_TITLES
from oncoslice.evaluation.statistics import MIN_INTERVAL_CASES, SIGNIFICANCE_LEVEL
from oncoslice.evaluation.summary import COMPARABLE_METRICS, summarize, tabulate_summaries
from oncoslice.evaluation.tables import create_table
from oncoslice.evaluation.targets import FOREGROUND
from oncoslice.results import Cell, Result, Table

SUMMARY_KEYS = ("dice", "dsc_p", "dsc_tp", "aggregated_dice", "hd95_mm", "balanced_accuracy")
SUMMARY_COLUMNS = ("run", "figure", "value", "low", "high", "sd", "cases", "folds_low", "folds_high")
U_COLUMNS = ("u", "p_two_sided", "p_one_sided")
ONE_SIDED_NOTE = "One-sided p is in the direction of the observed difference"
REFERENCE_TITLES = {"reference": "the independent reference", "consensus": "the raters' majority consensus"}


def run_comparison(request: CompareRequest, progress: Progress) -> Result:
    """Compare runs by hypothesis tests, and with raters if the request has any.

    Args:
        request: The comparison.
        progress: Receives progress updates.

    Returns:
        The result, with a table for each test.

    Raises:
        InputError: The metric is unknown, there are too few runs or cases, or an input is unusable.
    """
    request = assign_default_names(request)
    metric = request.metric or ("jaccard" if request.raters else "dice")
    if metric not in COMPARABLE_METRICS:
        raise InputError(f"Invalid metric '{metric}': expected one of {format_list(COMPARABLE_METRICS)}.")
    if len(request.runs) < (1 if request.raters else 2):
        raise InputError("A comparison needs two runs, or a run and raters.")
    positives = f"cases with a reference above {request.scoring.threshold_ml:g} mL"
    settings = {"metric": metric, "tested_on": "every case" if request.all_cases else positives}
    result = Result("Comparison", "", settings={**settings, "level": SIGNIFICANCE_LEVEL})
    fraction = 0.0 if request.raters and request.reference is None else 0.4 if request.raters else 1.0
    if fraction:
        runs = load_runs(request, result.warnings, progress.create_subrange(0, fraction))
        _compare_runs(result, runs, metric, request)
    if request.raters:
        study = run_rater_study(request, metric, result.warnings, progress.create_subrange(fraction, 1))
        _compare_raters(result, study, list(request.runs), metric)
    result.finding = result.finding.strip()
    result.warnings = list(dict.fromkeys(result.warnings))
    for key, table in result.tables.items():
        result.measurements[key] = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    return result


def _compare_runs(result: Result, runs: Sequence[EvaluatedRun], metric: str, request: CompareRequest) -> None:
    samples_by_run = {run.name: get_test_values(run.scores, metric, request) for run in runs}
    values = {name: list(sample.values()) for name, sample in samples_by_run.items()}
    threshold, title = request.scoring.threshold_ml, METRIC_TITLES[metric]
    result.settings["target"] = runs[0].target
    summaries = {run.name: itemgetter(*SUMMARY_KEYS)(summarize(run.scores, threshold)) for run in runs}
    summary_title = "Summary, with 95% BCa intervals and normal intervals across folds"
    result.tables["summary"] = tabulate_summaries(summary_title, SUMMARY_COLUMNS, summaries)
    subject = "" if runs[0].target == FOREGROUND else f" of {runs[0].target}"
    means = "; ".join(f"{name} {np.mean(sample):.3f}" for name, sample in values.items())
    result.finding = f"Mean {title}{subject} on {result.settings['tested_on']}: {means}."
    if len(runs) > 1:
        result.tables |= _run_tests(samples_by_run, title)
        result.finding += " " + _describe_significance(result.tables)
    if costs := [{"run": run.name, **run.cost} for run in runs if run.cost]:
        rows = [tuple(cost.get(column) for column in costs[0]) for cost in costs]
        result.tables["cost"] = create_table("Parameters, time and memory", tuple(costs[0]), rows)
    worst_rows: list[tuple[Cell, ...]] = [
        (run.name, s.case, s.metrics.dice, s.metrics.reference_ml, s.metrics.predicted_ml, s.error)
        for run in runs
        for s in select_worst_scores(run.scores, 5)
    ]
    columns = ("run", "case", "dice", "reference_ml", "predicted_ml", "error")
    result.tables["worst_cases"] = create_table("The worst cases", columns, worst_rows)
    draw_box_plots(result.figures, {title: values}, f"{title} on {result.settings['tested_on']}.")
    draw_volume_agreement(result.figures, {run.name: run.scores for run in runs}, threshold)
    for run in runs:
        result.figures += run.evaluation.draw_worst_cases(run.target, run.name)


def _run_tests(samples_by_run: Mapping[str, Sample], title: str) -> dict[str, Table]:
    values = {name: list(sample.values()) for name, sample in samples_by_run.items()}
    tukey_rows = []
    for row in statistics.run_tukey_test(values):
        too_few = min(len(values[row.first]), len(values[row.second])) < MIN_INTERVAL_CASES
        cells = astuple(replace(row, low=None, high=None) if too_few else row)
        tukey_rows.append((*cells, None if row.p_adjusted is None else row.p_adjusted < SIGNIFICANCE_LEVEL))
    unpaired: list[tuple[Cell, ...]] = []
    paired: list[tuple[Any, ...]] = []
    for first, second in combinations(samples_by_run, 2):
        unpaired.append((first, second, *_compare_samples(values[first], values[second])))
        if samples_by_run[first].keys() == samples_by_run[second].keys():
            aligned = [samples_by_run[second][cases] for cases in samples_by_run[first]]
            gain = float(np.mean(np.subtract(aligned, values[first])))
            test = statistics.run_wilcoxon_test(values[first], aligned)
            paired.append((first, second, len(aligned), gain, *astuple(test)))
    adjusted = statistics.adjust_holm([row[-1] for row in paired]) if paired else []
    return {
        "tukey": create_table(
            f"Tukey's range test of {title}: second minus first, two-sided, adjusted for all pairs",
            ("first", "second", "difference", "low", "high", "p_adjusted", "reject"),
            tukey_rows,
        ),
        "mann_whitney": create_table(
            f"Mann-Whitney U test of {title}, unadjusted. {ONE_SIDED_NOTE}",
            ("first", "second", "first_mean", "first_sd", "second_mean", "second_sd", *U_COLUMNS),
            unpaired,
        ),
        "paired": create_table(
            f"Wilcoxon signed-rank test of {title} on the same cases: second minus first, two-sided",
            ("first", "second", "cases", "difference", "w", "p_two_sided", "p_holm"),
            [(*row, p) for row, p in zip(paired, adjusted, strict=True)],
        ),
    }


def _describe_significance(tables: Mapping[str, Table]) -> str:
    """Name the pairs that differ. The paired test is more sensitive, so it is used if every pair has one."""
    level, alpha = f"at the {SIGNIFICANCE_LEVEL:.0%} level", SIGNIFICANCE_LEVEL
    if len(tables["paired"].rows) == len(tables["tukey"].rows):
        test, rows, column = "paired Wilcoxon test, Holm-adjusted", tables["paired"].rows, -1
        if isinstance(cases := rows[0][2], int) and 2 * len(rows) >= alpha * 2 ** min(cases, 64):
            return f"{cases} cases are too few for a paired test to show a difference {level}."
    else:
        test, rows, column = "Tukey's range test", tables["tukey"].rows, -2
    pairs = [f"{row[0]} and {row[1]}" for row in rows if isinstance(p := row[column], float) and p < alpha]
    return f"Differences {level} ({test}, two-sided): {format_list(pairs) or 'none'}."


def _compare_raters(result: Result, study: Mapping[str, Values], models: Sequence[str], metric: str) -> None:
    columns = ("model", "rater", "cases", "model_mean", "model_sd", "rater_mean", "rater_sd", *U_COLUMNS)
    panels = {}
    for kind, values in study.items():
        title = f"{METRIC_TITLES[metric]} on {REFERENCE_TITLES[kind]}"
        panels[title], raters = values, [name for name in values if name not in models]
        rows: list[tuple[Cell, ...]] = []
        for model, rater in product(models, raters):
            samples = values[model], values[rater]
            paired_p = statistics.run_wilcoxon_test(*samples).p_two_sided
            rows.append((model, rater, len(values[model]), *_compare_samples(*samples), paired_p))
        table_title = f"{title}: Mann-Whitney U, unadjusted. {ONE_SIDED_NOTE}"
        result.tables[f"raters_{kind}"] = create_table(table_title, (*columns, "paired_p_two_sided"), rows)
        means = "; ".join(f"{name} {np.mean(values[name]):.3f}" for name in (*models, raters[-1]))
        result.finding += f" {title}, in the raters' cases: {means}."
    draw_box_plots(result.figures, panels, "Models, raters and groups. The consensus favors the raters.")


def _compare_samples(first: Sequence[float], second: Sequence[float]) -> tuple[float, ...]:
    """Return the mean and standard deviation of each sample, followed by the values of `U_COLUMNS`."""
    test = statistics.run_mann_whitney_test(first, second)
    moments = [value for sample in (first, second) for value in (np.mean(sample), np.std(sample, ddof=1))]
    return *map(float, moments), *astuple(test), test.p_one_sided
