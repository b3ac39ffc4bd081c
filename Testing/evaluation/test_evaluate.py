import numpy as np
import pytest
import SimpleITK as sitk

from evaluation.masks import make_image, make_mask, read_rows, run_command, save_masks
from oncoslice.cli.main import main
from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT
from oncoslice.evaluation.pipeline import evaluate
from oncoslice.evaluation.request import AgreementRequest, EvaluateRequest, Scoring
from oncoslice.evaluation.summary import summarize
from oncoslice.imaging.io.seg_nrrd import build_header_fields
from oncoslice.imaging.io.write import write_image, write_segmentation
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation

TABLE_S6 = {  # True positives of 51, true negatives of 22, and the published mean and interval.
    "nnU-Net A": (51, 1, 0.523, 0.500, 0.619),
    "nnU-Net B": (50, 10, 0.717, 0.611, 0.824),
    "nnU-Net C": (51, 6, 0.636, 0.553, 0.750),
    "nnU-Net D": (51, 9, 0.705, 0.604, 0.812),
    "nnU-Net E": (51, 6, 0.636, 0.552, 0.741),
    "AGU-Net A": (43, 14, 0.740, 0.615, 0.843),
    "AGU-Net B": (43, 16, 0.785, 0.665, 0.881),
    "AGU-Net C": (40, 20, 0.847, 0.743, 0.917),
    "AGU-Net D": (40, 19, 0.824, 0.704, 0.898),
    "AGU-Net E": (44, 17, 0.818, 0.697, 0.903),
}


def score_masks(tmp_path, reference, prediction, **scoring):
    warnings = []
    request = EvaluateRequest(
        save_masks(tmp_path / "r", reference), save_masks(tmp_path / "p", prediction), Scoring(**scoring)
    )
    return evaluate(request, warnings, SILENT), " ".join(warnings)


def make_segmentation(array, **segments):
    return Segmentation(
        make_image(array), tuple(Segment.from_value(value, name) for name, value in segments.items())
    )


def make_patient_masks(labels):
    """Return masks that are one voxel above the threshold, or exactly at it."""
    return {
        f"{index:03d}": make_mask(176 if is_positive else 175) for index, is_positive in enumerate(labels)
    }


@pytest.mark.parametrize("row", TABLE_S6)
def test_balanced_accuracy_matches_table_s6(tmp_path, row):
    true_positives, true_negatives, mean, low, high = TABLE_S6[row]
    labels = [index < true_positives for index in range(51)] + [
        index >= true_negatives for index in range(22)
    ]
    evaluation, _ = score_masks(
        tmp_path, make_patient_masks([True] * 51 + [False] * 22), make_patient_masks(labels)
    )
    actual = summarize(evaluation.scores, 0.175)["balanced_accuracy"].estimate
    assert round(actual.value, 3) == mean
    assert (actual.low, actual.high) == pytest.approx((low, high), abs=0.015)


def test_failed_predictions_are_reported_and_included_in_means(tmp_path):
    lesion = make_mask(300)
    reference = {
        "good": lesion,
        "=gone": lesion,
        "far": lesion,
        "cut": lesion,
        "clear": make_mask(),
        "lost": make_mask(),
    }
    prediction = {
        "good": lesion,
        "far": make_image(lesion, origin=(500.0, 0, 0)),
        "cut": lesion,
        "clear": make_mask(),
    }
    save_masks(tmp_path / "p", {**prediction, "stray": lesion})
    (tmp_path / "p/cut.nii.gz").write_bytes((tmp_path / "p/cut.nii.gz").read_bytes()[:50])
    arguments = (
        "evaluate",
        "--reference",
        save_masks(tmp_path / "r", reference),
        "--prediction",
        tmp_path / "p",
    )
    report = run_command(*arguments, output=tmp_path / "out")

    assert set(report["failed"]) == {"=gone", "far", "cut", "lost"}
    assert all(case in report["finding"] for case in report["failed"])
    assert "stray" in " ".join(report["warnings"])
    statistics = report["targets"]["foreground"]
    assert (statistics["dice"]["value"], statistics["dice"]["cases"]) == (pytest.approx(2 / 6), 6)
    assert statistics["hd95_mm"]["value"] == pytest.approx(4 * 300**0.5 / 5)
    assert statistics["hd95_mm_where_defined"]["cases"] == 1
    assert statistics["aggregated_dice"]["value"] == pytest.approx(600 / 1500)
    assert report["detection"]["balanced_accuracy"]["value"] == pytest.approx((1 / 4 + 1 / 2) / 2)
    missing = next(row for row in read_rows(tmp_path / "out/scores.csv") if row["case"] == "'=gone")
    assert (missing["status"], missing["predicted_ml"], missing["hd95_mm"]) == ("failed", "", "")


def test_mask_on_another_grid_is_resampled_with_warning(tmp_path):
    truth = make_image(make_mask(333, start=120), spacing=(0.5, 1.0, 3.0))
    reoriented = sitk.DICOMOrient(truth, "SAR")
    evaluation, warnings = score_masks(tmp_path, {"a": truth, "b": truth}, {"a": truth, "b": reoriented})
    assert [score.metrics.dice for score in evaluation.scores] == [1, 1]
    assert "another grid than the reference in b." in warnings


def test_cropped_reference_does_not_hide_false_positives(tmp_path):
    evaluation, _ = score_masks(tmp_path, {"a": make_image(make_mask(300))[:, :, :3]}, {"a": make_mask(600)})
    assert evaluation.scores[0].metrics.dice == pytest.approx(2 / 3)


