import html
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from recipes.mri.raw_scans import create_rigid_motion, simulate_rescan

from oncoslice.cli.main import main
from oncoslice.core.errors import CancelledError, InputError
from oncoslice.core.progress import Progress
from oncoslice.evaluation.metrics import compute_dice
from oncoslice.glioma.enhancement import EnhancementMap
from oncoslice.glioma.prediction import GliomaPrediction
from oncoslice.glioma.request import GliomaRequest
from oncoslice.imaging.geometry import Box, from_array, is_same_grid, resample
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.reports.folder import write_result


def to_array(image):
    return sitk.GetArrayFromImage(image)


def create_request(patient, **changes):
    return GliomaRequest(**{name: patient[name] for name in ("t1ce", "t1", "flair")} | changes)


@pytest.fixture(scope="module")
def baseline(patient):
    return create_request(patient, preop_t1ce=patient["preop_t1ce"], keep_aligned=True).run()


def test_run_segments_residual_and_excludes_blood(patient, baseline):
    labels, truth = to_array(baseline.segmentation.labels), to_array(patient["truth"])
    assert compute_dice(truth == 3, labels == 3) > 0.6 and compute_dice(truth == 4, labels == 4) > 0.75
    measured = baseline.measurements
    assert (measured["residual_tumor"], measured["configuration"]) == (True, "E")
    expected = 100 * (1 - (labels == 3).sum() / to_array(patient["preop_mask"]).sum())
    assert measured["extent_of_resection_percent"] == pytest.approx(expected, abs=1.5)
    assert measured["residual_pieces"][0]["side"] == "left"
    assert baseline.model["starter"] and "starter model" in baseline.warnings[0]


def test_aligned_scans_are_not_moved_and_preop_tumor_is_warped(patient, baseline):
    aligned = baseline.maps["aligned_t1"]
    assert np.array_equal(to_array(aligned), to_array(resample(patient["t1"], aligned, labels=True)))
    resection_bed = to_array(resample(patient["truth"], aligned, labels=True)) >= 3
    assert compute_dice(resection_bed, to_array(baseline.maps["aligned_preop_mask"]) > 0) > 0.75


def test_misaligned_scans_give_baseline_result_on_t1ce_grid(patient, baseline):
    t1ce = sitk.DICOMOrient(patient["t1ce"], "IAR")
    moved = {
        n: simulate_rescan(patient[n], create_rigid_motion(t1ce, 5, 7, seed), 4)
        for seed, n in enumerate(("t1", "flair"))
    }
    result = GliomaRequest(t1ce, **moved).run()
    assert is_same_grid(result.segmentation.labels, t1ce)
    labels = to_array(resample(result.segmentation.labels, patient["t1ce"], labels=True))
    assert compute_dice(labels == 3, to_array(baseline.segmentation.labels) == 3) > 0.8
    assert result.measurements["study"]["preparation"]["flair"]["moved_mm"] > 6


def test_normalized_scans_give_the_same_labels_and_large_map_is_not_resampled(patient, baseline, monkeypatch):
    monkeypatch.setattr("oncoslice.glioma.pipeline.MAX_MAP_VOXEL_COUNT", 1)
    result = GliomaRequest(**{n: sitk.Normalize(patient[n]) for n in ("t1ce", "t1", "flair")}).run()
    assert (to_array(result.segmentation.labels) != to_array(baseline.segmentation.labels)).sum() < 200
    probability = result.maps["enhancing_probability"]
    assert not is_same_grid(probability, patient["t1ce"])
    actual = to_array(resample(probability, patient["t1ce"], labels=True))
    assert compute_dice(actual > 0.5, to_array(baseline.maps["enhancing_probability"]) > 0.5) > 0.95


def test_user_mask_gives_same_measurements(patient, baseline):
    mask_result = create_request(patient, preop_t1ce=patient["preop_t1ce"], mask=baseline.segmentation).run()
    for key in ("volumes_ml", "residual_pieces", "extent_of_resection_percent", "rano_class"):
        assert mask_result.measurements[key] == baseline.measurements[key]
    assert mask_result.model is None and not mask_result.maps
    assert not any(mask_result.measurements["volume_ranges_ml"].values())


def test_prediction_has_probability_map_and_range_around_true_volume(patient, baseline):
    probability, labels = (
        to_array(baseline.maps["enhancing_probability"]),
        to_array(baseline.segmentation.labels),
    )
    assert probability.min() == 0 and probability.max() <= 1
    assert compute_dice(probability > 0.5, labels == 3) > 0.9
    low_ml, high_ml = baseline.measurements["volume_ranges_ml"]["enhancing"]
    true_ml = (to_array(patient["truth"]) == 3).sum() * 1.25**3 / 1000
    assert true_ml / 2 < low_ml < true_ml < high_ml < 2 * true_ml


def test_saved_preop_segmentation_reproduces_extent(patient, baseline, tmp_path):
    write_result(replace(baseline, maps={}), tmp_path)
    preop = read_mask(tmp_path / "preop_segmentation.seg.nrrd", "mask", [])
    assert is_same_grid(preop.labels, patient["preop_t1ce"])
    result = GliomaRequest(patient["t1ce"], mask=baseline.segmentation, preop_mask=preop).run()
    for key in ("preop_volume_ml", "extent_of_resection_percent"):
        assert result.measurements[key] == pytest.approx(baseline.measurements[key])


