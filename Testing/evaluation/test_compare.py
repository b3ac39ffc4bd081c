import shutil

import numpy as np
import pytest
from imaging.dicom_files import write_series
from scipy import stats

from evaluation.masks import make_image, make_mask, read_rows, run_command, save_masks
from oncoslice.core.errors import InputError
from oncoslice.evaluation.request import CompareRequest
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.read import read_mask

SIZES = {"A": [100, 150, 200, 250, 300, 350, 120], "B": [200, 260, 320, 380, 390, 400, 130]}
CASES = [f"case{index}" for index in range(7)]


def write_masks(directory, sizes, negative=0):
    return save_masks(
        directory, {**dict(zip(CASES, map(make_mask, sizes), strict=False)), "negative": make_mask(negative)}
    )


def compute_dice(sizes):
    return [2 * size / (400 + size) for size in sizes]


@pytest.fixture
def reference(tmp_path):
    return write_masks(tmp_path / "reference", [400] * 7)


def test_runs_are_tested_on_positive_cases_from_masks_or_evaluations(tmp_path, reference):
    options = "--reference", reference, "--prediction", write_masks(tmp_path / "a", SIZES["A"])
    run_command("evaluate", *options, output=tmp_path / "A")
    runs = tmp_path / "A", f"<$B$>={write_masks(tmp_path / 'b', SIZES['B'])}"
    report = run_command("compare", *runs, "--reference", reference, output=tmp_path / "out")

    first, second = compute_dice(SIZES["A"]), compute_dice(SIZES["B"])
    assert report["tukey"][0]["p_adjusted"] == pytest.approx(stats.ttest_ind(first, second).pvalue, rel=1e-4)
    assert report["paired"][0]["p_two_sided"] == pytest.approx(2 / 2**7)
    unpaired = read_rows(tmp_path / "out/mann_whitney.csv")[0]
    assert float(unpaired["p_one_sided"]) == pytest.approx(
        stats.mannwhitneyu(first, second, alternative="less").pvalue
    )
    assert "two-sided): A and <$B$>." in report["finding"]
    assert report["worst_cases"][0]["case"] == "case0"
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 4
    assert "<$B$>" not in page


def test_runs_on_different_cases_are_not_paired(tmp_path, reference):
    options = "--reference", reference, "--prediction", write_masks(tmp_path / "a", SIZES["A"])
    run_command("evaluate", *options, "--cases", *CASES[:4], output=tmp_path / "some")
    result = CompareRequest({"some": tmp_path / "some", "all": tmp_path / "a"}, reference).run()
    assert not result.tables["paired"].rows
    assert "Tukey" in result.finding
    assert "case4" in result.warnings[0]


def test_raters_are_scored_on_the_reference_and_on_a_strict_majority(tmp_path, reference):
    rater_sizes = {"nov1": 100, "nov2": 200, "exp1": 300, "exp2": 500}
    raters = [
        f"--rater={name}={write_masks(tmp_path / name, [size] * 4)}" for name, size in rater_sizes.items()
    ]
    model = write_masks(tmp_path / "model", SIZES["B"])
    groups = "--group", "novices=nov1,nov2", "--group", "experts=exp1,exp2"
    report = run_command(
        "compare", model, "--reference", reference, *raters, *groups, output=tmp_path / "out"
    )

    for kind, truth in ("reference", 400), ("consensus", 200):  # Two of four raters are not a majority.
        table = {row["rater"]: row for row in report[f"raters_{kind}"]}
        jaccard = {name: min(size, truth) / max(size, truth) for name, size in rater_sizes.items()}
        jaccard["novices (mean)"] = (jaccard["nov1"] + jaccard["nov2"]) / 2
        jaccard["experts (mean)"] = (jaccard["exp1"] + jaccard["exp2"]) / 2
        jaccard["all raters (mean)"] = (jaccard["novices (mean)"] + jaccard["experts (mean)"]) / 2
        assert {name: row["rater_mean"] for name, row in table.items()} == pytest.approx(jaccard)
        model_scores = [min(size, truth) / max(size, truth) for size in SIZES["B"][:4]]
        assert (table["nov1"]["cases"], table["nov1"]["model_mean"]) == (
            4,
            pytest.approx(np.mean(model_scores)),
        )


def test_unnamed_dicom_directories_do_not_name_runs_or_raters(tmp_path):
    series = write_series(tmp_path / "scan", make_image(make_mask()))
    mask = read_mask(make_image(make_mask(300)), "mask", [])
    (seg,) = export_segmentation(mask, tmp_path / "seg", ["seg"], series, None)
    for directory in "Doe_Jane", "Roe_John":
        for case in CASES[:2]:
            (tmp_path / directory).mkdir(exist_ok=True)
            shutil.copy(seg, tmp_path / directory / f"{case}.dcm")
    plain = save_masks(tmp_path / "plain", dict.fromkeys(CASES[:2], make_mask(200)))
    raters = "--rater", tmp_path / "Roe_John", "--rater", f"named={tmp_path}/Roe_John"
    options = "--reference", plain, *raters, "--group", "both=Roe_John,named"
    report = run_command("compare", plain, tmp_path / "Doe_Jane", *options, output=tmp_path / "out")

    assert {row["model"] for row in report["raters_consensus"]} == {"plain", "run 2"}
    assert {"rater 1", "named", "both (mean)"} < {row["rater"] for row in report["raters_consensus"]}
    for path in (tmp_path / "out").glob("*.*"):
        assert b"Doe_Jane" not in path.read_bytes() and b"Roe_John" not in path.read_bytes(), path.name


def test_duplicate_default_names_are_rejected(tmp_path):
    runs = [str(tmp_path / parent / "scores") for parent in "ab"]
    with pytest.raises(InputError, match="Two runs have the name 'scores'"):
        CompareRequest(dict(zip(runs, runs, strict=True))).run()


def test_rater_with_missing_case_is_rejected(tmp_path):
    raters = {
        "full": write_masks(tmp_path / "full", [300] * 4),
        "short": write_masks(tmp_path / "short", [300] * 3),
    }
    with pytest.raises(InputError, match=r"case3 \(there is no mask by short"):
        CompareRequest({"model": raters["full"]}, raters=raters).run()


def test_newer_report_format_is_rejected(tmp_path):
    (tmp_path / "report.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        CompareRequest({"a": tmp_path, "b": tmp_path}).run()


def test_multi_target_evaluation_is_compared_with_binary_rater_masks(tmp_path):
    two_label_masks = dict.fromkeys(CASES[:2], make_mask(300, 4) + make_mask(200, 2, start=500))
    options = (
        "--reference",
        save_masks(tmp_path / "r", two_label_masks),
        "--prediction",
        save_masks(tmp_path / "p", two_label_masks),
    )
    run_command(
        "evaluate", *options, "--label", "whole=2,4", "--label", "enhancing=4", output=tmp_path / "model"
    )
    raters = {name: save_masks(tmp_path / name, dict.fromkeys(CASES[:2], make_mask(240))) for name in "xy"}
    result = CompareRequest({"model": tmp_path / "model"}, raters=raters).run()
    assert result.measurements["raters_consensus"][0]["model_mean"] == pytest.approx(0.8)