def test_multi_label_masks_need_a_mapping(tmp_path):
    brats = make_mask(200, 4) + make_mask(100, 2, start=500)
    actual = make_mask(200, 3) + make_mask(300, 4, start=600)
    cases = {"a": brats, "b": make_mask(100, 2)}, {"a": actual, "b": make_mask()}
    with pytest.raises(InputError, match="the reference has 2, 4"):
        score_masks(tmp_path, *cases)
    with pytest.raises(InputError, match="the prediction has 3, 4"):
        score_masks(tmp_path, *cases, reference_labels={"enhancing": (4,)})
    with pytest.raises(InputError, match="No reference has the label 3"):
        score_masks(
            tmp_path, *cases, reference_labels={"enhancing": (3,)}, prediction_labels={"enhancing": (3,)}
        )
    evaluation, warnings = score_masks(
        tmp_path, *cases, reference_labels={"enhancing": (4,)}, prediction_labels={"Enhancing": (3,)}
    )
    assert [score.metrics.dice for score in evaluation.scores] == [1, 1]
    assert "Label 2 of the reference in every case counts as background" in warnings
    assert "Label 4 of the prediction in a counts as background" in warnings


def test_binary_masks_match_by_foreground_and_report_unusual_values(tmp_path):
    prediction = {"a": make_mask(9, 255), "b": make_mask(9, 255), "c": make_mask(9, 7)}
    evaluation, warnings = score_masks(tmp_path, dict.fromkeys("abc", make_mask(9)), prediction)
    assert {score.metrics.dice for score in evaluation.scores} == {1}
    assert "label 7 in c" in warnings


def test_segments_match_by_name_and_detection_uses_enhancing_tumor(tmp_path):
    truth = make_segmentation(make_mask(200, 1) + make_mask(200, 2, start=500), Cavity=1, Enhancing=2)
    predicted = make_segmentation(
        make_mask(200, 4) + make_mask(100, 3, start=500), enhancing=3, cavity=4, Edema=2
    )
    write_segmentation(truth, tmp_path / "r/a.seg.nrrd")
    write_segmentation(predicted, tmp_path / "p/a/segmentation.seg.nrrd")
    report = run_command(
        "evaluate", "--reference", tmp_path / "r", "--prediction", tmp_path / "p", output=tmp_path / "o"
    )
    assert {name: summary["dice"]["value"] for name, summary in report["targets"].items()} == pytest.approx(
        {"Cavity": 1, "Enhancing": 2 / 3}
    )
    assert (report["detection"]["target"], report["detection"]["false_negatives"]) == ("Enhancing", 1)


def test_label_matches_segment_by_synonym():
    actual = make_segmentation(
        make_mask(100, 3) + make_mask(50, 4, start=500), **{"Enhancing tumor": 3, "Resection cavity": 4}
    )
    brats = make_image(make_mask(100, 4) + make_mask(50, 2, start=500))
    assert AgreementRequest(brats, actual, Scoring({"ET": (4,)})).run().finding == "Dice: ET 1.000."


def test_nested_segments_keep_their_shared_voxels(tmp_path):
    fields = build_header_fields(make_segmentation(make_mask(), Whole=1, Core=1), {}) | {
        "Segment1_Layer": "1",
        "Segment1_ID": "Core",
    }
    layered = sitk.GetImageFromArray(np.stack([make_mask(400), make_mask(100)], axis=-1), isVector=True)
    write_image(layered, tmp_path / "truth.seg.nrrd", fields)
    scoring = Scoring(prediction_labels={"Whole": (1, 2), "Core": (2,)})
    result = AgreementRequest(
        tmp_path / "truth.seg.nrrd", make_image(make_mask(400) + make_mask(100)), scoring
    ).run()
    assert result.finding == "Dice: Whole 1.000; Core 1.000."


def test_min_voxels_removes_small_components(tmp_path):
    cases = {"a": make_mask(200)}, {"a": make_mask(200) + make_mask(5, start=900)}
    assert score_masks(tmp_path, *cases)[0].scores[0].metrics.lesion_precision == 0.5
    assert score_masks(tmp_path, *cases, min_voxels=20)[0].scores[0].metrics.lesion_precision == 1


def test_folds_give_normal_intervals(tmp_path):
    folds = {f"c{index}": index % 2 for index in range(10)}
    save_masks(tmp_path / "r", dict.fromkeys(folds, make_mask(300)))
    save_masks(tmp_path / "p", {case: make_mask(100 if fold else 300) for case, fold in folds.items()})
    (tmp_path / "folds.csv").write_text("case,fold\n" + "".join(f"{c},{fold}\n" for c, fold in folds.items()))
    options = "--reference", tmp_path / "r", "--prediction", tmp_path / "p"
    report = run_command("evaluate", *options, "--folds", tmp_path / "folds.csv", output=tmp_path / "out")
    assert report["targets"]["foreground"]["dice"]["across_folds"] == pytest.approx(
        {"value": 0.75, "low": 0.75 - 1.96 * 0.25, "high": 0.75 + 1.96 * 0.25}, abs=1e-4
    )


def test_unmatched_case_names_and_unreadable_references_are_rejected(tmp_path, capsys):
    save_masks(tmp_path / "r", {"a": make_mask(9), "b": make_mask(9)})
    save_masks(tmp_path / "p", {"a_pred": make_mask(9)})
    arguments = [
        "evaluate",
        "--reference",
        f"{tmp_path}/r",
        "--prediction",
        f"{tmp_path}/p",
        "-o",
        f"{tmp_path}/o",
    ]
    assert main(arguments) == 1
    assert "it has a_pred, and the reference has a, b" in capsys.readouterr().err
    (tmp_path / "r/b.nii.gz").write_text("not a mask")
    assert main(arguments) == 1
    assert "references cannot be used: b" in capsys.readouterr().err
    assert not (tmp_path / "o").exists()