def test_residual_that_model_omits_is_reported_as_borderline(patient, baseline, monkeypatch):
    def predict_without_enhancing_tumor(model, aligned, *_):
        labels = resample(sitk.ChangeLabel(patient["truth"], {3: 2}), aligned.brain, labels=True)
        segmentation = Segmentation(labels, baseline.segmentation.segments)
        enhancement = EnhancementMap(aligned.scans, aligned.brain, to_array(labels))
        return GliomaPrediction(segmentation, list(aligned.scans), {}, {}, enhancement)

    monkeypatch.setattr("oncoslice.glioma.combination.predict_compartments", predict_without_enhancing_tumor)
    result = create_request(patient).run()
    assert result.measurements["residual_tumor"] is False and result.measurements["borderline"]
    assert result.finding.startswith("Borderline") and "Gross total" not in result.finding
    unexplained = to_array(result.maps["unexplained_enhancement"]) > 0
    assert compute_dice(unexplained, to_array(patient["truth"]) == 3) > 0.6
    assert "unexplained_enhancement" in [w.code for w in result.warnings if w.severity == "warning"]
    assert any("Unexplained enhancement" in figure.legend for figure in result.figures)


def test_roi_without_tumor_gives_named_empty_segments(patient):
    result = create_request(
        patient, roi=Box((-40, 30, 0), (20, 20, 20)), preop_mask=patient["preop_mask"]
    ).run()
    assert len(result.segmentation.segments) == 4 and result.measurements["volumes_ml"]["enhancing"] == 0
    assert result.measurements["residual_tumor"] is False
    assert result.measurements["volume_ranges_ml"]["enhancing"][1] > 1
    assert result.finding.startswith("Borderline") and "outside the region" in result.finding
    assert result.measurements["extent_of_resection_percent"] == 100


def shift_origin(image, mm):
    image = sitk.Image(image)
    image.SetOrigin(np.add(image.GetOrigin(), mm).tolist())
    return image


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (lambda p: {"t1": p["t1"] * 0}, "T1 is constant"),
        (lambda p: {"flair": p["truth"]}, "FLAIR .* is a mask"),
        (
            lambda p: {
                "t1ce": from_array(np.where(to_array(p["t1"]), to_array(p["t1"]) // 10, -1000), p["t1"])
            },
            "CT",
        ),
        (lambda p: {"t1": sitk.DICOMOrient(p["t1ce"] * 2, "RAI")}, "T1ce and T1 are the same scan"),
        (
            lambda p: {"t1": simulate_rescan(p["t1ce"], create_rigid_motion(p["t1"], 5, 7, 0))},
            "T1ce and T1 are the same scan",
        ),
        (lambda p: {"flair": p["t1"]}, "T1 and FLAIR are the same scan"),
        (lambda p: {"preop_t1ce": p["t1ce"], "preop_mask": p["preop_mask"]}, "same scan"),
        (lambda p: {"t1": shift_origin(p["t1"], 400)}, "do not overlap"),
        (lambda p: {"t1": p["t1"][:, :, 50:62]}, "too little of the brain"),
        (lambda p: {"mask": shift_origin(p["truth"], 400)}, "outside the T1ce"),
        (lambda p: {"mask": p["t1"]}, "a scan and not a mask"),
        (lambda p: {"roi": Box((500, 0, 0), (9, 9, 9))}, "contains no brain"),
        (lambda p: {"stage": "preop", "preop_mask": p["preop_mask"]}, "stage postop"),
    ],
)
def test_invalid_input_raises_with_cause(patient, changes, reason):
    with pytest.raises(InputError, match=reason):
        create_request(patient, **changes(patient)).run()


def test_progress_listener_cancels_run(patient):
    def cancel_run(update):
        if update.fraction > 0.1:
            raise CancelledError

    with pytest.raises(CancelledError):
        create_request(patient).run(Progress(cancel_run))


def test_command_writes_files_and_failed_rerun_preserves_them(patient, tmp_path, capsys):
    scan, output = tmp_path / "t1ce.nii.gz", tmp_path / "r\u00e9sultat"
    sitk.WriteImage(patient["preop_t1ce"], scan)
    command = ["glioma", "--t1ce", str(scan), "--stage", "preop", "-o", str(output)]
    process = subprocess.run([sys.executable, "-m", "oncoslice", *command], check=True, capture_output=True)
    assert b".py:" not in process.stderr  # No Python warning from a library.
    report = json.loads((output / "report.json").read_text())
    mask = read_mask(output / "segmentation.seg.nrrd", "mask", [])
    assert (
        report["volumes_ml"]["enhancing"] == pytest.approx(mask.compute_volumes_ml()[3])
        and mask.compute_volumes_ml()[3] > 10
    )
    assert report["residual_tumor"] is None and report["volumes_ml"]["cavity"] is None
    assert report["model"]["validated_on"] in html.unescape(
        (output / "report.html").read_text(encoding="utf-8")
    )

    before = {path: path.read_bytes() for path in output.iterdir()}
    scan.write_bytes(scan.read_bytes()[:5000])
    assert main(command) == 1
    captured = capsys.readouterr()
    assert captured.err.count("\n") == 1 and "truncated" in captured.err and "Report" not in captured.out
    assert {path: path.read_bytes() for path in output.iterdir()} == before


def test_help_does_not_import_numpy():
    program = "import sys, oncoslice.cli.main as m; m.build_parser(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
