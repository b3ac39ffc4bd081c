"""Box plots, volume agreement charts, and images of the cases with the lowest scores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from oncoslice.core.errors import InputError
from oncoslice.datasets.cases import Case, CaseCollection
from oncoslice.evaluation.masks import PackedMask, get_common_grid
from oncoslice.evaluation.scores import Score
from oncoslice.evaluation.statistics import MIN_INTERVAL_CASES, Z
from oncoslice.evaluation.targets import Target
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.io.read import read_image
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.reports.charts import open_chart
from oncoslice.reports.overlay import SliceView, draw_overlay_figure
from oncoslice.results import Figure

WORST_CASE_COUNT = 3
LEGEND = (
    Segment(1, "False negative", (1.0, 0.35, 0.3)),
    Segment(2, "False positive", (0.3, 0.65, 1.0)),
    Segment(3, "True positive", (0.4, 0.9, 0.4)),
)


def draw_box_plots(
    figures: list[Figure], panels: Mapping[str, Mapping[str, Sequence[float]]], caption: str
) -> None:
    """Draw box plots in which every case is a point.

    Args:
        figures: Receives the figure.
        panels: By panel title, the values of each group.
        caption: The caption.
    """
    with open_chart(figures, caption, len(panels)) as axes:
        for axis, (title, groups) in zip(axes, panels.items(), strict=True):
            axis.boxplot(list(groups.values()), showfliers=False, widths=0.6, medianprops={"color": "black"})
            for position, values in enumerate(groups.values(), start=1):
                jitter = np.random.default_rng(0).uniform(-0.18, 0.18, len(values))
                axis.plot(position + jitter, values, ".", alpha=0.6)
            label_style = {"rotation": 35, "ha": "right"} if sum(map(len, groups)) > 24 else {}
            axis.set_xticks(range(1, len(groups) + 1), list(groups), **label_style)
            axis.set_title(title)


def draw_volume_agreement(
    figures: list[Figure], groups: Mapping[str, Sequence[Score]], threshold_ml: float
) -> None:
    """Draw predicted against reference volumes, a Bland-Altman plot, and Dice against volume.

    Args:
        figures: Receives the figure.
        groups: The scores of each target or run.
        threshold_ml: The detection threshold to mark.
    """
    caption = (
        f"Volume agreement. Left: dotted lines are the {threshold_ml:g} mL threshold. Middle: Bland-Altman, "
        f"with the mean difference and, from {MIN_INTERVAL_CASES} cases, the limits of agreement (1.96 SD). "
        "Right: Dice against size."
    )
    with open_chart(figures, caption, 3) as (scatter, differences, by_size):
        for name, scores in groups.items():
            rows = [(s.metrics.reference_ml, s.metrics.predicted_ml, s.metrics.dice) for s in scores]
            actual, predicted, dice = np.array(rows, dtype=float).T
            color = scatter.plot(actual, predicted, ".", alpha=0.7, label=name)[0].get_color()
            by_size.plot(actual[actual > 0], dice[actual > 0], ".", alpha=0.7, color=color)
            differences.plot((actual + predicted) / 2, predicted - actual, ".", alpha=0.7, color=color)
            if len(errors := (predicted - actual)[np.isfinite(predicted)]) > 1:
                limits = [(-Z, "--"), (Z, "--")] if len(errors) >= MIN_INTERVAL_CASES else []
                for z, style in (0, "-"), *limits:
                    differences.axhline(errors.mean() + z * errors.std(ddof=1), color=color, ls=style, lw=0.8)
        limit = 1.5 * max(*scatter.dataLim.max, 1.0)
        for set_scale in scatter.set_xscale, scatter.set_yscale, by_size.set_xscale:
            set_scale("symlog", linthresh=0.1, linscale=0.5)
        for scale in scatter.xaxis, scatter.yaxis, by_size.xaxis:
            scale.set_major_formatter("{x:g}")
        scatter.plot([0, limit], [0, limit], color="gray", lw=0.8)
        scatter.axvline(threshold_ml, color="gray", ls=":", lw=0.8)
        scatter.axhline(threshold_ml, color="gray", ls=":", lw=0.8)
        scatter.set(
            xlabel="Reference (mL)", ylabel="Predicted (mL)", xlim=(-0.03, limit), ylim=(-0.03, limit)
        )
        scatter.legend(loc="upper left", handletextpad=0)
        differences.set(xlabel="Mean volume (mL)", ylabel="Predicted minus reference (mL)")
        by_size.set(xlabel="Reference (mL)", ylabel="Dice", xlim=(0, limit), ylim=(-0.03, 1.03))


def select_worst_scores(scores: Sequence[Score], count: int) -> list[Score]:
    """Return the `count` scores with the lowest Dice. Among equal ones, the largest volumes come first.

    Args:
        scores: The scores.
        count: The maximum number to return.

    Returns:
        The scores by ascending Dice.
    """
    by_volume = sorted(scores, key=lambda s: -s.metrics.reference_ml - (s.metrics.predicted_ml or 0))
    return sorted(by_volume, key=lambda score: score.metrics.dice)[:count]


def draw_worst_cases(
    scores: Sequence[Score], target: Target, reference: CaseCollection, prediction: CaseCollection, title: str
) -> list[Figure]:
    """Draw the disagreement in the cases with the lowest Dice.

    Args:
        scores: The target's score in each case.
        target: The structure.
        reference: The reference cases.
        prediction: The predicted cases.
        title: The name of the target or run in the caption.

    Returns:
        One figure, or none if all cases have Dice 1 or their files are unreadable.
    """
    truths, predictions = ({case.name: case for case in data.cases} for data in (reference, prediction))
    views = []
    for score in select_worst_scores(
        [s for s in scores if not s.error and s.metrics.dice < 1], WORST_CASE_COUNT
    ):
        with suppress(KeyError, InputError, OSError):
            views.append(_build_view(score, target, truths[score.case], predictions[score.case]))
    caption = f"The worst cases of {title}, each at the axial slice with the most disagreement."
    return [draw_overlay_figure([views], caption)] if views else []


def _build_view(score: Score, target: Target, truth: Case, predicted: Case) -> SliceView:
    masks = [PackedMask.read(case.mask or "", case.name, []) for case in (truth, predicted)]
    grid = get_common_grid(masks)
    codes = masks[0].select(target.reference, grid) + np.uint8(2) * masks[1].select(target.prediction, grid)
    is_different = (codes == 1) | (codes == 2)
    points = grid.to_points(np.argwhere(is_different | ~is_different.any())[:, ::-1])
    heights, counts = np.unique(points[:, 2].round(), return_counts=True)
    point = points[np.abs(points[:, 2] - heights[counts.argmax()]).argmin()]
    background = from_array(np.zeros(codes.shape, np.uint8), grid)
    paths = truth.get_image_path("t1ce"), truth.get_image_path("pet"), *truth.images.values()
    if scan := next(filter(None, paths), None):
        with suppress(InputError, OSError):
            background = read_image(scan, truth.name, [])
    corners = grid.get_corners()
    field_mm = max(1.3 * float(np.ptp(corners, axis=0)[:2].max()), 60.0)
    title = f"{score.case}: Dice {score.metrics.dice:.2f}"
    overlay = Segmentation(from_array(codes, grid), LEGEND)
    return SliceView(background, overlay, "axial", point, title, corners.mean(axis=0), field_mm)
