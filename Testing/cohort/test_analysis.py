"""A cohort's tables, workbook, figures, methods and page, on stored reports with known values."""

import csv
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import openpyxl
import pytest
from PIL import Image

from cohort.cohorts import get_report_times, read_table
from oncoslice import __version__
from oncoslice.cohort import review
from oncoslice.cohort.summary import write_summary
from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import LongTable, Measurement, Method, declare_position
from oncoslice.datasets.cohort_directory import CaseRecord, CohortManifest, ManifestEntry, read_cohort_cases
from oncoslice.datasets.files import iter_files, list_files
from oncoslice.registry import TASKS
from oncoslice.reports.charts import open_chart
from oncoslice.reports.folder import stage_result
from oncoslice.results import Result, Table

MARKUP = "=<b>&\x01$x$"
figure_calls = []


def tabulate_cases(cases):
    return {"total": Table("Total", ("total_ml",), [(sum(case.measurements["size"] for case in cases),)])}


def draw_cases(cases):
    figure_calls.append(len(cases))
    with open_chart(figures := [], "Sizes") as (axes,):
        axes.set_title(MARKUP)
    return figures


SPEC = replace(
    TASKS["segment"],
    measurements=(
        Measurement("stage", "Stage"),
        Measurement("size", "Tumor", "mL", is_primary=True, description="The tumor's volume."),
        Measurement("residual", "Residual", is_primary=True),
    ),
    stratify_by="stage",
    long_tables=(
        LongTable("pieces", "Pieces", "pieces", (Measurement("ml", "Volume"), *declare_position("at"))),
    ),
    methods=(
        Method("All were measured.", ("Reference one.",)),
        Method("Residuals were measured.", ("Reference two.",), lambda report: report["stage"] == "postop"),
        Method("This was not done.", ("Reference three.",), lambda report: False),
    ),
    cohort_tables=f"{__name__}:tabulate_cases",
)


@pytest.fixture
def manifest(out, monkeypatch):
    """Nine postop cases of 1 to 8 and 90 mL, and three preop ones of 100 to 102 mL."""
    monkeypatch.setitem(TASKS, "segment", SPEC)
    entries = []
    for index, size in enumerate([*range(1, 9), 90, 100, 101, 102]):
        (directory := out / f"p{index}").mkdir(parents=True)
        values = {"stage": "postop" if index < 9 else "preop", "size": float(size)}
        values |= {
            "residual": size > 2 if index < 9 else None,
            "pieces": [{"ml": 0.125, "at": [1, 2, 3]}] * 2,
        }
        stage_result(Result("Case", "Done.", values, settings={"quality": "fast"}), directory)
        CaseRecord("", {}, {}, "").write(directory)
        columns = {"Arm": MARKUP if index % 2 else "none", "Age": str(50 + index), "ID": f"{index:03}"}
        entries.append(ManifestEntry(directory.name, directory.name, columns=columns))
    manifest = CohortManifest("segment", entries)
    manifest.write(out)
    return manifest


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_medians(out):
    rows = (row for row in read_csv(out / "groups.csv") if row["measurement"] == "size")
    return {(row["stage"], row["group"]): (int(row["cases"]), float(row["median"])) for row in rows}


def test_stages_are_never_pooled(manifest, out):
    result = write_summary(manifest, out)
    summary = [row for row in read_csv(out / "summary.csv") if row["Measurement"] == "size"]
    assert [(row["Stage"], row["Cases"], row["Median"]) for row in summary] == [
        ("postop", "9", "5.0"),
        ("preop", "3", "101.0"),
    ]
    assert read_medians(out) == {
        ("postop", f"'{MARKUP}"): (4, 5),
        ("postop", "none"): (5, 5),
        ("preop", f"'{MARKUP}"): (2, 101),
        ("preop", "none"): (1, 101),
    }
    flags = {card.title: card.flags for card in result.cards if card.flags}
    assert flags == {"p8": ("Tumor (mL) is 90.00, far from the median of 5.00.",)}
    page = (out / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("1 case needs a review", "5.00 [3.00, 7.00]", "7/9 (78%)"))


def test_numeric_column_is_split_at_the_median_and_measurement_can_group(manifest, out):
    write_summary(replace(manifest, group_by=["Age", "residual"]), out)
    medians = read_medians(out)
    assert (medians["postop", "≤ 54"], medians["postop", "> 54"]) == ((5, 3), (4, 7.5))
    assert (medians["postop", "no"], medians["preop", "(missing)"]) == ((2, 1.5), (3, 101))


