"""Codes and severities of warnings in reports and in the cohort's table, and edits of extra segmentations."""

import json

import pytest
from compatibility.release_files import release_directory  # noqa: F401
from compatibility.write_release_files import COMMANDS

from cohort.cohorts import read_table
from cohort.test_ownership import make_correction
from oncoslice.cli.main import main
from oncoslice.cohort import review
from oncoslice.cohort.request import CohortRequest
from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.discovery import find_masks
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.io.write import write_segmentation
from oncoslice.inference.request import SEGMENT
from oncoslice.reports.folder import REVIEW_KEYS, read_report, write_result
from oncoslice.results import Result

NOTICE = TaskWarning("validated_on", "The model was validated on phantoms.", "info")
MOTION = TaskWarning("motion", "The scan shows motion.")
EXTRA = "preop_segmentation.seg.nrrd"


@pytest.fixture
def run_with_results(run, computed_cases, monkeypatch):
    """Return a function that runs a cohort in which each case's result has the next of the given fields."""

    def run_cohort(*fields):
        remaining, model = iter(fields), {"name": "tiny", "title": "Tiny"}
        monkeypatch.setattr(
            SEGMENT.request_class,
            "run",
            lambda *_: Result(
                "Title", "Done.", segmentation=make_correction(), model=model, **next(remaining)
            ),
        )
        assert run() == 0

    return run_cohort


@pytest.mark.parametrize(("warnings", "reasons"), [([], []), ([NOTICE], []), ([NOTICE, MOTION], [MOTION])])
def test_report_needs_review_only_for_severity_warning(tmp_path, warnings, reasons):
    write_result(Result("Title", "Done.", warnings=warnings), str(tmp_path))
    report = json.loads((tmp_path / "report.json").read_bytes())
    assert report["warnings"] == warnings
    assert (report["needs_review"], report["review_reasons"]) == (bool(reasons), reasons)
    assert report["warning_details"] == [
        {"code": w.code, "severity": w.severity, "message": w} for w in warnings
    ]
    assert [w.severity for w in read_report(tmp_path)["warnings"]] == [w.severity for w in warnings]


def test_notices_flag_no_case_and_shared_notice_is_shown_once(run_with_results, out):
    cropped = TaskWarning("cropped", "The scan was cropped.", "info")
    run_with_results(*({"warnings": [NOTICE, *others]} for others in ([], [cropped], [MOTION])))
    cells = [(row["needs_review"], row["review_reasons"]) for row in read_table(out).values()]
    assert cells == [("false", ""), ("false", ""), ("true", MOTION)]
    assert [row.name for row in review.list_cases(out) if row.flags] == ["p002"]
    assert (out / "report.html").read_text(encoding="utf-8").count(NOTICE) == 1


def test_shared_warning_flags_every_case_only_if_it_has_a_code(run_with_results, out):
    run_with_results(*[{"warnings": [MOTION]}] * 2, {"warnings": [MOTION, NOTICE]})
    assert [row.flags for row in review.list_cases(out)] == [[MOTION]] * 3
    for path in out.glob("*/report.json"):  # As releases without codes wrote them.
        report = json.loads(path.read_bytes())
        path.write_text(json.dumps({key: report[key] for key in report if key not in REVIEW_KEYS}))
    assert [row.review_reasons for row in review.list_cases(out)] == [[NOTICE], [], []]


def test_edited_extra_segmentation_is_remeasured_and_can_be_withdrawn(run_with_results, out, monkeypatch):
    def remeasure(edit):
        extras = dict(edit.extra_segmentations)
        volume_ml = sum(extras["preop_segmentation"].compute_volumes_ml().values())
        return Result("Title", "", {"preop_ml": volume_ml}, edit.segmentation, extra_segmentations=extras)

    monkeypatch.setattr(SEGMENT.remeasure.replace(":", "."), remeasure)
    fields = {"extra_segmentations": {"preop_segmentation": make_correction()}}
    run_with_results(*[fields] * 3)
    assert len(find_masks(out / "p000").cases) == 1
    path, edited = out / "p000" / EXTRA, make_correction()
    original = path.read_bytes()
    edited.labels[:, :, 0] = 0
    write_segmentation(edited, path)
    run_with_results(fields)
    assert (read_table(out)["p000"]["corrected"], float(read_table(out)["p000"]["preop_ml"])) == (
        "true",
        pytest.approx(0.8),
    )
    review.accept_case(out, "p000", make_correction(3))
    assert read_mask(path, "mask", []).compute_volumes_ml() == pytest.approx({2: 0.8})
    edited.labels[:, :, 1] = 0
    row = review.accept_case(out, "p000", None, {"preop_segmentation": edited})[-1]
    mask, input_name, scan = review.load_extra_segmentations(out, "p000")["preop_segmentation"]
    assert (row.extra_segmentations, input_name, scan) == (("preop_segmentation",), "preop_t1ce", None)
    assert row.values["preop_ml"] == mask.compute_volumes_ml()[2] == edited.compute_volumes_ml()[2] < 0.8
    review.withdraw_review(out, "p000")
    assert path.read_bytes() == original and not list(out.glob("p000/kept-*"))


@pytest.mark.usefixtures("release_directory", "computed_cases")
def test_summary_without_codes_gets_review_columns(tmp_path):
    assert main(COMMANDS["cohort"].split()) == 0
    assert {row["needs_review"] for row in read_table(tmp_path / "cohort").values()} <= {"true", "false"}


def test_empty_output_path_is_rejected(run, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        run(output="")
    assert "is empty" in capsys.readouterr().err
    with pytest.raises(InputError, match="is empty"):
        CohortRequest("glioma", "cases", "").run()


def test_range_gets_two_columns(run_with_results, out):
    run_with_results(
        *({"measurements": {"volume_ranges_ml": {"core": value}}} for value in ([1, 2], None, None))
    )
    columns = ("volume_ranges_ml.core.low", "volume_ranges_ml.core.high")
    assert [[row[name] for name in columns] for row in read_table(out).values()] == [
        ["1", "2"],
        ["", ""],
        ["", ""],
    ]
