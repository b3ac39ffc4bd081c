"""Statistics must not depend on how masks are cropped, or have an interval with too few cases."""

import numpy as np
import pytest

from evaluation.masks import make_mask, read_rows, run_command, save_masks
from oncoslice.core.progress import SILENT
from oncoslice.evaluation.detection import score_detection
from oncoslice.evaluation.pipeline import evaluate
from oncoslice.evaluation.request import EvaluateRequest
from oncoslice.evaluation.statistics import MIN_INTERVAL_CASES, Estimate, estimate_mean
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.io.write import write_image

GRID = Grid((30, 40, 20), np.diag([2.0, 2.0, 3.0, 1.0]))
DIAGONAL_MM = np.linalg.norm([60, 80, 60])
LESION = np.s_[5:9, 10:15, 10:15]
FULL = np.s_[0:20, 0:40, 0:30]
SLICER_GEOMETRY = "Reference image geometry|-2;0;0;0;0;-2;0;0;0;0;3;0;0;0;0;1;0;29;0;39;0;19;|Description&"


def write_mask(path, box, filled, fields=None):
    labels = np.zeros(GRID.size[::-1], np.uint8)
    labels[LESION] = filled
    path.parent.mkdir(exist_ok=True)
    write_image(from_array(labels[box], GRID.crop(box)), path, fields or {})


def get_miss_distance(directory):
    evaluation = evaluate(EvaluateRequest(directory / "r", directory / "p"), [], SILENT)
    return next(score.get_value("hd95_mm") for score in evaluation.scores if score.case == "miss")


@pytest.mark.parametrize("reference_box", [FULL, LESION, np.s_[5:9, 0:40, 0:30]])
@pytest.mark.parametrize("prediction_box", [FULL, np.s_[0:1, 0:1, 0:1], None])
def test_miss_counts_as_the_scan_diagonal_however_masks_are_cropped(tmp_path, reference_box, prediction_box):
    write_mask(tmp_path / "r/hit.nrrd", reference_box, True)
    write_mask(tmp_path / "p/hit.nrrd", FULL, True)
    write_mask(tmp_path / "r/miss.nrrd", reference_box, True)
    if prediction_box:
        write_mask(tmp_path / "p/miss.nrrd", prediction_box, False)
    assert get_miss_distance(tmp_path) == pytest.approx(DIAGONAL_MM)


def test_miss_uses_the_scan_geometry_that_slicer_recorded(tmp_path):
    write_mask(tmp_path / "r/miss.nrrd", LESION, True, {"Segmentation_ConversionParameters": SLICER_GEOMETRY})
    write_mask(tmp_path / "p/miss.nrrd", LESION, False)
    assert get_miss_distance(tmp_path) == pytest.approx(DIAGONAL_MM)


def test_interval_requires_the_minimum_case_count_and_variation():
    values = np.arange(MIN_INTERVAL_CASES)
    assert estimate_mean(values).low < values.mean()
    assert estimate_mean(values[1:]) == Estimate(values[1:].mean())
    assert estimate_mean([1.0] * 30) == Estimate(1.0)


def test_detection_intervals_count_only_the_cases_in_their_denominator():
    detection = score_detection([1] * 20 + [0] * 3, [1] * 15 + [0] * 7 + [1], [0.5] * 23)
    assert detection.recall.low is not None
    assert detection.specificity.low is detection.balanced_accuracy.low is None


def test_reports_on_few_cases_contain_no_interval(tmp_path):
    save_masks(tmp_path / "r", dict.fromkeys("abcd", make_mask(300)))
    for run, offset in ("p", 0), ("q", 30):
        save_masks(
            tmp_path / run, {case: make_mask(offset + 50 * n) for n, case in enumerate("abcd", start=1)}
        )
    (tmp_path / "folds.csv").write_text("case,fold\na,0\nb,0\nc,1\nd,1\n")
    options = "--reference", tmp_path / "r", "--prediction", tmp_path / "p", "--folds", tmp_path / "folds.csv"
    run_command("evaluate", *options, output=tmp_path / "scores")
    run_command("compare", f"p={tmp_path}/p", f"q={tmp_path}/q", *options[:2], output=tmp_path / "study")
    for path in ("scores/summary.csv", "study/summary.csv", "study/tukey.csv"):
        assert not any(
            row.get(key) for row in read_rows(tmp_path / path) for key in ("low", "high", "folds_low")
        )
    assert "95%" not in (tmp_path / "scores/report.html").read_text(encoding="utf-8")