def test_workbook_has_exact_values_and_a_dictionary_and_text_stays_text(manifest, out):
    write_summary(manifest, out)
    workbook = openpyxl.load_workbook(out / "cohort.xlsx")
    assert workbook.sheetnames == ["cohort", "pieces", "total", "groups", "summary", "inputs", "dictionary"]
    assert not [cell for sheet in workbook for row in sheet for cell in row if cell.data_type == "f"]
    header, *rows = workbook["pieces"].values
    assert header == ("case", "stage", "Arm", "Age", "ID", "ml", "at.r_mm", "at.a_mm", "at.s_mm")
    assert len(rows) == 24 and rows[2] == ("p1", "postop", "=<b>&\ufffd$x$", 51, "001", 0.125, 1, 2, 3)
    dictionary = {row[:2]: row[2:] for row in workbook["dictionary"].values}
    assert dictionary["cohort", "size"] == ("Tumor", "mL", "number", "The tumor's volume.")
    assert {(sheet.title, cell.value) for sheet in workbook.worksheets[:-1] for cell in sheet[1]} < {
        *dictionary
    }
    assert "=<b>" not in (out / "report.html").read_text(encoding="utf-8")


def test_figures_are_svg_and_png_and_a_task_figure_is_cached(manifest, out, monkeypatch):
    monkeypatch.setitem(TASKS, "segment", replace(SPEC, cohort_figures=f"{__name__}:draw_cases"))
    figure_calls.clear()
    write_summary(manifest, out)
    review.comment_case(out, "p0", "Fine")
    for number in 1, 2, 3:
        text = "".join(ElementTree.parse(out / f"figure-{number}.svg").getroot().itertext())
        assert "=<b>&\ufffd$x$" in text and Image.open(out / f"figure-{number}.png").format == "PNG"
    review.reject_case(out, "p0")
    assert figure_calls == [12, 11]


def test_methods_cite_only_what_was_used(manifest, out):
    write_summary(manifest, out)
    text = (out / "methods.txt").read_text(encoding="utf-8")
    assert re.search(rf"OncoSlice {__version__} \(.*SimpleITK \d", text) and "Quality: fast" in text
    assert "All were measured [2]. Residuals were measured (9 of 12 cases) [3]." in text
    assert text.endswith("[3] Reference two.\n") and "none of these was reviewed" in text


def test_rejected_case_leaves_summaries_until_withdrawn(manifest, out):
    rows = review.reject_case(out, "p8", "=Wrong side")
    assert (rows[-1].name, rows[-1].state, rows[-1].comment) == ("p8", "rejected", "=Wrong side")
    row = read_table(out)["p8"]
    assert (row["status"], row["rejected"], row["review_comment"]) == ("rejected", "true", "'=Wrong side")
    assert read_medians(out)["postop", "none"] == (4, 4) and len(read_csv(out / "pieces.csv")) == 22
    assert read_csv(out / "total.csv") == [{"total_ml": "339.0"}]
    assert review.withdraw_review(out, "p8")[0].comment == "=Wrong side"
    assert read_medians(out)["postop", "none"] == (5, 5)


def test_user_file_with_the_name_of_a_new_table_stays(manifest, out):
    (out / "cohort.xlsx").write_bytes(b"The case list")
    write_summary(manifest, out)
    review.comment_case(out, "p0", "Fine")
    assert (out / "cohort.xlsx").read_bytes() == b"The case list" and not list(out.glob("kept-*"))
    assert "oncoslice-cohort.xlsx" in json.loads((out / "report.json").read_bytes())["files"]


def test_columns_are_copied_only_on_request_and_rejection_survives_runs(
    run, cases, out, computed_cases, capsys
):
    lines = [
        f"p00{n},p00{n},{arm},{age},Berg,alive"
        for n, (arm, age) in enumerate([("none", -1), ("-", "n/a"), ("none", 2.5)])
    ]
    (source := cases / "list.csv").write_text(
        "\n".join(["Case,folder,Study arm,Z score,Name,Status", *lines])
    )
    assert run(source=source) == 0 and "Study arm" not in read_table(out)["p000"]
    review.accept_case(out, "p000")
    review.accept_case(out, "p002")
    review.reject_case(out, "p002")
    times = get_report_times(out)
    assert run("--columns", "z_score,status", "--group-by", "study arm", source=source) == 0
    cells = [
        (r["Study arm"], r["Z score"], r["case_list.Status"], r["status"]) for r in read_table(out).values()
    ]
    assert cells == [
        ("none", "-1", "alive", "ok"),
        ("'-", "", "alive", "ok"),
        ("none", "2.5", "alive", "rejected"),
    ]
    assert {row["group"] for row in read_csv(out / "groups.csv")} == {"none", "'-"}
    assert not [
        path for path in out.rglob("*.*") if path.suffix in (".csv", ".json") and b"Berg" in path.read_bytes()
    ]
    assert [case.name for case in read_cohort_cases(out, only_reviewed=True).cases] == ["p000"]
    assert get_report_times(out) == times
    assert run("--group-by", "arm", "--plan", source=source) == 1
    assert "no column 'arm' to group by" in capsys.readouterr().err
    with pytest.raises(InputError, match="no segmentation 'other'"):
        review.accept_case(out, "p000", None, {"other": out / "p000/segmentation.seg.nrrd"})


def test_figures_of_a_result_are_not_inputs(tmp_path):
    for name in "left.png", "figure-1.png", "report.json":
        (tmp_path / name).touch()
    assert (
        list_files(tmp_path) == [*iter_files(tmp_path)] == [tmp_path / "left.png", tmp_path / "report.json"]
    )
